//! The nodes that search knowledge and use memories, and an agent's `memory`.

use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::Node;
use crate::template::Data;
use crate::value::{Name, nonzero};

/// A call's arguments by name. Those that are `None` are not sent.
pub type Arguments<'a> = Vec<(&'static str, Option<&'a Data>)>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A folder under `knowledge/`, or one of the settings' `knowledge.collections`.
    pub collection: Name,
    query: Data,
    /// The most passages to return; 5 unless given.
    limit: Option<Data>,
    /// The `version`, `source` and metadata that a document must have.
    filter: Option<Data>,
    min_score: Option<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// A description that stands by itself.
    text: Data,
    /// Updates the user's memory with the same key.
    key: Option<Data>,
    action: Option<Data>,
    /// What it is about: `{type, id}`.
    entity: Option<Data>,
    /// From 1 to 5; 3 unless given.
    importance: Option<Data>,
    /// When it happened; now unless given.
    at: Option<Data>,
    /// Whether the entity is done with, as a delivered order is.
    completed: Option<Data>,
    /// Exempts it from decay and from the sweep.
    pinned: Option<Data>,
    metadata: Option<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recall {
    query: Data,
    /// 5 unless given.
    limit: Option<Data>,
    min_score: Option<Data>,
    /// Where "yesterday" begins, in place of the settings' zone.
    time_zone: Option<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentMemory {
    /// The most that the three layers add up to.
    pub max_tokens: NonZeroU32,
    /// Each layer's share of that. What one does not need goes to the others.
    pub weights: Weights,
    /// How many earlier turns are always sent.
    pub turns: usize,
    /// Past this many, all but those are folded into the summary.
    pub max_turns: usize,
    /// The alias that writes the summary; the agent's own unless given.
    pub summary_model: Option<Name>,
    /// What to look for; the last user's turn unless given.
    pub query: Option<Data>,
    /// The most memories, and the most passages.
    pub limit: NonZeroU32,
    /// The collection to search.
    pub knowledge: Option<Name>,
    pub filter: Option<Data>,
    /// With `false`, the collection is searched only if no memory matches the query.
    pub always_search: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Weights {
    pub session: f64,
    pub long_term: f64,
    pub knowledge: f64,
}

impl Default for AgentMemory {
    fn default() -> Self {
        Self {
            max_tokens: nonzero(4000),
            weights: Weights::default(),
            turns: 3,
            max_turns: 5,
            summary_model: None,
            query: None,
            limit: nonzero(5),
            knowledge: None,
            filter: None,
            always_search: true,
        }
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self { session: 0.6, long_term: 0.3, knowledge: 0.1 }
    }
}

/// `true` stands for all the defaults.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(with = "super::route::Either<bool, AgentMemory>")]
pub struct MemoryRule(pub Option<AgentMemory>);

// Written out because `untagged` would hide which key of the map is at fault.
impl<'de> Deserialize<'de> for MemoryRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for MemoryRule {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`true` or a map")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<Self, E> {
        Ok(Self(is_on.then(AgentMemory::default)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        AgentMemory::deserialize(MapAccessDeserializer::new(map)).map(|memory| Self(Some(memory)))
    }
}

impl Search {
    pub fn arguments(&self) -> Arguments<'_> {
        vec![
            ("query", Some(&self.query)),
            ("limit", self.limit.as_ref()),
            ("filter", self.filter.as_ref()),
            ("min_score", self.min_score.as_ref()),
        ]
    }
}

impl Remember {
    pub fn arguments(&self) -> Arguments<'_> {
        let Self { text, key, action, entity, importance, at, completed, pinned, metadata } = self;
        let optional = [
            ("key", key),
            ("action", action),
            ("entity", entity),
            ("importance", importance),
            ("at", at),
            ("completed", completed),
            ("pinned", pinned),
            ("metadata", metadata),
        ];
        [("text", Some(text))].into_iter().chain(optional.map(|(name, data)| (name, data.as_ref()))).collect()
    }
}

impl Recall {
    pub fn arguments(&self) -> Arguments<'_> {
        vec![
            ("query", Some(&self.query)),
            ("limit", self.limit.as_ref()),
            ("min_score", self.min_score.as_ref()),
            ("time_zone", self.time_zone.as_ref()),
        ]
    }
}

impl Node {
    /// What these hold of templates, with the keys that lead to it.
    pub(super) fn retrieval_data(&self) -> impl Iterator<Item = (Vec<&str>, Option<&Data>)> {
        let memory = self.agent.as_ref().and_then(|agent| agent.memory.0.as_ref());
        let all = [
            (&["search"][..], self.search.as_ref().map(Search::arguments)),
            (&["remember"], self.remember.as_ref().map(Remember::arguments)),
            (&["recall"], self.recall.as_ref().map(Recall::arguments)),
            (
                &["agent", "memory"],
                memory.map(|memory| vec![("query", memory.query.as_ref()), ("filter", memory.filter.as_ref())]),
            ),
        ];
        all.into_iter().flat_map(|(keys, arguments)| {
            arguments.into_iter().flatten().map(move |(name, data)| ([keys, &[name]].concat(), data))
        })
    }
}
