//! Each workflow as a tool of an MCP server, at `/mcp`. It stores no sessions, so any replica answers any request.
//! Its caller may be a model, so nothing here decides an interrupt or shows one.

mod answer;
mod cancel;
mod handler;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use uuid::Uuid;

use crate::access::Caller;
use crate::api::extract::{self, Query, Wait};
use crate::api::{Problem, Shared};
use cancel::{Calls, Envelope, SESSION};
use handler::Handler;

/// Within the minute after which many clients give up on a call.
const WAIT: Duration = Duration::from_secs(30);

pub fn routes() -> Router<Shared> {
    Router::new().route("/mcp", post(serve).route_layer(Extension(Calls::default())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    wait: Option<Wait>,
}

async fn serve(
    State(api): State<Shared>,
    caller: Caller,
    Extension(calls): Extension<Calls>,
    Query(options): Query<Options>,
    request: Request,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let body = extract::read(Request::from_parts(parts.clone(), body), &api).await?;
    // Whatever is wrong with a message, the library says so.
    let envelope: Envelope = serde_json::from_slice(&body).unwrap_or_default();
    let session = calls.session(&caller, &parts.headers);
    if let Some(start) = envelope.cancelled_request().and_then(|request| session.as_ref()?.take(request)) {
        start.cancel(&api.service, &caller).await?;
    }
    // The body is within the server's limit, and `Caller` has checked Host and Origin where they matter.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_keep_alive(Some(api.heartbeat))
        .with_max_request_body_bytes(usize::MAX)
        .disable_allowed_hosts();
    let (wait, trace) = (options.wait.map_or(WAIT, |wait| wait.0), extract::trace(&parts.headers));
    let idempotency_key = super::idempotency_key(&parts.headers)?.map(Into::into);
    let handler = Handler { api, caller, wait, trace, idempotency_key, session };
    let server = StreamableHttpService::new(move || Ok(handler.clone()), Arc::<NeverSessionManager>::default(), config);
    // The SDK would round long numbers in a workflow's input.
    let body = crate::value::number::quote_inexact(&body).into_owned();
    let mut response = server.handle(Request::from_parts(parts, Body::from(body))).await.map(Body::new);
    if envelope.opens_session() {
        response.headers_mut().insert(SESSION, Uuid::new_v4().to_string().try_into().expect("a UUID is ASCII"));
    }
    Ok(response)
}
