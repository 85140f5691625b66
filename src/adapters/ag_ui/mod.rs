//! AG-UI, at `/ag-ui/{workflow}`. One request starts a run, answers its interrupts or rejoins it, and its
//! answer follows that run until it pauses or ends.

mod calls;
mod input;
mod interrupt;
mod layout;
mod message;
mod open;
mod stream;
mod transcript;
mod translate;
mod watch;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::post;

use crate::access::Caller;
use crate::api::extract::{Body, PathId, trace};
use crate::api::{Problem, Shared};
use input::RunInput;
use layout::Layout;
use translate::Translator;
use watch::Thread;

pub fn routes() -> Router<Shared> {
    Router::new().route("/ag-ui/{workflow}", post(run))
}

async fn run(
    State(api): State<Shared>,
    caller: Caller,
    PathId(workflow): PathId,
    headers: HeaderMap,
    Body(input): Body<RunInput>,
) -> Result<Response, Problem> {
    let input = RunInput { idempotency_key: super::idempotency_key(&headers)?.map(Into::into), ..input };
    let (layout, heartbeat) = (Layout::new(api.service.outline(&caller, &workflow)?, &input), api.heartbeat);
    let thread = Thread { api, caller, id: input.thread_id.as_str().into(), trace: trace(&headers) };
    match open::open(&thread, &layout, &input).await {
        // The protocol has an event for a request that does not fit its thread. Other refusals keep their status.
        Err(problem) if problem.status != StatusCode::CONFLICT && problem.code != "invalid_decision" => Err(problem),
        opened => Ok(stream::respond(Translator::new(thread, layout, input), opened, heartbeat)),
    }
}
