//! Messages in the protocol's form, and their way into a workflow's conversation and back.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::service::{Error, MessageId};
use crate::value::json::describe;
use crate::value::json::text;
use crate::value::{Json, JsonMap, excerpt};

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub role: String,
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub content: Json,
    #[serde(flatten)]
    pub rest: JsonMap,
}

impl Message {
    pub fn new(id: &str, role: &str, content: Json) -> Self {
        Self { id: id.into(), role: role.into(), content, rest: JsonMap::new() }
    }

    pub fn with(mut self, key: &str, value: Json) -> Self {
        self.rest.extend((!value.is_null()).then(|| (key.into(), value)));
        self
    }

    /// Whether a snapshot brought it from the thread. Its content may then differ from what was sent, as by a mask.
    pub fn is_foreign(&self) -> bool {
        self.rest.get("metadata").is_some_and(|metadata| metadata["stored"] == true)
    }

    pub fn stored_id(&self) -> String {
        MessageId { client_id: &self.id, content_digest: &digest(&self.content.to_string()) }.to_string()
    }

    /// As a user's turn of a workflow's input.
    pub fn to_turn(&self) -> Result<Json, Error> {
        let (text, images) = self.text_and_images()?;
        Ok(json!({ "id": self.stored_id(), "role": "user", "content": text, "images": images }))
    }

    pub fn to_text(&self) -> Result<Json, Error> {
        match self.text_and_images()? {
            (text, images) if images.is_empty() => Ok(text.into()),
            _ => Err(self.fault("has an image, and this workflow takes only text")),
        }
    }

    fn text_and_images(&self) -> Result<(String, Vec<String>), Error> {
        let parts = match &self.content {
            Json::String(text) => return Ok((text.clone(), Vec::new())),
            Json::Array(parts) => parts,
            other => return Err(self.fault(&format!("needs text or a list of parts, but has {}", describe(other)))),
        };
        let (mut texts, mut images) = (Vec::new(), Vec::new());
        for part in parts {
            let source = ["type", "value", "mimeType"].map(|key| part["source"][key].as_str());
            match (part["type"].as_str(), part["text"].as_str(), source) {
                (Some("text"), Some(text), _) => texts.push(text),
                (Some("image"), _, [Some("url"), Some(url), _]) => images.push(url.into()),
                (Some("image"), _, [Some("data"), Some(data), Some(kind)]) => {
                    images.push(format!("data:{kind};base64,{data}"))
                }
                _ => return Err(self.fault("has a part that is neither text nor an image with its URL or data")),
            }
        }
        Ok((texts.join("\n"), images))
    }

    fn fault(&self, cause: &str) -> Error {
        Error::invalid("invalid_input", "messages", format!("the message `{}` {cause}", excerpt(&self.id, 100)))
    }
}

pub fn digest(text: &str) -> String {
    Uuid::new_v5(&Uuid::nil(), text.as_bytes()).simple().to_string()
}

/// A stored conversation, with the ids that the client gave its own messages.
pub fn from_turns<'a>(turns: &'a [Json]) -> Vec<Message> {
    let mut taken = HashSet::new();
    let convert = |turn: &'a Json| {
        let (stored_id, role) = (text(&turn["id"]), text(&turn["role"]));
        let own_id = MessageId::parse(stored_id).map(|id| id.client_id);
        let own_id = own_id.filter(|id| taken.insert(*id));
        let message = Message::new(own_id.unwrap_or(stored_id), role, text(&turn["content"]).into());
        match role {
            "tool" => message.with("toolCallId", text(&turn["tool_call_id"]).into()),
            "user" => Message { content: user_content(turn), ..message }
                .with("name", turn["name"].clone())
                .with("metadata", json!({ "stored": true })),
            _ => {
                let call = |call: &Json| tool_call(text(&call["id"]), text(&call["name"]), text(&call["arguments"]));
                let calls = turn["tool_calls"].as_array().map(|calls| calls.iter().map(call).collect::<Json>());
                message.with("name", turn["name"].clone()).with("toolCalls", calls.into())
            }
        }
    };
    turns.iter().map(convert).collect()
}

pub fn tool_call(id: &str, tool: &str, arguments: &str) -> Json {
    json!({ "id": id, "type": "function", "function": { "name": tool, "arguments": arguments } })
}

fn user_content(turn: &Json) -> Json {
    let Some(images) = turn["images"].as_array() else { return text(&turn["content"]).into() };
    let images = images.iter().map(|url| json!({ "type": "image", "source": { "type": "url", "value": url } }));
    [json!({ "type": "text", "text": text(&turn["content"]) })].into_iter().chain(images).collect()
}
