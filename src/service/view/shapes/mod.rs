//! Schemas for the views that exist only as JSON, because masks and templates work on them key by key. Their doc
//! comments are the API's reference, and `tests/openapi.rs` fails on a key that they lack.

#![expect(dead_code, reason = "only their schemas are used")]

mod event;
mod interrupt;
mod retrieval;

use std::collections::BTreeMap;

use schemars::JsonSchema;

pub use event::Event;
pub use interrupt::{DecidedInterrupt, Interrupt, OpenInterrupt};
pub use retrieval::{
    Document, DocumentWithContent, ListedMemory, Memories, Memory, Passage, RecalledMemory, RetrievalReport,
    UploadedDocument,
};

use super::Page;
use super::records::CostSum;
use crate::workflow::InputRule;

// schemars has no schemas for this version of jiff.
#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(String);

#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date"))]
pub struct Day(String);

#[derive(JsonSchema)]
pub struct Workflow {
    name: String,
    /// Changes with its definition.
    version: String,
    description: Option<String>,
    /// Whether an end user whose token has no `workflows` may start it.
    public: bool,
    /// Whether only other workflows may start it.
    internal: bool,
    /// Its fields, by name. An end user gets only those that they can give or see.
    state: BTreeMap<String, StateField>,
}

#[derive(JsonSchema)]
struct StateField {
    /// A type of JSON Schema, or null for any.
    r#type: Option<String>,
    /// Null if it cannot be given as input.
    input: Option<InputRule>,
    /// Whether an end user sees it.
    output: bool,
    description: Option<String>,
}

/// What a model was asked.
#[derive(JsonSchema)]
pub struct Prompt {
    seq: u64,
    node: String,
    messages: Vec<Message>,
    /// The names of those that it was offered.
    tools: Vec<String>,
}

#[derive(JsonSchema)]
#[schemars(extend("required" = ["role", "content"]))]
struct Message {
    id: String,
    /// `system`, `user`, `assistant` or `tool`.
    role: String,
    content: String,
    /// Each an `https:` or `data:` URL.
    images: Vec<String>,
    /// The sender.
    name: String,
    /// The recipient.
    to: String,
    tool_calls: Vec<ToolCall>,
    tool_call_id: String,
}

/// A model's request to call a tool.
#[derive(JsonSchema)]
struct ToolCall {
    id: String,
    name: String,
    /// JSON, as the model wrote it.
    arguments: String,
}

#[derive(JsonSchema)]
pub struct CostReport {
    #[serde(flatten)]
    page: Page<CostGroup>,
    /// Over all pages.
    total: CostSum,
}

/// A sum, with a key for each name in `group_by`.
#[derive(JsonSchema)]
struct CostGroup {
    #[serde(flatten)]
    key: GroupKey,
    #[serde(flatten)]
    sum: CostSum,
}

#[derive(JsonSchema)]
#[schemars(extend("required" = []))]
struct GroupKey {
    workflow: Option<String>,
    node: Option<String>,
    model: Option<String>,
    user_id: Option<String>,
    tenant: Option<String>,
    day: Option<Day>,
}
