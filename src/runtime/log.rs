//! A log line for each node's entry and exit. They name fields, and never hold their values.

use tracing::{info, warn};

use crate::journal::{Ending, Event, Fact, InterruptKind};
use crate::store::ThreadName;

pub fn events(name: &ThreadName, events: &[Event]) {
    let (tenant, thread_id) = (Some(&*name.tenant).filter(|tenant| !tenant.is_empty()), &*name.id);
    for Event { run, fact, .. } in events {
        match fact {
            Fact::TaskStarted { path, reads } => {
                info!(
                    tenant,
                    thread_id,
                    node = path.as_str(),
                    status = "started",
                    reads = reads.join(","),
                    "node started"
                );
            }
            Fact::TaskEnded { path, end } => info!(
                tenant,
                thread_id,
                node = path.as_str(),
                status = if end.error.is_some() { "failed" } else { "completed" },
                code = end.error.as_ref().map(|error| &*error.code),
                duration_ms = end.took_ms,
                input_tokens = end.cost.input_tokens,
                output_tokens = end.cost.output_tokens,
                cost_usd = (end.cost.unpriced_calls == 0).then(|| tracing::field::display(end.cost.usd)),
                "node ended"
            ),
            Fact::Ended { ending: Ending::Failed, error: Some(error), .. } => {
                warn!(tenant, thread_id, run_id = %run, node = error.node.as_deref(), code = &*error.code, "run failed");
            }
            Fact::Orphaned => warn!(tenant, thread_id, run_id = %run, "run taken over from a server that was lost"),
            Fact::Interrupted(interrupt) if interrupt.kind == InterruptKind::InDoubt => {
                warn!(tenant, thread_id, run_id = %run, node = interrupt.site.path.as_str(), "a call is in doubt");
            }
            _ => {}
        }
    }
}
