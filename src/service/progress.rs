//! A run from a turn until it pauses or ends: awaited, or followed with its state after each step.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::scene::conversations;
use super::turn::Taken;
use super::{Error, Scene, Service, Subscription, ThreadHandle, Turn};
use crate::access::{Caller, Denied, Right};
use crate::engine::{Command, Refusal, Report, Thread, World};
use crate::journal::{Callee, Event, Fact, Path};
use crate::runtime::{self, Runtime, Subject, Until, Update};
use crate::store::ThreadName;
use crate::value::{Json, Name};

/// The field in which clients look for the conversation.
const MESSAGES: &str = "messages";

/// Something that a follower is shown. What is costly to make is made only if it is asked for.
pub enum Beat<'a> {
    /// The run was taken up, or has ended a step.
    Step(&'a dyn Fn() -> Scene),
    /// A model was called. `message_id` is what its reply will be known by in the conversation.
    ReplyBegan { path: &'a Path, message_id: Uuid, step: u32 },
    /// `None` takes back the call's text so far; at the root path, that of all calls.
    Token { path: &'a Path, text: Option<&'a str> },
    /// With the document of its `model.completed`.
    ReplyEnded { path: &'a Path, event: &'a dyn Fn() -> Json },
    /// A node or an item has ended. Of its writes, `conversations` hold messages, and `extended` only new ones.
    Wrote { path: &'a Path, step: u32, writes: &'a dyn Fn() -> Json, conversations: &'a [Name], extended: &'a [Name] },
    /// The last: the run has paused or ended.
    Settled(Box<Scene>),
}

/// Folds the journal beside the thread's keeper, which is how it knows the state between two commits.
pub struct Progress {
    pub run: Uuid,
    /// The events up to this one lay in the past when it began, and their tokens are gone.
    pub joined_at: u64,
    /// It tells of its run from the start, and not only from `joined_at`.
    pub is_retold: bool,
    subscription: Subscription,
    thread: Thread,
    /// Kept, as the thread lets go of a run once the next has ended.
    ended: Option<Report>,
    tie: Tie,
}

/// A run that has not settled yet, for an answer that outlives its handler.
pub struct Wait {
    service: Service,
    caller: Caller,
    thread_id: Name,
    run: Uuid,
    tie: Tie,
}

/// Cancels a run if it is dropped while that is still going.
#[derive(Default)]
struct Tie(Option<(Arc<Runtime>, ThreadName, Uuid, Caller)>);

impl ThreadHandle<'_> {
    /// Takes a turn, and gives its run's scene once that has paused or ended, or `wait` is over.
    pub async fn take_turn(&self, turn: Turn, wait: Duration) -> Result<(Scene, Option<Wait>), Error> {
        let prepared = self.prepare(turn).await?;
        let mut tie = self.tie(prepared.tied_run());
        let report = self.runtime.report(&self.name, prepared.subject(|_, _| ()).0, wait).await;
        let report = report.map_err(|error| self.discreetly(error)).inspect_err(|_| tie.loosen())?;
        self.awaiting(report, tie).await
    }

    /// The same for a run that is there already.
    pub async fn await_run(&self, run: Uuid, is_tied: bool, wait: Duration) -> Result<(Scene, Option<Wait>), Error> {
        let mut tie = self.tie_to_existing(run, is_tied)?;
        let report = self.run_report(run, wait).await.inspect_err(|_| tie.loosen())?;
        self.awaiting(report, tie).await
    }

    async fn awaiting(&self, report: Report, mut tie: Tie) -> Result<(Scene, Option<Wait>), Error> {
        let wait = if report.status.is_settled() {
            tie.loosen();
            None
        } else {
            let service =
                Service { runtime: self.runtime.clone(), gate: self.gate.clone(), trails: self.trails.clone() };
            Some(Wait { service, caller: self.caller.clone(), thread_id: self.name.id.clone(), run: report.run, tie })
        };
        Ok((self.scene_of(report).await?, wait))
    }

    pub async fn take_turn_and_follow(&self, turn: Turn) -> Result<Progress, Error> {
        let prepared = self.prepare(turn).await?;
        let _counted = self.gate.open_stream(self.caller)?;
        let mut tie = self.tie(prepared.tied_run());
        let (subject, witness) = prepared.subject(|thread, command| {
            let run = match command {
                Command::Start { run, order, .. } => Some((*run, order.version.clone())),
                _ => thread.latest().map(|run| (run.id, run.order.version.clone())),
            };
            (thread.clone(), run)
        });
        // Its state begins with what any run ahead of it leaves, so the events of all are needed.
        let follower = self.runtime.follow(&self.name, subject, Until::ThreadRests, None).await;
        let follower = follower.map_err(|error| self.discreetly(error)).inspect_err(|_| tie.loosen())?;
        let (thread, run) = match witness.testimony() {
            Taken::Anew(noted) => noted,
            Taken::Before(run) => {
                tie.loosen();
                drop((follower, _counted));
                return Box::pin(self.rejoin(run, false)).await;
            }
        };
        let (run, version) = run.expect("only a start is obeyed by a thread without a run");
        let outputs = self.outputs(&version).await?;
        let subscription = Subscription { _counted, follower, caller: self.caller.clone(), outputs };
        Ok(Progress { run, joined_at: thread.head, is_retold: false, subscription, thread, ended: None, tie })
    }

    /// Follows a run from its start, which takes a reading of the journal up to there.
    pub async fn rejoin(&self, run: Uuid, is_tied: bool) -> Result<Progress, Error> {
        let Report { head: joined_at, first_seq, .. } = self.run_report(run, Duration::ZERO).await?;
        let thread = self.runtime.thread_at(&self.name, first_seq - 1).await?;
        let subscription = self.follow(None, thread.head).await?;
        Ok(Progress {
            run,
            joined_at,
            is_retold: true,
            subscription,
            thread,
            ended: None,
            tie: self.tie_to_existing(run, is_tied)?,
        })
    }

    fn tie_to_existing(&self, run: Uuid, is_tied: bool) -> Result<Tie, Error> {
        if is_tied {
            self.caller.require(Right::Steer)?;
        }
        Ok(self.tie(is_tied.then_some(run)))
    }

    fn tie(&self, run: Option<Uuid>) -> Tie {
        Tie(run.map(|run| (self.runtime.clone(), self.name.clone(), run, self.caller.clone())))
    }
}

impl Wait {
    pub async fn settled(mut self) -> Result<Scene, Error> {
        const LOOK_AGAIN: Duration = Duration::from_secs(15);
        let thread = self.service.thread(&self.caller, &self.thread_id)?;
        let settled = async {
            loop {
                let report = thread.run_report(self.run, LOOK_AGAIN).await?;
                if self.caller.expires_at().is_some_and(|end| end <= Timestamp::now()) {
                    return Err(expired());
                } else if report.status.is_settled() {
                    return thread.scene_of(report).await;
                } else if thread.runtime.draining.is_cancelled() {
                    return Err(runtime::Error::Draining.into());
                }
            }
        };
        let scene = settled.await;
        self.tie.loosen();
        scene
    }
}

impl Progress {
    /// Waits for news, and shows each piece with the number of its event. Returns `false` after the last.
    pub async fn next(&mut self, mut show: impl FnMut(Option<u64>, Beat)) -> Result<bool, Error> {
        let updates = self.subscription.updates().await.and_then(|updates| updates.ok_or_else(expired));
        for update in updates.inspect_err(|_| self.tie.loosen())? {
            let is_shown = self.subscription.shows(&update);
            match update {
                Update::Token(token) if is_shown && token.item.run == self.run => {
                    show(None, Beat::Token { path: &token.item.path, text: token.item.text.as_deref() })
                }
                Update::Token(_) => {}
                Update::Event(event) => {
                    self.fold(&event.item);
                    if is_shown && event.item.run == self.run {
                        self.tell(&event.item, &mut |beat| show(Some(event.item.seq), beat));
                    }
                }
            }
        }
        // News ends with a commit, and only there does a run's status mean anything.
        let is_settled = self.thread.run(self.run).map_or(self.ended.is_some(), |run| run.status().is_settled());
        if self.thread.head < self.joined_at || !is_settled {
            return Ok(true);
        }
        self.tie.loosen();
        if let Some(report) = self.ended.take().or_else(|| self.thread.report(self.run)) {
            show(Some(report.seq), Beat::Settled(Box::new(self.scene(report))));
        }
        Ok(false)
    }

    fn fold(&mut self, event: &Event) {
        self.thread.apply(event);
        match event.fact {
            Fact::Ended { .. } if event.run == self.run => self.ended = self.thread.report(self.run),
            Fact::Retried { .. } if event.run == self.run => self.ended = None,
            _ => {}
        }
    }

    fn tell(&self, event: &Event, show: &mut dyn FnMut(Beat)) {
        let report = || self.thread.report(self.run).expect("a run is at hand just after its event");
        let (document, step) = (|| self.subscription.mask().event(event), self.thread.step() + 1);
        match &event.fact {
            Fact::Claimed { .. } | Fact::StepEnded { .. } if event.fact.path().is_none() => {
                show(Beat::Step(&|| self.scene(Report { interrupts: Vec::new(), ..report() })))
            }
            Fact::CallStarted { site, callee: Callee::Model { .. }, .. } => {
                let fields =
                    self.thread.current().into_iter().flat_map(|run| conversations(&run.order.opening.defaults));
                let field = fields.min_by_key(|field| &***field != MESSAGES).map_or(MESSAGES, |field| field);
                let message_id = self.thread.reply_id(&site.path, field).unwrap_or_default();
                show(Beat::ReplyBegan { path: &site.path, message_id, step });
            }
            Fact::CallEnded { site, callee: Callee::Model { .. }, .. } => {
                show(Beat::ReplyEnded { path: &site.path, event: &document })
            }
            Fact::TaskEnded { path, end } if end.error.is_none() || !end.writes.is_empty() => {
                let conversations: Vec<_> = conversations(&end.writes).cloned().collect();
                let is_extended = |field: &&Name| !end.writes.iter().any(|write| write.reset && write.field == **field);
                let extended: Vec<_> = conversations.iter().filter(is_extended).cloned().collect();
                let writes = &|| document()["writes"].take();
                show(Beat::Wrote { path, step, writes, conversations: &conversations, extended: &extended });
            }
            _ => {}
        }
    }

    fn scene(&self, report: Report) -> Scene {
        Scene::new(report, &self.subscription.caller, &self.subscription.mask())
    }
}

fn expired() -> Error {
    Denied::Unauthenticated("the token expired while the run went on").into()
}

impl Tie {
    fn loosen(&mut self) {
        self.0 = None;
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        // A server that shuts down drops its clients, who come back to another.
        let Some((runtime, name, run, caller)) = self.0.take().filter(|tie| !tie.0.draining.is_cancelled()) else {
            return;
        };
        let by = caller.name.clone();
        let cancel = move |thread: &Thread, _: &dyn World| match thread.run(run) {
            Some(going) if !going.status().is_settled() => Ok(Command::Cancel { run: Some(run), by: by.clone() }),
            _ => Err(Refusal::NotOpen),
        };
        let subject = Subject::Command(Command::Chosen(Box::new(cancel))).of(caller.get_scope());
        runtime.clone().spawn(async move { drop(runtime.report(&name, subject, Duration::ZERO).await) });
    }
}
