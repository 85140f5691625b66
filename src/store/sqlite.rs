use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection, SqlitePool};

use super::commit::{Committer, Writer};
use super::{Absent, Append, Pools, Store, named, unmigrated};
use crate::journal::FORMAT;

pub(super) async fn open(path: &Path, absent: Absent) -> anyhow::Result<Store> {
    anyhow::ensure!(absent == Absent::Create || path.is_file(), "there is no database {}", path.display());
    let lock = lock(path)?;
    // It holds every prompt, so it is for its owner alone. SQLite's other files take this one's mode.
    #[cfg(unix)]
    drop(std::os::unix::fs::OpenOptionsExt::mode(File::options().write(true).create_new(true), 0o600).open(path));
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .disable_statement_logging();
    let pool = |size| {
        SqlitePoolOptions::new().max_connections(size).test_before_acquire(false).idle_timeout(None).max_lifetime(None)
    };
    let writing = pool(1)
        .connect_with(options.clone())
        .await
        .with_context(|| format!("cannot open the database {}", path.display()))?;
    named(sqlx::migrate!("migrations/sqlite")).run(&writing).await.map_err(unmigrated)?;
    // Holding the lock proves that every earlier worker is dead, so their runs need not wait.
    sqlx::query("update workers set expires_at = 0").execute(&writing).await?;
    let committer = Committer::spawn(writing.clone());
    Ok(Store { pools: Pools::Sqlite { reading: pool(4).connect_lazy_with(options), writing, _lock: lock }, committer })
}

/// The lock is on a file of its own, since closing any handle to the database would drop SQLite's.
fn lock(path: &Path) -> anyhow::Result<File> {
    if path.file_name().is_none_or(|name| name == ":memory:") {
        bail!("the database URL must name a file, such as sqlite://.heddle/heddle.db");
    }
    let cannot_create = || format!("cannot create the database {}", path.display());
    std::fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).with_context(cannot_create)?;
    let file = File::create(path.with_added_extension("lock")).with_context(cannot_create)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "the SQLite database {} is locked: another Heddle process is using it; to run several, use Postgres",
                path.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(cannot_create),
    }
}

impl Writer for SqlitePool {
    async fn write(&mut self, batch: &[&Append]) -> sqlx::Result<Vec<i64>> {
        let mut transaction = self.begin_with("begin immediate").await?;
        let mut winners = Vec::with_capacity(batch.len());
        for append in batch {
            if write_one(&mut transaction, append).await? {
                winners.push(append.id);
            }
        }
        transaction.commit().await?;
        Ok(winners)
    }
}

async fn write_one(connection: &mut SqliteConnection, append: &Append) -> sqlx::Result<bool> {
    let owner = &append.owner;
    if let Some(summary) = append.summary.filter(|_| append.is_birth()) {
        sqlx::query(
            "insert into threads values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, $10, false) on conflict do nothing",
        )
        .bind(append.thread)
        .bind(&*owner.name.tenant)
        .bind(&*owner.name.id)
        .bind(&*owner.workflow)
        .bind(owner.user_id.as_deref())
        .bind(summary.status)
        .bind(summary.worker)
        .bind(summary.due_micros())
        .bind(append.at)
        .bind(FORMAT)
        .execute(&mut *connection)
        .await?;
    }
    let inserted = sqlx::query(
        "insert into journal select key, $2, $3, $4, $5, $6 from threads where key = $1 on conflict do nothing",
    )
    .bind(append.thread)
    .bind(append.first_seq)
    .bind(append.last_seq)
    .bind(append.id)
    .bind(FORMAT)
    .bind(&append.events)
    .execute(&mut *connection)
    .await?;
    if inserted.rows_affected() == 0 {
        return Ok(false);
    }
    if let Some(summary) = append.summary.filter(|_| !append.is_birth()) {
        sqlx::query(
            "update threads set status = $2, worker = $3, due_at = $4, updated_at = $5, format = $6, was_taken = false where key = $1",
        )
        .bind(append.thread)
        .bind(summary.status)
        .bind(summary.worker)
        .bind(summary.due_micros())
        .bind(append.at)
        .bind(FORMAT)
        .execute(&mut *connection)
        .await?;
    }
    write_derived(connection, append).await.map(|()| true)
}

async fn write_derived(connection: &mut SqliteConnection, append: &Append) -> sqlx::Result<()> {
    let owner = &append.owner;
    for change in &append.interrupts {
        let text = match (change.raised, change.decided) {
            (Some(_), _) => {
                "insert or replace into interrupts values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)"
            }
            (None, Some(_)) => {
                "update interrupts set format = $7, decided = $12, decided_by = $13, answer = $14 where thread = $1 and id = $2"
            }
            (None, None) => "delete from interrupts where thread = $1 and id = $2",
        };
        sqlx::query(text)
            .bind(append.thread)
            .bind(change.id)
            .bind(change.run)
            .bind(&*owner.name.tenant)
            .bind(&*owner.workflow)
            .bind(owner.user_id.as_deref())
            .bind(FORMAT)
            .bind(change.raised)
            .bind(change.kind)
            .bind(&change.roles)
            .bind(&change.question)
            .bind(change.decided)
            .bind(change.decided_by.as_deref())
            .bind(&change.answer)
            .bind(change.seq)
            .execute(&mut *connection)
            .await?;
    }
    if let Some(secrets) = &append.secrets {
        let conceal = sqlx::query("insert into masked_values values ($1, $2, $3)");
        conceal.bind(append.thread).bind(append.first_seq).bind(secrets).execute(&mut *connection).await?;
    }
    for delivery in &append.deliveries {
        const POST: &str = "insert into deliveries (thread, id, tenant, webhook, seq, type, body, created_at, due_at)
            values ($1, $2, $3, $4, $5, $6, $7, $8, $8)";
        sqlx::query(POST)
            .bind(append.thread)
            .bind(delivery.id)
            .bind(&*owner.name.tenant)
            .bind(&*delivery.webhook)
            .bind(delivery.seq)
            .bind(delivery.kind)
            .bind(&delivery.body)
            .bind(append.at)
            .execute(&mut *connection)
            .await?;
    }
    for cost in &append.costs {
        sqlx::query("insert into costs values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)")
            .bind(append.thread)
            .bind(cost.seq)
            .bind(cost.run)
            .bind(cost.at)
            .bind(&*owner.name.tenant).bind(owner.user_id.as_deref()).bind(&*owner.workflow).bind(&cost.node).bind(&cost.path)
            .bind(&cost.alias)
            .bind(&cost.model)
            .bind(cost.input_tokens)
            .bind(cost.cached_input_tokens)
            .bind(cost.cache_write_tokens).bind(cost.output_tokens)
            .bind(&cost.usd).bind(&cost.reserved_usd).bind(cost.hold)
            .bind(cost.long_cache_write_tokens)
            .bind(cost.reasoning_tokens)
            .bind(cost.web_searches)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
