//! Pairs tool calls with their results, which may come in a later stream. A call's id derives from the event
//! that first shows it, so it is the same in every stream and on every replica.

use std::collections::HashSet;

use serde_json::json;

use super::transcript::Transcript;
use crate::value::Json;
use crate::value::json::{items, text};

/// Those that the client has been shown, and has no result for.
#[derive(Default)]
pub struct Calls(Vec<Call>);

struct Call {
    id: String,
    tool: Json,
    path: Json,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Proposed {
        interrupt: Json,
        args: Json,
    },
    Approved {
        args: Json,
    },
    /// With its number within its node.
    Sent(Json),
    /// Sent during an earlier stream, and known only from the client's transcript.
    Earlier,
}

/// Whether an interrupt is about a call that has not been made, and that the caller may see.
pub fn is_proposal(interrupt: &Json) -> bool {
    interrupt["kind"] == "tool" && interrupt["tool"].is_string()
}

pub fn id_of_proposal(run: &str, interrupt: &Json) -> String {
    format!("{run}:{}", text(&interrupt["id"]))
}

impl Call {
    fn proposed(run: &str, interrupt: &Json) -> Self {
        let stage = Stage::Proposed { interrupt: interrupt["id"].clone(), args: interrupt["args"].clone() };
        let (tool, path) = (interrupt["tool"].clone(), interrupt["path"].clone());
        Self { id: id_of_proposal(run, interrupt), tool, path, stage }
    }
}

impl Calls {
    /// Where a run's last stream left off.
    pub fn left_open(status: &Json, transcript: &Transcript) -> Self {
        let run = text(&status["run_id"]);
        let proposals = items(&status["interrupts"]).iter().filter(|interrupt| is_proposal(interrupt));
        let mut calls: Vec<_> = proposals.map(|interrupt| Call::proposed(run, interrupt)).collect();
        let of_run = || transcript.messages.iter().filter(|message| message.id.starts_with(run));
        let answered = of_run().filter_map(|message| message.rest.get("toolCallId")?.as_str());
        let known: HashSet<_> = answered.chain(calls.iter().map(|call| &*call.id)).collect();
        let shown = of_run().filter_map(|message| message.rest.get("toolCalls")?.get(0));
        let earlier = shown.filter(|call| !known.contains(text(&call["id"]))).map(|call| Call {
            id: text(&call["id"]).into(),
            tool: call["function"]["name"].clone(),
            path: Json::Null,
            stage: Stage::Earlier,
        });
        let earlier: Vec<_> = earlier.collect();
        calls.extend(earlier);
        Self(calls)
    }

    pub fn propose(&mut self, run: &str, interrupt: &Json, transcript: &mut Transcript) {
        if is_proposal(interrupt) {
            let call = Call::proposed(run, interrupt);
            transcript.add_call(&call.id, text(&interrupt["tool"]), &interrupt["args"]);
            self.0.push(call);
        }
    }

    /// An end user sees no more of a call after confirming it, so for them the decision stands in for its result.
    pub fn decide(&mut self, event: &Json, sees_calls: bool, transcript: &mut Transcript) {
        let proposed = self.0.iter().enumerate().find_map(|(place, call)| match &call.stage {
            Stage::Proposed { interrupt, args } if *interrupt == event["interrupt_id"] => Some((place, args)),
            _ => None,
        });
        let Some((place, args)) = proposed else { return };
        let result = match text(&event["decision"]) {
            "approve" if sees_calls => {
                let args = Some(&event["args"]).filter(|edited| !edited.is_null()).unwrap_or(args).clone();
                self.0[place].stage = Stage::Approved { args };
                return;
            }
            "approve" => json!({ "approved": true }),
            "expire" => failure("expired", "nobody decided in time"),
            _ => failure("rejected", "this was not approved"),
        };
        transcript.add_result(&self.0.remove(place).id, &result);
    }

    /// A retry or a fallback is a call of its own.
    pub fn start(&mut self, id: String, event: &Json, transcript: &mut Transcript) {
        let approved = self.0.iter_mut().filter(|call| {
            matches!(call.stage, Stage::Approved { .. }) && call.path == event["path"] && call.tool == event["tool"]
        });
        // Arguments are masked here but not in their interrupt, so they only break a tie.
        let differs = |call: &&mut Call| !matches!(&call.stage, Stage::Approved { args } if *args == event["args"]);
        let stage = Stage::Sent(event["call"].clone());
        match approved.min_by_key(differs) {
            Some(call) => call.stage = stage,
            None => {
                transcript.add_call(&id, text(&event["tool"]), &event["args"]);
                self.0.push(Call { id, tool: event["tool"].clone(), path: event["path"].clone(), stage });
            }
        }
    }

    pub fn complete(&mut self, event: &Json, transcript: &mut Transcript) {
        let sent = Stage::Sent(event["call"].clone());
        let own = self.0.iter().position(|call| call.stage == sent && call.path == event["path"]);
        let earlier = || self.0.iter().position(|call| call.stage == Stage::Earlier && call.tool == event["tool"]);
        if let Some(place) = own.or_else(earlier) {
            let keys = ["success", "result", "error", "unknown"].into_iter();
            let result = keys.filter_map(|key| Some((key, event.get(key)?.clone()))).collect();
            transcript.add_result(&self.0.remove(place).id, &result);
        }
    }

    /// A client would take a call with no result for one that it must carry out itself.
    pub fn end_run(&mut self, transcript: &mut Transcript) {
        for call in self.0.drain(..) {
            transcript.add_result(&call.id, &failure("run_ended", "the run ended with no result for this call"));
        }
    }
}

fn failure(code: &str, message: &str) -> Json {
    json!({ "success": false, "error": { "code": code, "message": message } })
}
