//! Threads by name, with their metadata, whether or not they have had a run.

use std::ops::Range;

use jiff::Timestamp;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection};
use uuid::Uuid;

use super::read::unreadable;
use super::select::Select;
use super::{Store, StoreError, ThreadName, on_either};
use crate::value::{Json, JsonMap, Name};

/// Of a row `t`: no thread of its name has had a run.
const IS_UNUSED: &str = "not exists (select 1 from threads used where used.tenant = t.tenant and used.name = t.name)";
const PUT_LABEL: &str = "insert into thread_labels (tenant, name, author, key, label) values ($1, $2, $3, $4, $5)
    on conflict (tenant, name, author, key) do update set label = excluded.label";

#[derive(sqlx::FromRow)]
pub struct Entry {
    pub name: String,
    pub workflow: Option<String>,
    /// `None` before its first run.
    pub status: Option<String>,
    pub created_at: i64,
    pub updated_at: i64,
    labels: Option<String>,
}

/// Whether a thread id is in use.
pub enum Occupancy {
    Free,
    /// It has been opened, and has had no run.
    Opened {
        user_id: Option<String>,
    },
    Used,
}

#[derive(Clone, Copy, Default)]
pub struct EntryFilter<'a> {
    pub name: Option<&'a str>,
    pub workflow: Option<&'a str>,
    /// An opened thread that names no workflow always matches.
    pub allowed_workflows: Option<&'a [Name]>,
    pub user_id: Option<&'a str>,
    /// A thread without a run counts as `completed`. Empty for any.
    pub statuses: &'a [&'static str],
    pub metadata: Option<&'a JsonMap>,
    /// Only the metadata that the thread's user wrote is shown and searched. Otherwise, only what keys wrote.
    pub is_for_end_user: bool,
}

#[derive(Clone, Copy)]
pub enum EntryOrder {
    Created,
    Updated,
    Name,
    Status,
}

/// Which of the threads that have had no run are meant.
#[derive(Default)]
pub struct Unused<'a> {
    pub tenant: Option<&'a str>,
    pub name: Option<&'a str>,
    pub user_id: Option<&'a str>,
    pub before: Option<Timestamp>,
}

impl Entry {
    pub fn metadata(&self) -> Result<JsonMap, StoreError> {
        let labels = format!("[{}]", self.labels.as_deref().unwrap_or_default());
        Ok(serde_json::from_str::<Vec<(String, Json)>>(&labels).map_err(unreadable)?.into_iter().collect())
    }
}

fn label((key, value): (&String, &Json)) -> String {
    let mut label = json!([key, value]);
    label.sort_all_objects();
    label.to_string()
}

/// Writes each key of a map, in a fixed order so that two writers cannot deadlock.
macro_rules! put_labels {
    ($transaction:ident, $name:expr, $author:expr, $metadata:expr) => {
        for (key, value) in $metadata.iter().collect::<std::collections::BTreeMap<_, _>>() {
            let put = sqlx::query(PUT_LABEL).bind(&*$name.tenant).bind(&*$name.id).bind($author.unwrap_or_default());
            put.bind(key).bind(label((key, value))).execute(&mut *$transaction).await?;
        }
    };
}

impl Store {
    /// Returns `false`, and stores nothing, if the name is taken. `author` is the end user who asks, if one does.
    pub async fn open_thread(
        &self,
        name: &ThreadName,
        workflow: Option<&str>,
        user_id: Option<&str>,
        author: Option<&str>,
        metadata: &JsonMap,
    ) -> Result<bool, StoreError> {
        const QUERY: &str = "insert into opened_threads (tenant, name, key, workflow, user_id, created_at)
            select $1, $2, $3, $4, $5, $6 where not exists (select 1 from threads where tenant = $1 and name = $2)
            on conflict do nothing returning 1";
        Ok(on_either!(self, |writing| async {
            let open = sqlx::query_scalar::<_, i32>(QUERY).bind(&*name.tenant).bind(&*name.id).bind(Uuid::now_v7());
            let open = open.bind(workflow).bind(user_id).bind(Timestamp::now().as_microsecond());
            if metadata.is_empty() {
                return Ok(!open.fetch_all(writing).await?.is_empty());
            }
            let mut transaction = writing.begin().await?;
            if open.fetch_all(&mut *transaction).await?.is_empty() {
                return Ok(false);
            }
            put_labels!(transaction, name, author, metadata);
            transaction.commit().await.map(|()| true)
        })?)
    }

    pub async fn get_occupancy(&self, name: &ThreadName) -> Result<Occupancy, StoreError> {
        const QUERY: &str = "select true as is_used, user_id from threads where tenant = $1 and name = $2
            union all select false, user_id from opened_threads where tenant = $1 and name = $2
            order by is_used desc limit 1";
        let row: Option<(bool, Option<String>)> = on_either!(self, |reading| sqlx::query_as(QUERY)
            .bind(&*name.tenant)
            .bind(&*name.id)
            .fetch_optional(reading))?;
        Ok(match row {
            None => Occupancy::Free,
            Some((false, user_id)) => Occupancy::Opened { user_id },
            Some((true, _)) => Occupancy::Used,
        })
    }

    /// Sets these keys of a thread's metadata, and keeps the others. Does nothing if the thread is gone.
    pub async fn label(&self, name: &ThreadName, author: Option<&str>, metadata: &JsonMap) -> Result<(), StoreError> {
        // The lock keeps a delete from crossing this, which would leave the labels to a later thread.
        let lock = if self.is_shared() { "for key share" } else { "" };
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            for table in ["threads", "opened_threads"] {
                let find = format!("select 1 from {table} where tenant = $1 and name = $2 {lock}");
                let find = sqlx::query(AssertSqlSafe(find)).bind(&*name.tenant).bind(&*name.id);
                if find.fetch_optional(&mut *transaction).await?.is_some() {
                    put_labels!(transaction, name, author, metadata);
                    break;
                }
            }
            transaction.commit().await
        })?)
    }

    pub async fn entries(
        &self,
        tenant: &str,
        filter: EntryFilter<'_>,
        (order, is_descending): (EntryOrder, bool),
        rows: Range<usize>,
    ) -> Result<Vec<Entry>, StoreError> {
        let author = if filter.is_for_end_user { "t.user_id" } else { "''" };
        let labels =
            format!("from thread_labels l where l.tenant = t.tenant and l.name = t.name and author = {author}");
        let mut head = format!(
            "select name, workflow, status, created_at, updated_at,
                 (select string_agg(label, ',' order by l.key) {labels}) as labels
             from (select tenant, name, key, workflow, user_id, status, created_at, updated_at from threads union all
                   select tenant, name, key, workflow, user_id, cast(null as text), created_at, created_at from opened_threads) t
             where tenant = $1 and (status is not null or {IS_UNUSED})"
        );
        if !filter.statuses.is_empty() {
            head += &format!(" and coalesce(status, 'completed') in ('{}')", filter.statuses.join("', '"));
        }
        let select = Select::new(&head, tenant)
            .and("name = ?", filter.name)
            .and("workflow = ?", filter.workflow)
            .and_in("(workflow is null or workflow in (?))", filter.allowed_workflows)
            .and("user_id = ?", filter.user_id);
        let has_label = format!("exists (select 1 {labels} and label = ?)");
        let wanted = filter.metadata.into_iter().flatten().map(label);
        let select = wanted.fold(select, |select, label| select.and(&has_label, Some(&*label)));
        let direction = if is_descending { "desc" } else { "asc" };
        let order = match order {
            EntryOrder::Created => format!("t.key {direction}"),
            EntryOrder::Updated => format!("updated_at {direction}, t.key"),
            EntryOrder::Name => format!("name {direction}"),
            EntryOrder::Status => format!("coalesce(status, 'completed') {direction}, t.key"),
        };
        select.skipping(rows.start).fetch(self, &order, rows.len()).await
    }

    /// Deletes the user's threads that have had no run, and returns how many. Also takes what they left on a thread
    /// that a backend has since run for someone else.
    pub async fn erase_from_directory(&self, tenant: &str, user_id: &str) -> Result<usize, StoreError> {
        const REMAINS: [&str; 2] = [
            "delete from thread_labels where tenant = $1 and author = $2",
            "delete from opened_threads where tenant = $1 and user_id = $2",
        ];
        let unused = self.delete_unused(Unused { tenant: Some(tenant), user_id: Some(user_id), ..Unused::default() });
        let unused = unused.await?;
        for query in REMAINS {
            on_either!(self, |writing| async {
                sqlx::query(query).bind(tenant).bind(user_id).execute(writing).await.map(drop)
            })?;
        }
        Ok(unused)
    }

    /// Returns how many there were. Threads that have had a run lose these rows to a trigger.
    pub async fn delete_unused(&self, which: Unused<'_>) -> Result<usize, StoreError> {
        const LABELS: &str = "delete from thread_labels where tenant = $1 and name = $2";
        let is = |column: &str, place: u8, value: Option<&str>| match value {
            Some(_) => format!("{column} = ${place}"),
            None => format!("cast(${place} as text) is null"),
        };
        let (tenant, name, user) =
            (is("tenant", 1, which.tenant), is("name", 2, which.name), is("user_id", 3, which.user_id));
        let threads = format!(
            "delete from opened_threads as t where {tenant} and {name} and {user} and created_at < $4 and {IS_UNUSED}
             returning tenant, name"
        );
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            let threads =
                sqlx::query_as(AssertSqlSafe(threads)).bind(which.tenant).bind(which.name).bind(which.user_id);
            let threads = threads.bind(which.before.map_or(i64::MAX, Timestamp::as_microsecond));
            let names: Vec<(String, String)> = threads.fetch_all(&mut *transaction).await?;
            for (tenant, name) in &names {
                sqlx::query(LABELS).bind(tenant).bind(name).execute(&mut *transaction).await?;
            }
            transaction.commit().await.map(|()| names.len())
        })?)
    }
}
