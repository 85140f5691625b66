//! What a call gives back. Each is both structured content and text.

use rmcp::model::CallToolResult;
use serde_json::json;

use super::tools::STATUS;
use crate::api::Problem;
use crate::engine::Status;
use crate::service::view::StatusDocument;
use crate::workflow::Workflow;

pub fn of_run(mut run: StatusDocument, workflow: Option<&Workflow>) -> CallToolResult {
    let mut answer = json!({ "thread_id": run.thread_id, "status": run.status });
    match run.status {
        Status::Completed => {
            // A workflow that marks no output gives all that the caller may see, as it does when it is an agent's tool.
            let marking = workflow.filter(|workflow| workflow.state.iter().any(|(_, field)| field.output));
            if let Some((workflow, state)) = marking.zip(run.state.as_mut()) {
                state.retain(|name| workflow.state.get(name).is_some_and(|field| field.output));
            }
            answer["output"] = json!(run.state);
        }
        Status::Failed | Status::Rejected | Status::Cancelled => {
            answer["error"] = json!(run)["error"].take();
            return CallToolResult::structured_error(answer);
        }
        Status::Interrupted => {
            let note = format!(
                "A person must decide before this goes on, which cannot be done here. Do not start it again: call {STATUS} later."
            );
            answer["note"] = note.into();
        }
        Status::Queued | Status::Running | Status::Sleeping => {
            answer["note"] = format!("This is under way. Do not start it again: call {STATUS} for its output.").into();
        }
    }
    CallToolResult::structured(answer)
}

/// A result and not an error of the protocol, so that a model reads the cause and can mend its call.
pub fn of_refusal(Problem { code, detail, .. }: Problem) -> CallToolResult {
    let message = match code {
        "thread_busy" => format!("the thread has an unfinished run, and takes no new input; call {STATUS} for it"),
        _ => detail,
    };
    CallToolResult::structured_error(json!({ "error": { "code": code, "message": message } }))
}
