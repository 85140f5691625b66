//! Taking a run over from a worker that is gone, and making sure that nobody has taken this one's.

use tokio::time::Instant;

use super::turn::Decided;
use super::{Inbox, Keeper, now};
use crate::engine::Status;
use crate::journal::Event;
use crate::runtime::admission::Admission;
use crate::runtime::world::Slots;
use crate::store::StoreError;

impl Keeper {
    /// Whether the run has calls in flight whose outcomes nobody will record.
    pub(super) async fn is_orphaned(&self) -> Result<bool, StoreError> {
        let (lease, store) = (&self.runtime.lease, &self.runtime.store);
        Ok(
            match self.loaded.thread.current().filter(|run| run.status() == Status::Running).and_then(|run| run.worker)
            {
                Some(worker) if worker == lease.worker => self.drive.is_none(),
                Some(worker) => lease.is_gone(Box::pin(store.presence(worker)).await?),
                None => false,
            },
        )
    }

    /// Commits the loss of the thread's worker by itself, so that it counts even if this one dies of the
    /// run's next step. Returns whether the run may go on now.
    pub(super) async fn recover(&mut self, inbox: &mut Inbox) -> Result<bool, StoreError> {
        loop {
            self.catch_up(inbox).await?;
            let Some(run) = self.loaded.thread.current() else { return Ok(true) };
            if !run.is_ready(now()) && !self.is_orphaned().await? {
                return Ok(true);
            }
            let share = Admission::trial_share(run.losses);
            let held =
                self.permit.as_ref().and_then(|permit| permit.trial.as_ref()).map_or(0, |trial| trial.num_permits());
            if held < share as usize {
                self.permit = None;
                self.runtime.admission.note_orphan(&self.loaded.name);
                self.runtime.line_up_for_trial(&self.loaded.name, &self.loaded.thread.user_id, share);
                return Ok(false);
            }
            let (before, mut decided) = (self.loaded.summary(&self.runtime), Decided::default());
            self.think(&mut decided, &mut Slots::default(), None, (now(), Instant::now()), |turn| turn.count_loss());
            if self.commit(&mut decided, before).await? {
                self.feed.publish(decided.events, decided.bytes, &self.loaded.thread);
                return Ok(true);
            }
        }
    }

    /// Fails the run whose append, starting with `first_event`, was rejected with the permanent `error`. Recovering it
    /// would repeat its calls and be rejected again.
    pub(super) async fn fail_uncommittable_run(
        &mut self,
        inbox: &mut Inbox,
        first_event: &Event,
        error: StoreError,
    ) -> Result<Decided, StoreError> {
        self.catch_up(inbox).await?;
        let thread = &self.loaded.thread;
        if thread.head + 1 != first_event.seq || thread.current().is_none_or(|run| run.id != first_event.run) {
            return Err(error);
        }
        tracing::error!(thread_id = ?self.loaded.name.id, %error, "the database rejected a run's events");
        let summary_before = self.loaded.summary(&self.runtime);
        let mut decided = Decided::default();
        let start = (now(), Instant::now());
        self.think(&mut decided, &mut Slots::default(), None, start, |turn| turn.fail_after_store_error());
        if self.commit(&mut decided, summary_before).await? { Ok(decided) } else { Err(error) }
    }

    /// A run that has made progress is no longer under suspicion.
    pub(super) fn end_trial(&mut self) {
        if let Some(permit) = &mut self.permit {
            permit.trial.take_if(|_| self.loaded.thread.current().is_none_or(|run| run.losses == 0));
        }
    }

    /// After a stall, or a lapse of the lease: gives the run up unless it is still this keeper's, under a lease that holds.
    pub(super) async fn confirm(&mut self) {
        let runtime = self.runtime.clone();
        while self.confirmed != Some(runtime.lease.stalls()) {
            self.confirmed = Some(runtime.lease.stalls());
            if self.drive.is_some() {
                let lease = runtime.lease.renewed().await;
                if self.catch_up(&mut Inbox::default()).await.is_err() {
                    self.drive = None;
                }
                self.has_work_left = true;
                self.confirmed.take_if(|_| lease.has_passed());
            }
        }
    }
}
