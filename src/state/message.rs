use serde::{Deserialize, Serialize};

use crate::value::json::describe;
use crate::value::{Json, JsonMap, Name};

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub role: Role,
    #[serde(default)]
    pub content: String,
    /// Each an `https:` or `data:` URL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The recipient. Without one, the message is for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

/// A reply in its provider's own form, kept when it holds reasoning or signatures that must go back unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Native {
    pub api: Name,
    pub model: Name,
    pub parts: Json,
    /// The digest of the request that produced `parts`, for a model that accepts them only after the same prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

/// A model's request to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolRequest {
    pub id: String,
    pub name: String,
    /// As the model wrote them, so that they go back to it byte for byte.
    pub arguments: String,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), ..Self::default() }
    }

    pub fn involves_tools(&self) -> bool {
        self.role == Role::Tool || self.tool_call_id.is_some() || !self.tool_calls.is_empty() || self.native.is_some()
    }
}

/// One item of a write to a field of messages.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Entry {
    Message(Box<Message>),
    Removal { remove: String },
}

impl Entry {
    /// Reads a list of them, in which a bare string is a user's turn.
    pub fn list(value: Json) -> Result<Vec<Self>, String> {
        let read = |(index, item)| match item {
            Json::String(content) => Ok(Self::Message(Message::new(Role::User, content).into())),
            Json::Object(map) => match map.get("remove") {
                Some(Json::String(id)) if map.len() == 1 => Ok(Self::Removal { remove: id.clone() }),
                _ => serde_json::from_value(with_plain_content(map).into())
                    .map(Self::Message)
                    .map_err(|error| format!("message {index} is not valid: {error}")),
            },
            other => Err(format!("message {index} must be a string or a map, but is {}", describe(&other))),
        };
        match value {
            Json::Null => Ok(Vec::new()),
            Json::Array(items) => items.into_iter().enumerate().map(read).collect(),
            other => Err(format!("messages come as a list, but this is {}", describe(&other))),
        }
    }

    pub fn into_message(self) -> Option<Message> {
        if let Self::Message(message) = self { Some(*message) } else { None }
    }
}

/// Takes `content` as a list of text and image parts too, the way chat completions write it.
fn with_plain_content(mut message: JsonMap) -> JsonMap {
    let Some(parts) = message.get("content").and_then(Json::as_array) else { return message };
    let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
    let images: Vec<_> =
        parts.iter().filter_map(|part| part["image_url"]["url"].as_str().or(part["image_url"].as_str())).collect();
    if texts.len() + images.len() == parts.len() && !message.contains_key("images") {
        let plain = [("content".into(), texts.join("\n").into()), ("images".into(), images.into())];
        message.extend(plain);
    }
    message
}
