use schemars::JsonSchema;
use uuid::Uuid;

use super::{Interrupt, Time, ToolCall};
use crate::journal::{Cost, Decision, EVENT_TYPES, Shortfall};
use crate::value::{Json, JsonMap, Usd, listed};

// One object rather than a union by `type`, so that a generated client survives a type that it does not know.
/// Something that happened in a thread. Which keys it has depends on its `type`, and on who is looking.
#[derive(JsonSchema)]
#[schemars(extend("required" = ["type", "run_id"]))]
pub struct Event {
    /// Counts from 1 in each thread. `token` and `token.reset` have none, and no `at`.
    seq: u64,
    #[schemars(description = types())]
    r#type: String,
    at: Time,
    run_id: Uuid,
    node: Option<String>,
    /// Such as `dig[2]/search`, the node `search` in the child that item 2 of `dig` runs.
    path: Option<String>,
    /// In `run.queued` and `child.started`.
    workflow: String,
    /// In `run.queued`.
    version: String,
    /// In `run.queued` and `child.started`.
    input: JsonMap,
    /// Who started, retried or decided.
    by: String,
    /// In `run.queued`.
    forked_from: Option<ForkOrigin>,
    /// In `node.started`: the fields that its templates name.
    reads: Vec<String>,
    /// In `node.fanned_out`: how many.
    items: u64,
    /// What a node wrote, by field.
    writes: JsonMap,
    /// The nodes that follow a node or a step.
    next: Vec<String>,
    /// The ids of the messages that an agent's model rejected, and is no longer sent in full.
    omitted: Vec<String>,
    /// How long a node took.
    duration_ms: u64,
    /// What a node spent.
    cost: Cost,
    /// Why a call, a node or a run did not complete.
    error: Option<EventError>,
    /// In `step.completed`.
    step: u32,
    /// Pairs a call's two events within their node.
    call: u64,
    model: String,
    /// The model's name in the project's settings.
    alias: String,
    tool: String,
    collection: String,
    /// A call's arguments, or those that a decision put in their place.
    args: Json,
    /// In the event that ends a call.
    success: bool,
    /// What a call gave.
    result: Json,
    /// Whether the `result` came from the tool's cache.
    cached: bool,
    /// Whether a failed call may have taken effect.
    unknown: bool,
    /// Why a call failed: `refused`, `unreachable`, `server_error`, `timeout`, `crash` or `unusable`.
    cause: String,
    /// A model's whole reply, or in `token` a piece of it.
    text: String,
    /// In `model.completed`.
    tool_calls: Vec<ToolCall>,
    /// Whether a reply was cut off at its limit.
    truncated: bool,
    input_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    output_tokens: Option<u64>,
    long_cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    web_searches: Option<u64>,
    /// What a call cost, or null if that is not known.
    usd: Option<Usd>,
    /// In `budget.answered`.
    shortfall: Shortfall,
    /// In `timer.set`.
    until: Time,
    /// In `run.interrupted`.
    interrupt: Interrupt,
    /// In `interrupt.resolved`, as are `decision`, `comment`, `value` and `max_cost_usd`.
    interrupt_id: Uuid,
    decision: Decision,
    comment: Option<String>,
    value: Json,
    /// Also in `run.queued`: the run's budget.
    max_cost_usd: Option<Usd>,
}

fn types() -> String {
    format!(
        "One of {}; in a stream also `token` and `token.reset`. Expect more in later releases.",
        listed(EVENT_TYPES)
    )
}

#[derive(JsonSchema)]
struct ForkOrigin {
    thread_id: String,
    checkpoint: u64,
    /// The fields of `input` that replaced the checkpoint's values. The others went through their reducers.
    replaced: Vec<String>,
}

#[derive(JsonSchema)]
#[schemars(extend("required" = ["code", "message"]))]
struct EventError {
    code: String,
    /// A call's error has none.
    node: Option<String>,
    message: String,
}
