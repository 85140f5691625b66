//! The routes under `/v1/webhooks`.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::Shared;
use super::answer::{Accepted, Answer, Shaped};
use super::extract::{Limit, PathId, Query};
use crate::access::Caller;
use crate::service::view::Page;
use crate::service::view::records::{Delivery, Webhook};
use crate::store::{DeliveryFilter, DeliveryStatus};

pub async fn list(State(api): State<Shared>, caller: Caller) -> Answer<Json<Page<Webhook>>> {
    Ok(Json(api.service.webhooks(&caller).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveriesQuery {
    webhook: Option<String>,
    thread_id: Option<String>,
    status: Option<DeliveryStatus>,
    /// The `next` of the page before.
    after: Option<Uuid>,
    limit: Option<Limit>,
}

impl DeliveriesQuery {
    pub fn filter(&self) -> DeliveryFilter<'_> {
        DeliveryFilter {
            webhook: self.webhook.as_deref(),
            thread_id: self.thread_id.as_deref(),
            status: self.status,
            id: None,
            before: self.after,
        }
    }
}

pub async fn deliveries(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<DeliveriesQuery>,
) -> Answer<Json<Page<Delivery>>> {
    Ok(Json(api.service.deliveries(&caller, query.filter(), Limit::or(query.limit, 100)).await?))
}

pub async fn resend(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer<Accepted<Delivery>> {
    Ok(Accepted(Shaped::of(api.service.resend(&caller, &id).await?)))
}
