//! What handlers return. Each type both makes a response and describes it.

use std::marker::PhantomData;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, NoContent, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::Problem;
use super::extract::Format;
use super::openapi::{Operation, Output};

pub type Answer<T> = Result<T, Problem>;

impl<T: Output> Output for Answer<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation.refuses(&[StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE]);
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers_json::<T>(StatusCode::OK);
    }
}

impl Output for NoContent {
    fn describe(operation: &mut Operation) {
        operation.response(StatusCode::NO_CONTENT);
    }
}

impl Output for String {
    fn describe(operation: &mut Operation) {
        operation.answers(StatusCode::OK, "text/plain", json!({ "type": "string" }));
    }
}

/// JSON that has the schema of `S`, though the service gives it as another type.
pub struct Shaped<S>(Response, PhantomData<fn() -> S>);

impl<S> Shaped<S> {
    pub fn of(document: impl Serialize) -> Self {
        Self(Json(document).into_response(), PhantomData)
    }
}

impl<S> IntoResponse for Shaped<S> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<S: JsonSchema> Output for Shaped<S> {
    fn describe(operation: &mut Operation) {
        operation.answers_json::<S>(StatusCode::OK);
    }
}

pub struct Accepted<S>(pub Shaped<S>);

impl<S> IntoResponse for Accepted<S> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, self.0).into_response()
    }
}

impl<S: JsonSchema> Output for Accepted<S> {
    fn describe(operation: &mut Operation) {
        operation.answers_json::<S>(StatusCode::ACCEPTED);
    }
}

/// A file to download, with its name.
pub struct Csv(pub &'static str, pub Body);

impl IntoResponse for Csv {
    fn into_response(self) -> Response {
        (Format::csv_headers(self.0), self.1).into_response()
    }
}

impl Output for Csv {
    fn describe(operation: &mut Operation) {
        let description =
            "All rows, under a header. Text that a spreadsheet would take for a formula gets a leading `'`.";
        operation.answers(StatusCode::OK, "text/csv", json!({ "type": "string", "description": description }));
    }
}

/// One of two kinds of answer. A generated client reads the first of a status's media types, so JSON comes first.
pub enum Either<A, B> {
    First(A),
    Second(B),
}

impl<A: IntoResponse, B: IntoResponse> IntoResponse for Either<A, B> {
    fn into_response(self) -> Response {
        match self {
            Self::First(answer) => answer.into_response(),
            Self::Second(answer) => answer.into_response(),
        }
    }
}

impl<A: Output, B: Output> Output for Either<A, B> {
    fn describe(operation: &mut Operation) {
        A::describe(operation);
        B::describe(operation);
    }
}
