//! A Rust function as a tool.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::{CallError, Fate};
use crate::project::Function;
use crate::value::Json;

/// One call of a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<Args> {
    /// Valid against the tool's `parameters`, and as they were approved.
    pub args: Args,
    /// The same for every repeat of this call, and for no other. Pass it on to whatever you change.
    pub idempotency_key: String,
    /// Unique within the tenant.
    pub thread_id: String,
    /// The tenant whose thread it is, if it has one.
    pub tenant: Option<String>,
    /// The thread's user. Unlike the arguments, no model can choose it.
    pub user_id: Option<String>,
    /// The call's place in its trace, if the run is traced.
    pub traceparent: Option<String>,
}

/// Why a tool gave no result. What matters is whether it may have had its effect.
///
/// `?` on any error gives [`ToolError::unknown`], as do a panic and a time-out.
#[derive(Debug)]
pub struct ToolError(Fate, String);

impl ToolError {
    /// Nothing was done, and the same call would be refused again. The node fails, or the agent's model is told.
    pub fn refused(message: impl Into<String>) -> Self {
        Self(Fate::Refused, message.into())
    }

    /// Nothing was done, and the call may be tried again.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self(Fate::NotTaken, message.into())
    }

    /// It may have been done. An idempotent tool is called again; for any other, a person is asked.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self(Fate::Unknown, message.into())
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::unknown(error.into().to_string())
    }
}

pub fn erase<Args, Output, Work>(function: impl Fn(Call<Args>) -> Work + Send + Sync + 'static) -> Function
where
    Args: DeserializeOwned + Send + 'static,
    Output: Serialize,
    Work: Future<Output = Result<Output, ToolError>> + Send + 'static,
{
    let function = Arc::new(function);
    Box::new(move |mut call: Json| {
        let function = function.clone();
        Box::pin(async move {
            let args = serde_path_to_error::deserialize(call["args"].take()).map_err(|error| {
                CallError::new(Fate::Refused, "invalid_arguments", format!("it cannot take these arguments: {error}"))
            })?;
            let text = |value: &Json| value.as_str().filter(|text| !text.is_empty()).map(String::from);
            let call = Call {
                args,
                idempotency_key: text(&call["idempotency_key"]).unwrap_or_default(),
                thread_id: text(&call["run"]["thread_id"]).unwrap_or_default(),
                tenant: text(&call["tenant"]),
                user_id: text(&call["run"]["user_id"]),
                traceparent: text(&call["traceparent"]),
            };
            let output =
                function(call).await.map_err(|ToolError(fate, message)| CallError::new(fate, "tool_error", message))?;
            serde_json::to_value(output)
                .map_err(|error| CallError::new(Fate::Done, "tool_error", format!("its result is not JSON: {error}")))
        })
    })
}
