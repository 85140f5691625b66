//! JSON from outside: requests, models and tools.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::number;

pub type Json = serde_json::Value;
pub type JsonMap = serde_json::Map<String, Json>;

/// `serde_json` reads 128 levels. Half is left for the journal's own wrapping, so that whatever
/// was accepted can be read back.
pub const MAX_DEPTH: usize = 64;

/// The most that a template or a script may yield, as [`weigh`] counts.
pub const LARGEST_VALUE: usize = 64 << 20;
/// What each value and key counts for, besides its text.
pub const VALUE_OVERHEAD: usize = 32;

/// One map with the keys of another, which win.
pub fn joined(mut map: Json, more: Json) -> Json {
    if let (Json::Object(map), Json::Object(more)) = (&mut map, more) {
        map.extend(more);
    }
    map
}

/// A map without the keys whose values are null.
pub fn without_nulls(mut map: Json) -> Json {
    map.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
    map
}

/// Empty unless it is a string.
pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A list's items, or else the value alone.
pub fn one_or_many(value: &Json) -> &[Json] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn bytes(value: &(impl serde::Serialize + ?Sized)) -> Vec<u8> {
    serde_json::to_vec(value).expect("it is plain data")
}

/// Roughly the memory that a value takes.
pub fn weigh(value: &Json) -> usize {
    VALUE_OVERHEAD
        + match value {
            Json::String(text) => text.len(),
            Json::Array(items) => items.iter().map(weigh).sum(),
            Json::Object(map) => map.iter().map(|(key, item)| VALUE_OVERHEAD + key.len() + weigh(item)).sum(),
            _ => 0,
        }
}

/// Parses foreign JSON. Half of a surrogate pair, which JavaScript produces when it cuts a string,
/// becomes U+FFFD. A number that would be rounded becomes a string with the same digits.
pub fn parse(bytes: &[u8]) -> Result<Json, serde_json::Error> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = &*number::quote_inexact(bytes);
    let value = serde_json::from_slice(bytes).or_else(|_| serde_json::from_slice(&replace_lone_surrogates(bytes)))?;
    check_depth(&value).map(|()| value).map_err(serde_json::Error::custom)
}

pub fn check_depth(value: &Json) -> Result<(), String> {
    if deeper_than(value, MAX_DEPTH) { Err(format!("nested more than {MAX_DEPTH} levels deep")) } else { Ok(()) }
}

fn replace_lone_surrogates(bytes: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    // Escaped backslashes and whole pairs are matched too, so that the scan steps over them.
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F]\w\w)")
            .expect("a valid pattern")
    });
    ESCAPES.replace_all(bytes, |found: &Captures| match found.get(1) {
        Some(_) => br"\ufffd".to_vec(),
        None => found[0].to_vec(),
    })
}

fn deeper_than(value: &Json, levels: usize) -> bool {
    match value {
        Json::Array(items) => levels == 0 || items.iter().any(|item| deeper_than(item, levels - 1)),
        Json::Object(map) => levels == 0 || map.values().any(|item| deeper_than(item, levels - 1)),
        _ => false,
    }
}

/// What a value is, in the words of an error message.
pub fn describe(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "a boolean",
        Json::Number(_) => "a number",
        Json::String(text) if number::is_inexact(text) => "a number that exceeds 64 bits, which is read as a string",
        Json::String(_) => "a string",
        Json::Array(_) => "a list",
        Json::Object(_) => "a map",
    }
}

/// For a field where `null` is a value, and only a missing key is `None`.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
