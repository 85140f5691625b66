//! The one task that looks after a thread: it gathers what has happened, lets the engine decide,
//! commits, and only then answers, publishes and calls.

mod recovery;
mod turn;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::admission::Permit;
use super::feed::{Feed, Subscriber, Until};
use super::lease::Lease;
use super::loaded::Loaded;
use super::peers::{News, Reminder};
use super::registry::Sign;
use super::{Error, Runtime, Subject};
use crate::actions::Slot;
use crate::engine::{Finished, Report};
use crate::journal::{Secrets, Site};

/// A timer this near is waited for in memory. A later one is left to the store.
const NEAR: Duration = Duration::from_secs(2);

pub enum Message {
    Request(Request),
    /// The thread's turn in line has come.
    Admitted(Permit),
    Moved(Box<News>),
}

pub struct Request {
    pub subject: Subject,
    pub watch: Option<Watch>,
    /// After this the caller may have been told that the request failed, so it must not be carried out.
    pub deadline: Instant,
    pub reply: oneshot::Sender<Result<Standing, Error>>,
}

pub enum Watch {
    /// For the run's report once it has paused or ended.
    Wait(oneshot::Sender<Option<Report>>),
    Follow(Until, Subscriber),
}

pub struct Standing {
    pub run: Uuid,
    pub report: Option<Report>,
    pub head: u64,
    pub secrets: Secrets,
    /// The head before the request's own events, or 0 if it made none.
    pub since: u64,
    /// What was to be watched for has already come.
    pub is_over: bool,
}

pub struct Keeper {
    runtime: Arc<Runtime>,
    loaded: Loaded,
    sign: Arc<Sign>,
    feed: Arc<Feed>,
    permit: Option<Permit>,
    drive: Option<Drive>,
    /// The engine ran out of time, or others' events were folded in after it had had its turn.
    has_work_left: bool,
    /// When the engine last looked at the timers.
    looked_at: Timestamp,
    /// The count of the process's stalls when the run was last known to be this keeper's. `None` if the
    /// lease has lapsed since. While it is not the present count, no call moves.
    confirmed: Option<u64>,
    reminder: Reminder,
    /// For each call on another replica, how many bytes of its reply have been passed on.
    relayed: BTreeMap<Site, usize>,
}

/// The run whose calls this keeper has in flight. Outcomes count only under the claim that they
/// were started under.
#[derive(Clone, Copy, PartialEq)]
struct Drive {
    run: Uuid,
    claimed_at: u64,
}

/// What goes into one commit.
#[derive(Default)]
struct Inbox {
    finished: Vec<Finished>,
    /// Places for model calls: those waited for, and then those that this turn's calls will use.
    slots: Vec<Slot>,
    requests: Vec<Request>,
    news: Vec<News>,
    is_admitted: bool,
    is_stale: bool,
    timer_is_due: bool,
}

impl Keeper {
    pub fn new(runtime: Arc<Runtime>, loaded: Loaded, sign: Arc<Sign>) -> Self {
        Self {
            confirmed: Some(runtime.lease.stalls()),
            reminder: Reminder::default(),
            relayed: BTreeMap::new(),
            runtime,
            loaded,
            sign,
            feed: Arc::default(),
            permit: None,
            drive: None,
            has_work_left: false,
            looked_at: Timestamp::MIN,
        }
    }

    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let runtime = self.runtime.clone();
        let (lease, mut calls, mut finished) = (&runtime.lease, FuturesUnordered::new(), Vec::new());
        loop {
            if self.confirmed != Some(lease.stalls()) {
                Box::pin(self.confirm()).await;
            }
            if self.drive.is_none() {
                calls.clear();
                finished.clear();
            }
            let (confirmed, drive) = (self.confirmed, self.drive);
            let mut inbox = Inbox { is_stale: std::mem::take(&mut self.has_work_left), ..Inbox::default() };
            if finished.is_empty() && !inbox.is_stale {
                let nap = self.nap();
                tokio::select! {
                    biased;
                    outcome = next_call(&mut calls, lease, confirmed) => finished.extend(outcome),
                    Some(message) = messages.recv() => self.receive(message, &mut inbox),
                    () = async { tokio::time::sleep(nap.unwrap_or_default()).await }, if nap.is_some() => {}
                }
            }
            let more = std::iter::from_fn(|| next_call(&mut calls, lease, confirmed).now_or_never().flatten());
            for (outcome, slot) in finished.drain(..).chain(more) {
                inbox.finished.push(outcome);
                inbox.slots.extend(slot);
            }
            while let Ok(message) = messages.try_recv() {
                self.receive(message, &mut inbox);
            }

            let new_calls = {
                // Calls in flight keep streaming, and keep to their time-outs, while this commits.
                let mut turn = std::pin::pin!(self.take_turn(inbox));
                loop {
                    tokio::select! {
                        biased;
                        new_calls = &mut turn => break new_calls,
                        Some(outcome) = next_call(&mut calls, lease, confirmed) => finished.push(outcome),
                    }
                }
            };
            if self.drive != drive {
                calls.clear();
                finished.clear();
            }
            calls.extend(new_calls.into_iter().map(|(origin, effect, slot)| runtime.perform(origin, effect, slot)));

            if self.is_idle() && runtime.registry.retire(&mut self.loaded, &messages) {
                return;
            }
            self.ask_for_news();
        }
    }

    fn receive(&mut self, message: Message, inbox: &mut Inbox) {
        match message {
            Message::Request(request) if request.deadline <= Instant::now() => {}
            Message::Request(request) => inbox.requests.push(request),
            Message::Moved(news) => inbox.news.push(*news),
            Message::Admitted(_) if self.drive.is_some() => {}
            Message::Admitted(permit) => (self.permit, inbox.is_admitted) = (Some(permit), true),
        }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.loaded.thread.current()?.wake_at().filter(|at| *at > self.looked_at)
    }

    fn until_timer(&self) -> Option<Duration> {
        self.wake_at().map(|at| at.duration_since(now()).try_into().unwrap_or_default())
    }

    /// Until the next timer; and a keeper that only has watchers checks now and then that it still does.
    fn nap(&self) -> Option<Duration> {
        self.until_timer().into_iter().chain(self.drive.is_none().then_some(Duration::from_millis(500))).min()
    }

    fn is_idle(&self) -> bool {
        let is_wanted = || self.feed.is_watched() || self.until_timer().is_some_and(|wait| wait < NEAR);
        self.drive.is_none() && (self.runtime.draining.is_cancelled() || !is_wanted())
    }
}

/// A bug that ends the task counts as the loss of a worker, or the run would meet it again for ever.
impl Drop for Keeper {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.runtime.admission.note_orphan(&self.loaded.name);
        }
    }
}

/// `None` if the process has stood still. A call that was not sent by then must not be, as another worker
/// may have put it to an operator.
async fn next_call<F: Future>(
    calls: &mut FuturesUnordered<F>,
    lease: &Lease,
    confirmed: Option<u64>,
) -> Option<F::Output> {
    let poll = |context: &mut std::task::Context| match calls.is_empty() {
        true => Poll::Pending,
        false if confirmed == Some(lease.stalls()) => calls.poll_next_unpin(context),
        false => Poll::Ready(None),
    };
    std::future::poll_fn(poll).await
}

/// To the microsecond, which the store and most clients' date parsers can hold.
fn now() -> Timestamp {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).expect("the present is a valid time")
}
