//! How memories and knowledge are used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sqlx::Connection;
use uuid::Uuid;

use super::{Store, StoreError, on_either};
use crate::value::Name;

/// What a process has counted since it last wrote. The maps' order is the order of locking.
#[derive(Default)]
pub struct Tally {
    /// By tenant and layer.
    pub searches: BTreeMap<(Name, &'static str), Searches>,
    /// By tenant, user and id.
    pub memories: BTreeMap<(Name, Name, Uuid), i64>,
    /// By document, place and tenant.
    pub passages: BTreeMap<(Uuid, i32, Name), i64>,
}

#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct Searches {
    pub searches: i64,
    pub hits: i64,
    pub micros: i64,
}

fn today() -> i64 {
    Timestamp::now().as_second() / 86_400
}

impl Store {
    pub async fn add_tally(&self, tally: &Tally) -> Result<(), StoreError> {
        const SEARCHES: &str = "insert into searches values ($1, $2, $3, $4, $5, $6) on conflict (tenant, day, layer)
            do update set searches = searches.searches + $4, hits = searches.hits + $5, micros = searches.micros + $6";
        const MEMORY: &str =
            "update memories set accesses = accesses + $4 where tenant = $1 and user_id = $2 and id = $3";
        const PASSAGE: &str =
            "insert into passage_uses select document, place, $3, $4 from passages where document = $1 and place = $2
            on conflict (document, place, tenant) do update set uses = passage_uses.uses + $4";
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            for ((tenant, user_id, id), count) in &tally.memories {
                sqlx::query(MEMORY)
                    .bind(&**tenant)
                    .bind(&**user_id)
                    .bind(id)
                    .bind(count)
                    .execute(&mut *transaction)
                    .await?;
            }
            for ((document, place, tenant), count) in &tally.passages {
                sqlx::query(PASSAGE)
                    .bind(document)
                    .bind(place)
                    .bind(&**tenant)
                    .bind(count)
                    .execute(&mut *transaction)
                    .await?;
            }
            for ((tenant, layer), Searches { searches, hits, micros }) in &tally.searches {
                let add = sqlx::query(SEARCHES)
                    .bind(&**tenant)
                    .bind(today())
                    .bind(layer)
                    .bind(searches)
                    .bind(hits)
                    .bind(micros);
                add.execute(&mut *transaction).await?;
            }
            transaction.commit().await
        })?)
    }

    /// Over today and the days before it.
    pub async fn searches(&self, tenant: &str, layer: &str, days: i64) -> Result<Searches, StoreError> {
        const QUERY: &str = "select cast(coalesce(sum(searches), 0) as bigint) as searches, cast(coalesce(sum(hits), 0) as bigint) as hits,
            cast(coalesce(sum(micros), 0) as bigint) as micros from searches where tenant = $1 and layer = $2 and day > $3";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY)
            .bind(tenant)
            .bind(layer)
            .bind(today() - days)
            .fetch_one(reading))?)
    }

    /// Each with how often its passages were given to this tenant.
    pub async fn most_used_documents(&self, tenant: &str, limit: i64) -> Result<Vec<(Uuid, i64)>, StoreError> {
        const QUERY: &str = "select document, cast(sum(uses) as bigint) from passage_uses where tenant = $1 group by document order by 2 desc, 1 limit $2";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY).bind(tenant).bind(limit).fetch_all(reading))?)
    }

    /// The document and place of each passage that has been given this often, by document.
    pub async fn busy_passages(&self, uses: i64) -> Result<Vec<(Uuid, i32)>, StoreError> {
        const QUERY: &str = "select document, place from passage_uses where place >= 0 group by document, place having sum(uses) >= $1 order by document";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY).bind(uses).fetch_all(reading))?)
    }
}
