mod correct;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{Json, closest, excerpt};

/// A JSON Schema, compiled once.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(with = "Json", inline, !try_from)]
pub struct Schema(Arc<(Json, jsonschema::Validator)>);

impl Schema {
    /// A closed object. `properties` must be valid schemas.
    pub fn of_object(properties: Json, required: Json) -> Self {
        let schema = serde_json::json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        // Only a property that refers to its own root can fail here. Its field still checks the value.
        schema.try_into().or_else(|_| serde_json::json!({ "type": "object" }).try_into()).expect("a valid schema")
    }

    pub fn json(&self) -> &Json {
        &self.0.0
    }

    /// What is valid here but cannot be meant, with a hint.
    pub fn oddity(&self) -> Option<(String, String)> {
        oddity(self.json())
    }

    /// The error says where the value breaks the schema, and how.
    pub fn validate(&self, value: &Json) -> Result<(), String> {
        self.check(value, |error| error.to_string())
    }

    /// The same, without quoting the value.
    pub fn validate_discreetly(&self, value: &Json) -> Result<(), String> {
        self.check(value, |error| error.masked().to_string())
    }

    fn check(&self, value: &Json, describe: fn(&jsonschema::ValidationError) -> String) -> Result<(), String> {
        const MOST_REPORTED: usize = 5;
        let validator = &self.0.1;
        if validator.is_valid(value) {
            return Ok(());
        }
        let faults: Vec<_> =
            validator.iter_errors(value).take(MOST_REPORTED).map(|error| located(&error, &describe(&error))).collect();
        Err(faults.join("; "))
    }
}

fn located(error: &jsonschema::ValidationError, message: &str) -> String {
    let message = excerpt(message, 300);
    match error.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{}`: {message}", path.replace('/', ".")),
        None => message,
    }
}

/// A schema ignores keys that it does not know, so a misspelt `required` would check nothing.
fn oddity(schema: &Json) -> Option<(String, String)> {
    const KEYWORDS: &str = "type properties required additionalProperties patternProperties items prefixItems enum const \
        description title default examples format pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
        minLength maxLength minItems maxItems uniqueItems minProperties maxProperties contains minContains maxContains \
        propertyNames dependentRequired unevaluatedProperties unevaluatedItems anyOf oneOf allOf not if then else example";
    let keywords = || KEYWORDS.split_whitespace();
    let unknown = schema.as_object()?.keys().filter(|key| !keywords().any(|keyword| keyword == *key));
    if let Some((key, meant)) = { unknown }.find_map(|key| Some((key, closest(key, keywords())?))) {
        return Some((format!("`{key}` is not a keyword of JSON Schema"), format!("did you mean `{meant}`?")));
    }
    let choices = schema["enum"].as_array().into_iter().flatten();
    if let Some(choice) = { choices }.find(|choice| schema["type"] == "string" && !choice.is_string()) {
        return Some((
            format!("the `enum` of a string lists {choice}, which is not a string"),
            "put it in quotes".into(),
        ));
    }
    schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|properties| properties.values())
        .chain([&schema["items"]])
        .find_map(oddity)
}

impl TryFrom<Json> for Schema {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        match jsonschema::validator_for(&json) {
            Ok(validator) => Ok(Self(Arc::new((json, validator)))),
            Err(error) if error.instance_path().as_str().ends_with("/type") => {
                let types = ["string", "number", "integer", "boolean", "array", "object", "null"];
                Err(format!(
                    "{} is not a type of JSON Schema\n{}",
                    error.instance(),
                    super::suggest(error.instance().as_str().unwrap_or_default(), types)
                ))
            }
            Err(error) => Err(format!("this is not a valid JSON Schema\n{}", located(&error, &error.to_string()))),
        }
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}
