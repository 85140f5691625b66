//! Which threads have a keeper, and which have had one lately.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Runtime;
use super::keeper::{Keeper, Message};
use super::loaded::Loaded;
use super::peers::News;
use super::recent::{Recent, recent};
use crate::engine::Status;
use crate::store::ThreadName;

const LONG_JOURNAL: usize = 64 << 10;
const JUST_PAUSED: usize = 256;

pub struct Registry(Mutex<Entries>);

struct Entries {
    active: HashMap<ThreadName, Address>,
    /// Conversations between two turns, and long journals, kept so that a request does not cost a whole fold.
    /// An entry may be stale: the next append or read finds out.
    resting: Recent<()>,
    /// The last few to pause, oldest first, as a confirmation often comes within seconds.
    paused: IndexMap<ThreadName, Loaded>,
}

struct Address {
    /// Each message stands for an open request, a permit, or a note that another replica had room for.
    mailbox: mpsc::UnboundedSender<Message>,
    sign: Arc<Sign>,
}

/// What a keeper shows of itself, so that upkeep need not disturb it to ask.
#[derive(Default)]
pub struct Sign {
    head: AtomicU64,
    is_driving: AtomicBool,
}

impl Sign {
    pub fn show(&self, head: u64, is_driving: bool) {
        self.head.store(head, Ordering::Relaxed);
        self.is_driving.store(is_driving, Ordering::Relaxed);
    }
}

impl Entries {
    fn take(&mut self, name: &ThreadName) -> Option<Loaded> {
        let resting = self.resting.remove(name).map(|(_, (loaded, ()))| loaded);
        resting.or_else(|| self.paused.shift_remove(name))
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self(Mutex::new(Entries { active: HashMap::new(), resting: recent(), paused: IndexMap::new() }))
    }
}

impl Runtime {
    /// Hands a message to a thread's keeper, starting one if there is none.
    pub(super) fn send(self: &Arc<Self>, name: &ThreadName, message: Message) {
        let mut entries = self.registry.0.lock();
        let message = match entries.active.get(name) {
            Some(address) => match address.mailbox.send(message) {
                Ok(()) => return,
                Err(unsent) => unsent.0,
            },
            None => message,
        };
        let loaded = entries.take(name).unwrap_or_else(|| Loaded::unread(name.clone()));
        let (mailbox, messages) = mpsc::unbounded_channel();
        let _ = mailbox.send(message);
        let sign = Arc::new(Sign::default());
        entries.active.insert(name.clone(), Address { mailbox, sign: sign.clone() });
        drop(entries);
        self.keepers.spawn(Keeper::new(self.clone(), loaded, sign).run(messages));
    }
}

impl Registry {
    /// Signs a keeper off, unless a message has come for it meanwhile.
    pub fn retire(&self, loaded: &mut Loaded, messages: &mpsc::UnboundedReceiver<Message>) -> bool {
        let mut entries = self.0.lock();
        if !messages.is_empty() {
            return false;
        }
        let name = loaded.name.clone();
        entries.active.remove(&name);
        let is_long = loaded.thread.runs > 1 || loaded.bulk.total() > LONG_JOURNAL;
        let is_paused = loaded.thread.current().is_some_and(|run| run.status() == Status::Interrupted);
        let mut take = || std::mem::replace(loaded, Loaded::unread(name.clone()));
        if is_long {
            entries.resting.insert(name.clone(), (take(), ()));
        } else if is_paused {
            if entries.paused.len() == JUST_PAUSED {
                entries.paused.shift_remove_index(0);
            }
            entries.paused.insert(name.clone(), take());
        }
        true
    }

    pub fn evict(&self, name: &ThreadName) {
        self.0.lock().take(name);
    }

    pub fn evict_user(&self, tenant: &str, user_id: &str) {
        let is_owned =
            |loaded: &Loaded| *loaded.name.tenant == *tenant && loaded.thread.user_id.as_deref() == Some(user_id);
        let mut entries = self.0.lock();
        entries.resting.retain(|_, (loaded, ())| !is_owned(loaded));
        entries.paused.retain(|_, loaded| !is_owned(loaded));
    }

    pub fn active(&self) -> Vec<ThreadName> {
        let mut entries = self.0.lock();
        entries.active.retain(|_, address| !address.mailbox.is_closed());
        entries.active.keys().cloned().collect()
    }

    pub fn is_driving(&self, name: &ThreadName) -> bool {
        self.0.lock().active.get(name).is_some_and(|address| address.sign.is_driving.load(Ordering::Relaxed))
    }

    /// Tells a thread's keeper, if it has one that does not know yet.
    pub fn announce(&self, name: &ThreadName, news: News) {
        if let Some(address) = self.0.lock().active.get(name)
            && (address.sign.head.fetch_max(news.head, Ordering::Relaxed) < news.head || news.piece.is_some())
        {
            let _ = address.mailbox.send(Message::Moved(Box::new(news)));
        }
    }
}
