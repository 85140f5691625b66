//! `/v1/costs` and `/v1/budgets`.

use axum::extract::State;
use axum::http::HeaderMap;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IntoDeserializer;

use super::Shared;
use super::answer::{Answer, Csv, Either, Shaped};
use super::extract::{Format, Limit, Query, days};
use crate::access::Caller;
use crate::service::Cursor;
use crate::service::view::{Page, records, shapes};
use crate::store::{Dimension, LedgerFilter};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CostsQuery {
    /// Any of `workflow`, `node`, `model`, `user`, `tenant` and `day`, with commas between.
    #[serde(default)]
    #[schemars(with = "String", example = &"workflow,day")]
    group_by: GroupBy,
    /// The first day, in UTC.
    #[schemars(with = "Option<shapes::Day>")]
    from: Option<Date>,
    /// The last day.
    #[schemars(with = "Option<shapes::Day>")]
    to: Option<Date>,
    workflow: Option<String>,
    user_id: Option<String>,
    format: Option<Format>,
    /// The `next` of the page before.
    #[schemars(with = "Option<String>")]
    after: Option<Cursor>,
    /// How many items a page holds: 1000 unless given, and up to 100 if the groups begin with `user`.
    limit: Option<Limit>,
}

/// `workflow,day`.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct GroupBy(Vec<Dimension>);

impl TryFrom<String> for GroupBy {
    type Error = serde::de::value::Error;

    fn try_from(names: String) -> Result<Self, Self::Error> {
        let mut dimensions = Vec::new();
        for name in names.split_terminator(',') {
            let dimension = Dimension::deserialize(name.trim().trim_end_matches("_id").into_deserializer())?;
            dimensions.extend(Some(dimension).filter(|new| !dimensions.contains(new)));
        }
        Ok(Self(dimensions))
    }
}

pub async fn costs(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<CostsQuery>,
    headers: HeaderMap,
) -> Answer<Either<Shaped<shapes::CostReport>, Csv>> {
    let [from, until] = days(query.from, query.to);
    let filter = LedgerFilter {
        from,
        until,
        workflow: query.workflow.as_deref(),
        user_id: query.user_id.as_deref(),
        users_from: None,
    };
    let by = &query.group_by.0;
    Ok(if Format::is_csv(query.format, &headers) {
        Either::Second(Csv("costs", api.service.costs_csv(&caller, by, filter).await?.into()))
    } else {
        Either::First(Shaped::of(
            api.service.costs(&caller, by, filter, query.after.as_ref(), Limit::or(query.limit, 1000)).await?,
        ))
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetsQuery {
    /// Adds this user's budgets.
    user_id: Option<String>,
}

pub async fn budgets(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<BudgetsQuery>,
) -> Answer<Shaped<Page<records::Budget>>> {
    Ok(Shaped::of(api.service.budgets(&caller, query.user_id.as_deref()).await?))
}
