//! The schemas of the document's types, in the plain forms that client generators handle well.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::value::Json;

/// A type can have two schemas: an `Option` may be left out of a request, but is always in an answer.
pub struct Schemas {
    taken: SchemaGenerator,
    sent: SchemaGenerator,
}

impl Schemas {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|own| own.definitions_path = "/components/schemas".into());
        Self { taken: settings.clone().for_deserialize().into(), sent: settings.for_serialize().into() }
    }

    /// As part of a request.
    pub fn taken<T: JsonSchema>(&mut self) -> Json {
        plain(self.taken.subschema_for::<T>())
    }

    /// As part of an answer.
    pub fn sent<T: JsonSchema>(&mut self) -> Json {
        plain(self.sent.subschema_for::<T>())
    }

    /// Each field of a query: its name, whether it is required, and its schema.
    pub(super) fn fields<T: JsonSchema>(&mut self) -> Vec<(String, bool, Json)> {
        let query = plain(T::json_schema(&mut self.taken));
        let is_required = |name: &str| query["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let fields = query["properties"].as_object().into_iter().flatten();
        fields.map(|(name, schema)| (name.clone(), is_required(name), without_null(schema.clone()))).collect()
    }

    pub(super) fn into_definitions(mut self) -> BTreeMap<String, Json> {
        let mut all = BTreeMap::new();
        for (name, schema) in self.taken.take_definitions(false).into_iter().chain(self.sent.take_definitions(false)) {
            let schema = plain(schema.try_into().expect("a definition is a schema"));
            let known = all.entry(name.clone()).or_insert_with(|| schema.clone());
            assert!(*known == schema, "`{name}` has one schema in requests and another in answers: rename one");
        }
        all
    }
}

fn plain(mut schema: Schema) -> Json {
    let mut booleans = ReplaceBoolSchemas::default();
    booleans.skip_additional_properties = true;
    booleans.transform(&mut schema);
    RecursiveTransform(as_one_enum).transform(&mut schema);
    RecursiveTransform(without_rusts_formats).transform(&mut schema);
    schema.to_value()
}

/// schemars makes a union of an enum whose variants have doc comments, and a generated client a class of each.
fn as_one_enum(schema: &mut Schema) {
    let Some(Json::Array(variants)) = schema.get("oneOf").cloned() else { return };
    if variants.iter().any(|variant| variant["type"] != "string") {
        return;
    }
    let mut description = schema.get("description").and_then(Json::as_str).unwrap_or_default().to_owned() + "\n";
    let mut names = Vec::new();
    for variant in &variants {
        names.extend(variant["enum"].as_array().into_iter().flatten().chain(variant.get("const")).cloned());
        if let Some((name, meaning)) = variant["const"].as_str().zip(variant["description"].as_str()) {
            description += &format!("\n- `{name}`: {meaning}");
        }
    }
    *schema = schemars::json_schema!({ "description": description.trim(), "type": "string", "enum": names });
}

/// OpenAPI knows no `uint64`, and the `minimum` beside it says as much.
fn without_rusts_formats(schema: &mut Schema) {
    if schema.get("format").and_then(Json::as_str).is_some_and(|format| format.starts_with("uint")) {
        schema.remove("format");
    }
}

/// A query cannot hold a null: the parameter is left out.
fn without_null(mut schema: Json) -> Json {
    if let Some(Json::Array(types)) = schema.get("type") {
        schema["type"] = types[0].clone();
    }
    if let Some(mut choices) = schema.as_object_mut().and_then(|schema| schema.shift_remove("anyOf")) {
        return crate::value::json::joined(schema, choices[0].take());
    }
    schema
}
