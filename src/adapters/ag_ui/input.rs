//! What a client sends. `tools`, `context` and `forwardedProps` are not read, so they can change nothing.

use serde::Deserialize;

use super::interrupt::Entry;
use super::message::Message;
use crate::value::{Json, JsonMap};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunInput {
    pub thread_id: String,
    pub run_id: String,
    /// The whole transcript, as the client has it.
    #[serde(default)]
    pub messages: Vec<Message>,
    pub state: Option<JsonMap>,
    pub resume: Option<Vec<Entry>>,
    /// From the header. The client makes a new `runId` for each call, so this can stand in for it.
    #[serde(skip)]
    pub idempotency_key: Option<String>,
}

impl RunInput {
    /// The user's messages that nothing has answered yet, oldest first.
    pub fn unanswered(&self) -> Vec<&Message> {
        let is_answer = |message: &Message| matches!(&*message.role, "assistant" | "tool");
        let tail = self.messages.rsplit(is_answer).next().unwrap_or_default();
        tail.iter().filter(|message| message.role == "user" && !message.is_foreign()).collect()
    }

    /// The fields of `state` that have a value. Null is how a snapshot shows one that was never written.
    pub fn given(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.state.iter().flatten().filter(|(_, value)| !value.is_null())
    }

    pub fn entries(&self) -> &[Entry] {
        self.resume.as_deref().unwrap_or_default()
    }
}
