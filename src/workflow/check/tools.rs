//! Checks that the tools of an agent have definitions that model providers accept. A `tool` node sends no
//! definition to a model, so these rules do not apply to it.

use crate::value::json::one_or_many;
use crate::workflow::ToolSpec;
use crate::yaml::Place;

pub fn check_tool_definition(name: &str, spec: &ToolSpec, location: Place) {
    if !name.is_ascii() {
        location.fault(
            format!("model providers reject the tool name `{name}`, which is not ASCII"),
            "rename the tool with ASCII letters, digits, `_` and `-`; its `description` can be in any language",
        );
    }
    let Some(root_type) = spec.parameters.as_ref().and_then(|schema| schema.json().get("type")) else { return };
    if !one_or_many(root_type).iter().any(|name| *name == "object") {
        location.fault(
            format!("model providers reject the `parameters` of `{name}`, whose `type` is {root_type}"),
            "write `type: object`, and list the arguments under `properties`",
        );
    }
}
