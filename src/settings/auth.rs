//! Who may call the service.

use std::collections::HashMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::value::Name;
use crate::workflow::check_name;
use crate::yaml::Place;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub keys: Vec<Key>,
    /// The identity providers whose JWTs stand for end users.
    pub oidc: Vec<Oidc>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// Recorded with every decision that the key makes.
    pub name: Name,
    /// Sent as `Authorization: Bearer KEY`.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// In place of `key`: its SHA-256 digest, in hexadecimal. `heddle key` makes such a pair.
    pub sha256: Option<String>,
    pub tenant: Option<Name>,
    /// `client`, `operator`, `admin`, and any that approvals ask for.
    pub roles: Vec<Name>,
    /// On each replica.
    pub max_requests_per_minute: Option<NonZeroU32>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// Exactly as in the tokens' `iss`.
    pub issuer: String,
    /// What the tokens' `aud` must contain, or the `client_id` of Amazon Cognito's access tokens.
    pub audience: String,
    /// Where the signing keys are; found by discovery unless given.
    pub jwks_url: Option<String>,
    /// The claim that holds the `user_id`; `sub` unless given.
    pub user_claim: Option<String>,
    /// Prepended to that claim, so that the users of two issuers of one tenant have different ids.
    pub user_prefix: Option<String>,
    pub tenant: Option<Name>,
    /// In place of `tenant`: the claim that names it.
    pub tenant_claim: Option<String>,
    /// The only workflows that its users may start, and whose threads they may use. By default, the public ones.
    pub workflows: Option<Vec<Name>>,
}

impl Key {
    pub fn admin(secret: &str) -> Self {
        let (name, roles) = ("admin".into(), vec!["admin".into()]);
        Self { name, key: Some(secret.into()), sha256: None, tenant: None, roles, max_requests_per_minute: None }
    }

    /// `None` if the key could not be sent in a header, or the digest is none.
    pub fn digest(&self) -> Option<[u8; 32]> {
        match self.key.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) => None,
            Some(secret) => Some(Sha256::digest(secret).into()),
            None => hex::decode(self.sha256.as_ref()?).ok()?.try_into().ok(),
        }
    }

    /// `twin` is an earlier one with the same digest.
    fn check(&self, twin: Option<&Self>, place: Place) {
        let field = if self.key.is_some() { "key" } else { "sha256" };
        if self.key.is_some() == self.sha256.is_some() {
            if !place.is_damaged() {
                place.fault(
                    "a key needs either `key` or `sha256`",
                    "write `key: \"${NAME}\"`, or the line that `heddle key` prints",
                );
            }
        } else if self.digest().is_none() && self.key.is_some() {
            place
                .at(field)
                .fault("this key cannot be sent in a header", "use ASCII with no spaces, such as `heddle key` gives");
        } else if self.digest().is_none() {
            place
                .at(field)
                .fault("this is not a SHA-256 digest", "write its 64 hexadecimal digits, as `heddle key` prints them");
        } else if let Some(twin) = twin {
            place.at(field).fault(format!("`{}` has the same key", twin.name), "give each caller a key of its own");
        }
        self.tenant.iter().for_each(|tenant| check_name(tenant, place.at("tenant")));
        if self.name.is_empty()
            || self.name.contains(char::is_control)
            || self.name.starts_with("user:")
            || &*self.name == "heddle"
        {
            place.at("name").fault(
                "this name cannot stand in the record of decisions",
                "`heddle` and `user:…` are taken; use the person's or the system's name",
            );
        }
        if !self.roles.iter().any(|role| matches!(&**role, "client" | "operator" | "admin" | "monitor")) {
            place
                .at("roles")
                .fault("with these roles the key may do nothing", "include `client`, `operator`, `admin` or `monitor`");
        }
    }
}

impl Oidc {
    /// Whoever can change the keys on their way can sign in as anyone.
    pub fn is_trustworthy(url: &str) -> bool {
        url::Url::parse(url).is_ok_and(|url| match url.host() {
            _ if url.scheme() != "http" => url.scheme() == "https",
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            _ => url.host_str() == Some("localhost"),
        })
    }

    pub fn get_user_prefix(&self) -> &str {
        self.user_prefix.as_deref().unwrap_or_default()
    }

    /// Whether the two are different issuers whose users can be in one tenant. A subject is unique only within its issuer.
    pub fn can_collide_with(&self, other: &Self) -> bool {
        let can_share_tenant = match (&self.tenant_claim, &other.tenant_claim) {
            (None, None) => self.tenant == other.tenant,
            (None, Some(_)) => self.tenant.is_some(),
            (Some(_), None) => other.tenant.is_some(),
            (Some(_), Some(_)) => true,
        };
        self.issuer != other.issuer && can_share_tenant
    }

    /// Two issuers share their user ids only if both state the same `user_prefix`.
    fn check_user_prefix(&self, earlier: &[Self], location: Place) {
        let is_ambiguous = |other: &&Self| {
            self.can_collide_with(other)
                && self.get_user_prefix() == other.get_user_prefix()
                && (self.user_prefix.is_none() || other.user_prefix.is_none())
        };
        if let Some(other) = earlier.iter().find(is_ambiguous) {
            location.at("issuer").fault(
                format!("a user of `{}` with the same subject would get this issuer's user's threads", other.issuer),
                "set a `user_prefix`, such as \"partner:\", on the newer issuer; if both have the same users, set `user_prefix: \"\"` on both",
            );
        }
    }

    fn check(&self, earlier: &[Self], place: Place) {
        self.check_user_prefix(earlier, place);
        let (field, url) = self.jwks_url.as_ref().map_or(("issuer", &self.issuer), |url| ("jwks_url", url));
        if !Self::is_trustworthy(url) {
            place
                .at(field)
                .fault("signing keys are fetched only over HTTPS, or from this machine", "write an https:// URL");
        }
        if self.tenant.is_some() && self.tenant_claim.is_some() {
            place.key("tenant_claim").fault("`tenant` and `tenant_claim` both name the tenant", "keep one of them");
        }
        if earlier.iter().any(|other| (&other.issuer, &other.audience) == (&self.issuer, &self.audience)) {
            place.at("audience").fault("an earlier entry has the same issuer and audience", "keep one of them");
        }
        self.tenant.iter().for_each(|tenant| check_name(tenant, place.at("tenant")));
    }
}

impl Auth {
    pub(super) fn check(&self, place: Place) {
        if self.keys.is_empty() && self.oidc.is_empty() && !place.is_damaged() {
            place.at("keys").fault(
                "with no keys, nobody could call the service",
                "add a key, or leave `auth` out to serve loopback only",
            );
        }
        let mut by_digest = HashMap::new();
        for (index, key) in self.keys.iter().enumerate() {
            key.check(by_digest.insert(key.digest(), key), place.at("keys").item(index));
        }
        for (index, provider) in self.oidc.iter().enumerate() {
            provider.check(&self.oidc[..index], place.at("oidc").item(index));
        }
    }

    /// Whether every caller is of this tenant.
    pub fn admits_only(&self, tenant: &str) -> bool {
        let is_it = |other: &Option<Name>| other.as_deref().unwrap_or_default() == tenant;
        self.keys.iter().all(|key| is_it(&key.tenant))
            && self.oidc.iter().all(|provider| provider.tenant_claim.is_none() && is_it(&provider.tenant))
    }
}

pub(super) fn check_origin(origin: &str, has_auth: bool, place: Place) {
    let meant = url::Url::parse(origin).map(|url| url.origin()).ok().filter(url::Origin::is_tuple);
    match meant.map(|origin| origin.ascii_serialization()) {
        _ if origin == "*" && has_auth => {}
        _ if origin == "*" => {
            place.fault("with no `auth`, this would make every web page an admin", "name your own site, or add `auth`")
        }
        Some(meant) if meant == origin && !origin.contains('*') => {}
        Some(meant) if !origin.contains('*') => {
            place.fault("a browser does not send its origin in this form", format!("write {meant}"))
        }
        _ => place.fault("this is not an origin", "write one scheme and host, such as https://app.example.com"),
    }
}
