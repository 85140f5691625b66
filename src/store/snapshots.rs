//! Each long thread's latest snapshot.

use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::{Store, StoreError, on_either};

impl Store {
    /// Does nothing if the thread is gone, or has a later one.
    pub async fn save_snapshot(&self, thread: Uuid, seq: u64, version: i32, body: &[u8]) -> Result<(), StoreError> {
        // The lock keeps a delete from missing the new row.
        let text = format!(
            "insert into snapshots select key, $2, $3, $4 from threads where key = $1 {}
             on conflict (thread) do update set seq = excluded.seq, version = excluded.version, body = excluded.body
             where excluded.seq > snapshots.seq returning 1",
            if self.is_shared() { "for key share" } else { "" }
        );
        let _: Vec<i32> = on_either!(self, |writing| sqlx::query_scalar(AssertSqlSafe(text))
            .bind(thread)
            .bind(seq as i64)
            .bind(version)
            .bind(body)
            .fetch_all(writing))?;
        Ok(())
    }

    /// The thread's snapshot, if it is of this version and reaches no further than `last`.
    pub async fn snapshot(&self, thread: Uuid, last: u64, version: i32) -> Result<Option<Vec<u8>>, StoreError> {
        const QUERY: &str = "select body from snapshots where thread = $1 and seq <= $2 and version = $3";
        Ok(on_either!(self, |reading| sqlx::query_scalar(QUERY)
            .bind(thread)
            .bind(i64::try_from(last).unwrap_or(i64::MAX))
            .bind(version)
            .fetch_optional(reading))?)
    }
}
