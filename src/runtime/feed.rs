//! Those who watch a thread.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::keeper::Watch;
use crate::engine::{Report, Thread};
use crate::journal::{Event, Path};

/// A subscriber this far behind is dropped. It finds its place again in the store.
const MOST_UNREAD: usize = 4096;
const MOST_UNREAD_BYTES: usize = 4 << 20;

/// Each notice goes with its size.
pub struct Subscriber(mpsc::Sender<(Notice, usize)>, Arc<AtomicUsize>);
pub struct Notices(mpsc::Receiver<(Notice, usize)>, Arc<AtomicUsize>);

pub fn subscription() -> (Subscriber, Notices) {
    let ((sender, receiver), unread_bytes) = (mpsc::channel(MOST_UNREAD), Arc::<AtomicUsize>::default());
    (Subscriber(sender, unread_bytes.clone()), Notices(receiver, unread_bytes))
}

impl Subscriber {
    /// Returns whether it has kept up.
    fn offer(&self, notice: Notice, bytes: usize) -> bool {
        let unread = self.1.fetch_add(bytes, Ordering::Relaxed);
        (bytes == 0 || unread < MOST_UNREAD_BYTES) && self.0.try_send((notice, bytes)).is_ok()
    }
}

impl Notices {
    pub fn take(&mut self) -> Option<Notice> {
        self.0.try_recv().ok().map(|sized| self.count(sized))
    }

    /// `None` once the subscriber has been dropped.
    pub async fn wait(&mut self) -> Option<Notice> {
        self.0.recv().await.map(|sized| self.count(sized))
    }

    fn count(&self, (notice, bytes): (Notice, usize)) -> Notice {
        self.1.fetch_sub(bytes, Ordering::Relaxed);
        notice
    }
}

/// When a watch is over.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    RunSettles,
    RunEnds,
    /// The thread has no unfinished run.
    ThreadRests,
}

#[derive(Clone)]
pub enum Notice {
    /// The events that follow the number `after`. Earlier ones are in the store.
    Committed {
        after: u64,
        events: Arc<[Arc<Published<Event>>]>,
    },
    Token(Arc<Published<Token>>),
    End,
}

/// Something for subscribers, with room for its wire form, so that it is serialised once for all.
pub struct Published<T> {
    pub item: T,
    pub wire: OnceLock<Bytes>,
}

impl<T> Published<T> {
    pub fn new(item: T) -> Arc<Self> {
        Arc::new(Self { item, wire: OnceLock::new() })
    }
}

/// A piece of a model's text, which is live only. `None` takes back what the call has sent so far.
pub struct Token {
    pub run: Uuid,
    pub path: Path,
    pub text: Option<String>,
}

/// Shared between a keeper and its calls in flight.
#[derive(Default)]
pub struct Feed(Mutex<Watchers>);

#[derive(Default)]
struct Watchers {
    waiters: Vec<(Uuid, oneshot::Sender<Option<Report>>)>,
    subscribers: Vec<(Uuid, Until, Subscriber)>,
}

impl Until {
    fn has_come(self, run: Uuid, thread: &Thread) -> bool {
        match self {
            Self::RunSettles => thread.run(run).is_none_or(|run| run.status().is_settled()),
            Self::RunEnds => thread.run(run).is_none_or(|run| run.status().has_ended()),
            Self::ThreadRests => thread.current().is_none(),
        }
    }
}

impl Feed {
    /// Returns whether the watch is over already.
    pub fn watch(&self, watch: Watch, run: Uuid, thread: &Thread) -> bool {
        let mut watchers = self.0.lock();
        match watch {
            Watch::Wait(_) if Until::RunSettles.has_come(run, thread) => true,
            Watch::Wait(waiter) => {
                watchers.waiters.push((run, waiter));
                false
            }
            Watch::Follow(until, subscriber) => {
                watchers.subscribers.push((run, until, subscriber));
                until.has_come(run, thread)
            }
        }
    }

    pub fn is_watched(&self) -> bool {
        let mut watchers = self.0.lock();
        watchers.waiters.retain(|(_, waiter)| !waiter.is_closed());
        watchers.subscribers.retain(|(.., subscriber)| !subscriber.0.is_closed());
        !(watchers.waiters.is_empty() && watchers.subscribers.is_empty())
    }

    pub fn publish(&self, events: Vec<Event>, bytes: usize, thread: &Thread) {
        let mut watchers = self.0.lock();
        for (run, waiter) in watchers.waiters.extract_if(.., |(run, _)| Until::RunSettles.has_come(*run, thread)) {
            let _ = waiter.send(thread.report(run));
        }
        if watchers.subscribers.is_empty() {
            return;
        }
        let own = events.first().map(|first| first.seq - 1);
        let notices = [
            own.map(|after| {
                (Notice::Committed { after, events: events.into_iter().map(Published::new).collect() }, bytes)
            }),
            Some((Notice::Committed { after: thread.head, events: Arc::default() }, 0)),
        ];
        watchers.subscribers.retain(|(run, until, subscriber)| {
            let is_over = until.has_come(*run, thread);
            let mut notices = notices.iter().flatten().cloned().chain(is_over.then_some((Notice::End, 0)));
            notices.all(|(notice, bytes)| subscriber.offer(notice, bytes)) && !is_over
        });
    }

    pub fn token(&self, run: Uuid, path: &Path, text: Option<&str>) {
        let mut watchers = self.0.lock();
        if !watchers.subscribers.is_empty() {
            let notice =
                Notice::Token(Published::new(Token { run, path: path.clone(), text: text.map(str::to_owned) }));
            watchers.subscribers.retain(|(.., subscriber)| subscriber.offer(notice.clone(), text.map_or(0, str::len)));
        }
    }
}
