//! Interrupts in the protocol's form, and the answers to them.

use serde::Deserialize;
use serde_json::json;

use super::calls;
use super::watch::Thread;
use crate::access::Right;
use crate::api::Problem;
use crate::api::extract::Body;
use crate::service::{Error, ResumeRequest};
use crate::value::json::{items, text};
use crate::value::{Json, excerpt, suggest};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub interrupt_id: String,
    status: Status,
    #[serde(default)]
    payload: Json,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Resolved,
    Cancelled,
}

/// A payload's keys besides `approved`, and their names in a decision.
const KEYS: [(&str, &str); 5] = [
    ("decision", "decision"),
    ("editedArgs", "args"),
    ("value", "value"),
    ("maxCostUsd", "max_cost_usd"),
    ("comment", "comment"),
];

impl Entry {
    pub fn is_cancelled(&self) -> bool {
        self.status == Status::Cancelled
    }

    pub fn to_request(&self) -> Result<ResumeRequest, Error> {
        let invalid = |cause: String| Error::invalid("invalid_decision", "payload", cause);
        let mut request = json!({ "interrupt_id": self.interrupt_id });
        if self.is_cancelled() {
            (request["decision"], request["comment"]) = ("reject".into(), "the question was cancelled".into());
        } else {
            match (self.payload.get("approved"), self.payload.get("decision")) {
                (Some(Json::Bool(true)), None) => request["decision"] = "approve".into(),
                (Some(Json::Bool(false)), None) => request["decision"] = "reject".into(),
                (None, Some(_)) => {}
                _ => Err(invalid("a `payload` has either `approved`, which is true or false, or a `decision`".into()))?,
            }
            // A key that would be ignored is refused: its sender believes that it will be used.
            for (key, value) in self.payload.as_object().into_iter().flatten().filter(|(key, _)| *key != "approved") {
                let (_, name) = KEYS.iter().find(|(known, _)| known == key).ok_or_else(|| {
                    let (key, known) = (excerpt(key, 100), KEYS.map(|(known, _)| known));
                    invalid(format!("a `payload` takes no `{key}`; {}", suggest(&key, known)))
                })?;
                request[name] = value.clone();
            }
        }
        Body::of(request).map(|Body(request)| request).map_err(|problem: Problem| invalid(problem.detail))
    }
}

/// `interrupt` is as the status document has it, and goes along whole as `metadata`.
pub fn describe(thread: &Thread, run: &str, interrupt: &Json) -> Json {
    let (kind, tool) = (text(&interrupt["kind"]), interrupt["tool"].as_str());
    let reason = match kind {
        "tool" => "tool_call".into(),
        "approval" if interrupt["form"].is_null() => "confirmation".into(),
        "approval" => "input_required".into(),
        other => format!("heddle:{other}"),
    };
    let is_for_caller = !items(&interrupt["decisions"]).is_empty();
    let message = match (interrupt["title"].as_str(), tool) {
        (Some(title), _) => title.into(),
        _ if !is_for_caller => "This waits for an operator.".into(),
        (None, Some(tool)) => format!("Call `{tool}`?"),
        (None, None) => format!("Go on from `{}`?", text(&interrupt["node"])),
    };
    let mut described = json!({ "id": interrupt["id"], "reason": reason, "message": message, "metadata": interrupt });
    if calls::is_proposal(interrupt) {
        described["toolCallId"] = calls::id_of_proposal(run, interrupt).into();
    }
    if is_for_caller {
        described["responseSchema"] = response_schema(thread, interrupt);
    }
    if let Some(end) = interrupt["expires_at"].as_str() {
        described["expiresAt"] = end.into();
    }
    described
}

fn response_schema(Thread { api, caller, .. }: &Thread, interrupt: &Json) -> Json {
    let (mut properties, mut required) = (json!({ "approved": { "type": "boolean" } }), "approved");
    match text(&interrupt["kind"]) {
        "in_doubt" => {
            let value = json!({ "description": "With `done`: the call's result." });
            (properties, required) =
                (json!({ "decision": { "enum": interrupt["decisions"] }, "value": value }), "decision");
        }
        "tool" if caller.has(Right::Inspect) => {
            let parameters =
                api.service.tool(caller, text(&interrupt["tool"])).and_then(|tool| tool.parameters.as_ref());
            properties["editedArgs"] = parameters.map_or(json!({ "type": "object" }), |schema| schema.json().clone());
        }
        "budget" => properties["maxCostUsd"] = json!({ "type": ["string", "number"] }),
        _ if !interrupt["form"].is_null() => properties["value"] = interrupt["form"].clone(),
        _ => {}
    }
    properties["comment"] = json!({ "type": "string" });
    json!({ "type": "object", "properties": properties, "required": [required], "additionalProperties": false })
}
