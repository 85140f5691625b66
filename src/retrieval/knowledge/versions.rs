//! Relates the versions of a document, so that the newest ranks above the older ones.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::search::Scored;
use super::shelf::Entry;

/// Ordered so that 10 follows 9, and 2.0 follows 2.0-beta.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    numbers: Vec<u64>,
    is_release: bool,
    suffix_numbers: Vec<u64>,
    suffix: String,
}

impl Version {
    fn parse(text: &str) -> Self {
        let text = &text[text.find(|c: char| c.is_ascii_digit()).unwrap_or(0)..];
        let (release, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        Self {
            numbers: parse_numbers(release),
            is_release: suffix.is_empty(),
            suffix_numbers: parse_numbers(suffix),
            suffix: suffix.to_lowercase(),
        }
    }
}

/// Trailing zeros are dropped, as 2.0 equals 2.
fn parse_numbers(text: &str) -> Vec<u64> {
    let mut numbers: Vec<u64> =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect();
    while numbers.pop_if(|last| *last == 0).is_some() {}
    numbers
}

pub struct Lineage {
    version: Version,
    /// The source without its version: equal for `v1/guide.md`, `v2/guide.md` and `guide-v3.md`.
    document_key: String,
    /// Documents with the same key share one version sequence. Sibling version directories are releases of one
    /// product; any other document is numbered independently.
    sequence_key: String,
}

impl Lineage {
    /// Returns `None` for a document without a version.
    pub fn new(source: &str, version: &str) -> Option<Self> {
        static VERSION_DIRECTORY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(^|/)[vV][0-9]+(\.[0-9]+)*/").expect("a valid pattern"));
        static VERSION_SUFFIX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[-_. ][vV][0-9]+(\.[0-9]+)*").expect("a valid pattern"));
        if version.is_empty() {
            return None;
        }
        let document_key = VERSION_SUFFIX.replace(&VERSION_DIRECTORY.replace(source, "$1"), "").into_owned();
        let sequence_key = match VERSION_DIRECTORY.find(source) {
            Some(directory) => format!("{}/", &source[..directory.start()]),
            None => document_key.clone(),
        };
        Some(Self { version: Version::parse(version), document_key, sequence_key })
    }
}

/// Multiplies each score by `weight` once for each newer version among `entries`, and then lowers it below that of
/// every matching passage in a newer version of the same document. The weight alone would let a closer wording win.
pub fn demote_older_versions(matches: &mut [Scored<'_>], entries: &[&Entry], weight: f32) {
    let mut sequences = HashMap::<&str, BTreeSet<&Version>>::new();
    for lineage in entries.iter().filter_map(|entry| entry.lineage.as_ref()) {
        sequences.entry(&lineage.sequence_key).or_default().insert(&lineage.version);
    }
    let mut documents = HashMap::<&str, Vec<(&Version, &mut f32)>>::new();
    for (entry, _, score) in matches {
        let Some(lineage) = &entry.lineage else { continue };
        let versions = sequences[lineage.sequence_key.as_str()].iter().rev();
        let newer_count = versions.take_while(|version| ***version > lineage.version).count();
        *score *= weight.powi(newer_count as i32);
        documents.entry(&lineage.document_key).or_default().push((&lineage.version, score));
    }
    for mut passages in documents.into_values() {
        passages.sort_by_key(|(version, _)| Reverse(*version));
        let mut ceiling = f32::INFINITY;
        for same_version in passages.chunk_by_mut(|left, right| left.0 == right.0) {
            // Scaling, unlike clamping, preserves the order within the version.
            let highest = same_version.iter().fold(0.0_f32, |highest, (_, score)| highest.max(**score));
            let factor = (ceiling / highest).min(1.0);
            for (_, score) in same_version {
                **score *= factor;
                ceiling = ceiling.min(**score * weight.min(0.99));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_numerically_with_prereleases_first() {
        let ascending = ["1.9", "v1.10", "2.0-rc9", "2.0-rc10", "v2", "2.0.1", "V10", "2024-01-05", "2024-11-01"];
        for pair in ascending.windows(2) {
            assert!(Version::parse(pair[0]) < Version::parse(pair[1]), "{pair:?}");
        }
        assert!(Version::parse("V2.0") == Version::parse("2"));
    }
}
