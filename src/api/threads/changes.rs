//! The routes that answer with a run's status.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::access::Caller;
use crate::api::answer::{Answer, Either};
use crate::api::extract::{Body, Fields, PathId, Query, Wait, accepts, text_header, trace};
use crate::api::openapi::{Input, Operation, Output};
use crate::api::sse::EventStream;
use crate::api::{Api, Problem, Shared, inputs};
use crate::journal::Trace;
use crate::service::view::StatusDocument;
use crate::service::{Change, ForkRequest, ResumeRequest, RunRequest};

const KEY: &str = "Idempotency-Key";

type Changed = Answer<Either<Progress, EventStream>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeQuery {
    wait: Option<Wait>,
    fields: Option<Fields>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    run_id: Option<Uuid>,
    wait: Option<Wait>,
    fields: Option<Fields>,
}

pub struct ChangeHeaders {
    key: Option<String>,
    trace: Option<Trace>,
    wants_stream: bool,
}

impl FromRequestParts<Shared> for ChangeHeaders {
    type Rejection = Problem;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &Shared) -> Answer<Self> {
        let key = text_header(headers, KEY)?.map(Into::into);
        Ok(Self { key, trace: trace(headers), wants_stream: accepts(headers, "text/event-stream") })
    }
}

impl Input for ChangeHeaders {
    fn describe(operation: &mut Operation) {
        let key = "The same key and body again give the same run's status, and change nothing.";
        operation.parameter("header", KEY, false, inputs::id(key));
        let trace = "A W3C trace context, which a new run joins.";
        operation.parameter("header", "traceparent", false, json!({ "description": trace, "type": "string" }));
    }
}

/// A run's status, with 202 unless it is all that the caller asked to wait for.
pub struct Progress {
    is_awaited: bool,
    status: StatusDocument,
}

impl IntoResponse for Progress {
    fn into_response(self) -> Response {
        (if self.is_awaited { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(self.status)).into_response()
    }
}

impl Output for Progress {
    fn describe(operation: &mut Operation) {
        let meanings = [
            (StatusCode::OK, "The run's status. With `wait`, it has paused or ended."),
            (StatusCode::ACCEPTED, "The run's status. It was not waited for, or `wait` was over first."),
        ];
        for (status, meaning) in meanings {
            operation.answers_json::<StatusDocument>(status);
            operation.response(status)["description"] = meaning.into();
        }
    }
}

pub async fn run(
    State(api): State<Shared>,
    caller: Caller,
    id: PathId,
    query: Query<ChangeQuery>,
    headers: ChangeHeaders,
    body: Body<RunRequest>,
) -> Changed {
    change(&api, &caller, &id, Change::Run(body.0), query.0, headers).await
}

pub async fn resume(
    State(api): State<Shared>,
    caller: Caller,
    id: PathId,
    query: Query<ChangeQuery>,
    headers: ChangeHeaders,
    body: Body<ResumeRequest>,
) -> Changed {
    change(&api, &caller, &id, Change::Resume(body.0), query.0, headers).await
}

pub async fn fork(
    State(api): State<Shared>,
    caller: Caller,
    id: PathId,
    query: Query<ChangeQuery>,
    headers: ChangeHeaders,
    body: Body<ForkRequest>,
) -> Changed {
    change(&api, &caller, &id, Change::Fork(body.0), query.0, headers).await
}

pub async fn retry(
    State(api): State<Shared>,
    caller: Caller,
    id: PathId,
    query: Query<ChangeQuery>,
    headers: ChangeHeaders,
) -> Changed {
    change(&api, &caller, &id, Change::Retry, query.0, headers).await
}

async fn change(
    api: &Api,
    caller: &Caller,
    PathId(id): &PathId,
    change: Change,
    ChangeQuery { wait, fields }: ChangeQuery,
    ChangeHeaders { key, trace, wants_stream }: ChangeHeaders,
) -> Changed {
    let (thread, key) = (api.service.thread(caller, id)?.within(trace), key.as_deref());
    if wants_stream {
        return Ok(Either::Second(EventStream(thread.change_and_follow(change, key).await?, api.heartbeat)));
    }
    let status = thread.change(change, key, wait.map_or(Duration::ZERO, |wait| wait.0)).await?;
    let is_awaited = wait.is_some() && status.status.is_settled();
    Ok(Either::First(Progress { is_awaited, status: narrowed(status, fields) }))
}

fn narrowed(mut status: StatusDocument, fields: Option<Fields>) -> StatusDocument {
    status.state.iter_mut().for_each(|state| Fields::narrow(&fields, state));
    status
}

pub async fn cancel(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(query): Query<RunQuery>,
) -> Answer<Json<StatusDocument>> {
    let status = api.service.thread(&caller, &id)?.change(Change::Cancel(query.run_id), None, Duration::ZERO).await?;
    Ok(Json(narrowed(status, query.fields)))
}

pub async fn status(
    State(api): State<Shared>,
    caller: Caller,
    PathId(id): PathId,
    Query(RunQuery { run_id, wait, fields }): Query<RunQuery>,
) -> Answer<Progress> {
    let status = api.service.thread(&caller, &id)?.status(run_id, wait.map_or(Duration::ZERO, |wait| wait.0)).await?;
    Ok(Progress { is_awaited: wait.is_none() || status.status.is_settled(), status: narrowed(status, fields) })
}
