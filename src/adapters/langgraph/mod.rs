//! LangGraph's API, at `/langgraph`. An assistant is a workflow, and a checkpoint is a run and a number in its journal.

mod assistants;
mod body;
mod cards;
mod documents;
mod frames;
mod input;
mod messages;
mod modes;
mod query;
mod refusals;
mod request;
mod runs;
mod threads;

use axum::body::{Body, to_bytes};
use axum::http::header;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use crate::access::Caller;
use crate::api::{Problem, Shared};

type Answer = Result<Response, Problem>;

pub fn routes() -> Router<Shared> {
    let routes = Router::new()
        .route("/ok", get(async || Json(json!({ "ok": true }))))
        .route("/info", get(async |_: Caller| Json(json!({ "server": "heddle", "flags": { "assistants": true } }))))
        .route("/assistants/search", post(assistants::search))
        .route("/assistants/count", post(assistants::count))
        .route("/assistants/{id}", get(assistants::read))
        .route("/assistants/{id}/schemas", get(assistants::schemas))
        .route("/assistants/{id}/graph", get(assistants::graph))
        .route("/threads", post(threads::create))
        .route("/threads/search", post(threads::search))
        .route("/threads/{thread_id}", get(threads::read).patch(threads::update).delete(threads::delete))
        .route("/threads/{thread_id}/state", get(threads::state))
        .route("/threads/{thread_id}/state/checkpoint", post(threads::state_at_checkpoint))
        .route("/threads/{thread_id}/state/{checkpoint_id}", get(threads::state_at))
        .route("/threads/{thread_id}/history", post(threads::history))
        .route("/threads/{thread_id}/runs", get(runs::list).post(runs::create))
        .route("/threads/{thread_id}/runs/stream", post(runs::stream))
        .route("/threads/{thread_id}/runs/wait", post(runs::wait))
        .route("/threads/{thread_id}/runs/{run_id}", get(runs::read))
        .route("/threads/{thread_id}/runs/{run_id}/stream", get(runs::join_stream))
        .route("/threads/{thread_id}/runs/{run_id}/join", get(runs::join))
        .route("/threads/{thread_id}/runs/{run_id}/cancel", post(runs::cancel))
        .route("/runs", post(runs::create))
        .route("/runs/stream", post(runs::stream))
        .route("/runs/wait", post(runs::wait));
    let routes = refusals::add_to(routes).route_layer(axum::middleware::map_response(with_message));
    Router::new().nest("/langgraph", routes)
}

/// These clients look for an error's cause under `message`.
async fn with_message(response: Response) -> Response {
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != "application/problem+json") {
        return response;
    }
    let (head, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut problem: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    problem["message"] = problem["detail"].clone();
    Response::from_parts(head, Body::from(problem.to_string()))
}
