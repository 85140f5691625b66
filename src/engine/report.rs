use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Status, Thread};
use crate::journal::{ApprovalGate, Cost, Event, Fact, Failure, Interrupt, Order, Outcome, Path, Schedule, Secrets};
use crate::state::State;
use crate::value::Name;

/// A run as it stands. It shares its values with the run, so it is cheap to take.
#[derive(Clone, Debug)]
pub struct Report {
    pub run: Uuid,
    pub order: Arc<Order>,
    pub user_id: Option<Name>,
    pub status: Status,
    pub state: State,
    pub next: Vec<Name>,
    /// The numbers of the run's first event, and of its latest.
    pub first_seq: u64,
    pub seq: u64,
    /// The number of the thread's latest event, whichever run it is of.
    pub head: u64,
    /// How many steps lie behind it.
    pub step: u32,
    pub error: Option<Arc<Failure>>,
    pub interrupts: Vec<Arc<Interrupt>>,
    pub secrets: Secrets,
    pub cost: Cost,
    pub queued_at: Timestamp,
    pub updated_at: Timestamp,
}

/// A run between two steps.
pub struct Checkpoint {
    pub seq: u64,
    pub at: Timestamp,
    pub run: Uuid,
    pub order: Arc<Order>,
    /// How many steps lie behind it.
    pub step: u32,
    pub state: State,
    pub next: Schedule,
    /// The approval nodes that the run has passed.
    pub approvals: Vec<ApprovalGate>,
    /// No earlier run of the thread has left values in `state`.
    pub is_first_run: bool,
}

impl Thread {
    /// The checkpoint that the event just applied has made, if it has made one.
    pub fn checkpoint(&self, event: &Event) -> Option<Checkpoint> {
        let is_boundary = matches!(event.fact, Fact::Claimed { first: true, .. } | Fact::StepEnded { .. })
            && event.fact.path().is_none();
        let run = self.run(event.run).filter(|_| is_boundary)?;
        let (root, order) = (run.root(), run.order.clone());
        Some(Checkpoint {
            seq: event.seq,
            at: event.at,
            run: run.id,
            order,
            step: root.steps,
            state: root.state.clone(),
            next: root.schedule.clone(),
            approvals: run.approvals.keys().cloned().collect(),
            is_first_run: run.first_seq == 1,
        })
    }

    /// How many steps lie behind the current run.
    pub fn step(&self) -> u32 {
        self.current().map_or(0, |run| run.root().steps)
    }

    /// The id that the reply which an agent awaits will have, if its node sets `field` to `result.messages`.
    pub fn reply_id(&self, path: &Path, field: &str) -> Option<Uuid> {
        let run = self.current()?;
        let turns = run.tasks.get(path)?.calls.iter().map(|call| match &call.outcome {
            Some(Outcome::Reply(reply)) if !reply.message.tool_calls.is_empty() => 1 + reply.message.tool_calls.len(),
            _ => 0,
        });
        Some(run.message_id(path, "set", field, turns.sum()))
    }

    /// `None` for a run that is not at hand: an unknown one, or one that ended before the last.
    pub fn report(&self, run: Uuid) -> Option<Report> {
        let run = self.run(run)?;
        let status = run.status();
        let root = run.root();
        let goes_on = !matches!(status, Status::Completed | Status::Rejected | Status::Cancelled);
        Some(Report {
            run: run.id,
            order: run.order.clone(),
            user_id: self.user_id.clone(),
            status,
            state: root.state_with_pending_writes(),
            next: root.unfinished().filter(|_| goes_on).cloned().collect(),
            first_seq: run.first_seq,
            seq: run.seq,
            head: self.head,
            step: root.steps,
            error: run.error.clone(),
            interrupts: run.interrupts.values().cloned().collect(),
            secrets: self.secrets.clone(),
            cost: run.cost,
            queued_at: run.queued_at,
            updated_at: run.updated_at,
        })
    }
}
