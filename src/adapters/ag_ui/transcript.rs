//! The events that go to a client, and the transcript that they leave it with. The protocol takes text back
//! only by a snapshot of all that remains, so a copy is kept for the length of the stream.

use std::collections::HashMap;

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;

use super::message::{Message, tool_call};
use crate::value::Json;

pub struct Transcript {
    pub messages: Vec<Message>,
    /// The text so far of each message that is being streamed, by its id.
    growing: HashMap<String, String>,
    output: Vec<u8>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "MESSAGES_SNAPSHOT")]
struct Snapshot<'a> {
    messages: &'a [Message],
}

impl Transcript {
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, growing: HashMap::new(), output: Vec::new() }
    }

    pub fn send(&mut self, event: Json) {
        frame(&mut self.output, &event);
    }

    pub fn take_output(&mut self) -> Option<Bytes> {
        (!self.output.is_empty()).then(|| std::mem::take(&mut self.output).into())
    }

    pub fn send_snapshot(&mut self) {
        for message in &mut self.messages {
            self.growing.get(&message.id).into_iter().for_each(|text| message.content = text.as_str().into());
        }
        frame(&mut self.output, &Snapshot { messages: &self.messages });
    }

    pub fn remove(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        let before = self.messages.len();
        self.messages.retain(|message| !is_unwanted(&message.id));
        if self.messages.len() < before {
            self.send_snapshot();
        }
    }

    pub fn add_text(&mut self, id: &str, speaker: &str, delta: &str) {
        if delta.is_empty() {
            return;
        }
        if !self.growing.contains_key(id) {
            self.messages.push(Message::new(id, "assistant", "".into()).with("name", speaker.into()));
            self.send(json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant", "name": speaker }));
        }
        self.growing.entry(id.into()).or_default().push_str(delta);
        self.send(json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta }));
    }

    /// Tokens can be missed or withheld, so the whole text has the last word.
    pub fn complete_text(&mut self, id: &str, speaker: &str, whole: &str) {
        let rest = whole.strip_prefix(self.growing.get(id).map_or("", String::as_str));
        if rest.is_none() {
            self.retract_text(id);
        }
        self.add_text(id, speaker, rest.unwrap_or(whole));
        self.end_text(id);
    }

    pub fn retract_text(&mut self, id: &str) {
        self.end_text(id);
        self.remove(|other| other == id);
    }

    fn end_text(&mut self, id: &str) {
        let Some(text) = self.growing.remove(id) else { return };
        if let Some(message) = self.messages.iter_mut().rfind(|message| message.id == id) {
            message.content = text.into();
        }
        self.send(json!({ "type": "TEXT_MESSAGE_END", "messageId": id }));
    }

    pub fn add_call(&mut self, id: &str, tool: &str, args: &Json) {
        let (parent, args) = (format!("{id}:call"), args.to_string());
        let calls = json!([tool_call(id, tool, &args)]);
        self.messages.push(Message::new(&parent, "assistant", Json::Null).with("toolCalls", calls));
        self.send(
            json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": parent }),
        );
        self.send(json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": args }));
        self.send(json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
    }

    pub fn add_result(&mut self, call: &str, result: &Json) {
        let (id, content) = (format!("{call}:result"), result.to_string());
        self.send(json!({ "type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": content }));
        self.messages.push(Message::new(&id, "tool", content.into()).with("toolCallId", call.into()));
    }
}

/// JSON escapes its line breaks, so no text can end a frame or forge another.
fn frame(output: &mut Vec<u8>, event: &impl Serialize) {
    output.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *output, event).expect("an event is plain data");
    output.extend_from_slice(b"\n\n");
}
