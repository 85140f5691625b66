//! Finds the approvals that a fork must ask for before it continues.
//!
//! The tool gate needs no help: a fork has no call records, so each gated call is proposed again. An `approval` node
//! guards only by its position in the graph, and a fork can start behind it, or on a route that was chosen from
//! values that its edits replace.

use std::collections::{BTreeSet, HashSet};

use super::Checkpoint;
use crate::journal::{ApprovalGate, Schedule, Trigger};
use crate::state::{Reducer, Write};
use crate::value::Name;
use crate::workflow::{Field, Graph, Node, Plan, ToolSpec};

/// The edges that a traversal follows.
#[derive(Clone, Copy)]
enum Edges {
    Next,
    /// `on_error` and `on_reject` too.
    All,
}

/// Returns the checkpoint's next step, preceded by a step of confirmations if the fork needs any.
pub(super) fn schedule_first_step(plan: &Plan, checkpoint: &Checkpoint, edits: &[Write]) -> Schedule {
    let triggers = checkpoint.next.due.iter().chain(&checkpoint.next.waiting).cloned();
    // The first checkpoint of a fork still has that fork's own confirmations ahead.
    let (unconfirmed, next): (Vec<_>, Vec<_>) = triggers.partition(|trigger| !trigger.confirmations.is_empty());
    let mut gates = BTreeSet::new();
    for trigger in unconfirmed {
        gates.extend(trigger.confirmations.into_iter().map(|roles| ApprovalGate { node: trigger.node.clone(), roles }));
    }
    let runs_next_alone = |gate: &ApprovalGate| matches!(&checkpoint.next.due[..], [only] if only.node == gate.node);
    gates.extend(checkpoint.approvals.iter().filter(|gate| !runs_next_alone(gate)).cloned());

    let graph = plan.root();
    let is_edited = has_edited_state(graph, checkpoint, edits);
    let mut sources: Vec<&Name> = next.iter().map(|trigger| &trigger.node).collect();
    // Kept values also choose the routes of the new thread's later runs.
    if graph.state.values().any(is_kept_value) {
        sources.extend(graph.start.0.iter());
    }
    for (name, node) in &graph.nodes {
        let may_carry_approval = !checkpoint.is_first_run && writes_kept_value(graph, node);
        if is_edited || may_carry_approval {
            let role_lists = list_approval_roles(plan, node);
            if !role_lists.is_empty() && can_bypass(graph, &sources, name) {
                gates.extend(role_lists.into_iter().map(|roles| ApprovalGate { node: name.clone(), roles }));
            }
        }
    }
    if gates.is_empty() {
        return checkpoint.next.clone();
    }
    let build_trigger = |node: &Name| Trigger {
        confirmations: gates.iter().filter(|gate| gate.node == *node).map(|gate| gate.roles.clone()).collect(),
        ..Trigger::new(node.clone())
    };
    let due = graph.nodes.keys().map(build_trigger).filter(|trigger| !trigger.confirmations.is_empty()).collect();
    Schedule { due, waiting: next }
}

/// Whether the fork's state may be one that no run reaches from any input. The source may itself be an edited fork.
fn has_edited_state(graph: &Graph, checkpoint: &Checkpoint, edits: &[Write]) -> bool {
    let is_input = |edit: &Write| {
        let bypasses_reducer = edit.reset && edit.reducer != Reducer::Replace;
        checkpoint.step == 0 && graph.state[&edit.field].input.is_some() && !bypasses_reducer
    };
    checkpoint.order.origin.is_some() || !edits.iter().all(is_input)
}

/// Whether `node` can record a decision for the thread's later runs to act on.
fn writes_kept_value(graph: &Graph, node: &Node) -> bool {
    node.writes().any(|(_, name, _)| is_kept_value(&graph.state[name]))
}

fn is_kept_value(field: &Field) -> bool {
    field.is_kept() && field.reducer != Reducer::Messages
}

/// Returns the `roles` of the approval in `node`, or of those in the workflows that it runs at any depth.
fn list_approval_roles(plan: &Plan, node: &Node) -> Vec<Vec<Name>> {
    let mut role_lists = Vec::new();
    let mut visited_workflows = HashSet::new();
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        role_lists.extend(node.approval.iter().map(|approval| approval.roles.clone()));
        let tools = node.tools().flat_map(|tool| ToolSpec::chain(&plan.tools, tool));
        for workflow in tools.filter_map(|(_, tool)| tool.workflow.as_ref()).chain(&node.workflow) {
            if visited_workflows.insert(workflow) {
                pending.extend(plan.graphs[workflow].nodes.values());
            }
        }
    }
    role_lists
}

/// Whether a route from `sources` reaches a side effect without passing `gate`. A node that only leads up to `gate`,
/// such as a lookup, does not count, and neither does an error handler, unless `gate` also leads to it.
fn can_bypass(graph: &Graph, sources: &[&Name], gate: &Name) -> bool {
    let list_side_effects = |edges| {
        let mut reached = find_reachable(graph, sources.iter().copied(), gate, edges);
        reached.retain(|name| *name != gate && has_side_effects(&graph.nodes[*name]));
        reached
    };
    let guarded = find_reachable(graph, graph.nodes[gate].next.targets(), gate, Edges::Next);
    let leads_to_gate = |name: &Name| find_reachable(graph, [name], gate, Edges::Next).contains(gate);
    !list_side_effects(Edges::All).is_disjoint(&guarded)
        || !list_side_effects(Edges::Next).into_iter().all(leads_to_gate)
}

/// Returns `sources` and the nodes that `edges` lead to from them. It does not continue past `boundary`.
fn find_reachable<'a>(
    graph: &'a Graph,
    sources: impl IntoIterator<Item = &'a Name>,
    boundary: &Name,
    edges: Edges,
) -> HashSet<&'a Name> {
    let mut reached = HashSet::new();
    let mut pending = Vec::from_iter(sources);
    while let Some(name) = pending.pop() {
        // `end` is a target, but no node.
        if let Some(node) = graph.nodes.get(name)
            && reached.insert(name)
            && name != boundary
        {
            match edges {
                Edges::Next => pending.extend(node.next.targets()),
                Edges::All => pending.extend(node.successors()),
            }
        }
    }
    reached
}

fn has_side_effects(node: &Node) -> bool {
    node.tools().next().is_some() || node.workflow.is_some() || node.remember.is_some()
}
