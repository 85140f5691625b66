//! Records sensitive values in the journal, in the same commit as the first event that contains them, so that
//! every view can mask them.

use uuid::Uuid;

use super::{Run, Turn};
use crate::journal::{Answer, Callee, Fact, Outcome, Path, Reply, Secret, Site};
use crate::state::{Reducer, Write};
use crate::value::lenient::{self, Fragment};
use crate::value::{Json, Name};
use crate::workflow::{Location, Node, Plan, SensitiveFlows, ToolSpec};

impl Turn<'_> {
    /// Records the sensitive arguments of a proposed call.
    pub(super) fn conceal(&mut self, run: Uuid, tool: &str, args: &Json) {
        let Some(plan) = self.thread.run(run).map(|run| self.world.plan(&run.order.version)) else { return };
        let mut collector = Collector::new(&plan);
        // The settings may have marked more arguments since the plan was pinned.
        let specs = ToolSpec::chain(&plan.tools, tool).flat_map(|(name, pinned)| [Some(pinned), self.world.tool(name)]);
        for name in specs.flatten().flat_map(|spec| &spec.sensitive) {
            // Arguments that are not a map could contain the value anywhere.
            let value = if args.is_object() { &args[&**name] } else { args };
            Secret::collect_from(name, value, false, &mut collector.secrets);
        }
        if !collector.flows.is_empty() {
            collector.collect_value(&Location::Arguments { tool: tool.into() }, &[], args);
        }
        self.record_secrets(run, collector.secrets);
    }

    pub(super) fn conceal_in(&mut self, run: Uuid, reply: &Reply) {
        for call in &reply.message.tool_calls {
            let args = lenient::parse(&call.arguments).unwrap_or_else(|_| call.arguments.as_str().into());
            self.conceal(run, &call.name, &args);
        }
    }

    /// The values in `fact` that the workflow copies into a sensitive argument. `fact` has not been applied yet.
    pub(super) fn find_secrets(&self, run: Uuid, fact: &Fact) -> Vec<Secret> {
        let run = self.thread.run(run);
        let order = match (fact, run) {
            (Fact::Queued(order), _) => order,
            (
                Fact::ChildStarted { .. } | Fact::TaskEnded { .. } | Fact::CallEnded { .. } | Fact::Resolved { .. },
                Some(run),
            ) => &run.order,
            _ => return Vec::new(),
        };
        let plan = self.world.plan(&order.version);
        let mut collector = Collector::new(&plan);
        if !collector.flows.is_empty() {
            collector.collect_fact(run, fact);
        }
        collector.secrets
    }

    pub(super) fn record_secrets(&mut self, run: Uuid, mut secrets: Vec<Secret>) {
        secrets.sort();
        secrets.dedup();
        secrets.retain(|secret| !self.thread.secrets.contains(secret));
        if !secrets.is_empty() {
            self.emit(run, Fact::Concealed(secrets));
        }
    }
}

/// Returns the name of a sensitive argument that holds the mask instead of a value.
pub(super) fn find_masked_argument<'a>(tool: &'a ToolSpec, args: &Json) -> Option<&'a Name> {
    tool.sensitive.iter().find(|name| args[&***name] == Secret::MASK)
}

impl Run {
    /// Whether the tokens of the model call at `site` may be streamed. A summary is not the agent's reply, and a
    /// sensitive value cannot be masked until the whole reply is known.
    pub fn may_stream_reply(&self, plan: &Plan, site: &Site) -> bool {
        let Some((_, location)) = self.find_node(plan, &site.path) else { return true };
        let is_sensitive = plan.get_sensitive_flows().get_selectors(&location).iter().any(|selector| {
            !selector.has_descendant() && ["text", "output"].iter().any(|key| selector.enter_key(key).is_some())
        });
        !is_sensitive && matches!(self.flights.get(site), Some(Callee::Model { is_summary: false, .. }))
    }

    /// The node of the task at `path`, and the location of its result.
    fn find_node<'a>(&self, plan: &'a Plan, path: &Path) -> Option<(&'a Node, Location)> {
        let workflow = &self.scopes.get(&path.scope())?.workflow;
        let (name, node) = plan.graphs.get(workflow)?.nodes.get_key_value(path.node())?;
        Some((node, Location::Result { workflow: workflow.clone(), node: name.clone() }))
    }
}

struct Collector<'a> {
    plan: &'a Plan,
    flows: &'a SensitiveFlows,
    secrets: Vec<Secret>,
}

impl<'a> Collector<'a> {
    fn new(plan: &'a Plan) -> Self {
        Self { plan, flows: plan.get_sensitive_flows(), secrets: Vec::new() }
    }

    fn collect_fact(&mut self, run: Option<&Run>, fact: &Fact) {
        match (fact, run) {
            (Fact::Queued(order), _) => {
                let state = Location::State { workflow: order.opening.workflow.clone() };
                // A fork's defaults are the state of its checkpoint.
                let copied = order.opening.defaults.iter().filter(|_| order.origin.is_some());
                self.collect_writes(&state, copied.chain(&order.opening.input));
                for (key, value) in &order.metadata {
                    self.collect_value(&Location::Metadata, &[key], value);
                }
            }
            (Fact::ChildStarted { opening, .. }, _) => {
                self.collect_writes(&Location::State { workflow: opening.workflow.clone() }, &opening.input);
            }
            (Fact::TaskEnded { path, end }, Some(run)) => {
                if let Some(scope) = run.scopes.get(&path.scope()) {
                    let writes = end.writes.iter().filter(|write| write.reducer != Reducer::Messages);
                    self.collect_writes(&Location::State { workflow: scope.workflow.clone() }, writes);
                }
            }
            (Fact::CallEnded { site, callee, outcome, .. }, Some(run)) => {
                if let Some((node, result)) = run.find_node(self.plan, &site.path) {
                    self.collect_outcome(node, &result, callee, outcome);
                }
            }
            (Fact::Resolved { site, answer, .. }, Some(run)) => {
                if let Some((node, result)) = run.find_node(self.plan, &site.path) {
                    self.collect_decision(node, &result, answer);
                }
            }
            _ => {}
        }
    }

    fn collect_writes<'w>(&mut self, state: &Location, writes: impl IntoIterator<Item = &'w Write>) {
        for write in writes {
            self.collect_value(state, &[&write.field], &write.value);
        }
    }

    fn collect_outcome(&mut self, node: &Node, result: &Location, callee: &Callee, outcome: &Outcome) {
        let value = match outcome {
            _ if self.flows.get_selectors(result).is_empty() => return,
            Outcome::Reply(reply) => {
                self.collect_value(result, &["text"], &reply.message.content.as_str().into());
                for fragment in lenient::find_fragments(&reply.message.content) {
                    if let Fragment::Valid(candidate) = fragment {
                        self.collect_value(result, &["output"], &candidate);
                    }
                }
                return;
            }
            Outcome::Value(value) | Outcome::Cached(value) => value,
            Outcome::Failed(error) if let Some(value) = &error.result => value,
            _ => return,
        };
        match callee {
            Callee::Tool(_) | Callee::Workflow(_) => self.collect_value(result, node.get_tool_result_path(), value),
            _ if node.agent.is_none() => self.collect_value(result, &[], value),
            _ => {}
        }
    }

    fn collect_decision(&mut self, node: &Node, result: &Location, answer: &Answer) {
        if let Some(comment) = &answer.comment {
            self.collect_value(result, &["comment"], &comment.as_str().into());
        }
        let Some(value) = &answer.value else { return };
        // Depending on the interrupt, it is a form's value, an agent's output, or the result of a call in doubt.
        for path in [&["value"], &["output"], node.get_tool_result_path()] {
            self.collect_value(result, path, value);
        }
    }

    /// `value` is the part of `location` at `path`.
    fn collect_value(&mut self, location: &Location, path: &[&str], value: &Json) {
        let key = path.last().copied().unwrap_or("result");
        for selector in self.flows.get_selectors(location).iter().filter_map(|selector| selector.enter_path(path)) {
            selector.visit_matches(key, value, &mut |key, value, is_member| {
                Secret::collect_from(key, value, is_member, &mut self.secrets);
            });
        }
    }
}
