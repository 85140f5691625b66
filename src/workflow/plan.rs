use std::sync::OnceLock;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Graph, SensitiveFlows, ToolSpec, Workflow};
use crate::value::{Name, short_digest};

/// All that a run is pinned to: its workflow, that workflow's children, and their tools.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// A digest of the rest.
    pub version: Name,
    /// The run's own workflow comes first.
    pub graphs: IndexMap<Name, Graph>,
    pub tools: IndexMap<Name, ToolSpec>,
    #[serde(skip)]
    sensitive_flows: OnceLock<SensitiveFlows>,
}

impl Plan {
    pub fn new(version: Name, graphs: IndexMap<Name, Graph>, tools: IndexMap<Name, ToolSpec>) -> Self {
        Self { version, graphs, tools, sensitive_flows: OnceLock::new() }
    }

    /// Gathers what `root` needs from a checked project.
    pub fn gather(root: &Name, all_graphs: &IndexMap<Name, Graph>, all_tools: &IndexMap<Name, ToolSpec>) -> Self {
        let mut graphs: IndexMap<Name, Graph> = IndexMap::new();
        let mut tools = IndexMap::new();
        let mut pending = vec![root];
        while let Some(name) = pending.pop() {
            let graph = &all_graphs[name];
            if graphs.insert(name.clone(), graph.clone()).is_none() {
                for node in graph.nodes.values() {
                    pending.extend(&node.workflow);
                    for (name, spec) in node.tools().flat_map(|tool| ToolSpec::chain(all_tools, tool)) {
                        pending.extend(&spec.workflow);
                        let parameters = spec
                            .parameters
                            .clone()
                            .or_else(|| Some(all_graphs[spec.workflow.as_ref()?].input_schema()));
                        tools.insert(name.clone(), ToolSpec { parameters, ..spec.clone() });
                    }
                }
            }
        }
        // A direct start would bypass the tool's approval.
        if all_graphs[root].is_gated(all_tools) {
            graphs[0] = Workflow { internal: true, ..Workflow::clone(&all_graphs[root]) }.into();
        }
        let stored = serde_json::to_vec(&(&graphs, &tools)).expect("a plan is plain data");
        Self::new(short_digest(stored, 10).into(), graphs, tools)
    }

    pub fn get_sensitive_flows(&self) -> &SensitiveFlows {
        self.sensitive_flows.get_or_init(|| SensitiveFlows::analyze(self))
    }

    /// Whether a run can search knowledge or memories.
    pub fn embeds(&self) -> bool {
        let mut nodes = self.graphs.values().flat_map(|graph| graph.nodes.values());
        self.tools.values().any(|tool| tool.embeds)
            || nodes.any(|node| {
                node.search.is_some()
                    || node.recall.is_some()
                    || node.agent.as_ref().is_some_and(|agent| agent.memory.0.is_some())
            })
    }

    pub fn root(&self) -> &Graph {
        &self.graphs[0]
    }
}
