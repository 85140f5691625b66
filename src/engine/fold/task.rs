use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Call;
use crate::engine::span::Start;
use crate::journal::{Briefing, Cost, Failure, Summary, TaskEnd};
use crate::value::{Json, Name};

/// One visit of a node, or one item of it.
#[derive(Clone, Debug)]
pub struct Task {
    pub start: Start,
    pub cost: Cost,
    pub calls: Vec<Call>,
    /// The tools whose calls may have taken effect.
    pub called_tools: BTreeSet<Name>,
    pub briefing: Option<Arc<Briefing>>,
    /// The thread's summaries when the task started, so that a parallel task cannot change the input of its calls.
    pub summaries: Option<imbl::HashMap<Name, Summary>>,
    pub fan: Option<Fan>,
    pub failure: Option<Arc<Failure>>,
}

/// The items of a node with `for_each`.
#[derive(Clone, Debug)]
pub struct Fan {
    pub items: Arc<[Json]>,
    pub started: usize,
    pub ended: BTreeMap<usize, Arc<TaskEnd>>,
    pub has_failure: bool,
    pub has_runaway: bool,
}

impl Task {
    pub(super) fn new(start: Start) -> Self {
        Self {
            start,
            cost: Cost::default(),
            calls: Vec::new(),
            called_tools: BTreeSet::new(),
            briefing: None,
            summaries: None,
            fan: None,
            failure: None,
        }
    }

    /// Lets the call that failed the task be sent again. Every other outcome stands.
    pub(super) fn forget_failure(&mut self) {
        if let Some(fan) = &mut self.fan {
            fan.ended.retain(|_, end| end.error.is_none());
            (fan.has_failure, fan.has_runaway) = (false, false);
        }
        self.failure.take().zip(self.calls.last_mut()).into_iter().for_each(|(failure, call)| call.rearm(&failure));
    }
}

impl Fan {
    pub(super) fn new(items: Arc<[Json]>) -> Self {
        Self { items, started: 0, ended: BTreeMap::new(), has_failure: false, has_runaway: false }
    }

    pub(super) fn end(&mut self, index: usize, end: Arc<TaskEnd>) {
        self.has_failure |= end.error.is_some();
        self.has_runaway |= end.error.as_ref().is_some_and(|error| error.is_runaway());
        self.ended.insert(index, end);
    }
}
