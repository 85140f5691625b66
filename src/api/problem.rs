//! Errors as RFC 9457 problem documents. `code` is stable; `detail` may be reworded.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::openapi::Operation;
use crate::access::Denied;
use crate::engine::Refusal;
use crate::runtime;
use crate::service::Error;
use crate::store::StoreError;

const MEDIA_TYPE: &str = "application/problem+json";

pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
    field: Option<String>,
    retry_after: Duration,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), field: None, retry_after: Duration::from_secs(1) }
    }

    pub fn at(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let detail = error.to_string();
        match error {
            Error::Invalid(bad) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, bad.code, detail).at(bad.field),
            Error::Unknown { code, .. } => Self::new(StatusCode::NOT_FOUND, code, detail),
            Error::Denied(denied) => denied.into(),
            Error::Runtime(runtime::Error::Refused(refusal)) => refusal.into(),
            Error::Runtime(runtime::Error::UnknownRun) => {
                Self::new(StatusCode::NOT_FOUND, "run_not_found", detail).at("run_id")
            }
            Error::Runtime(runtime::Error::Draining) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", detail)
            }
            Error::Runtime(runtime::Error::NotReady(_)) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", detail)
            }
            Error::Runtime(runtime::Error::Store(StoreError::Overloaded)) => {
                let detail =
                    format!("{detail}. A change may still have been stored: repeat it with the same Idempotency-Key");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail)
            }
            // The causes of these can name hosts and tables, so they go to the log alone.
            Error::Runtime(runtime::Error::Store(StoreError::Unavailable(_))) => {
                tracing::error!(cause = detail, "a request failed");
                let detail = "the database is unavailable. A change may still have been stored: repeat it with the same Idempotency-Key";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail)
            }
            Error::Runtime(runtime::Error::Store(StoreError::Rejected(_))) => {
                tracing::error!(cause = detail, "a request failed");
                let detail = "the database rejected a statement, and a retry will not help; the server's log says why";
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", detail)
            }
            Error::Runtime(runtime::Error::Store(StoreError::Unreadable(_))) => {
                tracing::error!(cause = detail, "a request failed");
                Self::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "internal_error",
                    "the thread cannot be read or stored; the server's log says why",
                )
            }
        }
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        let detail = denied.to_string();
        match denied {
            Denied::Unauthenticated(_) => Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail),
            Denied::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, "forbidden", detail),
            Denied::TooFast { wait, .. } => {
                Self { retry_after: wait, ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail) }
            }
            Denied::TooManyStreams(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", detail),
            Denied::IssuerAway => Self::new(StatusCode::SERVICE_UNAVAILABLE, "issuer_unavailable", detail),
            Denied::Store(error) => Error::from(error).into(),
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, code, field) = match refusal {
            Refusal::UnknownThread => (StatusCode::NOT_FOUND, "thread_not_found", Some("thread_id")),
            Refusal::Busy { .. } => (StatusCode::CONFLICT, "thread_busy", None),
            Refusal::Exists => (StatusCode::CONFLICT, "thread_exists", Some("thread_id")),
            Refusal::LineFull => (StatusCode::TOO_MANY_REQUESTS, "thread_queue_full", None),
            Refusal::UserBacklog(_) => (StatusCode::TOO_MANY_REQUESTS, "user_queue_full", None),
            Refusal::Overloaded(_) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded", None),
            Refusal::Mismatch { field, .. } => (StatusCode::CONFLICT, "thread_mismatch", Some(field)),
            Refusal::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", Some("Idempotency-Key")),
            Refusal::NotOpen => (StatusCode::CONFLICT, "interrupt_not_open", Some("interrupt_id")),
            Refusal::AlreadyDecided { .. } => (StatusCode::CONFLICT, "already_decided", Some("interrupt_id")),
            Refusal::Expired(_) => (StatusCode::CONFLICT, "interrupt_expired", Some("interrupt_id")),
            Refusal::NotAllowed(_) => (StatusCode::FORBIDDEN, "forbidden", None),
            Refusal::Invalid(invalid) => return Error::Invalid(invalid).into(),
            Refusal::Conflict { code, .. } => (StatusCode::CONFLICT, code, None),
            Refusal::NotFailed(_) => (StatusCode::CONFLICT, "run_not_failed", None),
        };
        Self { field: field.map(Into::into), ..Self::new(status, code, refusal.to_string()) }
    }
}

/// Why a request failed, as RFC 9457 has it. After a 4xx nothing has changed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Stable, for programs: such as `thread_busy`.
    code: &'static str,
    /// For people. It may be reworded.
    detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    field: Option<String>,
}

fn is_passing(status: StatusCode) -> bool {
    matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, code, detail, field, retry_after } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let document = Document { r#type: "about:blank", title, status: status.as_u16(), code, detail, field };
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(document)).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ if is_passing(status) => Some((header::RETRY_AFTER, (retry_after.as_secs_f64().ceil() as u64).into())),
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}

pub(super) fn describe(operation: &mut Operation, status: StatusCode) {
    let schema = operation.schemas.sent::<Document>();
    operation.answers(status, MEDIA_TYPE, schema);
    if is_passing(status) {
        operation.response(status)["headers"]["Retry-After"] =
            json!({ "description": "In seconds.", "required": true, "schema": { "type": "integer" } });
    }
}
