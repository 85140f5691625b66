//! Postgres and SQLite behind one narrow interface. What the two share is written once, here and in
//! `read` and `workers`; each has its own connection set-up and its own way to write a batch.

mod append;
mod backup;
mod budgets;
mod commit;
#[cfg(test)]
mod conformance;
mod credentials;
mod deliveries;
mod directory;
mod documents;
mod erasure;
mod error;
mod health;
mod interrupts;
mod ledger;
mod marks;
mod masked_values;
mod memories;
mod postgres;
mod read;
mod retention;
mod select;
mod snapshots;
mod sqlite;
mod threads;
mod transfer;
mod usage;
mod vectors;
mod workers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use sqlx::migrate::MigrateError;

pub use append::{Append, Owner, Summary};
pub use budgets::{Account, Balance, Hold};
pub use deliveries::{Delivery, DeliveryFilter, DeliveryRow, DeliveryStatus, DueDelivery};
pub use directory::{Entry, EntryFilter, EntryOrder, Occupancy, Unused};
pub use documents::{Document, Passage};
pub use error::StoreError;
pub use interrupts::{DecisionFilter, InboxFilter, InterruptRow};
pub use ledger::{Dimension, LedgerFilter, Sum};
pub use memories::StoredMemory;
pub use postgres::SeatRequest;
pub use read::{CostRecord, Page};
pub use threads::{Deletion, ThreadFilter, ThreadRow};
pub use usage::{Searches, Tally};
pub use vectors::Vector;
pub use workers::{Holder, Presence};

use crate::value::Name;

/// A thread as callers know it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ThreadName {
    pub tenant: Name,
    pub id: Name,
}

pub struct Store {
    pools: Pools,
    committer: commit::Committer,
}

enum Pools {
    Postgres(Box<postgres::Connections>),
    /// Writers take turns at one connection. SQLite's own lock would let a busy one starve the rest.
    Sqlite {
        reading: sqlx::SqlitePool,
        writing: sqlx::SqlitePool,
        _lock: std::fs::File,
    },
}

/// Runs a query whose text suits both databases, on a connection for `reading` or for `writing`.
macro_rules! on_either {
    ($store:expr, |$connection:ident| $query:expr) => {
        match &$store.pools {
            $crate::store::Pools::Postgres(postgres) => $crate::store::on_postgres!(postgres, |$connection| $query),
            $crate::store::Pools::Sqlite { $connection, .. } => {
                $crate::store::in_time(Box::pin(async {
                    let $connection = &mut *$connection.acquire().await?;
                    $query.await
                }))
                .await
            }
        }
    };
}

macro_rules! on_postgres {
    ($postgres:expr, |$connection:ident| $query:expr) => {
        $crate::store::in_time(Box::pin(async {
            let mut loan = $postgres.pool.lend().await?;
            let $connection = loan.connection();
            $query.await.inspect(|_| loan.is_settled = true)
        }))
        .await
    };
}

use {on_either, on_postgres};

/// A link that is cut without a reset would otherwise hang a query for as long as TCP keeps trying.
async fn within<T>(limit: Duration, query: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let answer = tokio::time::timeout(limit, query).await;
    answer.unwrap_or_else(|_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()))
}

async fn in_time<T>(query: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    within(Duration::from_secs(30), query).await
}

/// What to do if Heddle's tables are not there.
#[derive(PartialEq)]
enum Absent {
    Create,
    Refuse,
}

/// What a database URL names.
enum Location<'a> {
    Postgres,
    Sqlite(&'a Path),
}

impl<'a> Location<'a> {
    fn of(url: &'a str) -> anyhow::Result<Self> {
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres),
            Some(("sqlite", path)) => Ok(Self::Sqlite(path.strip_prefix("//").unwrap_or(path).as_ref())),
            _ => bail!("the database URL must start with postgres:// or sqlite://"),
        }
    }
}

impl Store {
    /// On Postgres, besides commits and what replicas say to each other.
    pub const QUERIES_AT_ONCE: usize = 8;

    /// Opens a transaction for a read whose best plan depends on its values, where others have one plan for all.
    fn begin_planning_afresh(&self) -> &'static str {
        if self.is_shared() { "begin; set local plan_cache_mode = force_custom_plan" } else { "begin" }
    }

    /// Ends a query that claims rows. SQLite has one writer.
    fn skip_locked(&self) -> &'static str {
        if self.is_shared() { "for update skip locked" } else { "" }
    }

    /// Connects, and brings the tables up to date.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let store = match Location::of(url)? {
            Location::Postgres => postgres::open(url, Absent::Create).await?,
            Location::Sqlite(path) => sqlite::open(path, Absent::Create).await?,
        };
        ensure!(
            !store.has_moved().await?,
            "this database has been moved to Postgres, and its runs would be carried out twice; set DATABASE_URL. \
             To go back to it as to a backup, run `heddle mark-restored`"
        );
        Ok(store)
    }

    /// For work on a database as a whole, where a mistyped URL must not make a new one.
    pub async fn open_existing(url: &str) -> anyhow::Result<Self> {
        match Location::of(url)? {
            Location::Postgres => postgres::open(url, Absent::Refuse).await,
            Location::Sqlite(path) => sqlite::open(path, Absent::Refuse).await,
        }
    }

    /// Whether other processes may be writing to the same threads.
    pub fn is_shared(&self) -> bool {
        matches!(self.pools, Pools::Postgres(..))
    }

    /// Returns only if the task that commits appends has died.
    pub async fn wait_for_committer_exit(&self) {
        self.committer.wait_for_exit().await;
    }

    /// Commits an append whole, unless the thread's head has moved: then it returns `false`, and
    /// nothing of it is stored. After an error the append may or may not be stored; sending the
    /// same one again settles that.
    pub async fn append(&self, append: &Arc<Append>) -> Result<bool, StoreError> {
        let was_sent_before = append.mark_sent();
        if self.committer.commit(append.clone()).await? {
            return Ok(true);
        }
        Ok(was_sent_before && self.holds(append).await?)
    }
}

/// Prepares a migrator, whose table is named so as not to meet an application's own.
fn named(mut migrator: sqlx::migrate::Migrator) -> sqlx::migrate::Migrator {
    migrator.dangerous_set_table_name("heddle_migrations");
    migrator
}

fn unmigrated(error: MigrateError) -> anyhow::Error {
    match error {
        MigrateError::VersionMissing(_) => anyhow!("the database is from a later release of Heddle; run that release"),
        other => anyhow!("cannot migrate the database: {other}"),
    }
}
