//! The routes under `/v1/users`.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::response::NoContent;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::answer::{Answer, Either, Shaped};
use super::extract::{Body, Limit, PathId, Query};
use super::openapi::{Input, Operation};
use super::{Problem, Shared};
use crate::access::Caller;
use crate::retrieval::{Note, RecallRequest};
use crate::service::view::{Page, records, shapes};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// The `next` of the page before.
    #[serde(default)]
    after: usize,
    limit: Option<Limit>,
}

pub async fn list(
    State(api): State<Shared>,
    caller: Caller,
    PathId(user): PathId,
    Query(query): Query<ListQuery>,
) -> Answer<Shaped<Page<shapes::ListedMemory>>> {
    Ok(Shaped::of(api.service.memories(&caller, &user, query.after, Limit::or(query.limit, 100)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notes {
    items: Vec<Note>,
}

/// Told apart by hand, as serde would not name the field at fault in an untagged enum.
#[derive(JsonSchema)]
#[schemars(untagged, inline, description = "One memory, or several.")]
pub enum OneOrSeveral {
    One(Box<Note>),
    Several(Notes),
}

impl FromRequest<Shared> for OneOrSeveral {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Shared) -> Answer<Self> {
        let Body::<serde_json::Value>(body) = Body::from_request(request, api).await?;
        Ok(if body.get("items").is_some() { Self::Several(Body::of(body)?.0) } else { Self::One(Body::of(body)?.0) })
    }
}

impl Input for OneOrSeveral {
    fn describe(operation: &mut Operation) {
        Body::<Self>::describe(operation);
    }
}

pub async fn remember(
    State(api): State<Shared>,
    caller: Caller,
    PathId(user): PathId,
    notes: OneOrSeveral,
) -> Answer<Either<Shaped<shapes::Memory>, Shaped<shapes::Memories>>> {
    let store = |notes| api.service.remember(&caller, &user, notes);
    Ok(match notes {
        OneOrSeveral::One(note) => Either::First(Shaped::of(store(vec![*note]).await?.remove(0))),
        OneOrSeveral::Several(notes) => Either::Second(Shaped::of(json!({ "items": store(notes.items).await? }))),
    })
}

pub async fn recall(
    State(api): State<Shared>,
    caller: Caller,
    PathId(user): PathId,
    Body(request): Body<RecallRequest>,
) -> Answer<Shaped<Page<shapes::RecalledMemory>>> {
    Ok(Shaped::of(api.service.recall(&caller, &user, request, true).await?))
}

pub async fn forget(
    State(api): State<Shared>,
    caller: Caller,
    PathId((user, id)): PathId<(String, String)>,
) -> Answer<NoContent> {
    api.service.forget(&caller, &user, Some(&id)).await?;
    Ok(NoContent)
}

/// Takes no filter, and refuses one rather than delete more than was meant.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

pub async fn forget_all(
    State(api): State<Shared>,
    caller: Caller,
    PathId(user): PathId,
    _: Query<NoQuery>,
) -> Answer<NoContent> {
    api.service.forget(&caller, &user, None).await?;
    Ok(NoContent)
}

pub async fn erase(
    State(api): State<Shared>,
    caller: Caller,
    PathId(user): PathId,
    _: Query<NoQuery>,
) -> Answer<Json<records::Erased>> {
    Ok(Json(api.service.erase(&caller, &user).await?))
}
