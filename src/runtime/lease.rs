//! This process's lease. While it holds, no other worker takes this one's runs.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use super::loaded::Effort;
use crate::store::{Presence, Store, StoreError};

pub const RENEW_EVERY: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(6);
/// How much sooner than the database this process takes its lease to end.
const MARGIN: Duration = Duration::from_secs(1);
/// The lease on a database that this process has locked, which only a later lock can end.
const FOR_LIFE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The clock is looked at several times a second, so a gap this long means that the process stood still.
const STALL: Duration = Duration::from_secs(2);

pub struct Lease {
    pub worker: Uuid,
    deadline: watch::Sender<Deadline>,
    /// When a renewal last came late.
    stumbled_at: Mutex<Option<Instant>>,
    /// How often it was renewed only after it had run out.
    lapses: AtomicU64,
    began: Instant,
    /// The last readings of [`read_clocks`].
    awake_at: [AtomicU64; 2],
    stalls: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn has_passed(self) -> bool {
        self.0 <= Instant::now()
    }
}

/// The monotonic clock since `began` and the wall clock, in milliseconds. The first can stop while the machine is
/// suspended, and the second can be set back, so a stall is a gap in either.
fn read_clocks(began: Instant) -> [u64; 2] {
    let wall_time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    [began.elapsed(), wall_time].map(|elapsed| elapsed.as_millis() as u64)
}

impl Lease {
    pub async fn take(store: &Store) -> Result<Self, StoreError> {
        let began = Instant::now();
        let lease = Self {
            worker: Uuid::now_v7(),
            deadline: watch::Sender::new(Deadline(Instant::now() + LENGTH)),
            stumbled_at: Mutex::new(store.is_younger_than(LENGTH).await?.then(Instant::now)),
            lapses: AtomicU64::new(0),
            began,
            awake_at: read_clocks(began).map(AtomicU64::new),
            stalls: AtomicU64::new(0),
        };
        lease.renew(store).await.map(|()| lease)
    }

    pub async fn renew(&self, store: &Store) -> Result<(), StoreError> {
        let (asked_at, length) = (Instant::now(), if store.is_shared() { LENGTH } else { FOR_LIFE });
        store.renew(self.worker, length).await?;
        if self.deadline().has_passed() {
            self.lapses.fetch_add(1, SeqCst);
            tracing::warn!("this server's lease had run out, so others may have taken its runs");
        }
        if self.is_overdue() {
            *self.stumbled_at.lock() = Some(Instant::now());
        }
        self.deadline.send_replace(Deadline(asked_at + length - MARGIN));
        Ok(())
    }

    pub fn deadline(&self) -> Deadline {
        *self.deadline.borrow()
    }

    /// Gives a check of whether the lease has held all the time since now.
    pub fn watch(&self) -> impl Fn() -> bool + Sync {
        let lapses = self.lapses.load(SeqCst);
        move || !self.deadline().has_passed() && self.lapses.load(SeqCst) == lapses
    }

    fn is_overdue(&self) -> bool {
        self.deadline().0 < Instant::now() + LENGTH / 3
    }

    /// Whether the database has been in reach for a whole lease. Until then, another worker's lapsed
    /// lease may mean only that it was cut off too, and still holds its calls' outcomes.
    pub fn is_steady(&self) -> bool {
        !self.is_overdue() && self.stumbled_at.lock().is_none_or(|at| at.elapsed() > LENGTH)
    }

    /// Whether another worker's runs may be taken.
    pub fn is_gone(&self, other: Presence) -> bool {
        other == Presence::Left || (other == Presence::Lost && self.is_steady())
    }

    /// How often the process has stood still, as under SIGSTOP. Whoever looks first after that counts it.
    pub fn stalls(&self) -> u64 {
        for (now, awake_at) in read_clocks(self.began).into_iter().zip(&self.awake_at) {
            let before = awake_at.load(SeqCst);
            if now > before + STALL.as_millis() as u64 {
                self.stalls.fetch_add(1, SeqCst);
            }
            if now > before + 100 {
                awake_at.fetch_max(now, SeqCst);
            }
        }
        self.stalls.load(SeqCst)
    }

    /// Waits until the lease holds.
    pub async fn renewed(&self) -> Deadline {
        *self.deadline.subscribe().wait_for(|deadline| !deadline.has_passed()).await.expect("the sender is in `self`")
    }

    pub async fn end(&self, store: &Store) {
        self.deadline.send_replace(Deadline(Instant::now()));
        if Effort::Brief.spend(|| store.renew(self.worker, Duration::ZERO)).await.is_err() {
            tracing::warn!("the lease could not be handed back; it runs out by itself");
        }
    }
}
