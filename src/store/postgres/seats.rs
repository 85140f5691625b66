//! The cap on each user's runs at work, which all replicas share.

use sqlx::Row;
use uuid::Uuid;

use super::{BRIEFLY, bind_columns};
use crate::store::{Pools, Store, StoreError, within};
use crate::value::Name;

/// Where a worker stands with one user. It says all of that each time, so an answer that is lost leaks nothing.
pub struct SeatRequest {
    pub tenant: Name,
    pub user_id: Name,
    pub held: u32,
    pub waiting: u32,
    /// When the first of those began to wait, in microseconds.
    pub since: i64,
}

impl Store {
    /// How many of each user's waiting runs may start. The seats of a worker whose lease has run out
    /// are free if `trusts_leases`.
    pub async fn share_seats(
        &self,
        worker: Uuid,
        cap: u32,
        trusts_leases: bool,
        requests: &[SeatRequest],
    ) -> Result<Vec<u32>, StoreError> {
        let Pools::Postgres(postgres) = &self.pools else {
            return Ok(requests.iter().map(|request| request.waiting.min(cap.saturating_sub(request.held))).collect());
        };
        let query = sqlx::query("select share_seats($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(worker)
            .bind(i32::try_from(cap).unwrap_or(i32::MAX))
            .bind(trusts_leases);
        let query =
            bind_columns!(query, requests, |r| &*r.tenant, &*r.user_id, r.held as i32, r.waiting as i32, r.since);
        let grants: Vec<i32> = within(BRIEFLY, postgres.peers.ask(query)).await?[0].try_get(0)?;
        Ok(grants.into_iter().map(i32::unsigned_abs).collect())
    }
}
