//! The routes under `/v1/threads`.

pub(super) mod changes;
pub(super) mod events;
pub(super) mod history;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::{Answer, Shaped};
use super::extract::{Limit, PathId, Query};
use super::{Problem, Shared};
use crate::access::Caller;
use crate::engine::Status;
use crate::service::view::{Page, records};
use crate::store::ThreadFilter;
pub use events::events_of;

pub async fn delete(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer<NoContent> {
    api.service.thread(&caller, &id)?.delete().await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    status: Option<Status>,
    workflow: Option<String>,
    user_id: Option<String>,
    /// Only the threads whose ids start so.
    prefix: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    limit: Option<Limit>,
}

impl ListQuery {
    pub fn filter(&self) -> Result<ThreadFilter<'_>, Problem> {
        let (after_name, after_key) =
            if self.prefix.is_some() { (self.after.as_deref(), None) } else { (None, self.after.as_deref()) };
        let not_a_cursor = |_| {
            Problem::new(StatusCode::BAD_REQUEST, "invalid_query", "`after` is not the `next` of a page").at("after")
        };
        Ok(ThreadFilter {
            status: self.status.map(Status::as_str),
            workflow: self.workflow.as_deref(),
            user_id: self.user_id.as_deref(),
            before: after_key.map(str::parse).transpose().map_err(not_a_cursor)?,
            prefix: self.prefix.as_deref(),
            after_name,
            allowed_workflows: None,
        })
    }
}

pub async fn list(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Answer<Shaped<Page<records::Thread<'static>>>> {
    Ok(Shaped::of(api.service.threads(&caller, query.filter()?, Limit::or(query.limit, 100)).await?))
}
