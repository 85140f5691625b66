//! Calls to the world outside, their outcomes, and what they cost.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use uuid::Uuid;

use crate::state::Message;
use crate::value::{Json, Name, Period, Usd, is_default};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callee {
    Model {
        alias: Name,
        model: Name,
        /// Under a budget, the most that the call can cost. It counts until the real cost is known.
        #[serde(skip_serializing_if = "Option::is_none")]
        reserved: Option<Usd>,
        /// What holds that amount in the user's and the tenant's budgets.
        #[serde(skip_serializing_if = "Option::is_none")]
        hold: Option<Uuid>,
        /// The call summarizes the conversation for the agent's `memory`. Its reply is private.
        #[serde(default, skip_serializing_if = "is_default")]
        is_summary: bool,
    },
    /// Not a call yet: the request for such a hold.
    Budget {
        alias: Name,
        hold: Uuid,
    },
    /// Not a call yet: the wait for a model to have room for one.
    Slot(Name),
    Tool(Name),
    /// A tool that is a workflow. The engine runs it, so it is never in flight.
    Workflow(Name),
    Retrieval(Retrieval),
    Script,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retrieval {
    /// A knowledge collection.
    Search(Name),
    Remember,
    Recall,
    /// For an agent's `memory`, whose query is a user's words and not a request to recall.
    Associate,
}

/// The model that a search or a recall was billed by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedder {
    pub alias: Name,
    pub model: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool: Name,
    pub args: Arc<Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Reply(Arc<Reply>),
    Value(Arc<Json>),
    /// A tool's result from an earlier call.
    Cached(Arc<Json>),
    Short(Arc<Shortfall>),
    Failed(Arc<CallError>),
}

/// A budget that has no room for a call.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shortfall {
    /// `run`, or such as `user/2027-01-04` and `tenant/2027-01`.
    pub budget: String,
    pub max_cost_usd: Usd,
    pub spent_usd: Usd,
    pub reserved_usd: Usd,
    pub next_call_usd: Usd,
}

impl Shortfall {
    pub const RUN: &str = "run";

    /// Whether the call would fit, if those in flight turned out to cost nothing.
    pub fn may_pass(&self) -> bool {
        self.spent_usd + self.next_call_usd <= self.max_cost_usd
    }
}

/// What a model answered.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub message: Message,
    /// The limit on output tokens cut it short.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// The model that served the request, as the response names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub fate: Fate,
    pub code: Name,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Period>,
    /// What the tool gave along with its error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<Json>>,
    /// The provider refused the key or the account, whatever the request contained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_account_error: bool,
}

/// What became of a failed call at the other end, which decides whether it may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It was not acted on: no connection, or too many requests.
    NotTaken,
    /// The other end reported a fault of its own, which may pass.
    Faulted,
    /// The request itself is at fault.
    Refused,
    /// It was carried out, but its answer cannot be used.
    Done,
    /// It was sent, and no whole answer came.
    Unknown,
    /// Unknown, because the worker that sent it is gone.
    Lost,
}

impl Fate {
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Unknown | Self::Lost)
    }
}

impl CallError {
    pub fn new(fate: Fate, code: &str, message: impl Into<String>) -> Self {
        Self {
            fate,
            code: code.into(),
            message: message.into(),
            retry_after: None,
            result: None,
            is_account_error: false,
        }
    }
}

impl From<CallError> for Outcome {
    fn from(error: CallError) -> Self {
        Self::Failed(Arc::new(error))
    }
}

/// A line of the ledger. What is not known is absent, never zero.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Charge {
    pub usage: Option<Usage>,
    pub usd: Option<Usd>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// All input, including what was read from the cache and written to it.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that is kept for an hour or more, at twice the input price.
    #[serde(skip_serializing_if = "is_default")]
    pub long_cache_write_tokens: u64,
    pub output_tokens: u64,
    /// The part of `output_tokens` that was reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// The web searches that the provider ran itself.
    #[serde(skip_serializing_if = "is_default")]
    pub web_searches: u64,
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            long_cache_write_tokens: self.long_cache_write_tokens.saturating_add(other.long_cache_write_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
            web_searches: self.web_searches.saturating_add(other.web_searches),
        }
    }
}

/// The charge of a call that took two requests. It is unknown if either part is.
impl std::ops::Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usage: self.usage.zip(other.usage).map(|(first, second)| first + second),
            usd: self.usd.zip(other.usd).map(|(first, second)| first + second),
        }
    }
}

/// A sum of charges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub usd: Usd,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The calls that `usd` leaves out, because their cost is not known.
    pub unpriced_calls: u64,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.usd = self.usd + other.usd;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.unpriced_calls += other.unpriced_calls;
    }
}

impl std::ops::AddAssign<Charge> for Cost {
    fn add_assign(&mut self, Charge { usage, usd }: Charge) {
        let Usage { input_tokens, output_tokens, .. } = usage.unwrap_or_default();
        *self +=
            Self { usd: usd.unwrap_or_default(), input_tokens, output_tokens, unpriced_calls: usd.is_none().into() };
    }
}

impl Callee {
    pub fn reserved(&self) -> Usd {
        if let Self::Model { reserved: Some(worst), .. } = self { *worst } else { Usd::default() }
    }
}
