//! Deleting the threads that have been at rest for long enough.

use jiff::Timestamp;
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::threads::HAS_ENDED;
use super::{Store, StoreError, on_either};

/// Few enough that no commit waits long for SQLite's one writer.
const AT_ONCE: i64 = 200;

impl Store {
    /// Deletes the threads whose last run ended before `cutoff`, but for those with a webhook still to deliver.
    /// Returns how many.
    pub async fn prune(&self, cutoff: Timestamp) -> Result<u64, StoreError> {
        self.prune_erased_decisions(cutoff).await?;
        // A key begins with its time, so no index is kept up for this.
        let millis = u64::try_from(cutoff.as_millisecond()).unwrap_or(0);
        let newest = uuid::Builder::from_unix_timestamp_millis(millis, &[0xff; 10]).into_uuid();
        let (mut after, mut pruned) = (Uuid::nil(), 0);
        loop {
            const STRETCH: &str = "select key from threads where key > $1 and key <= $2 order by key limit $3";
            let keys: Vec<Uuid> = on_either!(self, |reading| sqlx::query_scalar(STRETCH)
                .bind(after)
                .bind(newest)
                .bind(AT_ONCE)
                .fetch_all(reading))?;
            let Some(&last) = keys.last() else { return Ok(pruned) };
            pruned += self.prune_between(after, last, cutoff).await?;
            after = last;
        }
    }

    async fn prune_between(&self, after: Uuid, last: Uuid, cutoff: Timestamp) -> Result<u64, StoreError> {
        // An append that starts a run locks its thread's row, and that thread is then passed over.
        let threads = format!(
            "with old as materialized (select key from threads t where key > $1 and key <= $2 and updated_at < $3 and {HAS_ENDED}
                 and not exists (select 1 from deliveries where thread = t.key and status = 'pending') {})
             delete from threads where key in (select key from old) returning key",
            self.skip_locked()
        );
        let keys: Vec<Uuid> = on_either!(self, |writing| sqlx::query_scalar(AssertSqlSafe(threads))
            .bind(after)
            .bind(last)
            .bind(cutoff.as_microsecond())
            .fetch_all(writing))?;
        Ok(keys.len() as u64)
    }
}
