//! Sums over a tenant's ledger.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Connection, Row};
use uuid::Uuid;

use super::{Store, StoreError, ThreadName, on_either};
use crate::journal::{Charge, Cost, Embedder};
use crate::value::Usd;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Workflow,
    Node,
    Model,
    User,
    Tenant,
    Day,
}

#[derive(Clone, Copy, Default)]
pub struct LedgerFilter<'a> {
    /// Each the start of a day, in UTC.
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub workflow: Option<&'a str>,
    pub user_id: Option<&'a str>,
    /// Only so many users, in order from this one. The empty one stands for the calls that had none.
    pub users_from: Option<(&'a str, usize)>,
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub calls: u64,
    pub cached_input_tokens: u64,
    pub cost: Cost,
}

impl Dimension {
    pub fn name(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::Node => "node",
            Self::Model => "model",
            Self::User => "user_id",
            Self::Tenant => "tenant",
            Self::Day => "day",
        }
    }
}

impl std::ops::AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(other.cached_input_tokens);
        self.cost += other.cost;
    }
}

const DAY: i64 = 86_400_000_000;

impl Store {
    /// Enters a call that no run made. `purpose` stands where its node would.
    pub async fn charge(
        &self,
        tenant: &str,
        user_id: Option<&str>,
        purpose: &str,
        model: &Embedder,
        charge: Charge,
    ) -> Result<(), StoreError> {
        let amount = if self.is_shared() { "cast($9 as numeric)" } else { "$9" };
        let text = format!(
            "insert into costs (thread, seq, run, at, tenant, user_id, workflow, node, path, alias, model, input_tokens, usd)
             values ($1, 0, $1, $2, $3, $4, '', $5, $5, $6, $7, $8, {amount}) returning 1"
        );
        let _: i32 = on_either!(self, |writing| sqlx::query_scalar(AssertSqlSafe(text))
            .bind(Uuid::now_v7())
            .bind(Timestamp::now().as_microsecond())
            .bind(tenant)
            .bind(user_id)
            .bind(purpose)
            .bind(&*model.alias)
            .bind(&*model.model)
            .bind(charge.usage.map(|usage| usage.input_tokens as i64))
            .bind(charge.usd.map(|usd| usd.to_string()))
            .fetch_one(writing))?;
        Ok(())
    }

    /// An amount, how many times it counts, and what to group by for it. SQLite cannot add decimals, so its calls
    /// are grouped by their amount as well, and added here.
    fn summed_usd(&self) -> (&'static str, &'static str, &'static str) {
        if self.is_shared() { ("sum(usd)", "cast(1 as bigint)", "") } else { ("usd", "count(*)", "usd, ") }
    }

    /// Of a thread, or of one of its runs.
    pub async fn total_cost(&self, name: &ThreadName, run: Option<Uuid>) -> Result<Cost, StoreError> {
        let (amount, times, by_amount) = self.summed_usd();
        let text = format!(
            "select cast({amount} as text), {times}, count(*) - count(usd),
                 cast(coalesce(sum(input_tokens), 0) as bigint), cast(coalesce(sum(output_tokens), 0) as bigint)
             from costs where thread = (select key from threads where tenant = $1 and name = $2)
                 and run = coalesce($3, run) group by {by_amount}thread"
        );
        let rows: Vec<(Option<String>, i64, i64, i64, i64)> =
            on_either!(self, |reading| sqlx::query_as(AssertSqlSafe(text))
                .bind(&*name.tenant)
                .bind(&*name.id)
                .bind(run)
                .fetch_all(reading))?;
        let mut total = Cost::default();
        for (usd, times, unpriced, input, output) in rows {
            let [times, unpriced_calls, input_tokens, output_tokens] =
                [times, unpriced, input, output].map(|count| count as u64);
            total += Cost { usd: usd_times(usd, times), input_tokens, output_tokens, unpriced_calls };
        }
        Ok(total)
    }

    /// By the values of the dimensions, in order. A missing value is empty.
    pub async fn sums(
        &self,
        tenant: &str,
        by: &[Dimension],
        filter: &LedgerFilter<'_>,
    ) -> Result<BTreeMap<Vec<String>, Sum>, StoreError> {
        let column = |dimension: &Dimension| match dimension {
            Dimension::Day => format!("cast(at / {DAY} as text), "),
            other => format!("coalesce({}, ''), ", other.name()),
        };
        let (amount, times, by_amount) = self.summed_usd();
        let columns: String = by.iter().map(column).collect();
        let (table, calls, priced_calls, user) = match filter.user_id {
            Some(_) => ("costs", "count(*)", "count(usd)", "user_id = $5"),
            None if self.is_shared() && !by.contains(&Dimension::User) => {
                ("daily_costs", "sum(calls)", "sum(priced_calls)", "$5 = ''")
            }
            None => ("costs", "count(*)", "count(usd)", "$5 = ''"),
        };
        let wanted = format!("tenant = $1 and at >= $2 and at < $3 and ($4 = '' or workflow = $4) and {user}");
        let users = match filter.users_from {
            Some((_, count)) => format!(
                "($6 = '' and user_id is null or user_id between $6 and (select max(user_id) from (
                     select distinct user_id from costs where {wanted} and user_id >= $6 order by user_id limit {count}) as page))"
            ),
            None => "$6 = ''".into(),
        };
        let text = format!(
            "select {columns} cast({amount} as text), {times}, cast({calls} as bigint), cast({calls} - {priced_calls} as bigint),
                 cast(coalesce(sum(input_tokens), 0) as bigint), cast(coalesce(sum(cached_input_tokens), 0) as bigint),
                 cast(coalesce(sum(output_tokens), 0) as bigint)
             from {table} where {wanted} and {users} group by {columns}{by_amount}tenant"
        );
        let [from, until] = [filter.from.unwrap_or(Timestamp::MIN), filter.until.unwrap_or(Timestamp::MAX)]
            .map(Timestamp::as_microsecond);
        Ok(on_either!(self, |reading| async {
            let query = sqlx::query(AssertSqlSafe(text)).bind(tenant).bind(from).bind(until);
            let mut sums = BTreeMap::<_, Sum>::new();
            for row in query
                .bind(filter.workflow.unwrap_or_default())
                .bind(filter.user_id.unwrap_or_default())
                .bind(filter.users_from.unwrap_or_default().0)
                .fetch_all(&mut *reading.begin_with(self.begin_planning_afresh()).await?)
                .await?
            {
                let key = by
                    .iter()
                    .enumerate()
                    .map(|(at, dimension)| if *dimension == Dimension::Day { date(row.get(at)) } else { row.get(at) });
                let [times, calls, unpriced_calls, input_tokens, cached_input_tokens, output_tokens] =
                    [1, 2, 3, 4, 5, 6].map(|at| row.get::<i64, _>(by.len() + at) as u64);
                let usd = usd_times(row.get(by.len()), times);
                *sums.entry(key.collect()).or_default() +=
                    Sum { calls, cached_input_tokens, cost: Cost { usd, input_tokens, output_tokens, unpriced_calls } };
            }
            Ok(sums)
        })?)
    }
}

fn usd_times(amount: Option<String>, times: u64) -> Usd {
    amount.and_then(|usd| usd.parse::<Usd>().ok()).unwrap_or_default().times(times)
}

fn date(day: String) -> String {
    Timestamp::from_microsecond(day.parse().unwrap_or(0) * DAY).unwrap_or_default().strftime("%F").to_string()
}
