//! A thread's sensitive values, with an index that finds them in a text in one pass.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use super::Secret;
use crate::value::Name;

/// The automaton takes tens of bytes for each byte of a pattern, so it holds only the start of a long value.
const MAX_PATTERN_BYTES: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "OrdSet<Secret>", into = "OrdSet<Secret>")]
pub struct Secrets {
    values: OrdSet<Secret>,
    /// Built at the first search, and shared by clones. `None` while there are no values.
    index: Option<Arc<OnceLock<Index>>>,
}

#[derive(Debug)]
struct Index {
    by_text: HashMap<Name, Vec<Secret>>,
    /// The texts that are masked under any key, in the order of the automaton's patterns.
    distinctive_texts: Vec<Name>,
    automaton: AhoCorasick,
}

impl Index {
    fn new(values: &OrdSet<Secret>) -> Self {
        let mut by_text = HashMap::<_, Vec<_>>::new();
        for secret in values {
            by_text.entry(secret.text.clone()).or_default().push(secret.clone());
        }
        let distinctive = by_text.iter().filter(|(_, secrets)| secrets.iter().any(Secret::is_distinctive));
        let distinctive_texts: Vec<_> = distinctive.map(|(text, _)| text.clone()).collect();
        let patterns = distinctive_texts.iter().map(|text| &text.as_bytes()[..text.len().min(MAX_PATTERN_BYTES)]);
        let automaton = AhoCorasick::new(patterns).expect("the limit on a run's size keeps the states below 2^31");
        Self { by_text, distinctive_texts, automaton }
    }
}

impl Secrets {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains(&self, secret: &Secret) -> bool {
        self.values.contains(secret)
    }

    pub fn union(mut self, other: Self) -> Self {
        self.extend(other);
        self
    }

    /// The secrets whose whole text is `text`.
    pub(super) fn find_equal(&self, text: &str) -> &[Secret] {
        self.get_index().and_then(|index| index.by_text.get(text)).map_or(&[], Vec::as_slice)
    }

    /// Each occurrence in `text` of a distinctive value, overlapping ones included.
    pub(super) fn find_occurrences(&self, text: &str) -> Vec<Range<usize>> {
        let Some(index) = self.get_index() else { return Vec::new() };
        let occurrences = index.automaton.find_overlapping_iter(text).filter_map(|found| {
            let secret_text = &index.distinctive_texts[found.pattern().as_usize()];
            let is_complete = text.as_bytes()[found.start()..].starts_with(secret_text.as_bytes());
            is_complete.then(|| found.start()..found.start() + secret_text.len())
        });
        occurrences.collect()
    }

    pub(super) fn list_distinctive_texts(&self) -> &[Name] {
        self.get_index().map_or(&[], |index| &index.distinctive_texts)
    }

    fn get_index(&self) -> Option<&Index> {
        Some(self.index.as_ref()?.get_or_init(|| Index::new(&self.values)))
    }
}

impl Extend<Secret> for Secrets {
    fn extend<I: IntoIterator<Item = Secret>>(&mut self, secrets: I) {
        let previous_count = self.values.len();
        self.values.extend(secrets);
        if self.values.len() > previous_count {
            self.index = Some(Arc::default());
        }
    }
}

impl FromIterator<Secret> for Secrets {
    fn from_iter<I: IntoIterator<Item = Secret>>(secrets: I) -> Self {
        OrdSet::<Secret>::from_iter(secrets).into()
    }
}

impl IntoIterator for Secrets {
    type Item = Secret;
    type IntoIter = <OrdSet<Secret> as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.values.into_iter()
    }
}

impl From<OrdSet<Secret>> for Secrets {
    fn from(values: OrdSet<Secret>) -> Self {
        Self { index: (!values.is_empty()).then(Arc::default), values }
    }
}

impl From<Secrets> for OrdSet<Secret> {
    fn from(secrets: Secrets) -> Self {
        secrets.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_secret(text: &str) -> Secret {
        Secret { key: "key".into(), text: text.into(), is_key_bound: false }
    }

    #[test]
    fn long_value_must_match_beyond_its_pattern() {
        let shared_prefix = "é".repeat(MAX_PATTERN_BYTES);
        let secrets = Secrets::from_iter([build_secret(&format!("x{shared_prefix}1"))]);
        let text = format!("x{shared_prefix}2 x{shared_prefix}1");
        let found: Vec<_> = secrets.find_occurrences(&text).into_iter().map(|range| &text[range]).collect();
        assert_eq!(found, [format!("x{shared_prefix}1")]);
    }

    #[test]
    fn value_added_after_a_search_is_found_only_in_the_extended_set() {
        let mut secrets = Secrets::from_iter([build_secret("first")]);
        let earlier = secrets.clone();
        assert_eq!(secrets.find_occurrences("first second").len(), 1);
        secrets.extend([build_secret("second")]);
        assert_eq!(secrets.find_occurrences("first second"), [0..5, 6..12]);
        assert_eq!(earlier.find_occurrences("first second").len(), 1);
    }
}
