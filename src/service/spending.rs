//! What a tenant has spent, and has left.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::request::check_ids;
use super::view::Page;
use super::view::records::{Budget, CostSum};
use super::{Error, Service, sheet};
use crate::access::{Caller, Right};
use crate::journal::Cost;
use crate::store::{Dimension, LedgerFilter, Sum};
use crate::value::Json;
use crate::value::json::joined;

/// Only the ledger's own rows say what a user spent, so a page of users is kept short.
const ROWS_BY_USER: usize = 100;

/// The key of the last row of a page.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Cursor(Vec<String>);

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let key = hex::decode(text).ok().and_then(|json| serde_json::from_slice::<Vec<String>>(&json).ok());
        key.filter(|key| !key.concat().contains('\0')).map(Self).ok_or("expected the `next` of an earlier page")
    }
}

impl Service {
    /// The tenant's ledger, added up. `after` is the `next` of the page before.
    pub async fn costs(
        &self,
        caller: &Caller,
        by: &[Dimension],
        filter: LedgerFilter<'_>,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Json, Error> {
        let after = after.map(|cursor| &cursor.0);
        let (rows, all, limit) = if by.first() == Some(&Dimension::User) {
            // The first of these users may have no rows left, and the last shows whether there are more.
            let (first, limit) =
                (after.and_then(|key| key.first()).map_or("", String::as_str), limit.min(ROWS_BY_USER));
            let window = LedgerFilter { users_from: Some((first, limit + 2)), ..filter };
            (self.sums(caller, by, window).await?, Some(self.sums(caller, &[], filter).await?), limit)
        } else {
            (self.sums(caller, by, filter).await?, None, limit)
        };
        let mut total = Sum::default();
        all.as_ref().unwrap_or(&rows).values().for_each(|sum| total += *sum);
        let rest: Vec<_> = rows.iter().filter(|(key, _)| Some(*key) > after).collect();
        let page =
            Page::of(&rest, limit, |(key, _)| hex::encode(json!(key).to_string()), |(key, sum)| row(by, key, **sum));
        Ok(joined(json!(page), json!({ "total": row(by, &[], total) })))
    }

    /// All rows.
    pub async fn costs_csv(
        &self,
        caller: &Caller,
        by: &[Dimension],
        filter: LedgerFilter<'_>,
    ) -> Result<Vec<u8>, Error> {
        let head = row(by, &vec![String::new(); by.len()], Sum::default());
        let columns: Vec<_> = head.as_object().into_iter().flat_map(|head| head.keys()).map(String::as_str).collect();
        let rows: Vec<_> = self.sums(caller, by, filter).await?.iter().map(|(key, sum)| row(by, key, *sum)).collect();
        Ok([sheet::header(&columns), sheet::rows(&columns, &rows)].concat())
    }

    async fn sums(
        &self,
        caller: &Caller,
        by: &[Dimension],
        filter: LedgerFilter<'_>,
    ) -> Result<BTreeMap<Vec<String>, Sum>, Error> {
        caller.require(Right::Oversee)?;
        check_ids([("workflow", filter.workflow), ("user_id", filter.user_id)])?;
        Ok(self.runtime.store.sums(&caller.tenant, by, &filter).await?)
    }

    /// The tenant's budgets, and one user's.
    pub async fn budgets(&self, caller: &Caller, user_id: Option<&str>) -> Result<Json, Error> {
        caller.require(Right::Oversee)?;
        check_ids([("user_id", user_id)])?;
        let balances = self.runtime.balances(&caller.tenant, user_id).await?.into_iter();
        let items = balances.map(|(budget, own)| Budget {
            budget,
            max_cost_usd: own.limit,
            spent_usd: own.spent,
            reserved_usd: own.reserved,
        });
        Ok(json!(Page { items: items.collect(), next: None }))
    }
}

fn row(by: &[Dimension], key: &[String], Sum { calls, cached_input_tokens, cost }: Sum) -> Json {
    let Cost { usd, input_tokens, output_tokens, unpriced_calls } = cost;
    let sum = json!(CostSum { usd, calls, unpriced_calls, input_tokens, cached_input_tokens, output_tokens });
    let key = by
        .iter()
        .zip(key)
        .map(|(dimension, value)| (dimension.name(), json!(Some(value).filter(|value| !value.is_empty()))));
    joined(key.collect(), sum)
}
