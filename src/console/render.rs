//! The templates and their filters. Every value is escaped; no template marks one safe.

use std::borrow::Cow;
use std::io::Cursor;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use serde::Serialize;

use crate::template::{from_json, percent_encode, to_json};
use crate::value::invisible::replace_invisible;
use crate::value::json::{self, without_nulls};
use crate::value::{Json, excerpt};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/console/templates");

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    for file in FILES.files() {
        let (name, text) = file.path().to_str().zip(file.contents_utf8()).expect("the templates are UTF-8");
        templates.add_template(name, text).expect("the templates are valid");
    }
    templates.set_undefined_behavior(UndefinedBehavior::Chainable);
    templates.set_formatter(
        |out, state, value| if value.is_none() { Ok(()) } else { minijinja::escape_formatter(out, state, value) },
    );
    templates.add_filter("url", |text: String| percent_encode(&text).to_string());
    templates.add_filter("json", |value: Value| to_json(&value).to_string());
    templates.add_filter("structure", |text: Value| {
        from_json(
            &json::parse(text.as_str().unwrap_or_default().as_bytes()).ok().filter(Json::is_object).unwrap_or_default(),
        )
    });
    templates.add_filter("without_nulls", |map: Value| from_json(&without_nulls(to_json(&map))));
    templates.add_filter("plain", plain);
    templates.add_filter("exact", format_exact);
    templates.add_filter("usd", usd);
    templates.add_filter("duration", duration);
    templates.add_filter("grouped", grouped);
    templates
});

/// Unlike `json!`, this shares the values of a state instead of copying them.
pub fn shared(content: impl Serialize) -> Value {
    Serde(content).into()
}

pub fn render(template: &str, context: impl Serialize) -> String {
    let page = TEMPLATES.get_template(template).and_then(|template| template.render(shared(context)));
    page.unwrap_or_else(|error| {
        tracing::error!(template, %error, "a page could not be rendered");
        "This page could not be rendered; the server's log says why.".into()
    })
}

/// Text as it is, and anything else as JSON. Characters that would hide or reorder their neighbours
/// are spelt out, so that what an operator reads is what is there.
fn plain(value: Value, max_chars: Option<usize>) -> String {
    let text = value.as_str().map_or_else(|| pretty(&value, max_chars).into(), Cow::from);
    escape_invisible(&excerpt(&text, max_chars.unwrap_or(usize::MAX)))
}

/// A page displays line breaks and tabs, so those stay.
pub fn escape_invisible(text: &str) -> String {
    replace_invisible(text, |output, character| match character {
        '\n' | '\r' | '\t' => output.push(character),
        _ => output.extend(character.escape_unicode()),
    })
}

/// As `plain`, but quotes a line that is empty or has whitespace at either end, which would not be seen.
fn format_exact(value: Value, max_chars: Option<usize>) -> String {
    let is_ambiguous = |text: &&str| text.is_empty() || (text.trim() != *text && !text.trim().contains('\n'));
    let quoted = value.as_str().filter(is_ambiguous).map(|text| Value::from(Json::from(text).to_string()));
    plain(quoted.unwrap_or(value), max_chars)
}

/// Indented JSON, given up some way past `max_chars`.
fn pretty(value: &Value, max_chars: Option<usize>) -> String {
    let Some(max_chars) = max_chars else { return serde_json::to_string_pretty(value).unwrap_or_default() };
    let mut room = Cursor::new(vec![0; (max_chars + 1) * char::MAX.len_utf8()].into_boxed_slice());
    // It fails when the room is full.
    let _ = serde_json::to_writer_pretty(&mut room, value);
    String::from_utf8_lossy(&room.get_ref()[..room.position() as usize]).into()
}

/// To the cent, or to three significant digits if that is finer.
fn usd(amount: Value) -> String {
    let Some(amount) = amount.to_string().parse::<f64>().ok() else { return "unknown".into() };
    let places = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 9.0) } else { 2.0 };
    let text = format!("{amount:.*}", places as usize);
    let (whole, fraction) = text.split_once('.').unwrap_or_default();
    format!("${}.{:0<2}", grouped(whole.into()), fraction.trim_end_matches('0'))
}

fn duration(ms: Option<u64>) -> String {
    match ms {
        None => String::new(),
        Some(ms @ ..1000) => format!("{ms} ms"),
        Some(ms @ ..60_000) => format!("{:.1} s", ms as f64 / 1e3),
        Some(ms) => crate::value::Period::seconds(ms / 1000).to_string(),
    }
}

/// `1,234,567`.
fn grouped(digits: String) -> String {
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}
