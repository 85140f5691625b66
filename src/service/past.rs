//! The scenes of a thread's past: one at each step, pause and end. An end user's events tell them as much.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use uuid::Uuid;

use super::{Error, Scene, ThreadHandle};
use crate::engine::{Refusal, Report, Thread};
use crate::journal::Fact;
use crate::runtime::{Effort, Loaded, Recent, Runtime, recent};
use crate::store::ThreadName;

/// The longest history that a cached trail can answer. The hooks ask for ten scenes.
const RECENT: usize = 32;

/// Names a scene. Each thread has the same numbers, but only one has the run.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Mark {
    /// The number of the thread's latest event then.
    pub seq: u64,
    pub run: Uuid,
}

impl Mark {
    pub(super) fn of(report: &Report) -> Self {
        Self { seq: report.head, run: report.run }
    }

    pub(super) fn of_present(thread: &Thread) -> Option<Self> {
        thread.latest().map(|run| Self { seq: thread.head, run: run.id })
    }

    pub fn unknown() -> Error {
        Error::invalid("unknown_checkpoint", "checkpoint", "this is not the id of one of the thread's checkpoints")
    }
}

/// A fold of a journal, with the moments that it last passed, newest first. They share their values with each other.
type Trail = (Loaded, VecDeque<Report>);

/// A chat reads its history after every turn. These let that go on from where the last reading stopped.
pub(super) struct Trails(Mutex<Recent<VecDeque<Report>>>);

impl Default for Trails {
    fn default() -> Self {
        Self(Mutex::new(recent()))
    }
}

impl Trails {
    pub fn forget(&self, name: &ThreadName) {
        self.0.lock().remove(name);
    }

    /// Runs until the runtime is dropped.
    pub async fn clear_on_erasure(self: Arc<Self>, mut erasures: watch::Receiver<()>) {
        while erasures.changed().await.is_ok() {
            self.0.lock().clear();
        }
    }
}

/// Reads on through the event `last`, and keeps the `most` newest moments. `None` if the thread has been deleted.
async fn read_on(
    (mut loaded, mut moments): Trail,
    runtime: &Runtime,
    last: u64,
    most: usize,
) -> Result<Option<Trail>, Error> {
    while loaded.thread.head < last {
        let page = loaded.next_page(runtime, Effort::Brief, 0..=last).await?;
        let Some(page) = page.filter(|page| !page.events.is_empty()) else { return Ok(None) };
        for event in page.events.iter().take_while(|event| event.seq <= last) {
            loaded.thread.apply(event);
            let is_moment = matches!(event.fact, Fact::Interrupted(_) | Fact::Ended { .. })
                || loaded.thread.checkpoint(event).is_some_and(|checkpoint| !checkpoint.next.due.is_empty());
            if is_moment && let Some(report) = loaded.thread.report(event.run) {
                moments.push_front(report);
                moments.truncate(most);
            }
        }
    }
    Ok(Some((loaded, moments)))
}

impl ThreadHandle<'_> {
    /// The scenes from `newest` or else the present backwards, each with the mark of the one before it. They are
    /// masked one at a time as they are taken, since that copies the state.
    pub async fn past_scenes(
        &self,
        newest: Option<Mark>,
        limit: usize,
    ) -> Result<impl Iterator<Item = (Scene, Option<Mark>)> + use<>, Error> {
        let (mut reports, mut view) = (Vec::new(), None);
        match self.unless_unused(self.latest_report().await).await? {
            Some(present) => {
                // The present knows the secrets of all that went before it.
                view = Some(self.viewpoint(&present).await?);
                reports = self.reports_back_from(newest.unwrap_or(Mark::of(&present)), present, limit).await?;
            }
            None if newest.is_some() => return Err(not_found()),
            None => {}
        }
        // A chat edits a message by naming the parent of its checkpoint. If the first checkpoint had none, an edit of
        // the first message would look like a new message. So its parent is the event that queued the run.
        let first = reports.last().filter(|oldest| oldest.first_seq == 1 && oldest.head > 1);
        let origin = first.map(|first| Mark { seq: first.first_seq, run: first.run });
        let parents: Vec<_> = reports.iter().skip(1).map(|report| Some(Mark::of(report))).chain([origin]).collect();
        let reports = reports.into_iter().zip(parents).take(limit);
        Ok(reports.filter_map(move |(report, parent)| Some((view.as_ref()?.scene(report), parent))))
    }

    /// The report at the mark, and up to `count` before it.
    async fn reports_back_from(&self, mark: Mark, present: Report, count: usize) -> Result<Vec<Report>, Error> {
        if mark.seq > present.head {
            return Err(not_found());
        }
        let is_of_use = |(Loaded { thread, .. }, _): &&Trail| {
            count <= RECENT
                && thread.head <= mark.seq
                // With nothing to read, only the run shows that the name has not passed to another thread.
                && (thread.head < mark.seq || thread.run(present.run).is_some())
        };
        let (cached, mut trail) = (self.trails.0.lock().get(&self.name).filter(is_of_use).cloned(), None);
        for start in cached.into_iter().chain([(Loaded::unread(self.name.clone()), VecDeque::new())]) {
            trail = read_on(start, self.runtime, mark.seq, count.max(RECENT) + 1).await?;
            if trail.is_some() {
                break;
            }
        }
        let (loaded, mut moments) = trail.ok_or(Refusal::UnknownThread)?;
        let newest = loaded.thread.report(mark.run).ok_or_else(not_found)?;
        let earlier = moments.iter().filter(|moment| moment.head < mark.seq).take(count).cloned();
        let reports = [newest].into_iter().chain(earlier).collect();
        if mark.seq == present.head {
            moments.truncate(RECENT + 1);
            moments.shrink_to_fit();
            self.trails.0.lock().insert(self.name.clone(), (loaded, moments));
        }
        Ok(reports)
    }
}

fn not_found() -> Error {
    Error::unknown("checkpoint_not_found", "the thread has no such checkpoint")
}
