//! The parts of a conversation that a model is no longer sent, because it rejected them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::value::Name;

/// A part of one message that is omitted from the requests to one model. The state keeps the whole message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Omission {
    pub alias: Name,
    pub message_id: String,
    /// A digest of the message's content and images, so that an edited message is sent again.
    pub digest: Uuid,
    pub part: MessagePart,
}

/// Each variant includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessagePart {
    Images,
    /// The text. Tool calls remain, and so does the `success` flag of a tool result.
    Content,
    /// The text, and the arguments of tool calls.
    ContentAndArguments,
    Whole,
}
