//! Notes between replicas, by `NOTIFY`. They are sent apart from any commit, and may be lost.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use uuid::Uuid;

use super::BRIEFLY;
use crate::store::{Pools, Store, StoreError, within};

/// After this much silence, the link is asked whether it is still there.
const QUIET: Duration = Duration::from_secs(3);

pub struct Listener(PgListener);

fn channel(worker: Option<Uuid>) -> String {
    worker.map_or("heddle".into(), |worker| format!("heddle_{}", worker.simple()))
}

impl Store {
    pub const LONGEST_NOTE: usize = 7900;

    /// Each note is for one worker, or else for all. Those for one worker arrive in order.
    pub async fn notify(&self, notes: &[(Option<Uuid>, String)]) -> Result<(), StoreError> {
        const QUERY: &str = "select pg_notify(channel, note) from unnest($1::text[], $2::text[]) as n (channel, note)";
        let Pools::Postgres(postgres) = &self.pools else { return Ok(()) };
        let (channels, notes): (Vec<_>, Vec<_>) =
            notes.iter().map(|(worker, note)| (channel(*worker), &**note)).unzip();
        Ok(within(BRIEFLY, postgres.peers.ask(sqlx::query(QUERY).bind(channels).bind(notes))).await.map(drop)?)
    }

    /// `None` where there can be no other worker.
    pub async fn listen(&self, worker: Uuid) -> Result<Option<Listener>, StoreError> {
        let Pools::Postgres(postgres) = &self.pools else { return Ok(None) };
        let own = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let listen = async {
            let primary = postgres.pool.options.get_primary().clone();
            let mut listener = PgListener::connect_with(&own.connect_lazy_with(primary)).await?;
            listener.eager_reconnect(false);
            listener.listen_all([&*channel(None), &channel(Some(worker))]).await.map(|()| listener)
        };
        Ok(Some(Listener(within(QUIET, listen).await?)))
    }
}

impl Listener {
    /// After an error, notes may have been missed, and the listener is spent.
    pub async fn next(&mut self) -> Result<String, StoreError> {
        loop {
            match tokio::time::timeout(QUIET, self.0.try_recv()).await {
                Ok(note) => return Ok(note?.ok_or(sqlx::Error::PoolClosed)?.payload().into()),
                Err(_) => _ = within(BRIEFLY, sqlx::query("select 1").execute(&mut self.0)).await?,
            }
        }
    }
}
