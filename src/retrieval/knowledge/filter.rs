//! Which documents a search may give.

use super::shelf::Entry;
use crate::retrieval::Error;
use crate::template::as_text;
use crate::value::json::one_or_many;
use crate::value::{Json, JsonMap};

/// For each key, the values that pass.
pub struct Filter(Vec<(String, Vec<String>)>);

impl Filter {
    /// `usual_version` holds unless a version is given.
    pub fn new(mut given: JsonMap, usual_version: Option<&str>) -> Result<Self, Error> {
        if given.get("version").is_none_or(Json::is_null) {
            given.shift_remove("version");
            given.extend(usual_version.map(|version| ("version".into(), version.into())));
        }
        // Dropping a condition whose value is missing would show documents that it was there to hide.
        if let Some((key, _)) = given.iter().find(|(_, wanted)| wanted.is_object() || wanted.is_null()) {
            let message = format!("the filter's `{key}` takes a value or a list of them");
            return Err(Error::invalid("invalid_arguments", format!("filter.{key}"), message));
        }
        Ok(Self(given.into_iter().map(|(key, wanted)| (key, texts(&wanted))).collect()))
    }

    pub fn admits(&self, Entry { document, metadata, .. }: &Entry) -> bool {
        self.0.iter().all(|(key, wanted)| match key.as_str() {
            "version" => {
                document.version.is_empty() || wanted.iter().any(|version| bare(version) == bare(&document.version))
            }
            "source" => wanted.contains(&document.source),
            _ => metadata.get(key).is_some_and(|own| texts(own).iter().any(|own| wanted.contains(own))),
        })
    }
}

/// A value, or each of a list, as text: YAML makes a number of `2`, and a query string makes text of it.
fn texts(value: &Json) -> Vec<String> {
    one_or_many(value).iter().cloned().map(as_text).collect()
}

/// `v2`, `2` and `V2.0` are one version.
fn bare(version: &str) -> &str {
    version.trim_start_matches(['v', 'V']).trim_end_matches(".0")
}
