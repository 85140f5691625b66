//! What only Postgres has: its connections, its way to write a batch, and what replicas say to each other.

mod line;
mod notes;
mod options;
mod pool;
mod pooler;
mod schema;
mod seats;
mod writer;

use std::time::Duration;

use anyhow::{Context, anyhow};
pub use line::open as open_connection;
use line::{Line, connect, tune};
use options::ConnectionOptions;
use pool::Pool;
pub use seats::SeatRequest;

use super::commit::Committer;
use super::{Absent, Pools, Store};

/// For a small query that should be tried again on a new connection rather than waited for.
pub const BRIEFLY: Duration = Duration::from_secs(2);

/// Binds one array for each expression, over the same rows.
macro_rules! bind_columns {
    ($query:expr, $rows:expr, |$row:pat_param| $($column:expr),+) => {
        $query$(.bind($rows.iter().map(|#[allow(unused_variables)] $row| $column).collect::<Vec<_>>()))+
    };
}

use bind_columns;

pub struct Connections {
    pub pool: Pool,
    pub lease: Line,
    /// For seats and notes.
    peers: Line,
}

pub(super) async fn open(url: &str, absent: Absent) -> anyhow::Result<Store> {
    let mut options = ConnectionOptions::parse_url(url, std::env::var("PGCHANNELBINDING").ok())
        .context("the database URL is not valid")?;
    let place = options.format_addresses();
    let (mut first, mut second) = tokio::try_join!(connect(&options), connect(&options))
        .map_err(|error| anyhow!("cannot connect to the Postgres database at {place}: {error}"))?;
    pooler::require_sessions(&mut first, &mut second, &place).await?;
    options.uses_heddle_schema = schema::prepare_schema(&mut first, absent, &place).await?;
    if options.uses_heddle_schema {
        schema::select_heddle_schema(&mut second).await?;
    }
    tokio::try_join!(tune(&mut first), tune(&mut second))?;
    let committer = Committer::spawn(Line::new(&options, Some(first)));
    let (lease, peers) = (Line::new(&options, Some(second)), Line::new(&options, None));
    Ok(Store { pools: Pools::Postgres(Box::new(Connections { lease, peers, pool: Pool::new(options) })), committer })
}
