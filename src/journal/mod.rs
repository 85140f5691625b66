//! A thread's journal: what can happen to it, and the form in which that is stored.
//!
//! Events record outcomes, such as the writes made and the routes taken. Folding them therefore
//! evaluates no template, calls nothing, and needs no workflow.

mod briefing;
mod call;
mod codec;
mod interrupt;
mod kind;
mod masking;
mod omission;
mod path;
mod secret;
mod secret_set;
mod trace;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use briefing::{Briefing, Summary};
pub use call::{
    CallError, Callee, Charge, Cost, Embedder, Fate, Outcome, Reply, Retrieval, Shortfall, ToolCall, Usage,
};
pub use codec::{FORMAT, decode, encode};
pub use interrupt::{Answer, ApprovalGate, Decision, Interrupt, InterruptKind};
pub use kind::EVENT_TYPES;
pub use masking::mask_json;
pub use omission::{MessagePart, Omission};
pub use path::{Path, Site};
pub use secret::Secret;
pub use secret_set::Secrets;
pub use trace::Trace;

use crate::state::Write;
use crate::value::{Json, JsonMap, Name, Usd, is_default};
use crate::workflow::Laps;

#[derive(Clone, Debug)]
pub struct Event {
    /// Counts from 1 within the thread, without gaps.
    pub seq: u64,
    pub at: Timestamp,
    pub run: Uuid,
    pub fact: Fact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Queued(Arc<Order>),
    /// A worker took the run: at its start, after a pause, or from a worker that died.
    Claimed {
        worker: Uuid,
        first: bool,
    },
    /// A worker handed the run back: it is shutting down, or has computed for long enough.
    Released,
    /// The run's worker was lost. Committed before the run is touched again, as it may be the cause.
    Orphaned,
    /// A failed run goes on from where it failed.
    Retried {
        by: Name,
        receipt: Option<Receipt>,
    },
    Ended {
        ending: Ending,
        error: Option<Arc<Failure>>,
        /// The interrupts that were still open.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        withdrawn: Vec<Uuid>,
    },
    /// A node began, or one item of it.
    TaskStarted {
        path: Path,
        reads: Arc<[Name]>,
    },
    FannedOut {
        path: Path,
        items: Arc<[Json]>,
    },
    ChildStarted {
        path: Path,
        opening: Arc<Opening>,
    },
    TaskEnded {
        path: Path,
        end: Arc<TaskEnd>,
    },
    /// A checkpoint: the step's writes take effect, and the next step is settled.
    StepEnded {
        scope: Path,
        step: u32,
        next: Schedule,
    },
    CallStarted {
        site: Site,
        callee: Callee,
        args: Option<Arc<Json>>,
    },
    CallEnded {
        site: Site,
        callee: Callee,
        outcome: Outcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        charge: Option<Charge>,
        /// Who the charge is from, if the callee is no model.
        #[serde(skip_serializing_if = "Option::is_none")]
        embedder: Option<Embedder>,
    },
    Briefed {
        path: Path,
        briefing: Arc<Briefing>,
    },
    TimerSet {
        site: Site,
        until: Timestamp,
    },
    TimerFired {
        site: Site,
    },
    /// Values that views must mask from here on.
    Concealed(Vec<Secret>),
    Interrupted(Arc<Interrupt>),
    Resolved {
        id: Uuid,
        site: Site,
        answer: Arc<Answer>,
    },
}

/// An accepted request for a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    /// The version of the plan that the run is pinned to.
    pub version: Name,
    pub opening: Opening,
    pub by: Name,
    /// An end user asked for it, and not a backend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_by_user: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: JsonMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The caller's span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// It was queued with `if_busy: reply`, so it withdraws the interrupts of the runs ahead of it. The engine sets this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_reply: bool,
}

/// What a fork was made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub thread_id: Name,
    pub checkpoint: u64,
    /// The edits of this fork, after those of the forks that it descends from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Write>,
    /// The copied state may hold them.
    pub secrets: Secrets,
}

/// How a workflow begins: the defaults, then the kept fields, then the input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opening {
    pub workflow: Name,
    pub defaults: Vec<Write>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<Name>,
    pub input: Vec<Write>,
    pub first: Schedule,
    /// How many steps a fork has behind it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: u32,
    /// A child workflow's own budget. A run's is in its [`Order`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<Usd>,
}

/// An `Idempotency-Key`, with a digest of the request that came with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub key: String,
    pub digest: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schedule {
    /// The nodes of the step, in the order in which their writes apply.
    pub due: Vec<Trigger>,
    /// Nodes that are held back at a join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Trigger>,
}

impl Schedule {
    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.due.iter().chain(&self.waiting).map(|trigger| &trigger.node)
    }
}

/// A branch's arrival at a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub node: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub laps: Laps,
    /// What sent the branch here, if that was `on_error` or `on_reject`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Arc<Failure>>,
    /// If not empty, the node does not run: a fork asks for one approval by each of these lists of roles instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confirmations: Vec<Vec<Name>>,
}

impl Trigger {
    pub fn new(node: Name) -> Self {
        Self { node, laps: Laps::new(), error: None, confirmations: Vec::new() }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskEnd {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Write>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Arc<Failure>>,
    /// The error has a route of its own, and so does not end the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handled: bool,
    /// What an agent had to omit from its history before the model accepted the request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<Omission>,
    pub took_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Cost,
}

impl TaskEnd {
    pub fn unhandled(&self) -> Option<&Arc<Failure>> {
        self.error.as_ref().filter(|_| !self.handled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Rejected,
    Failed,
    Cancelled,
}

/// Why a node or a run did not complete. Templates see it as `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Name,
    pub node: Option<Name>,
    pub message: String,
    /// Who refused or cancelled.
    pub by: Option<Name>,
    pub comment: Option<String>,
    /// What a tool gave along with its error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<Json>>,
}

impl Failure {
    pub const REJECTED: &str = "rejected";
    pub const EXPIRED: &str = "expired";
    pub const TRUNCATED: &str = "truncated";

    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), node: None, message: message.into(), by: None, comment: None, result: None }
    }

    /// Whether something ran away. Doing more of the same would only run away again.
    pub fn is_runaway(&self) -> bool {
        matches!(&*self.code, "template_limit" | "script_limit" | "too_deep" | "max_steps")
    }

    /// Whether a person said no, or said nothing in time.
    pub fn is_refusal(&self) -> bool {
        matches!(&*self.code, Self::REJECTED | Self::EXPIRED)
    }
}

impl Fact {
    /// The values that must be masked from here on.
    pub fn secrets(&self) -> Vec<Secret> {
        match self {
            Self::Concealed(secrets) => secrets.clone(),
            Self::Queued(order) => order.origin.iter().flat_map(|origin| origin.secrets.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Where in the run this happened.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Concealed(_)
            | Self::Queued(_)
            | Self::Claimed { .. }
            | Self::Released
            | Self::Orphaned
            | Self::Retried { .. }
            | Self::Ended { .. } => None,
            Self::TaskStarted { path, .. }
            | Self::FannedOut { path, .. }
            | Self::ChildStarted { path, .. }
            | Self::Briefed { path, .. }
            | Self::TaskEnded { path, .. } => Some(path),
            Self::StepEnded { scope, .. } => Some(scope).filter(|scope| !scope.is_root()),
            Self::CallStarted { site, .. }
            | Self::CallEnded { site, .. }
            | Self::TimerSet { site, .. }
            | Self::TimerFired { site }
            | Self::Resolved { site, .. } => Some(&site.path),
            Self::Interrupted(interrupt) => Some(&interrupt.site.path),
        }
    }
}

impl From<crate::template::Error> for Failure {
    fn from(error: crate::template::Error) -> Self {
        Self::new(if error.is_limit { "template_limit" } else { "template_error" }, error.message)
    }
}
