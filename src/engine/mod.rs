//! The pure core: a thread and an input go in, events and effects come out.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The caller commits the events,
//! and only then performs the effects.
//!
//! - [`fold`] turns events into a [`Thread`].
//! - [`command`] accepts or refuses what callers ask for.
//! - [`advance`] moves a run on until it must wait.

mod advance;
mod command;
mod conceal;
mod effect;
mod fold;
mod fork;
mod opening;
mod prompt;
mod recovery;
mod report;
mod span;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

pub use command::{Command, IfBusy, Refusal};
pub use effect::{Effect, ModelRequest, Reservation, Work};
pub use fold::{Run, Status, Thread};
pub use opening::{BadInput, Source, open, reopen, stage};
pub use prompt::prompt;
pub use report::{Checkpoint, Report};
pub use span::Span;

use crate::journal::{
    CallError, Callee, Charge, Embedder, Ending, Event, Fact, Failure, Fate, Outcome, Path, Reply, Site, Usage,
};
use crate::value::{Name, Usd};
use crate::workflow::{Plan, Retry, ToolSpec};

/// What the engine looks up instead of remembering, because it may change between two calls.
pub trait World {
    /// The thread's tenant. Empty if its caller has none.
    fn get_tenant(&self) -> Name {
        Name::default()
    }
    /// The plan of an unfinished run, which the caller has made available.
    fn plan(&self, version: &str) -> Arc<Plan>;
    /// A tool as the settings describe it now.
    fn tool(&self, name: &str) -> Option<&ToolSpec>;
    fn model(&self, alias: &str) -> Option<ModelSpec>;
    /// The most that this usage can cost, if the model's price is known.
    fn most_cost(&self, alias: &str, usage: Usage) -> Option<Usd>;
    /// The model that bills for embeddings, if one does.
    fn embedder(&self) -> Option<Embedder> {
        None
    }
    /// Whether the thread's tenant or user has a budget.
    fn has_budgets(&self, has_user: bool) -> bool;
    /// Sets a place aside for one call, if the model has room. If not, the engine asks to wait for one.
    fn take_slot(&self, alias: &str) -> bool;
    /// Refuses a new run that would only make a full line longer.
    fn check_room(&self, _user: Option<&Name>) -> Result<(), Refusal> {
        Ok(())
    }
    /// When the store last took the place of a later one, if it ever did.
    fn restored_at(&self) -> Option<Timestamp> {
        None
    }
}

pub struct ModelSpec {
    pub model: Name,
    pub retry: Retry,
    pub fallback: Option<Name>,
    pub max_output_tokens: Option<u32>,
}

/// An effect's outcome, on its way back.
#[derive(Debug)]
pub struct Finished {
    pub run: Uuid,
    pub site: Site,
    pub outcome: Outcome,
    pub charge: Option<Charge>,
}

/// The decisions that go into one commit. Each event is applied to the thread as it is made, so if
/// the commit fails, the thread must be loaded again.
pub struct Turn<'a> {
    thread: &'a mut Thread,
    world: &'a dyn World,
    now: Timestamp,
    /// The run that the caller has claimed and may move on.
    driven: Option<Uuid>,
    /// How long the caller has spent on this turn. It decides when work is done, never what is done.
    elapsed: &'a dyn Fn() -> Duration,
    /// How many events the turn had once its run was claimed.
    claimed_at: usize,
    /// Work is left. With no call in flight the run was handed back; else its worker must wake it.
    pub has_yielded: bool,
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
    pub spans: Vec<Span>,
}

impl<'a> Turn<'a> {
    pub fn new(
        thread: &'a mut Thread,
        world: &'a dyn World,
        now: Timestamp,
        driven: Option<Uuid>,
        elapsed: &'a dyn Fn() -> Duration,
    ) -> Self {
        Self {
            thread,
            world,
            now,
            driven,
            elapsed,
            claimed_at: 0,
            has_yielded: false,
            events: Vec::new(),
            effects: Vec::new(),
            spans: Vec::new(),
        }
    }

    pub fn thread(&self) -> &Thread {
        self.thread
    }

    /// Takes the current run for `worker`. Calls that another worker had in flight are lost.
    pub fn claim(&mut self, worker: Uuid) {
        if self.halt_if_restored() {
            return;
        }
        let Some(run) = self.thread.current() else { return };
        let (id, first) = (run.id, run.started_at.is_none());
        self.emit(id, Fact::Claimed { worker, first });
        self.abandon_calls(id, Fate::Lost, "the server stopped before the answer came");
        (self.driven, self.claimed_at) = (Some(id), self.events.len());
        self.wake();
    }

    /// Fires the timers that are due, and takes up whatever others have appended.
    pub fn wake(&mut self) {
        self.replace_restored_interrupts();
        if let Some(run) = self.driven_run() {
            let everything = run.paths();
            self.fire_timers();
            self.advance(everything);
        }
    }

    /// Records an effect's outcome, unless its run has ended meanwhile. A caller that no longer
    /// drives the run thereby hands it back, once nothing else is in flight.
    pub fn finish(&mut self, finished: &Finished) {
        let Finished { run, site, outcome, charge } = finished;
        let Some(callee) = self.thread.awaited(*run, site).cloned() else { return };
        let outcome = match outcome {
            Outcome::Reply(reply) if is_empty_reply(reply) => {
                CallError::new(Fate::Faulted, "model_error", "the model's reply has neither text nor tool calls").into()
            }
            other => other.clone(),
        };
        if let Outcome::Reply(reply) = &outcome {
            self.conceal_in(*run, reply);
        }
        let frees_budget = matches!(callee, Callee::Model { reserved: Some(_), .. })
            || self.get_embedding_reservation(site, &callee).is_some();
        let embedder =
            (charge.is_some() && !matches!(callee, Callee::Model { .. })).then(|| self.world.embedder()).flatten();
        self.emit(*run, Fact::CallEnded { site: site.clone(), callee, outcome, charge: *charge, embedder });
        if self.driven.is_none() && self.thread.current().is_some_and(|run| run.flights.is_empty()) {
            self.emit(*run, Fact::Released);
        }
        let others = self.driven_run().filter(|_| frees_budget).map_or_default(Run::paths);
        self.advance([site.path.clone()].into_iter().chain(others));
    }

    fn driven_run(&self) -> Option<&Run> {
        self.thread.current().filter(|run| Some(run.id) == self.driven && run.worker.is_some())
    }

    fn advance(&mut self, paths: impl IntoIterator<Item = Path>) {
        self.advance_driven_run(paths);
        while let Some(paths) = self.withdraw_interrupts_for_reply() {
            self.advance_driven_run(paths);
        }
    }

    fn advance_driven_run(&mut self, paths: impl IntoIterator<Item = Path>) {
        if let Some(run) = self.driven_run() {
            let plan = self.world.plan(&run.order.version);
            advance::advance(self, &plan, paths);
        }
    }

    fn fire_timers(&mut self) {
        let Some(run) = self.thread.current() else { return };
        let timers = run
            .timers
            .iter()
            .filter(|(_, until)| **until <= self.now)
            .map(|(site, _)| Fact::TimerFired { site: site.clone() });
        let expired = run.interrupts.values().filter(|interrupt| interrupt.expires_at.is_some_and(|at| at <= self.now));
        let (id, facts) =
            (run.id, timers.chain(expired.map(|interrupt| command::expiry(interrupt))).collect::<Vec<_>>());
        facts.into_iter().for_each(|fact| self.emit(id, fact));
    }

    /// Closes every call in flight as unknown. A model's may have been billed, so it is charged.
    fn abandon_calls(&mut self, run: Uuid, fate: Fate, why: &str) {
        let flights = self.thread.run(run).map_or_default(|run| run.flights.clone());
        for (site, callee) in flights {
            let embedder = self.world.embedder().filter(|_| self.may_embed(&callee));
            let charge = (embedder.is_some() || matches!(callee, Callee::Model { .. })).then(Charge::default);
            self.emit(
                run,
                Fact::CallEnded {
                    site,
                    callee,
                    outcome: CallError::new(fate, "unknown_outcome", why).into(),
                    charge,
                    embedder,
                },
            );
        }
    }

    fn end(&mut self, run: Uuid, ending: Ending, error: Option<Arc<Failure>>) {
        let withdrawn = self.thread.run(run).iter().flat_map(|run| run.interrupts.keys().copied()).collect();
        self.emit(run, Fact::Ended { ending, error, withdrawn });
    }

    fn emit(&mut self, run: Uuid, fact: Fact) {
        let secrets = self.find_secrets(run, &fact);
        let event = Event { seq: self.thread.head + 1, at: self.now, run, fact };
        self.thread.run(run).into_iter().for_each(|run| run.close_spans(&event, &mut self.spans));
        self.thread.apply(&event);
        self.events.push(event);
        self.record_secrets(run, secrets);
    }
}

/// A truncated reply does not count: another attempt would reach the same limit, so its agent fails at once.
fn is_empty_reply(reply: &Reply) -> bool {
    !reply.truncated && reply.message.tool_calls.is_empty() && reply.message.content.trim().is_empty()
}
