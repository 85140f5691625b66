//! A chat client's turn. Such a client starts and decides through one call, and says loosely what it means,
//! so each turn is checked against the thread as it stands, in the same commit that carries it out.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use uuid::Uuid;

use super::scene::conversations;
use super::verdict::DecisionContext;
use super::{Error, Mark, ResumeRequest, RunRequest, ThreadHandle, Verdicts, request};
use crate::access::{Caller, Right};
use crate::engine::{Command, IfBusy, Refusal, Source, Status, Thread, World};
use crate::journal::{Answer, Decision, Ending, Event, Fact, InterruptKind, Order, Receipt};
use crate::runtime::{self, Subject};
use crate::value::{Invalid, Json, JsonMap, Name, excerpt};

#[derive(Serialize)]
pub struct Turn {
    pub workflow: String,
    /// The scene that the client has before it.
    pub seen: Option<Mark>,
    pub action: Move,
    /// The same turn with the same key again changes nothing, and is answered with the first one's run.
    #[serde(skip)]
    pub idempotency_key: Option<String>,
}

#[derive(Serialize)]
pub enum Move {
    /// Without an input, a failed run goes on from where it failed.
    Start {
        input: Option<JsonMap>,
        user_id: Option<Name>,
        metadata: Option<JsonMap>,
        if_busy: IfBusy,
        may_create_thread: bool,
        /// The run is cancelled if its client leaves before it pauses or ends.
        #[serde(skip)]
        is_tied_to_client: bool,
        /// The input has the form in which a chat sends an edited message.
        #[serde(skip)]
        may_be_edit: bool,
    },
    Decide(Verdicts),
    /// Decisions as `/v1` takes them. Either all are recorded, or none.
    Resume {
        decisions: Vec<ResumeRequest>,
        /// Each of these is left out unless its interrupt is open, and the caller's to decide.
        if_possible: Vec<ResumeRequest>,
    },
    /// Rejects all that waits, and ends the run.
    Dismiss,
}

pub(super) const NOTHING_WAITS: Refusal =
    Refusal::Conflict { code: "interrupt_not_open", message: "nothing on this thread waits for a decision" };

pub(super) fn decide(caller: &Caller, answers: Answers, cancelled_by: Option<Name>) -> Command {
    let caller = caller.clone();
    Command::Decide { answers, is_allowed: Box::new(move |interrupt| caller.may_decide(interrupt)), cancelled_by }
}

/// A turn whose rights and input have been checked.
pub(super) struct Prepared {
    caller: Caller,
    seen: Option<Mark>,
    receipt: Option<Receipt>,
    intent: Intent,
}

enum Intent {
    Start {
        run: Uuid,
        order: Arc<Order>,
        if_busy: IfBusy,
        /// What it is refused with if the thread has had no run.
        if_new: Option<Refusal>,
        is_tied: bool,
    },
    /// The input may be missing only because a failed run is to be retried.
    RetryOr(Box<Result<Intent, Invalid>>),
    Decide(String, Verdicts),
    Resume {
        answers: Answers,
        if_possible: Answers,
    },
    Dismiss,
}

/// By the ids of their interrupts.
type Answers = Vec<(Uuid, Arc<Answer>)>;

pub(super) enum Taken<T> {
    Anew(T),
    /// Its key had come before, with this run.
    Before(Uuid),
}

/// What was noted at the last look at the thread, which is the one that counted.
pub(super) struct Witness<T>(Arc<Mutex<Option<Taken<T>>>>);

impl<T> Witness<T> {
    /// Once the command has been obeyed.
    pub fn testimony(self) -> Taken<T> {
        self.0.lock().take().expect("a command that was obeyed was chosen")
    }
}

impl ThreadHandle<'_> {
    pub(super) async fn prepare(&self, turn: Turn) -> Result<Prepared, Error> {
        let receipt = turn.idempotency_key.as_deref().map(|key| request::receipt(key, &turn)).transpose()?;
        let Turn { workflow, mut seen, action, .. } = turn;
        let intent = match action {
            Move::Decide(verdicts) => {
                if verdicts.have_edits() {
                    self.require(Right::Inspect).await?;
                }
                Intent::Decide(workflow, verdicts)
            }
            Move::Resume { decisions, if_possible } => Intent::Resume {
                answers: self.answers(decisions).await?,
                if_possible: self.answers(if_possible).await?,
            },
            Move::Dismiss => self.caller.require(Right::Steer).map(|()| Intent::Dismiss)?,
            Move::Start {
                mut input,
                user_id,
                metadata,
                if_busy,
                may_create_thread,
                is_tied_to_client: is_tied,
                may_be_edit,
            } => {
                if let Some(input) = &mut input {
                    Box::pin(self.remove_stored_messages(&workflow, input)).await?;
                }
                let (run, has_input) = (Uuid::now_v7(), input.is_some());
                let request = RunRequest { workflow, input, user_id, metadata, max_cost_usd: None, if_busy: None };
                let order = match self.order(run, request, Source::Chat, receipt.clone()) {
                    Err(Error::Invalid(bad)) if bad.code == "invalid_input" && !has_input => {
                        let intent = Intent::RetryOr(Box::new(Err(bad)));
                        return Ok(Prepared { caller: self.caller.clone(), seen, receipt, intent });
                    }
                    order => order?,
                };
                let if_new = match seen {
                    // A client that has seen a run has found the thread to exist.
                    Some(_) => Some(Refusal::UnknownThread),
                    None if may_create_thread => {
                        self.reserve_thread_id(&order.opening.workflow).await.map(|()| None)?
                    }
                    None => self.unless_opened_for(order.user_id.as_deref()).await?,
                };
                if let Some(mark) = seen.filter(|_| has_input)
                    && !self.has_answered_since(mark, may_be_edit).await?
                {
                    seen = None;
                }
                let start = Intent::Start { run, order, if_busy, if_new, is_tied };
                if has_input { start } else { Intent::RetryOr(Box::new(Ok(start))) }
            }
        };
        Ok(Prepared { caller: self.caller.clone(), seen, receipt, intent })
    }

    /// A decision as the engine takes it, with the id of its interrupt.
    pub(super) async fn answer(
        &self,
        ResumeRequest { interrupt_id, decision, args, value, max_cost_usd, comment }: ResumeRequest,
        receipt: Option<Receipt>,
    ) -> Result<(Uuid, Arc<Answer>), Error> {
        if args.is_some() {
            self.require(Right::Inspect).await?;
        }
        let (decision, by, args) = (decision.into(), self.caller.name.clone(), args.map(Arc::new));
        let answer = Answer { decision, by, comment, args, value, max_cost_usd, receipt };
        // An id that is not even a UUID is one more id that is not open.
        Ok((interrupt_id.parse().unwrap_or_default(), Arc::new(answer)))
    }

    async fn answers(&self, requests: Vec<ResumeRequest>) -> Result<Answers, Error> {
        let mut answers = Vec::new();
        for request in requests {
            answers.push(self.answer(request, None).await?);
        }
        Ok(answers)
    }

    /// A chat does not read its thread again after a run that it stopped, that failed, or that an operator let go on.
    /// So its next message follows an old scene, and yet is no fork, as it takes the place of no message that was answered.
    /// With `may_be_edit`, a later message counts even if it was not answered.
    async fn has_answered_since(&self, seen: Mark, may_be_edit: bool) -> Result<bool, Error> {
        if seen == Mark::of(&self.latest_report().await?) {
            return Ok(false);
        }
        match self.run_report(seen.run, Duration::ZERO).await {
            // The parent of the thread's first checkpoint, which only an edit of the first message names.
            Ok(own) if may_be_edit && own.first_seq == seen.seq => return Ok(true),
            Ok(own) if (own.first_seq..=own.head).contains(&seen.seq) => {}
            Ok(_) | Err(Error::Runtime(runtime::Error::UnknownRun)) => return Err(Mark::unknown()),
            Err(error) => return Err(error),
        }
        let (mut after, mut saw_pause) = (seen.seq, None);
        loop {
            let page = self.runtime.store.read(&self.name, after).await?.ok_or(Refusal::UnknownThread)?;
            for Event { run, fact, .. } in page.events.iter().filter(|event| !matches!(event.fact, Fact::Concealed(_)))
            {
                if may_be_edit && matches!(fact, Fact::Queued(_)) {
                    return Ok(true);
                }
                // Any other scene within a run is what a client sends for an edit, when its history begins there.
                let was_let_go_on = *run == seen.run && *saw_pause.get_or_insert(matches!(fact, Fact::Resolved { .. }));
                if !was_let_go_on && matches!(fact, Fact::Ended { ending: Ending::Completed | Ending::Rejected, .. }) {
                    return Ok(true);
                }
            }
            match page.events.last().filter(|_| page.has_more) {
                Some(last) => after = last.seq,
                None => return Ok(false),
            }
        }
    }

    /// Cancels the run that was asked for with this `Idempotency-Key`. Returns whether there is one.
    pub async fn cancel_run_of_key(&self, key: String) -> Result<bool, Error> {
        self.caller.require(Right::Steer)?;
        let by = self.caller.name.clone();
        let cancel = move |thread: &Thread, _: &dyn World| {
            Ok(Command::Cancel { run: Some(thread.run_of_key(&key).ok_or(Refusal::NotOpen)?), by: by.clone() })
        };
        let subject = Subject::Command(Command::Chosen(Box::new(cancel))).of(self.caller.get_scope());
        match self.runtime.report(&self.name, subject, Duration::ZERO).await {
            Ok(_) => Ok(true),
            Err(runtime::Error::Refused(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl Prepared {
    /// The run to cancel if the client leaves.
    pub fn tied_run(&self) -> Option<Uuid> {
        let start = match &self.intent {
            Intent::RetryOr(start) => start.as_ref().as_ref().ok()?,
            other => other,
        };
        if let Intent::Start { run, is_tied: true, .. } = start { Some(*run) } else { None }
    }

    /// `note` is shown the thread just before the command's own events.
    pub fn subject<T: Send + 'static>(self, note: fn(&Thread, &Command) -> T) -> (Subject, Witness<T>) {
        let noted = Arc::new(Mutex::new(None));
        let scope = self.caller.get_scope().cloned();
        let witness = Witness(noted.clone());
        let choose = move |thread: &Thread, world: &dyn World| {
            // A repeat finds the thread moved on by its own first coming, so it is not held against that.
            let (taken, command) = match self.receipt.as_ref().and_then(|receipt| thread.run_of_key(&receipt.key)) {
                // The engine answers a key that it knows by its receipt alone, whichever command carries that.
                Some(run) => (Taken::Before(run), self.retry()),
                None => self
                    .choose(&self.intent, thread, world)
                    .map(|command| (Taken::Anew(note(thread, &command)), command))?,
            };
            *noted.lock() = Some(taken);
            Ok(command)
        };
        (Subject::Command(Command::Chosen(Box::new(choose))).of(scope.as_ref()), witness)
    }

    fn retry(&self) -> Command {
        Command::Retry { by: self.caller.name.clone(), receipt: self.receipt.clone() }
    }

    fn choose(&self, intent: &Intent, thread: &Thread, world: &dyn World) -> Result<Command, Refusal> {
        let by = self.caller.name.clone();
        let waiting = thread.current().and_then(|run| thread.report(run.id));
        let open = waiting.as_ref().map_or(&[][..], |report| &report.interrupts);
        let is_stale = self.seen.is_some_and(|seen| Some(seen) != Mark::of_present(thread));
        let decide_all = |mut answers: Answers, cancelled_by| {
            if let Some((_, first)) = answers.first_mut() {
                Arc::make_mut(first).receipt = self.receipt.clone();
            }
            Ok(decide(&self.caller, answers, cancelled_by))
        };
        match intent {
            Intent::Start { if_new: Some(refusal), .. } if thread.head == 0 => Err(refusal.clone()),
            Intent::Decide(..) | Intent::Resume { .. } | Intent::Dismiss if thread.head == 0 => {
                Err(Refusal::UnknownThread)
            }
            Intent::Start { .. } | Intent::RetryOr(_) if is_stale && thread.head > 0 => {
                let message = "this is not the thread's latest checkpoint; reload the chat to go on from there. Editing a \
                    message or regenerating an answer could repeat an action, so only an operator can fork the thread";
                Err(Refusal::invalid("unsupported", "checkpoint", message))
            }
            Intent::RetryOr(_) if thread.latest().is_some_and(|run| run.status() == Status::Failed) => Ok(self.retry()),
            Intent::RetryOr(start) => match &**start {
                Ok(start) => self.choose(start, thread, world),
                Err(bad) => Err(bad.clone().into()),
            },
            Intent::Start { .. } if !open.is_empty() => Err(Refusal::Conflict {
                code: "thread_busy",
                message: "the thread waits for a decision, and takes no new input until that is made or its run is cancelled; reload the chat to see it",
            }),
            Intent::Start { run, order, if_busy, .. } => {
                refuse_overwrites(order, thread)?;
                Ok(Command::Start { run: *run, order: order.clone(), if_busy: *if_busy })
            }
            _ if is_stale => Err(Refusal::Conflict {
                code: "stale_checkpoint",
                message: "the thread has moved on since this checkpoint; read its state again before deciding",
            }),
            Intent::Decide(workflow, verdicts) => {
                if let Some(own) = thread.workflow.as_ref().filter(|own| ***own != **workflow) {
                    return Err(Refusal::Mismatch { field: "workflow", fixed: format!("`{own}`") });
                }
                let plan = waiting.as_ref().map(|report| world.plan(&report.order.version));
                let context = DecisionContext {
                    has_checkpoint: self.seen.is_some(),
                    has_earlier_decision: thread.current().is_some_and(|run| thread.last_decision_seq > run.first_seq),
                };
                decide_all(verdicts.answers(&self.caller, open, plan.as_deref(), context)?, None)
            }
            Intent::Resume { answers, if_possible } => {
                let is_possible = |id: &Uuid| open.iter().any(|open| open.id == *id && self.caller.may_decide(open));
                let possible = if_possible.iter().filter(|(id, _)| is_possible(id));
                let answers: Answers = answers.iter().chain(possible).cloned().collect();
                if answers.is_empty() { Err(NOTHING_WAITS) } else { decide_all(answers, None) }
            }
            Intent::Dismiss if open.is_empty() => Err(NOTHING_WAITS),
            Intent::Dismiss => {
                let comment = Some("the run was ended instead".into());
                let refusal = Arc::new(Answer { comment, ..Answer::new(Decision::Reject, by.clone()) });
                // A call in doubt stays so, and the cancellation says that it may have taken effect.
                let moot = open.iter().filter(|open| open.kind != InterruptKind::InDoubt);
                decide_all(moot.map(|open| (open.id, refusal.clone())).collect(), Some(by))
            }
        }
    }
}

fn messages(order: &Order) -> impl Iterator<Item = (&Name, &Json)> {
    let input = &order.opening.input;
    let writes = input.iter().filter(|write| conversations(input).any(|field| *field == write.field));
    writes.flat_map(|write| write.value.as_array().into_iter().flatten().map(|message| (&write.field, message)))
}

fn refuse_overwrites(order: &Order, thread: &Thread) -> Result<(), Refusal> {
    let runs = thread.latest().into_iter().chain(thread.unfinished().skip(1));
    let states: Vec<_> = runs.filter_map(|run| Some(thread.report(run.id)?.state)).collect();
    for (field, message) in messages(order).filter(|(field, _)| order.opening.keep.contains(field)) {
        let id = message["id"].as_str().unwrap_or_default();
        if states.iter().any(|state| state.require_message(field, id).is_ok()) {
            let message = format!("`{field}` has a message `{}` already, which cannot be replaced", excerpt(id, 100));
            return Err(Refusal::invalid("invalid_input", format!("input.{field}"), message));
        }
    }
    Ok(())
}
