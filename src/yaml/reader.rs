//! A serde deserializer over the tree.
//!
//! Derived types stop at their first error. To find all of them, [`read`] records the error, blanks
//! the value that caused it, and reads again.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};

use super::Fault;
use super::tree::{Entry, Kind, Node};
use crate::value::{Json, excerpt, suggest};

const MOST_PASSES: usize = 200;

pub fn read<T: DeserializeOwned>(root: &mut Node, faults: &mut Vec<Fault>) -> Option<T> {
    for _ in 0..MOST_PASSES {
        if matches!(root.kind, Kind::Removed) {
            break;
        }
        let unknown_keys = RefCell::default();
        let result = T::deserialize(Reader { node: root, unknown_keys: &unknown_keys });
        faults.append(&mut unknown_keys.into_inner());
        match result {
            Ok(value) => return Some(value),
            Err(error) => repair(root, error, faults),
        }
    }
    None
}

fn repair(root: &mut Node, error: Error, faults: &mut Vec<Fault>) {
    let node = error.trail.iter().rev().fold(root, |node, &index| match &mut node.kind {
        Kind::List(items) => &mut items[index],
        Kind::Map(entries) => &mut entries[index].value,
        _ => unreachable!("the trail was laid by reading this tree"),
    });
    let span = node.span.clone();
    if matches!(node.kind, Kind::Blank) {
        node.kind = Kind::Removed;
        return;
    }
    if matches!(node.kind, Kind::Null) && error.missing.is_some() {
        node.kind = Kind::Map(Default::default());
    }
    match (&mut node.kind, error.missing) {
        (Kind::Map(entries), Some(key)) if entries.contains_key(key) => *node = Node::new(span, Kind::Removed),
        (Kind::Map(entries), Some(key)) => {
            let blank = || Node::new(span.clone(), Kind::Blank);
            entries.insert(key.into(), Entry { key: blank(), value: blank() });
            faults.push(Fault::new(span, error.message, format!("add `{key}:` here")));
        }
        _ => {
            // The types' own errors put their hint on a second line.
            let (message, hint) = error.message.split_once('\n').unwrap_or((&error.message, "correct this value"));
            faults.push(Fault::new(span.clone(), message, hint));
            *node = Node::new(span, Kind::Blank);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    missing: Option<&'static str>,
    /// Child indices from the faulty value up to the root.
    trail: Vec<usize>,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), missing: None, trail: Vec::new() }
    }

    fn missing_field(key: &'static str) -> Self {
        Self { missing: Some(key), ..Self::custom(format!("`{key}` is missing")) }
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown value `{word}`\n{}", suggest(word, known)))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        let expected = expected.to_string();
        let expected = if expected.contains("nonzero") {
            "a whole number above 0"
        } else if expected.contains("Decimal") {
            "a plain number, such as 0.40"
        } else {
            &expected
        };
        Self::custom(format!("{found} is not allowed here\nwrite {expected}"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    unknown_keys: &'a RefCell<Vec<Fault>>,
}

impl<'a> Reader<'a> {
    fn mismatch(self, expected: &str, hint: &str) -> Error {
        let found = match &self.node.kind {
            Kind::Scalar { text, .. } => format!("`{}`", excerpt(text.lines().next().unwrap_or_default(), 60)),
            Kind::List(_) => "a list".into(),
            Kind::Map(_) => "a map".into(),
            _ => "nothing".into(),
        };
        de::Error::custom(format!("expected {expected}, found {found}\n{hint}"))
    }

    /// Parses the text as written, which also serves a number that came from the environment.
    fn parse<T: std::str::FromStr + Default>(self, expected: &str, hint: &str) -> Result<T, Error> {
        match &self.node.kind {
            Kind::Blank => Ok(T::default()),
            Kind::Scalar { text, .. } => text.parse().map_err(|_| self.mismatch(expected, hint)),
            _ => Err(self.mismatch(expected, hint)),
        }
    }

    fn children(self, known: Option<&'static [&'static str]>) -> Children<'a> {
        Children { parent: self, known, next: 0 }
    }

    fn map<'de, V: Visitor<'de>>(self, known: Option<&'static [&'static str]>, visitor: V) -> Result<V::Value, Error> {
        match self.node.kind {
            Kind::Map(_) | Kind::Null | Kind::Blank => visitor.visit_map(self.children(known)),
            _ => {
                let hint = known.map_or("write `name: value` pairs".into(), |keys| {
                    format!("its keys are {}", crate::value::listed(keys))
                });
                Err(self.mismatch("a map", &hint))
            }
        }
    }
}

macro_rules! read_whole_numbers {
    ($($method:ident)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_u64(self.parse("a whole number", "write digits only, such as 10")?)
        })*
    };
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.kind {
            Kind::Null | Kind::Blank | Kind::Removed => visitor.visit_unit(),
            Kind::Scalar { value: Json::Bool(value), .. } => visitor.visit_bool(*value),
            Kind::Scalar { value: Json::Number(number), .. } => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(whole)) => visitor.visit_i64(whole),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Kind::Scalar { text, .. } => visitor.visit_str(text),
            Kind::List(_) => visitor.visit_seq(self.children(None)),
            Kind::Map(_) => visitor.visit_map(self.children(None)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.parse("text", "write one value, in quotes if it starts with `{` or `[`")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.kind {
            Kind::Scalar { value: Json::Bool(value), .. } => visitor.visit_bool(value),
            _ => visitor.visit_bool(self.parse("a boolean", "write `true` or `false`")?),
        }
    }

    read_whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.parse("a number", "write digits and a point, such as 0.5")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.kind {
            Kind::Null | Kind::Blank => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.kind {
            Kind::List(_) | Kind::Null | Kind::Blank => visitor.visit_seq(self.children(None)),
            _ => Err(self.mismatch("a list", "write [a, b], or one `- item` per line")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.map(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.map(Some(keys), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.node.kind {
            Kind::Blank => visitor.visit_enum(StrDeserializer::new(words[0])),
            Kind::Scalar { text, .. } => visitor.visit_enum(StrDeserializer::new(text)),
            _ => Err(self.mismatch("one word", &suggest("", words))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

/// The items of a list or the entries of a map.
struct Children<'a> {
    parent: Reader<'a>,
    known: Option<&'static [&'static str]>,
    next: usize,
}

impl Children<'_> {
    fn read<'de, S: DeserializeSeed<'de>>(&mut self, node: &Node, seed: S) -> Result<S::Value, Error> {
        let index = self.next;
        self.next += 1;
        seed.deserialize(Reader { node, unknown_keys: self.parent.unknown_keys }).map_err(|mut error| {
            error.trail.push(index);
            error
        })
    }
}

impl<'de> de::SeqAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Kind::List(items) = &self.parent.node.kind else { return Ok(None) };
        while items.get(self.next).is_some_and(|item| matches!(item.kind, Kind::Removed)) {
            self.next += 1;
        }
        items.get(self.next).map(|item| self.read(item, seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Kind::Map(entries) = &self.parent.node.kind else { return Ok(None) };
        while let Some((key, entry)) = entries.get_index(self.next) {
            match self.known {
                Some(known) if !known.contains(&key.as_str()) => {
                    let fault = Fault::new(entry.key.span.clone(), format!("unknown key `{key}`"), suggest(key, known));
                    self.parent.unknown_keys.borrow_mut().push(fault);
                    entry.value.damaged.set(true);
                }
                _ if matches!(entry.value.kind, Kind::Removed) => {}
                _ => return seed.deserialize(StrDeserializer::new(key)).map(Some),
            }
            self.next += 1;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let Kind::Map(entries) = &self.parent.node.kind else { unreachable!("a key was just read from this map") };
        self.read(&entries[self.next].value, seed)
    }
}
