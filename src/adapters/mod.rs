//! Other tools' protocols. Each is a translation onto the service, which decides what a caller may do and see.

mod ag_ui;
mod langgraph;
mod mcp;

use axum::Router;
use axum::http::HeaderMap;
use uuid::Uuid;

use crate::access::Caller;
use crate::api::extract::text_header;
use crate::api::{Problem, Shared};

pub fn routes() -> Router<Shared> {
    langgraph::routes().merge(ag_ui::routes()).merge(mcp::routes())
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    text_header(headers, "Idempotency-Key")
}

/// For a run that names no thread. A key is remembered by its thread, so a repeat must come to the same one.
fn new_thread_id(caller: &Caller, idempotency_key: Option<&str>) -> String {
    let of_caller = || Uuid::new_v5(&Uuid::nil(), caller.name.as_bytes());
    idempotency_key.map_or_else(Uuid::now_v7, |key| Uuid::new_v5(&of_caller(), key.as_bytes())).to_string()
}
