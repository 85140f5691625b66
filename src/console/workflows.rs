//! The workflows, and starting a run of one.

use serde_json::json;

use super::answer::Answer;
use super::threads::steer;
use super::visit::{Post, Visit};
use super::{drawing, form};
use crate::service::Change;
use crate::state::Reducer;
use crate::value::Json;

pub async fn list(visit: Visit) -> Answer {
    let page = visit.service().workflows(&visit.caller, visit.query.text("after"), 60);
    let reload = visit.service().get_reload_status(&visit.caller);
    visit.page("workflows.html", json!({ "items": page.items, "next": page.next, "reload": reload })).await
}

pub async fn page(visit: Visit) -> Answer {
    let plan = visit.service().workflow(&visit.caller, visit.query.text("name"))?;
    let (graph, mut inputs) = (plan.root(), plan.root().input_schema().json().clone());
    for (name, property) in inputs["properties"].as_object_mut().into_iter().flatten() {
        property[form::MESSAGE] = (graph.state[name.as_str()].reducer == Reducer::Messages).into();
    }
    let content = json!({
        "name": graph.name, "description": graph.description, "version": plan.version, "shape": drawing::shape(graph),
        "controls": form::controls(&inputs, &Json::Null),
        "thread_id": format!("{}-{:08x}", graph.name, fastrand::u32(..)),
    });
    visit.page("workflow.html", content).await
}

pub async fn run(Post(visit, fields): Post) -> Answer {
    let request = json!({ "workflow": fields.text("workflow"), "input": form::value(&fields)?, "user_id": fields.get_typed_id("user_id") });
    steer(&visit, fields.get_typed_id("thread_id").unwrap_or_default(), Change::Run(form::request(request)?)).await
}
