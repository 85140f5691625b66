use schemars::JsonSchema;
use uuid::Uuid;

use super::Time;
use crate::journal::{Decision, InterruptKind};
use crate::value::{Json, Usd};
use crate::workflow::Risk;

/// A question for a person. An end user gets only the required keys of one that is for somebody else.
#[derive(JsonSchema)]
#[schemars(extend("required" = ["id", "kind", "node", "path", "decisions", "at", "expires_at"]))]
pub struct Interrupt {
    /// What `resume` takes as `interrupt_id`.
    id: Uuid,
    kind: InterruptKind,
    node: String,
    /// Such as `dig[2]/search`, the node `search` in the child that item 2 of `dig` runs.
    path: String,
    /// The tool of the call in question, if there is one.
    tool: String,
    /// Exactly what will be sent, or may have been.
    args: Json,
    risk: Option<Risk>,
    title: Option<String>,
    details: Json,
    /// The JSON Schema of the `value` that an approval must carry, or null.
    form: Json,
    /// The roles that it asks of whoever decides it.
    roles: Vec<String>,
    /// Those that it takes.
    decisions: Vec<Decision>,
    at: Time,
    expires_at: Option<Time>,
    /// Present if a sensitive value is hidden from the caller.
    is_masked: bool,
}

#[derive(JsonSchema)]
struct Placed {
    #[serde(flatten)]
    interrupt: Interrupt,
    /// Null in a decision whose user has been erased.
    thread_id: Option<String>,
    workflow: String,
    run_id: Uuid,
    user_id: Option<String>,
    /// That of the event that raised it.
    seq: u64,
}

/// An interrupt that waits for a decision.
#[derive(JsonSchema)]
pub struct OpenInterrupt {
    #[serde(flatten)]
    placed: Placed,
    /// Whether the caller may.
    may_decide: bool,
}

/// An interrupt that was decided, or expired.
#[derive(JsonSchema)]
pub struct DecidedInterrupt {
    #[serde(flatten)]
    placed: Placed,
    decision: Decision,
    /// `heddle` for an expiry.
    by: String,
    comment: Option<String>,
    value: Json,
    max_cost_usd: Option<Usd>,
    /// What was sent in place of `args`, or null.
    edited_args: Json,
    decided_at: Time,
    /// Whether its user has been erased, and with them its title, details, arguments, comment and value.
    is_erased: bool,
}
