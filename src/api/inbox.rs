//! `/v1/interrupts` and `/v1/decisions`.

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::Shared;
use super::answer::{Answer, Csv, Either, Shaped};
use super::extract::{Format, Limit, Query, days};
use crate::access::Caller;
use crate::journal::InterruptKind;
use crate::service::view::{Page, shapes};
use crate::store::{DecisionFilter, InboxFilter};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InboxQuery {
    workflow: Option<String>,
    user_id: Option<String>,
    thread_id: Option<String>,
    kind: Option<InterruptKind>,
    /// Only those that name this role.
    role: Option<String>,
    /// The `next` of the page before.
    after: Option<Uuid>,
    limit: Option<Limit>,
}

impl InboxQuery {
    pub fn filter(&self) -> InboxFilter<'_> {
        InboxFilter {
            workflow: self.workflow.as_deref(),
            user_id: self.user_id.as_deref(),
            thread_id: self.thread_id.as_deref(),
            kind: self.kind,
            role: self.role.as_deref(),
            after: self.after,
            allowed_workflows: None,
        }
    }
}

pub async fn interrupts(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<InboxQuery>,
) -> Answer<Shaped<Page<shapes::OpenInterrupt>>> {
    Ok(Shaped::of(api.service.inbox(&caller, query.filter(), Limit::or(query.limit, 100)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionsQuery {
    workflow: Option<String>,
    thread_id: Option<String>,
    /// Who decided.
    by: Option<String>,
    /// The first day, in UTC.
    #[schemars(with = "Option<shapes::Day>")]
    from: Option<Date>,
    /// The last day.
    #[schemars(with = "Option<shapes::Day>")]
    to: Option<Date>,
    format: Option<Format>,
    /// The `next` of the page before.
    after: Option<Uuid>,
    limit: Option<Limit>,
}

impl DecisionsQuery {
    pub fn filter(self) -> DecisionFilter {
        let [from, until] = days(self.from, self.to);
        DecisionFilter {
            workflow: self.workflow,
            thread_id: self.thread_id,
            by: self.by,
            from,
            until,
            before: self.after,
        }
    }
}

pub async fn decisions(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<DecisionsQuery>,
    headers: HeaderMap,
) -> Answer<Either<Shaped<Page<shapes::DecidedInterrupt>>, Csv>> {
    let limit = Limit::or(query.limit, 100);
    Ok(if Format::is_csv(query.format, &headers) {
        let rows = api.service.decisions_csv(&caller, query.filter()).await?;
        Either::Second(Csv("decisions", Body::from_stream(rows)))
    } else {
        Either::First(Shaped::of(api.service.decisions(&caller, query.filter(), limit).await?))
    })
}
