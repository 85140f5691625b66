use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::check_url;
use crate::journal::EVENT_TYPES;
use crate::value::{Name, Period, short_digest};
use crate::workflow::{check_known, check_name};
use crate::yaml::Place;

/// A receiver of one tenant's events, in the form of Standard Webhooks.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Identifies the webhook in the API. Generated unless given.
    pub name: Option<Name>,
    pub url: String,
    /// `whsec_` and at least 24 random bytes in base64. `heddle key --webhook` makes one.
    #[schemars(with = "String")]
    secret: SecretString,
    /// During a rotation, the old secret. Each request is then signed with both.
    #[schemars(with = "Option<String>")]
    previous_secret: Option<SecretString>,
    /// The types of the events to send.
    pub events: Vec<Name>,
    tenant: Option<Name>,
    /// How long the receiver may take to answer.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// The wait before each further attempt.
    #[serde(default = "default_waits")]
    pub retry_after: Vec<Period>,
}

fn default_timeout() -> Period {
    Period::seconds(15)
}

/// A little over a day in all.
fn default_waits() -> Vec<Period> {
    [1, 5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 36_000].map(Period::seconds).into()
}

fn decode_secret(secret: &SecretString) -> Option<Vec<u8>> {
    let secret = secret.expose_secret();
    STANDARD_PAD_INDIFFERENT.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok()
}

fn check_secret(secret: &SecretString, place: Place) {
    const HINT: &str = "`heddle key --webhook` makes one";
    match decode_secret(secret).map_or(0, |key| key.len()) {
        ..16 => place.fault("this is not `whsec_` and at least 24 bytes in base64", HINT),
        // 128 bits cannot be guessed, and rejecting them would stop a server whose receivers cannot rotate at once.
        byte_count @ 16..24 => {
            place.warn(format!("Standard Webhooks requires a secret of at least 24 bytes, got {byte_count}"), HINT)
        }
        _ => {}
    }
}

impl Webhook {
    pub const URL_DIGEST_BYTES: usize = 6;

    pub fn name(&self) -> Name {
        self.name.clone().unwrap_or_else(|| self.compute_url_digest().into())
    }

    pub fn compute_url_digest(&self) -> String {
        short_digest(&self.url, Self::URL_DIGEST_BYTES)
    }

    pub fn tenant(&self) -> Name {
        self.tenant.clone().unwrap_or_default()
    }

    pub fn list_signing_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::once(&self.secret).chain(&self.previous_secret).filter_map(decode_secret)
    }

    pub(super) fn check(&self, earlier: &[Self], place: Place) {
        check_url(&self.url, place.at("url"));
        self.name.iter().for_each(|name| check_name(name, place.at("name")));
        check_secret(&self.secret, place.at("secret"));
        if let Some(secret) = &self.previous_secret {
            check_secret(secret, place.at("previous_secret"));
        }
        if self.events.is_empty() {
            place
                .at("events")
                .fault("this webhook would never be sent anything", "name events, such as run.interrupted");
        }
        for (index, kind) in self.events.iter().enumerate() {
            check_known("event", kind, EVENT_TYPES, place.at("events").item(index));
        }
        if self.timeout.0.is_zero() || self.timeout > Period::seconds(300) {
            place
                .at("timeout")
                .fault("a webhook's `timeout` is more than zero and at most 5m", "15s suits most receivers");
        }
        if earlier.iter().any(|other| (other.name(), &other.tenant) == (self.name(), &self.tenant)) {
            place.at("url").fault(
                "an earlier webhook of this tenant has the same name or URL",
                "list all its events in one, or give each a `name`",
            );
        }
    }
}
