use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::value::{Json, Schema, suggest};

/// Each field's type, that type and `[]` for a list, or a list of the words that it may be.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "IndexMap<String, Json>", into = "IndexMap<String, Json>")]
pub struct OutputFields {
    written: IndexMap<String, Json>,
    pub schema: Schema,
}

impl TryFrom<IndexMap<String, Json>> for OutputFields {
    type Error = String;

    fn try_from(written: IndexMap<String, Json>) -> Result<Self, String> {
        let properties =
            written.iter().map(|(name, kind)| Ok((name, property(name, kind)?))).collect::<Result<_, String>>()?;
        Ok(Self { schema: Schema::of_object(properties, json!(written.keys().collect::<Vec<_>>())), written })
    }
}

fn property(name: &str, kind: &Json) -> Result<Json, String> {
    const TYPES: [&str; 4] = ["string", "number", "integer", "boolean"];
    match kind {
        Json::String(kind) if let Some(item) = kind.strip_suffix("[]") => {
            Ok(json!({ "type": "array", "items": property(name, &item.into())? }))
        }
        Json::String(kind) if TYPES.contains(&kind.as_str()) => Ok(json!({ "type": kind })),
        Json::String(kind) => Err(format!("`{name}` has the unknown type `{kind}`\n{}", suggest(kind, TYPES))),
        Json::Array(words) if !words.is_empty() && words.iter().all(Json::is_string) => {
            Ok(json!({ "type": "string", "enum": words }))
        }
        _ => Err(format!(
            "`{name}` is neither a type nor a list of words\nfor more than that, write a JSON Schema under `output`"
        )),
    }
}

impl From<OutputFields> for IndexMap<String, Json> {
    fn from(fields: OutputFields) -> Self {
        fields.written
    }
}
