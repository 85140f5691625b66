//! Snapshots keep the cost of loading a thread in step with its state, however long its history is.

use std::sync::Arc;

use uuid::Uuid;

use super::Runtime;
use crate::engine::Thread;
use crate::store::{Page, StoreError};
use crate::value::{aside, json};

/// Less journal than this is folded in a few milliseconds.
const SHORT: usize = 512 << 10;

/// What there is to read in order to load a thread, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Bulk {
    pub snapshot: usize,
    /// After the snapshot.
    pub journal: usize,
}

impl Bulk {
    pub fn total(self) -> usize {
        self.snapshot + self.journal
    }

    /// A snapshot is taken so seldom that all of them together are smaller than the journal.
    pub fn needs_snapshot(self) -> bool {
        self.journal > SHORT + 2 * self.snapshot
    }
}

impl Runtime {
    /// Of a thread at rest, whose next run has been committed. Returns its size. Nothing waits for it to be stored.
    pub(super) fn take_snapshot(self: &Arc<Self>, key: Uuid, thread: &Thread) -> usize {
        let (runtime, seq, body) = (self.clone(), thread.head, aside(|| json::bytes(thread)));
        let size = body.len();
        self.spawn(async move {
            if let Err(error) = runtime.store.save_snapshot(key, seq, Thread::SNAPSHOT_VERSION, &body).await {
                tracing::warn!(%error, "a snapshot was not stored, so its thread will take longer to load");
            }
        });
        size
    }

    /// For one who has read a journal's `first` page: the thread as it stood further on, but before the event `wanted`,
    /// and that snapshot's size.
    pub(super) async fn shortcut(&self, first: &Page, wanted: u64) -> Result<Option<(Thread, usize)>, StoreError> {
        if !first.has_more || first.events.last().is_none_or(|last| last.seq >= wanted) {
            return Ok(None);
        }
        let body = self.store.snapshot(first.key, wanted - 1, Thread::SNAPSHOT_VERSION).await?;
        Ok(body.and_then(|body| Some((aside(|| serde_json::from_slice(&body)).ok()?, body.len()))))
    }
}
