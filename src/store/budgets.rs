//! Money that is set aside for calls in flight, and running totals of what has been spent.
//!
//! A hold is written before its call, and the call's cost record names it. Holds are settled by the
//! next reservation, from those records, so a commit never waits on a shared total and a crash
//! leaves nothing to repair. Amounts here are whole billionths of a dollar, which SQLite can add.

use jiff::{Timestamp, ToSpan};
use sqlx::Connection;
use uuid::Uuid;

use super::{Store, StoreError, ThreadName, on_either};
use crate::settings::{Budget, Payer, Settings, Span};
use crate::value::Usd;

/// What one user, or the whole tenant, may spend in one day or month.
pub struct Account {
    /// Empty for the tenant.
    pub user_id: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub limit: Usd,
    /// A new limit for the rest of the period, from an operator.
    pub raise_to: Option<Usd>,
}

impl Budget {
    /// Today's or this month's account, and its name, such as `user/2027-01-04`.
    fn account(&self, user_id: &str) -> (String, Account) {
        let today = jiff::tz::Offset::UTC.to_datetime(Timestamp::now()).date();
        let (first, length, format) = match self.period {
            Span::Day => (today, 1.day(), "%F"),
            Span::Month => (today.first_of_month(), 1.month(), "%Y-%m"),
        };
        let [start, end] = [first, first + length]
            .map(|day| jiff::tz::Offset::UTC.to_timestamp(day.into()).expect("the present is a valid time"));
        let (payer, user_id) = if self.per == Payer::User { ("user", user_id) } else { ("tenant", "") };
        (
            format!("{payer}/{}", first.strftime(format)),
            Account { user_id: user_id.into(), start, end, limit: self.max_cost_usd, raise_to: None },
        )
    }
}

impl Settings {
    /// Returns the names and the current accounts of the budgets that apply to the tenant and the user.
    pub fn list_accounts(&self, tenant: &str, user_id: Option<&str>) -> (Vec<String>, Vec<Account>) {
        self.budgets_for(tenant, user_id.is_some()).map(|budget| budget.account(user_id.unwrap_or_default())).unzip()
    }
}

#[derive(Debug, PartialEq)]
pub struct Balance {
    pub limit: Usd,
    pub spent: Usd,
    pub reserved: Usd,
}

pub struct Hold<'a> {
    /// Asking again under the same id takes the earlier hold's place.
    pub id: Uuid,
    pub thread: &'a ThreadName,
    pub user_id: &'a str,
    pub amount: Usd,
}

/// What a transaction takes from the accounts once it has read their balances.
#[derive(Clone, Copy)]
enum Debit<'a> {
    Hold(Option<&'a Hold<'a>>),
    Prepayment { user_id: &'a str, max_amount: Usd, paid_at: Timestamp },
}

/// Serialises a tenant's reservations, across replicas.
const LOCK: &str = "insert into spending values ($1, '', 0, 0, 0, 0) on conflict (tenant, user_id, starts_at, ends_at) do update set spent = 0";
/// The holds whose calls have been charged, or whose threads have no call in flight. One statement,
/// so that a charge and its thread's status are seen together.
const FINISHED: &str = "select h.id, h.user_id, h.amount, c.at, cast(c.usd as text) from holds h
    left join costs c on c.hold = h.id
    where h.tenant = $1 and (c.hold is not null or not exists (
        select 1 from threads t where t.key = h.thread and t.status in ('running', 'queued')))";
const SETTLE: &str = "update spending set spent = spent + $4 where tenant = $1 and user_id in ('', $2) and starts_at <= $3 and $3 < ends_at";
const RELEASE: &str = "delete from holds where tenant = $1 and id = $2";
const TOTAL: &str = "update spending set raised_to = coalesce($5, raised_to)
    where tenant = $1 and user_id = $2 and starts_at = $3 and ends_at = $4 returning spent, raised_to";
/// For a period's first reservation: what the ledger has, less the holds that are still to be settled.
const LEDGER: &str = "select cast(coalesce(usd, reserved_usd) as text), count(*) from costs c
    where tenant = $1 and ($2 = '' or user_id = $2) and at >= $3 and at < $4
    and not exists (select 1 from holds h where h.tenant = $1 and h.id = c.hold) group by 1";
const OPEN: &str = "insert into spending values ($1, $2, $3, $4, $6, coalesce($5, 0))";
const RESERVED: &str =
    "select cast(coalesce(sum(amount), 0) as bigint) from holds where tenant = $1 and ($2 = '' or user_id = $2)";
const HOLD: &str = "insert into holds select $1, $2, key, $4, $5 from threads where tenant = $1 and name = $3";

type FinishedRow = (Uuid, String, i64, Option<i64>, Option<String>);

impl Store {
    /// Counts up to `max_amount` as spent, as far as every account has room, and returns the amount counted.
    pub async fn prepay(
        &self,
        tenant: &str,
        user_id: &str,
        accounts: &[Account],
        max_amount: Usd,
        paid_at: Timestamp,
    ) -> Result<Usd, StoreError> {
        let balances =
            self.debit_accounts(tenant, accounts, Debit::Prepayment { user_id, max_amount, paid_at }).await?;
        Ok(limit_to_balances(max_amount, &balances))
    }

    /// Replaces `prepaid` with `cost` in the periods that contain `paid_at`.
    pub async fn correct_prepayment(
        &self,
        tenant: &str,
        user_id: &str,
        prepaid: Usd,
        cost: Usd,
        paid_at: Timestamp,
    ) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            sqlx::query(LOCK).bind(tenant).execute(&mut *transaction).await?;
            let settle = sqlx::query(SETTLE).bind(tenant).bind(user_id).bind(paid_at.as_microsecond());
            settle.bind(cost.nanos() - prepaid.nanos()).execute(&mut *transaction).await?;
            transaction.commit().await
        })?)
    }

    pub async fn release(&self, tenant: &str, hold: Uuid) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            sqlx::query(RELEASE).bind(tenant).bind(hold).execute(writing).await.map(drop)
        })?)
    }

    /// The accounts' balances before the hold, which is made only if it fits in all of them.
    pub async fn reserve(
        &self,
        tenant: &str,
        accounts: &[Account],
        hold: Option<&Hold<'_>>,
    ) -> Result<Vec<Balance>, StoreError> {
        self.debit_accounts(tenant, accounts, Debit::Hold(hold)).await
    }

    async fn debit_accounts(
        &self,
        tenant: &str,
        accounts: &[Account],
        debit: Debit<'_>,
    ) -> Result<Vec<Balance>, StoreError> {
        let hold = if let Debit::Hold(hold) = debit { hold } else { None };
        let nanos = |usd: Option<String>| usd.and_then(|usd| usd.parse().ok()).map(Usd::nanos);
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            sqlx::query(LOCK).bind(tenant).execute(&mut *transaction).await?;
            let finished: Vec<FinishedRow> = sqlx::query_as(FINISHED).bind(tenant).fetch_all(&mut *transaction).await?;
            for (id, user_id, amount, at, usd) in finished {
                if let Some(at) = at {
                    sqlx::query(SETTLE)
                        .bind(tenant)
                        .bind(user_id)
                        .bind(at)
                        .bind(nanos(usd).unwrap_or(amount))
                        .execute(&mut *transaction)
                        .await?;
                }
                sqlx::query(RELEASE).bind(tenant).bind(id).execute(&mut *transaction).await?;
            }
            sqlx::query(RELEASE).bind(tenant).bind(hold.map(|hold| hold.id)).execute(&mut *transaction).await?;

            let mut balances = Vec::new();
            for Account { user_id, start, end, limit, raise_to } in accounts {
                let (start, end, raise_to) = (start.as_microsecond(), end.as_microsecond(), raise_to.map(Usd::nanos));
                let total = sqlx::query_as(TOTAL).bind(tenant).bind(user_id).bind(start).bind(end).bind(raise_to);
                let (spent, raised_to): (i64, i64) = match total.fetch_optional(&mut *transaction).await? {
                    Some(total) => total,
                    None => {
                        let ledger = sqlx::query_as::<_, (Option<String>, i64)>(LEDGER)
                            .bind(tenant)
                            .bind(user_id)
                            .bind(start)
                            .bind(end);
                        let amounts = ledger.fetch_all(&mut *transaction).await?.into_iter();
                        let spent = amounts.fold(0_i64, |sum, (usd, calls)| {
                            sum.saturating_add(nanos(usd).unwrap_or(0).saturating_mul(calls))
                        });
                        // A mere lookup must not store the id of a user who has been erased.
                        if !matches!(debit, Debit::Hold(None)) || raise_to.is_some() || spent > 0 {
                            let open = sqlx::query(OPEN).bind(tenant).bind(user_id).bind(start).bind(end);
                            open.bind(raise_to).bind(spent).execute(&mut *transaction).await?;
                        }
                        (spent, raise_to.unwrap_or(0))
                    }
                };
                let reserved =
                    sqlx::query_scalar(RESERVED).bind(tenant).bind(user_id).fetch_one(&mut *transaction).await?;
                balances.push(Balance {
                    limit: Usd::from_nanos(raised_to).max(*limit),
                    spent: Usd::from_nanos(spent),
                    reserved: Usd::from_nanos(reserved),
                });
            }

            if let Some(Hold { id, thread, user_id, amount }) =
                hold.filter(|hold| balances.iter().all(|balance| balance.admits(hold.amount)))
            {
                sqlx::query(HOLD)
                    .bind(tenant)
                    .bind(id)
                    .bind(&*thread.id)
                    .bind(user_id)
                    .bind(amount.nanos())
                    .execute(&mut *transaction)
                    .await?;
            }
            if let Debit::Prepayment { user_id, max_amount, paid_at } = debit {
                let settle = sqlx::query(SETTLE).bind(tenant).bind(user_id).bind(paid_at.as_microsecond());
                settle.bind(limit_to_balances(max_amount, &balances).nanos()).execute(&mut *transaction).await?;
            }
            transaction.commit().await.map(|()| balances)
        })?)
    }
}

/// Returns the part of `amount` that fits in every balance.
fn limit_to_balances(amount: Usd, balances: &[Balance]) -> Usd {
    let remainders = balances.iter().map(|balance| balance.limit.nanos() - (balance.spent + balance.reserved).nanos());
    Usd::from_nanos(remainders.fold(amount.nanos(), i64::min))
}

impl Balance {
    pub fn admits(&self, amount: Usd) -> bool {
        self.spent + self.reserved + amount <= self.limit
    }
}
