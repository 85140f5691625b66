//! How many runs work at once, and the line of those that wait.
//!
//! A run waits for a place on this replica, and then asks for one of its user's [`seats`]. If there is none, it gives
//! the place up, waits for a seat, and comes back to the front. So a user's backlog holds up nobody else, and a run
//! that waits for a busy replica is free to move to another. Only names wait in memory; the runs are in the store.

mod seats;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::Runtime;
use super::keeper::Message;
use crate::engine::Refusal;
use crate::settings::Limits;
use crate::store::ThreadName;
use crate::value::Name;
use seats::{Seat, Seats, User};

const TRIAL_SHARES: u32 = 64;

pub struct Admission {
    limits: Limits,
    places: Arc<Semaphore>,
    seats: Arc<Seats>,
    /// For runs that keep losing their worker.
    trials: Arc<Semaphore>,
    line: Mutex<Line>,
    has_arrivals: Notify,
}

#[derive(Default)]
struct Line {
    /// All that wait, for whatever.
    names: HashSet<ThreadName>,
    /// How many of those are each user's.
    of_users: HashMap<User, usize>,
    for_places: VecDeque<Ticket>,
    /// Threads whose worker was lost, until their journals say so.
    orphans: HashSet<ThreadName>,
}

/// A thread on its way through the lines, with what it has got so far.
struct Ticket {
    name: ThreadName,
    user: Option<User>,
    /// When it came, in microseconds; or 0 if it was under way, and so goes first.
    since: i64,
    place: Option<OwnedSemaphorePermit>,
    seat: Option<Seat>,
    trial: Option<OwnedSemaphorePermit>,
}

pub struct Permit {
    _place: OwnedSemaphorePermit,
    _seat: Option<Seat>,
    pub trial: Option<OwnedSemaphorePermit>,
}

/// Counts of this replica's runs.
pub struct Load {
    pub at_work: usize,
    pub waiting_for_replica: usize,
    /// For a seat, or for a trial. Another replica would not help these.
    pub waiting_for_user: usize,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            places: Arc::new(Semaphore::new(limits.max_concurrent_runs.get() as usize)),
            seats: Arc::new(Seats::new(limits.max_concurrent_runs_per_user.get())),
            trials: Arc::new(Semaphore::new(TRIAL_SHARES as usize)),
            line: Mutex::default(),
            has_arrivals: Notify::new(),
        }
    }

    /// Overtakes nobody. Runs without a user are bound by the common cap alone.
    pub async fn try_enter(&self, thread: &ThreadName, user: &Option<Name>) -> Option<Permit> {
        let _place = self.has_free_place().then(|| self.places.clone().try_acquire_owned().ok())??;
        let _seat = match user {
            Some(user) => Some(self.seats.ask((thread.tenant.clone(), user.clone())).await?),
            None => None,
        };
        Some(Permit { _place, _seat, trial: None })
    }

    pub fn has_free_place(&self) -> bool {
        self.places.available_permits() > 0 && self.line.lock().for_places.is_empty()
    }

    pub fn check_room(&self, tenant: &Name, user: Option<&Name>) -> Result<(), Refusal> {
        let (most, most_of_user) = (self.limits.max_queued_runs.get(), self.limits.max_queued_runs_per_user.get());
        let user = user.map(|user| (tenant.clone(), user.clone()));
        if user.as_ref().is_some_and(|user| self.line.lock().of_users.get(user) >= Some(&(most_of_user as usize))) {
            Err(Refusal::UserBacklog(most_of_user))
        } else if self.waiting() >= most as usize
            && (user.is_some_and(|user| self.seats.is_full(&user)) || !self.has_free_place())
        {
            Err(Refusal::Overloaded(most))
        } else {
            Ok(())
        }
    }

    pub fn waiting(&self) -> usize {
        self.line.lock().names.len()
    }

    pub fn load(&self) -> Load {
        let line = self.line.lock();
        Load {
            at_work: self.limits.max_concurrent_runs.get() as usize - self.places.available_permits(),
            waiting_for_replica: line.for_places.len(),
            waiting_for_user: line.names.len() - line.for_places.len(),
        }
    }

    pub fn note_orphan(&self, name: &ThreadName) {
        self.line.lock().orphans.insert(name.clone());
    }

    pub fn take_orphan(&self, name: &ThreadName) -> bool {
        self.line.lock().orphans.remove(name)
    }

    /// A server's death counts against every run that it had. So the more a run has lost, the fewer such
    /// runs it shares a replica with, and the one that is the cause dies its last death without them.
    pub fn trial_share(losses: u32) -> u32 {
        match losses {
            0 | 1 => 0,
            2 => 1,
            3 => TRIAL_SHARES / 8,
            _ => TRIAL_SHARES,
        }
    }

    /// `None` if the thread is in line already.
    fn ticket(&self, name: &ThreadName, user: &Option<Name>, since: i64) -> Option<Ticket> {
        let mut line = self.line.lock();
        line.names.insert(name.clone()).then(|| {
            let user = user.clone().map(|user| (name.tenant.clone(), user));
            user.iter().for_each(|user| *line.of_users.entry(user.clone()).or_default() += 1);
            Ticket { name: name.clone(), user, since, place: None, seat: None, trial: None }
        })
    }

    fn wait_for_place(&self, ticket: Ticket) {
        let tickets = &mut self.line.lock().for_places;
        tickets.insert(tickets.partition_point(|other| other.since <= ticket.since), ticket);
        self.has_arrivals.notify_one();
    }
}

impl Runtime {
    /// Gives a thread a place in line, unless it has one.
    pub(super) fn line_up(&self, name: &ThreadName, user: &Option<Name>, was_under_way: bool) {
        let since = if was_under_way { 0 } else { Timestamp::now().as_microsecond() };
        if let Some(ticket) = self.admission.ticket(name, user, since) {
            self.admission.wait_for_place(ticket);
        }
    }

    pub(super) fn line_up_for_trial(self: &Arc<Self>, name: &ThreadName, user: &Option<Name>, share: u32) {
        let (runtime, Some(ticket)) = (self.clone(), self.admission.ticket(name, user, 0)) else { return };
        self.attend(async move {
            let trial = runtime.admission.trials.clone().acquire_many_owned(share).await.ok();
            runtime.admission.wait_for_place(Ticket { trial, ..ticket });
        });
    }

    /// Hands each place that comes free to the first in line.
    pub(super) async fn admit(self: Arc<Self>) {
        let admission = &self.admission;
        loop {
            while admission.line.lock().for_places.is_empty() {
                admission.has_arrivals.notified().await;
            }
            let place = admission.places.clone().acquire_owned().await.ok();
            let Some(first) = admission.line.lock().for_places.pop_front() else { continue };
            self.move_on(Ticket { place, ..first });
        }
    }

    /// Sends a ticket for whatever it still lacks, or else its thread to work.
    fn move_on(self: &Arc<Self>, ticket: Ticket) {
        match ticket {
            Ticket { place: None, .. } => self.admission.wait_for_place(ticket),
            Ticket { user: Some(ref user), seat: None, .. } => self.admission.seats.ask_for(user.clone(), ticket),
            Ticket { name, user, place: Some(_place), seat, trial, .. } => {
                let mut line = self.admission.line.lock();
                line.names.remove(&name);
                if let Some(Entry::Occupied(mut count)) = user.map(|user| line.of_users.entry(user)) {
                    if *count.get() > 1 { *count.get_mut() -= 1 } else { _ = count.remove() }
                }
                drop(line);
                if !self.draining.is_cancelled() {
                    self.send(&name, Message::Admitted(Permit { _place, _seat: seat, trial }));
                }
            }
        }
    }
}
