//! How the parts above the runtime hear of its commits.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Effect, Span, Thread};
use crate::journal::{Event, Order, Trace};
use crate::store::{Delivery, ThreadName};

#[derive(Default)]
pub struct Hooks {
    pub outbox: Option<Arc<dyn Outbox>>,
    pub observer: Option<Arc<dyn Observer>>,
}

/// Says what webhooks are to be told of a thread's new events, so that both are committed together.
pub trait Outbox: Send + Sync {
    fn deliveries(&self, name: &ThreadName, thread: &Thread, events: &[Event]) -> Vec<Delivery>;
    /// These have been committed.
    fn posted(&self, tenant: &str, deliveries: &[Delivery]);
}

/// Counts and traces what has been committed here.
pub trait Observer: Send + Sync {
    fn committed(&self, commit: &Commit);
    /// What a call is to carry, so that its server can join the run's trace.
    fn trace(&self, order: &Order, effect: &Effect) -> Option<Trace>;
}

pub struct Commit<'a> {
    pub name: &'a ThreadName,
    /// With the events applied.
    pub thread: &'a Thread,
    pub events: &'a [Event],
    pub spans: &'a [Span],
    pub effects: &'a [Effect],
    pub took: Duration,
}

impl Commit<'_> {
    pub fn end_of(&self, span: &Span) -> &Event {
        &self.events[(span.seq - self.events[0].seq) as usize]
    }
}
