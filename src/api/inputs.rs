//! How the extractors that many routes share appear in the OpenAPI document.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use schemars::JsonSchema;
use serde_json::json;

use super::Shared;
use super::caller::Listener;
use super::extract::{Body, PathId, Query};
use super::openapi::{Input, Operation};
use crate::access::Caller;
use crate::value::Json;

/// What cannot be read, and what can but makes no sense.
const MALFORMED: [StatusCode; 2] = [StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY];

/// The schema of a name that a caller picks.
pub fn id(description: &str) -> Json {
    json!({ "description": description, "type": "string", "minLength": 1, "maxLength": 200 })
}

impl Input for State<Shared> {}

/// For `Accept`, which OpenAPI describes by the answers' media types.
impl Input for HeaderMap {}

impl Input for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs_bearer();
        operation.refuses(&[
            StatusCode::UNAUTHORIZED,
            StatusCode::FORBIDDEN,
            StatusCode::TOO_MANY_REQUESTS,
            StatusCode::SERVICE_UNAVAILABLE,
        ]);
    }
}

impl Input for Listener {
    fn describe(operation: &mut Operation) {
        Caller::describe(operation);
        let description = "An end user's token, for a client that can send no header. Never a key.";
        operation.parameter("query", "access_token", false, json!({ "description": description, "type": "string" }));
    }
}

impl<T> Input for PathId<T> {
    fn describe(operation: &mut Operation) {
        for name in operation.path.split('/').filter_map(|part| part.strip_circumfix('{', '}')) {
            let schema = match name {
                "id" => json!({ "type": "string", "format": "uuid" }),
                "name" => json!({ "type": "string" }),
                _ => id("Any text but NUL that the caller picks."),
            };
            operation.parameter("path", name, true, schema);
        }
        operation.refuses(&MALFORMED);
        operation.refuses(&[StatusCode::NOT_FOUND]);
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.query::<T>();
        operation.refuses(&MALFORMED);
    }
}

impl<T: JsonSchema> Input for Body<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schemas.taken::<T>();
        operation.body("application/json", schema);
        operation.refuses(&MALFORMED);
        operation.refuses(&[StatusCode::PAYLOAD_TOO_LARGE]);
    }
}
