//! What the console's handlers return.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;

use super::render::render;
use crate::api::Problem;

pub type Answer<T = Response> = Result<T, ProblemPage>;

/// A problem, as a page. To someone who is not signed in, that page is the sign-in form.
pub struct ProblemPage(Problem);

impl<E: Into<Problem>> From<E> for ProblemPage {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ProblemPage {
    fn into_response(self) -> Response {
        let template = if self.0.status == StatusCode::UNAUTHORIZED { "sign-in.html" } else { "problem.html" };
        let page = render(template, &json!({ "title": self.0.status.canonical_reason(), "detail": self.0.detail }));
        let mut response = self.0.into_response().map(|_| Body::from(page));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        response
    }
}

/// To a page of the console.
pub fn redirect(path: &str, query: &[(&str, &str)]) -> Response {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    Redirect::to(format!("{path}?{query}").trim_end_matches('?')).into_response()
}
