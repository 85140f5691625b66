//! Connections to Postgres, and what each is told first.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{ConnectOptions, PgConnection, Postgres, Row};
use tokio::sync::Mutex;

use super::options::ConnectionOptions;
use super::schema::select_heddle_schema;
use crate::store::within;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to the first host that accepts writes, starting with the last one that did.
pub async fn connect(options: &ConnectionOptions) -> sqlx::Result<PgConnection> {
    let first_index = options.primary_index.load(Ordering::Relaxed);
    let host_count = options.hosts.len();
    let mut causes = Vec::new();
    for index in (first_index..host_count).chain(0..first_index) {
        let attempt = async {
            let mut connection = options.hosts[index].connect().await?;
            require_writable(&mut connection).await.map(|()| connection)
        };
        match within(CONNECT_TIMEOUT, attempt).await {
            Ok(connection) => {
                options.primary_index.store(index, Ordering::Relaxed);
                return Ok(connection);
            }
            Err(error) => causes.push(error.to_string()),
        }
    }
    // Poolers and proxies report a missing server under any SQLSTATE, so every failure to connect is an outage.
    Err(std::io::Error::other(causes.join("; ")).into())
}

/// Around a failover the primary's address can lead to a standby, which answers a ping.
pub async fn require_writable(connection: &mut PgConnection) -> sqlx::Result<()> {
    // Not prepared, so that it works behind the poolers that the start-up check must be able to name.
    let row = sqlx::Executor::fetch_one(connection, "show transaction_read_only").await?;
    match row.try_get::<&str, _>(0)? {
        "off" => Ok(()),
        _ => Err(std::io::Error::other("the server is a standby or read-only (`transaction_read_only` is on)").into()),
    }
}

pub async fn open(options: &ConnectionOptions) -> sqlx::Result<PgConnection> {
    let mut connection = connect(options).await?;
    if options.uses_heddle_schema {
        select_heddle_schema(&mut connection).await?;
    }
    tune(&mut connection).await.map(|()| connection)
}

pub async fn tune(connection: &mut PgConnection) -> sqlx::Result<()> {
    const SETTINGS: &str = "
        -- Every query has an index made for it. Planning each once saves most of its cost, and with scans
        -- off, a plan made while a table was small stays good as it grows.
        set plan_cache_mode = force_generic_plan; set enable_seqscan = off; set jit = off;
        -- A replica that freezes loses its locks before the others tire of waiting for them.
        set lock_timeout = '5s'; set idle_in_transaction_session_timeout = '4s'; set tcp_user_timeout = '10s';
        -- pgvector goes on looking until enough neighbours have passed a search's filter.
        set hnsw.iterative_scan = relaxed_order; set hnsw.ef_search = 200;
        -- The default takes longer to compress a large append than to commit it.
        select set_config(name, 'lz4', false) from pg_settings where name = 'default_toast_compression' and 'lz4' = any(enumvals);
        -- An event must be on disk before anything acts on it.
        select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";
    sqlx::Executor::execute(connection, SETTINGS).await.map(drop)
}

/// A connection for one job, so that no other can keep it waiting. It is opened when it is needed.
pub struct Line {
    options: ConnectionOptions,
    connection: Mutex<Option<PgConnection>>,
}

impl Line {
    pub fn new(options: &ConnectionOptions, connection: Option<PgConnection>) -> Self {
        Self { options: options.clone(), connection: Mutex::new(connection) }
    }

    /// A query that fails or is abandoned takes its connection with it, so that no broken one is left behind.
    pub async fn ask(&self, query: Query<'_, Postgres, PgArguments>) -> sqlx::Result<Vec<PgRow>> {
        let mut home = self.connection.lock().await;
        let mut connection = match home.take() {
            Some(connection) => connection,
            None => open(&self.options).await?,
        };
        query.fetch_all(&mut connection).await.inspect(|_| *home = Some(connection))
    }
}
