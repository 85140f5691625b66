//! The tools as a client is told of them, and the arguments that they take.

use rmcp::model::{Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::json;

use crate::service::Error;
use crate::state::Reducer;
use crate::value::json::{check_depth, describe};
use crate::value::{Json, JsonMap};
use crate::workflow::Workflow;

pub const STATUS: &str = "heddle_status";
const THREAD_ID: &str = "thread_id";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusArguments {
    pub thread_id: String,
    #[serde(default)]
    pub wait: bool,
}

pub fn of_status() -> Tool {
    let properties = json!({
        THREAD_ID: { "type": "string" },
        "wait": { "type": "boolean", "description": "If the run is under way, wait a while for it to pause or end." },
    });
    let schema =
        json!({ "type": "object", "properties": properties, "required": [THREAD_ID], "additionalProperties": false });
    let description = "Tells how the latest run of a thread stands, and gives its output once it has completed.";
    tool(STATUS, description.into(), schema).annotate(ToolAnnotations::new().read_only(true))
}

pub fn of_workflow(workflow: &Workflow) -> Tool {
    let mut schema = workflow.input_schema().json().clone();
    for name in conversations(workflow) {
        schema["properties"][name]["items"] = json!({ "type": "string", "description": "A turn of the user's." });
    }
    if !owns_thread_id(workflow) {
        let description = "Continues this thread, or starts one of this name. Leave it out for a new thread.";
        schema["properties"][THREAD_ID] = json!({ "type": "string", "description": description });
    }
    let name = &workflow.name;
    tool(name, workflow.description.clone().unwrap_or_else(|| format!("Runs the workflow `{name}`.")), schema)
}

fn tool(name: &str, description: String, schema: Json) -> Tool {
    let Json::Object(schema) = schema else { unreachable!("arguments are a map") };
    Tool::new(name.to_owned(), description, schema)
}

/// Splits a call's arguments into its thread, if it names one, and the workflow's input.
pub fn thread_and_input(workflow: &Workflow, mut arguments: JsonMap) -> Result<(Option<String>, JsonMap), Error> {
    let invalid = |name: &str, cause: &str| Error::invalid("invalid_input", name, format!("`{name}` {cause}"));
    for (name, value) in &arguments {
        check_depth(value).map_err(|cause| invalid(name, &format!("is {cause}")))?;
    }
    // With an id, a turn could take the place of another.
    for name in conversations(workflow) {
        let turns = arguments.get_mut(name).and_then(Json::as_array_mut).into_iter().flatten();
        turns.filter_map(Json::as_object_mut).for_each(|turn| drop(turn.remove("id")));
    }
    let thread_id = match if owns_thread_id(workflow) { None } else { arguments.shift_remove(THREAD_ID) } {
        None | Some(Json::Null) => None,
        Some(Json::String(id)) => Some(id),
        Some(other) => return Err(invalid(THREAD_ID, &format!("takes a string, but got {}", describe(&other)))),
    };
    Ok((thread_id, arguments))
}

fn conversations(workflow: &Workflow) -> impl Iterator<Item = &str> {
    let fields = workflow.state.iter().filter(|(_, field)| field.input.is_some() && field.reducer == Reducer::Messages);
    fields.map(|(name, _)| &**name)
}

fn owns_thread_id(workflow: &Workflow) -> bool {
    workflow.state.get(THREAD_ID).is_some_and(|field| field.input.is_some())
}
