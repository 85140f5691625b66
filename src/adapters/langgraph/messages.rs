//! States and messages in LangChain's form. They are written straight from the state, which may be long.

use std::collections::HashMap;

use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::cards;
use crate::service::Scene;
use crate::template::{Value, from_json, to_json};
use crate::value::{Json, Name, json};

/// Starts the id of the empty reply under which a chat draws an approval card.
pub const PLACEHOLDER_ID_PREFIX: &str = "waiting-";

/// A scene's state, and if asked for, its interrupts beside the fields.
pub struct Values<'a> {
    pub scene: &'a Scene,
    pub with_interrupts: bool,
}

impl<'a> Values<'a> {
    pub fn of(scene: &'a Scene) -> Self {
        Self { scene, with_interrupts: false }
    }
}

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Scene { state, conversations, .. }, interrupts) = (self.scene, cards::interrupts(self.scene));
        let mut map = serializer.serialize_map(None)?;
        for (field, value) in state.fields().filter_map(|field| Some((field, state.get(field)?))) {
            if conversations.contains(field) {
                let waits_for = interrupts.first().filter(|_| &**field == "messages").map(|first| &first["id"]);
                map.serialize_entry(field, &Conversation { turns: value, waits_for })?;
            } else {
                map.serialize_entry(field, &value)?;
            }
        }
        if self.with_interrupts && !interrupts.is_empty() {
            map.serialize_entry("__interrupt__", &interrupts)?;
        }
        map.end()
    }
}

/// What a node wrote, with the messages in those fields that hold them.
pub fn written(mut writes: Json, conversations: &[Name]) -> Json {
    for field in conversations {
        if let Some(turns) = writes.get_mut(&**field) {
            *turns = json!(Conversation { turns: from_json(turns), waits_for: None });
        }
    }
    writes
}

/// A model's call, whose arguments are an object here even if the model wrote none.
pub fn tool_call(call: &Json) -> Json {
    let args = call["arguments"].as_str().and_then(|text| json::parse(text.as_bytes()).ok()).filter(Json::is_object);
    json!({ "type": "tool_call", "id": call["id"], "name": call["name"], "args": args.unwrap_or(json!({})) })
}

struct Conversation<'a> {
    turns: Value,
    /// The id of an open interrupt.
    waits_for: Option<&'a Json>,
}

impl Serialize for Conversation<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let (mut tools, mut is_users_turn_last) = (HashMap::new(), false);
        for turn in self.turns.try_iter().into_iter().flatten() {
            let (role, calls) = (part(&turn, "role"), part(&turn, "tool_calls"));
            let calls: Vec<_> =
                calls.iter().flat_map(Value::try_iter).flatten().map(|call| tool_call(&to_json(&call))).collect();
            tools.extend(calls.iter().filter_map(|call| Some((call["id"].as_str()?.to_owned(), call["name"].clone()))));
            let kind = match role.as_ref().and_then(Value::as_str) {
                Some("user") => "human",
                Some("assistant") => "ai",
                Some("tool") => "tool",
                Some(_) => "system",
                None => "remove",
            };
            is_users_turn_last = kind == "human";
            list.serialize_element(&Message { kind, turn, calls, tools: &tools })?;
        }
        // An agent's turns reach the state only when it ends, and Agent Chat UI draws a card only under a reply.
        if let Some(id) = self.waits_for.and_then(Json::as_str).filter(|_| is_users_turn_last) {
            list.serialize_element(
                &json!({ "type": "ai", "id": format!("{PLACEHOLDER_ID_PREFIX}{id}"), "content": "", "tool_calls": [] }),
            )?;
        }
        list.end()
    }
}

struct Message<'a> {
    kind: &'static str,
    turn: Value,
    calls: Vec<Json>,
    /// By the ids of the calls so far.
    tools: &'a HashMap<String, Json>,
}

impl Serialize for Message<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { kind, turn, calls, tools } = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", kind)?;
        map.serialize_entry("id", &part(turn, "id").or_else(|| part(turn, "remove")))?;
        let content = part(turn, "content");
        let text = content.as_ref().and_then(Value::as_str).unwrap_or_default();
        match part(turn, "images") {
            None => map.serialize_entry("content", text)?,
            Some(images) => {
                let images = images.try_iter().into_iter().flatten();
                let images = images.map(|url| json!({ "type": "image_url", "image_url": { "url": url } }));
                let blocks: Json = [json!({ "type": "text", "text": text })].into_iter().chain(images).collect();
                map.serialize_entry("content", &blocks)?;
            }
        }
        if *kind == "tool" {
            let call = part(turn, "tool_call_id");
            map.serialize_entry("name", &call.as_ref().and_then(|id| tools.get(id.as_str()?)))?;
            map.serialize_entry("tool_call_id", &call)?;
            map.serialize_entry("status", if text.starts_with(r#"{"success":false"#) { "error" } else { "success" })?;
        } else if let Some(name) = part(turn, "name") {
            map.serialize_entry("name", &name)?;
        }
        if *kind == "ai" {
            map.serialize_entry("tool_calls", calls)?;
        }
        map.end()
    }
}

fn part(turn: &Value, key: &str) -> Option<Value> {
    turn.get_attr(key).ok().filter(|part| !part.is_undefined() && !part.is_none())
}
