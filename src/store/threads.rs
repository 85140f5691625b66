//! Listing and deleting threads.

use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::select::Select;
use super::{Store, StoreError, ThreadName, on_either};
use crate::value::Name;

pub(super) const HAS_ENDED: &str = "status in ('completed', 'rejected', 'failed', 'cancelled')";

#[derive(Default)]
pub struct ThreadFilter<'a> {
    pub status: Option<&'static str>,
    pub workflow: Option<&'a str>,
    pub allowed_workflows: Option<&'a [Name]>,
    pub user_id: Option<&'a str>,
    /// Only threads older than the one with this key.
    pub before: Option<Uuid>,
    /// Only threads whose names start so. They come by name, after `after_name`.
    pub prefix: Option<&'a str>,
    pub after_name: Option<&'a str>,
}

#[derive(sqlx::FromRow)]
pub struct ThreadRow {
    pub key: Uuid,
    pub name: String,
    pub workflow: String,
    pub user_id: Option<String>,
    pub status: String,
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Debug, PartialEq)]
pub enum Deletion {
    Done,
    Unknown,
    Busy,
}

impl Store {
    /// Newest first: a key begins with the time at which it was made.
    pub async fn threads(
        &self,
        tenant: &str,
        filter: &ThreadFilter<'_>,
        limit: usize,
    ) -> Result<Vec<ThreadRow>, StoreError> {
        const HEAD: &str =
            "select key, name, workflow, user_id, status, created_at, updated_at from threads where tenant = $1";
        let select = Select::new(HEAD, tenant)
            .and("workflow = ?", filter.workflow)
            .and_in("workflow in (?)", filter.allowed_workflows)
            .and("user_id = ?", filter.user_id)
            .with_status("status", filter.status, "completed");
        match filter.prefix {
            Some(prefix) => {
                let end = format!("{prefix}{}", char::MAX);
                let select = select.and("name >= ?", Some(prefix)).and("name < ?", Some(&*end));
                // Whether to walk the names or sort another filter's matches depends on how rare each is.
                select.and("name > ?", filter.after_name).planned_afresh().fetch(self, "name", limit).await
            }
            None => select.and("key < ?", filter.before).fetch(self, "key desc", limit).await,
        }
    }

    /// Removes a thread that has no unfinished run. Triggers take its other rows with it.
    pub async fn delete(&self, name: &ThreadName) -> Result<Deletion, StoreError> {
        // An append that starts a run locks this row too, so one of the two sees the other.
        let thread = format!("delete from threads where tenant = $1 and name = $2 and {HAS_ENDED} returning key");
        let keys: Vec<Uuid> = on_either!(self, |writing| sqlx::query_scalar(AssertSqlSafe(thread))
            .bind(&*name.tenant)
            .bind(&*name.id)
            .fetch_all(writing))?;
        Ok(match keys.len() {
            1.. => Deletion::Done,
            0 if self.heads(std::slice::from_ref(name)).await?[0] == 0 => Deletion::Unknown,
            0 => Deletion::Busy,
        })
    }
}
