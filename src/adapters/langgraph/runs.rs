//! Runs. One that is resumed keeps its id, as it does under `/v1`.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use uuid::Uuid;

use super::documents::{self, RunStatus};
use super::frames::Frames;
use super::modes::Modes;
use super::query::Parameters;
use super::refusals::unsupported;
use super::request::{NO_ROLLBACK, RunBody};
use super::{Answer, body};
use crate::access::Caller;
use crate::adapters::new_thread_id;
use crate::api::extract::{Body, Limit, PathId, Query, text_header, trace};
use crate::api::{Problem, Shared};
use crate::runtime;
use crate::service::{Change, Error, Turn};

/// A run that takes no longer than this is answered in one piece.
const BRIEF: Duration = Duration::from_millis(500);

/// The thread in the path, if the route names one.
pub struct Target(Option<String>);

impl FromRequestParts<Shared> for Target {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        Ok(Self(PathId::<Vec<String>>::from_request_parts(parts, api).await?.0.pop()))
    }
}

impl Target {
    fn id(self, caller: &Caller, turn: &Turn) -> String {
        self.0.unwrap_or_else(|| new_thread_id(caller, turn.idempotency_key.as_deref()))
    }
}

/// The thread and the run in the path.
pub struct RunPath(String, Uuid);

impl FromRequestParts<Shared> for RunPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        let PathId((thread, run)) = PathId::<(String, String)>::from_request_parts(parts, api).await?;
        Ok(Self(thread, run.parse().map_err(|_| Error::from(runtime::Error::UnknownRun))?))
    }
}

/// Where the run is, and where to come back to. Clients put their base URL before both.
fn locations(thread_id: &str, run: Uuid, rejoin: &str) -> [(HeaderName, String); 2] {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let run = format!("/threads/{}/runs/{run}", utf8_percent_encode(thread_id, ESCAPED));
    [(header::LOCATION, format!("{run}/{rejoin}")), (header::CONTENT_LOCATION, run)]
}

pub async fn create(
    State(api): State<Shared>,
    caller: Caller,
    target: Target,
    headers: HeaderMap,
    Body(run): Body<RunBody>,
) -> Answer {
    let turn = run.into_turn(&api.service, &headers, target.0.is_some(), false)?;
    let id = target.id(&caller, &turn);
    let thread = api.service.thread(&caller, &id)?.within(trace(&headers));
    let (scene, _) = thread.take_turn(turn, Duration::ZERO).await?;
    let [_, location] = locations(&id, scene.run, "");
    Ok(([location], Json(documents::run(&id, &scene))).into_response())
}

pub async fn wait(
    State(api): State<Shared>,
    caller: Caller,
    target: Target,
    headers: HeaderMap,
    Body(run): Body<RunBody>,
) -> Answer {
    let turn = run.into_turn(&api.service, &headers, target.0.is_some(), true)?;
    let id = target.id(&caller, &turn);
    let (scene, wait) = api.service.thread(&caller, &id)?.within(trace(&headers)).take_turn(turn, BRIEF).await?;
    Ok((locations(&id, scene.run, "join"), body::outcome(&scene, wait, api.heartbeat)).into_response())
}

pub async fn stream(
    State(api): State<Shared>,
    caller: Caller,
    target: Target,
    headers: HeaderMap,
    Body(run): Body<RunBody>,
) -> Answer {
    let modes = run.parse_modes()?;
    let turn = run.into_turn(&api.service, &headers, target.0.is_some(), true)?;
    let id = target.id(&caller, &turn);
    let progress = api.service.thread(&caller, &id)?.within(trace(&headers)).take_turn_and_follow(turn).await?;
    let locations = locations(&id, progress.run, &format!("stream?{}", modes.query()));
    let frames = Frames::opening(modes, &progress);
    Ok((locations, body::events(progress, frames, api.heartbeat)).into_response())
}

pub async fn join(State(api): State<Shared>, caller: Caller, RunPath(id, run): RunPath, query: Parameters) -> Answer {
    let (scene, wait) =
        api.service.thread(&caller, &id)?.await_run(run, query.flag("cancel_on_disconnect"), BRIEF).await?;
    Ok((locations(&id, run, "join"), body::outcome(&scene, wait, api.heartbeat)).into_response())
}

pub async fn join_stream(
    State(api): State<Shared>,
    caller: Caller,
    RunPath(id, run): RunPath,
    query: Parameters,
    headers: HeaderMap,
) -> Answer {
    let subgraphs = query.flag("stream_subgraphs");
    let modes = match query.list("stream_mode") {
        Some(names) => Modes::parse(&names, subgraphs)?,
        None => Modes::parse(&Modes::SUPPORTED, subgraphs)?,
    };
    // The hooks send -1 for the start.
    let last = text_header(&headers, "Last-Event-ID")?.filter(|id| !matches!(*id, "" | "-1"));
    let had = last.map(str::parse).transpose().map_err(|_| {
        let detail = "`Last-Event-ID` must be the id of one of the stream's events, or -1";
        Problem::new(StatusCode::BAD_REQUEST, "invalid_header", detail).at("Last-Event-ID")
    })?;
    let progress = api.service.thread(&caller, &id)?.rejoin(run, query.flag("cancel_on_disconnect")).await?;
    let frames = Frames::rejoining(modes, &progress, had);
    let locations = locations(&id, run, &format!("stream?{}", modes.query()));
    Ok((locations, body::events(progress, frames, api.heartbeat)).into_response())
}

pub async fn read(State(api): State<Shared>, caller: Caller, RunPath(id, run): RunPath) -> Answer {
    Ok(Json(documents::run(&id, &api.service.thread(&caller, &id)?.scene(run).await?)).into_response())
}

#[derive(Deserialize)]
pub struct ListQuery {
    status: Option<RunStatus>,
    limit: Option<Limit>,
    #[serde(default)]
    offset: usize,
}

pub async fn list(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<ListQuery>,
    parameters: Parameters,
) -> Answer {
    let (scenes, select) = (api.service.thread(&caller, &id)?.run_scenes().await?, parameters.list("select"));
    let wanted = scenes.iter().filter(|scene| query.status.is_none_or(|status| status == scene.status.into()));
    let page = wanted.skip(query.offset).take(Limit::or(query.limit, 10));
    Ok(Json(page.map(|scene| documents::selected(documents::run(&id, scene), &select)).collect::<Vec<_>>())
        .into_response())
}

/// A cancellation is complete when it is answered, so there is never anything to wait for.
pub async fn cancel(State(api): State<Shared>, caller: Caller, RunPath(id, run): RunPath, query: Parameters) -> Answer {
    if query.has("action", "rollback") {
        return Err(unsupported("action", NO_ROLLBACK));
    }
    api.service.thread(&caller, &id)?.change(Change::Cancel(Some(run)), None, Duration::ZERO).await?;
    Ok(if query.flag("wait") { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED }.into_response())
}
