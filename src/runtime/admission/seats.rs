//! Each user's share of the runs at work, on all replicas together. One task speaks to the store for all
//! users, so whatever has changed during one round trip goes together in the next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::MissedTickBehavior;

use super::Ticket;
use crate::runtime::Runtime;
use crate::store::SeatRequest;
use crate::value::Name;

/// For a user whose other seats are taken on other replicas.
const ASK_AGAIN_EVERY: Duration = Duration::from_millis(50);
/// The store may have lost what it was told.
const RESTATE_EVERY: Duration = Duration::from_secs(5);
const USERS_AT_ONCE: usize = 1000;

/// A tenant, and a user of it.
pub type User = (Name, Name);

pub struct Seats {
    cap: u32,
    users: Mutex<Users>,
    has_changed: Notify,
}

#[derive(Default)]
struct Users {
    parties: HashMap<User, Party>,
    /// Those whom the store is to be told of.
    changed: HashSet<User>,
}

#[derive(Default)]
struct Party {
    held: u32,
    /// In the order in which they came.
    waiting: VecDeque<Ticket>,
    asking: Vec<Asker>,
}

/// One that has a place, and keeps it only if a seat is free now.
enum Asker {
    Keeper(oneshot::Sender<Seat>),
    Ticket(Ticket),
}

impl Party {
    fn add(&mut self, ticket: Ticket) {
        self.waiting.insert(
            self.waiting.partition_point(|other| other.since <= ticket.since),
            Ticket { place: None, ..ticket },
        );
    }
}

pub struct Seat(Arc<Seats>, User);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.change(self.1.clone(), |party| party.held -= 1);
    }
}

impl Seats {
    pub fn new(cap: u32) -> Self {
        Self { cap, users: Mutex::default(), has_changed: Notify::new() }
    }

    /// As far as this replica knows without asking.
    pub fn is_full(&self, user: &User) -> bool {
        self.users.lock().parties.get(user).is_some_and(|party| party.held >= self.cap || !party.waiting.is_empty())
    }

    pub async fn ask(&self, user: User) -> Option<Seat> {
        if self.is_full(&user) {
            return None;
        }
        let (asker, seat) = oneshot::channel();
        self.change(user, |party| party.asking.push(Asker::Keeper(asker)));
        tokio::time::timeout(Duration::from_secs(3), seat).await.ok()?.ok()
    }

    pub(super) fn ask_for(&self, user: User, ticket: Ticket) {
        let is_full = self.is_full(&user);
        self.change(user, |party| if is_full { party.add(ticket) } else { party.asking.push(Asker::Ticket(ticket)) });
    }

    fn change(&self, user: User, edit: impl FnOnce(&mut Party)) {
        let mut users = self.users.lock();
        edit(users.parties.entry(user.clone()).or_default());
        users.changed.insert(user);
        self.has_changed.notify_one();
    }

    /// What to tell the store, and for each user who is asking.
    fn requests(&self) -> (Vec<SeatRequest>, Vec<Vec<Asker>>) {
        let (Users { parties, changed }, now) = (&mut *self.users.lock(), Timestamp::now().as_microsecond());
        let request = |(tenant, user_id): User| {
            let party = parties.entry((tenant.clone(), user_id.clone())).or_default();
            let (since, waiting) =
                (party.waiting.front().map_or(now, |first| first.since), party.waiting.len() + party.asking.len());
            (
                SeatRequest { tenant, user_id, held: party.held, waiting: waiting as u32, since },
                std::mem::take(&mut party.asking),
            )
        };
        changed.extract_if(|_| true).take(USERS_AT_ONCE).map(request).unzip()
    }

    /// Gives out what was granted. Returns the tickets that have their seats, and whether to ask again soon.
    fn grant(self: &Arc<Self>, user: &User, granted: usize, mut asking: Vec<Asker>) -> (Vec<Ticket>, bool) {
        let mut users = self.users.lock();
        let party = users.parties.entry(user.clone()).or_default();
        let refused = asking.split_off(asking.len().min(granted.saturating_sub(party.waiting.len())));
        // The store counts these as waiting.
        let has_refused = !refused.is_empty();
        for asker in refused {
            if let Asker::Ticket(ticket) = asker {
                party.add(ticket);
            }
        }
        let waited = party.waiting.drain(..party.waiting.len().min(granted - asking.len())).map(Asker::Ticket);
        let seated: Vec<_> = waited.chain(asking).collect();
        party.held += seated.len() as u32;
        let is_unsettled = has_refused || (party.held < self.cap && !party.waiting.is_empty());
        if party.held == 0 && party.waiting.is_empty() && party.asking.is_empty() {
            users.parties.remove(user);
        }
        // A seat that nobody takes is dropped, which needs the lock.
        drop(users);
        let hand_over = |asker| match (asker, Seat(self.clone(), user.clone())) {
            (Asker::Keeper(keeper), seat) => keeper.send(seat).ok().and(None),
            (Asker::Ticket(ticket), seat) => Some(Ticket { seat: Some(seat), ..ticket }),
        };
        (seated.into_iter().filter_map(hand_over).collect(), is_unsettled)
    }
}

impl Runtime {
    pub(in crate::runtime) async fn usher(self: Arc<Self>) {
        let (seats, mut unsettled) = (&self.admission.seats, HashSet::new());
        let [mut soon, mut seldom] = [ASK_AGAIN_EVERY, RESTATE_EVERY].map(tokio::time::interval);
        soon.set_missed_tick_behavior(MissedTickBehavior::Delay);
        seldom.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = seats.has_changed.notified() => {}
                _ = soon.tick(), if !unsettled.is_empty() => seats.users.lock().changed.extend(unsettled.drain()),
                _ = seldom.tick() => {
                    let Users { parties, changed } = &mut *seats.users.lock();
                    changed.extend(parties.keys().cloned());
                }
            }
            let (requests, askers) = seats.requests();
            if requests.len() == USERS_AT_ONCE {
                seats.has_changed.notify_one();
            } else if requests.is_empty() {
                continue;
            }
            // An outage is logged elsewhere.
            let grants =
                self.store.share_seats(self.lease.worker, seats.cap, self.lease.is_steady(), &requests).await.ok();
            for (place, (SeatRequest { tenant, user_id, .. }, asking)) in requests.into_iter().zip(askers).enumerate() {
                let (user, granted) = ((tenant, user_id), grants.as_ref().map_or(0, |grants| grants[place]));
                let (seated, is_unsettled) = seats.grant(&user, granted as usize, asking);
                seated.into_iter().for_each(|ticket| self.move_on(ticket));
                unsettled.extend((is_unsettled || grants.is_none()).then_some(user));
            }
        }
    }
}
