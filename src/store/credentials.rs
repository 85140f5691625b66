//! What replicas must share to know their callers.

use jiff::Timestamp;

use super::{Store, StoreError, on_either};

impl Store {
    /// The secret of this name, which is `fresh` if there was none.
    pub async fn secret(&self, name: &str, fresh: &[u8]) -> Result<Vec<u8>, StoreError> {
        const QUERY: &str =
            "insert into secrets values ($1, $2) on conflict (name) do update set name = excluded.name returning value";
        Ok(on_either!(self, |writing| sqlx::query_scalar(QUERY).bind(name).bind(fresh).fetch_one(writing))?)
    }

    pub async fn open_session(&self, id: &[u8], key: &str, expires_at: Timestamp) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            sqlx::query("delete from sessions where expires_at <= $1")
                .bind(Timestamp::now().as_microsecond())
                .execute(&mut *writing)
                .await?;
            let open = sqlx::query("insert into sessions values ($1, $2, $3)");
            open.bind(id).bind(key).bind(expires_at.as_microsecond()).execute(writing).await.map(drop)
        })?)
    }

    /// The key that signed in and the session's end, if that has not come.
    pub async fn session(&self, id: &[u8]) -> Result<Option<(String, Timestamp)>, StoreError> {
        const QUERY: &str = "select key, expires_at from sessions where id = $1 and expires_at > $2";
        let now = Timestamp::now().as_microsecond();
        let row: Option<(String, i64)> =
            on_either!(self, |reading| sqlx::query_as(QUERY).bind(id).bind(now).fetch_optional(reading))?;
        Ok(row.and_then(|(key, end)| Some((key, Timestamp::from_microsecond(end).ok()?))))
    }

    pub async fn close_session(&self, id: &[u8]) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            sqlx::query("delete from sessions where id = $1").bind(id).execute(writing).await.map(drop)
        })?)
    }
}
