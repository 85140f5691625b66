//! What goes on by itself: renewing the lease, adopting threads that need a worker, and noticing
//! what other replicas have appended. Each has its own task, so that none can hold up another.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::peers::{News, Unsent};
use super::{FailureLog, Runtime, lease};
use crate::store::{Holder, Presence, StoreError, Unused};

const POLL_EVERY: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const ADOPT_AT_ONCE: usize = 2000;
/// A run that has waited this long on a busy replica may be taken by one that has room.
const LONG_IN_LINE: Duration = Duration::from_millis(500);

pub async fn start(runtime: &Arc<Runtime>, unsent: Unsent) -> Result<(), StoreError> {
    adopt(runtime.clone()).await?;
    let store = runtime.store.clone();
    runtime.spawn_supervised("committing appends", async move { store.wait_for_committer_exit().await });
    runtime.spawn_supervised("granting per-user permits", runtime.clone().usher());
    runtime.spawn_supervised("admitting runs", runtime.clone().admit());
    if runtime.store.is_shared() {
        runtime.spawn_supervised("notifying other replicas", runtime.clone().send_notes(unsent));
        runtime.repeat("renewing the lease", lease::RENEW_EVERY, renew);
        runtime.repeat("helping other replicas", POLL_EVERY, help);
        runtime.repeat("listening to other replicas", POLL_EVERY, Runtime::hear_notes);
    }
    runtime.repeat("watching the clock", POLL_EVERY, watch_clock);
    runtime.repeat("looking for work", POLL_EVERY, adopt);
    runtime.repeat("looking for new events", POLL_EVERY, notice_appends);
    runtime.repeat("checking on waiting runs", SWEEP_EVERY, sweep);
    runtime.repeat("forgetting dead workers", Duration::from_secs(600), forget_dead_workers);
    if let Some(age) = runtime.project().settings.retention.threads {
        runtime.repeat("deleting old threads", prune_every(age.0) / 4, prune);
    }
    Ok(())
}

impl Runtime {
    /// Does a job again and again until the shutdown is over, and logs when it begins and ceases to fail.
    pub fn repeat<F, E>(
        self: &Arc<Self>,
        what: &'static str,
        pause: Duration,
        job: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: std::fmt::Display + Send,
    {
        let runtime = self.clone();
        let retry_delay = (pause / 4).clamp(POLL_EVERY, MAX_RETRY_DELAY);
        self.spawn_supervised(what, async move {
            let mut failure_log = FailureLog::default();
            loop {
                let result = job(runtime.clone()).await;
                failure_log.record_result(what, &result);
                tokio::time::sleep(if result.is_ok() { pause } else { retry_delay }).await;
            }
        });
    }
}

async fn renew(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    runtime.lease.renew(&runtime.store).await
}

async fn watch_clock(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    runtime.lease.stalls();
    Ok(())
}

/// What a worker that is gone has left is taken a part at a time, which spreads it over those that remain.
async fn adopt(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    let (line, at_once) = (
        runtime.project().settings.limits.max_queued_runs.get() as usize,
        if runtime.store.is_shared() { ADOPT_AT_ONCE } else { usize::MAX },
    );
    let room = |length: usize| length.saturating_sub(runtime.admission.waiting());
    for holder in runtime.store.holders(runtime.lease.worker).await? {
        if runtime.lease.is_gone(holder.presence) {
            take(&runtime, Some(holder), Timestamp::MAX, room(2 * line + ADOPT_AT_ONCE).min(at_once)).await?;
        }
    }
    take(&runtime, None, Timestamp::now(), room(line).min(at_once)).await
}

/// Takes runs that wait on busier replicas.
async fn help(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    let (began, places) = (Instant::now(), runtime.project().settings.limits.max_concurrent_runs.get() as usize);
    if runtime.admission.has_free_place() {
        for holder in runtime.store.holders(runtime.lease.worker).await? {
            if holder.presence == Presence::Alive && runtime.admission.has_free_place() {
                take(&runtime, Some(holder), Timestamp::now() - LONG_IN_LINE, places).await?;
            }
        }
    }
    rest_after(began).await;
    Ok(())
}

/// For a job that reads a whole backlog, so that it takes a small share of the time however long that is.
async fn rest_after(began: Instant) {
    tokio::time::sleep((began.elapsed() * 20).min(Duration::from_secs(20))).await;
}

async fn take(runtime: &Runtime, from: Option<Holder>, by: Timestamp, most: usize) -> Result<(), StoreError> {
    if most > 0 && !runtime.draining.is_cancelled() {
        for due in runtime.store.adopt(runtime.lease.worker, from, by, most).await? {
            if from.is_some_and(|holder| holder.presence == Presence::Lost) {
                runtime.admission.note_orphan(&due.name);
            }
            runtime.line_up(&due.name, &due.user_id, due.was_running);
        }
    }
    Ok(())
}

async fn notice_appends(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    let names = runtime.registry.active();
    if !names.is_empty() {
        let heads = runtime.store.heads(&names).await?;
        names.iter().zip(heads).for_each(|(name, head)| runtime.registry.announce(name, News { head, piece: None }));
    }
    Ok(())
}

/// Finds the threads that the store holds for this worker but that have slipped its mind, as when a
/// commit landed after its keeper had given up on the database.
async fn sweep(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    runtime.peers.forget_old_watchers();
    let (began, marked) = (Instant::now(), runtime.store.marked(runtime.lease.worker).await?);
    let slipped = marked.into_iter().filter(|due| !runtime.registry.is_driving(&due.name));
    slipped.for_each(|due| runtime.line_up(&due.name, &due.user_id, due.was_running));
    rest_after(began).await;
    Ok(())
}

async fn forget_dead_workers(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    runtime.store.forget_dead_workers().await
}

fn prune_every(age: Duration) -> Duration {
    (age / 10).clamp(Duration::from_secs(1), Duration::from_secs(600))
}

async fn prune(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    let Some(age) = runtime.project().settings.retention.threads else { return Ok(()) };
    if runtime.store.claim_chore("retention", prune_every(age.0)).await? {
        let cutoff = Timestamp::now().checked_sub(age.0).unwrap_or(Timestamp::MIN);
        let unused = runtime.store.delete_unused(Unused { before: Some(cutoff), ..Unused::default() }).await?;
        let threads = runtime.store.prune(cutoff).await? + unused as u64;
        if threads > 0 {
            tracing::info!(threads, "deleted the threads that were past `retention.threads`");
        }
    }
    Ok(())
}
