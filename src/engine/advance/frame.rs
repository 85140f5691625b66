//! A task's surroundings, and what its templates see of them.

use std::sync::Arc;

use jiff::Timestamp;
use minijinja::value::{Enumerator, Object, Serde};

use super::Advance;
use crate::journal::{Failure, Order, Path, Site};
use crate::state::State;
use crate::template::{Value, from_json};
use crate::value::{Name, Usd};
use crate::workflow::{Graph, Node};

pub struct Frame<'a> {
    pub path: Path,
    pub name: &'a Name,
    pub node: &'a Node,
    pub graph: &'a Graph,
    variables: Arc<Variables>,
}

impl<'a> Advance<'a, '_> {
    pub(super) fn frame(&self, path: &Path) -> Frame<'a> {
        let run = self.run();
        let scope = &run.scopes[&path.scope()];
        let graph = &self.plan.graphs[&scope.workflow];
        let (name, node) = graph.nodes.get_key_value(path.node()).expect("a task is of a declared node");
        let item = path.item().zip(run.tasks.get(&path.parent()).and_then(|parent| parent.fan.as_ref()));
        let variables = Variables {
            state: Arc::new(ReadableState { state: scope.state.clone(), graph: graph.clone(), reader: name.clone() }),
            run: Arc::new(RunVariables {
                id: run.id,
                tenant: Some(self.turn.world.get_tenant()).filter(|tenant| !tenant.is_empty()),
                thread_id: self.turn.thread.name.clone(),
                user_id: self.turn.thread.user_id.clone(),
                order: run.order.clone(),
                started_at: run.started_at.unwrap_or(run.queued_at),
                step: scope.steps + 1,
                cost: run.cost.usd,
            }),
            error: scope
                .schedule
                .due
                .iter()
                .find(|trigger| trigger.node == *name)
                .and_then(|trigger| trigger.error.clone()),
            item: item.map(|(index, fan)| from_json(&fan.items[index])),
            result: None,
        };
        Frame { path: path.clone(), name, node, graph, variables: Arc::new(variables) }
    }
}

impl Frame<'_> {
    pub fn site(&self, call: usize) -> Site {
        Site { path: self.path.clone(), call }
    }

    pub fn context(&self) -> Value {
        Value::from_dyn_object(self.variables.clone())
    }

    pub fn run_variables(&self) -> Value {
        Value::from_dyn_object(self.variables.run.clone())
    }

    pub fn set_result(&mut self, result: Value) {
        Arc::make_mut(&mut self.variables).result = Some(result);
    }

    /// Changes only what this task's own templates see.
    pub fn state_mut(&mut self) -> &mut State {
        &mut Arc::make_mut(&mut Arc::make_mut(&mut self.variables).state).state
    }
}

#[derive(Clone, Debug)]
struct Variables {
    state: Arc<ReadableState>,
    run: Arc<RunVariables>,
    error: Option<Arc<Failure>>,
    item: Option<Value>,
    result: Option<Value>,
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "state" => Some(Value::from_dyn_object(self.state.clone())),
            "run" => Some(Value::from_dyn_object(self.run.clone())),
            "error" => Some(Serde(&self.error).into()),
            "item" => self.item.clone(),
            "result" => self.result.clone(),
            _ => None,
        }
    }
}

/// The fields that one node may read. The check at load cannot see through `state[name]` or a
/// template that prints the whole state, so the rule is enforced here too.
#[derive(Clone, Debug)]
struct ReadableState {
    state: State,
    graph: Graph,
    reader: Name,
}

impl ReadableState {
    fn is_readable(&self, field: &str) -> bool {
        self.graph.state.get(field).is_some_and(|field| field.is_readable_by(&self.reader))
    }
}

impl Object for ReadableState {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, field: &str) -> Option<Value> {
        self.state.get(field).filter(|_| self.is_readable(field))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(
            self.state.fields().filter(|field| self.is_readable(field)).map(|field| field.clone().into()).collect(),
        )
    }
}

#[derive(Debug)]
struct RunVariables {
    id: uuid::Uuid,
    tenant: Option<Name>,
    thread_id: Name,
    user_id: Option<Name>,
    order: Arc<Order>,
    started_at: Timestamp,
    step: u32,
    cost: Usd,
}

impl Object for RunVariables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "id" => self.id.to_string().into(),
            "tenant" => Serde(&self.tenant).into(),
            "thread_id" => self.thread_id.clone().into(),
            "user_id" => Serde(&self.user_id).into(),
            "metadata" => Serde(&self.order.metadata).into(),
            "started_at" => self.started_at.to_string().into(),
            "step" => self.step.into(),
            "cost_usd" => self.cost.approximate().into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["id", "tenant", "thread_id", "user_id", "metadata", "started_at", "step", "cost_usd"])
    }
}
