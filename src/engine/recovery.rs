//! Runs that must not simply go on: one that may be what kills its workers, and one that a restored
//! backup shows as it was earlier.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::advance::{SalvageMode, add_in_doubt_details, salvage};
use super::command::build_expiry;
use super::{Status, Turn};
use crate::journal::{Ending, Fact, Failure, Fate, Interrupt, InterruptKind};

/// How often a run may lose its worker with no progress in between.
const MOST_LOSSES: u32 = 5;

const RESTORE_NOTICE: &str = "Restored from a backup: check whether this was already decided and executed.";

impl Turn<'_> {
    /// Counts the loss of the current run's worker, or fails the run if there have been too many.
    pub fn count_loss(&mut self) {
        if self.halt_if_restored() {
            return;
        }
        let Some(run) = self.thread.current() else { return };
        if run.losses < MOST_LOSSES {
            return self.emit(run.id, Fact::Orphaned);
        }
        let message =
            format!("the server died {} times in a row with this run, which may be the cause", run.losses + 1);
        self.halt("worker_lost", message);
    }

    /// What such a run did after the backup was made is not in its journal, and would be done again.
    pub(super) fn halt_if_restored(&mut self) -> bool {
        let is_behind = self.world.restored_at().zip(self.thread.current()).is_some_and(|(restored_at, run)| {
            run.updated_at < restored_at && (run.status() != Status::Interrupted || run.is_ready(self.now))
        });
        if is_behind {
            let message = "the database was restored from a backup, after which this run may have made more calls or been cancelled; \
                check that before you retry it";
            self.halt("restored", message.into());
        }
        is_behind
    }

    /// Returns the time of the restore, if the current run was in the backup.
    pub(super) fn find_restore_time(&self) -> Option<Timestamp> {
        let restored_at = self.world.restored_at()?;
        (self.thread.current()?.queued_at < restored_at).then_some(restored_at)
    }

    /// Expires each interrupt that was open in the backup, and raises its restored form. A run that was not only
    /// waiting for decisions fails instead.
    pub(super) fn replace_restored_interrupts(&mut self) {
        let Some((restored_at, run)) = self.find_restore_time().zip(self.thread.current()) else { return };
        if run.updated_at >= restored_at || run.interrupts.is_empty() {
            return;
        }
        let run_id = run.id;
        let plan = self.world.plan(&run.order.version);
        let mut facts = Vec::new();
        for interrupt in run.interrupts.values() {
            let mut replacement =
                mark_as_restored(Interrupt { at: self.now, ..Interrupt::clone(interrupt) }, restored_at);
            add_in_doubt_details(&mut replacement, run, &plan);
            facts.push(build_expiry(interrupt, Some("the database was restored from a backup".into())));
            facts.push(Fact::Interrupted(Arc::new(replacement)));
        }
        if !self.halt_if_restored() {
            facts.into_iter().for_each(|fact| self.emit(run_id, fact));
        }
    }

    /// The cause is only logged, because it can name tables and quote stored values.
    pub fn fail_after_store_error(&mut self) {
        self.halt("store_error", "the database rejected this run's events; the server's log has the cause".into());
    }

    /// Evaluates no template, since one may be what crashes the server.
    fn halt(&mut self, code: &str, message: String) {
        let Some(run) = self.thread.current() else { return };
        let node =
            run.flights.keys().next().map(|site| site.path.node().into()).or(run.root().unfinished().next().cloned());
        let id = run.id;
        self.abandon_calls(id, Fate::Lost, "the server stopped before the answer came");
        let failure = Failure { node, ..Failure::new(code, message) }.into();
        salvage(self, &failure, SalvageMode::CallsOnly);
        self.end(id, Ending::Failed, Some(failure));
    }
}

/// For any interrupt of a run from a backup, since the lost history may have passed it. The id changes, so that a
/// decision from that history cannot be sent again.
pub(super) fn mark_as_restored(interrupt: Interrupt, restored_at: Timestamp) -> Interrupt {
    let title = match interrupt.title {
        Some(title) if title.starts_with(RESTORE_NOTICE) => title,
        Some(title) => format!("{RESTORE_NOTICE} {title}"),
        None => RESTORE_NOTICE.into(),
    };
    Interrupt {
        id: Uuid::new_v5(&interrupt.id, &restored_at.as_microsecond().to_be_bytes()),
        kind: if interrupt.kind == InterruptKind::Tool { InterruptKind::InDoubt } else { interrupt.kind },
        title: Some(title),
        ..interrupt
    }
}
