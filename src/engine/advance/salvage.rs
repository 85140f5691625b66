//! Keeps the tool calls of a task that fails or is stopped. Its writes never run, but its tools may have taken
//! effect, so the calls and their results still go to the conversation, where later agents see them.
//!
//! The writes belong to the task's failed end, which a retry of the run discards, so no call is recorded twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::round::build_round;
use super::tool::ToolResult;
use super::wait::consent;
use super::{Advance, Frame};
use crate::engine::Turn;
use crate::engine::fold::{Call, Stage};
use crate::journal::{Briefing, Decision, Failure, InterruptKind, Outcome, Path, Site, TaskEnd};
use crate::state::{Message, Reducer, Write};
use crate::template::{Data, Template, from_json};
use crate::value::json::items;
use crate::value::{Json, Name, listed};
use crate::workflow::Agent;

#[derive(Clone, Copy, PartialEq)]
pub enum SalvageMode {
    /// Evaluates the node's writes on its partial result.
    Templates,
    /// Evaluates nothing, for a run whose templates may be what crashes the server.
    CallsOnly,
}

/// Saves the tool calls of the current run, which is about to end with `failure`. No call may be in flight.
pub fn salvage(turn: &mut Turn, failure: &Arc<Failure>, mode: SalvageMode) {
    let Some(run) = turn.thread.current() else { return };
    let plan = turn.world.plan(&run.order.version);
    Advance { turn, plan: &plan, pending: Default::default() }.salvage_tasks(failure, mode);
}

impl Advance<'_, '_> {
    /// Ends each live task that has calls to keep. Descendants end first, as their writes are their parent's result.
    pub(super) fn salvage_tasks(&mut self, failure: &Arc<Failure>, mode: SalvageMode) {
        for path in self.run().paths().into_iter().rev() {
            let Some(task) = self.run().tasks.get(&path).filter(|task| task.failure.is_none()) else { continue };
            // The writes of items reach the state only when their node ends.
            let mut item_writes = task.fan.iter().flat_map(|fan| fan.ended.values()).flat_map(|end| &end.writes);
            let has_item_calls = item_writes.any(|write| has_tool_calls(&write.value));
            let writes = self.salvage_writes(&path, mode);
            if has_item_calls || !writes.is_empty() {
                self.end_task(&path, TaskEnd { writes, error: Some(failure.clone()), ..TaskEnd::default() });
            }
        }
    }

    /// Those writes of the task's node that carry tool calls, evaluated on the result so far.
    pub(super) fn salvage_writes(&self, path: &Path, mode: SalvageMode) -> Vec<Write> {
        let mut frame = self.frame(path);
        let Some(result) = self.build_partial_result(&frame) else { return Vec::new() };
        frame.set_result(from_json(&result));
        let mut writes = Vec::new();
        for (key, field, data) in frame.node.writes() {
            let sources = list_sources(data, &result);
            if sources.is_empty() {
                continue;
            }
            match (mode == SalvageMode::Templates).then(|| self.write(&frame, key, field, data)) {
                Some(Ok(write)) => writes.extend(has_tool_calls(&write.value).then_some(write)),
                // The template needs more than the partial result, such as `result.text`.
                _ if frame.graph.state[field].reducer == Reducer::Messages => {
                    let messages = sources.into_iter().flat_map(items).filter(|message| involves_tools(message));
                    writes.extend(self.write_value(&frame, "set", field, messages.cloned().collect()));
                }
                _ => {}
            }
        }
        writes
    }

    /// An agent's turns so far, or the state so far of a child workflow that has called tools.
    fn build_partial_result(&self, frame: &Frame) -> Option<Json> {
        match &frame.node.agent {
            Some(agent) => Some(json!({ "messages": self.list_tool_turns(frame, agent) })),
            None => {
                let child = self.run().scopes.get(&frame.path).filter(|child| !child.called_tools.is_empty())?;
                Some(json!(child.state_with_pending_writes()))
            }
        }
    }

    /// Each reply of the agent that has calls, followed by one result for each call.
    fn list_tool_turns(&self, frame: &Frame, agent: &Agent) -> Vec<Message> {
        let speaker = agent.name.as_ref().unwrap_or(frame.name);
        // Without a briefing, any calls are summary calls. These request no tools, so the loop adds no turn.
        let mut index = self.run().tasks[&frame.path].briefing.as_deref().map_or(0, Briefing::count_sites);
        let mut turns = Vec::new();
        while let Some(Outcome::Reply(reply)) = self.call(&frame.site(index)).outcome
            && !reply.message.tool_calls.is_empty()
        {
            index += 1;
            if matches!(self.call(&frame.site(index)).stage, Stage::Answered(InterruptKind::ToolLoop, _)) {
                index += 1;
            }
            let sites = (index..index + reply.message.tool_calls.len()).map(|index| frame.site(index));
            let outcomes: Vec<_> = sites.map(|site| self.get_known_outcome(&site)).collect();
            index += outcomes.len();
            turns.extend(build_round(self.plan, speaker, &reply, outcomes).messages);
        }
        turns
    }

    fn get_known_outcome(&self, site: &Site) -> (Call, Result<ToolResult, Failure>) {
        let call = self.call(site);
        let is_in_doubt = matches!(call.stage, Stage::Answered(InterruptKind::InDoubt, _))
            || self.run().interrupts.values().any(|open| open.site == *site && open.kind == InterruptKind::InDoubt);
        let outcome = match (&call.stage, &call.outcome) {
            (_, Some(Outcome::Value(value))) => Ok(ToolResult { value: value.clone(), cached: false }),
            (_, Some(Outcome::Cached(value))) => Ok(ToolResult { value: value.clone(), cached: true }),
            (Stage::Answered(_, answer), _) if answer.decision == Decision::Done => {
                Ok(ToolResult { value: Arc::new(answer.value.clone().unwrap_or_default()), cached: false })
            }
            (_, Some(Outcome::Failed(error))) if !error.fate.is_unknown() && !is_in_doubt => {
                Err(Failure { result: error.result.clone(), ..Failure::new(&error.code, &error.message) })
            }
            _ if call.attempts > 0 || is_in_doubt => {
                Err(Failure::new("unknown_outcome", "no answer was received; the call may have taken effect"))
            }
            (Stage::Answered(_, answer), _) if let Err(refusal) = consent(answer) => Err(refusal),
            _ => Err(Failure::new("cancelled", "the call was not made")),
        };
        (call, outcome)
    }

    /// The error of a tool that is a workflow. It names the calls that stand, so that the caller does not repeat them.
    pub(super) fn describe_child_failure(&self, scope: &Path, failure: &Failure) -> String {
        append_called_tools(&failure.message, "workflow", &self.run().scopes[scope].called_tools)
    }

    /// The same for an `agent` or `workflow` node, whose error route may have no conversation to read the calls from.
    pub(super) fn add_called_tools(&self, frame: &Frame, failure: Failure) -> Failure {
        let message = match self.run().scopes.get(&frame.path) {
            Some(child) => append_called_tools(&failure.message, "workflow", &child.called_tools),
            None if frame.node.agent.is_some() => {
                append_called_tools(&failure.message, "agent", &self.run().tasks[&frame.path].called_tools)
            }
            None => return failure,
        };
        Failure { message, ..failure }
    }
}

/// Leaves `message` unchanged if the failure of a descendant has named the same `tools`.
fn append_called_tools(message: &str, caller: &str, tools: &BTreeSet<Name>) -> String {
    let notice = format!("had already called {}, which may have taken effect", listed(tools));
    if tools.is_empty() || message.ends_with(&notice) {
        message.into()
    } else {
        format!("{message}; the {caller} {notice}")
    }
}

/// The lists in `result` that hold tool calls, and that `data` reads.
fn list_sources<'a>(data: &Data, result: &'a Json) -> Vec<&'a Json> {
    let usages: Vec<_> = data.templates().into_iter().map(Template::usage).collect();
    let is_read = |name: &str| usages.iter().any(|usage| usage.keys_of(&["result"]).any(|key| key == name));
    let fields = result.as_object().into_iter().flatten();
    fields.filter(|(name, value)| has_tool_calls(value) && is_read(name)).map(|(_, value)| value).collect()
}

fn has_tool_calls(messages: &Json) -> bool {
    items(messages).iter().any(|message| message["tool_calls"].is_array())
}

fn involves_tools(message: &Json) -> bool {
    message["tool_calls"].is_array() || message["role"] == "tool"
}
