//! One turn: decide, commit, and only then act.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::{Drive, Inbox, Keeper, Request, Standing, now};
use crate::actions::Slot;
use crate::engine::{Effect, Refusal, Span, Status, Turn, Work};
use crate::journal::{Event, Fact};
use crate::runtime::loaded::Effort;
use crate::runtime::perform::Origin;
use crate::runtime::world::{Slots, Surroundings};
use crate::runtime::{Commit, Error, Subject, log};
use crate::store::{StoreError, Summary};

/// A call to start.
type Call = (Origin, Effect, Option<Slot>);

/// What goes into one commit.
#[derive(Default)]
pub(super) struct Decided {
    pub events: Vec<Event>,
    spans: Vec<Span>,
    effects: Vec<Effect>,
    /// For each request: its run, and the head before its events.
    verdicts: Vec<Result<(Uuid, u64), Refusal>>,
    drive: Option<Drive>,
    has_yielded: bool,
    /// The events' stored size.
    pub bytes: usize,
}

impl Keeper {
    pub(super) async fn take_turn(&mut self, mut inbox: Inbox) -> Vec<Call> {
        let calls = match self.decide_and_commit(&mut inbox).await {
            Ok(decided) => decided.map_or_default(|decided| self.act(inbox, decided)),
            Err(error) => {
                tracing::error!(thread_id = ?self.loaded.name.id, %error, "a thread could not be served");
                // Its calls' outcomes are lost, and may be refused again each time that they are made anew.
                if self.drive.take().is_some() {
                    self.runtime.admission.note_orphan(&self.loaded.name);
                }
                self.loaded.forget();
                inbox.requests.into_iter().for_each(|request| drop(request.reply.send(Err(error.clone().into()))));
                Vec::new()
            }
        };
        self.permit.take_if(|_| self.drive.is_none());
        self.end_trial();
        self.sign.show(self.loaded.thread.head, self.drive.is_some());
        calls
    }

    /// One append wins: whoever finds that the head has moved reads on, and decides again.
    async fn decide_and_commit(&mut self, inbox: &mut Inbox) -> Result<Option<Decided>, StoreError> {
        if !inbox.news.is_empty() {
            Box::pin(self.follow_news(inbox)).await?;
        }
        if inbox.is_admitted && self.runtime.admission.take_orphan(&self.loaded.name) {
            inbox.is_admitted = Box::pin(self.recover(inbox)).await?;
        }
        inbox.timer_is_due = self.until_timer().is_some_and(|wait| wait.is_zero());
        let mut is_fresh = inbox.is_admitted || inbox.is_stale;
        if is_fresh {
            self.catch_up(inbox).await?;
        } else if inbox.finished.is_empty() && inbox.requests.is_empty() && !inbox.timer_is_due {
            return Ok(None);
        }
        loop {
            let orphaned = inbox.is_admitted && self.is_orphaned().await?;
            let before = self.loaded.summary(&self.runtime);
            // A thread at rest is cheap to copy, and saves reading all of it again should another append win.
            let resting =
                (self.loaded.thread.head > 0 && self.loaded.thread.current().is_none()).then(|| self.loaded.clone());
            let mut decided = self.decide(inbox, orphaned).await;
            if decided.events.is_empty() {
                // With no append to prove it, only a read shows that the answers are up to date.
                if is_fresh || inbox.requests.is_empty() || !self.catch_up(inbox).await? {
                    return Ok(Some(decided));
                }
            } else {
                match self.commit(&mut decided, before).await {
                    Ok(true) => {
                        if let Some(rested) = &resting {
                            self.loaded.shorten_fold(&self.runtime, rested, &decided.events[0]);
                        }
                        return Ok(Some(decided));
                    }
                    Ok(false) => {
                        if let Some(resting) = resting {
                            self.loaded = resting;
                        }
                        self.catch_up(inbox).await?;
                    }
                    // If a request shared the commit, it may be the cause, and the run is recovered without it.
                    Err(error) if !error.is_transient() && inbox.requests.is_empty() => {
                        return Box::pin(self.fail_uncommittable_run(inbox, &decided.events[0], error)).await.map(Some);
                    }
                    Err(error) => return Err(error),
                }
            }
            is_fresh = true;
        }
    }

    /// Returns whether the append won.
    pub(super) async fn commit(&mut self, decided: &mut Decided, before: Summary) -> Result<bool, StoreError> {
        // A call that is announced under a lapsed lease would be put in doubt by the first replica to see it.
        if !decided.effects.is_empty() && !self.runtime.has_lease() {
            let _ = Box::pin(tokio::time::timeout(Duration::from_secs(1), self.runtime.lease.renewed())).await;
        }
        let (began, lease, bytes) = (Instant::now(), self.runtime.lease.deadline(), self.loaded.bulk.journal);
        if !self.loaded.commit(&self.runtime, &decided.events, before, self.effort()).await? {
            return Ok(false);
        }
        (self.drive, decided.bytes) = (decided.drive, self.loaded.bulk.journal - bytes);
        // Without a lease, the run may have been lost since that commit.
        self.confirmed.take_if(|_| lease.has_passed());
        let (name, thread, Decided { events, spans, effects, .. }) =
            (&self.loaded.name, &self.loaded.thread, &*decided);
        log::events(name, events);
        if let Some(observer) = &self.runtime.hooks.observer {
            observer.committed(&Commit { name, thread, events, spans, effects, took: began.elapsed() });
        }
        self.runtime.peers.tell_of_commit(name, thread.head, before.worker);
        Ok(true)
    }

    fn effort(&self) -> Effort {
        if self.drive.is_some() { Effort::Endless } else { Effort::Brief }
    }

    pub(super) async fn catch_up(&mut self, inbox: &mut Inbox) -> Result<bool, StoreError> {
        let effort = self.effort();
        let _visit = if self.permit.is_none() && self.drive.is_none() {
            Some(Box::pin(self.runtime.visit()).await?)
        } else {
            None
        };
        let has_moved = Box::pin(self.loaded.catch_up(&self.runtime, effort)).await?;
        inbox.is_stale |= has_moved;
        let own = self
            .loaded
            .thread
            .current()
            .filter(|run| run.status() == Status::Running && run.worker == Some(self.runtime.lease.worker));
        if self.drive.take_if(|drive| own.is_none_or(|run| run.id != drive.run)).is_some() {
            inbox.finished.clear();
        }
        Ok(has_moved)
    }

    async fn decide(&mut self, inbox: &mut Inbox, orphaned: bool) -> Decided {
        let (now, began, worker) = (now(), Instant::now(), self.runtime.lease.worker);
        let (is_working, mut permitted) =
            (!self.runtime.draining.is_cancelled(), self.loaded.thread.current().map(|run| run.id));
        let mut decided = Decided { drive: self.drive, ..Decided::default() };
        let mut slots = Slots { spare: std::mem::take(&mut inbox.slots), taken: Vec::new() };
        let driven = self.drive.filter(|_| is_working).map(|drive| drive.run);
        decided.verdicts = self.think(&mut decided, &mut slots, driven, (now, began), |turn| {
            if orphaned && is_working {
                turn.claim(worker);
            }
            inbox.finished.iter().for_each(|finished| turn.finish(finished));
            if inbox.is_stale || inbox.timer_is_due {
                turn.wake();
            }
            inbox.requests.iter().map(|request| hear(turn, &request.subject)).collect()
        });
        if inbox.is_stale || inbox.timer_is_due {
            self.looked_at = now;
        }

        // A mere read leaves a waiting run alone: it has its place in somebody's line.
        let may_claim = is_working && (inbox.is_admitted || inbox.timer_is_due || !decided.events.is_empty());
        while may_claim
            && !decided.has_yielded
            && let Some(ready) = self.loaded.thread.current().filter(|run| run.is_ready(now)).map(|run| run.id)
        {
            // A permit is for one run. The thread's next one queues like any other.
            self.permit.take_if(|_| permitted != Some(ready));
            let mut waited = Duration::ZERO;
            if self.permit.is_none() {
                let asked_at = Instant::now();
                self.permit = self.runtime.admission.try_enter(&self.loaded.name, &self.loaded.thread.user_id).await;
                (permitted, waited) = (Some(ready), asked_at.elapsed());
            }
            if self.permit.is_none() {
                break;
            }
            self.think(&mut decided, &mut slots, None, (now, began + waited), |turn| turn.claim(worker));
        }
        let running = self.loaded.thread.current().filter(|run| run.status() == Status::Running).map(|run| run.id);
        self.has_work_left |= decided.has_yielded && running.is_some();
        inbox.slots = slots.taken;
        Decided { drive: decided.drive.filter(|drive| Some(drive.run) == running), ..decided }
    }

    /// Gives the engine a turn at `now`, as part of work that `began` earlier, and adds what it decides.
    pub(super) fn think<T>(
        &mut self,
        decided: &mut Decided,
        slots: &mut Slots,
        driven: Option<Uuid>,
        (now, began): (jiff::Timestamp, Instant),
        work: impl FnOnce(&mut Turn) -> T,
    ) -> T {
        let world = Surroundings { runtime: &self.runtime, tenant: &self.loaded.name.tenant, slots: slots.into() };
        let elapsed = || began.elapsed();
        let mut turn = Turn::new(&mut self.loaded.thread, &world, now, driven, &elapsed);
        let result = work(&mut turn);
        let claim = turn.events.iter().rfind(|event| matches!(event.fact, Fact::Claimed { .. }));
        decided.drive = claim.map(|event| Drive { run: event.run, claimed_at: event.seq }).or(decided.drive);
        decided.has_yielded |= turn.has_yielded;
        decided.events.append(&mut turn.events);
        decided.spans.append(&mut turn.spans);
        decided.effects.append(&mut turn.effects);
        result
    }

    /// Answers, publishes, and returns the calls to start.
    fn act(&mut self, mut inbox: Inbox, Decided { events, effects, verdicts, bytes, .. }: Decided) -> Vec<Call> {
        let (name, thread) = (&self.loaded.name, &self.loaded.thread);
        if (inbox.timer_is_due || !events.is_empty())
            && thread.current().is_some_and(|run| run.is_ready(self.looked_at.max(run.updated_at)))
        {
            self.runtime.line_up(name, &thread.user_id, false);
        }
        for (Request { watch, reply, .. }, verdict) in inbox.requests.into_iter().zip(verdicts) {
            let standing = verdict.map(|(run, since)| Standing {
                run,
                is_over: watch.is_none_or(|watch| self.feed.watch(watch, run, thread)),
                report: thread.report(run),
                head: thread.head,
                secrets: thread.secrets.clone(),
                since,
            });
            let _ = reply.send(standing.map_err(Error::from));
        }
        self.feed.publish(events, bytes, thread);
        let call = |effect: Effect| {
            let run = thread
                .current()
                .filter(|_| self.drive.is_some() && thread.awaited(effect.run, &effect.site).is_some())?;
            let trace = self.runtime.hooks.observer.as_ref().and_then(|observer| observer.trace(&run.order, &effect));
            let origin = Origin {
                thread: name.clone(),
                user_id: thread.user_id.clone(),
                head: thread.head,
                feed: self.feed.clone(),
                trace,
                secrets: thread.secrets.clone(),
                streams_tokens: matches!(effect.work, Work::Model(..))
                    && run.may_stream_reply(&self.runtime.catalog.plan(&run.order.version), &effect.site),
            };
            let slot = if let Work::Model(request, _) = &effect.work {
                Slot::take(&mut inbox.slots, &request.alias)
            } else {
                None
            };
            Some((origin, effect, slot))
        };
        effects.into_iter().filter_map(call).collect()
    }
}

fn hear(turn: &mut Turn, subject: &Subject) -> Result<(Uuid, u64), Refusal> {
    let before = turn.thread().head;
    let run = match (subject, turn.thread().latest()) {
        (Subject::Of(scope, _), Some(_)) if !scope.has_thread(turn.thread()) => {
            return Err(Refusal::UnknownThread);
        }
        (Subject::Of(_, subject), _) => return hear(turn, subject),
        (Subject::Command(command), _) => turn.obey(command)?,
        (_, None) => return Err(Refusal::UnknownThread),
        (Subject::Run(run), _) => *run,
        (Subject::Latest, Some(latest)) => latest.id,
    };
    Ok((run, if turn.thread().head > before { before } else { 0 }))
}
