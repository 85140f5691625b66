//! What can be known to be wrong with a workflow before it runs.

mod actions;
mod fields;
mod flow;
mod routes;
mod tools;

use indexmap::{IndexMap, IndexSet};

use super::{END, ToolSpec, Workflow};
use crate::template::Usage;
use crate::value::{Json, Name, Schema, closest, json, suggest};
use crate::yaml::Place;

/// The rest of the project, to which a workflow may refer.
pub struct Surroundings<'a> {
    /// `None` where the settings could not be read, and so nothing is known to be missing.
    pub models: Option<Vec<Name>>,
    pub tools: Option<&'a IndexMap<Name, ToolSpec>>,
    pub collections: Vec<Name>,
    pub workflows: IndexMap<Name, &'a Workflow>,
}

const MOST_STEPS: u32 = 100_000;

pub fn check(workflow: &Workflow, file: Place, surroundings: &Surroundings) {
    check_format(workflow.format, file);
    check_name(&workflow.name, file.at("name"));
    if !(1..=MOST_STEPS).contains(&workflow.limits.max_steps) {
        file.at("limits").at("max_steps").fault("`max_steps` is out of range", format!("choose 1 to {MOST_STEPS}"));
    }
    if workflow.public && (workflow.internal || surroundings.tools.is_some_and(|tools| workflow.is_gated(tools))) {
        file.at("public").fault(
            format!("`{}` cannot be public, because it is internal", workflow.name),
            "a workflow is internal if it has `internal: true`, or a tool of medium or high risk runs it",
        );
    }
    fields::check_declarations(workflow, file.at("state"));
    for (name, node) in &workflow.nodes {
        let (key, place) = (file.at("nodes").key(name), file.at("nodes").at(name));
        check_name(name, key);
        if &**name == END {
            key.fault("a node cannot be called `end`", "that name ends a branch; choose another");
        }
        actions::check(node, place, surroundings);
        actions::check_tool_workflows(node, place, surroundings);
        fields::check_use(workflow, name, node, place, surroundings);
    }
    routes::check(workflow, file);
    flow::check(workflow, file.at("nodes"));
}

pub fn check_format(format: u32, file: Place) {
    if format != 1 {
        file.at("format").fault(format!("this release does not read format {format}"), "write `format: 1`");
    }
}

/// Names go into paths, URLs and logs, so they hold no punctuation that means something there.
pub fn check_name(name: &str, place: Place) {
    let is_plain = |c: char| {
        c.is_alphanumeric() || matches!(c, '_' | '-') || !(c.is_ascii() || c.is_whitespace() || c.is_control())
    };
    if name.is_empty() || name.chars().count() > 64 || !name.chars().all(is_plain) {
        place.fault(format!("{name:?} cannot be a name"), "use up to 64 letters, digits, `_` and `-`");
    }
}

/// Checks that a template uses only known filters, and only the variables that it will be given.
pub fn check_usage(usage: &Usage, variables: &[&str], place: Place) {
    for unknown in usage.variables.iter().filter(|variable| !variables.contains(&variable.as_str())) {
        let hint = match unknown.as_str() {
            "item" => "`item` exists in a node with `for_each`, but for its `next`".into(),
            "result" => "`result` exists in `set`, `replace` and `next`, once the action is done".into(),
            _ if variables.contains(&"state") && closest(unknown, variables).is_none() => {
                format!("a field is read as `state.{unknown}`")
            }
            _ => suggest(unknown, variables),
        };
        place.fault(format!("there is no `{unknown}` here"), hint);
    }
    check_keys(
        usage,
        &["run"],
        &["id", "tenant", "thread_id", "user_id", "metadata", "started_at", "step", "cost_usd"],
        place,
    );
    check_keys(usage, &["error"], &["code", "node", "message", "by", "comment"], place);
    check_keys(usage, &["response"], &["status", "body"], place);
    for filter in &usage.unknown_filters {
        place.fault(
            format!("unknown filter `{filter}`"),
            "the filters are Jinja's, such as `length`, `join`, `map` and `tojson`",
        );
    }
}

/// Checks what a template reads from a value whose keys are known.
fn check_keys(usage: &Usage, path: &[&str], known: &[&str], place: Place) {
    for key in usage.keys_of(path).filter(|key| !known.contains(key)) {
        place.fault(format!("`{}` has no `{key}`", path.join(".")), suggest(key, known));
    }
}

/// The same for a value that a schema describes, at any depth.
pub fn check_properties(usage: &Usage, path: &[&str], schema: Option<&Schema>, place: Place) {
    if let Some(schema) = schema {
        check_nested_properties(usage, path, schema.json(), place);
    }
}

fn check_nested_properties(usage: &Usage, path: &[&str], schema: &Json, location: Place) {
    let Json::Object(properties) = &schema["properties"] else { return };
    for key in usage.keys_of(path).collect::<IndexSet<_>>() {
        if let Some(property) = properties.get(key) {
            check_nested_properties(usage, &[path, &[key]].concat(), property, location);
        } else if !declares_other_keys(schema, key) {
            location
                .fault(format!("the schema of `{}` has no `{key}`", path.join(".")), suggest(key, properties.keys()));
        }
    }
}

/// Whether `schema` may describe `key` outside its `properties`. An object schema is open by default, but its author
/// rarely means that, so only an explicit keyword counts.
fn declares_other_keys(schema: &Json, key: &str) -> bool {
    const KEYWORDS: [&str; 10] = [
        "additionalProperties",
        "unevaluatedProperties",
        "patternProperties",
        "dependentSchemas",
        "anyOf",
        "oneOf",
        "allOf",
        "then",
        "else",
        "$ref",
    ];
    KEYWORDS.iter().any(|keyword| schema.get(keyword).is_some_and(|value| *value != false))
        || json::items(&schema["required"]).iter().any(|required| *required == key)
}

/// Checks a schema for what is valid, but cannot be meant.
pub fn check_schema(schema: Option<&Schema>, place: Place) {
    if let Some((message, hint)) = schema.and_then(|schema| schema.oddity()) {
        place.fault(message, hint);
    }
}

/// Reports `name` unless it is one of `known`.
pub fn check_known(what: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>> + Clone, place: Place) {
    if !known.clone().into_iter().any(|known| known.as_ref() == name) {
        place.holding(name).fault(format!("unknown {what} `{name}`"), suggest(name, known));
    }
}
