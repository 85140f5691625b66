//! One route's description, as its extractors and its answer add to it.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde_json::json;

use super::schemas::Schemas;
use crate::api::problem;
use crate::value::{Json, JsonMap};

pub(super) const BEARER: &str = "bearer";

/// An extractor, which says what it takes from a request and how it can refuse one.
pub trait Input {
    fn describe(_: &mut Operation) {}
}

/// What a handler returns, which says how it can answer.
pub trait Output {
    fn describe(operation: &mut Operation);
}

pub struct Operation<'a> {
    pub path: &'static str,
    pub schemas: &'a mut Schemas,
    needs_bearer: bool,
    parameters: Vec<Json>,
    bodies: JsonMap,
    responses: BTreeMap<u16, Json>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(path: &'static str, schemas: &'a mut Schemas) -> Self {
        let (parameters, bodies, responses) = Default::default();
        Self { path, schemas, needs_bearer: false, parameters, bodies, responses }
    }

    pub fn needs_bearer(&mut self) {
        self.needs_bearer = true;
    }

    /// `place` is `path`, `query` or `header`. The schema's description becomes the parameter's.
    pub fn parameter(&mut self, place: &str, name: &str, is_required: bool, mut schema: Json) {
        let mut parameter = json!({ "name": name, "in": place, "required": is_required });
        if let Some(description) = schema.as_object_mut().and_then(|schema| schema.shift_remove("description")) {
            parameter["description"] = description;
        }
        parameter["schema"] = schema;
        self.parameters.push(parameter);
    }

    /// A parameter for each of a struct's fields.
    pub fn query<T: JsonSchema>(&mut self) {
        for (name, is_required, schema) in self.schemas.fields::<T>() {
            self.parameter("query", &name, is_required, schema);
        }
    }

    pub fn body(&mut self, media_type: &str, schema: Json) {
        self.bodies.insert(media_type.into(), json!({ "schema": schema }));
    }

    /// The Response Object for a status.
    pub fn response(&mut self, status: StatusCode) -> &mut Json {
        self.responses.entry(status.as_u16()).or_insert_with(|| json!({ "description": status.canonical_reason() }))
    }

    /// A second schema for the same status and media type is an alternative to the first.
    pub fn answers(&mut self, status: StatusCode, media_type: &str, schema: Json) {
        let known = &mut self.response(status)["content"][media_type]["schema"];
        *known = if known.is_null() || *known == schema { schema } else { json!({ "oneOf": [known, schema] }) };
    }

    pub fn answers_json<T: JsonSchema>(&mut self, status: StatusCode) {
        let schema = self.schemas.sent::<T>();
        self.answers(status, "application/json", schema);
    }

    pub fn refuses(&mut self, statuses: &[StatusCode]) {
        statuses.iter().for_each(|status| problem::describe(self, *status));
    }

    pub(super) fn finish(self) -> Json {
        let security = if self.needs_bearer { json!([{ BEARER: [] }]) } else { json!([]) };
        let mut operation = json!({ "security": security, "parameters": self.parameters });
        if !self.bodies.is_empty() {
            operation["requestBody"] = json!({ "required": true, "content": self.bodies });
        }
        operation["responses"] = json!(self.responses);
        operation
    }
}
