//! Where a run goes after a node.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::template::{Condition, Error, Value};
use crate::value::Name;

/// The target that ends a branch.
pub const END: &str = "end";

/// One node or several.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(with = "Either<Name, Vec<Name>>")]
pub struct Targets(pub Vec<Name>);

/// Cases, of which the first that holds is taken. A plain `next: a` is one case with no condition.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Shape<Vec<Shape<Case>>>")]
#[schemars(with = "Either<Targets, Vec<Case>>", !try_from)]
pub struct Next(pub Vec<Case>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// A bare expression. A case without one always holds.
    pub when: Option<Condition>,
    pub to: Targets,
}

impl Next {
    pub fn targets(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flat_map(|case| &case.to.0)
    }

    pub fn is_conditional(&self) -> bool {
        self.0.iter().any(|case| case.when.is_some())
    }

    /// Whether it may be that no case holds, which ends the branch.
    pub fn can_fall_through(&self) -> bool {
        self.0.iter().all(|case| case.when.is_some())
    }

    /// `context` is built only if some case has a condition.
    pub fn choose(&self, context: impl FnOnce() -> Value) -> Result<Vec<Name>, Error> {
        let context = std::cell::LazyCell::new(context);
        for case in &self.0 {
            if case.when.as_ref().map_or(Ok(true), |when| when.holds(&context))? {
                return Ok(case.to.0.iter().filter(|name| &***name != END).cloned().collect());
            }
        }
        Ok(Vec::new())
    }
}

impl TryFrom<Shape<Vec<Shape<Case>>>> for Next {
    type Error = &'static str;

    fn try_from(shape: Shape<Vec<Shape<Case>>>) -> Result<Self, Self::Error> {
        let (mut names, mut cases) = (Vec::new(), Vec::new());
        let entries = match shape {
            Shape::Nothing => Vec::new(),
            Shape::Name(name) => vec![Shape::Name(name)],
            Shape::Full(entries) => entries,
        };
        for entry in entries {
            match entry {
                Shape::Nothing => {}
                Shape::Name(name) => names.push(name),
                Shape::Full(case) => cases.push(case),
            }
        }
        match (names.is_empty(), cases.is_empty()) {
            (true, _) => Ok(Self(cases)),
            (_, true) => Ok(Self(vec![Case { when: None, to: Targets(names) }])),
            _ => Err("`next` mixes plain names with `{when, to}` cases\nwrite the last resort as `{to: name}`"),
        }
    }
}

impl<'de> Deserialize<'de> for Targets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Shape::deserialize(deserializer)? {
            Shape::Nothing => Vec::new(),
            Shape::Name(name) => vec![name],
            Shape::Full(names) => names,
        }))
    }
}

/// Describes a choice of two forms to an editor.
pub(super) struct Either<A, B>(PhantomData<(A, B)>);

impl<A: JsonSchema, B: JsonSchema> JsonSchema for Either<A, B> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}_or_{}", A::schema_name(), B::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()] })
    }
}

/// A bare name, or the full form. Unlike `untagged`, it keeps the position of a fault inside.
enum Shape<T> {
    Nothing,
    Name(Name),
    Full(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shape<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor(PhantomData))
    }
}

struct ShapeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<T> {
    type Value = Shape<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a node's name, or a list\nwrite `a`, `[a, b]`, or one `- {when: …, to: a}` per line")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Shape::Nothing)
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(Shape::Name(name.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(items)).map(Shape::Full)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(Shape::Full)
    }
}
