//! Moves a run on until everything in it waits for the world.
//!
//! Each action is plain, straight code that is run again from its top whenever something that it
//! waits for arrives. What it has done before comes back from the fold, by the number of its site,
//! so nothing is done twice, and a restart needs no code of its own.

mod agent;
mod allowance;
mod budget;
mod confirm;
mod embedding_budget;
mod frame;
mod history;
mod in_doubt;
mod memory;
mod model;
mod omit;
mod output;
mod round;
mod salvage;
mod step;
mod summary;
mod task;
mod tool;
mod wait;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

pub use in_doubt::add_in_doubt_details;
pub use salvage::{SalvageMode, salvage};
pub use step::schedule;

use super::fold::Call;
use super::{Effect, Run, Turn, Work};
use crate::journal::{Callee, Ending, Fact, Failure, Fate, Path, Site};
use crate::value::{Json, aside};
use crate::workflow::Plan;
use frame::Frame;

type Progress<T> = Poll<Result<T, Failure>>;

struct Advance<'a, 't> {
    turn: &'a mut Turn<'t>,
    plan: &'a Plan,
    /// Tasks that may be able to move. A queue and not recursion, as a run may take many steps.
    pending: VecDeque<Path>,
}

/// After this long, a turn goes on out of the way of other runs.
const LONG: Duration = Duration::from_millis(2);
/// After this long, it commits what it has and goes on in another turn, so that it can be seen and cancelled.
const TOO_LONG: Duration = Duration::from_millis(250);

// Limits on a whole run, which loops, fan-outs and children cannot multiply their way past.
const MOST_TASKS: usize = 1_000_000;
const MOST_LIVE_TASKS: usize = 110_000;
const MOST_BYTES: usize = 512 << 20;

pub fn advance(turn: &mut Turn, plan: &Plan, paths: impl IntoIterator<Item = Path>) {
    let mut advance = Advance { turn, plan, pending: paths.into_iter().collect() };
    advance.work_while(|advance| (advance.turn.elapsed)() < LONG);
    if !advance.pending.is_empty() {
        aside(|| advance.work_while(|advance| (advance.turn.elapsed)() < TOO_LONG));
    }
    if !advance.pending.is_empty() {
        advance.turn.has_yielded = true;
        if advance.run().flights.is_empty() {
            advance.emit(Fact::Released);
        }
    }
}

impl Advance<'_, '_> {
    fn work_while(&mut self, has_time: impl Fn(&Self) -> bool) {
        // Something is always done first, or a slow machine could hand a run back for ever.
        while (self.turn.events.len() <= self.turn.claimed_at || has_time(self))
            && let Some(path) = self.pending.pop_front()
        {
            if let Some(excess) = self.excess(&path) {
                self.turn.abandon_calls(self.run().id, Fate::Unknown, "the run was stopped before the answer came");
                self.salvage_tasks(&Arc::new(excess.clone()), SalvageMode::Templates);
                self.end(Err(excess));
            } else if let Some(role_lists) = self.find_confirmations(&path) {
                self.poll_confirmations(&path, role_lists);
            } else if !path.is_root() {
                self.poll_task(&path);
            } else if let Poll::Ready(result) = self.poll_scope(&path) {
                self.end(result);
            }
        }
    }

    fn excess(&self, at: &Path) -> Option<Failure> {
        let run = self.run();
        let limit = match () {
            () if at.is_root() => return None,
            () if run.tasks_started > MOST_TASKS => format!("{MOST_TASKS} nodes and items"),
            () if run.tasks.len() > MOST_LIVE_TASKS => format!("{MOST_LIVE_TASKS} nodes and items at once"),
            () if run.bytes > MOST_BYTES => format!("{} MiB of writes and results", MOST_BYTES >> 20),
            () => return None,
        };
        Some(Failure {
            node: Some(at.node().into()),
            ..Failure::new("run_too_large", format!("at `{}`, the run passed its limit of {limit}", at.node()))
        })
    }

    fn end(&mut self, result: Result<(), Failure>) {
        let ending = match &result {
            Ok(()) => Ending::Completed,
            Err(failure) if failure.is_refusal() => Ending::Rejected,
            Err(_) => Ending::Failed,
        };
        self.turn.end(self.run().id, ending, result.err().map(Arc::new));
        self.pending.clear();
    }

    fn run(&self) -> &Run {
        self.turn.thread.current().expect("a run is advanced only until it ends")
    }

    fn emit(&mut self, fact: Fact) {
        self.turn.emit(self.run().id, fact);
    }

    fn call(&self, site: &Site) -> Call {
        self.run().tasks[&site.path].calls.get(site.call).cloned().unwrap_or_default()
    }

    fn send<T>(&mut self, frame: &Frame, site: Site, callee: Callee, args: Option<Arc<Json>>, work: Work) -> Poll<T> {
        let max_embedding_usd = ready!(self.allocate_embedding_budget(&site, &callee));
        self.emit(Fact::CallStarted { site: site.clone(), callee, args });
        let span = self.run().tasks[&site.path].calls[site.call].start.id;
        self.turn.effects.push(Effect {
            run: self.run().id,
            site,
            timeout: frame.node.timeout,
            work,
            span,
            max_embedding_usd,
        });
        Poll::Pending
    }
}
