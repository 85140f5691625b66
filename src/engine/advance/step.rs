//! Steps: their nodes start together, and the next step begins when all have ended.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::task::Poll;

use super::{Advance, Progress};
use crate::engine::fold::Scope;
use crate::journal::{Fact, Failure, Path, Schedule, Trigger};
use crate::value::Name;
use crate::workflow::Graph;

impl Advance<'_, '_> {
    /// Ready once the scope's workflow has nothing left to run, or has failed.
    pub(super) fn poll_scope(&mut self, path: &Path) -> Progress<()> {
        let plan = self.plan;
        let scope = &self.run().scopes[path];
        let graph = &plan.graphs[&scope.workflow];
        if scope.has_begun {
            if !scope.step_is_over() {
                return Poll::Pending;
            }
            let (step, next) = (scope.steps + 1, conclude(graph, scope)?);
            self.emit(Fact::StepEnded { scope: path.clone(), step, next });
        }
        let scope = &self.run().scopes[path];
        let due: Vec<_> = scope.schedule.due.iter().map(|trigger| trigger.node.clone()).collect();
        let Some(first) = due.first() else { return Poll::Ready(Ok(())) };
        if scope.steps - scope.counted_from >= graph.limits.max_steps {
            let message = format!(
                "`{}` reached its limit of {} steps before `{first}`; give its loop an exit, or raise `limits.max_steps`",
                graph.name, graph.limits.max_steps
            );
            return Poll::Ready(Err(Failure { node: Some(first.clone()), ..Failure::new("max_steps", message) }));
        }
        due.iter().for_each(|node| self.start_task(path.with_node(node), graph));
        Poll::Pending
    }

    pub(super) fn start_task(&mut self, path: Path, graph: &Graph) {
        self.emit(Fact::TaskStarted { reads: graph.reads(path.node()).clone(), path: path.clone() });
        self.pending.push_back(path);
    }
}

/// Judges a step whose nodes have all ended, and settles the next.
fn conclude(graph: &Graph, scope: &Scope) -> Result<Schedule, Failure> {
    if let Some(failure) = scope.ended().find_map(|(_, end)| end.own.unhandled()) {
        return Err(Failure::clone(failure));
    }
    let mut overwriters: HashMap<&Name, &Name> = HashMap::new();
    for (Trigger { node, .. }, end) in scope.ended() {
        for write in end.writes().filter(|write| write.overwrites()) {
            if let Some(earlier) = overwriters.insert(&write.field, node) {
                let writers = if earlier == node {
                    format!("two items of `{node}`")
                } else {
                    format!("`{earlier}` and `{node}`")
                };
                let message =
                    format!("{writers} both overwrite `{}` in one step; give the field a reducer", write.field);
                return Err(Failure { node: Some(node.clone()), ..Failure::new("write_conflict", message) });
            }
        }
    }
    let arrivals = scope.ended().flat_map(|(from, end)| {
        let arrive = |to: &Name| Trigger {
            laps: graph.laps_after(&from.node, to, &from.laps),
            error: end.own.error.clone(),
            ..Trigger::new(to.clone())
        };
        end.own.next.iter().map(arrive)
    });
    Ok(schedule(graph, scope.schedule.waiting.iter().cloned().chain(arrivals)))
}

/// Merges the branches that arrive at one node, and holds back each node that another can still reach.
pub fn schedule(graph: &Graph, arrivals: impl Iterator<Item = Trigger>) -> Schedule {
    let mut merged = BTreeMap::new();
    for arrival in arrivals {
        match merged.entry(graph.position(&arrival.node)) {
            Entry::Vacant(place) => drop(place.insert(arrival)),
            Entry::Occupied(place) => {
                let trigger = place.into_mut();
                trigger.error = trigger.error.take().or(arrival.error);
                for (id, laps) in arrival.laps {
                    trigger.laps.entry(id).and_modify(|own| *own = laps.max(*own)).or_insert(laps);
                }
            }
        }
    }
    let waits = |one: &Trigger| {
        merged
            .values()
            .any(|other| other.node != one.node && graph.waits_for((&one.node, &one.laps), (&other.node, &other.laps)))
    };
    let (waiting, due) = merged.values().cloned().partition(waits);
    match (Schedule { due, waiting }) {
        // Branches that entered tangled loops by different doors can each reach the other.
        Schedule { due, waiting } if due.is_empty() => Schedule { due: waiting, waiting: due },
        schedule => schedule,
    }
}
