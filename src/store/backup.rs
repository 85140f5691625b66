//! Copying a SQLite database, and knowing that a database is such a copy.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::{Location, Store, StoreError, on_either};

/// Its time is set by the first server to find it.
const MARK_RESTORED: &str = "insert into marks values ('restored', '', 0) on conflict (name) do update set at = 0";

impl Store {
    /// Writes a whole copy as of one moment, also while a server is using the database.
    pub async fn back_up(url: &str, copy: &Path) -> anyhow::Result<()> {
        let Location::Sqlite(path) = Location::of(url)? else {
            bail!("this command is for SQLite; back Postgres up with `pg_dump --format=custom`")
        };
        ensure!(path.is_file(), "there is no database {}", path.display());
        let cannot_write = || format!("cannot write the backup {}", copy.display());
        ensure!(!copy.exists(), "{}: the file exists", cannot_write());
        // Named only once it is whole and marked.
        let draft =
            tempfile::NamedTempFile::new_in(copy.parent().unwrap_or(Path::new("."))).with_context(cannot_write)?;
        let open =
            async |path: &Path| SqliteConnectOptions::new().filename(path).disable_statement_logging().connect().await;
        let write = async {
            sqlx::query("vacuum into $1").bind(draft.path().to_string_lossy()).execute(&mut open(path).await?).await?;
            let mut draft = open(draft.path()).await?;
            sqlx::query(MARK_RESTORED).execute(&mut draft).await?;
            draft.close().await
        };
        write.await.with_context(cannot_write)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(copy).map(drop).with_context(cannot_write)
    }

    pub async fn mark_restored(&self) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            sqlx::query(MARK_RESTORED).execute(&mut *writing).await?;
            sqlx::query("delete from marks where name = 'moved'").execute(writing).await.map(drop)
        })?)
    }

    /// When the database was last put to use as a restored backup, which may be now.
    pub async fn restored_at(&self) -> Result<Option<Timestamp>, StoreError> {
        const QUERY: &str =
            "update marks set at = case at when 0 then $1 else at end where name = 'restored' returning at";
        let at: Option<i64> = on_either!(self, |writing| sqlx::query_scalar(QUERY)
            .bind(Timestamp::now().as_microsecond())
            .fetch_optional(writing))?;
        Ok(at.and_then(|at| Timestamp::from_microsecond(at).ok()))
    }
}
