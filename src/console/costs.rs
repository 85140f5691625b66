//! What has been spent, against the budgets.

use axum::response::IntoResponse;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use serde_json::json;

use super::answer::Answer;
use super::visit::Visit;
use crate::api::extract::{Format, days};
use crate::store::{Dimension, LedgerFilter};
use crate::value::Json;
use crate::value::json::items;

#[derive(Deserialize)]
struct CostsQuery {
    days: Option<u8>,
    workflow: Option<String>,
    user_id: Option<String>,
}

impl CostsQuery {
    /// Up to today, in UTC.
    fn days(&self) -> Vec<Date> {
        let today = jiff::tz::Offset::UTC.to_datetime(Timestamp::now()).date();
        (0..i64::from(self.days.unwrap_or(30).max(1))).rev().map(|ago| today - ago.days()).collect()
    }

    fn filter(&self) -> LedgerFilter<'_> {
        let [from, until] = days(self.days().first().copied(), None);
        LedgerFilter {
            from,
            until,
            workflow: self.workflow.as_deref(),
            user_id: self.user_id.as_deref(),
            users_from: None,
        }
    }
}

pub async fn page(visit: Visit) -> Answer {
    let query: CostsQuery = visit.query.read()?;
    let by =
        async |dimension| visit.service().costs(&visit.caller, &[dimension], query.filter(), None, usize::MAX).await;
    let (daily, workflows, models) =
        tokio::try_join!(by(Dimension::Day), by(Dimension::Workflow), by(Dimension::Model))?;
    let spent = |day: Date| {
        items(&daily["items"])
            .iter()
            .find(|row| row["day"] == day.to_string())
            .cloned()
            .unwrap_or(json!({ "day": day, "usd": "0", "calls": 0 }))
    };
    let content = json!({
        "total": daily["total"], "days": query.days().into_iter().map(spent).collect::<Json>(),
        "by_workflow": dearest_first(&workflows), "by_model": dearest_first(&models), "workflows": visit.workflow_names(),
        "budgets": visit.service().budgets(&visit.caller, query.user_id.as_deref()).await?["items"],
    });
    visit.page("costs.html", content).await
}

fn dearest_first(page: &Json) -> Vec<&Json> {
    let mut rows: Vec<_> = items(&page["items"]).iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(crate::value::Usd::deserialize(&row["usd"]).ok()));
    rows
}

pub async fn csv(visit: Visit) -> Answer {
    let by = [Dimension::Day, Dimension::Workflow, Dimension::Model];
    let report = visit.service().costs_csv(&visit.caller, &by, visit.query.read::<CostsQuery>()?.filter()).await?;
    Ok((Format::csv_headers("costs"), report).into_response())
}
