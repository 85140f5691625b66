//! Heddle's settings of Jinja: values print as JSON does, and there are filters for conversations.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Rest;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::convert::{defined, print};
use super::{attribute, ordering, strict};
use crate::value::json::{LARGEST_VALUE, VALUE_OVERHEAD};

/// The dialect, under one set of limits.
pub struct Allowance {
    /// About one for each operation, or for 64 bytes of text.
    pub fuel: u64,
    /// The size of the result.
    pub bytes: usize,
    pub text: Environment<'static>,
    pub url: Environment<'static>,
}

pub static QUICK: LazyLock<Allowance> = LazyLock::new(|| Allowance::new(30_000, 512 << 10));
pub static FULL: LazyLock<Allowance> = LazyLock::new(|| Allowance::new(5_000_000, LARGEST_VALUE));

impl Allowance {
    fn new(fuel: u64, bytes: usize) -> Self {
        let mut text = Environment::new();
        text.set_debug(false);
        text.set_fuel(Some(fuel));
        text.set_recursion_limit(100);
        text.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        text.set_auto_escape_callback(|_| AutoEscape::None);
        text.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the default delimiters"));
        text.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        text.set_formatter(|out, _, value| Ok(out.write_str(&print(value)?)?));
        text.add_global("null", ());
        text.add_function(ordering::FUNCTION, ordering::ordered);
        for (operator, aliases) in [("<", "lt lessthan"), ("<=", "le"), (">", "gt greaterthan"), (">=", "ge")] {
            for name in aliases.split(' ').chain([operator]) {
                text.add_test(name, move |left: Value, right: Value| {
                    ordering::ordered(left, Rest(vec![operator.into(), right]))
                });
            }
        }
        attribute::add_checked_filters(&mut text);
        text.add_filter(strict::FILTER, strict::require_key);
        text.add_filter("default", default);
        text.add_filter("join", join);
        text.add_filter("tojson", super::tojson::serialize_to_json);
        text.add_filter("string", |value: Value| print(&value));
        text.add_filter("newest", newest);
        text.add_filter("involving", involving);
        text.add_filter("transcript", transcript);
        let mut url = text.clone();
        url.set_formatter(|out, _, value| write!(out, "{}", percent_encode(&print(value)?)).map_err(Into::into));
        Self { fuel, bytes, text, url }
    }
}

pub fn percent_encode(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// Fields are null until written, so null takes the default too.
fn default(value: Value, fallback: Option<Value>, when_falsy: Option<bool>) -> Value {
    let absent = value.is_undefined() || value.is_none() || (when_falsy == Some(true) && !value.is_true());
    if absent { fallback.unwrap_or(Value::from(())) } else { value }
}

fn join(items: Value, separator: Option<&str>) -> Result<String, Error> {
    let mut joined = String::new();
    for (index, item) in defined(items)?.try_iter()?.enumerate() {
        joined.extend([if index == 0 { "" } else { separator.unwrap_or_default() }, &print(&item)?]);
        if joined.len() + index * VALUE_OVERHEAD > LARGEST_VALUE {
            return Err(ErrorKind::OutOfFuel.into());
        }
    }
    Ok(joined)
}

/// The last items of a list. Unlike a slice, it does not walk past the others.
fn newest(items: Value, count: usize) -> Result<Vec<Value>, Error> {
    let mut newest: Vec<_> = defined(items)?.reverse()?.try_iter()?.take(count).collect();
    newest.reverse();
    Ok(newest)
}

/// The messages from or to one role.
fn involving(messages: Value, role: &str) -> Result<Vec<Value>, Error> {
    let names_role = |message: &Value| {
        ["name", "to"].iter().any(|key| message.get_attr(key).is_ok_and(|name| name.as_str() == Some(role)))
    };
    Ok(defined(messages)?.try_iter()?.filter(names_role).collect())
}

/// Messages as `sender: text` paragraphs, for a prompt that is about a conversation.
fn transcript(messages: Value) -> Result<String, Error> {
    let mut paragraphs = Vec::new();
    for message in defined(messages)?.try_iter()? {
        let part = |key| message.get_attr(key).ok().filter(Value::is_true);
        if let Some((sender, content)) = part("name").or_else(|| part("role")).zip(part("content")) {
            paragraphs.push(format!("{sender}{}: {content}", part("to").map_or_default(|to| format!(" to {to}"))));
        }
    }
    Ok(paragraphs.join("\n\n"))
}
