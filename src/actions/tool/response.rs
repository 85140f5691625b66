//! Interprets the HTTP responses of tools and of MCP servers.

use encoding_rs::{Encoding, UTF_8};
use hyper::StatusCode;
use mime::Mime;

use crate::actions::{Actions, Dispatch};
use crate::journal::{CallError, Fate, ToolCall, mask_json};
use crate::template::Value;
use crate::transport;
use crate::value::{Json, Period, json};

/// A response whose status is not 2xx.
#[derive(Clone, Debug, thiserror::Error)]
#[error("status {status}: {body}")]
pub struct ErrorResponse {
    pub status: StatusCode,
    pub retry_after: Option<Period>,
    pub body: String,
}

impl ErrorResponse {
    pub fn new(status: StatusCode, retry_after: Option<Period>, content_type: &str, body: &[u8]) -> Self {
        Self { status, retry_after, body: get_encoding(content_type).decode(body).0.into_owned() }
    }

    /// Whether the server would give any other request the same response: an authentication failure or overload.
    pub fn is_independent_of_request(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 429 | 503)
    }
}

impl Actions {
    pub(super) fn classify_error_response(
        &self,
        call: &ToolCall,
        dispatch: Dispatch,
        run: &Value,
        response: &ErrorResponse,
    ) -> CallError {
        let tool = &call.tool;
        let status = response.status;
        let body = self.secrets.quote(&response.body);
        let message = if status.is_server_error() {
            // The body may hold a stack trace, so it goes only to the log. It may also quote sensitive arguments.
            let mut masked_body = Json::from(body);
            mask_json(dispatch.sensitive_values, "", &mut masked_body);
            let body = masked_body.as_str().filter(|_| self.project.tools[tool].sensitive.is_empty());
            let thread_id = run.get_attr("thread_id").unwrap_or_default();
            tracing::warn!(thread_id = thread_id.as_str(), status = status.as_u16(), body, "the tool `{tool}` failed");
            format!("the tool `{tool}` answered with status {}: service unavailable", status.as_u16())
        } else if status.is_redirection() {
            format!("the tool `{tool}` answered {status}, and redirects are not followed")
        } else {
            format!("the tool `{tool}` answered {status}: {body}")
        };
        CallError {
            retry_after: response.retry_after,
            ..CallError::new(transport::fate(status), "tool_error", message)
        }
    }
}

/// Returns the body of a successful response as JSON, or else as text.
pub fn parse_body(tool: &str, content_type: &str, body: &[u8]) -> Result<Json, CallError> {
    let (text, encoding, has_errors) = get_encoding(content_type).decode(body);
    if has_errors {
        let message = format!(
            "the tool `{tool}` was carried out, but its response is not {} text: {} bytes with Content-Type {content_type:?}",
            encoding.name(),
            body.len(),
        );
        return Err(CallError::new(Fate::Done, "answer_unreadable", message));
    }
    // Many small servers send JSON without declaring it. A bare `007` in plain text stays text.
    let is_json = content_type.to_ascii_lowercase().contains("json") || text.trim_start().starts_with(['{', '[']);
    let parsed = is_json.then(|| json::parse(text.as_bytes()).ok()).flatten();
    Ok(parsed.unwrap_or_else(|| if text.is_empty() { Json::Null } else { text.into() }))
}

fn get_encoding(content_type: &str) -> &'static Encoding {
    // Servlet containers append `charset=ISO-8859-1` to binary types too, and any bytes are valid in that charset.
    let is_text = |media_type: &Mime| {
        matches!(media_type.suffix().map(|suffix| suffix.as_str()), Some("xml" | "json"))
            || !(matches!(media_type.type_().as_str(), "image" | "audio" | "video" | "font")
                || matches!(media_type.subtype().as_str(), "pdf" | "zip" | "gzip" | "octet-stream")
                || media_type.subtype().as_str().starts_with("vnd.openxmlformats"))
    };
    let media_type = content_type.parse::<Mime>().ok().filter(is_text);
    let charset = media_type.as_ref().and_then(|media_type| media_type.get_param(mime::CHARSET));
    charset.and_then(|charset| Encoding::for_label(charset.as_str().as_bytes())).unwrap_or(UTF_8)
}
