//! A workflow with what follows from its shape: its loops, and who waits for whom at a join.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use serde::{Deserialize, Serialize, Serializer};

use super::{Node, Workflow};
use crate::value::Name;

/// How often a branch has gone round each loop that it is in. Loops at zero are left out.
pub type Laps = BTreeMap<usize, u32>;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Workflow")]
pub struct Graph(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    workflow: Workflow,
    edges: DiGraphMap<usize, ()>,
    /// The loop of which an edge closes a lap.
    closing: HashMap<(usize, usize), usize>,
    facts: Vec<NodeFacts>,
}

#[derive(Debug, Default)]
struct NodeFacts {
    loops: BTreeSet<usize>,
    reads: Arc<[Name]>,
    /// Who can still reach this node in the same lap. Worked out when a join first asks.
    upstream: OnceLock<Upstream>,
}

#[derive(Debug)]
struct Upstream {
    directly: HashSet<usize>,
    /// For each loop that this node is an entry of, those whose last edge closes a lap of it.
    by_closing: Vec<(usize, HashSet<usize>)>,
}

impl From<Workflow> for Graph {
    fn from(workflow: Workflow) -> Self {
        let index = |name: &Name| workflow.nodes.get_index_of(name);
        let mut edges = DiGraphMap::new();
        for (from, node) in workflow.nodes.values().enumerate() {
            edges.add_node(from);
            edges.extend(node.successors().filter_map(index).map(|to| (from, to)));
        }
        let starts: Vec<_> = workflow.start.0.iter().filter_map(index).collect();
        let facts =
            workflow.nodes.values().map(|node| NodeFacts { reads: reads(node), ..NodeFacts::default() }).collect();
        let mut compiled = Compiled { workflow, edges, closing: HashMap::new(), facts };
        compiled.find_loops(&starts);
        Self(Arc::new(compiled))
    }
}

fn reads(node: &Node) -> Arc<[Name]> {
    let conditions = node.next.0.iter().filter_map(|case| Some(case.when.as_ref()?.usage()));
    let usages = node.templates().into_iter().map(|(_, template)| template.usage()).chain(conditions);
    let fields: BTreeSet<_> =
        usages.flat_map(|usage| usage.keys_of(&["state"]).map(Name::from).collect::<Vec<_>>()).collect();
    fields.into_iter().collect()
}

/// The edges back to a loop's entries; but a cycle through only some of several entries is an inner
/// loop, whose laps the other entries' branches wait for.
fn closing_edges(
    graph: &DiGraphMap<usize, ()>,
    inside: &BTreeSet<usize>,
    entries: &BTreeSet<usize>,
) -> HashSet<(usize, usize)> {
    // For each node, the entries that reach it without passing another.
    let mut sources: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for &entry in entries {
        let mut pending = vec![entry];
        while let Some(node) = pending.pop() {
            if sources.entry(node).or_default().insert(entry) {
                pending.extend(graph.neighbors(node).filter(|to| inside.contains(to) && !entries.contains(to)));
            }
        }
    }
    let back = inside
        .iter()
        .flat_map(|&from| graph.neighbors(from).filter(|to| entries.contains(to)).map(move |to| (from, to)));
    let (inner, outer): (HashSet<_>, HashSet<_>) =
        back.partition(|(from, to)| sources[from].contains(to) && sources[from] != *entries);
    if outer.is_empty() { inner } else { outer }
}

impl Compiled {
    /// A loop is a strongly connected component, and an edge from inside it to one of its entries
    /// closes a lap. Without those edges, the components that remain are the inner loops.
    fn find_loops(&mut self, starts: &[usize]) {
        let mut count = 0;
        let mut pending = vec![self.edges.clone()];
        while let Some(part) = pending.pop() {
            for members in kosaraju_scc(&part) {
                if members.len() == 1 && !part.contains_edge(members[0], members[0]) {
                    continue;
                }
                let inside: BTreeSet<_> = members.into_iter().collect();
                let is_entry =
                    |node: usize| starts.contains(&node) || self.predecessors(node).any(|from| !inside.contains(&from));
                let mut entries: BTreeSet<_> = inside.iter().copied().filter(|&node| is_entry(node)).collect();
                if entries.is_empty() {
                    // Only in a loop that nothing reaches, which the check refuses.
                    entries.extend(inside.first());
                }
                let closing = closing_edges(&part, &inside, &entries);
                let mut inner = DiGraphMap::new();
                for &from in &inside {
                    self.facts[from].loops.insert(count);
                    for to in part.neighbors(from).filter(|to| inside.contains(to)) {
                        if closing.contains(&(from, to)) {
                            self.closing.insert((from, to), count);
                        } else {
                            inner.add_edge(from, to, ());
                        }
                    }
                }
                pending.push(inner);
                count += 1;
            }
        }
    }

    fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges.neighbors_directed(node, petgraph::Incoming)
    }

    fn upstream(&self, node: usize) -> &Upstream {
        let own_lap =
            |from, to| self.closing.get(&(from, to)).copied().filter(|id| self.facts[node].loops.contains(id));
        let reaching = |mut pending: Vec<usize>| {
            let mut found = HashSet::new();
            while let Some(to) = pending.pop() {
                if to != node && found.insert(to) {
                    pending.extend(self.predecessors(to).filter(|&from| own_lap(from, to).is_none()));
                }
            }
            found
        };
        self.facts[node].upstream.get_or_init(|| {
            let mut by_lap: BTreeMap<_, Vec<_>> = BTreeMap::new();
            self.predecessors(node).for_each(|from| by_lap.entry(own_lap(from, node)).or_default().push(from));
            let directly = reaching(by_lap.remove(&None).unwrap_or_default());
            Upstream {
                directly,
                by_closing: by_lap.into_iter().filter_map(|(id, closers)| Some((id?, reaching(closers)))).collect(),
            }
        })
    }
}

impl Graph {
    /// A node's place in the file, which orders the writes of a step.
    pub fn position(&self, node: &str) -> usize {
        self.nodes.get_index_of(node).expect("routes lead only to declared nodes")
    }

    /// The fields that a node's templates name.
    pub fn reads(&self, node: &str) -> &Arc<[Name]> {
        &self.0.facts[self.position(node)].reads
    }

    /// A branch's laps once it has followed the edge from one node to another.
    pub fn laps_after(&self, from: &str, to: &str, laps: &Laps) -> Laps {
        let (from, to) = (self.position(from), self.position(to));
        let mut laps = laps.clone();
        laps.retain(|id, _| self.0.facts[to].loops.contains(id));
        if let Some(&id) = self.0.closing.get(&(from, to)) {
            *laps.entry(id).or_default() += 1;
        }
        laps
    }

    /// The join rule: a triggered node waits for another that can still reach it in the same lap.
    pub fn waits_for(&self, (node, laps): (&str, &Laps), (other, other_laps): (&str, &Laps)) -> bool {
        let (node, other) = (self.position(node), self.position(other));
        let lap = |laps: &Laps, id: &usize| laps.get(id).copied().unwrap_or(0);
        if self.0.facts[node].loops.iter().any(|id| lap(other_laps, id) > lap(laps, id)) {
            return false;
        }
        let Upstream { directly, by_closing } = self.0.upstream(node);
        directly.contains(&other)
            || by_closing.iter().any(|(id, nodes)| nodes.contains(&other) && lap(other_laps, id) < lap(laps, id))
    }
}

impl std::ops::Deref for Graph {
    type Target = Workflow;

    fn deref(&self) -> &Workflow {
        &self.0.workflow
    }
}

impl Serialize for Graph {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.workflow.serialize(serializer)
    }
}
