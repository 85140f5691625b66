//! Which routes the tests have taken.

use std::collections::{HashMap, HashSet};

use crate::journal::{Event, Fact, Path};
use crate::project::Plans;
use crate::value::{Name, excerpt};
use crate::workflow::{END, Graph, Node};

#[derive(Default)]
pub struct Coverage {
    /// By workflow: the nodes that have ended, and how each went on.
    taken: HashMap<Name, HashSet<(Name, Way)>>,
    /// The workflow of each scope of the thread that is being noted.
    scopes: HashMap<Path, Name>,
}

/// The journal has a route's targets and not its case, so two cases with the same targets count as one.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Way {
    To(Vec<Name>),
    OnError,
    OnReject,
}

pub struct Tally {
    pub routes: usize,
    pub taken: usize,
    /// A line for each route that no test took, or for a whole workflow that none ran.
    pub gaps: Vec<String>,
}

impl Coverage {
    pub(super) fn note(&mut self, events: &[Event]) {
        for event in events {
            match &event.fact {
                Fact::Queued(order) => self.enter(Path::default(), &order.opening.workflow),
                Fact::ChildStarted { path, opening } => self.enter(path.clone(), &opening.workflow),
                Fact::TaskEnded { path, end } if path.item().is_none() && end.unhandled().is_none() => {
                    let way = match &end.error {
                        None => Way::To(end.next.clone()),
                        Some(error) if error.is_refusal() => Way::OnReject,
                        Some(_) => Way::OnError,
                    };
                    let workflow = self.scopes[&path.scope()].clone();
                    self.taken.entry(workflow).or_default().insert((path.node().into(), way));
                }
                _ => {}
            }
        }
    }

    fn enter(&mut self, scope: Path, workflow: &Name) {
        self.scopes.insert(scope, workflow.clone());
        self.taken.entry(workflow.clone()).or_default();
    }

    pub fn tally(&self, plans: &Plans) -> Tally {
        let mut tally = Tally { routes: 0, taken: 0, gaps: Vec::new() };
        for (workflow, plan) in plans {
            let routes = routes(plan.root());
            tally.routes += routes.len();
            let Some(taken) = self.taken.get(workflow) else {
                tally.gaps.push(format!("{workflow}: no test runs it"));
                continue;
            };
            for (route, label) in routes {
                if taken.contains(&route) {
                    tally.taken += 1;
                } else {
                    tally.gaps.push(format!("{workflow}: {} → {label}", route.0));
                }
            }
        }
        tally
    }
}

fn routes(graph: &Graph) -> Vec<((Name, Way), String)> {
    let of_node = |(name, node): (&Name, &Node)| {
        ways(node).into_iter().map(|(way, label)| ((name.clone(), way), label)).collect::<Vec<_>>()
    };
    graph.nodes.iter().flat_map(of_node).collect()
}

fn ways(node: &Node) -> Vec<(Way, String)> {
    let otherwise = if node.next.is_conditional() { " (otherwise)" } else { "" };
    let mut ways = Vec::new();
    for case in &node.next.0 {
        let targets = case.to.0.iter().filter(|to| &***to != END).cloned().collect();
        let condition = case.when.as_ref().map(|when| format!(" (when {})", excerpt(when.source().trim(), 80)));
        ways.push((Way::To(targets), case.to.0.join(", ") + condition.as_deref().unwrap_or(otherwise)));
    }
    ways.extend(node.next.can_fall_through().then(|| (Way::To(Vec::new()), format!("{END}{otherwise}"))));
    ways.extend(node.on_error.iter().map(|to| (Way::OnError, format!("{to} (on_error)"))));
    ways.extend(node.on_reject.iter().map(|to| (Way::OnReject, format!("{to} (on_reject)"))));
    ways
}
