//! Embeddings, long-term memory and knowledge collections.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Settings};
use crate::value::{Name, Period, nonzero};
use crate::workflow::{check_known, check_name};
use crate::yaml::Place;

/// Without it, search is by keywords alone.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Embeddings {
    /// An alias under `models`, at a server with OpenAI's `/embeddings`.
    pub model: Option<Name>,
    /// In place of `model`: a BERT model to run in the process, by its name on Hugging Face or its folder.
    pub local: Option<String>,
    /// What some models want before a query, such as `query: `.
    pub query_prefix: String,
    pub passage_prefix: String,
    /// Text that shares no word with the query is found only if its cosine is at least this.
    pub min_similarity: f32,
    /// The vectors' share of a score. The rest is the keywords'.
    pub weight: f32,
    /// How many texts go in one request.
    pub batch: NonZeroU32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// Each action's name, and other ways to say it.
    pub actions: IndexMap<Name, Vec<String>>,
    /// Where "yesterday" begins, such as `Asia/Shanghai`.
    pub time_zone: String,
    /// The age at which the score of an unpinned memory is halved. Without it, scores do not decay.
    pub half_life: Option<Period>,
    pub sweep_every: Period,
    /// A sweep forgets the memories whose value is under this. The default, 0, keeps all.
    pub forget_below: f64,
    pub value: Value,
    /// This long after an entity is completed, its memories drop to the least importance.
    pub fade_after: Period,
    /// Applies separately to the memories that an end user wrote and to all others.
    pub max_per_user: NonZeroU32,
}

/// What a memory's value is made of.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Value {
    pub use_weight: f64,
    /// How many recalls earn all of `use_weight`.
    pub full_uses: NonZeroU32,
    /// This part halves every `importance` days.
    pub age_weight: f64,
    pub link_weight: f64,
    /// How many other memories of the same entity earn all of `link_weight`.
    pub full_links: NonZeroU32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Knowledge {
    /// Declares the collections that have no folder, and says more of any.
    pub collections: IndexMap<Name, Collection>,
    pub passage_chars: NonZeroU32,
    /// Each version that a document is behind the newest multiplies its score by this.
    pub older_version_weight: f32,
    /// A sweep splits a passage into its paragraphs once searches have given it this often. Off by default.
    pub split_after_uses: Option<NonZeroU32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Collection {
    /// The version that a search is for, unless its filter names one.
    pub version: Option<String>,
}

/// When searches of memory or of knowledge are reported as unwell.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    pub max_mean_latency: Period,
    pub min_hit_rate: f64,
}

fn days(days: u64) -> Period {
    Period::seconds(days * 86_400)
}

impl Default for Embeddings {
    fn default() -> Self {
        Self {
            model: None,
            local: None,
            query_prefix: String::new(),
            passage_prefix: String::new(),
            min_similarity: 0.3,
            weight: 0.6,
            batch: nonzero(64),
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            actions: IndexMap::new(),
            time_zone: "UTC".into(),
            half_life: None,
            sweep_every: days(7),
            forget_below: 0.0,
            value: Value::default(),
            fade_after: days(30),
            max_per_user: nonzero(10_000),
        }
    }
}

impl Default for Value {
    fn default() -> Self {
        Self { use_weight: 0.4, full_uses: nonzero(10), age_weight: 0.4, link_weight: 0.2, full_links: nonzero(5) }
    }
}

impl Default for Knowledge {
    fn default() -> Self {
        Self {
            collections: IndexMap::new(),
            passage_chars: nonzero(1500),
            older_version_weight: 0.7,
            split_after_uses: None,
        }
    }
}

impl Default for Alerts {
    fn default() -> Self {
        Self { max_mean_latency: Period(std::time::Duration::from_millis(200)), min_hit_rate: 0.6 }
    }
}

impl Settings {
    pub(super) fn check_retrieval(&self, file: Place) {
        let share = |value: f64, place: Place| {
            if !(0.0..=1.0).contains(&value) {
                place.fault("this is not between 0 and 1", "write a share, such as 0.5");
            }
        };
        let (memory, place) = (&self.memory, file.at("memory"));
        if jiff::tz::TimeZone::get(&memory.time_zone).is_err() {
            place
                .at("time_zone")
                .fault(format!("unknown time zone `{}`", memory.time_zone), "write its name, such as Europe/Paris");
        }
        for (key, period) in [("half_life", memory.half_life), ("sweep_every", Some(memory.sweep_every))] {
            if period.is_some_and(|period| period.0.is_zero()) {
                place.at(key).fault(format!("`{key}` cannot be zero"), "write a length of time, such as 7d");
            }
        }
        share(memory.forget_below, place.at("forget_below"));
        let Value { use_weight, age_weight, link_weight, .. } = memory.value;
        for (key, weight) in [("use_weight", use_weight), ("age_weight", age_weight), ("link_weight", link_weight)] {
            share(weight, place.at("value").at(key));
        }
        share(self.retrieval_alerts.min_hit_rate, file.at("retrieval_alerts").at("min_hit_rate"));
        let (knowledge, place) = (&self.knowledge, file.at("knowledge"));
        share(knowledge.older_version_weight.into(), place.at("older_version_weight"));
        knowledge.collections.keys().for_each(|name| check_name(name, place.at("collections").key(name)));
        if !(100..=8000).contains(&knowledge.passage_chars.get()) {
            place.at("passage_chars").fault("a passage is 100 to 8,000 characters", "1500 suits most models");
        }

        let (Some(embeddings), place) = (&self.embeddings, file.at("embeddings")) else { return };
        share(embeddings.weight.into(), place.at("weight"));
        share(embeddings.min_similarity.into(), place.at("min_similarity"));
        match (&embeddings.model, &embeddings.local) {
            (Some(alias), None) => {
                check_known("model", alias, self.models.keys(), place.at("model"));
                if self
                    .models
                    .get(alias)
                    .is_some_and(|model| !matches!(model.provider.api(), Api::ChatCompletions | Api::Responses))
                {
                    place.at("model").fault(
                        "this model's provider has no `/embeddings` in OpenAI's form",
                        "use `provider: openai` with a compatible `base_url`",
                    );
                }
            }
            (None, Some(_)) if cfg!(feature = "local-embeddings") => {}
            (None, Some(_)) => place
                .key("local")
                .fault("this build runs no models", "build Heddle with its feature `local-embeddings`"),
            _ if place.is_damaged() => {}
            _ => place.fault("`embeddings` has exactly one of `model` and `local`", "such as `model: ALIAS`"),
        }
    }
}
