//! The operators' console: pages rendered on the server from the same documents that the API gives.
//!
//! Every answer is a whole page. `assets/console.js` makes pages live by fetching them again, and
//! swapping in the parts whose `data-swap` has changed.

mod answer;
mod costs;
mod drawing;
mod form;
mod history;
mod inbox;
mod records;
mod render;
mod retrieval;
mod session;
mod stream;
mod threads;
mod timeline;
mod visit;
mod workflows;

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use include_dir::{Dir, include_dir};

use crate::api::Shared;
use crate::value::short_digest;

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/console/assets");

/// A thread's id is always in the query or the form: in a path, a browser would resolve `..`.
pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(inbox::page))
        .route("/console/inbox", post(inbox::refresh))
        .route("/console/conversation", get(inbox::conversation))
        .route("/console/decide", post(inbox::decide))
        .route("/console/threads", get(threads::list))
        .route("/console/thread", get(threads::page))
        .route("/console/thread", post(threads::refresh))
        .route("/console/events", get(stream::follow_events))
        .route("/console/prompt", get(threads::prompt))
        .route("/console/cancel", post(threads::cancel))
        .route("/console/retry", post(threads::retry))
        .route("/console/fork", post(history::fork))
        .route("/console/workflows", get(workflows::list))
        .route("/console/workflow", get(workflows::page))
        .route("/console/run", post(workflows::run))
        .route("/console/costs", get(costs::page))
        .route("/console/costs.csv", get(costs::csv))
        .route("/console/decisions", get(records::decisions))
        .route("/console/decisions.csv", get(records::decisions_csv))
        .route("/console/webhooks", get(records::webhooks))
        .route("/console/resend", post(records::resend))
        .route("/console/memory", get(retrieval::memory))
        .route("/console/forget", post(retrieval::forget))
        .route("/console/erase", post(retrieval::erase))
        .route("/console/knowledge", get(retrieval::knowledge))
        .route("/console/discard", post(retrieval::discard))
        .route("/console/sign-in", post(session::sign_in))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/assets/{*path}", get(asset))
        .layer(tower::ServiceBuilder::new().map_response(confine))
}

async fn asset(Path(path): Path<String>, headers: HeaderMap) -> Response {
    let Some(file) = ASSETS.get_file(&path) else { return StatusCode::NOT_FOUND.into_response() };
    let kind = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let tag = format!("\"{}\"", short_digest(file.contents(), 8));
    let is_known = headers.get(header::IF_NONE_MATCH).is_some_and(|known| known == &tag);
    let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache"), (header::ETAG, &tag)];
    if is_known {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, file.contents()).into_response()
    }
}

/// Should markup ever get through as markup, it can run nothing, load nothing and send nothing.
fn confine(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
        form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
