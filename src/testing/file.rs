//! A test file, as people write it.

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::journal::{InterruptKind, Usage};
use crate::value::json::present;
use crate::value::{Json, JsonMap, Name, Usd};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// The version of the file format: 1.
    pub format: u32,
    /// The workflow under test.
    pub workflow: Name,
    /// By name.
    pub tests: IndexMap<String, Test>,
}

/// Lists that are used up in order, each under the name of a node or a tool.
pub type Section<T> = IndexMap<String, Vec<T>>;

/// One run: how it begins, what the world answers, and what must come of it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// As in a request for a run.
    pub input: Option<JsonMap>,
    /// In place of `input`: the value of any field.
    pub state: Option<JsonMap>,
    /// Runs this node alone, on `state`.
    pub node: Option<Name>,
    /// Begins at these nodes, on `state`, and goes on from there.
    pub start: Option<Vec<Name>>,
    /// What `node` or `start` sees as `error`.
    pub error: Option<GivenError>,
    /// What templates see as `run.tenant`.
    pub tenant: Option<Name>,
    pub user_id: Option<Name>,
    #[serde(default)]
    pub metadata: JsonMap,
    pub max_cost_usd: Option<Usd>,
    /// `test` unless given.
    pub thread_id: Option<Name>,
    pub run_id: Option<Uuid>,
    /// Such as 2030-01-01T00:00:00Z, which it is unless given.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// What the model answers, by node.
    #[serde(default)]
    pub replies: Section<ModelReply>,
    /// What each tool answers, by tool.
    #[serde(default)]
    pub tools: Section<CallResult>,
    /// What knowledge searches find, by node.
    #[serde(default)]
    pub searches: Section<CallResult>,
    /// The memories that are recalled, by node.
    #[serde(default)]
    pub recalls: Section<CallResult>,
    /// What `remember` gives, by node. Unless given, it succeeds.
    #[serde(default)]
    pub remembers: Section<CallResult>,
    /// What scripts return, by node. Unless given, they are run.
    #[serde(default)]
    pub scripts: Section<CallResult>,
    /// What people decide, by node. An interrupt without a decision stays open.
    #[serde(default)]
    pub decisions: Section<Ruling>,
    /// Cancels the run once all that is scripted has been used.
    #[serde(default)]
    pub cancel: bool,
    /// Within `then`: continues the failed run before it, instead of starting one.
    #[serde(default)]
    pub retry: bool,
    pub expect: Expect,
    /// Further runs on the same thread.
    #[serde(default)]
    pub then: Vec<Test>,
}

impl Test {
    pub fn runs(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.then)
    }

    /// Whether it begins on a given state, and not from an input.
    pub fn is_staged(&self) -> bool {
        self.state.is_some() || self.node.is_some() || self.start.is_some()
    }

    /// The sections that answer calls other than a model's, with their keys.
    pub fn results(&self) -> [(&'static str, &Section<CallResult>); 5] {
        [
            ("tools", &self.tools),
            ("searches", &self.searches),
            ("recalls", &self.recalls),
            ("remembers", &self.remembers),
            ("scripts", &self.scripts),
        ]
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenError {
    pub code: Name,
    #[serde(default)]
    pub message: String,
    pub node: Option<Name>,
    pub by: Option<Name>,
    pub comment: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelReply {
    pub text: Option<String>,
    /// Sent as JSON text, for an agent with `output`.
    pub output: Option<Json>,
    pub tool_calls: Vec<ProposedCall>,
    /// The limit on output tokens cut the reply short.
    pub truncated: bool,
    /// Priced as the model is. No tokens unless given.
    pub usage: Usage,
    /// Texts that the request's messages must hold.
    pub prompt_contains: Vec<String>,
    /// Fails the call with this message.
    pub error: Option<String>,
    pub cause: Option<Cause>,
    /// In place of the `error.code` that goes with the cause.
    pub code: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProposedCall {
    pub name: String,
    /// A map. Text is passed on as it stands, to play a model that writes faulty JSON.
    pub args: Option<Json>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallResult {
    /// Answers only a call from this node.
    pub node: Option<String>,
    /// Answers only a call with these arguments, among others.
    pub args: Option<JsonMap>,
    pub result: Json,
    /// The result comes from the tool's cache.
    pub cached: bool,
    /// Fails the call with this message.
    pub error: Option<String>,
    pub cause: Option<Cause>,
    /// In place of the `error.code` that goes with the cause.
    pub code: Option<Name>,
}

/// Why a call failed, which decides whether it is sent again.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The request is at fault, as with status 400.
    #[default]
    Refused,
    /// It was not acted on: no connection, or status 429.
    Unreachable,
    /// As with status 500.
    ServerError,
    /// It was sent, and no answer came.
    Timeout,
    /// Heddle stopped while the call was in flight.
    Crash,
    /// It was carried out, but its answer cannot be used.
    Unusable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    pub decision: Choice,
    /// `tester` unless given.
    pub by: Option<Name>,
    pub comment: Option<String>,
    /// Edited arguments, in place of those proposed.
    pub args: Option<JsonMap>,
    /// A form's value, or the result of a call that was `done`.
    #[serde(default, deserialize_with = "present")]
    pub value: Option<Json>,
    pub max_cost_usd: Option<Usd>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Approve,
    Reject,
    Repeat,
    Done,
    /// Nobody answers before `expires_in` is over.
    Expire,
}

/// A map matches if the keys that it names do. A list must have the same items in the same order.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// `completed` unless this, `error` or `interrupts` is given.
    pub status: Option<Outcome>,
    pub error: Option<ExpectedError>,
    /// The workflow's own nodes, in the order in which they began.
    pub visited: Option<Vec<Name>>,
    /// Every call of a tool that was sent, repeats included.
    pub calls: Option<Vec<ExpectedCall>>,
    /// Those that are still open.
    pub interrupts: Option<Vec<ExpectedInterrupt>>,
    /// The nodes that would run next.
    pub next: Option<Vec<Name>>,
    pub state: Option<JsonMap>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Interrupted,
    Rejected,
    Failed,
    Cancelled,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedError {
    pub code: Name,
    pub node: Option<Name>,
    /// A part of the message.
    pub message: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedCall {
    pub tool: Name,
    pub node: Option<Name>,
    pub args: Option<JsonMap>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedInterrupt {
    pub node: Name,
    #[schemars(with = "Option<String>")]
    pub kind: Option<InterruptKind>,
    pub tool: Option<Name>,
    pub args: Option<JsonMap>,
    pub title: Option<String>,
    pub details: Option<Json>,
}
