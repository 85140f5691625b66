//! What callers ask of a thread. A refused command changes nothing.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::advance::{SalvageMode, salvage};
use super::conceal::find_masked_argument;
use super::{Run, Status, Thread, Turn, World};
use crate::journal::{
    Answer, Callee, Decision, Ending, Fact, Failure, Fate, Interrupt, InterruptKind, Order, Path, Receipt, Shortfall,
};
use crate::value::{Invalid, Name, Schema, listed};

/// How many unfinished runs one thread may have.
const MOST_RUNS_IN_LINE: usize = 32;

type Choose = dyn Fn(&Thread, &dyn World) -> Result<Command, Refusal> + Send + Sync;

pub enum Command {
    Start {
        run: Uuid,
        order: Arc<Order>,
        if_busy: IfBusy,
    },
    /// Takes all the answers, or none. The first carries the receipt.
    Decide {
        answers: Vec<(Uuid, Arc<Answer>)>,
        is_allowed: Box<dyn Fn(&Interrupt) -> bool + Send + Sync>,
        /// Who ends the run there, in place of letting it act on the answers.
        cancelled_by: Option<Name>,
    },
    /// Picked from the thread as it stands, so that nothing can come between the look and the command.
    /// It is picked again whenever another append wins.
    Chosen(Box<Choose>),
    /// Without a run, the current one.
    Cancel {
        run: Option<Uuid>,
        by: Name,
    },
    Retry {
        by: Name,
        receipt: Option<Receipt>,
    },
}

/// What a new run does when its thread has an unfinished one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfBusy {
    #[default]
    Reject,
    Enqueue,
    Cancel,
    /// Enqueues, and rejects each interrupt of the runs ahead, open or raised later, except `in_doubt` ones.
    Reply,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such thread")]
    UnknownThread,
    #[error(
        "the thread is busy with run {run}, which is {status}; wait for it or cancel it. A new run may also set `if_busy`"
    )]
    Busy { run: Uuid, status: Status },
    #[error("a fork needs a new thread, and this one exists")]
    Exists,
    #[error("the thread already has {MOST_RUNS_IN_LINE} unfinished runs")]
    LineFull,
    #[error("the user already has {0} runs waiting; try again when some have ended")]
    UserBacklog(u32),
    #[error("the server already has {0} runs waiting; try again in a moment")]
    Overloaded(u32),
    #[error("a thread's `{field}` is fixed by its first run, and this one's is {fixed}")]
    Mismatch { field: &'static str, fixed: String },
    #[error("this Idempotency-Key was used on this thread for a different request")]
    KeyReused,
    #[error("the thread has no open interrupt with this id; its status lists the open ones")]
    NotOpen,
    #[error("`{by}` already decided this at {at}: {}", decision.as_str())]
    AlreadyDecided { by: Name, decision: Decision, at: Timestamp },
    #[error("this interrupt expired at {0}")]
    Expired(Timestamp),
    #[error("you may not decide this interrupt; it is for an operator{0}")]
    NotAllowed(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The thread is not as the caller took it to be.
    #[error("{message}")]
    Conflict { code: &'static str, message: &'static str },
    #[error("only a failed run can be retried, and the thread's last run is {0}")]
    NotFailed(Status),
}

impl Refusal {
    pub fn invalid(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid(Invalid { code, field: field.into(), message: message.into() })
    }

    pub fn bad_decision(field: &str, message: impl Into<String>) -> Self {
        Self::invalid("invalid_decision", field, message)
    }
}

impl Command {
    /// For one who may decide anything.
    pub fn decide(interrupt: Uuid, answer: Answer) -> Self {
        Self::Decide {
            answers: vec![(interrupt, Arc::new(answer))],
            is_allowed: Box::new(|_| true),
            cancelled_by: None,
        }
    }

    fn receipt(&self) -> Option<&Receipt> {
        match self {
            Self::Start { order, .. } => order.receipt.as_ref(),
            Self::Decide { answers, .. } => answers.first()?.1.receipt.as_ref(),
            Self::Retry { receipt, .. } => receipt.as_ref(),
            Self::Cancel { .. } | Self::Chosen(_) => None,
        }
    }
}

impl Turn<'_> {
    /// Returns the run that the command concerns.
    pub fn obey(&mut self, command: &Command) -> Result<Uuid, Refusal> {
        if let Some((receipt, (digest, run))) =
            command.receipt().and_then(|new| Some((new, self.thread.receipts.get(&new.key)?)))
        {
            return if *digest == receipt.digest { Ok(*run) } else { Err(Refusal::KeyReused) };
        }
        // An answer would make a run from a backup look up to date.
        if matches!(command, Command::Decide { .. } | Command::Start { if_busy: IfBusy::Reply, .. }) {
            self.replace_restored_interrupts();
            self.halt_if_restored();
        }
        match (command, self.thread.latest()) {
            (Command::Start { run, order, if_busy }, _) => self.start(*run, order, *if_busy).map(|()| *run),
            (Command::Chosen(choose), _) => self.obey(&choose(self.thread, self.world)?),
            (_, None) => Err(Refusal::UnknownThread),
            (Command::Decide { answers, is_allowed, cancelled_by }, _) => {
                self.decide(answers, is_allowed, cancelled_by.as_ref())
            }
            (Command::Cancel { run, by }, Some(latest)) => {
                let run = run.unwrap_or(latest.id);
                self.cancel(run, by);
                Ok(run)
            }
            (Command::Retry { by, receipt }, Some(latest)) if latest.status() == Status::Failed => {
                let run = latest.id;
                self.emit(run, Fact::Retried { by: by.clone(), receipt: receipt.clone() });
                Ok(run)
            }
            (Command::Retry { .. }, Some(latest)) => Err(Refusal::NotFailed(latest.status())),
        }
    }

    fn start(&mut self, run: Uuid, order: &Arc<Order>, if_busy: IfBusy) -> Result<(), Refusal> {
        if let Some(workflow) = &self.thread.workflow {
            if order.origin.is_some() {
                return Err(Refusal::Exists);
            }
            if *workflow != order.opening.workflow {
                return Err(Refusal::Mismatch { field: "workflow", fixed: format!("`{workflow}`") });
            }
            // A backend that names no user may not know that one has taken this id, and would read its run.
            if (order.user_id.is_some() || self.thread.is_named_by_user) && order.user_id != self.thread.user_id {
                let fixed = self.thread.user_id.as_ref().map_or("not set".into(), |user| format!("`{user}`"));
                return Err(Refusal::Mismatch { field: "user_id", fixed });
            }
        }
        self.world.check_room(self.thread.user_id.as_ref().or(order.user_id.as_ref()))?;
        match (self.thread.current(), if_busy) {
            (None, _) => {}
            (Some(current), IfBusy::Reject) => return Err(Refusal::Busy { run: current.id, status: current.status() }),
            (Some(_), IfBusy::Cancel) => {
                let unfinished: Vec<_> = self.thread.unfinished().map(|run| run.id).collect();
                unfinished.into_iter().for_each(|run| self.cancel(run, &order.by));
            }
            _ if self.thread.unfinished().count() >= MOST_RUNS_IN_LINE => return Err(Refusal::LineFull),
            (Some(_), IfBusy::Enqueue) => {}
            (Some(_), IfBusy::Reply) => {
                self.emit(run, Fact::Queued(Arc::new(Order { is_reply: true, ..Order::clone(order) })));
                self.advance([]);
                return Ok(());
            }
        }
        self.emit(run, Fact::Queued(order.clone()));
        Ok(())
    }

    /// Rejects the current run's interrupts if a reply is queued behind it. Returns the paths of their tasks, if any.
    pub(super) fn withdraw_interrupts_for_reply(&mut self) -> Option<Vec<Path>> {
        let current = self.thread.current()?;
        let reply = self.thread.unfinished().skip(1).find(|run| run.order.is_reply)?;
        let comment = Some("a new message came instead of a decision".into());
        let answer = Arc::new(Answer { comment, ..Answer::new(Decision::Reject, reply.order.by.clone()) });
        // A new message does not tell whether a call was executed.
        let withdrawn: Vec<_> =
            current.interrupts.values().filter(|interrupt| interrupt.kind != InterruptKind::InDoubt).cloned().collect();
        let run = current.id;
        for interrupt in &withdrawn {
            self.emit(run, resolution(interrupt, &answer));
        }
        (!withdrawn.is_empty()).then(|| withdrawn.iter().map(|interrupt| interrupt.site.path.clone()).collect())
    }

    fn decide(
        &mut self,
        answers: &[(Uuid, Arc<Answer>)],
        is_allowed: &dyn Fn(&Interrupt) -> bool,
        cancelled_by: Option<&Name>,
    ) -> Result<Uuid, Refusal> {
        let mut decided = indexmap::IndexMap::new();
        for (id, answer) in answers {
            if decided.insert(*id, (self.examine(*id, answer, is_allowed)?, answer)).is_some() {
                return Err(Refusal::bad_decision("decision", format!("{id} is decided twice")));
            }
        }
        let run = self.thread.current().ok_or(Refusal::NotOpen)?.id;
        for (interrupt, answer) in decided.values() {
            interrupt.call.iter().zip(&answer.args).for_each(|(call, args)| self.conceal(run, &call.tool, args));
            self.emit(run, resolution(interrupt, answer));
        }
        match cancelled_by {
            Some(by) => self.cancel(run, by),
            None => self.advance(decided.values().map(|(interrupt, _)| interrupt.site.path.clone())),
        }
        Ok(run)
    }

    /// The open interrupt with this id, if it takes this answer.
    fn examine(
        &self,
        id: Uuid,
        answer: &Answer,
        is_allowed: &dyn Fn(&Interrupt) -> bool,
    ) -> Result<Arc<Interrupt>, Refusal> {
        let Some((run, interrupt)) =
            self.thread.current().and_then(|run| Some((run, run.interrupts.get(&id)?.clone())))
        else {
            return Err(match self.thread.decided.get(&id) {
                Some((Decision::Expire, _, at)) => Refusal::Expired(*at),
                Some((decision, by, at)) => Refusal::AlreadyDecided { by: by.clone(), decision: *decision, at: *at },
                None => Refusal::NotOpen,
            });
        };
        if !is_allowed(&interrupt) {
            let roles = if interrupt.roles.is_empty() {
                String::new()
            } else {
                format!(" with one of the roles {}", listed(&interrupt.roles))
            };
            return Err(Refusal::NotAllowed(roles));
        }
        if let Some(at) = interrupt.expires_at.filter(|at| *at <= self.now) {
            return Err(Refusal::Expired(at));
        }
        self.vet(run, &interrupt, answer).map_err(|(field, message)| Refusal::bad_decision(field, message))?;
        Ok(interrupt)
    }

    fn vet(&self, run: &Run, interrupt: &Interrupt, answer: &Answer) -> Result<(), (&'static str, String)> {
        use {Decision::*, InterruptKind::*};
        let case = (interrupt.kind, answer.decision);
        if !interrupt.kind.decisions().contains(&answer.decision) {
            let choices = listed(interrupt.kind.decisions().iter().map(|decision| decision.as_str()));
            return Err(("decision", format!("this interrupt takes one of {choices}")));
        }
        // Something that would be ignored is refused: its sender believes that it will be used.
        let extras = [
            ("args", answer.args.is_some(), matches!(case, (Tool, Approve))),
            ("value", answer.value.is_some(), matches!(case, (Approval | Output, Approve) | (InDoubt, Done))),
            ("max_cost_usd", answer.max_cost_usd.is_some(), matches!(case, (Budget, Approve))),
        ];
        if let Some((field, ..)) = extras.into_iter().find(|(_, is_given, applies)| *is_given && !applies) {
            return Err((field, format!("`{field}` does not go with this decision on this kind of interrupt")));
        }
        if let (Some(args), Some(call)) = (&answer.args, &interrupt.call) {
            let plan = self.world.plan(&run.order.version);
            if let Some(name) = find_masked_argument(&plan.tools[&call.tool], args) {
                return Err((
                    "args",
                    format!(
                        "`{name}` is the mask and not a value; take the value from the interrupt as a decider sees it"
                    ),
                ));
            }
            plan.tools[&call.tool]
                .admit(args)
                .map_err(|cause| ("args", format!("the arguments do not fit `{}`: {cause}", call.tool)))?;
        }
        if let (Some(form), Approve) = (&interrupt.form, answer.decision) {
            let value =
                answer.value.as_ref().ok_or(("value", "this approval needs a `value` that fits its form".into()))?;
            let fit = Schema::try_from(form.clone()).and_then(|form| form.validate(value));
            fit.map_err(|cause| ("value", format!("the value does not fit the form: {cause}")))?;
        }
        if let (Budget, Approve, Ok(short)) = (case.0, case.1, Shortfall::deserialize(&interrupt.details)) {
            // Without a new limit, a shared budget is simply asked again: it may have been raised, or a new day begun.
            let own =
                run.list_budgets(&interrupt.site.path, short.next_call_usd).find(|own| own.budget == short.budget);
            let needed = own.as_ref().unwrap_or(&short).spent_usd + short.next_call_usd;
            if answer.max_cost_usd.or(own.map(|own| own.max_cost_usd)).is_some_and(|limit| limit < needed) {
                return Err((
                    "max_cost_usd",
                    format!("give a `max_cost_usd` of at least {needed}, which covers the next call"),
                ));
            }
        }
        Ok(())
    }

    /// Cancelling a run that has ended does nothing.
    fn cancel(&mut self, id: Uuid, by: &Name) {
        let Some(run) = self.thread.unfinished().find(|run| run.id == id) else { return };
        let sent =
            run.flights.values().filter_map(|callee| if let Callee::Tool(tool) = callee { Some(tool) } else { None });
        let doubted = run.interrupts.values().filter(|open| open.kind == InterruptKind::InDoubt);
        let mut message = format!("cancelled by `{by}`");
        match listed(sent.chain(doubted.filter_map(|open| Some(&open.call.as_ref()?.tool)))) {
            tools if tools.is_empty() => {}
            tools => message += &format!("; {tools} had been called, and may have taken effect"),
        }
        self.abandon_calls(id, Fate::Unknown, "the run was cancelled before the answer came");
        let error = Arc::new(Failure { by: Some(by.clone()), ..Failure::new("cancelled", message) });
        if self.thread.current().is_some_and(|run| run.id == id) {
            salvage(self, &error, SalvageMode::Templates);
        }
        self.end(id, Ending::Cancelled, Some(error));
    }
}

fn resolution(interrupt: &Interrupt, answer: &Arc<Answer>) -> Fact {
    Fact::Resolved { id: interrupt.id, site: interrupt.site.clone(), answer: answer.clone() }
}

pub fn expiry(interrupt: &Interrupt) -> Fact {
    build_expiry(interrupt, None)
}

pub fn build_expiry(interrupt: &Interrupt, comment: Option<String>) -> Fact {
    resolution(interrupt, &Arc::new(Answer { comment, ..Answer::new(Decision::Expire, "heddle".into()) }))
}
