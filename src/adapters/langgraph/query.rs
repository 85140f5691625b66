//! Query strings, whose lists and flags each client writes in its own way.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::api::{Problem, Shared};

pub struct Parameters(Vec<(String, String)>);

impl FromRequestParts<Shared> for Parameters {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Problem> {
        Ok(Self(url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()))
    }
}

impl Parameters {
    /// From repeated keys, or from one that holds a JSON list. `None` if there is no item.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        let given = self.0.iter().filter(|(key, value)| key == name && !value.is_empty());
        let items = given.flat_map(|(_, value)| serde_json::from_str(value).unwrap_or_else(|_| vec![value.clone()]));
        Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
    }

    pub fn has(&self, name: &str, wanted: &str) -> bool {
        self.0.iter().any(|(key, value)| key == name && value.eq_ignore_ascii_case(wanted))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.has(name, "1") || self.has(name, "true")
    }
}
