//! Erasing a user's rows, and keeping the audit record of the decisions on their threads.

use std::sync::Arc;

use futures_util::TryFutureExt;
use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Connection};
use uuid::Uuid;

use super::threads::HAS_ENDED;
use super::{Pools, Store, StoreError, on_either};
use crate::journal::{Answer, Interrupt};
use crate::value::{Json, JsonMap, json};

/// The `thread` of a decision whose thread was erased. No row of `threads` has this key.
const ERASED_THREAD: Uuid = Uuid::nil();
/// Replaces `user:ID` as the author of an end user's own decision.
const ERASED_USER: &str = "user:(erased)";

impl Store {
    /// Deletes a thread, and keeps its decisions without their data. Returns their count, or `None` if the
    /// thread has an unfinished run or does not exist.
    pub async fn erase_thread(&self, key: Uuid) -> Result<Option<u64>, StoreError> {
        const LIST_DECISIONS: &str =
            "select id, question, answer from interrupts where thread = $1 and decided is not null";
        const COPY_DECISION: &str = "insert into interrupts
                (thread, id, run, tenant, workflow, format, raised, kind, roles, question, decided, decided_by, answer, seq)
            select $3, id, run, tenant, workflow, format, raised, kind, roles, $4, decided, $5, $6, seq
            from interrupts where thread = $1 and id = $2 on conflict do nothing";
        // An append that starts a run locks the same row, so no decision is made between the copy and the delete.
        let lock_clause = if self.is_shared() { "for update" } else { "" };
        let lock_thread = format!("select 1 from threads where key = $1 and {HAS_ENDED} {lock_clause}");
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            if sqlx::query(AssertSqlSafe(lock_thread)).bind(key).fetch_optional(&mut *transaction).await?.is_none() {
                return transaction.rollback().await.map(|()| None);
            }
            let decisions: Vec<(Uuid, Vec<u8>, Vec<u8>)> =
                sqlx::query_as(LIST_DECISIONS).bind(key).fetch_all(&mut *transaction).await?;
            for (id, interrupt, answer) in &decisions {
                let (interrupt, answer) =
                    anonymize_decision(interrupt, answer).map_err(|error| sqlx::Error::Decode(error.into()))?;
                sqlx::query(COPY_DECISION)
                    .bind(key)
                    .bind(id)
                    .bind(ERASED_THREAD)
                    .bind(json::bytes(&interrupt))
                    .bind(&*answer.by)
                    .bind(json::bytes(&answer))
                    .execute(&mut *transaction)
                    .await?;
            }
            sqlx::query("delete from threads where key = $1").bind(key).execute(&mut *transaction).await?;
            transaction.commit().await.map(|()| Some(decisions.len() as u64))
        })?)
    }

    /// Removes a user's id from the ledger and the budgets. The amounts stay.
    pub async fn anonymize_costs(&self, tenant: &str, user_id: &str) -> Result<(), StoreError> {
        const QUERIES: [&str; 3] = [
            "update costs set user_id = null where tenant = $1 and user_id = $2",
            "update holds set user_id = '' where tenant = $1 and user_id = $2",
            "delete from spending where tenant = $1 and user_id = $2",
        ];
        for query in QUERIES {
            on_either!(self, |writing| sqlx::query(query).bind(tenant).bind(user_id).execute(writing).map_ok(drop))?;
        }
        Ok(())
    }

    /// SQLite leaves deleted rows in free pages, in the unused space of live pages, and in the WAL. This rewrites
    /// the file and truncates the WAL. It has no timeout, since its duration grows with the file.
    pub async fn purge_deleted_rows(&self) -> Result<(), StoreError> {
        let Pools::Sqlite { writing, .. } = &self.pools else { return Ok(()) };
        let mut connection = writing.acquire().await?;
        sqlx::query("vacuum").execute(&mut *connection).await?;
        let is_blocked: bool =
            sqlx::query_scalar("pragma wal_checkpoint(truncate)").fetch_one(&mut *connection).await?;
        if is_blocked {
            let cause = "a reader of the SQLite file prevents truncating its WAL; repeat the request";
            return Err(sqlx::Error::Io(std::io::Error::other(cause)).into());
        }
        Ok(())
    }

    /// Applies the retention of threads to the decisions that outlived theirs.
    pub(super) async fn prune_erased_decisions(&self, cutoff: Timestamp) -> Result<(), StoreError> {
        const QUERY: &str = "delete from interrupts where thread = $1 and decided < $2";
        // `decided` begins with the time of the decision.
        let end = Uuid::from_u64_pair(cutoff.as_microsecond().try_into().unwrap_or(0), 0);
        Ok(on_either!(self, |writing| sqlx::query(QUERY).bind(ERASED_THREAD).bind(end).execute(writing).map_ok(drop))?)
    }
}

/// Keeps who decided what about which tool or node, and when.
fn anonymize_decision(interrupt: &[u8], answer: &[u8]) -> serde_json::Result<(Interrupt, Answer)> {
    let no_arguments = Arc::new(Json::Object(JsonMap::new()));
    let mut interrupt: Interrupt = serde_json::from_slice(interrupt)?;
    interrupt.title = None;
    interrupt.details = Json::Null;
    if let Some(call) = &mut interrupt.call {
        call.args = no_arguments.clone();
    }
    let answer: Answer = serde_json::from_slice(answer)?;
    let by = if answer.by.starts_with("user:") { ERASED_USER.into() } else { answer.by };
    let args = answer.args.map(|_| no_arguments);
    Ok((interrupt, Answer { args, max_cost_usd: answer.max_cost_usd, ..Answer::new(answer.decision, by) }))
}
