//! Questions put to people, and their answers.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Receipt, Site, ToolCall};
use crate::value::json::present;
use crate::value::{Json, Name, Usd};
use crate::workflow::Risk;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interrupt {
    pub id: Uuid,
    pub site: Site,
    pub kind: InterruptKind,
    pub at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub roles: Vec<Name>,
    pub title: Option<String>,
    pub details: Json,
    /// The schema of the `value` that an approval must carry.
    pub form: Option<Json>,
    /// Exactly what will be sent, or may have been.
    pub call: Option<ToolCall>,
    pub risk: Option<Risk>,
}

/// An `approval` node, as the run's own workflow sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApprovalGate {
    /// The approval node itself, or the node that runs the child workflow which contains it.
    pub node: Name,
    pub roles: Vec<Name>,
}

impl ApprovalGate {
    /// `None` unless `interrupt` is of the kind `approval`.
    pub fn from_interrupt(interrupt: &Interrupt) -> Option<Self> {
        let node = interrupt.site.path.nodes().next().filter(|_| interrupt.kind == InterruptKind::Approval)?;
        Some(Self { node: node.into(), roles: interrupt.roles.clone() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InterruptKind {
    Approval,
    /// A risky call.
    Tool,
    /// A call that may or may not have happened.
    InDoubt,
    Budget,
    ToolLoop,
    Output,
}

impl InterruptKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Tool => "tool",
            Self::InDoubt => "in_doubt",
            Self::Budget => "budget",
            Self::ToolLoop => "tool_loop",
            Self::Output => "output",
        }
    }

    pub fn decisions(self) -> &'static [Decision] {
        match self {
            Self::InDoubt => &[Decision::Repeat, Decision::Done, Decision::Reject],
            _ => &[Decision::Approve, Decision::Reject],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject,
    Repeat,
    Done,
    /// Nobody answered in time. Only the engine decides this.
    Expire,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Reject => "reject",
            Self::Repeat => "repeat",
            Self::Done => "done",
            Self::Expire => "expire",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub decision: Decision,
    pub by: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Edited arguments, to be sent in place of those proposed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Arc<Json>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

impl Answer {
    pub fn new(decision: Decision, by: Name) -> Self {
        Self { decision, by, comment: None, args: None, value: None, max_cost_usd: None, receipt: None }
    }
}
