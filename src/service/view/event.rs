//! Events and tokens. `shapes::Event` describes their keys.

use serde_json::json;

use super::{charge, failure, interrupt};
use crate::journal::{Answer, Callee, Event, Fact, Fate, Outcome, Retrieval};
use crate::runtime::Token;
use crate::state::Write;
use crate::value::Json;
use crate::value::json::joined;

fn writes<'a>(writes: impl IntoIterator<Item = &'a Write>) -> Json {
    writes.into_iter().map(|write| (&*write.field, write.value.clone())).collect()
}

pub fn token(Token { run, path, text }: &Token) -> Json {
    let (node, path) = (!path.is_root()).then(|| (path.node(), path)).unzip();
    match text {
        Some(text) => json!({ "type": "token", "run_id": run, "node": node, "path": path, "text": text }),
        None => json!({ "type": "token.reset", "run_id": run, "node": node, "path": path }),
    }
}

pub fn event(event: &Event) -> Json {
    let mut view = json!({ "seq": event.seq, "type": event.fact.kind(), "at": event.at, "run_id": event.run });
    if let Some(path) = event.fact.path() {
        view = joined(view, json!({ "node": path.node(), "path": path }));
    }
    joined(view, details(&event.fact))
}

fn details(fact: &Fact) -> Json {
    match fact {
        Fact::Queued(order) => {
            let (workflow, input) = (&order.opening.workflow, writes(&order.opening.input));
            let origin = order.origin.as_ref().map(|origin| {
                let replacements = order.opening.input.iter().filter(|write| write.overwrites());
                let replaced: Vec<_> = replacements.map(|write| &write.field).collect();
                json!({ "thread_id": origin.thread_id, "checkpoint": origin.checkpoint, "replaced": replaced })
            });
            json!({ "workflow": workflow, "version": order.version, "input": input, "by": order.by, "forked_from": origin, "max_cost_usd": order.max_cost_usd })
        }
        Fact::Claimed { .. } | Fact::Concealed(_) | Fact::Released | Fact::Orphaned | Fact::TimerFired { .. } => {
            Json::Null
        }
        Fact::Retried { by, .. } => json!({ "by": by }),
        Fact::Ended { error, .. } => json!({ "error": error.as_deref().map(failure) }),
        Fact::TaskStarted { reads, .. } => json!({ "reads": reads }),
        Fact::FannedOut { items, .. } => json!({ "items": items.len() }),
        Fact::ChildStarted { opening, .. } => json!({ "workflow": opening.workflow, "input": writes(&opening.input) }),
        Fact::TaskEnded { end, .. } => {
            let mut common = json!({ "writes": writes(&end.writes), "next": end.next, "duration_ms": end.took_ms, "cost": end.cost });
            if !end.omitted.is_empty() {
                common["omitted"] = end.omitted.iter().map(|omission| omission.message_id.as_str()).collect();
            }
            joined(common, end.error.as_ref().map_or(Json::Null, |error| json!({ "error": failure(error) })))
        }
        Fact::StepEnded { step, next, .. } => json!({ "step": step, "next": next.nodes().collect::<Vec<_>>() }),
        Fact::CallStarted { site, callee, args } => {
            joined(call(callee, site.call), args.as_ref().map_or(Json::Null, |args| json!({ "args": args })))
        }
        Fact::CallEnded { site, callee, outcome: ended, charge: charged, .. } => {
            joined(joined(call(callee, site.call), outcome(ended)), json!(charged.map(charge)))
        }
        Fact::Briefed { briefing, .. } => json!({ "result": briefing.view() }),
        Fact::TimerSet { until, .. } => json!({ "until": until }),
        Fact::Interrupted(raised) => json!({ "interrupt": interrupt(raised) }),
        Fact::Resolved { id, answer: given, .. } => joined(json!({ "interrupt_id": id }), answer(given)),
    }
}

pub fn answer(Answer { decision, by, comment, args, value, max_cost_usd, .. }: &Answer) -> Json {
    json!({ "decision": decision, "by": by, "comment": comment, "args": args, "value": value, "max_cost_usd": max_cost_usd })
}

/// What both of a call's events say. `call` pairs them within their node.
fn call(callee: &Callee, call: usize) -> Json {
    match callee {
        Callee::Slot(alias) | Callee::Budget { alias, .. } => json!({ "call": call, "alias": alias }),
        Callee::Model { alias, model, .. } => json!({ "call": call, "model": model, "alias": alias }),
        Callee::Tool(tool) | Callee::Workflow(tool) => json!({ "call": call, "tool": tool }),
        Callee::Script | Callee::Retrieval(Retrieval::Remember | Retrieval::Recall | Retrieval::Associate) => {
            json!({ "call": call })
        }
        Callee::Retrieval(Retrieval::Search(collection)) => json!({ "call": call, "collection": collection }),
    }
}

fn outcome(outcome: &Outcome) -> Json {
    match outcome {
        Outcome::Reply(reply) => {
            json!({ "success": true, "text": reply.message.content, "tool_calls": reply.message.tool_calls, "truncated": reply.truncated })
        }
        Outcome::Value(result) => json!({ "success": true, "result": result }),
        Outcome::Cached(result) => json!({ "success": true, "result": result, "cached": true }),
        Outcome::Short(shortfall) => json!({ "success": false, "shortfall": shortfall }),
        Outcome::Failed(error) => {
            json!({ "success": false, "unknown": error.fate.is_unknown(), "cause": cause(error.fate), "error": { "code": error.code, "message": error.message } })
        }
    }
}

/// In the words of a workflow's tests.
fn cause(fate: Fate) -> &'static str {
    match fate {
        Fate::Refused => "refused",
        Fate::NotTaken => "unreachable",
        Fate::Faulted => "server_error",
        Fate::Unknown => "timeout",
        Fate::Lost => "crash",
        Fate::Done => "unusable",
    }
}
