//! API keys, held by digest, so that comparing takes the same time whatever was sent.

use std::num::NonZeroU32;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::caller::Kind;
use super::{Caller, Gate};
use crate::settings::Settings;
use crate::value::{Name, short_digest};

pub struct Key {
    digest: [u8; 32],
    pub caller: Caller,
    pub per_minute: Option<NonZeroU32>,
    /// Signs the tokens that it mints. It derives from the key, so that they die with it, and from a
    /// secret in the database, so that a digest in a settings file cannot forge them.
    pub signing: [u8; 32],
    /// Stands for the key in its tokens and sessions, and gives nothing of it away.
    pub id: Name,
}

impl Key {
    pub fn all(settings: &Settings, secret: &[u8]) -> Vec<Self> {
        let new = |digest: [u8; 32], caller: Caller, own_limit: Option<NonZeroU32>| {
            let signing: [u8; 32] = Sha256::digest([secret, &digest, caller.tenant.as_bytes()].concat()).into();
            let per_minute = own_limit.or(settings.limits.max_requests_per_minute_per_key);
            Self { digest, caller, per_minute, signing, id: short_digest(signing, 12).into() }
        };
        let Some(auth) = &settings.auth else { return vec![new([0; 32], Caller::local(), None)] };
        let keys = auth.keys.iter().enumerate().map(|(place, key)| {
            let (kind, tenant) =
                (Kind::Key { place, roles: key.roles.clone().into() }, key.tenant.clone().unwrap_or_default());
            let caller = Caller { name: key.name.clone(), tenant, kind, expires_at: None };
            new(key.digest().expect("checked with the settings"), caller, key.max_requests_per_minute)
        });
        keys.collect()
    }
}

impl Gate {
    pub(super) fn find_key(&self, sent: &str) -> Option<&Key> {
        let digest = Sha256::digest(sent);
        self.keys.iter().find(|key| key.digest[..].ct_eq(&digest[..]).into())
    }

    pub(super) fn key_by_id(&self, id: &str) -> Option<&Key> {
        self.keys.iter().find(|key| *key.id == *id)
    }
}

/// Fit to be a secret.
pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
