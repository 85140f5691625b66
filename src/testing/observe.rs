//! What came of a run, in the terms of a test's `expect`.

use serde_json::json;

use crate::engine::Report;
use crate::journal::{Callee, Event, Fact, Interrupt};
use crate::value::Json;

pub fn observe(report: &Report, events: &[Event]) -> Json {
    let error = report.error.as_ref();
    json!({
        "status": report.status,
        "error": error.map(|error| json!({ "code": error.code, "node": error.node, "message": error.message })),
        "visited": visited(events),
        "calls": events.iter().filter_map(call).collect::<Json>(),
        "interrupts": report.interrupts.iter().map(|open| interrupt(open)).collect::<Json>(),
        "next": report.next,
        "state": report.state,
    })
}

/// Without items and children, whose order depends on which call answers first.
pub fn visited(events: &[Event]) -> Vec<&str> {
    let nodes = events.iter().filter_map(|event| match &event.fact {
        Fact::TaskStarted { path, .. } if path.parent().is_root() => Some(path.node()),
        _ => None,
    });
    nodes.collect()
}

fn call(event: &Event) -> Option<Json> {
    let Fact::CallStarted { site, callee: Callee::Tool(tool) | Callee::Workflow(tool), args } = &event.fact else {
        return None;
    };
    Some(json!({ "tool": tool, "node": site.path.node(), "args": args }))
}

fn interrupt(Interrupt { site, kind, call, title, details, .. }: &Interrupt) -> Json {
    let (tool, args) = call.as_ref().map(|call| (&call.tool, &call.args)).unzip();
    json!({ "node": site.path.node(), "kind": kind, "tool": tool, "args": args, "title": title, "details": details })
}
