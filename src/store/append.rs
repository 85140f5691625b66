use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use uuid::Uuid;

use super::interrupts::InterruptChange;
use super::{CostRecord, Delivery, ThreadName};
use crate::journal::{self, Event};
use crate::value::{Name, json};

/// Events for the end of one thread's journal, with every row that follows from them.
pub struct Append {
    pub(super) id: i64,
    pub(super) thread: Uuid,
    pub(super) first_seq: i64,
    pub(super) last_seq: i64,
    pub(super) at: i64,
    pub(super) events: Vec<u8>,
    pub(super) owner: Owner,
    pub(super) summary: Option<Summary>,
    pub(super) costs: Vec<CostRecord>,
    pub(super) interrupts: Vec<InterruptChange>,
    /// Those that are new, in their stored form.
    pub(super) secrets: Option<Vec<u8>>,
    pub deliveries: Vec<Delivery>,
    sent: AtomicBool,
}

/// Whose the thread is, which its first append fixes for good.
pub struct Owner {
    pub name: ThreadName,
    pub workflow: Name,
    pub user_id: Option<Name>,
}

/// A thread as those who look for work see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub status: &'static str,
    pub worker: Option<Uuid>,
    pub due_at: Option<Timestamp>,
}

impl Append {
    /// `summary` is given if it has changed, as it has at a birth.
    pub fn new(thread: Uuid, events: &[Event], owner: Owner, summary: Option<Summary>) -> Self {
        let secrets: Vec<_> = events.iter().flat_map(|event| event.fact.secrets()).collect();
        let (first, last) = (&events[0], &events[events.len() - 1]);
        Self {
            id: fastrand::i64(..),
            thread,
            first_seq: first.seq as i64,
            last_seq: last.seq as i64,
            at: last.at.as_microsecond(),
            events: journal::encode(events),
            owner,
            summary,
            costs: events.iter().filter_map(CostRecord::of).collect(),
            secrets: (!secrets.is_empty()).then(|| json::bytes(&secrets)),
            interrupts: InterruptChange::all(events),
            deliveries: Vec::new(),
            sent: AtomicBool::new(false),
        }
    }

    pub(super) fn is_birth(&self) -> bool {
        self.first_seq == 1
    }

    pub fn bytes(&self) -> usize {
        self.events.len()
    }

    pub(super) fn derives_more_than_costs(&self) -> bool {
        !(self.interrupts.is_empty() && self.deliveries.is_empty()) || self.secrets.is_some()
    }

    /// Roughly all that is sent. An interrupt's row repeats no more than the events hold.
    pub(super) fn weight(&self) -> usize {
        self.events.len() * (1 + usize::from(!self.interrupts.is_empty()))
            + self.deliveries.iter().map(|delivery| delivery.body.len()).sum::<usize>()
    }

    /// Returns whether it had been sent before.
    pub(super) fn mark_sent(&self) -> bool {
        self.sent.swap(true, Ordering::Relaxed)
    }
}

impl Summary {
    pub(super) fn due_micros(&self) -> Option<i64> {
        self.due_at.map(Timestamp::as_microsecond)
    }
}
