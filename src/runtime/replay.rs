//! A thread's past, which its keeper does not hold.

use std::ops::ControlFlow;

use uuid::Uuid;

use super::{Effort, Error, Loaded, Runtime};
use crate::engine::{Refusal, Report, Thread};
use crate::journal::{Event, Fact};
use crate::store::ThreadName;

impl Runtime {
    /// Folds a journal, and shows `look` the thread after each event from the number `from` on, or from an earlier one.
    pub async fn replay(
        &self,
        name: &ThreadName,
        from: u64,
        mut look: impl FnMut(&Thread, &Event) -> ControlFlow<()>,
    ) -> Result<Thread, Error> {
        let mut loaded = Loaded::unread(name.clone());
        loop {
            let page = loaded.next_page(self, Effort::Brief, from..=u64::MAX).await?.ok_or(Refusal::UnknownThread)?;
            let flow = page.events.iter().try_for_each(|event| {
                loaded.thread.apply(event);
                look(&loaded.thread, event)
            });
            if flow.is_break() || !page.has_more {
                return Ok(loaded.thread);
            }
        }
    }

    /// As it stood after this event.
    pub async fn thread_at(&self, name: &ThreadName, seq: u64) -> Result<Thread, Error> {
        if seq == 0 {
            return Ok(Thread::new(name.id.clone()));
        }
        self.replay(
            name,
            seq,
            |thread, _| if thread.head < seq { ControlFlow::Continue(()) } else { ControlFlow::Break(()) },
        )
        .await
    }

    /// The last report of a run that is no longer at hand.
    pub(super) async fn ended_run(&self, name: &ThreadName, run: Uuid) -> Result<Report, Error> {
        // It is most often a recent one.
        for from in [u64::MAX, 0] {
            let mut report = None;
            let look = |thread: &Thread, event: &Event| {
                if event.run == run && matches!(event.fact, Fact::Ended { .. }) {
                    report = thread.report(run);
                }
                // A failed run may have been retried, until the next one came.
                if report.is_some() && thread.run(run).is_none() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            self.replay(name, from, look).await?;
            if let Some(report) = report {
                return Ok(report);
            }
        }
        Err(Error::UnknownRun)
    }
}
