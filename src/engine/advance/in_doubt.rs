//! The `details` of an `in_doubt` interrupt, which help an operator to find the call in the tool's system and to
//! report its result.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::task::list_result_usages;
use crate::engine::Run;
use crate::journal::{Interrupt, InterruptKind};
use crate::workflow::Plan;

#[derive(Serialize)]
struct CallDetails<'a> {
    /// `None` if the journal has no attempt, as in a restored backup.
    sent_at: Option<Timestamp>,
    /// `None` for a tool that runs a workflow.
    idempotency_key: Option<Uuid>,
    /// The keys that the node reads from the result. `None` if it reads no result.
    result_fields: Option<BTreeSet<&'a str>>,
}

/// Leaves an interrupt of any other kind unchanged.
pub fn add_in_doubt_details(interrupt: &mut Interrupt, run: &Run, plan: &Plan) {
    let (InterruptKind::InDoubt, Some(call)) = (interrupt.kind, &interrupt.call) else { return };
    let site = &interrupt.site;
    let graph = &plan.graphs[&run.scopes[&site.path.scope()].workflow];
    let node = &graph.nodes[site.path.node()];
    let usages: Vec<_> = list_result_usages(node).collect();
    let result_fields: BTreeSet<_> = usages.iter().flat_map(|usage| usage.keys_of(&["result", "result"])).collect();
    let reads_result = node.tool.is_some() && !usages.is_empty();
    // Until a fallback is sent or decided, the record describes the tool that failed.
    let record = run.tasks[&site.path].calls.get(site.call);
    let record = record.filter(|record| record.tool.as_ref().is_some_and(|recorded| recorded.tool == call.tool));
    let details = CallDetails {
        sent_at: record.and_then(|record| record.sent_at),
        idempotency_key: plan.tools[&call.tool].workflow.is_none().then(|| run.derive_idempotency_key(site, call)),
        result_fields: reads_result.then_some(result_fields),
    };
    interrupt.details = json!(details);
}
