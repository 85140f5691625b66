//! The routes under `/v1/knowledge`, and `/v1/retrieval`.

use axum::extract::State;
use axum::response::NoContent;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::Shared;
use super::answer::{Answer, Shaped};
use super::extract::{Body, Limit, PathId, Query};
use crate::access::Caller;
use crate::retrieval::{SearchRequest, Upload};
use crate::service::view::{Page, records, shapes};

pub async fn collections(State(api): State<Shared>, caller: Caller) -> Answer<Shaped<Page<records::Collection>>> {
    Ok(Shaped::of(api.service.collections(&caller).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// The `next` of the page before.
    after: Option<Uuid>,
    limit: Option<Limit>,
}

pub async fn list(
    State(api): State<Shared>,
    caller: Caller,
    PathId(collection): PathId,
    Query(query): Query<ListQuery>,
) -> Answer<Shaped<Page<shapes::Document>>> {
    Ok(Shaped::of(api.service.documents(&caller, &collection, query.after, Limit::or(query.limit, 100)).await?))
}

pub async fn add(
    State(api): State<Shared>,
    caller: Caller,
    PathId(collection): PathId,
    upload: Upload,
) -> Answer<Shaped<shapes::UploadedDocument>> {
    Ok(Shaped::of(api.service.add_document(&caller, &collection, upload).await?))
}

pub async fn read(
    State(api): State<Shared>,
    caller: Caller,
    PathId((collection, id)): PathId<(String, String)>,
) -> Answer<Shaped<shapes::DocumentWithContent>> {
    Ok(Shaped::of(api.service.document(&caller, &collection, &id).await?))
}

pub async fn delete(
    State(api): State<Shared>,
    caller: Caller,
    PathId((collection, id)): PathId<(String, String)>,
) -> Answer<NoContent> {
    api.service.delete_document(&caller, &collection, &id).await?;
    Ok(NoContent)
}

pub async fn search(
    State(api): State<Shared>,
    caller: Caller,
    PathId(collection): PathId,
    Body(request): Body<SearchRequest>,
) -> Answer<Shaped<Page<shapes::Passage>>> {
    Ok(Shaped::of(api.service.search(&caller, &collection, request, true).await?))
}

pub async fn report(State(api): State<Shared>, caller: Caller) -> Answer<Shaped<shapes::RetrievalReport>> {
    Ok(Shaped::of(api.service.retrieval_report(&caller).await?))
}
