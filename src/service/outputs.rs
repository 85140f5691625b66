//! What an end user sees of their thread: its progress, and what is marked as output. Everything is
//! let through by name, so that a new event or key is hidden until it is listed here.

use std::sync::Arc;

use serde_json::json;

use crate::journal::{Callee, Event, Fact, Path, Site};
use crate::state::{Reducer, State};
use crate::value::Json;
use crate::workflow::{Node, Plan};

/// The plans that must agree: that of the thread's latest run, and the one being served. So taking a
/// mark off hides at once, and putting one on reveals nothing of a thread until it runs again.
#[derive(Clone)]
pub struct Outputs(pub Vec<Arc<Plan>>);

impl Outputs {
    fn has_field(&self, name: &str) -> bool {
        self.0.iter().all(|plan| plan.root().state.get(name).is_some_and(|field| field.output))
    }

    /// An agent in a child workflow is shown only if each node on the way to it is marked too.
    pub fn has_agent(&self, path: &Path) -> bool {
        self.0.iter().all(|plan| resolve_nodes(plan, path).all(|node| node.is_some_and(Node::is_output)))
    }

    /// For journals from before `is_summary` was recorded: call 0 of an agent with `memory` is its summary.
    fn is_summary_site(&self, site: &Site) -> bool {
        let mut nodes = self.0.iter().filter_map(|plan| resolve_nodes(plan, &site.path).last().flatten());
        site.call == 0 && nodes.any(Node::has_memory)
    }

    pub fn has_event(&self, event: &Event) -> bool {
        match &event.fact {
            Fact::CallStarted { site, callee, .. } | Fact::CallEnded { site, callee, .. } => {
                // A summary covers the whole conversation, including tool results.
                matches!(callee, Callee::Model { is_summary: false, .. })
                    && !self.is_summary_site(site)
                    && self.has_agent(&site.path)
            }
            fact => ["run.", "node.", "step.", "interrupt."].iter().any(|family| fact.kind().starts_with(family)),
        }
    }

    pub fn event(&self, event: &Event, whole: Json) -> Json {
        const PLAIN: &[&str] = &[
            "seq",
            "type",
            "at",
            "run_id",
            "node",
            "path",
            "workflow",
            "version",
            "items",
            "step",
            "next",
            "duration_ms",
            "call",
            "success",
            "text",
            "truncated",
            "interrupt_id",
            "decision",
            "input",
            "writes",
            "error",
        ];
        let is_root = event.fact.path().is_none_or(|path| path.scope().is_root());
        let mut document = only(PLAIN, whole);
        for (key, value) in document.as_object_mut().into_iter().flatten() {
            match (key.as_str(), value) {
                ("input" | "writes", Json::Object(fields)) => {
                    fields.retain(|field, _| is_root && self.has_field(field));
                    fields.iter_mut().for_each(|(field, value)| self.trim(field, value));
                }
                ("error", error @ Json::Object(_)) => *error = Self::failure(error),
                _ => {}
            }
        }
        document
    }

    pub fn state(&self, mut state: State) -> State {
        state.retain(|field| self.has_field(field));
        state.edited(|field, value| self.trim(field, value))
    }

    /// A conversation is shown without its instructions, tool calls, results and reasoning.
    fn trim(&self, field: &str, value: &mut Json) {
        let is_conversation = self.0.iter().any(|plan| plan.root().state[field].reducer == Reducer::Messages);
        let Some(items) = value.as_array_mut() else { return };
        // An agent's turns can also be put in a plain list.
        let involves_tools = |item: &Json| {
            item["role"].is_string() && ["tool_calls", "tool_call_id", "native"].iter().any(|key| !item[key].is_null())
        };
        if is_conversation || items.iter().any(involves_tools) {
            let is_silent = |turn: &Json| turn["content"] == "" && turn["images"].is_null();
            items.retain(|turn| turn["role"] != "tool" && turn["role"] != "system" && !is_silent(turn));
            items.iter_mut().for_each(|turn| {
                *turn = only(&["id", "role", "content", "images", "name", "to", "remove"], turn.take())
            });
        }
    }

    /// One that is for somebody else to decide.
    pub fn interrupt(whole: Json) -> Json {
        let mut document = only(&["id", "kind", "node", "path", "at", "expires_at"], whole);
        document["decisions"] = json!([]);
        document
    }

    /// The message could quote a tool, a provider or an operator.
    pub fn failure(whole: &Json) -> Json {
        let message = match whole["code"].as_str() {
            Some("rejected") => "this was not approved",
            Some("expired") => "nobody decided in time",
            Some("cancelled") => "the run was cancelled",
            _ => "something went wrong",
        };
        json!({ "code": whole["code"], "node": whole["node"], "message": message })
    }
}

/// The nodes along `path`, outermost first. `None` for each that `plan` does not define.
fn resolve_nodes<'a>(plan: &'a Plan, path: &'a Path) -> impl Iterator<Item = Option<&'a Node>> {
    let mut graph = Some(plan.root());
    path.nodes().map(move |name| {
        let node = graph.and_then(|graph| graph.nodes.get(name));
        graph = node.and_then(|node| plan.graphs.get(node.workflow.as_ref()?));
        node
    })
}

fn only(keys: &[&str], mut document: Json) -> Json {
    document.as_object_mut().into_iter().for_each(|map| map.retain(|key, _| keys.contains(&key.as_str())));
    document
}
