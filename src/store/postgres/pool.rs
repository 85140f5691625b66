//! The connections that all other queries share. sqlx's pool would follow each query with a round trip that has no
//! time limit, and after an outage would give each query in a long queue its turn too late to connect.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection, PgConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{BRIEFLY, ConnectionOptions, line};
use crate::store::{Store, within};

const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// A connection that has worked this recently is not checked.
const FRESH: Duration = Duration::from_secs(1);

/// Each with the time until which it is trusted, the freshest last.
type Idle = Arc<Mutex<Vec<(PgConnection, Instant)>>>;

pub struct Pool {
    pub options: ConnectionOptions,
    turns: Arc<Semaphore>,
    idle: Idle,
}

pub struct Loan {
    held: Option<(PgConnection, OwnedSemaphorePermit)>,
    idle: Idle,
    /// Its queries have all been answered.
    pub is_settled: bool,
}

impl Pool {
    pub fn new(options: ConnectionOptions) -> Self {
        Self { options, turns: Arc::new(Semaphore::new(Store::QUERIES_AT_ONCE)), idle: Idle::default() }
    }

    pub async fn lend(&self) -> sqlx::Result<Loan> {
        let turn = tokio::time::timeout(LONGEST_WAIT, self.turns.clone().acquire_owned()).await;
        let turn = turn.ok().and_then(Result::ok).ok_or(sqlx::Error::PoolTimedOut)?;
        let idle = self.idle.lock().pop();
        let connection = match idle {
            Some((connection, until)) if Instant::now() < until => Some(connection),
            Some((connection, _)) => Box::pin(checked(connection)).await,
            None => None,
        };
        let connection = match connection {
            Some(connection) => connection,
            None => Box::pin(line::open(&self.options)).await?,
        };
        Ok(Loan { held: Some((connection, turn)), idle: self.idle.clone(), is_settled: false })
    }
}

/// Also waits out a query that was abandoned, and rolls back a transaction that was.
async fn checked(mut connection: PgConnection) -> Option<PgConnection> {
    within(BRIEFLY, line::require_writable(&mut connection)).await.ok().map(|()| connection)
}

impl Loan {
    pub fn connection(&mut self) -> &mut PgConnection {
        &mut self.held.as_mut().expect("it is held until the drop").0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((connection, turn)) = self.held.take() else { return };
        if self.is_settled && !connection.should_flush() {
            return self.idle.lock().push((connection, Instant::now() + FRESH));
        }
        // What broke this one may have broken them all, and a query is repeated only once.
        self.idle.lock().iter_mut().for_each(|(_, until)| *until = Instant::now());
        // It keeps its turn meanwhile, so callers who leave cannot pile up queries in the database.
        let idle = self.idle.clone();
        let recover = async move {
            let connection = checked(connection).await;
            idle.lock().extend(connection.map(|connection| (connection, Instant::now() + FRESH)));
            drop(turn);
        };
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            executor.spawn(recover);
        }
    }
}
