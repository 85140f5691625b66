//! A tool that is a function of the program which embeds Heddle.

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{Labels, check_depth};
use crate::actions::{Actions, transport};
use crate::journal::{CallError, Fate, ToolCall};
use crate::project::Project;
use crate::template::{Value, to_json};
use crate::value::{Json, Period, json};

pub fn check_functions(project: &Project) -> anyhow::Result<()> {
    for (name, tool) in &project.settings.tools {
        anyhow::ensure!(
            tool.rust.is_none() || project.functions.contains_key(name),
            "the tool `{name}` is a Rust function, and none is registered; only a program that embeds Heddle can run this project"
        );
    }
    for name in project.functions.keys() {
        anyhow::ensure!(
            project.settings.tools.get(name).is_some_and(|tool| tool.rust.is_some()),
            "the function `{name}` is no tool of heddle.yaml; declare it there, with its `risk` and `rust: {{}}`"
        );
    }
    Ok(())
}

impl Actions {
    pub(super) async fn call_function(
        &self,
        tenant: &str,
        call: &ToolCall,
        labels: Labels<'_>,
        run: Value,
        limit: Period,
    ) -> Result<Json, CallError> {
        let who = format!("the tool `{}`", call.tool);
        let traceparent = labels.trace_headers().next().map(|(_, value)| value);
        let request = json!({ "args": call.args, "idempotency_key": labels.idempotency_key, "traceparent": traceparent, "tenant": tenant, "run": to_json(&run) });
        // A task of its own, so that neither a panic nor a long computation reaches the thread's keeper.
        let task = AbortOnDropHandle::new(tokio::spawn(self.project.functions[&call.tool](request)));
        let outcome = tokio::time::timeout(limit.0, task).await.map_err(|_| transport::timed_out(&who, limit))?;
        let result = outcome.map_err(|_| CallError::new(Fate::Unknown, "tool_error", format!("{who} panicked")))?;
        let value = result.map_err(|error| CallError {
            message: format!("{who} failed: {}", self.secrets.quote(&error.message)),
            ..error
        })?;
        if json::weigh(&value) > transport::LARGEST_ANSWER {
            return Err(transport::too_large(&who));
        }
        check_depth(&who, &value).map(|()| value)
    }
}
