//! Reading journals, the ledger and pinned plans.

use uuid::Uuid;

use super::{Append, Pools, Store, StoreError, ThreadName, in_time, on_either, on_postgres};
use crate::journal::{self, Callee, Charge, Event, FORMAT, Fact, Usage};
use crate::workflow::Plan;

const APPENDS_PER_PAGE: i64 = 256;
/// A page ends with the append that takes it past this.
const BYTES_PER_PAGE: i64 = 2 << 20;

/// A thread's key, then an append's first number, format and events, if it has one.
type JournalRow = (Uuid, Option<i64>, Option<i32>, Option<Vec<u8>>);

/// A stretch of one thread's journal.
pub struct Page {
    pub key: Uuid,
    pub events: Vec<Event>,
    /// Their stored size.
    pub bytes: usize,
    pub has_more: bool,
}

/// A row of the ledger.
#[derive(Debug, sqlx::FromRow)]
pub struct CostRecord {
    pub seq: i64,
    pub run: Uuid,
    pub at: i64,
    pub node: String,
    pub path: String,
    pub alias: String,
    pub model: String,
    pub input_tokens: Option<i64>,
    pub cached_input_tokens: Option<i64>,
    pub cache_write_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub long_cache_write_tokens: Option<i64>,
    pub reasoning_tokens: Option<i64>,
    pub web_searches: Option<i64>,
    pub usd: Option<String>,
    #[sqlx(skip)]
    pub(super) reserved_usd: Option<String>,
    #[sqlx(skip)]
    pub(super) hold: Option<Uuid>,
}

impl CostRecord {
    pub(super) fn of(event: &Event) -> Option<Self> {
        let Fact::CallEnded { site, callee, charge: Some(charge), embedder, .. } = &event.fact else { return None };
        let (alias, model, reserved, hold) = match (callee, embedder) {
            (Callee::Model { alias, model, reserved, hold, .. }, _) => (alias, model, *reserved, *hold),
            (_, embedder) => (&embedder.as_ref()?.alias, &embedder.as_ref()?.model, None, None),
        };
        let count = |tokens: fn(Usage) -> u64| charge.usage.map(|usage| tokens(usage).try_into().unwrap_or(i64::MAX));
        Some(Self {
            seq: event.seq as i64,
            run: event.run,
            at: event.at.as_microsecond(),
            node: site.path.node().into(),
            path: site.path.to_string(),
            alias: alias.to_string(),
            model: model.to_string(),
            input_tokens: count(|usage| usage.input_tokens),
            cached_input_tokens: count(|usage| usage.cached_input_tokens),
            output_tokens: count(|usage| usage.output_tokens),
            cache_write_tokens: count(|usage| usage.cache_write_tokens),
            long_cache_write_tokens: count(|usage| usage.long_cache_write_tokens),
            reasoning_tokens: count(|usage| usage.reasoning_tokens),
            web_searches: count(|usage| usage.web_searches),
            usd: charge.usd.map(|usd| usd.to_string()),
            reserved_usd: reserved.map(|usd| usd.to_string()),
            hold,
        })
    }

    pub fn charge(&self) -> Charge {
        let count = |tokens: Option<i64>| tokens.unwrap_or(0) as u64;
        let usage = Usage {
            input_tokens: count(self.input_tokens),
            cached_input_tokens: count(self.cached_input_tokens),
            cache_write_tokens: count(self.cache_write_tokens),
            output_tokens: count(self.output_tokens),
            long_cache_write_tokens: count(self.long_cache_write_tokens),
            reasoning_tokens: count(self.reasoning_tokens),
            web_searches: count(self.web_searches),
        };
        Charge { usage: self.input_tokens.map(|_| usage), usd: self.usd.as_ref().and_then(|usd| usd.parse().ok()) }
    }
}

impl Store {
    /// The events after a number, or `None` if there is no such thread.
    pub async fn read(&self, name: &ThreadName, after: u64) -> Result<Option<Page>, StoreError> {
        self.read_between(name, after, u64::MAX).await
    }

    /// The same, up to the end of the append that has the number `last`.
    pub async fn read_between(&self, name: &ThreadName, after: u64, last: u64) -> Result<Option<Page>, StoreError> {
        // The second look at the journal finds the append in which `after` falls. With the limit outside the
        // join, Postgres would sort all the rest of the journal for each page. The window sees only sizes, as SQLite
        // would copy the events of every append in it.
        const QUERY: &str = "with t as (select key from threads where tenant = $1 and name = $2), j as (
                select first_seq, format, length(events) as bytes from journal
                where thread = (select key from t) and last_seq > $3 and first_seq <= $6 and first_seq >= coalesce(
                    (select max(first_seq) from journal where thread = (select key from t) and first_seq <= $3), 0)
                order by first_seq limit $4)
            select t.key, j.first_seq, j.format, case when sum(bytes) over
                (order by j.first_seq rows unbounded preceding) - bytes < $5
                then (select events from journal where thread = t.key and first_seq = j.first_seq) end
            from t left join j on true order by j.first_seq";
        let rows: Vec<JournalRow> = on_either!(self, |reading| {
            let [after, last] = [after, last].map(|seq| i64::try_from(seq).unwrap_or(i64::MAX));
            sqlx::query_as(QUERY)
                .bind(&*name.tenant)
                .bind(&*name.id)
                .bind(after)
                .bind(APPENDS_PER_PAGE)
                .bind(BYTES_PER_PAGE)
                .bind(last)
                .fetch_all(reading)
        })?;
        let Some(&(key, ..)) = rows.first() else { return Ok(None) };
        let has_more = rows.len() as i64 == APPENDS_PER_PAGE || matches!(rows.last(), Some((_, Some(_), _, None)));
        let mut page = Page { key, events: Vec::new(), bytes: 0, has_more };
        for (first_seq, format, bytes) in
            rows.into_iter().filter_map(|(_, first_seq, format, bytes)| Some((first_seq?, format?, bytes?)))
        {
            let events = known(format).and_then(|()| journal::decode(first_seq as u64, &bytes).map_err(unreadable))?;
            page.events.extend(events.filter(|event| event.seq > after));
            page.bytes += bytes.len();
        }
        Ok(Some(page))
    }

    /// The number of each thread's last event; 0 for a thread that does not exist.
    pub async fn heads(&self, names: &[ThreadName]) -> Result<Vec<u64>, StoreError> {
        macro_rules! heads_of {
            ($names:literal) => {
                concat!(
                    "select coalesce((select last_seq from journal where thread = (select key from threads t
                         where t.tenant = n.tenant and t.name = n.name) order by first_seq desc limit 1), 0) from ",
                    $names,
                    " order by n.place"
                )
            };
        }
        let (tenants, ids): (Vec<_>, Vec<_>) = names.iter().map(|name| (&*name.tenant, &*name.id)).unzip();
        let heads: Vec<i64> = match &self.pools {
            Pools::Postgres(postgres) => {
                let query = sqlx::query_scalar(heads_of!(
                    "unnest($1::text[], $2::text[]) with ordinality as n (tenant, name, place)"
                ));
                on_postgres!(postgres, |reading| query.bind(tenants).bind(ids).fetch_all(reading))?
            }
            Pools::Sqlite { reading: pool, .. } => {
                let query = sqlx::query_scalar(heads_of!(
                    "(select value ->> 0 as tenant, value ->> 1 as name, key as place from json_each($1)) n"
                ));
                let pairs = serde_json::json!(tenants.iter().zip(ids).collect::<Vec<_>>());
                in_time(query.bind(pairs.to_string()).fetch_all(pool)).await?
            }
        };
        Ok(heads.into_iter().map(|head| head as u64).collect())
    }

    pub(super) async fn holds(&self, append: &Append) -> Result<bool, StoreError> {
        const QUERY: &str = "select id from journal where thread = $1 and first_seq = $2";
        let id: Option<i64> = on_either!(self, |reading| sqlx::query_scalar(QUERY)
            .bind(append.thread)
            .bind(append.first_seq)
            .fetch_optional(reading))?;
        Ok(id == Some(append.id))
    }

    /// A page of a thread's ledger, in order.
    pub async fn costs(
        &self,
        name: &ThreadName,
        run: Option<Uuid>,
        after: u64,
        limit: usize,
    ) -> Result<Vec<CostRecord>, StoreError> {
        const QUERY: &str = "select seq, run, at, node, path, alias, model, input_tokens, cached_input_tokens,
                cache_write_tokens, output_tokens, long_cache_write_tokens, reasoning_tokens, web_searches,
                cast(usd as text) as usd
            from costs where thread = (select key from threads where tenant = $1 and name = $2)
                and run = coalesce($3, run) and seq > $4 order by seq limit $5";
        let (after, limit) = (after.try_into().unwrap_or(i64::MAX), limit as i64);
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY)
            .bind(&*name.tenant)
            .bind(&*name.id)
            .bind(run)
            .bind(after)
            .bind(limit)
            .fetch_all(reading))?)
    }

    pub async fn save_plan(&self, plan: &Plan) -> Result<(), StoreError> {
        const QUERY: &str =
            "insert into plans (version, format, plan) values ($1, $2, $3) on conflict do nothing returning 1";
        let bytes = crate::value::json::bytes(plan);
        let _: Option<i32> = on_either!(self, |writing| sqlx::query_scalar(QUERY)
            .bind(&*plan.version)
            .bind(FORMAT)
            .bind(&bytes)
            .fetch_optional(writing))?;
        Ok(())
    }

    pub async fn plan(&self, version: &str) -> Result<Plan, StoreError> {
        const QUERY: &str = "select format, plan from plans where version = $1";
        let row: Option<(i32, Vec<u8>)> =
            on_either!(self, |reading| sqlx::query_as(QUERY).bind(version).fetch_optional(reading))?;
        let (format, bytes) =
            row.ok_or_else(|| StoreError::Unreadable(format!("the definition {version} is missing")))?;
        known(format).and_then(|()| serde_json::from_slice(&bytes).map_err(unreadable))
    }
}

pub(super) fn known(format: i32) -> Result<(), StoreError> {
    if format > FORMAT {
        return Err(StoreError::Unreadable(format!("it is in format {format}, from a later release of Heddle")));
    }
    Ok(())
}

pub(super) fn unreadable(error: serde_json::Error) -> StoreError {
    StoreError::Unreadable(error.to_string())
}
