//! Users' long-term memories. Every statement names one user of one tenant, by equality.

use sqlx::Connection;
use sqlx::QueryBuilder;
use uuid::Uuid;

use super::read::known;
use super::{Store, StoreError, Vector, on_either};
use crate::journal::FORMAT;

#[derive(sqlx::FromRow)]
pub struct StoredMemory {
    pub user_id: String,
    pub id: Uuid,
    pub format: i32,
    pub note: Vec<u8>,
    pub accesses: i64,
    pub digest: i64,
    /// If it has one of the model that was asked for.
    pub vector: Option<Vec<u8>>,
}

impl Store {
    /// Upserts memories, each an id, a note and a digest, in the order of their ids. Under the row lock, `merge` maps
    /// an id and its stored note (the given one, for a new row) to the note to keep. Nothing is stored if `merge`
    /// fails, or if the user's memory count would grow past `max_count`, in which case the result is `false`.
    pub async fn remember<E: From<StoreError> + Send>(
        &self,
        tenant: &str,
        user_id: &str,
        memories: &[(Uuid, Vec<u8>, i64)],
        max_count: i64,
        mut merge: impl FnMut(Uuid, &[u8]) -> Result<Vec<u8>, E> + Send,
    ) -> Result<bool, E> {
        const UPDATE: &str =
            "update memories set format = $4, note = $5 where tenant = $1 and user_id = $2 and id = $3";
        on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            let count = || {
                sqlx::query_scalar::<_, i64>("select count(*) from memories where tenant = $1 and user_id = $2")
                    .bind(tenant)
                    .bind(user_id)
            };
            let before = count().fetch_one(&mut *transaction).await?;
            let mut insert = QueryBuilder::new("insert into memories (tenant, user_id, id, format, note, digest) ");
            insert.push_values(memories, |mut row, (id, note, digest)| {
                row.push_bind(tenant)
                    .push_bind(user_id)
                    .push_bind(id)
                    .push_bind(FORMAT)
                    .push_bind(note)
                    .push_bind(digest);
            });
            insert.push(
                " on conflict (tenant, user_id, id) do update set digest = excluded.digest,
                     model = case when memories.digest = excluded.digest then memories.model end
                  returning id, format, note",
            );
            let rows: Vec<(Uuid, i32, Vec<u8>)> = insert.build_query_as().fetch_all(&mut *transaction).await?;
            if count().fetch_one(&mut *transaction).await? > before.max(max_count) {
                return Ok(Ok(false));
            }
            for (id, format, stored_note) in rows {
                let note = match known(format).map_err(E::from).and_then(|()| merge(id, &stored_note)) {
                    Ok(note) => note,
                    Err(error) => return Ok(Err(error)),
                };
                if note != stored_note {
                    let update = sqlx::query(UPDATE).bind(tenant).bind(user_id).bind(id).bind(FORMAT).bind(note);
                    update.execute(&mut *transaction).await?;
                }
            }
            transaction.commit().await.map(|()| Ok(true))
        })
        .map_err(StoreError::from)?
    }

    pub async fn memories(
        &self,
        tenant: &str,
        user_id: &str,
        model: Option<&str>,
    ) -> Result<Vec<StoredMemory>, StoreError> {
        const QUERY: &str =
            "select user_id, id, format, note, accesses, digest, case when model = $3 then vector end as vector
            from memories where tenant = $1 and user_id = $2";
        checked(on_either!(self, |reading| sqlx::query_as(QUERY)
            .bind(tenant)
            .bind(user_id)
            .bind(model)
            .fetch_all(reading))?)
    }

    pub async fn most_used_memories(&self, tenant: &str, limit: i64) -> Result<Vec<StoredMemory>, StoreError> {
        const QUERY: &str = "select user_id, id, format, note, accesses, digest, nullif(note, note) as vector
            from memories where tenant = $1 and accesses > 0 order by accesses desc limit $2";
        checked(on_either!(self, |reading| sqlx::query_as(QUERY).bind(tenant).bind(limit).fetch_all(reading))?)
    }

    /// Each vector is of the text with that digest, and is dropped if the memory has changed since.
    pub async fn embed_memories(
        &self,
        tenant: &str,
        user_id: &str,
        model: &str,
        mut vectors: Vec<(Uuid, i64, &Vector)>,
    ) -> Result<(), StoreError> {
        const QUERY: &str = "update memories set model = $4, vector = $5 where tenant = $1 and user_id = $2 and id = $3 and digest = $6";
        // All who lock several memories do so in this order.
        vectors.sort_by_key(|(id, ..)| *id);
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            for (id, digest, vector) in &vectors {
                let update = sqlx::query(QUERY).bind(tenant).bind(user_id).bind(id).bind(model).bind(vector.to_bytes());
                update.bind(digest).execute(&mut *transaction).await?;
            }
            transaction.commit().await
        })?)
    }

    /// One memory, or all of the user's. With `as_seen`, only if it has not been changed or used since. Returns how many went.
    pub async fn forget(
        &self,
        tenant: &str,
        user_id: &str,
        id: Option<Uuid>,
        as_seen: Option<&StoredMemory>,
    ) -> Result<u64, StoreError> {
        const ONE: &str = "delete from memories where tenant = $1 and user_id = $2 and id = $3 and note = coalesce($4, note) and accesses = coalesce($5, accesses)";
        Ok(on_either!(self, |writing| async {
            let delete =
                sqlx::query(if id.is_some() { ONE } else { "delete from memories where tenant = $1 and user_id = $2" })
                    .bind(tenant)
                    .bind(user_id);
            let delete = if id.is_some() {
                delete.bind(id).bind(as_seen.map(|seen| &seen.note)).bind(as_seen.map(|seen| seen.accesses))
            } else {
                delete
            };
            delete.execute(writing).await.map(|done| done.rows_affected())
        })?)
    }

    /// The tenant and user that follow these among all who have memories.
    pub async fn next_user(
        &self,
        (tenant, user_id): &(String, String),
    ) -> Result<Option<(String, String)>, StoreError> {
        const QUERY: &str =
            "select tenant, user_id from memories where (tenant, user_id) > ($1, $2) order by tenant, user_id limit 1";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY).bind(tenant).bind(user_id).fetch_optional(reading))?)
    }
}

fn checked(memories: Vec<StoredMemory>) -> Result<Vec<StoredMemory>, StoreError> {
    memories.iter().try_for_each(|memory| known(memory.format)).map(|()| memories)
}
