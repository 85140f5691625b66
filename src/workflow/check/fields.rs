//! Checks of the state: how fields are declared, and who reads and writes them.

use super::{Surroundings, check_keys, check_known, check_name, check_properties, check_schema, check_usage};
use crate::template::{Data, Usage};
use crate::value::{Json, Name, listed, suggest};
use crate::workflow::field::Type;
use crate::workflow::{Action, Field, Node, Workflow};
use crate::yaml::Place;

pub fn check_declarations(workflow: &Workflow, state: Place) {
    for (name, field) in &workflow.state {
        let place = state.at(name);
        check_name(name, state.key(name));
        check_schema(field.schema.as_ref(), place.at("schema"));
        for (key, nodes) in [("readers", &field.readers), ("writers", &field.writers)] {
            nodes.iter().flatten().for_each(|node| check_known("node", node, workflow.nodes.keys(), place.at(key)));
        }
        match (field.r#type, field.reduced_type()) {
            (Some(Type::Integer), Some(Type::Number)) => {}
            (Some(declared), Some(reduced)) if declared != reduced => {
                let message = format!("this reducer works on {}, not on {}", reduced.describe(), declared.describe());
                place.at("type").fault(message, "change the type, or leave it out");
            }
            _ => {}
        }
        if let Some(window) = field.window.filter(|_| !place.is_damaged()) {
            if !field.reducer.takes_list() {
                place
                    .key("window")
                    .fault("`window` has no effect on this field", "it goes with `append`, `union` or `messages`");
            } else if window.over.is_some_and(|over| over < window.keep) {
                place.at("window").at("over").fault(
                    "`over` is less than `keep`",
                    "the list is cut to `keep` items once it is longer than `over`",
                );
            }
        }
        check_constant(name, field, field.default.clone(), place.at("default"));
    }
}

fn check_constant(name: &Name, field: &Field, value: Json, place: Place) {
    let hint = match value {
        _ if field.reducer.takes_list() && !value.is_array() => "put a single item in brackets: [item]",
        Json::Number(_) | Json::Bool(_) if field.r#type == Some(Type::String) => "put it in quotes to keep it as text",
        _ => "see how the field is declared under `state`",
    };
    if let Err(cause) = field.write(name, value, false, |_, _| Ok(())) {
        place.fault(cause, hint);
    }
}

pub fn check_use(workflow: &Workflow, name: &Name, node: &Node, place: Place, surroundings: &Surroundings) {
    for (key, field, data) in node.writes() {
        check_write(workflow, name, field, data, place.at(key));
    }
    let check = |usage: Usage, has_result: bool, has_item: bool, place: Place| {
        let extra = [("result", has_result), ("item", has_item)]
            .into_iter()
            .filter_map(|(variable, has)| has.then_some(variable));
        check_usage(&usage, &["state", "run", "error"].into_iter().chain(extra).collect::<Vec<_>>(), place);
        usage.keys_of(&["state"]).for_each(|field| check_read(workflow, name, field, place));
        for (field_name, field) in &workflow.state {
            check_properties(&usage, &["state", field_name], field.schema.as_ref(), place);
        }
        check_result(&usage, node, place, surroundings);
    };
    let has_items = place.has("for_each");
    for (keys, template) in node.templates() {
        let here = keys.iter().fold(place, |place, key| place.at(key)).holding(template.source());
        check(template.usage(), matches!(keys[0], "set" | "replace"), has_items && keys[0] != "for_each", here);
    }
    for when in node.next.0.iter().filter_map(|case| case.when.as_ref()) {
        check(when.usage(), node.for_each.is_none(), false, place.at("next").holding(when.source()));
    }
}

/// A misspelt key of `result` would fail the run only after its action has been carried out.
fn check_result(usage: &Usage, node: &Node, place: Place, surroundings: &Surroundings) {
    let keys = match node.actions().next() {
        Some(Action::Agent(agent)) => {
            check_properties(usage, &["result", "output"], agent.output(), place);
            vec!["text", "output", "messages", "tool_results", "truncated", "usage", "memory"]
        }
        Some(Action::Approval(approval)) => {
            check_properties(usage, &["result", "value"], approval.form.as_ref(), place);
            vec!["value", "comment", "by"]
        }
        Some(Action::Tool(_)) => vec!["success", "result", "error", "cached"],
        Some(Action::Workflow(name)) if let Some(child) = surroundings.workflows.get(name) => {
            child.state.keys().map(|field| &**field).collect()
        }
        _ => return,
    };
    check_keys(usage, &["result"], &keys, place);
}

fn check_read(workflow: &Workflow, node: &str, name: &str, place: Place) {
    match workflow.state.get(name) {
        None => place.fault(format!("unknown field `{name}`"), suggest(name, workflow.state.keys())),
        Some(field) if !field.is_readable_by(node) => {
            place.fault(format!("`{node}` may not read `{name}`"), permitted("readers", &field.readers));
        }
        Some(_) => {}
    }
}

fn check_write(workflow: &Workflow, node: &Name, name: &Name, data: &Data, writes: Place) {
    let Some(field) = workflow.state.get(name) else {
        return writes.key(name).fault(format!("unknown field `{name}`"), suggest(name, workflow.state.keys()));
    };
    if field.writers.as_ref().is_some_and(|writers| !writers.contains(node)) {
        writes.key(name).fault(format!("`{node}` may not write `{name}`"), permitted("writers", &field.writers));
    }
    if let Some(value) = data.constant() {
        check_constant(name, field, value, writes.at(name));
    }
}

fn permitted(key: &str, nodes: &Option<Vec<Name>>) -> String {
    format!("the field's `{key}` are [{}]", listed(nodes.iter().flatten()))
}
