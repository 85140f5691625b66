//! The routes under `/v1/workflows`.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::answer::{Answer, Shaped};
use super::extract::{Limit, PathId, Query};
use crate::access::Caller;
use crate::runtime::ReloadStatus;
use crate::service::view::{Page, records, shapes};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    limit: Option<Limit>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WorkflowPage")]
pub struct WorkflowPage<T> {
    #[serde(flatten)]
    page: Page<T>,
    /// Null unless the caller is an operator.
    reload: Option<ReloadStatus>,
}

pub async fn list(
    State(api): State<Shared>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Shaped<WorkflowPage<shapes::Workflow>> {
    let page = api.service.workflows(&caller, &query.after, Limit::or(query.limit, 100));
    Shaped::of(WorkflowPage { page, reload: api.service.get_reload_status(&caller) })
}

pub async fn graph(State(api): State<Shared>, caller: Caller, PathId(name): PathId) -> Answer<String> {
    Ok(api.service.workflow(&caller, &name)?.root().mermaid())
}

pub async fn schedules(State(api): State<Shared>, caller: Caller) -> Answer<Json<Page<records::Schedule>>> {
    Ok(Json(api.service.schedules(&caller)?))
}
