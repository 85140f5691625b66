//! Heddle prepares statements, sets options and listens, all of which belong to a session. A pooler that
//! lends sessions out by the transaction would mix them up, at random and only under load.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use sqlx::{PgConnection, Row};

use crate::store::within;

pub async fn require_sessions(one: &mut PgConnection, other: &mut PgConnection, place: &str) -> anyhow::Result<()> {
    let has_sessions = match within(Duration::from_secs(10), have_sessions(one, other)).await {
        Err(sqlx::Error::Database(error)) if error.message().contains("statement pooling") => false,
        result => result.map_err(|error| {
            anyhow!(
                "the database at {place} does not serve two connections at once: {error}. Behind PgBouncer, \
                 set `pool_mode = session`, and allow 13 connections for each replica in `default_pool_size`"
            )
        })?,
    };
    ensure!(
        has_sessions,
        "the pooler at {place} shares sessions between its clients, and Heddle needs its own. \
         Set `pool_mode = session` for this database in PgBouncer, or connect to Postgres directly"
    );
    Ok(())
}

/// While one connection is in a transaction, a pooler must give the other a different session from that
/// one. So if it lends them out, either the second gets the first's, or the first's changes.
async fn have_sessions(one: &mut PgConnection, other: &mut PgConnection) -> sqlx::Result<bool> {
    let own = session(one, "select pg_backend_pid()").await?;
    for _ in 0..4 {
        if session(other, "begin; select pg_backend_pid()").await? == own
            || session(one, "select pg_backend_pid()").await? != own
        {
            return Ok(false);
        }
        sqlx::raw_sql("rollback").execute(&mut *other).await?;
    }
    Ok(true)
}

/// Prepares nothing, which would fail before the cause could be named.
async fn session(connection: &mut PgConnection, query: &'static str) -> sqlx::Result<i32> {
    sqlx::raw_sql(query).fetch_all(connection).await?.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}
