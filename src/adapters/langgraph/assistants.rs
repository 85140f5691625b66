//! Workflows, as assistants. Each has its name for an id.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, documents};
use crate::access::Caller;
use crate::api::extract::{Body, Limit, PathId};
use crate::api::{Api, Problem, Shared};
use crate::value::{Json, JsonMap, excerpt, suggest};
use crate::workflow::END;

#[derive(Deserialize)]
pub struct Search {
    graph_id: Option<String>,
    name: Option<String>,
    metadata: Option<JsonMap>,
    limit: Option<Limit>,
    offset: Option<usize>,
    sort_order: Option<String>,
    select: Option<Vec<String>>,
}

fn workflows(api: &Api, caller: &Caller) -> Vec<Json> {
    api.service.workflows(caller, "", usize::MAX).items.iter().map(|workflow| json!(workflow)).collect()
}

fn workflow(api: &Api, caller: &Caller, id: &str) -> Result<Json, Problem> {
    let all = workflows(api, caller);
    all.iter().find(|workflow| workflow["name"] == id).cloned().ok_or_else(|| {
        let hint = suggest(id, all.iter().filter_map(|workflow| workflow["name"].as_str()));
        let detail = format!("there is no assistant `{}`; {hint}", excerpt(id, 100));
        Problem::new(StatusCode::NOT_FOUND, "workflow_not_found", detail)
    })
}

/// A workflow has no dates, which clients take to be there.
fn assistant(workflow: &Json) -> Json {
    let name = &workflow["name"];
    json!({
        "assistant_id": name, "graph_id": name, "name": name, "description": workflow["description"],
        "config": {}, "context": {}, "metadata": { "created_by": "system", "version": workflow["version"] },
        "version": 1, "created_at": Timestamp::UNIX_EPOCH, "updated_at": Timestamp::UNIX_EPOCH,
    })
}

fn matching(api: &Api, caller: &Caller, search: &Search) -> Vec<Json> {
    let is_match = |assistant: &Json| {
        let name = assistant["name"].as_str().unwrap_or_default();
        search.graph_id.as_ref().is_none_or(|id| id == name)
            && search.name.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()))
            && search.metadata.iter().flatten().all(|(key, value)| assistant["metadata"][key] == *value)
    };
    workflows(api, caller).iter().map(assistant).filter(is_match).collect()
}

pub async fn search(State(api): State<Shared>, caller: Caller, Body(search): Body<Search>) -> Answer {
    let mut found = matching(&api, &caller, &search);
    if search.sort_order.as_deref() == Some("desc") {
        found.reverse();
    }
    let (offset, limit) = (search.offset.unwrap_or(0), Limit::or(search.limit, 10));
    let next = offset.saturating_add(limit);
    let more = (next < found.len()).then(|| [("x-pagination-next", next.to_string())]);
    let page = found.into_iter().skip(offset).take(limit).map(|found| documents::selected(found, &search.select));
    Ok((more, axum::Json(page.collect::<Json>())).into_response())
}

pub async fn count(State(api): State<Shared>, caller: Caller, Body(search): Body<Search>) -> Answer {
    Ok(axum::Json(matching(&api, &caller, &search).len()).into_response())
}

pub async fn read(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    Ok(axum::Json(assistant(&workflow(&api, &caller, &id)?)).into_response())
}

pub async fn schemas(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    let workflow = workflow(&api, &caller, &id)?;
    let fields = || workflow["state"].as_object().into_iter().flatten();
    let schema = |has: fn(&Json) -> bool| {
        let describe = |field: &Json| -> Json {
            let known = ["type", "description"].into_iter().filter(|key| !field[key].is_null());
            known.map(|key| (key, field[key].clone())).collect()
        };
        let properties = fields().filter(|(_, field)| has(field)).map(|(name, field)| (name, describe(field)));
        json!({ "type": "object", "properties": properties.collect::<Json>() })
    };
    let mut input = schema(|field| !field["input"].is_null());
    input["required"] = fields().filter(|(_, field)| field["input"] == "required").map(|(name, _)| &**name).collect();
    let schemas = json!({
        "graph_id": id, "input_schema": input, "output_schema": schema(|field| field["output"] == true),
        "state_schema": schema(|_| true), "config_schema": null, "context_schema": null,
    });
    Ok(axum::Json(schemas).into_response())
}

pub async fn graph(State(api): State<Shared>, caller: Caller, PathId(id): PathId) -> Answer {
    let plan = api.service.workflow(&caller, &id)?;
    let graph = plan.root();
    let names = ["__start__"].into_iter().chain(graph.nodes.keys().map(|name| &**name)).chain(["__end__"]);
    let nodes: Json = names.map(|name| json!({ "id": name, "type": "runnable", "data": { "name": name } })).collect();
    let starts = graph.start.0.iter().map(|to| json!({ "source": "__start__", "target": to, "conditional": false }));
    let arrows = graph.nodes.iter().flat_map(|(name, node)| {
        node.arrows().into_iter().map(move |arrow| {
            let target = if &*arrow.to == END { "__end__" } else { &arrow.to };
            json!({ "source": name, "target": target, "data": arrow.label, "conditional": arrow.label.is_some() })
        })
    });
    Ok(axum::Json(json!({ "nodes": nodes, "edges": starts.chain(arrows).collect::<Json>() })).into_response())
}
