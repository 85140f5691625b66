//! Parses and classifies the error of a provider, from an error response or from a frame of a stream.

use std::time::Duration;

use hyper::StatusCode;

use crate::actions::secrets::Secrets;
use crate::journal::{CallError, Fate};
use crate::transport::{self, Answer};
use crate::value::json::{items, one_or_many};
use crate::value::{Json, Period, json};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// Parts of the error codes that a retry cannot change.
const PERMANENT_CODES: &[&str] =
    &["invalid", "auth", "permission", "not_found", "too_large", "billing", "image", "residency", "unsupported"];
const ACCOUNT_CODES: &[&str] = &["authentication", "api_key", "billing", "insufficient_quota", "model_not_found"];
const POLICY_CODES: &[&str] = &["content_filter", "_policy", "policy_violation", "data_inspection_failed"];
const OVERFLOW_CODES: &[&str] =
    &["context_length", "context_size", "context_window", "request_too_large", "string_above_max_length"];
/// Most providers have no code for a context overflow.
const OVERFLOW_PHRASES: &[&str] = &[
    "context length",
    "context limit",
    "context size",
    "context window",
    "input is too long",
    "prompt is too long",
    "input token count",
    "maximum model length",
    "maximum prompt length",
    "range of input length",
    "reduce the length of the messages",
];

pub struct ProviderError {
    status: Option<StatusCode>,
    /// The values of `code`, `type` and `status` that are strings.
    codes: Vec<String>,
    message: String,
    parameter: Option<String>,
    retry_after: Option<Period>,
    /// The `x-should-retry` header.
    should_retry: Option<bool>,
}

impl ProviderError {
    pub async fn read_response(mut response: Answer<'_>) -> Self {
        let body = response.body().await.unwrap_or_default();
        let body = json::parse(&body).unwrap_or_else(|_| String::from_utf8_lossy_owned(body).into());
        // Gemini's chat completions endpoint puts the error in a list.
        let first_item = one_or_many(&body).first().unwrap_or(&body);
        let error = Self::from_json(first_item.get("error").unwrap_or(first_item));
        let milliseconds = response.get_header("retry-after-ms").and_then(|text| text.parse::<f64>().ok());
        let precise_delay = milliseconds.and_then(|milliseconds| build_delay(milliseconds / 1000.0));
        Self {
            status: Some(response.status()),
            retry_after: precise_delay.or(response.retry_after()).or(error.retry_after),
            should_retry: response.get_header("x-should-retry").and_then(|text| text.parse().ok()),
            ..error
        }
    }

    pub fn from_json(error: &Json) -> Self {
        let format_value = |value: &Json| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let mut message = format_value(error.get("message").unwrap_or(error));
        // OpenRouter's own message says only that the upstream provider failed.
        if let Some(upstream_error) = error["metadata"].get("raw").filter(|raw| !raw.is_null()) {
            message = format!("{message}: {}", format_value(upstream_error));
        }
        // Gemini gives its delay only here, as a protobuf duration.
        let retry_seconds = items(&error["details"])
            .iter()
            .find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s')?.parse::<f64>().ok());
        let status = error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        Self {
            status: status.filter(|status| status.is_client_error() || status.is_server_error()),
            codes: ["code", "type", "status"].iter().filter_map(|key| error[key].as_str()).map(Into::into).collect(),
            message,
            parameter: error["param"].as_str().map(Into::into),
            retry_after: retry_seconds.and_then(build_delay),
            should_retry: None,
        }
    }

    /// Whether the provider rejected the form of the request, as opposed to its content or its size.
    pub fn is_invalid_request(&self) -> bool {
        matches!(self.get_status_code(), Some(400 | 422)) && self.get_error_code() == "model_error"
    }

    pub fn names_parameter(&self, name: &str) -> bool {
        let mut words = self.message.split(|character: char| !character.is_alphanumeric() && character != '_');
        self.parameter.as_deref() == Some(name) || words.any(|word| word.eq_ignore_ascii_case(name))
    }

    /// `phrase` must be in lower case.
    pub fn mentions(&self, phrase: &str) -> bool {
        self.message.to_lowercase().contains(phrase)
    }

    pub fn into_call_error(self, who: &str, secrets: &Secrets) -> CallError {
        let status = self.status.map(|status| status.to_string());
        let labels: Vec<_> = status.into_iter().chain(self.codes.first().cloned()).collect();
        let message = format!("{who} failed ({}): {}", labels.join(", "), secrets.quote(&self.message));
        CallError {
            retry_after: self.retry_after,
            is_account_error: self.is_account_error(),
            ..CallError::new(self.get_fate(), self.get_error_code(), message)
        }
    }

    /// 403 and 404 alone do not count, because gateways also return them for a flagged or unsupported message.
    fn is_account_error(&self) -> bool {
        matches!(self.get_status_code(), Some(401 | 402))
            || self.has_code(ACCOUNT_CODES)
            || self.mentions("credit balance")
    }

    fn get_status_code(&self) -> Option<u16> {
        self.status.map(|status| status.as_u16())
    }

    fn has_code(&self, parts: &[&str]) -> bool {
        self.codes.iter().any(|code| parts.iter().any(|part| code.to_lowercase().contains(part)))
    }

    fn get_error_code(&self) -> &'static str {
        match self.get_status_code() {
            // Rate limit errors also describe token counts.
            Some(401 | 429) => "model_error",
            Some(413) => "context_overflow",
            _ if self.has_code(POLICY_CODES) => "content_filter",
            _ if self.has_code(OVERFLOW_CODES) => "context_overflow",
            _ if OVERFLOW_PHRASES.iter().any(|phrase| self.mentions(phrase)) => "context_overflow",
            _ => "model_error",
        }
    }

    fn get_fate(&self) -> Fate {
        let fate = match self.status {
            _ if self.get_error_code() != "model_error" || self.has_code(&["insufficient_quota"]) => Fate::Refused,
            // A lock timeout at OpenAI and Anthropic.
            Some(StatusCode::CONFLICT) => Fate::NotTaken,
            Some(status) => transport::fate(status),
            None if self.has_code(PERMANENT_CODES) => Fate::Refused,
            None => Fate::Faulted,
        };
        match (self.should_retry, fate) {
            (Some(true), Fate::Refused) => Fate::NotTaken,
            // `Done` stops retries without attributing the failure to the request.
            (Some(false), Fate::NotTaken | Fate::Faulted) => Fate::Done,
            _ => fate,
        }
    }
}

fn build_delay(seconds: f64) -> Option<Period> {
    Duration::try_from_secs_f64(seconds).ok().map(|delay| Period(delay.min(MAX_RETRY_DELAY)))
}
