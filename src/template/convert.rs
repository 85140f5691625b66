//! Between the template engine's values and JSON.

use std::sync::LazyLock;

use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};

use crate::value::Json;
use crate::value::json::{LARGEST_VALUE, MAX_DEPTH, VALUE_OVERHEAD};

pub fn from_json(json: &Json) -> Value {
    Value::from(Serde(json))
}

/// For a value that came from JSON.
pub fn to_json(value: &Value) -> Json {
    serde_json::to_value(value).unwrap_or_default()
}

pub fn as_text(json: Json) -> String {
    match json {
        Json::Null => String::new(),
        Json::String(text) => text,
        other => other.to_string(),
    }
}

pub fn print(value: &Value) -> Result<String, Error> {
    within(value, LARGEST_VALUE).map(as_text)
}

pub fn defined(value: Value) -> Result<Value, Error> {
    // An `if` without an `else` is undefined too, but on purpose. Only printing tells them apart.
    static PROBE: LazyLock<Environment<'static>> = LazyLock::new(|| {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment
    });
    if value.is_undefined() {
        return PROBE.render_str("{{ value }}", minijinja::context! { value }).map(|_| Value::from(()));
    }
    Ok(value)
}

/// Unlike plain serialisation, refuses an undefined value instead of turning it into null, and stops
/// at a size: values share their parts, so a small one can stand for an enormous document.
pub fn within(value: &Value, mut bytes: usize) -> Result<Json, Error> {
    convert(value, MAX_DEPTH, &mut bytes)
}

fn convert(value: &Value, levels: usize, bytes: &mut usize) -> Result<Json, Error> {
    *bytes = bytes.checked_sub(VALUE_OVERHEAD + value.as_str().map_or(0, str::len)).ok_or(ErrorKind::OutOfFuel)?;
    let invalid = |detail: String| Error::new(ErrorKind::InvalidOperation, detail);
    let below = || {
        levels
            .checked_sub(1)
            .ok_or_else(|| invalid(format!("the value is nested past the limit of {MAX_DEPTH} levels")))
    };
    match value.kind() {
        ValueKind::Undefined => defined(value.clone()).map(|_| Json::Null),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(|item| convert(&item, below()?, bytes)).collect(),
        ValueKind::Map => {
            let entry =
                |key| Ok((as_text(convert(&key, below()?, bytes)?), convert(&value.get_item(&key)?, below()?, bytes)?));
            value.try_iter()?.map(entry).collect()
        }
        _ => match serde_json::to_value(value) {
            Ok(Json::Null) if value.is_number() => Err(invalid(format!("{value} is not a finite number"))),
            other => other.map_err(|error| invalid(error.to_string())),
        },
    }
}
