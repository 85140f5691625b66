//! One round of an agent's tool calls: the arguments that are proposed, and the messages that report the outcomes.

use serde_json::json;

use super::tool::{ToolResult, tool_result};
use crate::engine::fold::Call;
use crate::journal::{Failure, Reply};
use crate::state::{Message, Role, ToolRequest};
use crate::value::tool_result::condense_for_model;
use crate::value::{Json, Name, excerpt, json};
use crate::workflow::Plan;

const RESULT_CHARS: u32 = 20_000;

pub struct Round {
    /// The reply, then one result for each of its calls.
    pub messages: Vec<Message>,
    /// The items of `result.tool_results`.
    pub results: Vec<Json>,
}

/// The tool's name and arguments. Arguments that no correction makes valid stay as written, so that the validation
/// error describes what the model wrote.
pub fn propose_call(
    plan: &Plan,
    request: &ToolRequest,
    is_truncated: bool,
    may_correct: bool,
) -> Result<(String, Json), Failure> {
    let build_failure = |cause: String| Failure::new("invalid_arguments", format!("the call was not made: {cause}"));
    let tool = plan.tools.get(request.name.as_str()).filter(|_| may_correct);
    let args = match request.arguments.trim() {
        _ if is_truncated => return Err(build_failure("it was truncated by the limit on output tokens".into())),
        "" => json!({}),
        text if let Some(corrected) = tool.and_then(|tool| tool.correct_arguments(text)) => corrected,
        text => json::parse(text.as_bytes())
            .map_err(|error| build_failure(format!("its arguments are not valid JSON: {error}")))?,
    };
    Ok((request.name.clone(), args))
}

/// `outcomes` has the record and the outcome of each call of `reply`, in order.
pub fn build_round(
    plan: &Plan,
    speaker: &Name,
    reply: &Reply,
    outcomes: Vec<(Call, Result<ToolResult, Failure>)>,
) -> Round {
    let mut message = Message { name: Some(speaker.clone()), ..reply.message.clone() };
    let mut messages = Vec::new();
    let mut results = Vec::new();
    for (request, (call, outcome)) in message.tool_calls.iter_mut().zip(outcomes) {
        let mut result = json!(tool_result(&outcome));
        if let Some(sent) = &call.tool {
            if call.is_edited {
                result["arguments_as_edited_by_operator"] = Json::clone(&sent.args);
            }
            if *sent.tool != request.name {
                result["fallback"] = (*sent.tool).into();
            }
            // Providers accept only a JSON object here, and the model must still see what was sent.
            if !json::parse(request.arguments.as_bytes()).is_ok_and(|written| written.is_object()) {
                request.arguments = sent.args.to_string();
            }
        }
        let tool = plan.tools.get(request.name.as_str());
        let max_chars = tool.and_then(|tool| tool.max_result_chars).map_or(RESULT_CHARS, Into::into);
        messages.push(Message {
            name: Some(speaker.clone()),
            tool_call_id: Some(request.id.clone()),
            ..Message::new(Role::Tool, format_result_for_model(result.clone(), max_chars as usize))
        });
        result["tool"] = request.name.as_str().into();
        results.push(result);
    }
    messages.insert(0, message);
    Round { messages, results }
}

fn format_result_for_model(mut result: Json, max_chars: usize) -> String {
    condense_for_model(&mut result["result"]);
    let text = result["result"].as_str().map_or_else(|| result["result"].to_string(), Into::into);
    let length = text.chars().count();
    if length > max_chars {
        result["result"] = excerpt(&text, max_chars).into();
        result["truncated"] = format!("only the first {max_chars} of {length} characters are shown").into();
    }
    if result["cached"] == true {
        result["note"] = "This call was made a moment ago. Use its result, and do not repeat it.".into();
    } else {
        result.as_object_mut().map(|result| result.shift_remove("cached"));
    }
    result.to_string()
}
