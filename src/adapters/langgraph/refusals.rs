//! What LangGraph's API has and Heddle does not. Each is a 422, as clients send a POST again after a 501.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{MethodFilter, on};

use crate::access::Caller;
use crate::api::{Problem, Shared};

const ASSISTANTS: &str = "an assistant is a workflow, which is changed in the project's files";
const STORE: &str = "there is no store here; users' memories are at /v1/users/{user_id}/memories";
const CRONS: &str = "there are no crons here; declare `schedules` in heddle.yaml";
const ONE_AT_A_TIME: &str = "threads and runs are made, cancelled and deleted one at a time";
const RUN_STREAMS: &str = "only a run can be streamed, at /threads/{thread_id}/runs/stream";
pub const EDITED_STATE: &str =
    "the state cannot be written, as that could pass a gate or change a call after its review";

pub fn unsupported(field: &str, reason: &str) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "unsupported", format!("`{field}` is not supported: {reason}"))
        .at(field)
}

pub fn add_to(routes: Router<Shared>) -> Router<Shared> {
    let (get, post, delete) = (MethodFilter::GET, MethodFilter::POST, MethodFilter::DELETE);
    let change = MethodFilter::PATCH.or(delete);
    let any = get.or(post).or(change).or(MethodFilter::PUT);
    let refused = [
        ("/assistants", post, ASSISTANTS),
        ("/assistants/{id}", change, ASSISTANTS),
        ("/assistants/{id}/versions", post, ASSISTANTS),
        ("/assistants/{id}/latest", post, ASSISTANTS),
        ("/assistants/{id}/subgraphs", get, "a child workflow is an assistant of its own"),
        ("/store/{*rest}", any, STORE),
        ("/runs/crons", any, CRONS),
        ("/runs/crons/{*rest}", any, CRONS),
        ("/threads/{thread_id}/runs/crons", any, CRONS),
        ("/runs/batch", post, ONE_AT_A_TIME),
        ("/runs/cancel", post, ONE_AT_A_TIME),
        ("/threads/prune", post, ONE_AT_A_TIME),
        ("/threads/count", post, "threads are not counted; page through /threads/search"),
        ("/threads/{thread_id}/state", post.or(MethodFilter::PATCH), EDITED_STATE),
        ("/threads/{thread_id}/copy", post, "a copy could repeat an action; an operator can fork a thread under /v1"),
        ("/threads/{thread_id}/stream", get, RUN_STREAMS),
        ("/threads/{thread_id}/stream/events", any, RUN_STREAMS),
        ("/threads/{thread_id}/commands", post, RUN_STREAMS),
        ("/threads/{thread_id}/runs/{run_id}", delete, "a run is part of its thread's record; delete the thread"),
    ];
    refused.into_iter().fold(routes, |routes, (path, methods, reason)| {
        let refuse = async move |_: Caller| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "unsupported", reason);
        routes.route(path, on(methods, refuse))
    })
}
