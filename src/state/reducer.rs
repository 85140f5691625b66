use std::collections::HashSet;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::template::{Value, from_json, to_json};
use crate::value::Json;

/// How a write combines with what a field holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reducer {
    /// The write takes the old value's place.
    #[default]
    Replace,
    /// Adds a list's items at the end.
    Append,
    /// Adds those of a list's items that are not there yet.
    Union,
    /// Sets a map's keys, and keeps the others.
    Merge,
    /// Adds a number.
    Add,
    /// Appends messages; one whose `id` is there already takes its place.
    Messages,
}

impl Reducer {
    pub fn takes_list(self) -> bool {
        matches!(self, Self::Append | Self::Union | Self::Messages)
    }
}

/// Keeps a list short.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// How many of the newest items stay.
    pub keep: u32,
    /// The length past which the list is cut; `keep` unless given.
    pub over: Option<u32>,
}

/// One field's value. Lists and maps that grow are persistent, so a write costs its own size and
/// not the field's.
#[derive(Clone, Debug)]
pub enum Slot {
    Plain(Value),
    List(Arc<List>),
    Map(Arc<Map>),
}

impl Default for Slot {
    fn default() -> Self {
        Self::Plain(Value::from(()))
    }
}

impl Slot {
    pub fn value(&self) -> Value {
        match self {
            Self::Plain(value) => value.clone(),
            Self::List(list) => Value::from_dyn_object(list.clone()),
            Self::Map(map) => Value::from_dyn_object(map.clone()),
        }
    }

    /// One through which its value would make it again.
    pub fn reducer(&self) -> Reducer {
        match self {
            Self::Plain(_) => Reducer::Replace,
            Self::List(list) => list.reducer,
            Self::Map(_) => Reducer::Merge,
        }
    }

    pub fn has_message(&self, id: &str) -> bool {
        matches!(self, Self::List(list) if list.positions.contains_key(id))
    }

    pub fn list_message_ids(&self) -> impl Iterator<Item = &String> {
        let messages = match self {
            Self::List(list) if list.reducer == Reducer::Messages => Some(list),
            _ => None,
        };
        messages.into_iter().flat_map(|list| list.positions.keys())
    }

    pub fn trim(&mut self, Window { keep, over }: Window) {
        if let Self::List(list) = self
            && list.items.len() > over.unwrap_or(keep) as usize
        {
            let first = list.items.len().saturating_sub(keep as usize);
            Arc::make_mut(list).retain(|position| position >= first);
        }
    }

    /// Never fails: values are checked before they are journaled, and a fold must not depend on
    /// today's rules. Null adds nothing.
    pub fn reduce(&mut self, reducer: Reducer, value: &Json) {
        match (reducer, &mut *self) {
            (Reducer::Replace, _) => *self = Self::Plain(from_json(value)),
            (Reducer::Add, _) => *self = Self::Plain(sum(self.value(), value)),
            (Reducer::Merge, Self::Map(map)) => Arc::make_mut(map).merge(value),
            (Reducer::Merge, _) if value.is_null() => {}
            (_, Self::List(list)) if list.reducer == reducer => Arc::make_mut(list).extend(value),
            _ => {
                // A first write, or a kept field whose reducer has changed since the last run.
                let held = to_json(&self.value());
                *self = match reducer {
                    Reducer::Merge => Self::Map(Arc::default()),
                    _ => Self::List(Arc::new(List { reducer, ..List::default() })),
                };
                self.reduce(reducer, &held);
                self.reduce(reducer, value);
            }
        }
    }
}

fn sum(held: Value, added: &Json) -> Value {
    if !added.is_number() {
        return held;
    }
    let held = Some(to_json(&held)).filter(Json::is_number).unwrap_or(0.into());
    match held.as_i64().zip(added.as_i64()).and_then(|(a, b)| a.checked_add(b)) {
        Some(whole) => whole.into(),
        None => {
            (held.as_f64().unwrap_or_default() + added.as_f64().unwrap_or_default()).clamp(f64::MIN, f64::MAX).into()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct List {
    reducer: Reducer,
    items: imbl::Vector<Value>,
    /// Where each identity stands, for the reducers that admit no duplicates.
    positions: imbl::HashMap<String, usize>,
}

impl List {
    fn extend(&mut self, items: &Json) {
        // Removals wait for the end of the write, so that a message that comes back keeps its place.
        let mut removed = HashSet::new();
        for item in items.as_array().into_iter().flatten() {
            if let (Reducer::Messages, Some(id)) = (self.reducer, item["remove"].as_str()) {
                removed.extend(self.positions.get(id).copied());
                continue;
            }
            let identity = match self.reducer {
                Reducer::Union => Some(canonical(item)),
                Reducer::Messages => item["id"].as_str().map(str::to_owned),
                _ => None,
            };
            let end = self.items.len();
            match identity.map_or(end, |identity| *self.positions.entry(identity).or_insert(end)) {
                at if at == end => self.items.push_back(from_json(item)),
                at if self.reducer == Reducer::Messages => {
                    self.items[at] = from_json(item);
                    removed.remove(&at);
                }
                _ => {}
            }
        }
        if !removed.is_empty() {
            self.retain(|position| !removed.contains(&position));
        }
    }

    fn retain(&mut self, stays: impl Fn(usize) -> bool) {
        let staying: Vec<_> = (0..self.items.len()).filter(|position| stays(*position)).collect();
        self.items = staying.iter().map(|&position| self.items[position].clone()).collect();
        let moved = |(identity, position)| Some((identity, staying.binary_search(&position).ok()?));
        self.positions = std::mem::take(&mut self.positions).into_iter().filter_map(moved).collect();
    }
}

fn canonical(item: &Json) -> String {
    let mut sorted = item.clone();
    sorted.sort_all_objects();
    sorted.to_string()
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        self.items.get(index.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Map {
    /// In the order of their first writes.
    keys: imbl::Vector<Value>,
    values: imbl::HashMap<String, Value>,
}

impl Map {
    fn merge(&mut self, entries: &Json) {
        for (key, value) in entries.as_object().into_iter().flatten() {
            if self.values.insert(key.clone(), from_json(value)).is_none() {
                self.keys.push_back(key.as_str().into());
            }
        }
    }
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.values.get(key.as_str()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Iter(Box::new(self.keys.clone().into_iter()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.keys.len())
    }
}
