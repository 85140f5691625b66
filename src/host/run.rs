//! What goes in to start or resume a run, and what comes out.

use serde_json::{Value, json};

use crate::engine;
use crate::service::view::StatusDocument;
use crate::value::json::joined;

/// A request for a run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    pub(super) request: Value,
    pub(super) idempotency_key: Option<String>,
}

impl Run {
    /// `input` is an object of the workflow's input fields.
    pub fn new(workflow: &str, input: Value) -> Self {
        Self { request: json!({ "workflow": workflow, "input": input }), idempotency_key: None }
    }

    /// The user whose thread, memories and budget these are.
    pub fn user_id(mut self, id: &str) -> Self {
        self.request["user_id"] = id.into();
        self
    }

    /// An object, which templates see as `run.metadata`.
    pub fn metadata(mut self, metadata: Value) -> Self {
        self.request["metadata"] = metadata;
        self
    }

    /// Makes a repeat of this request on its thread give the first one's run, and start none.
    pub fn idempotency_key(self, key: &str) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }
}

/// An answer to an [`Interrupt`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Decision {
    /// Lets it go ahead as it is.
    Approve,
    /// Approves a call with these arguments in place of its own.
    Edit(Value),
    /// Approves with this answer to a form, or with this output in place of a model's.
    Answer(Value),
    /// Approves with this new budget, in USD, such as `"2.50"`.
    Raise(String),
    /// Refuses, with this reason.
    Reject(String),
    /// For a call in doubt: sends it again.
    Repeat,
    /// For a call in doubt: it did take place, and had this result.
    Done(Value),
}

impl Decision {
    pub(super) fn into_request(self, interrupt_id: &str) -> Value {
        let (decision, rest) = match self {
            Self::Approve => ("approve", Value::Null),
            Self::Edit(args) => ("approve", json!({ "args": args })),
            Self::Answer(value) => ("approve", json!({ "value": value })),
            Self::Raise(usd) => ("approve", json!({ "max_cost_usd": usd })),
            Self::Reject(reason) => ("reject", json!({ "comment": reason })),
            Self::Repeat => ("repeat", Value::Null),
            Self::Done(result) => ("done", json!({ "value": result })),
        };
        joined(json!({ "interrupt_id": interrupt_id, "decision": decision }), rest)
    }
}

/// A run as it stands. Sensitive values are masked, but in the calls that wait for a decision.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Unique among all threads' runs.
    pub run_id: String,
    /// Whether it is under way, paused or over.
    pub progress: Progress,
    /// An object of the workflow's fields.
    pub state: Value,
    /// What waits for a decision.
    pub interrupts: Vec<Interrupt>,
    /// Why it failed, was rejected or was cancelled.
    pub error: Option<Failure>,
    /// `usd` as a decimal string, `input_tokens`, `output_tokens`, and `unpriced_calls`.
    pub cost: Value,
}

impl Status {
    pub(super) fn of(document: &StatusDocument) -> Self {
        let (progress, mut document) = (Progress::of(document.status), json!(document));
        let interrupts = document["interrupts"].as_array().into_iter().flatten();
        Self {
            run_id: text(&document["run_id"]).unwrap_or_default(),
            progress,
            interrupts: interrupts.map(Interrupt::of).collect(),
            error: document["error"].is_object().then(|| Failure::of(&document["error"])),
            state: document["state"].take(),
            cost: document["cost"].take(),
        }
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

/// How far a run has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// It waits for a place.
    Queued,
    /// It has calls in flight.
    Running,
    /// It waits for a timer.
    Sleeping,
    /// It waits for a decision.
    Interrupted,
    /// It reached its end.
    Completed,
    /// A decision ended it.
    Rejected,
    /// An error ended it.
    Failed,
    /// A caller ended it.
    Cancelled,
}

impl Progress {
    fn of(status: engine::Status) -> Self {
        match status {
            engine::Status::Queued => Self::Queued,
            engine::Status::Running => Self::Running,
            engine::Status::Sleeping => Self::Sleeping,
            engine::Status::Interrupted => Self::Interrupted,
            engine::Status::Completed => Self::Completed,
            engine::Status::Rejected => Self::Rejected,
            engine::Status::Failed => Self::Failed,
            engine::Status::Cancelled => Self::Cancelled,
        }
    }
}

/// A question for a person.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interrupt {
    /// For [`Heddle::decide`](super::Heddle::decide).
    pub id: String,
    /// `approval`, `tool`, `in_doubt`, `budget`, `tool_loop` or `output`.
    pub kind: String,
    /// The node that asks.
    pub node: String,
    /// The question, if the workflow or the tool gives one.
    pub title: Option<String>,
    /// What the person should see besides.
    pub details: Value,
    /// The JSON Schema that [`Decision::Answer`] must fit, if there is one.
    pub form: Option<Value>,
    /// The tool, if it is about a call.
    pub tool: Option<String>,
    /// That call's arguments.
    pub args: Option<Value>,
}

impl Interrupt {
    fn of(document: &Value) -> Self {
        let [id, kind, node] = ["id", "kind", "node"].map(|key| text(&document[key]).unwrap_or_default());
        let [title, tool] = ["title", "tool"].map(|key| text(&document[key]));
        let [form, args] = ["form", "args"].map(|key| Some(document[key].clone()).filter(|value| !value.is_null()));
        Self { id, kind, node, title, details: document["details"].clone(), form, tool, args }
    }
}

/// Why a run did not complete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Stable, such as `tool_error`.
    pub code: String,
    /// Where it happened.
    pub node: Option<String>,
    /// For people.
    pub message: String,
}

impl Failure {
    fn of(document: &Value) -> Self {
        let [code, message] = ["code", "message"].map(|key| text(&document[key]).unwrap_or_default());
        Self { code, node: text(&document["node"]), message }
    }
}
