//! Traces each `sensitive` tool argument and field backwards through a plan, to the inputs, results and writes that it is
//! copied from. The engine masks a value at the first of those that it reaches.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{Agent, Graph, Node, Plan, ToolSpec};
use crate::state::Reducer;
use crate::template::{Data, Selector};
use crate::value::Name;

/// Ends the analysis of a loop that unwraps a field into itself, such as `set: {list: "{{ state.list.rest }}"}`.
const MAX_SELECTOR_SEGMENTS: usize = 8;

/// A value of a run that may contain sensitive parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    State {
        workflow: Name,
    },
    /// A node's `result` variable.
    Result {
        workflow: Name,
        node: Name,
    },
    Arguments {
        tool: Name,
    },
    Metadata,
}

#[derive(Debug, Default)]
pub struct SensitiveFlows(HashMap<Location, Vec<Selector>>);

impl SensitiveFlows {
    pub(super) fn analyze(plan: &Plan) -> Self {
        let mut analysis = Analysis { plan, flows: Self::default(), queue: Vec::new() };
        for (tool, spec) in &plan.tools {
            for argument in &spec.sensitive {
                analysis.add_selector(Location::Arguments { tool: tool.clone() }, Selector::from_key(argument));
            }
        }
        for (workflow, graph) in &plan.graphs {
            for (name, field) in graph.state.iter().filter(|(_, field)| field.sensitive) {
                let is_conversation = field.reducer == Reducer::Messages;
                let selector = if is_conversation { Selector::from_key("content") } else { Selector::default() };
                analysis.add_selector(Location::State { workflow: workflow.clone() }, selector.prepend_key(name));
            }
        }
        while let Some((location, selector)) = analysis.queue.pop() {
            match &location {
                Location::Arguments { tool } => analysis.trace_arguments(tool, &selector),
                Location::State { workflow } => analysis.trace_state(workflow, &selector),
                Location::Result { workflow, node } => {
                    let graph = &plan.graphs[workflow];
                    analysis.trace_result(NodeRef { graph, name: node, node: &graph.nodes[node] }, &selector);
                }
                Location::Metadata => {}
            }
        }
        analysis.flows
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_selectors(&self, location: &Location) -> &[Selector] {
        self.0.get(location).map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Copy)]
struct NodeRef<'a> {
    graph: &'a Graph,
    name: &'a Name,
    node: &'a Node,
}

impl NodeRef<'_> {
    fn get_result_location(self) -> Location {
        Location::Result { workflow: self.graph.name.clone(), node: self.name.clone() }
    }
}

fn list_nodes(plan: &Plan) -> impl Iterator<Item = NodeRef<'_>> {
    plan.graphs.values().flat_map(|graph| graph.nodes.iter().map(move |(name, node)| NodeRef { graph, name, node }))
}

struct Analysis<'a> {
    plan: &'a Plan,
    flows: SensitiveFlows,
    /// The selectors whose own sources have not been traced yet.
    queue: Vec<(Location, Selector)>,
}

impl Analysis<'_> {
    fn add_selector(&mut self, location: Location, selector: Selector) {
        let selectors = self.flows.0.entry(location.clone()).or_default();
        if selector.count_segments() <= MAX_SELECTOR_SEGMENTS && !selectors.contains(&selector) {
            selectors.push(selector.clone());
            self.queue.push((location, selector));
        }
    }

    /// `source` selects from the variables of the templates of `at`.
    fn add_source(&mut self, at: NodeRef, source: &Selector) {
        if let Some(selector) = source.enter_key("state") {
            self.add_selector(Location::State { workflow: at.graph.name.clone() }, selector);
        } else if let Some(selector) = source.enter_key("result") {
            self.add_selector(at.get_result_location(), selector);
        } else if let Some(selector) = source.enter_key("item") {
            self.trace_data(at, at.node.for_each.as_ref(), &selector);
        } else if let Some(selector) = source.enter_path(&["run", "metadata"]) {
            self.add_selector(Location::Metadata, selector);
        }
    }

    fn trace_data(&mut self, at: NodeRef, data: Option<&Data>, target: &Selector) {
        for source in data.map_or_default(|data| data.find_sources(target)) {
            self.add_source(at, &source);
        }
    }

    fn trace_arguments(&mut self, tool: &Name, selector: &Selector) {
        let plan = self.plan;
        for (primary, _) in plan.tools.iter().filter(|(_, spec)| spec.fallback.as_ref() == Some(tool)) {
            self.add_selector(Location::Arguments { tool: primary.clone() }, selector.clone());
        }
        for at in list_nodes(plan).filter(|at| at.node.tools().any(|name| name == &**tool)) {
            match (&at.node.agent, selector.get_last_key()) {
                (Some(agent), Some(key)) => self.trace_agent_context(at, agent, key),
                _ => self.trace_data(at, at.node.args.as_ref(), selector),
            }
        }
    }

    /// What a model copies cannot be traced. A value that it reads under the argument's own key is taken as the source.
    fn trace_agent_context(&mut self, at: NodeRef, agent: &Agent, key: &Name) {
        let target = Selector::from_descendant(key);
        for template in agent.system.iter().chain(&agent.prompt) {
            // A field such as `card_number` is taken as the source of the argument `card`.
            let mut sources = template.find_sources(&Selector::default());
            sources.retain(|source| {
                source.get_last_key().is_some_and(|name| format!("_{name}_").contains(&format!("_{key}_")))
            });
            for source in sources.into_iter().chain(template.find_sources(&target)) {
                self.add_source(at, &source);
            }
        }
        self.add_selector(at.get_result_location(), target.prepend_key("result").prepend_key("tool_results"));
    }

    fn trace_state(&mut self, workflow: &Name, selector: &Selector) {
        let plan = self.plan;
        for at in list_nodes(plan) {
            if at.graph.name == *workflow {
                // One sensitive message must not make every reply of the conversation sensitive.
                let writes =
                    at.node.writes().filter(|(_, field, _)| at.graph.state[*field].reducer != Reducer::Messages);
                for (_, field, data) in writes {
                    if let Some(target) = selector.enter_key(field) {
                        self.trace_data(at, Some(data), &target);
                    }
                }
            }
            if at.node.workflow.as_ref() == Some(workflow) {
                self.trace_data(at, at.node.input.as_ref(), selector);
            }
        }
        for (tool, _) in plan.tools.iter().filter(|(_, spec)| spec.workflow.as_ref() == Some(workflow)) {
            self.add_selector(Location::Arguments { tool: tool.clone() }, selector.clone());
        }
    }

    fn trace_result(&mut self, at: NodeRef, selector: &Selector) {
        let plan = self.plan;
        if let Some(child) = &at.node.workflow {
            self.add_selector(Location::State { workflow: child.clone() }, selector.clone());
        }
        if let Some(script) = &at.node.script {
            self.trace_script(at, script.source(), selector);
        }
        let Some(selector) = selector.enter_path(at.node.get_tool_result_path()) else { return };
        let specs = at.node.tools().flat_map(|tool| ToolSpec::chain(&plan.tools, tool));
        for child in specs.filter_map(|(_, spec)| plan.graphs.get(spec.workflow.as_ref()?)) {
            let has_outputs = child.state.values().any(|field| field.output);
            for (name, _) in child.state.iter().filter(|(_, field)| field.output || !has_outputs) {
                if let Some(target) = selector.enter_key(name) {
                    self.add_selector(Location::State { workflow: child.name.clone() }, target.prepend_key(name));
                }
            }
        }
    }

    /// JavaScript is not analyzed. If one key of the result is sensitive, the sources are the values that the script
    /// assigns to that key or reads under it. If the whole result is, they are all the values that it reads.
    fn trace_script(&mut self, at: NodeRef, source: &str, selector: &Selector) {
        static ASSIGNMENT_STARTS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?-u)(\w+)["']?\s*[:=]"#).expect("the pattern is valid"));
        let Some(key) = selector.get_last_key() else { return self.trace_script_reads(at, source, selector) };
        self.trace_script_reads(at, source, &Selector::from_descendant(key));
        for assignment in ASSIGNMENT_STARTS.captures_iter(source.as_bytes()) {
            let rest = &source[assignment.get_match().end()..];
            if assignment[1] == *key.as_bytes() && !rest.starts_with('=') {
                let expression = rest.split([',', ';', '}', '\n']).next().unwrap_or_default();
                self.trace_script_reads(at, expression, &Selector::default());
            }
        }
    }

    fn trace_script_reads(&mut self, at: NodeRef, source: &str, target: &Selector) {
        static READS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b((?:state|item|run)(?:\??\.\w+)*)\b(\()?").expect("the pattern is valid")
        });
        for read in READS.captures_iter(source.as_bytes()) {
            let path = String::from_utf8_lossy(&read[1]).replace('?', "");
            let method_count = usize::from(read.get(2).is_some());
            let keys = path.rsplit('.').skip(method_count);
            let source = keys.fold(target.clone(), |selector, key| selector.prepend_key(key));
            // A call of a local function that is named like a variable leaves no keys.
            if source != *target {
                self.add_source(at, &source);
            }
        }
    }
}
