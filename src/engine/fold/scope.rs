use std::collections::BTreeSet;
use std::sync::Arc;

use crate::journal::{Opening, Schedule, TaskEnd, Trigger};
use crate::state::{State, Write};
use crate::value::{Name, Usd};

/// One workflow in progress: the run's own, or a child.
#[derive(Clone, Debug)]
pub struct Scope {
    pub workflow: Name,
    /// As the current step began.
    pub state: State,
    /// How many steps have ended.
    pub steps: u32,
    /// The step from which `max_steps` counts. A retry at that limit grants as many again.
    pub counted_from: u32,
    pub schedule: Schedule,
    pub has_begun: bool,
    pub max_cost_usd: Option<Usd>,
    /// What counts against `max_cost_usd`: known costs, and the worst case of each unknown one.
    pub counted_usd: Usd,
    /// For a child workflow, the tools whose calls from it or its descendants may have taken effect.
    pub called_tools: BTreeSet<Name>,
    /// For each due node, how it ended.
    ended: Vec<Option<NodeEnd>>,
}

#[derive(Clone, Debug)]
pub struct NodeEnd {
    items: Vec<Arc<TaskEnd>>,
    pub own: Arc<TaskEnd>,
}

impl NodeEnd {
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.items.iter().chain([&self.own]).flat_map(|end| &end.writes)
    }
}

impl Scope {
    pub(super) fn open(opening: &Opening, kept: &State) -> Self {
        let mut state = State::default();
        state.apply(&opening.defaults);
        opening.keep.iter().for_each(|field| state.carry_over(field, kept));
        state.apply(&opening.input);
        let ended = vec![None; opening.first.due.len()];
        Self {
            workflow: opening.workflow.clone(),
            state,
            steps: opening.steps,
            counted_from: opening.steps,
            schedule: opening.first.clone(),
            has_begun: false,
            max_cost_usd: opening.max_cost_usd,
            counted_usd: Usd::default(),
            called_tools: BTreeSet::new(),
            ended,
        }
    }

    /// The step's finished nodes, in the order in which their writes apply.
    pub fn ended(&self) -> impl Iterator<Item = (&Trigger, &NodeEnd)> {
        self.schedule.due.iter().zip(&self.ended).filter_map(|(trigger, end)| Some((trigger, end.as_ref()?)))
    }

    pub fn step_is_over(&self) -> bool {
        self.ended.iter().all(Option::is_some)
    }

    /// The nodes that have been triggered and have yet to succeed.
    pub fn unfinished(&self) -> impl Iterator<Item = &Name> {
        let is_open = |end: &Option<NodeEnd>| end.as_ref().is_none_or(|end| end.own.unhandled().is_some());
        let due =
            self.schedule.due.iter().zip(&self.ended).filter(move |(_, end)| is_open(end)).map(|(trigger, _)| trigger);
        due.chain(&self.schedule.waiting).map(|trigger| &trigger.node)
    }

    /// The state as callers see it: what finished nodes wrote shows even if their step is held up.
    pub fn state_with_pending_writes(&self) -> State {
        let mut state = self.state.clone();
        state.apply(self.ended().flat_map(|(_, end)| end.writes()));
        state
    }

    pub(super) fn end_node(&mut self, node: &str, items: Vec<Arc<TaskEnd>>, own: Arc<TaskEnd>) {
        let place = self.schedule.due.iter().position(|trigger| &*trigger.node == node).expect("only a due node ends");
        self.ended[place] = Some(NodeEnd { items, own });
    }

    pub(super) fn end_step(&mut self, next: Schedule) {
        self.state.apply(self.ended.iter().flatten().flat_map(NodeEnd::writes));
        self.ended.clear();
        self.ended.resize(next.due.len(), None);
        (self.steps, self.schedule, self.has_begun) = (self.steps + 1, next, false);
    }

    pub(super) fn forget_failures(&mut self) {
        for end in &mut self.ended {
            end.take_if(|end| end.own.unhandled().is_some());
        }
    }
}
