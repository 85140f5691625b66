//! The names by which callers know the kinds of event.

use super::Retrieval::{Associate, Recall, Remember, Search};
use super::{Callee, Ending, Fact};

/// Makes the list and the match from one table, so that neither can lack a name.
macro_rules! kinds {
    ($($pattern:pat $(if $guard:expr)? => $name:literal,)+) => {
        pub const EVENT_TYPES: &[&str] = &[$($name),+];

        impl Fact {
            pub fn kind(&self) -> &'static str {
                match self {
                    $($pattern $(if $guard)? => $name,)+
                }
            }
        }
    };
}

kinds! {
    Fact::Queued(_) => "run.queued",
    Fact::Claimed { first: true, .. } => "run.started",
    Fact::Claimed { first: false, .. } => "run.resumed",
    Fact::Released => "run.released",
    Fact::Orphaned => "run.orphaned",
    Fact::Retried { .. } => "run.retried",
    Fact::Interrupted(_) => "run.interrupted",
    Fact::Resolved { .. } => "interrupt.resolved",
    Fact::Ended { ending: Ending::Completed, .. } => "run.completed",
    Fact::Ended { ending: Ending::Rejected, .. } => "run.rejected",
    Fact::Ended { ending: Ending::Failed, .. } => "run.failed",
    Fact::Ended { ending: Ending::Cancelled, .. } => "run.cancelled",
    Fact::TaskStarted { .. } => "node.started",
    Fact::FannedOut { .. } => "node.fanned_out",
    Fact::TaskEnded { end, .. } if end.error.is_some() => "node.failed",
    Fact::TaskEnded { .. } => "node.completed",
    Fact::ChildStarted { .. } => "child.started",
    Fact::StepEnded { .. } => "step.completed",
    Fact::CallStarted { callee: Callee::Model { .. }, .. } => "model.started",
    Fact::CallEnded { callee: Callee::Model { .. }, .. } => "model.completed",
    Fact::CallStarted { callee: Callee::Slot(_), .. } => "model.queued",
    Fact::CallEnded { callee: Callee::Slot(_), .. } => "model.dequeued",
    Fact::CallStarted { callee: Callee::Budget { .. }, .. } => "budget.asked",
    Fact::CallEnded { callee: Callee::Budget { .. }, .. } => "budget.answered",
    Fact::CallStarted { callee: Callee::Tool(_) | Callee::Workflow(_), .. } => "tool.started",
    Fact::CallEnded { callee: Callee::Tool(_) | Callee::Workflow(_), .. } => "tool.completed",
    Fact::CallStarted { callee: Callee::Script, .. } => "script.started",
    Fact::CallEnded { callee: Callee::Script, .. } => "script.completed",
    Fact::CallStarted { callee: Callee::Retrieval(Search(_)), .. } => "search.started",
    Fact::CallEnded { callee: Callee::Retrieval(Search(_)), .. } => "search.completed",
    Fact::CallStarted { callee: Callee::Retrieval(Remember), .. } => "remember.started",
    Fact::CallEnded { callee: Callee::Retrieval(Remember), .. } => "remember.completed",
    Fact::CallStarted { callee: Callee::Retrieval(Recall | Associate), .. } => "recall.started",
    Fact::CallEnded { callee: Callee::Retrieval(Recall | Associate), .. } => "recall.completed",
    Fact::Briefed { .. } => "memory.merged",
    Fact::TimerSet { .. } => "timer.set",
    Fact::TimerFired { .. } => "timer.fired",
    Fact::Concealed(_) => "values.masked",
}
