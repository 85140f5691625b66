//! Selects parts of a JSON value by key. Lists are transparent: a key applies to each of their items.

use crate::value::{Json, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Key(Name),
    /// Every member of a map, or every item of a list.
    Wildcard,
    /// The members with this key, at any depth. It is always the last segment.
    Descendant(Name),
}

/// With no segments, it selects the whole value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    segments: Vec<Segment>,
    /// The selected value is a member of a map that was selected as a whole.
    is_member: bool,
}

impl Selector {
    pub fn from_key(key: &str) -> Self {
        Self::default().prepend_key(key)
    }

    pub fn from_descendant(key: &Name) -> Self {
        Self::default().prepend(Segment::Descendant(key.clone()))
    }

    /// The same selection, relative to the parent value.
    pub fn prepend(&self, segment: Segment) -> Self {
        let rest = match (&segment, self.segments.as_slice()) {
            // A search for a key also matches the value that it starts from.
            (Segment::Key(key), [Segment::Descendant(descendant)]) if key == descendant => &[],
            (_, segments) => segments,
        };
        Self { segments: [&[segment], rest].concat(), is_member: self.is_member }
    }

    pub fn prepend_key(&self, key: &str) -> Self {
        self.prepend(Segment::Key(key.into()))
    }

    /// The same selection, relative to the member `key`. `None` if it selects nothing in that member.
    pub fn enter_key(&self, key: &str) -> Option<Self> {
        match self.segments.first() {
            None => Some(Self { segments: Vec::new(), is_member: true }),
            Some(Segment::Key(expected)) if **expected != *key => None,
            Some(Segment::Descendant(expected)) if **expected != *key => Some(self.clone()),
            Some(_) => Some(self.skip_first()),
        }
    }

    pub fn enter_path(&self, keys: &[&str]) -> Option<Self> {
        keys.iter().try_fold(self.clone(), |selector, key| selector.enter_key(key))
    }

    /// The same selection, relative to an item of a list.
    pub fn enter_item(&self) -> Self {
        if self.segments.first() == Some(&Segment::Wildcard) { self.skip_first() } else { self.clone() }
    }

    fn skip_first(&self) -> Self {
        Self { segments: self.segments[1..].to_vec(), is_member: self.is_member }
    }

    pub fn count_segments(&self) -> usize {
        self.segments.len()
    }

    pub fn has_descendant(&self) -> bool {
        matches!(self.segments.last(), Some(Segment::Descendant(_)))
    }

    pub fn get_last_key(&self) -> Option<&Name> {
        match self.segments.last()? {
            Segment::Key(key) | Segment::Descendant(key) => Some(key),
            Segment::Wildcard => None,
        }
    }

    /// Calls `visit` with the key, the value and `is_member` of each selected part. `key` is that of `value`.
    pub fn visit_matches(&self, key: &str, value: &Json, visit: &mut dyn FnMut(&str, &Json, bool)) {
        match value {
            _ if self.segments.is_empty() => visit(key, value, self.is_member),
            Json::Array(items) => {
                let selector = self.enter_item();
                for item in items {
                    selector.visit_matches(key, item, visit);
                }
            }
            Json::Object(members) => {
                for (key, member) in members {
                    if let Some(selector) = self.enter_key(key) {
                        selector.visit_matches(key, member, visit);
                    }
                }
            }
            _ => {}
        }
    }
}
