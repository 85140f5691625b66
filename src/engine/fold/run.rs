use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use uuid::Uuid;

use super::budget::list_enclosing_scopes;
use super::task::Fan;
use super::{Call, Inheritance, Scope, Stage, Status, Task};
use crate::engine::span::Start;
use crate::journal::{
    ApprovalGate, Callee, Cost, Ending, Event, Fact, Failure, Fate, Interrupt, Order, Outcome, Path, Site, TaskEnd,
    ToolCall,
};
use crate::state::State;
use crate::value::Name;
use crate::value::json::weigh;

#[derive(Clone, Debug)]
pub struct Run {
    pub id: Uuid,
    pub order: Arc<Order>,
    /// Who claimed the run last. `None` while there is something to do that nobody has taken on.
    pub worker: Option<Uuid>,
    /// Since when the run has been in line for a worker.
    pub ready_at: Timestamp,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub updated_at: Timestamp,
    pub first_seq: u64,
    pub seq: u64,
    pub(in crate::engine) start: Start,
    /// How many workers it has lost since it last made progress.
    pub losses: u32,
    pub cost: Cost,
    pub(in crate::engine) inheritance: Arc<Inheritance>,
    /// Whether a task has failed because a model rejected its request.
    pub(super) has_rejected_request: bool,
    pub(in crate::engine) tasks_started: usize,
    /// The size of all that its tasks have written, and been given.
    pub(in crate::engine) bytes: usize,
    ending: Option<Ending>,
    pub error: Option<Arc<Failure>>,
    pub(in crate::engine) scopes: HashMap<Path, Scope>,
    pub(in crate::engine) tasks: HashMap<Path, Task>,
    pub(in crate::engine) flights: BTreeMap<Site, Callee>,
    pub(in crate::engine) timers: BTreeMap<Site, Timestamp>,
    stopped_timers: BTreeMap<Site, Timestamp>,
    pub(in crate::engine) interrupts: IndexMap<Uuid, Arc<Interrupt>>,
    /// When each approval node was last approved.
    pub(in crate::engine) approvals: BTreeMap<ApprovalGate, Timestamp>,
}

impl Run {
    pub(super) fn new(queued: &Event, order: Arc<Order>, inheritance: Inheritance) -> Self {
        let (root, inheritance) = open_root(&order, inheritance);
        Self {
            id: queued.run,
            worker: None,
            ready_at: queued.at,
            queued_at: queued.at,
            started_at: None,
            updated_at: queued.at,
            first_seq: queued.seq,
            seq: queued.seq,
            start: Start::of(queued),
            losses: 0,
            cost: Cost::default(),
            inheritance,
            has_rejected_request: false,
            tasks_started: 0,
            bytes: 0,
            ending: None,
            error: None,
            scopes: [(Path::default(), root)].into(),
            tasks: HashMap::new(),
            flights: BTreeMap::new(),
            timers: BTreeMap::new(),
            stopped_timers: BTreeMap::new(),
            interrupts: IndexMap::new(),
            approvals: BTreeMap::new(),
            order,
        }
    }

    /// A run that waited in line starts from what the run before it left.
    pub(super) fn reopen(&mut self, inheritance: Inheritance) {
        let (root, inheritance) = open_root(&self.order, inheritance);
        self.scopes.insert(Path::default(), root);
        self.inheritance = inheritance;
    }

    /// A worker always goes as far as it can before it commits. So between commits, the status
    /// follows from what the run is waiting for.
    pub fn status(&self) -> Status {
        match self.ending {
            Some(ending) => ending.into(),
            None if self.worker.is_none() => Status::Queued,
            None if !self.flights.is_empty() => Status::Running,
            None if !self.timers.is_empty() => Status::Sleeping,
            None => Status::Interrupted,
        }
    }

    /// When the next timer or deadline is due.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.timers.values().copied().chain(self.interrupts.values().filter_map(|interrupt| interrupt.expires_at)).min()
    }

    /// Whether the run has something to do that no worker has taken on.
    pub fn is_ready(&self, now: Timestamp) -> bool {
        match self.status() {
            Status::Queued => true,
            Status::Sleeping | Status::Interrupted => self.wake_at().is_some_and(|at| at <= now),
            _ => false,
        }
    }

    pub(in crate::engine) fn root(&self) -> &Scope {
        &self.scopes[&Path::default()]
    }

    /// An id that is the same whenever this visit of this task asks for it, and for no other.
    pub(in crate::engine) fn derive_id(&self, path: &Path, purpose: std::fmt::Arguments) -> Uuid {
        let steps: Vec<_> = list_enclosing_scopes(path).map(|scope| self.scopes[&scope].steps).collect();
        Uuid::new_v5(&self.id, format!("{path} {steps:?} {purpose}").as_bytes())
    }

    pub(in crate::engine) fn derive_idempotency_key(&self, site: &Site, call: &ToolCall) -> Uuid {
        self.derive_id(&site.path, format_args!("call {} {} {}", site.call, call.tool, call.args))
    }

    /// For the message at this place in what a task writes under `set` or `replace`.
    pub(in crate::engine) fn message_id(&self, path: &Path, key: &str, field: &str, place: usize) -> Uuid {
        self.derive_id(path, format_args!("{key} {field} {place}"))
    }

    /// The run itself and all of its tasks, in a fixed order.
    pub(in crate::engine) fn paths(&self) -> Vec<Path> {
        let mut paths: Vec<_> = self.tasks.keys().cloned().chain([Path::default()]).collect();
        paths.sort();
        paths
    }

    pub(super) fn apply(&mut self, event: &Event) {
        (self.seq, self.updated_at) = (event.seq, event.at);
        self.bytes += weight(&event.fact);
        if is_progress(&event.fact) {
            self.losses = 0;
        }
        match &event.fact {
            Fact::Queued(_) | Fact::Concealed(_) => {}
            Fact::Claimed { worker, .. } => {
                self.worker = Some(*worker);
                self.started_at.get_or_insert(event.at);
            }
            Fact::Released => self.worker = None,
            Fact::Orphaned => self.losses += 1,
            Fact::Retried { .. } => {
                if self.error.as_ref().is_some_and(|error| &*error.code == "max_steps") {
                    self.scopes.values_mut().for_each(|scope| scope.counted_from = scope.steps);
                }
                (self.ending, self.error, self.worker, self.ready_at) = (None, None, None, event.at);
                self.scopes.values_mut().for_each(Scope::forget_failures);
                (self.start, self.timers) = (self.start.again(event), std::mem::take(&mut self.stopped_timers));
                for task in self.tasks.values_mut() {
                    task.forget_failure();
                    task.start = task.start.again(event);
                }
            }
            Fact::Ended { ending, error, .. } => {
                (self.ending, self.error) = (Some(*ending), error.clone());
                // Should it be retried, its timers go on, and its questions are put again.
                self.stopped_timers = std::mem::take(&mut self.timers);
                for interrupt in std::mem::take(&mut self.interrupts).into_values() {
                    self.call(&interrupt.site).stage = Stage::Idle;
                }
            }
            Fact::TaskStarted { path, .. } => {
                match path.item() {
                    Some(_) => self.fan(&path.parent()).started += 1,
                    None => self.scope(&path.scope()).has_begun = true,
                }
                self.tasks_started += 1;
                self.tasks.insert(path.clone(), Task::new(Start::of(event)));
            }
            Fact::FannedOut { path, items } => self.task(path).fan = Some(Fan::new(items.clone())),
            Fact::Briefed { path, briefing } => self.task(path).briefing = Some(briefing.clone()),
            Fact::ChildStarted { path, opening } => {
                drop(self.scopes.insert(path.clone(), Scope::open(opening, &State::default())))
            }
            Fact::TaskEnded { path, end } => self.end_task(path, end),
            Fact::StepEnded { scope, next, .. } => self.scope(scope).end_step(next.clone()),
            Fact::CallStarted { site, callee, args } => {
                let call = self.call(site);
                call.start = Start::of(event);
                call.send(callee, args);
                call.sent_at = Some(event.at);
                if !matches!(callee, Callee::Workflow(_)) {
                    self.flights.insert(site.clone(), callee.clone());
                }
            }
            Fact::CallEnded { site, callee, outcome, charge, .. } => {
                self.flights.remove(site);
                self.call(site).end(callee, outcome, charge.is_some());
                if matches!(callee, Callee::Workflow(_)) {
                    self.forget(&site.scope());
                }
                if let Callee::Tool(tool) | Callee::Workflow(tool) = callee {
                    self.record_tool_call(&site.path, tool, outcome);
                }
                if let Some(charge) = *charge {
                    self.cost += charge;
                    self.charge_budgets(&site.path, charge.usd.unwrap_or(callee.reserved()));
                    let lineage = std::iter::successors(Some(site.path.clone()), |path| {
                        Some(path.parent()).filter(|path| !path.is_root())
                    });
                    lineage.for_each(|path| self.task(&path).cost += charge);
                }
            }
            Fact::TimerSet { site, until } => {
                self.call(site).wait();
                self.timers.insert(site.clone(), *until);
            }
            Fact::TimerFired { site } => {
                self.call(site).stage = Stage::Woken;
                self.timers.remove(site);
            }
            Fact::Interrupted(interrupt) => {
                let call = self.call(&interrupt.site);
                call.start = Start::of(event);
                // Only the answer to this interrupt may authorise the call, even if the run ends before it comes.
                call.cleared = None;
                call.wait();
                self.interrupts.insert(interrupt.id, interrupt.clone());
            }
            Fact::Resolved { id, site, answer } => {
                let interrupt = self.interrupts.shift_remove(id).expect("only an open interrupt is resolved");
                self.call(site).answer(&interrupt, answer);
                if answer.decision == crate::journal::Decision::Approve {
                    self.approvals.extend(ApprovalGate::from_interrupt(&interrupt).map(|gate| (gate, event.at)));
                }
                if let Some(max_cost_usd) = answer.max_cost_usd {
                    self.raise_budget(&interrupt, max_cost_usd);
                }
                // A deadline is fired by the run's worker, which carries on. A person's answer to a
                // paused run needs a worker first.
                if self.flights.is_empty()
                    && answer.decision != crate::journal::Decision::Expire
                    && self.worker.take().is_some()
                {
                    self.ready_at = event.at;
                }
            }
        }
    }

    /// Notes a call that may have taken effect, in its task and in each child workflow that encloses it.
    fn record_tool_call(&mut self, path: &Path, tool: &Name, outcome: &Outcome) {
        if matches!(outcome, Outcome::Failed(error) if matches!(error.fate, Fate::NotTaken | Fate::Refused)) {
            return;
        }
        self.task(path).called_tools.insert(tool.clone());
        for scope_path in list_enclosing_scopes(path).filter(|scope_path| !scope_path.is_root()) {
            self.scope(&scope_path).called_tools.insert(tool.clone());
        }
    }

    fn end_task(&mut self, path: &Path, end: &Arc<TaskEnd>) {
        self.has_rejected_request |=
            end.error.is_some() && self.task(path).calls.last().is_some_and(|call| !call.rejections.is_empty());
        let items = self.task(path).fan.as_ref().map_or_default(|fan| fan.ended.values().cloned().collect());
        match path.item() {
            Some(index) => self.fan(&path.parent()).end(index, end.clone()),
            None => self.scope(&path.scope()).end_node(path.node(), items, end.clone()),
        }
        match &end.error {
            None => {
                self.tasks.remove(path);
                self.scopes.remove(path);
            }
            Some(_) if end.handled => {
                let task = self.tasks.remove(path);
                if self.scopes.contains_key(path) || task.is_some_and(|task| task.fan.is_some()) {
                    self.forget(path);
                }
            }
            // Kept, so that a retry of the run repeats none of what the task had finished.
            Some(error) => self.task(path).failure = Some(error.clone()),
        }
    }

    /// Drops a scope or a task, and all that it started.
    fn forget(&mut self, path: &Path) {
        let ended_well = self.scopes.get(path).is_some_and(|scope| scope.schedule.due.is_empty());
        self.scopes.remove(path);
        if !ended_well {
            self.tasks.retain(|other, _| !path.contains(other));
            self.scopes.retain(|other, _| !path.contains(other));
        }
    }

    pub(super) fn scope(&mut self, path: &Path) -> &mut Scope {
        self.scopes.get_mut(path).expect("a scope opens before its events")
    }

    fn task(&mut self, path: &Path) -> &mut Task {
        self.tasks.get_mut(path).expect("a task starts before its events")
    }

    fn fan(&mut self, path: &Path) -> &mut Fan {
        self.task(path).fan.as_mut().expect("a node fans out before its items start")
    }

    fn call(&mut self, site: &Site) -> &mut Call {
        let calls = &mut self.task(&site.path).calls;
        calls.resize_with(calls.len().max(site.call + 1), Call::default);
        &mut calls[site.call]
    }
}

fn open_root(order: &Order, mut inheritance: Inheritance) -> (Scope, Arc<Inheritance>) {
    let mut root = Scope::open(&order.opening, &inheritance.state);
    root.max_cost_usd = order.max_cost_usd;
    if order.origin.is_some() {
        inheritance.state = root.state.clone();
        inheritance.is_fork = true;
    }
    (root, Arc::new(inheritance))
}

/// Whether a run has got past something, and is not merely trying the same again.
fn is_progress(fact: &Fact) -> bool {
    match fact {
        Fact::CallEnded { callee: Callee::Slot(_) | Callee::Budget { .. }, .. } => false,
        Fact::CallEnded { outcome: Outcome::Failed(error), .. } => error.fate != Fate::Lost,
        other => matches!(
            other,
            Fact::CallEnded { .. } | Fact::TaskEnded { .. } | Fact::Resolved { .. } | Fact::Retried { .. }
        ),
    }
}

fn weight(fact: &Fact) -> usize {
    match fact {
        Fact::TaskEnded { end, .. } => end.writes.iter().map(|write| weigh(&write.value)).sum(),
        Fact::ChildStarted { opening, .. } => opening.input.iter().map(|write| weigh(&write.value)).sum(),
        Fact::FannedOut { items, .. } => items.iter().map(weigh).sum(),
        Fact::CallStarted { args: Some(value), .. } | Fact::CallEnded { outcome: Outcome::Value(value), .. } => {
            weigh(value)
        }
        _ => 0,
    }
}
