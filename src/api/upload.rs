//! A document in a request. With a query, the body is a file, and any parameter but the usual ones is metadata.
//! Without, the body is JSON.

use axum::extract::{FromRequest, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::extract::{self, Body, Query};
use super::openapi::{Input, Operation};
use super::{Problem, Shared};
use crate::retrieval::Upload;
use crate::value::JsonMap;

/// The keys of `TextDocument` that a file gives in its query.
const ABOUT_A_FILE: [&str; 4] = ["source", "format", "title", "version"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TextDocument {
    /// A name or an address, on one line.
    #[schemars(length(min = 1, max = 1000))]
    source: String,
    text: String,
    /// As a file's extension: `md` unless given.
    format: Option<String>,
    title: Option<String>,
    /// Without one, it holds for every version.
    version: Option<String>,
    /// What searches can filter by.
    #[serde(default)]
    metadata: JsonMap,
}

impl FromRequest<Shared> for Upload {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Shared) -> Result<Self, Problem> {
        let Query::<Vec<(String, String)>>(parameters) = Query::parse(request.uri().query().unwrap_or_default())?;
        let mut metadata = JsonMap::new();
        for (key, value) in parameters {
            match metadata.entry(key).or_insert(Value::Null) {
                first @ Value::Null => *first = value.into(),
                Value::Array(all) => all.push(value.into()),
                second => *second = json!([second.take(), value]),
            }
        }
        if metadata.is_empty() {
            let Body(TextDocument { source, text, format, title, version, metadata }) =
                Body::from_request(request, api).await?;
            let format = format.or(Some("md".into()));
            return Ok(Self { source, bytes: text.into_bytes(), format, title, version, metadata });
        }
        let [source, format, title, version] =
            ABOUT_A_FILE.map(|key| Some(metadata.shift_remove(key)?.as_str()?.to_owned()));
        let source = source.unwrap_or_default();
        let named =
            |problem: Problem| Problem::new(problem.status, problem.code, format!("`{source}`: {}", problem.detail));
        Ok(Self { bytes: extract::read(request, api).await.map_err(named)?, source, format, title, version, metadata })
    }
}

impl Input for Upload {
    fn describe(operation: &mut Operation) {
        Body::<TextDocument>::describe(operation);
        operation.body("application/octet-stream", json!({ "type": "string", "format": "binary" }));
        for name in ABOUT_A_FILE {
            operation.parameter("query", name, false, json!({ "description": "Only with a file.", "type": "string" }));
        }
    }
}
