//! Gives a tool's parameters the root form that all providers accept: a plain object with properties.
//!
//! The engine validates the arguments against the original schema.

use serde_json::json;

use crate::value::json::{items, one_or_many};
use crate::value::{Json, JsonMap};

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Bounds the expansion of a schema that refers to itself.
const MAX_BRANCHES: usize = 256;

/// Returns the schema to send, and the root keywords that were removed from it, for the tool's description.
pub fn normalize_parameters(schema: Option<&Json>) -> (Json, Option<Json>) {
    let original = schema.unwrap_or(&Json::Null);
    let mut root = original.as_object().cloned().unwrap_or_default();
    let mut removed = JsonMap::new();
    for keyword in COMBINATORS.into_iter().chain(["not", "enum", "const"]) {
        removed.extend(root.shift_remove_entry(keyword));
    }
    let has_reference = root.shift_remove("$ref").is_some();
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| json!({}));
    let mut root = Json::Object(root);
    if has_reference || !removed.is_empty() {
        merge_branches(original, &mut root);
    }
    add_missing_items(&mut root);
    (root, (!removed.is_empty()).then(|| removed.into()))
}

/// OpenAI rejects an array schema without `items`.
fn add_missing_items(schema: &mut Json) {
    let is_array = one_or_many(&schema["type"]).iter().any(|kind| kind == "array");
    let Some(keywords) = schema.as_object_mut() else { return };
    if is_array {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Json::Object(schemas)) => {
                schemas.values_mut().for_each(add_missing_items)
            }
            ("allOf" | "anyOf" | "oneOf", Json::Array(schemas)) => schemas.iter_mut().for_each(add_missing_items),
            ("items" | "additionalProperties", inner) => add_missing_items(inner),
            _ => {}
        }
    }
}

/// Adds to `root` the properties of each branch of `original`, and what the unconditional branches require.
fn merge_branches(original: &Json, root: &mut Json) {
    let mut branches = vec![(original, true)];
    let mut alternatives: indexmap::IndexMap<&String, Vec<&Json>> = indexmap::IndexMap::new();
    let mut required: Vec<&Json> = Vec::new();
    for index in 0..MAX_BRANCHES {
        let Some(&(branch, is_unconditional)) = branches.get(index) else { break };
        let target = branch["$ref"].as_str().and_then(|reference| original.pointer(reference.strip_prefix('#')?));
        branches.extend(target.map(|target| (target, is_unconditional)));
        for keyword in COMBINATORS {
            branches
                .extend(items(&branch[keyword]).iter().map(|inner| (inner, is_unconditional && keyword == "allOf")));
        }
        for (name, property) in branch["properties"].as_object().into_iter().flatten() {
            let known = alternatives.entry(name).or_default();
            if !known.contains(&property) {
                known.push(property);
            }
        }
        for name in items(&branch["required"]) {
            if is_unconditional && !required.contains(&name) {
                required.push(name);
            }
        }
    }
    for (name, schemas) in alternatives {
        if original["properties"].get(name).is_none() {
            root["properties"][name] =
                if let [only] = schemas[..] { only.clone() } else { json!({ "anyOf": schemas }) };
        }
    }
    if !required.is_empty() {
        root["required"] = json!(required);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_become_properties_of_the_root() {
        let definitions = json!({ "base": { "properties": { "id": { "type": "string" } }, "required": ["id"] } });
        let build_branch = |kind| json!({ "properties": { "kind": { "const": kind } }, "required": ["kind"] });
        let branches = json!([build_branch("card"), build_branch("cash")]);
        let schema = json!({ "$defs": definitions, "$ref": "#/$defs/base", "oneOf": branches });
        let properties =
            json!({ "id": { "type": "string" }, "kind": { "anyOf": [{ "const": "card" }, { "const": "cash" }] } });
        let expected = json!({ "$defs": definitions, "type": "object", "properties": properties, "required": ["id"] });
        assert_eq!(normalize_parameters(Some(&schema)), (expected, Some(json!({ "oneOf": branches }))));
    }

    #[test]
    fn self_reference_terminates() {
        let (schema, _) = normalize_parameters(Some(&json!({ "anyOf": [{ "$ref": "#" }, { "$ref": "#" }] })));
        assert_eq!(schema, json!({ "type": "object", "properties": {} }));
    }
}
