//! Whether commits succeed. An unready replica receives no traffic, so it needs a probe to detect its recovery.

use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Connection;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Store, StoreError, on_either};
use crate::journal::FORMAT;

/// How long a successful commit makes a probe unnecessary.
const SUCCESS_TTL: Duration = Duration::from_secs(1);
/// How long a failed commit overrides the probe, which is small and can succeed where real commits fail.
const FAILURE_TTL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct CommitHealth {
    /// The result of the last commit, and when it expires.
    last_result: Mutex<Option<(Result<(), StoreError>, Instant)>>,
    /// `/readyz` needs no key, so concurrent requests must not multiply the writes.
    probe_lock: tokio::sync::Mutex<()>,
}

impl CommitHealth {
    pub fn record_result(&self, result: Result<(), StoreError>) {
        *self.last_result.lock() = match result {
            Ok(()) => Some((result, Instant::now() + SUCCESS_TTL)),
            // One thread's data must not make the replica unready, so the probe decides.
            Err(StoreError::Unreadable(_)) => None,
            Err(_) => Some((result, Instant::now() + FAILURE_TTL)),
        };
    }

    fn get_recent_result(&self) -> Option<Result<(), StoreError>> {
        let (result, expires_at) = self.last_result.lock().clone()?;
        (Instant::now() < expires_at).then_some(result)
    }
}

impl Store {
    /// Returns the result of a recent commit, or else that of a probe.
    pub async fn check_commits(&self) -> Result<(), StoreError> {
        let health = &self.committer.health;
        let _probe_guard = health.probe_lock.lock().await;
        if let Some(result) = health.get_recent_result() {
            return result;
        }
        self.commit_probe().await.inspect(|()| health.record_result(Ok(())))
    }

    /// Creates and deletes a thread in one transaction, which needs the same privileges and flush as an append.
    async fn commit_probe(&self) -> Result<(), StoreError> {
        const INSERT_THREAD: &str =
            "insert into threads (key, tenant, name, workflow, status, created_at, updated_at, format, was_taken)
             values ($1, '', $2, '', 'completed', 0, 0, $3, false)";
        const INSERT_APPEND: &str =
            "insert into journal (thread, first_seq, last_seq, id, format, events) values ($1, 1, 1, 0, $2, $3)";
        let key = Uuid::now_v7();
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            sqlx::query(INSERT_THREAD).bind(key).bind(key.to_string()).bind(FORMAT).execute(&mut *transaction).await?;
            sqlx::query(INSERT_APPEND).bind(key).bind(FORMAT).bind(&b"[]"[..]).execute(&mut *transaction).await?;
            sqlx::query("delete from threads where key = $1").bind(key).execute(&mut *transaction).await?;
            transaction.commit().await
        })?)
    }
}
