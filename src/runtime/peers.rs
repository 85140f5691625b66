//! What replicas tell each other, so that a subscriber on one follows a run on another without delay.
//!
//! A replica says which threads it is watching, and whoever works on one of those tells it of each commit,
//! and sends it the tokens. So a run that nobody watches from elsewhere costs nothing here. Any note may be
//! lost: events are polled for as well, and a gap in the tokens is noticed by their offsets.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use super::Runtime;
use crate::journal::Site;
use crate::store::{Store, StoreError, ThreadName};
use crate::value::Name;

/// How often a watcher says so again, and for how long that is believed.
const REMIND_EVERY: Duration = Duration::from_secs(10);
const REMEMBER_FOR: Duration = Duration::from_secs(25);
/// Past this many, notes are dropped.
const MOST_UNSENT: usize = 16_384;
/// Escaped, even this much text fits in a note.
const LONGEST_PIECE: usize = 800;

#[derive(Serialize, Deserialize)]
enum Note {
    /// A replica has begun to listen, and so knows of no watchers.
    Hello,
    Watching(ThreadName, Uuid),
    Moved(ThreadName, News),
    UserErased {
        tenant: Name,
        user_id: Name,
    },
}

/// The thread has events up to `head`, and perhaps a token that follows them.
#[derive(Clone, Serialize, Deserialize)]
pub struct News {
    pub head: u64,
    pub piece: Option<Piece>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub run: Uuid,
    pub site: Site,
    /// How many bytes of the reply came before it.
    pub offset: usize,
    /// `None` takes those back.
    pub text: Option<String>,
}

pub struct Peers {
    worker: Uuid,
    /// Each for one worker, or else for all.
    unsent: mpsc::Sender<(Option<Uuid>, Note)>,
    watchers: RwLock<HashMap<ThreadName, HashMap<Uuid, Instant>>>,
    hellos: AtomicU64,
}

/// When a keeper last said that it is watching.
#[derive(Default)]
pub struct Reminder(Option<(Instant, u64)>);

pub struct Unsent(mpsc::Receiver<(Option<Uuid>, Note)>);

impl Peers {
    pub fn new(worker: Uuid) -> (Self, Unsent) {
        let (unsent, notes) = mpsc::channel(MOST_UNSENT);
        (Self { worker, unsent, watchers: RwLock::default(), hellos: AtomicU64::new(0) }, Unsent(notes))
    }

    pub fn watch(&self, name: &ThreadName, last: &mut Reminder) {
        let hellos = self.hellos.load(Ordering::Relaxed);
        if last.0.is_none_or(|(at, heard)| at.elapsed() > REMIND_EVERY || heard != hellos) {
            last.0 = Some((Instant::now(), hellos));
            self.send(None, Note::Watching(name.clone(), self.worker));
        }
    }

    /// Tells the thread's watchers, and the worker that was running it.
    pub fn tell_of_commit(&self, name: &ThreadName, head: u64, owner: Option<Uuid>) {
        let watchers = self.watchers.read();
        let watchers = watchers.get(name).into_iter().flat_map(HashMap::keys).copied();
        for worker in watchers.chain(owner.filter(|owner| *owner != self.worker)) {
            self.send(Some(worker), Note::Moved(name.clone(), News { head, piece: None }));
        }
    }

    pub fn relay(&self, name: &ThreadName, head: u64, run: Uuid, site: &Site, offset: usize, text: Option<&str>) {
        for worker in self.watchers.read().get(name).into_iter().flat_map(HashMap::keys) {
            let send = |offset, text| {
                let piece = Some(Piece { run, site: site.clone(), offset, text });
                self.send(Some(*worker), Note::Moved(name.clone(), News { head, piece }));
            };
            let Some(text) = text else {
                send(offset, None);
                continue;
            };
            let mut start = 0;
            while start < text.len() {
                let end = text.floor_char_boundary(start + LONGEST_PIECE);
                send(offset + start, Some(text[start..end].into()));
                start = end;
            }
        }
    }

    pub fn announce_erasure(&self, tenant: &Name, user_id: &Name) {
        self.send(None, Note::UserErased { tenant: tenant.clone(), user_id: user_id.clone() });
    }

    pub fn forget_old_watchers(&self) {
        self.watchers.write().retain(|_, workers| {
            workers.retain(|_, heard_at| heard_at.elapsed() < REMEMBER_FOR);
            !workers.is_empty()
        });
    }

    fn send(&self, to: Option<Uuid>, note: Note) {
        let _ = self.unsent.try_send((to, note));
    }
}

impl Runtime {
    /// Whatever has gathered during one round trip goes in the next, as lines.
    pub(super) async fn send_notes(self: Arc<Self>, Unsent(mut unsent): Unsent) {
        let mut notes = Vec::new();
        while unsent.recv_many(&mut notes, 1024).await > 0 {
            notes.sort_by_key(|(to, _)| *to);
            let mut packets: Vec<(Option<Uuid>, String)> = Vec::new();
            for (to, note) in notes.drain(..) {
                let line = serde_json::to_string(&note).expect("a note is plain data") + "\n";
                match packets.last_mut() {
                    Some((same, packet)) if *same == to && packet.len() + line.len() <= Store::LONGEST_NOTE => {
                        *packet += &line
                    }
                    _ => packets.extend((line.len() <= Store::LONGEST_NOTE).then_some((to, line))),
                }
            }
            // Once more gets past a stale connection. An outage is logged elsewhere.
            if self.store.notify(&packets).await.is_err() {
                let _ = self.store.notify(&packets).await;
            }
        }
    }

    /// Until the link fails.
    pub(super) async fn hear_notes(self: Arc<Self>) -> Result<(), StoreError> {
        let Some(mut listener) = self.store.listen(self.lease.worker).await? else { return Ok(()) };
        self.peers.send(None, Note::Hello);
        while let Ok(packet) = listener.next().await {
            // A later release may know more kinds.
            for note in packet.lines().filter_map(|line| serde_json::from_str(line).ok()) {
                match note {
                    Note::Hello => drop(self.peers.hellos.fetch_add(1, Ordering::Relaxed)),
                    Note::Watching(_, worker) if worker == self.lease.worker => {}
                    Note::Watching(name, worker) => {
                        _ = self.peers.watchers.write().entry(name).or_default().insert(worker, Instant::now())
                    }
                    Note::Moved(name, news) => self.registry.announce(&name, news),
                    Note::UserErased { tenant, user_id } => self.evict_user_locally(&tenant, &user_id),
                }
            }
        }
        Ok(())
    }
}
