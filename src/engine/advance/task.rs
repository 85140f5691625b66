//! One node's visit: its action, then its writes, then its route.

use std::sync::Arc;
use std::task::{Poll, ready};

use minijinja::value::Serde;

use super::{Advance, Frame, Progress, SalvageMode};
use crate::engine::fold::Stage;
use crate::engine::{Source, open};
use crate::journal::{Decision, Fact, Failure, Omission, Opening, Path, Retrieval, TaskEnd};
use crate::state::{Entry, Write};
use crate::template::{Condition, Data, Template, Usage, Value, from_json, remove_author_hint};
use crate::value::json::describe;
use crate::value::{Json, JsonMap, Name};
use crate::workflow::{Action, END, Node};

const MOST_ITEMS: usize = 100_000;
const ITEMS_AT_ONCE: usize = 64;
/// Scripts wait for nothing but a core, and one run should not take them all.
const SCRIPTS_AT_ONCE: usize = 4;
const DEEPEST_CHILD: usize = 32;

impl Advance<'_, '_> {
    pub(super) fn poll_task(&mut self, path: &Path) {
        if self.run().tasks.get(path).is_none_or(|task| task.failure.is_some()) {
            return;
        }
        let mut frame = self.frame(path);
        let Poll::Ready(result) = self.work(&mut frame) else { return };
        let mut end = result.unwrap_or_else(|failure| failed(&frame, self.add_called_tools(&frame, failure)));
        if end.error.is_some() {
            end.writes = self.salvage_writes(path, SalvageMode::Templates);
        }
        self.end_task(path, end);
        self.pending.push_back(path.parent());
    }

    pub(super) fn end_task(&mut self, path: &Path, mut end: TaskEnd) {
        let task = &self.run().tasks[path];
        end.cost = task.cost;
        end.took_ms = self.turn.now.duration_since(task.start.at).as_millis().try_into().unwrap_or(0);
        self.emit(Fact::TaskEnded { path: path.clone(), end: Arc::new(end) });
    }

    fn work(&mut self, frame: &mut Frame) -> Progress<TaskEnd> {
        let node = frame.node;
        if let Some(list) = node.for_each.as_ref().filter(|_| frame.path.item().is_none()) {
            ready!(self.fan_out(frame, list))?;
            return Poll::Ready(self.choose_route(frame, Vec::new()));
        }
        let mut omitted = Vec::new();
        let result = ready!(self.act(frame, &mut omitted))?;
        frame.set_result(result);
        let writes: Result<_, _> =
            node.writes().map(|(key, field, data)| self.write(frame, key, field, data)).collect();
        match writes.and_then(|writes| self.choose_route(frame, writes)) {
            Ok(end) => Poll::Ready(Ok(TaskEnd { omitted, ..end })),
            Err(failure) => self.fail_or_ask_for_result(frame, failure),
        }
    }

    fn choose_route(&self, frame: &mut Frame, writes: Vec<Write>) -> Result<TaskEnd, Failure> {
        let node = frame.node;
        let is_item = frame.path.item().is_some();
        let after_own_writes = || {
            let items = self.run().tasks[&frame.path].fan.iter().flat_map(|fan| fan.ended.values());
            frame.state_mut().apply(items.flat_map(|end| &end.writes).chain(&writes));
            frame.context()
        };
        let next = if is_item { Vec::new() } else { node.next.choose(after_own_writes)? };
        Ok(TaskEnd { writes, next, ..TaskEnd::default() })
    }

    /// For a failure in a node's writes or route. If an operator supplied the result of an `in_doubt` call, the
    /// interrupt is raised again: the call has taken effect, and only its reported result is wrong.
    fn fail_or_ask_for_result(&mut self, frame: &Frame, failure: Failure) -> Progress<TaskEnd> {
        let site = frame.site(0);
        let record = self.call(&site);
        let is_supplied = matches!(&record.stage, Stage::Answered(_, answer) if answer.decision == Decision::Done);
        match record.tool {
            Some(call) if is_supplied && list_result_usages(frame.node).next().is_some() => {
                let title = format!(
                    "`{}` was reported as done, but `{}` cannot use that `value`: {}",
                    call.tool,
                    frame.name,
                    remove_author_hint(&failure.message)
                );
                self.raise_in_doubt(site, call, title)
            }
            _ => Poll::Ready(Err(failure)),
        }
    }

    /// `omitted` receives the parts of the history that an agent's model rejected.
    fn act(&mut self, frame: &Frame, omitted: &mut Vec<Omission>) -> Progress<Value> {
        let result = match frame.node.actions().next() {
            None => Json::Null,
            Some(Action::Agent(agent)) => ready!(self.agent(frame, agent, omitted))?,
            Some(Action::Tool(tool)) => return self.tool_node(frame, tool),
            Some(Action::Approval(approval)) => ready!(self.approval(frame, approval))?,
            Some(Action::Search(search)) => {
                ready!(self.retrieve(frame, Retrieval::Search(search.collection.clone()), search.arguments()))?
            }
            Some(Action::Remember(remember)) => {
                ready!(self.retrieve(frame, Retrieval::Remember, remember.arguments()))?
            }
            Some(Action::Recall(recall)) => ready!(self.retrieve(frame, Retrieval::Recall, recall.arguments()))?,
            Some(Action::Script(script)) => ready!(self.script(frame, script))?,
            Some(Action::Sleep(period)) => ready!(self.sleep(frame, period)),
            Some(Action::Workflow(name)) => return self.child(frame, name),
        };
        Poll::Ready(Ok(from_json(&result)))
    }

    pub(super) fn write(&self, frame: &Frame, key: &str, field: &Name, data: &Data) -> Result<Write, Failure> {
        self.write_value(frame, key, field, data.value(&frame.context())?)
    }

    pub(super) fn write_value(&self, frame: &Frame, key: &str, field: &Name, value: Json) -> Result<Write, Failure> {
        let mut added = Vec::new();
        let stamp = |index, entry: &mut Entry| match entry {
            Entry::Message(message) => {
                added.extend(message.id.clone());
                message.id.get_or_insert_with(|| self.run().message_id(&frame.path, key, field, index).to_string());
                message.name.get_or_insert_with(|| frame.name.clone());
                Ok(())
            }
            Entry::Removal { remove } if added.contains(remove) => Ok(()),
            Entry::Removal { remove } => self.run().scopes[&frame.path.scope()].state.require_message(field, remove),
        };
        frame.graph.state[field]
            .write(field, value, key == "replace", stamp)
            .map_err(|cause| Failure::new("invalid_write", cause))
    }

    fn fan_out(&mut self, frame: &Frame, list: &Data) -> Progress<()> {
        if self.run().tasks[&frame.path].fan.is_none() {
            let items = match list.value(&frame.context())? {
                Json::Null => Vec::new(),
                Json::Array(items) if items.len() <= MOST_ITEMS => items,
                Json::Array(items) => Err(Failure::new(
                    "too_many_items",
                    format!("`for_each` has {} items, past the limit of {MOST_ITEMS}", items.len()),
                ))?,
                other => Err(Failure::new(
                    "template_error",
                    format!("`for_each` takes a list, but got {}", describe(&other)),
                ))?,
            };
            self.emit(Fact::FannedOut { path: frame.path.clone(), items: items.into() });
        }
        let asked = frame.node.max_parallel.map_or(ITEMS_AT_ONCE, |most| most.get() as usize);
        let at_once = if frame.node.script.is_some() { asked.min(SCRIPTS_AT_ONCE) } else { asked };
        loop {
            let fan = self.run().tasks[&frame.path].fan.as_ref().expect("the node has fanned out");
            let live = fan.started - fan.ended.len();
            let has_more = fan.started < fan.items.len() && !fan.has_runaway && !(at_once == 1 && fan.has_failure);
            if has_more && live < at_once {
                self.start_task(frame.path.with_item(fan.started), frame.graph);
            } else if live > 0 {
                return Poll::Pending;
            } else {
                return Poll::Ready(
                    fan.ended.values().find_map(|end| end.error.as_deref()).cloned().map_or(Ok(()), Err),
                );
            }
        }
    }

    pub(super) fn open_child(&self, scope: &Path, workflow: &Name, input: JsonMap) -> Result<Arc<Opening>, Failure> {
        if scope.depth() >= DEEPEST_CHILD {
            return Err(Failure::new(
                "too_deep",
                format!("child workflows are nested past the limit of {DEEPEST_CHILD}"),
            ));
        }
        // A tool's arguments are a model's words, which may forge no tool results either.
        let source = if self.run().tasks.contains_key(scope) { Source::Workflow } else { Source::Caller };
        let graph = &self.plan.graphs[workflow];
        let opening = open(graph, input, self.run().derive_id(scope, format_args!("child")), source)
            .map_err(|bad| Failure::new("invalid_input", bad.message))?;
        Ok(Arc::new(Opening { max_cost_usd: graph.limits.max_cost_usd, ..opening }))
    }

    fn child(&mut self, frame: &Frame, workflow: &Name) -> Progress<Value> {
        if !self.run().scopes.contains_key(&frame.path) {
            let opening = self.open_child(&frame.path, workflow, map_of(frame, frame.node.input.as_ref(), "input")?)?;
            self.emit(Fact::ChildStarted { path: frame.path.clone(), opening });
        }
        ready!(self.poll_scope(&frame.path))?;
        Poll::Ready(Ok(Serde(&self.run().scopes[&frame.path].state).into()))
    }
}

/// The usage of each write and route condition of `node` that reads `result`.
pub fn list_result_usages(node: &Node) -> impl Iterator<Item = Usage> {
    let writes = node.writes().flat_map(|(_, _, data)| data.templates()).map(Template::usage);
    let conditions = node.next.0.iter().filter_map(|case| case.when.as_ref()).map(Condition::usage);
    writes.chain(conditions).filter(|usage| usage.variables.iter().any(|variable| variable == "result"))
}

/// Renders a node's `args` or `input`.
pub fn map_of(frame: &Frame, data: Option<&Data>, key: &str) -> Result<JsonMap, Failure> {
    match data.map(|data| data.value(&frame.context())).transpose()? {
        None | Some(Json::Null) => Ok(JsonMap::new()),
        Some(Json::Object(map)) => Ok(map),
        Some(other) => {
            Err(Failure::new("template_error", format!("`{key}` takes a map, but got {}", describe(&other))))
        }
    }
}

fn failed(frame: &Frame, mut failure: Failure) -> TaskEnd {
    failure.node.get_or_insert_with(|| frame.name.clone());
    let route = if failure.is_refusal() { &frame.node.on_reject } else { &frame.node.on_error };
    // An item's failure is its node's to route, once.
    let route = route.as_ref().filter(|_| frame.path.item().is_none());
    let next = route.filter(|to| &***to != END).cloned().into_iter().collect();
    TaskEnd { next, handled: route.is_some(), error: Some(Arc::new(failure)), ..TaskEnd::default() }
}
