//! The record of decisions, and of what webhooks were sent.

use axum::body::Body;
use axum::response::IntoResponse;
use serde_json::json;

use super::answer::{Answer, redirect};
use super::visit::{Post, Visit};
use crate::api::extract::Format;
use crate::api::inbox::DecisionsQuery;
use crate::api::webhooks::DeliveriesQuery;
use crate::value::json::joined;

pub async fn decisions(visit: Visit) -> Answer {
    let page = visit.service().decisions(&visit.caller, visit.query.read::<DecisionsQuery>()?.filter(), 50).await?;
    visit.page("decisions.html", joined(json!(page), json!({ "workflows": visit.workflow_names() }))).await
}

pub async fn decisions_csv(visit: Visit) -> Answer {
    let rows = visit.service().decisions_csv(&visit.caller, visit.query.read::<DecisionsQuery>()?.filter()).await?;
    Ok((Format::csv_headers("decisions"), Body::from_stream(rows)).into_response())
}

pub async fn webhooks(visit: Visit) -> Answer {
    let page = visit.service().deliveries(&visit.caller, visit.query.read::<DeliveriesQuery>()?.filter(), 50).await?;
    visit
        .page(
            "webhooks.html",
            joined(json!(page), json!({ "webhooks": visit.service().webhooks(&visit.caller).await?.items })),
        )
        .await
}

pub async fn resend(Post(visit, fields): Post) -> Answer {
    let delivery = visit.service().resend(&visit.caller, fields.text("id")).await?;
    Ok(redirect(
        "/console/webhooks",
        &[("thread_id", delivery["thread_id"].as_str().unwrap_or_default()), ("exact", "1")],
    ))
}
