//! Tools of MCP servers.

mod catalog;
mod error;
mod http_client;
mod process;
mod session;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use rmcp::model::{CallToolResult, ErrorCode};
use rmcp::service::ServiceError;
use serde_json::json;

use catalog::Catalog;
use error::{get_error_response, get_http_error, may_be_stale_session};
use http_client::HttpError;
use session::Session;
pub use session::Sessions;

use super::{Labels, check_depth};
use crate::actions::Actions;
use crate::engine::ModelRequest;
use crate::journal::{CallError, Fate, ToolCall};
use crate::settings::McpTool;
use crate::template::{Value, to_json};
use crate::transport;
use crate::value::{Json, Period, json, number};

impl Actions {
    /// Takes from each MCP tool's server what the settings do not say of it.
    pub(in crate::actions) async fn describe_tools(&self, request: &mut ModelRequest) -> Result<(), CallError> {
        for (name, spec) in request.tools.iter_mut().filter(|(_, spec)| spec.is_described_by_server) {
            let Some(mcp) = self.project.settings.tools.get(name).and_then(|tool| tool.mcp.as_ref()) else { continue };
            let catalog = match self.find_session(mcp, |catalog| catalog.get_tool(mcp, name).is_ok()).await {
                Ok(session) => session.catalog,
                // The model may not need this tool. If it does, it gets the call's error.
                Err(error) => self.sessions.get_last_catalog(&mcp.server).await.ok_or(error)?,
            };
            let tool = catalog.get_tool(mcp, name)?;
            let parameters = tool.parameters.as_ref().map_err(|cause| {
                let message = format!(
                    "the MCP server `{}` has an invalid `inputSchema` for `{name}` ({cause}); write its `parameters` in the settings",
                    mcp.server
                );
                CallError::new(Fate::Refused, "tool_error", message)
            })?;
            if request.is_budgeted
                && json!([tool.description, parameters]).to_string().len() > ModelRequest::SERVER_DESCRIPTION
            {
                let message = format!(
                    "its server describes `{name}` at more length than a budget allows for; write its `parameters` in the settings"
                );
                return Err(CallError::new(Fate::Refused, "budget", message));
            }
            spec.parameters = Some(parameters.clone());
            if spec.description.is_empty() {
                spec.description = tool.description.clone();
            }
        }
        Ok(())
    }

    /// Returns the server's session. A cached tool list that does not satisfy `is_usable` is refreshed first.
    async fn find_session(&self, mcp: &McpTool, is_usable: impl Fn(&Catalog) -> bool) -> Result<Session, CallError> {
        let started_at = Instant::now();
        let session = self.get_session(&mcp.server).await?;
        if session.catalog.requested_at >= started_at || is_usable(&session.catalog) {
            return Ok(session);
        }
        session.client.service().invalidate_catalog();
        self.get_session(&mcp.server).await
    }

    pub(super) async fn call_mcp(
        &self,
        mcp: &McpTool,
        call: &ToolCall,
        labels: Labels<'_>,
        run: Value,
        limit: Period,
    ) -> Result<Json, CallError> {
        let who = format!("the tool `{}`", call.tool);
        let mut has_reconnected = false;
        loop {
            let session = self.find_session(mcp, |catalog| self.validate_call(catalog, mcp, call).is_ok()).await?;
            let name = self.validate_call(&session.catalog, mcp, call)?;
            if !(labels.dispatch.has_lease)() {
                let message = format!("{who} was not called, as the server was cut off from its database meanwhile");
                return Err(CallError::new(Fate::NotTaken, "unreachable", message));
            }
            let request = json!({ "name": name, "arguments": call.args, "_meta": build_metadata(labels, &run) });
            let response = session.client.call_tool(serde_json::from_value(request).expect("the arguments are a map"));
            let error =
                match tokio::time::timeout(limit.0, response).await.map_err(|_| transport::timed_out(&who, limit))? {
                    Ok(result) => return self.convert_result(&who, result),
                    Err(error) => error,
                };
            if matches!(&error, ServiceError::McpError(error) if error.code == ErrorCode::INVALID_PARAMS) {
                session.client.service().invalidate_catalog();
            }
            if !has_reconnected && may_be_stale_session(&error) && is_session_stale(&session, limit).await {
                self.sessions.discard_session(&mcp.server, &session).await;
                has_reconnected = true;
                continue;
            }
            return Err(match get_error_response(&error) {
                Some(response) => self.classify_error_response(call, labels.dispatch, &run, response),
                None => self.classify_call_error(&who, &error),
            });
        }
    }

    /// Returns the server's name for the tool, if it lists the tool and the arguments fit its schema.
    fn validate_call<'a>(&self, catalog: &'a Catalog, mcp: &McpTool, call: &ToolCall) -> Result<&'a str, CallError> {
        let tool = catalog.get_tool(mcp, &call.tool)?;
        let validation = match &tool.parameters {
            Ok(schema) if self.project.tools[&call.tool].sensitive.is_empty() => schema.validate(&call.args),
            Ok(schema) => schema.validate_discreetly(&call.args),
            Err(_) => Ok(()),
        };
        validation.map(|()| tool.name.as_str()).map_err(|cause| {
            let message = format!("the arguments do not fit `{}`: {cause}", call.tool);
            CallError::new(Fate::Refused, "invalid_arguments", message)
        })
    }

    fn convert_result(&self, who: &str, result: CallToolResult) -> Result<Json, CallError> {
        let content = json!(result.content);
        let (texts, others): (Vec<_>, Vec<_>) = json::items(&content).iter().partition(|block| block["type"] == "text");
        let text = texts.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
        let mut value = json!({ "text": text, "structured": result.structured_content });
        if !others.is_empty() {
            value["content"] = json!(others);
        }
        check_depth(who, &value)?;
        if result.is_error != Some(true) {
            return Ok(value);
        }
        let message = format!("{who} reported an error: {}", self.secrets.quote(&text));
        self.secrets.scrub(&mut value);
        Err(CallError { result: Some(Arc::new(value)), ..CallError::new(Fate::Refused, "tool_error", message) })
    }

    fn classify_call_error(&self, who: &str, error: &ServiceError) -> CallError {
        let (fate, cause) = match (error, get_http_error(error)) {
            (ServiceError::ResponseTooLarge { .. }, _) | (_, Some(HttpError::ResponseBodyTooLarge { .. })) => {
                return transport::too_large(who);
            }
            (_, Some(HttpError::Client(error))) => return transport::failure(who, error),
            (_, Some(HttpError::SessionExpired)) => (Fate::Refused, "its server answered 404 Not Found"),
            // The session is valid, so this error may be the tool's own, raised after it had an effect.
            _ if may_be_stale_session(error) => (Fate::Unknown, "its server refused the request or its session"),
            (ServiceError::McpError(error), _) if error.code == ErrorCode::INTERNAL_ERROR => {
                (Fate::Faulted, "service unavailable")
            }
            (ServiceError::McpError(error), _) => (Fate::Refused, &*error.message),
            (ServiceError::ResponseDecode { .. } | ServiceError::UnexpectedResponse, _)
            | (_, Some(HttpError::Deserialize(_))) => (Fate::Unknown, "its response is not a tool result"),
            _ => (Fate::Unknown, "its connection closed before the response arrived"),
        };
        CallError::new(fate, "tool_error", format!("{who} failed: {}", self.secrets.quote(cause)))
    }
}

/// A tool's own error can look like that of a stale session, so the server must reject a harmless request too.
async fn is_session_stale(session: &Session, timeout: Period) -> bool {
    let probe = tokio::time::timeout(timeout.0, session.client.list_tools(None)).await;
    matches!(probe, Ok(Err(error)) if may_be_stale_session(&error))
}

fn build_metadata(labels: Labels, run: &Value) -> Json {
    let mut metadata = json!({ "idempotencyKey": labels.idempotency_key });
    for (key, variable) in [("tenant", "tenant"), ("userId", "user_id"), ("threadId", "thread_id"), ("runId", "id")] {
        metadata[key] = to_json(&run.get_attr(variable).unwrap_or_default());
    }
    for (key, value) in labels.trace_headers() {
        metadata[key] = value.into();
    }
    json::without_nulls(metadata)
}

/// Quotes the numbers that the SDK would round in a tool's result. In a tool list, a schema's bounds must stay numbers.
fn preserve_numbers(message: &[u8]) -> Cow<'_, [u8]> {
    let is_tool_result = |message: Json| message.pointer("/result/structuredContent").is_some();
    match number::quote_inexact(message) {
        Cow::Owned(quoted) if serde_json::from_slice(&quoted).is_ok_and(is_tool_result) => Cow::Owned(quoted),
        _ => Cow::Borrowed(message),
    }
}
