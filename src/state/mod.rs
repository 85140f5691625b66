//! A workflow's state, and the reducers through which it changes.

mod message;
mod reducer;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};

pub use message::{Entry, Message, Native, Role, ToolRequest};
use reducer::Slot;
pub use reducer::{Reducer, Window};

use crate::template::{Value, from_json, to_json};
use crate::value::{Json, Name, is_default};

/// One change to one field. It names its reducer, so that a journal folds without its workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub field: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reducer: Reducer,
    /// Start the field afresh instead of adding to what it holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reset: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    pub value: Json,
}

impl Write {
    /// Whether the result depends on no earlier value, so that two in one step would collide.
    pub fn overwrites(&self) -> bool {
        self.reset || self.reducer == Reducer::Replace
    }
}

/// Field values. A clone shares everything, and a write copies only the list of fields.
#[derive(Clone, Debug, Default)]
pub struct State(Arc<IndexMap<Name, Slot>>);

impl State {
    pub fn apply<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) {
        for write in writes {
            let slot = Arc::make_mut(&mut self.0).entry(write.field.clone()).or_default();
            if write.reset {
                *slot = Slot::default();
            }
            slot.reduce(write.reducer, &write.value);
            write.window.into_iter().for_each(|window| slot.trim(window));
        }
    }

    /// Takes over a field from an earlier run, if that run had it.
    pub fn carry_over(&mut self, field: &Name, earlier: &Self) {
        if let Some(slot) = earlier.0.get(field) {
            Arc::make_mut(&mut self.0).insert(field.clone(), slot.clone());
        }
    }

    /// The error completes a sentence that starts with the field's name.
    pub fn require_message(&self, field: &str, id: &str) -> Result<(), String> {
        let is_there = self.0.get(field).is_some_and(|slot| slot.has_message(id));
        if is_there { Ok(()) } else { Err(format!("has no message `{id}` to remove")) }
    }

    /// Whether any field with the `messages` reducer holds this message.
    pub fn has_message(&self, id: &str) -> bool {
        self.0.values().any(|slot| slot.has_message(id))
    }

    pub fn list_message_ids(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(Slot::list_message_ids)
    }

    /// A copy for showing, with each value edited.
    pub fn edited(&self, edit: impl Fn(&str, &mut Json)) -> Self {
        let edited = |(field, slot): (&Name, &Slot)| {
            let mut value = to_json(&slot.value());
            edit(field, &mut value);
            (field.clone(), Slot::Plain(from_json(&value)))
        };
        Self(Arc::new(self.0.iter().map(edited).collect()))
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        Arc::make_mut(&mut self.0).retain(|field, _| is_wanted(field));
    }

    pub fn get(&self, field: &str) -> Option<Value> {
        self.0.get(field).map(Slot::value)
    }

    pub fn fields(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(field, slot)| (field, slot.value())))
    }
}

/// A state in a form from which it can go on growing: as the writes that would make it.
pub mod as_writes {
    use super::*;

    pub fn serialize<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(state.0.iter().map(|(field, slot)| (field, slot.reducer(), slot.value())))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<State, D::Error> {
        let slots =
            Vec::<(Name, Reducer, Json)>::deserialize(deserializer)?.into_iter().map(|(field, reducer, value)| {
                let mut slot = Slot::default();
                slot.reduce(reducer, &value);
                (field, slot)
            });
        Ok(State(Arc::new(slots.collect())))
    }
}
