//! Transforms an output schema into the subset that a provider's strict mode accepts.
//!
//! A constraint outside the subset moves into the description. The engine validates the reply against the original.

use serde_json::json;

use crate::settings::SchemaSubset;
use crate::value::json::{items, one_or_many};
use crate::value::{Json, JsonMap};

const FORMATS: [&str; 9] = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"];
const OPENAI_BOUNDS: [&str; 7] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"];
const REGEX_LOOKAROUNDS: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];
/// Without one of these, the strict schema would reject values that the original allows.
const STRUCTURAL_KEYWORDS: [&str; 5] = ["allOf", "patternProperties", "prefixItems", "if", "dependentSchemas"];
const OPENAI_MAX_DEPTH: usize = 10;
const ANTHROPIC_MAX_OPTIONAL_PROPERTIES: usize = 24;
const ANTHROPIC_MAX_UNIONS: usize = 16;

/// `None` if no schema in `subset` describes the same structure.
pub fn build_strict_schema(schema: &Json, subset: SchemaSubset) -> Option<Json> {
    if ["anyOf", "oneOf", "$ref"].iter().any(|keyword| schema.get(keyword).is_some()) {
        return None;
    }
    let mut transform = Transform { is_openai: subset == SchemaSubset::Openai, optional_count: 0, union_count: 0 };
    let strict_schema = transform.transform_schema(schema, Position::default())?;
    let exceeds_anthropic_limits =
        transform.optional_count > ANTHROPIC_MAX_OPTIONAL_PROPERTIES || transform.union_count > ANTHROPIC_MAX_UNIONS;
    (transform.is_openai || !exceeds_anthropic_limits).then_some(strict_schema)
}

/// Removes from `value` each null that stands for an omitted optional property of `schema`. Returns whether any was.
pub fn remove_placeholder_nulls(value: &mut Json, schema: &Json) -> bool {
    let mut has_removed = false;
    match value {
        Json::Array(elements) => {
            for element in elements {
                has_removed |= remove_placeholder_nulls(element, &schema["items"]);
            }
        }
        Json::Object(object) => object.retain(|name, member| {
            let Some(property) = schema["properties"].get(name) else { return true };
            let is_placeholder = member.is_null() && !is_required(schema, name) && !is_nullable(property);
            has_removed |= is_placeholder || remove_placeholder_nulls(member, property);
            !is_placeholder
        }),
        _ => {}
    }
    has_removed
}

struct Transform {
    is_openai: bool,
    optional_count: usize,
    union_count: usize,
}

#[derive(Clone, Copy, Default)]
struct Position {
    object_depth: usize,
    is_in_union: bool,
    is_in_definition: bool,
}

impl Transform {
    fn transform_schema(&mut self, schema: &Json, position: Position) -> Option<Json> {
        let keywords = schema.as_object()?;
        let has_type = |name: &str| one_or_many(&schema["type"]).iter().any(|kind| kind == name);
        if let Some(reference) = keywords.get("$ref") {
            // Anthropic rejects recursion, which needs a reference within a definition.
            let name = reference.as_str()?.strip_prefix("#/$defs/")?;
            let is_supported = !name.contains('/') && (self.is_openai || !position.is_in_definition);
            return is_supported.then(|| json!({ "$ref": reference }));
        }
        let mut strict = JsonMap::new();
        let mut unenforced = JsonMap::new();
        for (keyword, value) in keywords {
            match keyword.as_str() {
                keyword if STRUCTURAL_KEYWORDS.contains(&keyword) => return None,
                "$schema" | "$id" | "$comment" | "properties" | "required" | "additionalProperties" => {}
                "items" => {
                    strict.insert(keyword.clone(), self.transform_schema(value, position)?);
                }
                "anyOf" | "oneOf" if !keywords.contains_key("type") => {
                    let position = Position { is_in_union: true, ..position };
                    let branches = items(value).iter().map(|branch| self.transform_schema(branch, position));
                    strict.insert("anyOf".into(), branches.collect::<Option<Json>>()?);
                }
                "anyOf" | "oneOf" => return None,
                "$defs" => {
                    let position = Position { is_in_definition: true, ..Position::default() };
                    let mut definitions = JsonMap::new();
                    for (name, definition) in value.as_object()? {
                        definitions.insert(name.clone(), self.transform_schema(definition, position)?);
                    }
                    strict.insert(keyword.clone(), definitions.into());
                }
                _ if self.supports_keyword(keyword, value) => {
                    strict.insert(keyword.clone(), value.clone());
                }
                _ => {
                    unenforced.insert(keyword.clone(), value.clone());
                }
            }
        }
        if has_type("object") {
            self.close_object(schema, &mut strict, position)?;
        }
        if has_type("array") && !strict.contains_key("items") {
            return None;
        }
        if !strict.contains_key("type") && !strict.contains_key("anyOf") {
            let literals = strict.get("enum").map(items).or(strict.get("const").map(std::slice::from_ref))?;
            let inferred_type = infer_type(literals)?;
            strict.insert("type".into(), inferred_type);
        }
        if !self.is_openai && strict.contains_key("enum") && strict.get("type").is_some_and(Json::is_array) {
            // Anthropic rejects a list of types next to `enum`.
            strict.shift_remove("type");
        }
        self.union_count += usize::from(strict.contains_key("anyOf") || schema["type"].is_array());
        if !unenforced.is_empty() {
            let description =
                format!("{} {}", schema["description"].as_str().unwrap_or_default(), Json::from(unenforced));
            strict.insert("description".into(), description.trim_start().into());
        }
        Some(strict.into())
    }

    fn supports_keyword(&self, keyword: &str, value: &Json) -> bool {
        let text = value.as_str().unwrap_or_default();
        let is_scalar = |value: &Json| !value.is_object() && !value.is_array();
        match keyword {
            "type" | "title" | "description" => true,
            "enum" => items(value).iter().all(is_scalar),
            "const" => is_scalar(value),
            "format" => FORMATS.contains(&text) || (!self.is_openai && text == "uri"),
            "pattern" => self.is_openai && !REGEX_LOOKAROUNDS.iter().any(|syntax| text.contains(syntax)),
            "minItems" if !self.is_openai => value.as_u64().is_some_and(|count| count <= 1),
            _ => self.is_openai && OPENAI_BOUNDS.contains(&keyword),
        }
    }

    /// OpenAI requires every property, so an optional one becomes nullable.
    fn close_object(&mut self, schema: &Json, strict: &mut JsonMap, position: Position) -> Option<()> {
        let properties = schema["properties"].as_object()?;
        let allows_other_keys = match schema.get("additionalProperties") {
            Some(additional) => *additional != false,
            None => properties.is_empty(),
        };
        let requires_other_keys =
            items(&schema["required"]).iter().filter_map(Json::as_str).any(|name| !properties.contains_key(name));
        if allows_other_keys || requires_other_keys || (self.is_openai && position.object_depth >= OPENAI_MAX_DEPTH) {
            return None;
        }
        let position = Position { object_depth: position.object_depth + 1, ..position };
        let mut strict_properties = JsonMap::new();
        let mut required = Vec::new();
        for (name, property) in properties {
            let mut strict_property = self.transform_schema(property, position)?;
            let is_optional = !is_required(schema, name);
            self.optional_count += usize::from(is_optional);
            if self.is_openai && is_optional && !is_nullable(property) {
                // `remove_placeholder_nulls` follows neither unions nor references.
                if position.is_in_union || position.is_in_definition {
                    return None;
                }
                strict_property = json!({ "anyOf": [strict_property, { "type": "null" }] });
            }
            if self.is_openai || !is_optional {
                required.push(name.as_str());
            }
            strict_properties.insert(name.clone(), strict_property);
        }
        strict.insert("properties".into(), strict_properties.into());
        strict.insert("required".into(), required.into());
        strict.insert("additionalProperties".into(), false.into());
        Some(())
    }
}

fn is_required(object_schema: &Json, name: &str) -> bool {
    items(&object_schema["required"]).iter().any(|required| required == name)
}

fn is_nullable(schema: &Json) -> bool {
    match schema.get("enum") {
        Some(literals) => items(literals).contains(&Json::Null),
        None => {
            one_or_many(&schema["type"]).iter().any(|kind| kind == "null")
                || items(&schema["anyOf"]).iter().chain(items(&schema["oneOf"])).any(is_nullable)
        }
    }
}

/// The `type` of a schema that only lists `literals`.
fn infer_type(literals: &[Json]) -> Option<Json> {
    let types = literals.iter().map(|literal| match literal {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) => "number",
        _ => "string",
    });
    let types: Vec<_> = types.collect::<indexmap::IndexSet<_>>().into_iter().collect();
    match types[..] {
        [] => None,
        [only] => Some(only.into()),
        _ => Some(types.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_object(property: Json) -> Json {
        json!({ "type": "object", "properties": { "max_minutes": property }, "required": ["max_minutes"] })
    }

    #[test]
    fn keywords_outside_the_subset_move_into_the_description() {
        let strings = json!({ "type": "string" });
        let uri = json!({ "type": "string", "format": "uri" });
        let bounded = json!({ "type": "integer", "minimum": 1 });
        let nullable = json!({ "type": ["string", "null"] });
        let described_array = json!({ "type": "array", "items": strings, "description": r#"{"uniqueItems":true}"# });
        let typed_enum = json!({ "enum": ["a"], "type": "string" });
        let cases = [
            (
                json!({ "type": "array", "items": strings, "uniqueItems": true }),
                described_array.clone(),
                described_array,
            ),
            (uri.clone(), json!({ "type": "string", "description": r#"{"format":"uri"}"# }), uri),
            (bounded.clone(), bounded, json!({ "type": "integer", "description": r#"{"minimum":1}"# })),
            (json!({ "enum": ["a"] }), typed_enum.clone(), typed_enum),
            (nullable.clone(), nullable.clone(), nullable),
        ];
        for (property, for_openai, for_anthropic) in cases {
            for (subset, expected) in [(SchemaSubset::Openai, for_openai), (SchemaSubset::Anthropic, for_anthropic)] {
                let strict = build_strict_schema(&build_object(property.clone()), subset).unwrap();
                assert_eq!(strict["properties"]["max_minutes"], expected);
                assert_eq!(strict["additionalProperties"], false);
            }
        }
    }

    #[test]
    fn open_structures_are_not_strict() {
        let map = json!({ "type": "object", "additionalProperties": { "type": "string" } });
        for property in [json!({}), json!({ "type": "object" }), json!({ "type": "array" }), map] {
            for subset in [SchemaSubset::Openai, SchemaSubset::Anthropic] {
                assert_eq!(build_strict_schema(&build_object(property.clone()), subset), None, "{property}");
            }
        }
    }

    #[test]
    fn only_placeholder_nulls_are_removed() {
        let properties = json!({ "note": { "type": "string" }, "owner": { "type": ["string", "null"] } });
        let schema = build_object(json!({ "type": "array", "items": { "type": "object", "properties": properties } }));
        let mut value = json!({ "max_minutes": [{ "note": null, "owner": null }] });
        assert!(remove_placeholder_nulls(&mut value, &schema));
        assert_eq!(value, json!({ "max_minutes": [{ "owner": null }] }));
    }
}
