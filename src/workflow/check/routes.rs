//! Checks of the graph's edges.

use std::collections::HashSet;

use crate::value::{Name, closest, suggest};
use crate::workflow::{END, Workflow};
use crate::yaml::Place;

pub fn check(workflow: &Workflow, file: Place) {
    let check_target = |target: &Name, may_end: bool, place: Place| {
        if !(workflow.nodes.contains_key(target) || may_end && &**target == END) {
            let known = workflow.nodes.keys().map(|name| &**name).chain(may_end.then_some(END));
            place.holding(target).fault(format!("unknown node `{target}`"), suggest(target, known));
        }
    };
    if workflow.start.0.is_empty() {
        file.at("start").fault("`start` names no node", "give the node that runs first");
    }
    workflow.start.0.iter().for_each(|target| check_target(target, false, file.at("start")));
    for (name, node) in &workflow.nodes {
        let place = file.at("nodes").at(name);
        node.next.targets().for_each(|target| check_target(target, true, place.at("next")));
        node.on_error.iter().for_each(|target| check_target(target, true, place.at("on_error")));
        node.on_reject.iter().for_each(|target| check_target(target, true, place.at("on_reject")));
        let last_resort = node.next.0.iter().position(|case| case.when.is_none());
        if let Some(index) = last_resort.filter(|index| index + 1 < node.next.0.len() && !place.at("next").is_damaged())
        {
            place
                .at("next")
                .item(index)
                .fault("the cases after this one are never reached", "a case without `when` goes last");
        }
    }
    check_reachable(workflow, file);
}

/// Gives a faulty edge the benefit of the doubt, so that one mistake is reported once.
fn check_reachable(workflow: &Workflow, file: Place) {
    let nodes = file.at("nodes");
    let mut reached = HashSet::new();
    let mut pending: Vec<_> = workflow.start.0.iter().collect();
    while let Some(target) = pending.pop() {
        let meant = workflow.nodes.get_key_value(target).map(|(name, _)| name);
        let Some(name) = meant.or_else(|| closest(target, workflow.nodes.keys())) else { continue };
        if !reached.insert(name) {
            continue;
        }
        let place = nodes.at(name);
        pending.extend(workflow.nodes[name].successors());
        if place.at("next").is_blank() {
            return;
        } else if place.is_damaged() {
            pending.extend(workflow.nodes.keys().filter(|other| place.find(other).is_some()));
        }
    }
    for name in workflow.nodes.keys().filter(|name| !reached.is_empty() && !reached.contains(name)) {
        let hint = "route to it from `start` or another node, or remove it";
        nodes.key(name).fault(format!("the node `{name}` is unreachable"), hint);
    }
}
