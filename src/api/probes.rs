//! `/healthz` and `/readyz`.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::answer::Answer;

#[derive(Serialize, JsonSchema)]
pub struct Probe {
    /// `ok` for health, and `ready` for readiness.
    status: &'static str,
}

pub async fn health() -> Json<Probe> {
    Json(Probe { status: "ok" })
}

pub async fn readiness(State(api): State<Shared>) -> Answer<Json<Probe>> {
    api.service.check_ready().await?;
    Ok(Json(Probe { status: "ready" }))
}
