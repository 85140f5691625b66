//! Threads, their states and their histories.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Deserialize;
use uuid::Uuid;

use super::documents::{self, ThreadStatus, checkpoint_mark};
use super::refusals::{EDITED_STATE, unsupported};
use super::request::{is_given, user_id};
use super::{Answer, body};
use crate::access::Caller;
use crate::api::extract::{Body, Limit, PathId};
use crate::api::{Api, Problem, Shared};
use crate::service::{EntryOrder, Error, Mark, Search};
use crate::value::{Json, JsonMap, aside};

const NO_TTL: &str = "threads are kept for as long as `retention` says in heddle.yaml";
const MOST_SKIPPED: usize = 100_000;
const MOST_IDS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Creation {
    thread_id: Option<String>,
    metadata: Option<JsonMap>,
    if_exists: Option<IfExists>,
    supersteps: Json,
    ttl: Json,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum IfExists {
    Raise,
    DoNothing,
}

/// Takes out the two keys that stand for the thread's workflow, and are not stored.
fn take_workflow(metadata: &mut JsonMap) -> Result<Option<String>, Problem> {
    let given = ["graph_id", "assistant_id"].map(|key| metadata.shift_remove(key).filter(|name| !name.is_null()));
    match given {
        [None, None] => Ok(None),
        [Some(Json::String(name)), None] | [None, Some(Json::String(name))] => Ok(Some(name)),
        [Some(Json::String(name)), Some(same)] if same == name => Ok(Some(name)),
        _ => Err(Error::invalid("invalid_request", "metadata", "`graph_id` and `assistant_id` must name one workflow")
            .into()),
    }
}

fn refuse_given<const N: usize>(options: [(&str, &Json, &str); N]) -> Result<(), Problem> {
    let given = options.into_iter().find(|(_, value, _)| is_given(value));
    given.map_or(Ok(()), |(field, _, reason)| Err(unsupported(field, reason)))
}

pub async fn create(
    State(api): State<Shared>,
    caller: Caller,
    headers: HeaderMap,
    Body(body): Body<Creation>,
) -> Answer {
    refuse_given([("supersteps", &body.supersteps, EDITED_STATE), ("ttl", &body.ttl, NO_TTL)])?;
    let (id, mut metadata) =
        (body.thread_id.unwrap_or_else(|| Uuid::now_v7().to_string()), body.metadata.unwrap_or_default());
    let (workflow, may_exist) = (take_workflow(&mut metadata)?, body.if_exists == Some(IfExists::DoNothing));
    let listing =
        api.service.thread(&caller, &id)?.open(workflow.as_deref(), user_id(&headers)?, metadata, may_exist).await?;
    Ok(axum::Json(documents::thread(listing)).into_response())
}

pub async fn read(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    Ok(axum::Json(documents::thread(api.service.thread(&caller, &id)?.listing().await?)).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Update {
    metadata: Option<JsonMap>,
    ttl: Json,
}

pub async fn update(State(api): State<Shared>, caller: Caller, PathId(id): PathId, Body(body): Body<Update>) -> Answer {
    refuse_given([("ttl", &body.ttl, NO_TTL)])?;
    let mut metadata = body.metadata.unwrap_or_default();
    // Clients send back the metadata that they have read, these keys included.
    take_workflow(&mut metadata)?;
    Ok(axum::Json(documents::thread(api.service.thread(&caller, &id)?.label(&metadata).await?)).into_response())
}

pub async fn delete(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    api.service.thread(&caller, &id)?.delete().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SearchBody {
    metadata: Option<JsonMap>,
    ids: Option<Vec<String>>,
    status: Option<ThreadStatus>,
    limit: Option<Limit>,
    offset: Option<usize>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
    values: Json,
    extract: Json,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SortBy {
    CreatedAt,
    #[serde(alias = "state_updated_at")]
    UpdatedAt,
    ThreadId,
    Status,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum SortOrder {
    Asc,
    Desc,
}

pub async fn search(
    State(api): State<Shared>,
    caller: Caller,
    headers: HeaderMap,
    Body(body): Body<SearchBody>,
) -> Answer {
    const NOT_INDEXED: &str = "states are not searched; put what you look for in the thread's metadata";
    refuse_given([("values", &body.values, NOT_INDEXED), ("extract", &body.extract, NOT_INDEXED)])?;
    let (mut metadata, offset) = (body.metadata.unwrap_or_default(), body.offset.unwrap_or(0));
    for (field, size, most) in
        [("offset", offset, MOST_SKIPPED), ("ids", body.ids.as_ref().map_or(0, Vec::len), MOST_IDS)]
    {
        if size > most {
            return Err(Error::invalid("invalid_request", field, format!("`{field}` goes up to {most}")).into());
        }
    }
    let workflow = take_workflow(&mut metadata)?;
    let search = Search {
        ids: body.ids.as_deref().filter(|ids| !ids.is_empty()),
        workflow: workflow.as_deref(),
        user_id: user_id(&headers)?,
        statuses: body.status.map_or(&[], ThreadStatus::statuses),
        metadata: &metadata,
        order: match body.sort_by {
            None | Some(SortBy::CreatedAt) => EntryOrder::Created,
            Some(SortBy::UpdatedAt) => EntryOrder::Updated,
            Some(SortBy::ThreadId) => EntryOrder::Name,
            Some(SortBy::Status) => EntryOrder::Status,
        },
        is_descending: body.sort_order != Some(SortOrder::Asc),
        offset,
        limit: Limit::or(body.limit, 10),
    };
    let found = api.service.search_threads(&caller, search).await?.into_iter();
    let threads = found.map(|listing| documents::selected(documents::thread(listing), &body.select));
    // Each holds a whole state, so a page can be large.
    Ok(aside(|| axum::Json(threads.collect::<Json>()).into_response()))
}

pub async fn state(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    state_of(&api, &caller, &id, None).await
}

pub async fn state_at(
    State(api): State<Shared>,
    caller: Caller,
    PathId((id, checkpoint)): PathId<(String, String)>,
) -> Answer {
    state_of(&api, &caller, &id, checkpoint_mark(&checkpoint.into())?).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Past {
    checkpoint: Json,
    before: Json,
    metadata: Json,
    limit: Option<Limit>,
}

pub async fn state_at_checkpoint(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Body(body): Body<Past>,
) -> Answer {
    state_of(&api, &caller, &id, checkpoint_mark(&body.checkpoint)?).await
}

async fn state_of(api: &Api, caller: &Caller, id: &str, mark: Option<Mark>) -> Answer {
    let thread = api.service.thread(caller, id)?;
    let found = match mark {
        None => thread.latest_scene().await?.map(|scene| (scene, None)),
        Some(_) => thread.past_scenes(mark, 1).await?.next(),
    };
    Ok(match found {
        Some((scene, parent)) => axum::Json(documents::state(id, &scene, parent)).into_response(),
        None => axum::Json(documents::blank_state()).into_response(),
    })
}

pub async fn history(State(api): State<Shared>, caller: Caller, PathId(id): PathId, Body(body): Body<Past>) -> Answer {
    refuse_given([("metadata", &body.metadata, "a history is not filtered")])?;
    if body.checkpoint["checkpoint_ns"].as_str().is_some_and(|namespace| !namespace.is_empty()) {
        return Err(unsupported("checkpoint.checkpoint_ns", "a child workflow has no history of its own"));
    }
    let (thread, limit) = (api.service.thread(&caller, &id)?, Limit::or(body.limit, 10));
    let before = checkpoint_mark(&body.before)?;
    let (newest, skipped) = (before.or(checkpoint_mark(&body.checkpoint)?), usize::from(before.is_some()));
    let scenes = thread.past_scenes(newest, skipped + limit).await?.skip(skipped);
    Ok(body::list(scenes.map(move |(scene, parent)| serde_json::to_vec(&documents::state(&id, &scene, parent)))))
}
