//! Workers' leases, and finding the threads that have no live worker.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::postgres::BRIEFLY;
use super::{Pools, Store, StoreError, ThreadName, in_time, on_either, on_postgres, within};
use crate::journal::FORMAT;
use crate::value::Name;

/// A thread that needs a worker.
#[derive(Debug)]
pub struct Due {
    pub name: ThreadName,
    pub user_id: Option<Name>,
    /// It had calls in flight.
    pub was_running: bool,
}

/// Another worker, which has threads marked as its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder {
    pub worker: Uuid,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Alive,
    /// It shut down.
    Left,
    /// Its lease ran out.
    Lost,
}

impl Presence {
    fn of(is_alive: bool, has_left: bool) -> Self {
        match (is_alive, has_left) {
            (_, true) => Self::Left,
            (true, _) => Self::Alive,
            _ => Self::Lost,
        }
    }
}

type DueRow = (String, String, Option<String>, bool, i64);
const DUE_COLUMNS: &str = "tenant, name, user_id, status = 'running', due_at";

impl Store {
    /// The database's clock, in microseconds.
    fn now(&self) -> &'static str {
        match self.is_shared() {
            true => "cast(extract(epoch from now()) * 1000000 as bigint)",
            false => "cast(unixepoch('subsec') * 1000000 as integer)",
        }
    }

    /// Extends a worker's lease to `length` from now, by the database's clock. Zero ends it for good.
    pub async fn renew(&self, worker: Uuid, length: Duration) -> Result<(), StoreError> {
        let text = AssertSqlSafe(format!(
            "insert into workers values ($1, {} + $2, $2 = 0) on conflict (id) do update
             set expires_at = excluded.expires_at, has_left = excluded.has_left where not workers.has_left",
            self.now()
        ));
        let length = length.as_micros() as i64;
        Ok(match &self.pools {
            Pools::Postgres(postgres) => {
                within(BRIEFLY, postgres.lease.ask(sqlx::query(text).bind(worker).bind(length))).await.map(drop)
            }
            Pools::Sqlite { writing, .. } => {
                in_time(sqlx::query(text).bind(worker).bind(length).execute(writing)).await.map(drop)
            }
        }?)
    }

    pub async fn presence(&self, worker: Uuid) -> Result<Presence, StoreError> {
        let text = AssertSqlSafe(format!("select expires_at > {}, has_left from workers where id = $1", self.now()));
        let row = on_either!(self, |reading| sqlx::query_as(text).bind(worker).fetch_optional(reading))?;
        Ok(row.map_or(Presence::Lost, |(is_alive, has_left)| Presence::of(is_alive, has_left)))
    }

    /// Whether the database has only just started, so that no worker may have reached it yet.
    pub async fn is_younger_than(&self, age: Duration) -> Result<bool, StoreError> {
        let Pools::Postgres(postgres) = &self.pools else { return Ok(false) };
        let query = sqlx::query_scalar("select extract(epoch from now() - pg_postmaster_start_time()) < $1");
        Ok(on_postgres!(postgres, |reading| query.bind(age.as_secs() as i64).fetch_one(reading))?)
    }

    pub async fn holders(&self, besides: Uuid) -> Result<Vec<Holder>, StoreError> {
        let text = AssertSqlSafe(format!(
            "select id, expires_at > {}, has_left from workers w where id <> $1
             and (select due_at from threads where worker = w.id and due_at is not null order by due_at limit 1) is not null",
            self.now()
        ));
        let rows: Vec<(Uuid, bool, bool)> =
            on_either!(self, |reading| sqlx::query_as(text).bind(besides).fetch_all(reading))?;
        Ok(rows
            .into_iter()
            .map(|(worker, is_alive, has_left)| Holder { worker, presence: Presence::of(is_alive, has_left) })
            .collect())
    }

    /// Marks as `worker`'s up to `limit` threads that are due by `by`: those of a holder, or else those
    /// whose timers nobody waits for. That keeps others from looking at them; to run one still takes an append.
    pub async fn adopt(
        &self,
        worker: Uuid,
        from: Option<Holder>,
        by: Timestamp,
        limit: usize,
    ) -> Result<Vec<Due>, StoreError> {
        let theirs = match from.map(|holder| holder.presence) {
            None => "worker is null",
            // A run that waits for its user's other runs would wait here too.
            Some(Presence::Alive) if self.is_shared() => {
                "worker = $5 and status = 'queued' and not was_taken and (user_id is null or not exists (
                     select from seats s where (s.tenant, s.user_id) = (t.tenant, t.user_id) and s.waiting > 0 offset 0))"
            }
            Some(Presence::Alive) => return Ok(Vec::new()),
            Some(Presence::Left | Presence::Lost) => "worker = $5",
        };
        let was_taken = from.is_some_and(|holder| holder.presence != Presence::Left);
        // Those that were under way come first.
        let order = if from.is_some_and(|holder| holder.presence != Presence::Alive) {
            "status <> 'running'"
        } else {
            "worker"
        };
        let text = format!(
            "with taken as materialized (select key from threads t where {theirs} and due_at <= $2 and format <= $3
                 order by {order}, due_at limit $4 {})
             update threads set worker = $1, was_taken = {was_taken} where key in (select key from taken) returning {DUE_COLUMNS}",
            self.skip_locked()
        );
        let rows: Vec<DueRow> = on_either!(self, |writing| {
            let query = sqlx::query_as(AssertSqlSafe(text)).bind(worker).bind(by.as_microsecond()).bind(FORMAT);
            from.iter().fold(query.bind(limit as i64), |query, holder| query.bind(holder.worker)).fetch_all(writing)
        })?;
        Ok(oldest_first(rows))
    }

    /// The threads that are marked as `worker`'s.
    pub async fn marked(&self, worker: Uuid) -> Result<Vec<Due>, StoreError> {
        let text = format!("select {DUE_COLUMNS} from threads where worker = $1 and due_at is not null");
        Ok(oldest_first(on_either!(self, |reading| sqlx::query_as(AssertSqlSafe(text))
            .bind(worker)
            .fetch_all(reading))?))
    }

    /// Forgets the workers that have been gone for an hour and have left no thread behind.
    pub async fn forget_dead_workers(&self) -> Result<(), StoreError> {
        let text = AssertSqlSafe(format!(
            "delete from workers where expires_at < {} - 3600000000
             and not exists (select 1 from threads where worker = workers.id and due_at is not null) returning 1",
            self.now()
        ));
        let _: Vec<i32> = on_either!(self, |writing| sqlx::query_scalar(text).fetch_all(writing))?;
        if let Pools::Postgres(postgres) = &self.pools {
            const SEATS: &str = "delete from seats where worker not in
                (select id from workers where expires_at > (extract(epoch from now()) - 60) * 1000000)";
            on_postgres!(postgres, |writing| sqlx::query(SEATS).execute(writing))?;
        }
        Ok(())
    }
}

fn oldest_first(mut rows: Vec<DueRow>) -> Vec<Due> {
    rows.sort_by_key(|&(.., due_at)| due_at);
    let due = |(tenant, id, user_id, was_running, _): DueRow| Due {
        name: ThreadName { tenant: tenant.into(), id: id.into() },
        user_id: user_id.map(Into::into),
        was_running,
    };
    rows.into_iter().map(due).collect()
}
