//! A thread in memory, and how it is kept in step with the store.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Runtime;
use super::snapshots::Bulk;
use crate::engine::{Status, Thread};
use crate::journal::{Event, Fact};
use crate::store::{Append, Owner, Page, StoreError, Summary, ThreadName};

#[derive(Clone)]
pub struct Loaded {
    pub name: ThreadName,
    pub thread: Thread,
    key: Uuid,
    pub bulk: Bulk,
}

/// How hard to try when the database fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Once more, which gets past a stale connection. Then the caller is told.
    Brief,
    /// Until it works. The outcome of a call that was made exists nowhere else.
    Endless,
}

impl Loaded {
    /// Taken to be new until the store says otherwise, which saves a new thread a round trip.
    pub fn unread(name: ThreadName) -> Self {
        Self { thread: Thread::new(name.id.clone()), name, key: Uuid::now_v7(), bulk: Bulk::default() }
    }

    pub fn forget(&mut self) {
        *self = Self::unread(self.name.clone());
    }

    /// The events to apply next, by one who must see those that are `wanted`. A long journal is taken up from its
    /// snapshot, if that lies before them. `None` if there is no such thread, or its name has passed to another.
    pub async fn next_page(
        &mut self,
        runtime: &Runtime,
        effort: Effort,
        wanted: RangeInclusive<u64>,
    ) -> Result<Option<Page>, StoreError> {
        loop {
            let page = effort.spend(|| runtime.store.read_between(&self.name, self.thread.head, *wanted.end())).await?;
            let Some(page) = page.filter(|page| self.thread.head == 0 || page.key == self.key) else { return Ok(None) };
            self.key = page.key;
            if self.thread.head == 0
                && let Some((thread, size)) = effort.spend(|| runtime.shortcut(&page, *wanted.start())).await?
            {
                (self.thread, self.bulk.snapshot) = (thread, size);
                continue;
            }
            self.bulk.journal += page.bytes;
            return Ok(Some(page));
        }
    }

    /// Folds in what others have appended. Returns whether there was anything.
    pub async fn catch_up(&mut self, runtime: &Runtime, effort: Effort) -> Result<bool, StoreError> {
        self.read_on(runtime, effort, u64::MAX, |_, _, _| {}).await
    }

    /// The same, up to the end of one append, showing each page's events and their size.
    pub(super) async fn read_on(
        &mut self,
        runtime: &Runtime,
        effort: Effort,
        mut head: u64,
        mut show: impl FnMut(Vec<Event>, usize, &Thread),
    ) -> Result<bool, StoreError> {
        let before = (self.key, self.thread.head);
        while self.thread.head < head {
            match self.next_page(runtime, effort, head..=head).await? {
                Some(page) => {
                    page.events.iter().for_each(|event| self.thread.apply(event));
                    if self.key == before.0 {
                        show(page.events, page.bytes, &self.thread);
                    }
                    if !page.has_more {
                        break;
                    }
                }
                None if self.thread.head == 0 => break,
                None => {
                    self.forget();
                    head = u64::MAX;
                }
            }
        }
        for run in self.thread.unfinished().chain(self.thread.latest().filter(|run| run.status() == Status::Failed)) {
            effort.spend(|| runtime.catalog.fetch(&run.order.version, &runtime.store)).await?;
        }
        Ok(before != (self.key, self.thread.head))
    }

    /// Commits events that are already applied to the thread. If that returns `false` or fails, the
    /// thread holds events that may not exist, and is forgotten.
    pub async fn commit(
        &mut self,
        runtime: &Runtime,
        events: &[Event],
        before: Summary,
        effort: Effort,
    ) -> Result<bool, StoreError> {
        let owner = Owner {
            name: self.name.clone(),
            workflow: self.thread.workflow.clone().unwrap_or_default(),
            user_id: self.thread.user_id.clone(),
        };
        let changes_hands = events.iter().any(|event| matches!(event.fact, Fact::Claimed { .. } | Fact::Ended { .. }));
        let summary = Some(self.summary(runtime)).filter(|after| changes_hands || *after != before);
        let mut append = Append::new(self.key, events, owner, summary);
        append
            .deliveries
            .extend(runtime.hooks.outbox.iter().flat_map(|outbox| outbox.deliveries(&self.name, &self.thread, events)));
        let append = Arc::new(append);
        let won = effort.spend(|| runtime.store.append(&append)).await;
        match won {
            Ok(true) => {
                self.bulk.journal += append.bytes();
                runtime.hooks.outbox.iter().for_each(|outbox| outbox.posted(&self.name.tenant, &append.deliveries));
            }
            _ => self.forget(),
        }
        won
    }

    /// `rested` is this thread as it was before `first`, which has just been committed.
    pub fn shorten_fold(&mut self, runtime: &Arc<Runtime>, rested: &Self, first: &Event) {
        if rested.bulk.needs_snapshot() && matches!(first.fact, Fact::Queued(_)) {
            let snapshot = runtime.take_snapshot(self.key, &rested.thread);
            self.bulk = Bulk { snapshot, journal: self.bulk.journal - rested.bulk.journal };
        }
    }

    pub fn summary(&self, runtime: &Runtime) -> Summary {
        let Some(run) = self.thread.latest() else { return Summary { status: "", worker: None, due_at: None } };
        let (worker, due_at) = match run.status() {
            Status::Queued => ((!runtime.draining.is_cancelled()).then_some(runtime.lease.worker), Some(run.ready_at)),
            Status::Running => (run.worker, Some(run.ready_at)),
            _ => (None, run.wake_at()),
        };
        Summary { status: run.status().as_str(), worker, due_at }
    }
}

impl Effort {
    pub async fn spend<T, F: Future<Output = Result<T, StoreError>>>(
        self,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let mut failures = 0;
        loop {
            match attempt().await {
                Err(StoreError::Unavailable(cause)) if failures == 0 || self == Self::Endless => {
                    if failures == 1 {
                        tracing::warn!(%cause, "a run is waiting for the database");
                    }
                    tokio::time::sleep(Duration::from_millis(100) * failures.min(10)).await;
                    failures += 1;
                }
                result => return result,
            }
        }
    }
}
