//! The faults of a test file that show without running it.

use uuid::Uuid;

use super::compare::expectations;
use super::file::{CallResult, ModelReply, Section, Test, TestFile};
use super::masks;
use super::rehearsal::opening;
use crate::project::Project;
use crate::value::{Name, suggest};
use crate::workflow::{Node, Plan, check_format, check_known};
use crate::yaml::Place;

/// What only a thread's first run can say.
const OF_THE_FIRST_RUN: [&str; 8] = ["state", "node", "start", "error", "tenant", "user_id", "thread_id", "then"];

pub fn check(file: &TestFile, root: Place, project: Option<&Project>) {
    check_format(file.format, root);
    if file.tests.is_empty() && !root.is_damaged() {
        root.key("tests").fault("this file has no tests", "add one under `tests:`, by its name");
    }
    project
        .iter()
        .for_each(|project| check_known("workflow", &file.workflow, project.plans.keys(), root.at("workflow")));
    let plan = project.and_then(|project| project.plans.get(&file.workflow));
    for (name, test) in &file.tests {
        let first = root.at("tests").at(name);
        refuse_keys(first, &["retry"], "a test's first run", "put it under `then`, after the run that fails");
        let later = test.then.iter().enumerate().map(|(index, run)| (run, first.at("then").item(index)));
        for (_, place) in later.clone() {
            refuse_keys(place, &OF_THE_FIRST_RUN, "a later run", "only a test's first run takes it");
        }
        for (run, place) in [(test, first)].into_iter().chain(later) {
            check_form(run, place);
            plan.iter().for_each(|plan| check_against(plan, run, place));
        }
    }
}

fn refuse_keys(place: Place, keys: &[&str], what: &str, hint: &str) {
    for key in keys.iter().filter(|key| place.has(key)) {
        place.key(key).fault(format!("`{key}` does not go with {what}"), hint);
    }
}

fn check_form(test: &Test, place: Place) {
    if expectations(&test.expect).is_empty() && !place.at("expect").is_damaged() {
        place.key("expect").fault("this test expects nothing", "give a `status`, `state`, `visited` or `calls`");
    }
    if test.node.is_some() {
        refuse_keys(place, &["start", "then", "cancel"], "`node`", "`node` runs one node and stops; `start` goes on");
    }
    if test.is_staged() {
        refuse_keys(place, &["input"], "`state`, `node` or `start`", "give these values under `state`");
    } else {
        refuse_keys(place, &["error"], "`input`", "to expect an error, put it under `expect`");
    }
    if test.retry {
        let keys = ["input", "metadata", "max_cost_usd", "run_id", "started_at"];
        refuse_keys(place, &keys, "`retry`", "a retry keeps what its run began with");
    }
    if test.start.as_ref().is_some_and(Vec::is_empty) {
        place.key("start").fault("`start` names no node", "name one, or leave it out");
    }
    entries(&test.replies, place.at("replies")).for_each(|(reply, place)| check_reply(reply, place));
    for (key, section) in test.results() {
        let finds_a_list = matches!(key, "searches" | "recalls");
        entries(section, place.at(key)).for_each(|(result, place)| check_result(result, finds_a_list, place));
    }
}

fn entries<'a, T>(section: &'a Section<T>, place: Place<'a>) -> impl Iterator<Item = (&'a T, Place<'a>)> {
    section.iter().flat_map(move |(key, list)| list.iter().zip((0..).map(move |index| place.at(key).item(index))))
}

fn check_reply(reply: &ModelReply, place: Place) {
    check_failure(reply.error.is_some(), &["text", "output", "tool_calls", "truncated"], place);
    let is_silent = reply.text.is_none() && reply.output.is_none() && reply.tool_calls.is_empty();
    if is_silent && reply.error.is_none() && !place.is_damaged() {
        place.fault("this reply says nothing", "give `text`, `output`, `tool_calls` or `error`");
    }
}

fn check_result(result: &CallResult, finds_a_list: bool, place: Place) {
    check_failure(result.error.is_some(), &["result", "cached"], place);
    if finds_a_list && result.error.is_none() && !result.result.is_array() && !place.is_damaged() {
        place.at("result").fault("what is found must be a list", "write `result: [{text: …}]`, or `result: []`");
    }
}

fn check_failure(has_error: bool, of_success: &[&str], place: Place) {
    if has_error {
        refuse_keys(place, of_success, "`error`", "a call either answers or fails; make two entries of them");
    } else {
        refuse_keys(place, &["cause", "code"], "a call that succeeds", "add `error:` with a message");
    }
}

fn check_against(plan: &Plan, test: &Test, place: Place) {
    let (graph, expect, expected) = (plan.root(), &test.expect, place.at("expect"));
    let own_nodes = [
        (test.node.as_slice(), place.at("node")),
        (test.start.as_deref().unwrap_or_default(), place.at("start")),
        (expect.visited.as_deref().unwrap_or_default(), expected.at("visited")),
        (expect.next.as_deref().unwrap_or_default(), expected.at("next")),
    ];
    for (names, place) in own_nodes {
        names.iter().for_each(|name| check_known("node", name, graph.nodes.keys(), place));
    }
    let can_begin = test.node.iter().chain(test.start.iter().flatten()).all(|node| graph.nodes.contains_key(node));
    if can_begin
        && !test.retry
        && !place.is_damaged()
        && let Err(bad) = opening(&masks::admit_in_fields(graph, test), test, Uuid::nil())
    {
        let (key, hint) = match test.is_staged() {
            true => ("state", "`state` takes the workflow's fields"),
            false => ("input", "`input` is that of a request for a run; `state` can set any field"),
        };
        place.at(key).key(&bad.field).fault(bad.message, hint);
    }
    for field in expect.state.iter().flat_map(|state| state.keys()) {
        check_known("field", field, graph.state.keys(), expected.at("state").key(field));
    }
    for call in expect.calls.iter().flatten() {
        check_known("tool", &call.tool, plan.tools.keys(), expected.at("calls"));
    }
    test.tools.keys().for_each(|tool| check_known("tool", tool, plan.tools.keys(), place.at("tools").key(tool)));

    let has_memory = |node: &Node| node.agent.as_ref().is_some_and(|agent| agent.memory.0.is_some());
    check_nodes(plan, &test.replies, place.at("replies"), "asks a model", |node| node.agent.is_some());
    check_nodes(plan, &test.searches, place.at("searches"), "searches", |node| {
        node.search.is_some() || has_memory(node)
    });
    check_nodes(plan, &test.recalls, place.at("recalls"), "recalls", |node| node.recall.is_some() || has_memory(node));
    check_nodes(plan, &test.remembers, place.at("remembers"), "remembers", |node| node.remember.is_some());
    check_nodes(plan, &test.scripts, place.at("scripts"), "has a script", |node| node.script.is_some());
    check_nodes(plan, &test.decisions, place.at("decisions"), "can ask for a decision", |node| {
        node.approval.is_some() || node.tool.is_some() || node.agent.is_some()
    });
}

/// Each key is a node, or a path that ends in one, of the workflow or of a child.
fn check_nodes<T>(plan: &Plan, section: &Section<T>, place: Place, deed: &str, does_it: impl Fn(&Node) -> bool) {
    let nodes = plan.graphs.values().flat_map(|graph| &graph.nodes);
    let fitting: Vec<&Name> = nodes.filter(|(_, node)| does_it(node)).map(|(name, _)| name).collect();
    for key in section.keys() {
        let name = key.rsplit('/').next().and_then(|last| last.split('[').next()).unwrap_or_default();
        if !fitting.iter().any(|known| &***known == name) {
            place.key(key).fault(format!("there is no node `{name}` that {deed}"), suggest(name, &fitting));
        }
    }
}
