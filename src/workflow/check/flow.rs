//! Checks of how a run must go: writes that cannot but collide, and loops that cannot end.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;

use crate::state::Reducer;
use crate::template::Data;
use crate::value::Name;
use crate::workflow::{END, Node, Workflow};
use crate::yaml::Place;

pub fn check(workflow: &Workflow, nodes: Place) {
    let mut sources: HashMap<&Name, BTreeSet<&str>> = workflow.start.0.iter().map(|name| (name, [""].into())).collect();
    for (name, node) in &workflow.nodes {
        node.successors().for_each(|to| sources.entry(to).or_default().extend([&**name]));
        check_items(workflow, node, nodes.at(name));
    }
    let cases = workflow.nodes.values().flat_map(|node| &node.next.0);
    for fork in cases.map(|case| &case.to).chain([&workflow.start]).filter(|targets| targets.0.len() > 1) {
        // A node that others lead to as well may be held back at a join, so only those with the same
        // sources are sure to share a step.
        let mut together: IndexMap<_, Vec<_>> = IndexMap::new();
        fork.0
            .iter()
            .filter(|name| workflow.nodes.contains_key(*name))
            .for_each(|name| together.entry(&sources[name]).or_default().push(name));
        together.into_values().for_each(|step| check_lockstep(workflow, step, &sources, nodes));
    }
    if !nodes.is_damaged() {
        check_exits(workflow, nodes);
    }
}

fn overwrites<'a>(workflow: &'a Workflow, node: &'a Node) -> impl Iterator<Item = (&'static str, &'a Name)> {
    let is_plain = |field: &Name| workflow.state.get(field).is_some_and(|field| field.reducer == Reducer::Replace);
    node.writes()
        .filter(move |(key, field, _)| *key == "replace" || is_plain(field))
        .map(|(key, field, _)| (key, field))
}

const REMEDY: &str = "write to a field with a reducer, such as `append` or `merge`, through `set`";

fn check_items(workflow: &Workflow, node: &Node, place: Place) {
    let mut written = HashSet::new();
    for (key, field) in overwrites(workflow, node) {
        let (place, message) =
            (place.at(key).key(field), format!("each item overwrites `{field}`, so a second item fails the run"));
        match node.for_each.as_ref().map(Data::constant) {
            _ if !written.insert(field) => {
                place.fault(format!("this node overwrites `{field}` twice"), "keep one of the writes")
            }
            Some(Some(items)) if items.as_array().is_some_and(|items| items.len() > 1) => place.fault(message, REMEDY),
            Some(None) => place.warn(message, REMEDY),
            _ => {}
        }
    }
}

/// Follows branches for as long as they are sure to move in step.
fn check_lockstep<'a>(
    workflow: &'a Workflow,
    mut step: Vec<&'a Name>,
    sources: &HashMap<&Name, BTreeSet<&str>>,
    nodes: Place,
) {
    let mut seen = HashSet::new();
    step.retain(|name| seen.insert(*name));
    while step.len() > 1 {
        let mut writers = HashMap::new();
        for &name in &step {
            for (key, field) in overwrites(workflow, &workflow.nodes[name]) {
                if let Some(other) = Some(*writers.entry(field).or_insert(name)).filter(|other| *other != name) {
                    nodes
                        .at(name)
                        .at(key)
                        .key(field)
                        .fault(format!("`{other}` and `{name}` both overwrite `{field}` in one step"), REMEDY);
                }
            }
        }
        let sure = step.iter().map(|name| &workflow.nodes[*name].next).filter(|next| !next.is_conditional());
        let next = sure.flat_map(|next| next.targets()).filter(|to| workflow.nodes.contains_key(*to));
        step = next.filter(|to| sources[to].len() == 1 && seen.insert(to)).collect();
    }
}

fn check_exits(workflow: &Workflow, nodes: Place) {
    let mut endless: BTreeSet<_> = (0..workflow.nodes.len()).collect();
    let is_endless = |name: &Name, endless: &BTreeSet<usize>| {
        &**name != END && workflow.nodes.get_index_of(name).is_some_and(|at| endless.contains(&at))
    };
    loop {
        let before = endless.len();
        for (index, node) in workflow.nodes.values().enumerate().rev() {
            let routes = node
                .next
                .0
                .iter()
                .map(|case| &case.to.0[..])
                .chain([&node.on_error, &node.on_reject].into_iter().flatten().map(std::slice::from_ref));
            let ends_by_refusal = node.approval.is_some() && node.on_reject.is_none();
            if node.next.can_fall_through() || ends_by_refusal || { routes }
                .any(|route| !route.iter().any(|to| is_endless(to, &endless)))
            {
                endless.remove(&index);
            }
        }
        if endless.len() == before {
            break;
        }
    }
    // An endless node leads to another, so a walk among them comes round to a node of the loop itself.
    let mut walked = HashSet::new();
    let mut walk = std::iter::successors(
        endless.first().and_then(|&at| workflow.nodes.get_index(at)).map(|(name, _)| name),
        |name| workflow.nodes[*name].successors().find(|to| is_endless(to, &endless)),
    );
    if let Some(name) = walk.find(|name| !walked.insert(*name)) {
        nodes.key(name).warn(
            format!("the loop through `{name}` has no exit"),
            "add a `when` that leads out, or every run ends at `max_steps`",
        );
    }
}
