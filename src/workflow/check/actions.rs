//! Checks of a node's action, and of the names that it takes from the rest of the project.

use super::tools::check_tool_definition;
use super::{Surroundings, check_known, check_schema};
use crate::template::{Data, Template};
use crate::value::{Json, json, suggest};
use crate::workflow::{Action, Agent, AgentMemory, InputRule, Node, ToolSpec, Workflow};
use crate::yaml::Place;

pub fn check(node: &Node, place: Place, surroundings: &Surroundings) {
    let actions: Vec<_> = node.actions().collect();
    if let [first, second, ..] = &actions[..] {
        let message = format!("a node has one action, but this has `{}` and `{}`", first.key(), second.key());
        place.key(second.key()).fault(message, "move one of them to a node of its own");
    }
    check_companions(node, place);
    for action in actions {
        let here = place.at(action.key());
        match action {
            Action::Agent(agent) => check_agent(agent, here, surroundings),
            Action::Tool(tool) => check_tool(node, tool, place, surroundings),
            Action::Search(search) => {
                check_known("collection", &search.collection, &surroundings.collections, here.at("collection"))
            }
            Action::Workflow(name) => match surroundings.workflows.get(name) {
                Some(child) => check_child_input(child, node.input.as_ref(), place),
                None => check_known("workflow", name, surroundings.workflows.keys(), here),
            },
            Action::Script(script) => {
                if let Err(cause) = script.check() {
                    here.fault(
                        format!("this is not valid JavaScript: {cause}"),
                        "write a function's body, with `return` for its result",
                    );
                }
            }
            Action::Approval(approval) => check_schema(approval.form.as_ref(), here.at("form")),
            Action::Sleep(_) | Action::Remember(_) | Action::Recall(_) => {}
        }
    }
}

/// A key that would be ignored is a fault: its author expects it to do something.
fn check_companions(node: &Node, place: Place) {
    let calls =
        node.actions().any(|action| !matches!(action, Action::Approval(_) | Action::Workflow(_) | Action::Sleep(_)));
    let can_be_refused =
        node.tool.is_some() || node.approval.is_some() || node.workflow.is_some() || node.agent.is_some();
    let rules = [
        ("args", node.args.is_some(), node.tool.is_some(), "`tool`"),
        ("allow", !node.allow.is_empty(), node.tool.is_some(), "`tool`"),
        ("on_failure", node.on_failure.is_some(), node.tool.is_some(), "`tool`"),
        ("input", node.input.is_some(), node.workflow.is_some(), "`workflow`"),
        ("max_parallel", node.max_parallel.is_some(), node.for_each.is_some(), "`for_each`"),
        ("retry", node.retry.is_some(), calls, "an action that makes calls"),
        ("timeout", node.timeout.is_some(), calls, "an action that makes calls"),
        ("on_reject", node.on_reject.is_some(), can_be_refused, "an action that can be refused"),
    ];
    for (key, is_given, applies, needed) in rules {
        if is_given && !applies && !place.is_damaged() {
            place.key(key).fault(format!("`{key}` has no effect in this node"), format!("it goes with {needed}"));
        }
    }
}

fn check_agent(agent: &Agent, place: Place, surroundings: &Surroundings) {
    if let Some(models) = &surroundings.models {
        check_known("model", &agent.model, models, place.at("model"));
    }
    if let Some(tools) = surroundings.tools {
        for tool in &agent.tools {
            match tools.get(tool) {
                Some(spec) => check_tool_definition(tool, spec, place.at("tools").holding(tool)),
                None => check_known("tool", tool, tools.keys(), place.at("tools")),
            }
        }
    }
    check_schema(agent.output.as_ref(), place.at("output"));
    if agent.output.is_some() && !agent.is_marked() && agent.fields.is_some() {
        place.key("fields").fault("`fields` is a short form of `output`, and this agent has both", "keep one of them");
    }
    agent.memory.0.iter().for_each(|memory| check_memory(memory, place.at("memory"), surroundings));
    if agent.prompt.is_none() && agent.messages.is_none() && !place.is_damaged() {
        place.fault("this agent is given nothing to answer", "add `prompt` or `messages`");
    }
}

fn check_memory(memory: &AgentMemory, place: Place, surroundings: &Surroundings) {
    memory
        .knowledge
        .iter()
        .for_each(|name| check_known("collection", name, &surroundings.collections, place.at("knowledge")));
    memory
        .summary_model
        .iter()
        .zip(&surroundings.models)
        .for_each(|(alias, models)| check_known("model", alias, models, place.at("summary_model")));
    if memory.turns > memory.max_turns {
        place
            .at("turns")
            .fault(format!("`turns` is more than `max_turns`, which is {}", memory.max_turns), "raise `max_turns` too");
    }
    let weights = [memory.weights.session, memory.weights.long_term, memory.weights.knowledge];
    if !weights.iter().all(|weight| weight.is_finite() && *weight >= 0.0) || weights == [0.0; 3] {
        place.at("weights").fault("these are not shares", "write numbers from 0 to 1, not all 0");
    }
    for key in ["filter", "always_search"].into_iter().filter(|key| place.has(key) && !place.has("knowledge")) {
        place.key(key).fault(format!("`{key}` has no effect here"), "it goes with `knowledge`");
    }
}

fn check_tool(node: &Node, tool: &Template, place: Place, surroundings: &Surroundings) {
    let Some(tools) = surroundings.tools else { return };
    node.allow.iter().for_each(|tool| check_known("tool", tool, tools.keys(), place.at("allow")));
    match tool.as_literal().map(|name| (name, tools.get(name))) {
        Some((name, Some(spec))) => check_args(name, spec, node.args.as_ref(), place),
        Some((name, None)) => check_known("tool", name, tools.keys(), place.at("tool")),
        None if node.allow.is_empty() && !place.is_damaged() => {
            place
                .at("tool")
                .fault("a templated `tool` needs `allow`", "list the tools that it may name: `allow: [a, b]`");
        }
        None => {}
    }
}

fn check_args(tool: &str, spec: &ToolSpec, args: Option<&Data>, place: Place) {
    let (Some(parameters), false) = (&spec.parameters, place.is_damaged()) else { return };
    let hint = format!("see the `parameters` of `{tool}`");
    if let Some(constant) = args.map_or(Some(Json::Object(Default::default())), Data::constant) {
        if let Err(cause) = parameters.validate(&constant) {
            place.key("args").fault(format!("these arguments do not fit: {cause}"), hint);
        }
    } else if let Some(Data::Map(given)) = args {
        let required = json::items(&parameters.json()["required"]).iter().filter_map(Json::as_str);
        for missing in required.filter(|name| !given.contains_key(*name)) {
            place.key("args").fault(format!("the argument `{missing}` is missing"), &hint);
        }
    }
}

fn check_child_input(child: &Workflow, input: Option<&Data>, place: Place) {
    let given: Vec<_> = match input {
        None => Vec::new(),
        Some(Data::Map(given)) => given.keys().map(String::as_str).collect(),
        Some(_) => return,
    };
    let inputs = || child.state.iter().filter(|(_, field)| field.input.is_some());
    for name in given.iter().filter(|name| !inputs().any(|(input, _)| &**input == **name)) {
        let hint = suggest(name, inputs().map(|(input, _)| input));
        place.at("input").key(name).fault(format!("`{}` takes no input `{name}`", child.name), hint);
    }
    for (name, field) in inputs() {
        if field.input == Some(InputRule::Required) && !given.contains(&&**name) && !place.is_damaged() {
            place
                .at("workflow")
                .fault(format!("`{}` requires the input `{name}`", child.name), "give it under `input`");
        }
    }
}

/// The tools that a node can reach may run workflows, which must exist.
pub fn check_tool_workflows(node: &Node, place: Place, surroundings: &Surroundings) {
    let Some(tools) = surroundings.tools else { return };
    for tool in node.tools() {
        let workflows = ToolSpec::chain(tools, tool).filter_map(|(_, spec)| spec.workflow.as_ref());
        for workflow in workflows.filter(|name| !surroundings.workflows.contains_key(*name)) {
            place.holding(tool).fault(
                format!("`{tool}` runs the unknown workflow `{workflow}`"),
                suggest(workflow, surroundings.workflows.keys()),
            );
        }
    }
}
