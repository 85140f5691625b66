use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::Rejection;
use crate::engine::span::Start;
use crate::journal::{
    Answer, CallError, Callee, Decision, Failure, Fate, Interrupt, InterruptKind, Outcome, Shortfall, ToolCall,
};
use crate::value::{Json, Name, Usd};
use crate::workflow::Risk;

/// What has happened at one site.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub stage: Stage,
    /// That of the latest attempt.
    pub outcome: Option<Outcome>,
    /// How often it has been sent, less the attempts that were lost with a worker.
    pub attempts: u32,
    /// That of the latest attempt, or question.
    pub start: Start,
    /// The time of the latest attempt, which a later interrupt does not change.
    pub sent_at: Option<Timestamp>,
    /// How many interrupts it has had.
    pub asked: u32,
    /// Fixed once a person has seen it or it has been sent, so that nothing else is ever sent.
    pub tool: Option<ToolCall>,
    /// The risk at which a person approved it.
    pub cleared: Option<Risk>,
    /// An attempt since the latest decision reached the server and failed, so it may have had some effect.
    pub is_approval_spent: bool,
    /// A person changed its arguments.
    pub is_edited: bool,
    /// The alias that was called last, which may be a fallback.
    pub model: Option<Name>,
    /// The errors with which that model has rejected the request, in order.
    pub rejections: Vec<Arc<CallError>>,
    /// How many of its attempts were charged.
    pub charges: u32,
    pub funds: Funds,
}

#[derive(Clone, Debug, Default)]
pub enum Stage {
    /// Not begun, or back with an outcome.
    #[default]
    Idle,
    /// In flight, or waiting for a timer or a person.
    Busy,
    Woken,
    Answered(InterruptKind, Arc<Answer>),
}

/// Where the next attempt stands with the user's and the tenant's budgets.
#[derive(Clone, Debug)]
pub enum Funds {
    Unasked { raise: Option<(String, Usd)> },
    Held(Uuid),
    Short(Arc<Shortfall>),
}

impl Default for Funds {
    fn default() -> Self {
        Self::Unasked { raise: None }
    }
}

impl Call {
    pub(super) fn send(&mut self, callee: &Callee, args: &Option<Arc<Json>>) {
        self.stage = Stage::Busy;
        match (callee, args) {
            (Callee::Slot(alias) | Callee::Budget { alias, .. }, _) => return self.turn_to_model(alias),
            (Callee::Model { alias, .. }, _) => self.turn_to_model(alias),
            (Callee::Tool(tool) | Callee::Workflow(tool), Some(args)) => {
                self.turn_to_tool(ToolCall { tool: tool.clone(), args: args.clone() })
            }
            _ => {}
        }
        self.funds = Funds::default();
        let was_lost = matches!(self.outcome.take(), Some(Outcome::Failed(error)) if error.fate == Fate::Lost);
        self.attempts = (self.attempts + u32::from(!was_lost)).max(1);
    }

    fn turn_to_model(&mut self, alias: &Name) {
        if self.model.replace(alias.clone()).is_some_and(|earlier| earlier != *alias) {
            self.start_afresh();
        }
    }

    fn turn_to_tool(&mut self, call: ToolCall) {
        if self.tool.as_ref().is_some_and(|earlier| earlier.tool != call.tool) {
            self.start_afresh();
        }
        self.tool = Some(call);
    }

    /// A fallback has its own attempts, and its own approval.
    fn start_afresh(&mut self) {
        (self.outcome, self.attempts, self.cleared) = (None, 0, None);
        self.sent_at = None;
        self.rejections.clear();
    }

    pub(super) fn end(&mut self, callee: &Callee, outcome: &Outcome, is_charged: bool) {
        self.charges += u32::from(is_charged);
        self.is_approval_spent |= matches!(outcome, Outcome::Failed(error) if error.fate != Fate::NotTaken);
        self.stage = Stage::Woken;
        if let (Callee::Model { .. }, Outcome::Failed(error)) = (callee, outcome)
            && Rejection::classify(error).is_some()
        {
            // The next request differs from this one, so it has its own attempts.
            self.rejections.push(error.clone());
            self.attempts = 0;
        }
        match (callee, outcome) {
            (Callee::Budget { hold, .. }, Outcome::Value(_)) => self.funds = Funds::Held(*hold),
            (Callee::Budget { .. }, Outcome::Short(shortfall)) => self.funds = Funds::Short(shortfall.clone()),
            (Callee::Budget { .. }, Outcome::Failed(error)) if error.fate.is_unknown() => {}
            (Callee::Slot(_), _) => {}
            _ => (self.stage, self.outcome) = (Stage::Idle, Some(outcome.clone())),
        }
    }

    /// For a timer or a person. A hold may lapse meanwhile, and a budget may gain room.
    pub(super) fn wait(&mut self) {
        (self.stage, self.funds) = (Stage::Busy, Funds::default());
    }

    pub(super) fn answer(&mut self, interrupt: &Interrupt, answer: &Arc<Answer>) {
        self.stage = Stage::Answered(interrupt.kind, answer.clone());
        self.asked += 1;
        self.is_edited |= answer.args.is_some();
        if let Some(call) = interrupt.call.clone() {
            self.turn_to_tool(ToolCall { args: answer.args.clone().unwrap_or(call.args), ..call });
        }
        if matches!(answer.decision, Decision::Approve | Decision::Repeat) {
            self.cleared = interrupt.risk;
            self.is_approval_spent = false;
        }
        self.funds =
            Funds::Unasked { raise: interrupt.details["budget"].as_str().map(Into::into).zip(answer.max_cost_usd) };
    }

    /// For a retry of the run: lets it be sent again, if it is what failed its task.
    pub(super) fn rearm(&mut self, failure: &Failure) {
        self.funds = Funds::default();
        match &self.outcome {
            Some(Outcome::Failed(error))
                if error.code == failure.code && (error.fate != Fate::Done || !self.rejections.is_empty()) =>
            {
                self.cleared.take_if(|_| self.is_approval_spent);
            }
            Some(Outcome::Reply(_)) if &*failure.code == Failure::TRUNCATED => self.outcome = None,
            _ => return,
        }
        self.stage = Stage::Woken;
        self.attempts = 0;
        self.model = None;
        self.rejections.clear();
    }
}
