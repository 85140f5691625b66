//! Stretches of a run that begin with one event and end with another. Their ids derive from the
//! journal, so they hold across pauses, crashes and replicas.

use std::sync::Arc;

use jiff::Timestamp;

use super::Run;
use super::fold::{Stage, Task};
use crate::journal::{Callee, Event, Fact, InterruptKind, Order, Outcome, Path};

#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub id: u64,
    pub at: Timestamp,
}

/// A run, a task, a call or a wait for a person that has just ended.
pub struct Span {
    /// The number of the event that ended it.
    pub seq: u64,
    pub start: Start,
    /// None for a run.
    pub parent: Option<u64>,
    /// If it is a task: its path, and whether it called a model.
    pub task: Option<(Path, bool)>,
    /// If it is an agent's tool call: the id that the model gave it.
    pub tool_call_id: Option<String>,
    pub order: Arc<Order>,
}

impl Start {
    pub(super) fn of(event: &Event) -> Self {
        Self { id: event.run.as_u64_pair().1, at: event.at }.again(event)
    }

    /// For what a retry takes up again, which has ended once already.
    pub(super) fn again(self, event: &Event) -> Self {
        // An odd factor keeps different numbers apart.
        Self { id: (self.id ^ event.seq).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32).max(1), at: event.at }
    }
}

impl Run {
    /// Adds the spans that an event ends. It must not have been applied yet.
    pub(super) fn close_spans(&self, event: &Event, spans: &mut Vec<Span>) {
        let span = |start, parent, task| Span {
            seq: event.seq,
            start,
            parent,
            task,
            tool_call_id: None,
            order: self.order.clone(),
        };
        let of_task = |path: &Path, task: &Task| {
            let parent = self.tasks.get(&path.parent()).map_or(self.start, |parent| parent.start);
            span(task.start, Some(parent.id), Some((path.clone(), task.calls.iter().any(|call| call.model.is_some()))))
        };
        match &event.fact {
            Fact::TaskEnded { path, .. } => spans.push(of_task(path, &self.tasks[path])),
            Fact::CallEnded { site, .. } | Fact::Resolved { site, .. } => {
                let task = &self.tasks[&site.path];
                let is_tool_call =
                    matches!(event.fact, Fact::CallEnded { callee: Callee::Tool(_) | Callee::Workflow(_), .. });
                let tool_call_id = is_tool_call.then(|| find_tool_call_id(task, site.call)).flatten();
                spans.push(Span { tool_call_id, ..span(task.calls[site.call].start, Some(task.start.id), None) });
            }
            Fact::Ended { .. } => {
                let cut_short = self.tasks.iter().filter(|(_, task)| task.failure.is_none());
                spans.extend(cut_short.map(|(path, task)| of_task(path, task)).chain([span(self.start, None, None)]));
            }
            _ => {}
        }
    }
}

/// The call sites of a reply's tool calls follow its own, in order, after an optional `tool_loop` interrupt.
fn find_tool_call_id(task: &Task, call_index: usize) -> Option<String> {
    let earlier_calls = task.calls.iter().take(call_index).rev();
    let (position, reply) = earlier_calls
        .filter(|call| !matches!(call.stage, Stage::Answered(InterruptKind::ToolLoop, _)))
        .enumerate()
        .find_map(|(position, call)| match &call.outcome {
            Some(Outcome::Reply(reply)) => Some((position, reply)),
            _ => None,
        })?;
    reply.message.tool_calls.get(position).map(|call| call.id.clone())
}
