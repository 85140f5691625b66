//! What a memory says. This is both what callers send and what is stored.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::retrieval::{Error, is_end_user, terms};
use crate::settings::Memory;
use crate::store::StoreError;
use crate::value::{Json, JsonMap, Name};

const MOST_CHARS: usize = 4000;
const MOST_BYTES: usize = 32 << 10;
const DEFAULT_IMPORTANCE: u8 = 3;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Note {
    #[schemars(length(min = 1, max = MOST_CHARS))]
    pub(super) text: String,
    /// Updates the memory with the same key.
    key: Option<String>,
    action: Option<String>,
    pub(super) entity: Option<Entity>,
    /// If omitted, a repeat keeps the stored value, and a new memory has 3.
    #[schemars(range(min = 1, max = 5))]
    importance: Option<u8>,
    /// When it happened. A stored note has one.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub(super) at: Option<Timestamp>,
    /// Its entity is done with, as of `at`.
    #[serde(default)]
    pub(super) completed: bool,
    /// Exempts it from decay and from the sweep. If omitted, a repeat keeps the stored value.
    pinned: Option<bool>,
    /// A repeat merges its keys into the stored map.
    #[serde(default)]
    metadata: JsonMap,
    /// The caller that stored it; none for a run. Whatever is sent is overwritten.
    by: Option<Name>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entity {
    r#type: String,
    #[serde(deserialize_with = "text_or_number")]
    #[schemars(extend("type" = ["string", "number"]))]
    id: String,
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Json::deserialize(deserializer)? {
        Json::String(text) if !text.trim().is_empty() => Ok(text.trim().into()),
        Json::Number(number) => Ok(number.to_string()),
        _ => Err(serde::de::Error::custom("an entity's id is a text or a number, and not empty")),
    }
}

/// Each phrase of the settings' actions, as terms, with its action.
fn phrases(settings: &Memory) -> impl Iterator<Item = (Vec<String>, &Name)> {
    let all = settings.actions.iter().flat_map(|(name, others)| {
        others.iter().map(String::as_str).chain([&**name]).map(move |phrase| (terms::of_query(phrase), name))
    });
    all.filter(|(phrase, _)| !phrase.is_empty())
}

/// The action that a text speaks of, by the longest phrase that it holds.
pub fn action_in<'a>(text: &str, settings: &'a Memory) -> Option<&'a Name> {
    let said = terms::of_query(text);
    let held = phrases(settings).filter(|(phrase, _)| said.windows(phrase.len()).any(|words| words == phrase));
    held.min_by_key(|(phrase, _)| std::cmp::Reverse(phrase.len())).map(|(_, name)| name)
}

fn normalised(text: &str, joint: &str) -> String {
    text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(joint)
}

impl Note {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Ok(serde_json::from_slice(bytes).map_err(|error| StoreError::Unreadable(error.to_string()))?)
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>, Error> {
        let bytes = json!(self).to_string().into_bytes();
        if bytes.len() > MOST_BYTES {
            let message =
                format!("a memory with its `metadata` must be at most {MOST_BYTES} bytes, got {}", bytes.len());
            return Err(Error::invalid("invalid_arguments", "metadata", message));
        }
        Ok(bytes)
    }

    pub(super) fn get_importance(&self) -> u8 {
        self.importance.unwrap_or(DEFAULT_IMPORTANCE)
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned == Some(true)
    }

    pub(super) fn is_by_end_user(&self) -> bool {
        is_end_user(self.by.as_ref())
    }

    /// Returns this note as an update of `previous`, whose importance, pin and metadata keys it keeps unless it sets them.
    pub(super) fn merge_onto(&self, previous: &Self) -> Self {
        let mut metadata = previous.metadata.clone();
        metadata.extend(self.metadata.clone());
        Self {
            importance: Some(self.importance.unwrap_or(previous.get_importance())),
            pinned: Some(self.pinned.unwrap_or(previous.is_pinned())),
            metadata,
            ..self.clone()
        }
    }

    /// Checks it, and fills in and normalises its parts.
    pub(super) fn settle(&mut self, settings: &Memory, by: Option<Name>, now: Timestamp) -> Result<(), Error> {
        let faults = [
            (
                "text",
                self.text.trim().is_empty() || self.text.chars().count() > MOST_CHARS,
                format!("is 1 to {MOST_CHARS} characters"),
            ),
            ("key", self.key.as_ref().is_some_and(|key| key.trim().is_empty()), "cannot be empty".into()),
            ("importance", !(1..=5).contains(&self.get_importance()), "is from 1 to 5".into()),
            ("at", self.at.is_some_and(|at| at.duration_since(now).as_hours() >= 1), "cannot be in the future".into()),
            ("completed", self.completed && self.entity.is_none(), "needs an `entity`".into()),
        ];
        if let Some((field, _, rule)) = faults.into_iter().find(|(_, is_broken, _)| *is_broken) {
            return Err(Error::invalid("invalid_arguments", field, format!("a memory's `{field}` {rule}")));
        }
        let action = self.action.take().filter(|action| !action.trim().is_empty());
        // Only by a whole phrase: "refund denied" is not "refund".
        self.action = action.map(|action| {
            let said = terms::of_query(&action);
            let known = phrases(settings).find(|(phrase, _)| *phrase == said);
            known.map_or_else(|| normalised(&action, "_"), |(_, name)| name.to_string())
        });
        self.entity.iter_mut().for_each(|entity| entity.r#type = normalised(&entity.r#type, "_"));
        (self.at, self.by) = (Some(self.at.map_or(now, |at| at.min(now))), by);
        Ok(())
    }

    /// The same for a repeat: by its key, or else its action on its entity, or else its words.
    pub(super) fn id(&self) -> Uuid {
        let identity = match (&self.key, &self.action, &self.entity) {
            (Some(key), ..) => json!(["key", key]),
            (_, Some(action), Some(entity)) => json!(["act", action, entity]),
            _ => {
                json!(["text", normalised(self.text.trim().trim_end_matches(['.', '!', '。', '！']), " "), self.entity])
            }
        };
        // What users write themselves never takes the place of what a backend or a run has stored.
        let author = Uuid::from_u128(self.is_by_end_user().into());
        Uuid::new_v5(&author, identity.to_string().as_bytes())
    }

    /// What is searched and embedded.
    pub(super) fn description(&self) -> String {
        let entity = self.entity.iter().flat_map(|entity| [&entity.r#type, &entity.id]);
        let labels: Vec<_> = self.action.iter().chain(entity).map(|label| label.replace('_', " ")).collect();
        if labels.is_empty() { self.text.clone() } else { format!("{}: {}", labels.join(" "), self.text) }
    }

    pub(super) fn digest(&self) -> i64 {
        Uuid::new_v5(&Uuid::nil(), self.description().as_bytes()).as_u64_pair().0 as i64
    }

    pub(super) fn view(&self, id: Uuid) -> Json {
        let Self { text, key, action, entity, at, completed, metadata, by, .. } = self;
        json!({ "id": id, "text": text, "at": at, "key": key, "action": action, "entity": entity, "importance": self.get_importance(), "completed": completed, "pinned": self.is_pinned(), "metadata": metadata, "by": by })
    }
}
