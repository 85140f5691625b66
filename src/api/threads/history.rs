//! What a thread has done: its runs, checkpoints, prompts and costs.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use crate::access::Caller;
use crate::api::Shared;
use crate::api::answer::{Answer, Shaped};
use crate::api::extract::{Fields, Limit, PathId, Query};
use crate::engine::Status;
use crate::service::view::{CheckpointDocument, CostsPage, Page, StatusDocument, shapes};
use crate::value::{aside, json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CostsQuery {
    run_id: Option<Uuid>,
    /// The `next` of the page before.
    #[serde(default)]
    after: u64,
    /// How many items a page holds: 1000 unless given.
    limit: Option<Limit>,
}

pub async fn costs(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<CostsQuery>,
) -> Answer<Json<CostsPage>> {
    Ok(Json(api.service.thread(&caller, &id)?.costs(query.run_id, query.after, Limit::or(query.limit, 1000)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunsQuery {
    status: Option<Status>,
    /// The `next` of the page before.
    #[serde(default)]
    after: u64,
    limit: Option<Limit>,
}

pub async fn runs(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<RunsQuery>,
) -> Answer<Json<Page<StatusDocument>>> {
    Ok(Json(api.service.thread(&caller, &id)?.runs(query.status, query.after, Limit::or(query.limit, 100)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointsQuery {
    run_id: Option<Uuid>,
    /// The `next` of the page before.
    #[serde(default)]
    after: u64,
    limit: Option<Limit>,
    fields: Option<Fields>,
}

pub async fn checkpoints(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<CheckpointsQuery>,
) -> Answer<Shaped<Page<CheckpointDocument>>> {
    const PAGE_BYTES: usize = 16 << 20;
    let mut bytes = 0;
    let fits = |state: &mut _| {
        Fields::narrow(&query.fields, state);
        bytes += json::bytes(state).len();
        bytes <= PAGE_BYTES
    };
    let thread = api.service.thread(&caller, &id)?;
    let page = thread.checkpoints(query.run_id, query.after, Limit::or(query.limit, 100), fits).await?;
    // Each item is a whole state, so a page can be large.
    Ok(aside(|| Shaped::of(page)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PromptQuery {
    /// That of the call's `model.started` event.
    seq: u64,
}

pub async fn prompt(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<PromptQuery>,
) -> Answer<Shaped<shapes::Prompt>> {
    Ok(Shaped::of(api.service.thread(&caller, &id)?.prompt(query.seq).await?))
}
