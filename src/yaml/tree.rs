//! A YAML document as a tree that remembers where each value stands and how it was written.

use std::fmt;
use std::ops::Range;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, Location, Spanned, UserMessageFormatter};

use super::Fault;
use crate::value::{Json, number};

/// `+1` is a number, but `+4915112345678` would lose its sign as one.
const MIN_PHONE_NUMBER_DIGITS: usize = 7;

pub struct Node {
    pub span: Range<usize>,
    pub kind: Kind,
    /// Something at this node, such as an unknown key, has been reported and left out.
    pub damaged: std::cell::Cell<bool>,
}

pub struct Entry {
    pub key: Node,
    pub value: Node,
}

pub enum Kind {
    Null,
    /// `text` is what stands in the file, so that `1.10` stays `1.10` where text is expected.
    Scalar {
        text: String,
        value: Json,
    },
    List(Vec<Node>),
    Map(IndexMap<String, Entry>),
    /// Stands in for a faulty value, and reads as the emptiest value of any type.
    Blank,
    /// A faulty value for which no blank would do. Readers skip it.
    Removed,
}

impl Node {
    pub fn new(span: Range<usize>, kind: Kind) -> Self {
        Self { span, damaged: matches!(kind, Kind::Blank | Kind::Removed).into(), kind }
    }

    pub fn find(&self, wanted: &dyn Fn(&Node) -> bool) -> Option<&Node> {
        match &self.kind {
            _ if wanted(self) => Some(self),
            Kind::List(items) => items.iter().find_map(|item| item.find(wanted)),
            Kind::Map(entries) => entries.values().find_map(|entry| entry.value.find(wanted)),
            _ => None,
        }
    }
}

pub fn parse(text: &str, faults: &mut Vec<Fault>) -> Node {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        reject_unsupported_tags: true,
        with_snippet: false,
        // Repeats are reported below, all of them, instead of ending the parse at the first.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        budget: serde_saphyr::budget! { max_events: 500_000, max_depth: 32 },
    };
    match serde_saphyr::from_str_with_options::<Spanned<Raw>>(text, options) {
        Ok(raw) => build(raw, text, faults),
        Err(error) => {
            faults.push(syntax_fault(&error, text));
            Node::new(0..0, Kind::Removed)
        }
    }
}

fn syntax_fault(error: &serde_saphyr::Error, text: &str) -> Fault {
    let start = error.location().map_or(0, |location| span_of(location, text).start);
    let line = text[text[..start].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
    let message = error.render_with_formatter(&UserMessageFormatter);
    let hint = if error.budget_breach().is_some() {
        "a file may hold 500,000 values, nested 32 deep, after its aliases are expanded"
    } else if message.contains("tabs disallowed") {
        "indent with spaces, not tabs"
    } else if line.contains("{{") {
        r#"put quotes around a template: "{{ … }}""#
    } else if line.contains("${") {
        r#"inside { } and [ ], put quotes around a variable: "${NAME}""#
    } else if text.contains('\u{a0}') {
        "the file holds a no-break space (U+00A0), which YAML does not take for a space"
    } else if text.trim_start().starts_with("```") {
        "remove the ``` lines around the YAML"
    } else if line.matches(": ").count() > 1 && !line.contains('{') {
        "put quotes around text that holds `: `"
    } else if line.contains('\t') {
        "indent with spaces, not tabs"
    } else {
        "check the indentation, quotes and brackets here and just above"
    };
    let cause = message.split(" at line ").next().unwrap_or(&message);
    Fault::new(start..start, format!("this is not valid YAML: {cause}"), hint)
}

fn span_of(location: Location, text: &str) -> Range<usize> {
    let span = location.span();
    let byte_at = |chars: u64| text.char_indices().nth(chars as usize).map_or(text.len(), |(at, _)| at);
    let start = span.byte_offset().map_or_else(|| byte_at(span.offset()), |at| at as usize);
    text.floor_char_boundary(start)..text.floor_char_boundary(start + span.byte_len().unwrap_or(0) as usize)
}

fn build(raw: Spanned<Raw>, source: &str, faults: &mut Vec<Fault>) -> Node {
    let span = span_of(raw.defined, source);
    let mut damaged = false;
    let kind = match raw.value {
        Raw::Scalar(Json::Null) => Kind::Null,
        Raw::Scalar(value) => {
            let text = value.as_str().unwrap_or(&source[span.clone()]).to_owned();
            let is_rounded = value.is_f64() && !number::is_exact(&text);
            let is_phone_number = value.is_u64() && text.starts_with('+') && text.len() > MIN_PHONE_NUMBER_DIGITS;
            let value = if is_rounded || is_phone_number { text.as_str().into() } else { value };
            Kind::Scalar { text, value }
        }
        Raw::LongInteger => {
            let text = &source[span.clone()];
            Kind::Scalar { text: text.into(), value: text.into() }
        }
        Raw::List(items) => Kind::List(items.into_iter().map(|item| build(item, source, faults)).collect()),
        Raw::Map(pairs) => {
            let mut entries = IndexMap::new();
            for (key, value) in pairs {
                let key_span = span_of(key.defined, source);
                let mut value = build(value, source, faults);
                if !matches!(value.kind, Kind::Scalar { .. }) {
                    // The parser marks only the opening of a list or map, which says little.
                    value.span = key_span.clone();
                }
                if entries.contains_key(&key.value) {
                    let message = format!("`{}` appears twice in this map", key.value);
                    faults.push(Fault::new(key_span, message, "remove or rename one of them"));
                    damaged = true;
                } else {
                    entries.insert(key.value, Entry { key: Node::new(key_span, Kind::Null), value });
                }
            }
            Kind::Map(entries)
        }
    };
    Node { span, kind, damaged: damaged.into() }
}

enum Raw {
    Scalar(Json),
    /// Exceeds 64 bits, so it is kept as written.
    LongInteger,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_i128<E>(self, _: i128) -> Result<Raw, E> {
        Ok(Raw::LongInteger)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Raw, E> {
        Ok(Raw::LongInteger)
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Json::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}
