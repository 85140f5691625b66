//! Corrects a model's value where its schema leaves one possible reading.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;

use super::Schema;
use crate::value::{Json, lenient};

/// Each pass can uncover another level of stringified values.
const MAX_PASSES: usize = 4;
/// From 2^53 on, a float stands for several integers.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;

impl Schema {
    /// Returns a value that fits, or `None` if no correction yields one.
    ///
    /// Where the schema rejects a string, the string is decoded as JSON. Where it rejects a null property, the
    /// property is removed. Where it requires an integer, `7.0` becomes `7`. Everything else stays as it is.
    pub fn correct(&self, mut value: Json) -> Option<Json> {
        for _ in 0..=MAX_PASSES {
            if self.0.1.is_valid(&value) {
                self.convert_integral_floats(&mut value);
                return Some(value);
            }
            let mut is_changed = false;
            for pointer in self.find_mismatches(&value) {
                is_changed |= correct_at(&mut value, &pointer).is_some();
            }
            if !is_changed {
                break;
            }
        }
        None
    }

    /// JSON Schema counts `7.0` as an integer, but URLs and typed servers do not. The validator reports where
    /// integers are required if it is given fractions there, which also covers `$ref` and `anyOf`.
    fn convert_integral_floats(&self, value: &mut Json) {
        let mut probe = value.clone();
        if replace_integral_floats(&mut probe) == 0 {
            return;
        }
        for pointer in self.find_mismatches(&probe) {
            if let Some(number) = value.pointer_mut(&pointer)
                && let Some(integer) = to_exact_integer(number)
            {
                *number = integer.into();
            }
        }
    }

    /// The JSON pointers of the values whose type the schema rejects.
    fn find_mismatches(&self, value: &Json) -> Vec<String> {
        let mut pointers: Vec<_> = self.0.1.iter_errors(value).flat_map(|error| list_mismatches(&error)).collect();
        pointers.sort();
        pointers.dedup();
        pointers
    }
}

fn list_mismatches(error: &ValidationError) -> Vec<String> {
    let pointer = error.instance_path().as_str();
    match error.kind() {
        ValidationErrorKind::Type { .. } | ValidationErrorKind::Enum { .. } | ValidationErrorKind::Constant { .. } => {
            vec![pointer.into()]
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let branches = context.iter().map(|errors| errors.iter().flat_map(list_mismatches).collect::<Vec<_>>());
            let mut same_type = branches.filter(|mismatches| mismatches.iter().all(|mismatch| mismatch != pointer));
            match (same_type.next(), same_type.next()) {
                (None, _) => vec![pointer.into()],
                (Some(mismatches), None) => mismatches,
                // Each branch may need a different correction.
                (Some(_), Some(_)) => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

fn correct_at(root: &mut Json, pointer: &str) -> Option<()> {
    match root.pointer(pointer)? {
        Json::String(text) => {
            let decoded = lenient::parse(text).ok().filter(|decoded| !decoded.is_string())?;
            *root.pointer_mut(pointer)? = decoded;
        }
        Json::Null => {
            let (parent, key) = pointer.rsplit_once('/')?;
            root.pointer_mut(parent)?.as_object_mut()?.shift_remove(&key.replace("~1", "/").replace("~0", "~"));
        }
        _ => return None,
    }
    Some(())
}

/// Replaces each with a fraction, and returns their count.
fn replace_integral_floats(value: &mut Json) -> usize {
    match value {
        Json::Array(items) => items.iter_mut().map(replace_integral_floats).sum(),
        Json::Object(properties) => properties.values_mut().map(replace_integral_floats).sum(),
        _ if to_exact_integer(value).is_some() => {
            *value = 0.5.into();
            1
        }
        _ => 0,
    }
}

fn to_exact_integer(value: &Json) -> Option<i64> {
    let float = value.as_f64().filter(|_| value.is_f64())?;
    (float.fract() == 0.0 && float.abs() <= MAX_EXACT_INTEGER).then_some(float as i64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Corrects `value` as the optional property `a`.
    fn correct_property(property: Json, value: Json) -> Option<Json> {
        let definitions = json!({ "item": { "type": "object", "properties": { "id": { "type": "integer" } } } });
        let schema = json!({ "type": "object", "properties": { "a": property }, "$defs": definitions });
        Schema::try_from(schema).unwrap().correct(json!({ "a": value }))
    }

    #[test]
    fn values_with_one_reading_are_corrected() {
        let optional_item = json!({ "anyOf": [{ "$ref": "#/$defs/item" }, { "type": "null" }] });
        let cases = [
            (json!({ "type": "integer" }), json!(4711.0), json!(4711)),
            (json!({ "type": "integer" }), json!("4711.0"), json!(4711)),
            (json!({ "type": "number" }), json!("2.5"), json!(2.5)),
            (json!({ "type": "boolean" }), json!("false"), json!(false)),
            (json!({ "enum": [1, 2] }), json!("2"), json!(2)),
            (json!({ "type": "array", "items": { "type": "integer" } }), json!(r#"["1", 2.0]"#), json!([1, 2])),
            (optional_item.clone(), json!(r#"{"id": "7"}"#), json!({ "id": 7 })),
            (optional_item.clone(), json!({ "id": 7.0 }), json!({ "id": 7 })),
            (optional_item, json!({ "id": null }), json!({})),
        ];
        for (property, value, expected) in cases {
            assert_eq!(correct_property(property, value), Some(json!({ "a": expected })));
        }
        assert_eq!(correct_property(json!({ "type": "string" }), Json::Null), Some(json!({})));
    }

    #[test]
    fn values_that_fit_are_unchanged() {
        let cases = [
            (json!({ "type": "string" }), json!("[1]")),
            (json!({ "type": ["string", "array"] }), json!("[1]")),
            (json!({ "type": ["string", "null"] }), Json::Null),
            (json!({ "type": "number" }), json!(7.0)),
            (json!({ "anyOf": [{ "type": "number", "minimum": 1 }, { "type": "null" }] }), json!(7.0)),
            (json!({ "type": "integer" }), json!(1e21)),
            (json!({}), json!("true")),
        ];
        for (property, value) in cases {
            assert_eq!(correct_property(property, value.clone()), Some(json!({ "a": value })));
        }
    }

    #[test]
    fn values_without_one_reading_are_not_corrected() {
        let build_branch = |kind| json!({ "type": "object", "properties": { "id": { "type": kind } } });
        let cases = [
            (json!({ "type": "integer" }), json!("007")),
            (json!({ "type": "integer" }), json!("4.5")),
            (json!({ "type": "number" }), json!("1,000")),
            (json!({ "type": "boolean" }), json!("yes")),
            (json!({ "type": "boolean" }), json!("1")),
            (json!({ "type": "array" }), json!("a, b")),
            (json!({ "type": "array", "items": { "type": "string" } }), json!(["a", null])),
            (
                json!({ "type": "object", "properties": { "id": { "type": "string" } }, "required": ["id"] }),
                json!({ "id": null }),
            ),
            (json!({ "anyOf": [build_branch("integer"), build_branch("array")] }), json!({ "id": "7" })),
        ];
        for (property, value) in cases {
            assert_eq!(correct_property(property, value.clone()), None, "{value}");
        }
    }
}
