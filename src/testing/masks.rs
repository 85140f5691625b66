//! A recorded test has the mask in place of each sensitive value, whatever type or schema that must have.
//! So the mask is let through, and every other value is checked as ever.

use serde_json::json;

use super::file::Test;
use crate::journal::Secret;
use crate::value::{Json, Schema};
use crate::workflow::{Graph, ToolSpec, Workflow};

/// Lets each sensitive argument be the mask.
pub fn admit_in_arguments(tool: &mut ToolSpec) {
    let sensitive = std::mem::take(&mut tool.sensitive);
    let Some(parameters) = tool.parameters.as_mut().filter(|_| !sensitive.is_empty()) else { return };
    let mut schema = parameters.json().clone();
    for name in sensitive {
        schema.get_mut("properties").and_then(|all| all.get_mut(&*name)).into_iter().for_each(admit);
    }
    if let Ok(lenient) = Schema::try_from(schema) {
        *parameters = lenient;
    }
}

/// Lets the mask stand anywhere in each field in which the test gives or expects one.
pub fn admit_in_fields(graph: &Graph, test: &Test) -> Graph {
    let values = test.runs().flat_map(|run| [&run.input, &run.state, &run.expect.state]).flatten().flatten();
    let mask = json!(Secret::MASK).to_string();
    let masked: Vec<_> = values.filter(|(_, value)| value.to_string().contains(&mask)).map(|(name, _)| name).collect();
    if masked.is_empty() {
        return graph.clone();
    }
    let mut workflow = Workflow::clone(graph);
    for (_, field) in workflow.state.iter_mut().filter(|(name, _)| masked.iter().any(|masked| **masked == ***name)) {
        let mut schema = field.schema.as_ref().map_or(json!({}), |schema| schema.json().clone());
        if let Some((keywords, own)) = schema.as_object_mut().zip(field.r#type) {
            keywords.entry("type").or_insert(json!(own));
        }
        admit(&mut schema);
        if let Ok(lenient) = Schema::try_from(schema) {
            (field.r#type, field.schema) = (None, Some(lenient));
        }
    }
    workflow.into()
}

/// Makes a schema take the mask too, for its value and for each part of that.
fn admit(schema: &mut Json) {
    admit_in_parts(schema);
    let Json::Object(own) = schema else { return };
    // References are to these from the root.
    let mut wrapped: Json =
        ["$schema", "$defs", "definitions"].into_iter().filter_map(|key| own.remove_entry(key)).collect();
    (wrapped["if"], wrapped["else"]) = (json!({ "const": Secret::MASK }), schema.take());
    *schema = wrapped;
}

fn admit_in_parts(schema: &mut Json) {
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties", Json::Object(parts)) => parts.values_mut().for_each(admit),
            ("$defs" | "definitions", Json::Object(named)) => named.values_mut().for_each(admit_in_parts),
            ("anyOf" | "allOf" | "oneOf", Json::Array(forms)) => forms.iter_mut().for_each(admit_in_parts),
            ("prefixItems", Json::Array(parts)) => parts.iter_mut().for_each(admit),
            ("items" | "additionalProperties", part) => admit(part),
            _ => {}
        }
    }
}
