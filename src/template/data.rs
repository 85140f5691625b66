use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::{Error, Template, Value};
use crate::value::Json;

/// A JSON value in which any string may be a template. The structure is built around the rendered
/// values, so no value can break out of its place.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(with = "Json", inline, description = "")]
pub enum Data {
    Plain(Json),
    Template(Template),
    List(Vec<Data>),
    Map(IndexMap<String, Data>),
}

impl Data {
    pub fn value(&self, context: &Value) -> Result<Json, Error> {
        match self {
            Self::Plain(json) => Ok(json.clone()),
            Self::Template(template) => template.value(context),
            Self::List(items) => items.iter().map(|item| item.value(context)).collect(),
            Self::Map(entries) => entries.iter().map(|(key, item)| Ok((key.clone(), item.value(context)?))).collect(),
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Template(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(entries) => entries.values().flat_map(Self::templates).collect(),
        }
    }

    /// The value, if it is the same in every run.
    pub fn constant(&self) -> Option<Json> {
        let is_constant = self.templates().iter().all(|template| template.as_literal().is_some());
        is_constant.then(|| self.value(&Value::UNDEFINED).ok()).flatten()
    }
}

// Written out because `untagged` would hide which string holds a faulty template.
impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

macro_rules! visit_plain {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Data, E> {
            Ok(Data::Plain(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    visit_plain!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Plain(Json::Null))
    }

    fn visit_str<E: de::Error>(self, source: &str) -> Result<Data, E> {
        Template::try_from(source.to_owned()).map(Data::Template).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Data, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(items)).map(Data::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Data, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(entries)).map(Data::Map)
    }
}
