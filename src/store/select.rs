//! A query for a filtered list. Each set of filters is a statement of its own, so that it is planned
//! for its own index.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Connection, FromRow};
use uuid::Uuid;

use super::{Store, StoreError, on_either};
use crate::value::Name;

pub struct Select {
    text: String,
    values: Vec<Value>,
    is_planned_afresh: bool,
    offset: usize,
}

pub enum Value {
    Text(String),
    Id(Uuid),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Uuid> for Value {
    fn from(id: Uuid) -> Self {
        Self::Id(id)
    }
}

impl Select {
    /// `head` ends in a condition on the tenant, which is `$1`.
    pub fn new(head: &str, tenant: &str) -> Self {
        Self { text: head.into(), values: vec![tenant.into()], is_planned_afresh: false, offset: 0 }
    }

    /// Of a table whose rows belong to threads: one thread's, or else the whole tenant's. `source`
    /// ends where a condition can follow.
    pub fn of_thread(columns: &str, source: &str, tenant: &str, thread_id: Option<&str>) -> Self {
        // Told of both, the planner could walk all the tenant's rows in order, looking for the thread's.
        let (owner, values) = match thread_id {
            Some(id) => {
                ("thread = (select key from threads where tenant = $1 and name = $2)", vec![tenant.into(), id.into()])
            }
            None => ("tenant = $1", vec![tenant.into()]),
        };
        Self { text: format!("select {columns} from {source} {owner}"), values, is_planned_afresh: false, offset: 0 }
    }

    /// Adds the condition if there is a value, which stands in it as `?`.
    pub fn and(mut self, condition: &str, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.values.push(value.into());
            self.text += &format!(" and {}", condition.replace('?', &format!("${}", self.values.len())));
        }
        self
    }

    /// The same for a list of values, which may be empty.
    pub fn and_in(mut self, condition: &str, values: Option<&[Name]>) -> Self {
        if let Some(values) = values {
            // Postgres rejects an empty list, and `null` matches nothing.
            let mut placeholders = vec!["null".to_owned()];
            for value in values {
                self.values.push(Value::from(&**value));
                placeholders.push(format!("${}", self.values.len()));
            }
            self.text += &format!(" and {}", condition.replace('?', &placeholders.join(", ")));
        }
        self
    }

    /// A status is written out, and so is the condition of the index that leaves out the `usual` one.
    pub fn with_status(mut self, column: &str, status: Option<&'static str>, usual: &'static str) -> Self {
        if let Some(status) = status {
            self.text += &format!(" and {column} = '{status}'");
            if status != usual {
                self.text += &format!(" and {column} <> '{usual}'");
            }
        }
        self
    }

    pub fn skipping(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    pub fn planned_afresh(self) -> Self {
        Self { is_planned_afresh: true, ..self }
    }

    pub async fn fetch<R>(self, store: &Store, order: &str, limit: usize) -> Result<Vec<R>, StoreError>
    where
        R: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        let place = self.values.len() + 1;
        let text = format!("{} order by {order} limit ${place} offset ${}", self.text, place + 1);
        Ok(on_either!(store, |reading| async {
            let query = self.values.into_iter().fold(sqlx::query_as(AssertSqlSafe(text)), |query, value| match value {
                Value::Text(text) => query.bind(text),
                Value::Id(id) => query.bind(id),
            });
            match (query.bind(limit as i64).bind(self.offset as i64), self.is_planned_afresh) {
                (query, false) => query.fetch_all(reading).await,
                (query, true) => query.fetch_all(&mut *reading.begin_with(store.begin_planning_afresh()).await?).await,
            }
        })?)
    }
}
