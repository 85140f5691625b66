//! The little that replicas agree on besides threads.

use std::time::Duration;

use jiff::Timestamp;

use super::{Store, StoreError, on_either};

impl Store {
    /// Whether it is this caller who is to do a chore now. The first time is one period after it is first asked.
    pub async fn claim_chore(&self, name: &str, every: Duration) -> Result<bool, StoreError> {
        const QUERY: &str = "insert into marks values ($1, '', $2)
            on conflict (name) do update set at = $2, value = 'done' where marks.at <= $2 - $3 returning value";
        let (now, every) = (Timestamp::now().as_microsecond(), i64::try_from(every.as_micros()).unwrap_or(i64::MAX));
        let value: Option<String> = on_either!(self, |writing| sqlx::query_scalar(QUERY)
            .bind(name)
            .bind(now)
            .bind(every)
            .fetch_optional(writing))?;
        Ok(value.is_some_and(|value| value == "done"))
    }

    /// A mark's value and time, which are these if it is new.
    pub async fn mark(&self, name: &str, value: &str, at: Timestamp) -> Result<(String, Timestamp), StoreError> {
        const QUERY: &str =
            "insert into marks values ($1, $2, $3) on conflict (name) do update set at = marks.at returning value, at";
        let (value, micros) = on_either!(self, |writing| sqlx::query_as(QUERY)
            .bind(name)
            .bind(value)
            .bind(at.as_microsecond())
            .fetch_one(writing))?;
        Ok((value, Timestamp::from_microsecond(micros).unwrap_or(at)))
    }

    pub async fn get_mark_value(&self, name: &str) -> Result<Option<String>, StoreError> {
        const QUERY: &str = "select value from marks where name = $1";
        Ok(on_either!(self, |reading| sqlx::query_scalar(QUERY).bind(name).fetch_optional(reading))?)
    }

    pub async fn set_mark_value(&self, name: &str, value: &str) -> Result<(), StoreError> {
        const QUERY: &str =
            "insert into marks values ($1, $2, $3) on conflict (name) do update set value = $2, at = $3";
        let now = Timestamp::now().as_microsecond();
        Ok(on_either!(self, |writing| async {
            sqlx::query(QUERY).bind(name).bind(value).bind(now).execute(writing).await.map(drop)
        })?)
    }

    pub async fn delete_mark(&self, name: &str) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            sqlx::query("delete from marks where name = $1").bind(name).execute(writing).await.map(drop)
        })?)
    }

    /// Moves a mark's time on, and never back.
    pub async fn advance_mark(&self, name: &str, to: Timestamp) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            let advance = sqlx::query("update marks set at = $2 where name = $1 and at < $2");
            advance.bind(name).bind(to.as_microsecond()).execute(writing).await.map(drop)
        })?)
    }
}
