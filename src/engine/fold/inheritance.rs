//! What a run inherits from the earlier runs of its thread.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::journal::{CallError, Fate, Omission};
use crate::state::{Reducer, State};
use crate::value::Name;

/// Fixed when the run starts, so that a replay of its agents builds the same requests.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
    /// The final state of the previous run, or the state that a fork copied.
    pub state: State,
    pub rejections: RejectionHistory,
    pub is_fork: bool,
}

impl Run {
    /// Returns the state from which the thread's next run takes its kept fields. A fork that ended without its
    /// confirmations leaves only its conversations, since another value may stand for an approval.
    pub(super) fn build_kept_state(&self) -> State {
        let root = self.root();
        let mut state = root.state_with_pending_writes();
        if root.schedule.due.iter().any(|trigger| !trigger.confirmations.is_empty()) {
            let defaults = &self.order.opening.defaults;
            state.retain(|field| {
                defaults.iter().any(|write| *write.field == *field && write.reducer == Reducer::Messages)
            });
        }
        state
    }
}

/// What a thread has learned from the requests that its models rejected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RejectionHistory {
    /// The ids of the messages added by runs in which a rejected request failed a node.
    pub suspect_ids: imbl::HashSet<String>,
    /// By model alias, then by message id.
    pub omissions: imbl::HashMap<Name, imbl::HashMap<String, Omission>>,
}

impl RejectionHistory {
    pub(super) fn add_omissions(&mut self, omissions: &[Omission]) {
        for omission in omissions {
            let by_message = self.omissions.entry(omission.alias.clone()).or_default();
            by_message.insert(omission.message_id.clone(), omission.clone());
        }
    }
}

/// A model error that a message in the request may have caused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    Overflow,
    Content,
}

impl Rejection {
    pub fn classify(error: &CallError) -> Option<Self> {
        match (&*error.code, error.fate) {
            ("context_overflow", Fate::Refused | Fate::Done) => Some(Self::Overflow),
            ("content_filter", Fate::Refused | Fate::Done) => Some(Self::Content),
            ("model_error" | "invalid_request", Fate::Refused) if !error.is_account_error => Some(Self::Content),
            _ => None,
        }
    }
}
