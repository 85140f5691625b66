//! Forms from a JSON Schema, and back to the value that was typed. The schema's own checks stay with
//! whoever takes the value.

use serde_json::json;

use super::render::escape_invisible;
use super::visit::Fields;
use crate::api::Problem;
use crate::api::extract::Body;
use crate::service::Error;
use crate::value::invisible::escape_invisible_in_json;
use crate::value::json::items;
use crate::value::{Json, JsonMap, json};

/// In a schema: the field is a conversation, and what is typed is a user's turn.
pub const MESSAGE: &str = "x-message";

/// A control for each property, or one for the whole value. `base` is the value being edited, if any.
/// A control's name is `part.KIND.PROPERTY` or `whole.KIND.`, so that reading it needs no schema.
pub fn controls(schema: &Json, base: &Json) -> Vec<Json> {
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for (name, _) in base.as_object().into_iter().flatten() {
        properties.entry(name).or_insert(json!({}));
    }
    if properties.is_empty() && schema["additionalProperties"] != false {
        return vec![control("whole", "", schema, Some(base).filter(|base| !base.is_null()), base.is_null())];
    }
    let parts = properties.iter().map(|(name, property)| {
        // A default is offered only for a new value: it would otherwise count as an edit.
        let value = if base.is_null() { property.get("default") } else { base.get(name) };
        control("part", name, property, value, is_required(schema, name) && base.is_null())
    });
    parts.collect()
}

fn is_required(schema: &Json, property: &str) -> bool {
    items(&schema["required"]).iter().any(|name| name == property)
}

fn control(scope: &str, name: &str, schema: &Json, value: Option<&Json>, is_required: bool) -> Json {
    let mut choices =
        schema["enum"].as_array().cloned().or((schema["type"] == "boolean").then(|| vec![true.into(), false.into()]));
    // The present value is always a choice, or a list that nobody has opened would drop it.
    if let Some((choices, value)) = choices.as_mut().zip(value).filter(|(choices, value)| !choices.contains(value)) {
        choices.push(value.clone());
    }
    let is_plain = choices.iter().flatten().all(|choice| choice.as_str().is_some_and(|text| !text.trim().is_empty()));
    let kind = match value {
        _ if choices.is_some() => "json",
        // A text area would hide invisible characters, which JSON can escape.
        Some(Json::String(text)) if escape_invisible(text) == *text => "text",
        Some(_) => "json",
        None if schema[MESSAGE] == true => "message",
        None if schema["type"] == "string" => "text",
        None if schema["type"].is_string() => "json",
        None => "any",
    };
    let option = |choice: &Json| {
        let label = choice.as_bool().map_or_else(
            || shown(if is_plain { "text" } else { "json" }, choice),
            |yes| if yes { "Yes" } else { "No" }.into(),
        );
        json!({ "value": shown(kind, choice), "label": label })
    };
    json!({
        "name": format!("{scope}.{kind}.{name}"),
        "label": schema["title"].as_str().unwrap_or(if name.is_empty() { "Value" } else { name }),
        "help": schema["description"],
        "is_number": schema["type"] == "number" || schema["type"] == "integer" || value.is_some_and(Json::is_number),
        "is_code": kind == "json",
        "is_single_line": kind == "text" && !value.and_then(Json::as_str).is_some_and(|text| text.contains('\n')),
        "is_required": is_required,
        "text": value.map(|value| shown(kind, value)),
        "options": choices.map(|choices| choices.iter().map(option).collect::<Json>()),
    })
}

fn shown(kind: &str, value: &Json) -> String {
    value
        .as_str()
        .filter(|_| kind != "json")
        .map_or_else(|| escape_invisible_in_json(&format!("{value:#}")), Into::into)
}

/// The value that a form's controls hold. A blank control is left out.
pub fn value(fields: &Fields) -> Result<Option<Json>, Error> {
    apply_edits(fields, &Json::Null, None)
}

/// `base` with the changes that a form's controls hold. What was not changed stays exactly as it is. A control that was
/// cleared is left out, unless `schema` requires its text.
pub fn apply_edits(fields: &Fields, schema: &Json, base: Option<&Json>) -> Result<Option<Json>, Error> {
    let mut parts = base.and_then(Json::as_object).cloned();
    for (name, text) in &fields.0 {
        match name.splitn(3, '.').collect::<Vec<_>>()[..] {
            ["whole", kind, _] => return read(kind, "value", text, base),
            ["part", kind, name] => {
                let parts: &mut JsonMap = parts.get_or_insert_default();
                match read(kind, name, text, parts.get(name))? {
                    Some(value) => parts.insert(name.into(), value),
                    None if kind == "text" && is_required(schema, name) => parts.insert(name.into(), "".into()),
                    None => parts.shift_remove(name),
                };
            }
            _ => {}
        }
    }
    Ok(parts.map(Json::Object))
}

fn read(kind: &str, name: &str, text: &str, before: Option<&Json>) -> Result<Option<Json>, Error> {
    let as_a_browser_has_it = |text: String| text.replace("\r\n", "\n").replace('\r', "\n");
    // A line break at the end cannot be seen in a text area, so it is kept only if the value had one.
    let had_final_newline = before.and_then(Json::as_str).is_some_and(|before| before.ends_with('\n'));
    Ok(match kind {
        _ if before.is_some_and(|before| as_a_browser_has_it(shown(kind, before)) == text) => before.cloned(),
        _ if text.trim().is_empty() => None,
        "text" if had_final_newline => Some(text.into()),
        "text" => Some(text.trim_end_matches('\n').into()),
        "message" => Some(json!([{ "role": "user", "content": text }])),
        "any" if !text.trim_start().starts_with(['{', '[']) => {
            Some(json::parse(text.as_bytes()).unwrap_or_else(|_| text.into()))
        }
        _ => Some(parse(name, text)?),
    })
}

pub fn parse(name: &str, text: &str) -> Result<Json, Error> {
    json::parse(text.as_bytes())
        .map_err(|error| Error::invalid("invalid_request", name, format!("`{name}` is not valid JSON: {error}")))
}

/// One of the service's requests, put together from a form.
pub fn request<T: serde::de::DeserializeOwned>(document: Json) -> Result<T, Problem> {
    Body::of(document).map(|body| body.0)
}
