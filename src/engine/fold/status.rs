use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::journal::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    /// On a timer, such as a retry's.
    Sleeping,
    /// Nothing but a decision can move it.
    Interrupted,
    Completed,
    Rejected,
    Failed,
    Cancelled,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Interrupted => "interrupted",
            Self::Completed => "completed",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the run has paused or ended, and so does nothing more by itself.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Sleeping)
    }

    pub fn has_ended(self) -> bool {
        self.is_settled() && self != Self::Interrupted
    }
}

impl From<Ending> for Status {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Completed => Self::Completed,
            Ending::Rejected => Self::Rejected,
            Ending::Failed => Self::Failed,
            Ending::Cancelled => Self::Cancelled,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
