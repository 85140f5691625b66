//! JWTs of an identity provider, checked against the keys that it publishes now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use parking_lot::Mutex;
use serde::Deserialize;

use super::jwt::Jwt;
use super::{Caller, Denied, Gate};
use crate::settings::Oidc;
use crate::transport;
use crate::value::{Json, is_id};

/// After this, a key that its issuer has withdrawn stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// While the issuer is away, the last keys serve for this long.
const USABLE_FOR: Duration = Duration::from_secs(6 * 3600);
/// An unknown key is looked for at once, but forged tokens cannot make that a flood.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);

pub struct Issuer {
    settings: Oidc,
    published: Mutex<Option<Arc<Published>>>,
    /// When the last fetch ended. Held during a fetch.
    tried_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

struct Published {
    at: Instant,
    keys: Vec<(Option<String>, DecodingKey)>,
}

impl Gate {
    pub(super) async fn verify_foreign(&self, token: &Jwt<'_>) -> Result<Caller, Denied> {
        // `iss` is read unverified only to choose the keys that verify it.
        let candidates = self.issuers.iter().filter(|issuer| token.claims["iss"] == issuer.settings.issuer);
        let issuer = candidates.min_by_key(|issuer| !token.has_audience(&issuer.settings.audience));
        let issuer = issuer.ok_or(Denied::Unauthenticated("the token's `iss` is not one of the settings' issuers"))?;
        let settings = &issuer.settings;
        let published = issuer.keys(self.runtime.client(), token).await?;
        if !published.fitting(token).any(|key| token.is_signed_by(key)) {
            return Err(Denied::Unauthenticated("the token is not signed with a key that its issuer publishes"));
        }
        let expires_at = token.check_lifetime()?;
        if !token.has_audience(&settings.audience) {
            return Err(Denied::Unauthenticated("the token's `aud` does not contain the settings' `audience`"));
        }

        let get_id = |claim: &str, message| match &token.claims[claim] {
            Json::String(text) if is_id(text) => Ok(text.clone()),
            Json::Number(number) => Ok(number.to_string()),
            _ => Err(Denied::Unauthenticated(message)),
        };
        let subject = get_id(settings.user_claim.as_deref().unwrap_or("sub"), "the token names no user")?;
        let tenant = match &settings.tenant_claim {
            Some(claim) => get_id(claim, "the token names no tenant")?.into(),
            None => settings.tenant.clone().unwrap_or_default(),
        };
        let user_id = self.build_user_id(settings, &subject)?;
        Ok(self.create_end_user(tenant, &user_id, settings.workflows.clone(), expires_at))
    }

    /// An id belongs to the issuer with the longest `user_prefix` that it starts with.
    fn build_user_id(&self, settings: &Oidc, subject: &str) -> Result<String, Denied> {
        let prefix = settings.get_user_prefix();
        let user_id = format!("{prefix}{subject}");
        let is_reserved = self.issuers.iter().map(|issuer| &issuer.settings).any(|other| {
            let other_prefix = other.get_user_prefix();
            settings.can_collide_with(other) && other_prefix.len() > prefix.len() && user_id.starts_with(other_prefix)
        });
        if is_reserved {
            Err(Denied::Unauthenticated("the token's user id starts with the `user_prefix` of another issuer"))
        } else if !is_id(&user_id) {
            Err(Denied::Unauthenticated("the token's user id, with its `user_prefix`, is longer than 200 characters"))
        } else {
            Ok(user_id)
        }
    }
}

impl Published {
    fn fitting(&self, token: &Jwt) -> impl Iterator<Item = &DecodingKey> {
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            key.family() == token.get_family() && (token.get_key_id().is_none() || id.as_deref() == token.get_key_id())
        };
        self.keys.iter().filter(fits).map(|(_, key)| key)
    }
}

impl Issuer {
    pub fn new(settings: Oidc) -> Self {
        Self { settings, published: Mutex::default(), tried_at: Default::default() }
    }

    async fn keys(self: &Arc<Self>, client: &transport::Client, token: &Jwt<'_>) -> Result<Arc<Published>, Denied> {
        let within = |age| self.published.lock().clone().filter(|published| published.at.elapsed() < age);
        let knowing = |age| within(age).filter(|published| published.fitting(token).next().is_some());
        if let Some(fresh) = knowing(FRESH_FOR) {
            return Ok(fresh);
        }
        let mut tried_at = match (self.tried_at.clone().try_lock_owned(), knowing(USABLE_FOR)) {
            (Ok(turn), _) => turn,
            // A slow issuer holds up one request, and not all.
            (Err(_), Some(stale)) => return Ok(stale),
            (Err(_), None) => self.tried_at.clone().lock_owned().await,
        };
        if tried_at.is_none_or(|at| at.elapsed() > BETWEEN_FETCHES) {
            let (issuer, client) = (self.clone(), client.clone());
            // In a task of its own, or callers who leave could keep a withdrawn key alive.
            let refresh = tokio::spawn(async move {
                match issuer.fetch(&client).await {
                    Ok(keys) => *issuer.published.lock() = Some(Arc::new(Published { at: Instant::now(), keys })),
                    Err(error) => {
                        tracing::warn!(issuer = issuer.settings.issuer, "the signing keys cannot be fetched: {error:#}")
                    }
                }
                *tried_at = Some(Instant::now());
            });
            let _ = refresh.await;
        }
        within(USABLE_FOR).ok_or(Denied::IssuerAway)
    }

    async fn fetch(&self, client: &transport::Client) -> anyhow::Result<Vec<(Option<String>, DecodingKey)>> {
        let get = async |url: &str| -> anyhow::Result<Json> {
            ensure!(Oidc::is_trustworthy(url), "`{url}` is not an HTTPS URL");
            let url = url.parse()?;
            let request = transport::Request::new(hyper::Method::GET, &url, [], None).map_err(anyhow::Error::msg)?;
            let document = async {
                let mut answer = client.send("the issuer", request).await?;
                ensure!(answer.status().is_success(), "{url} answered {}", answer.status());
                Ok(serde_json::from_slice(&answer.body().await?)?)
            };
            tokio::time::timeout(Duration::from_secs(5), document).await?
        };
        let set = match &self.settings.jwks_url {
            Some(url) => get(url).await?,
            None => {
                let found =
                    get(&format!("{}/.well-known/openid-configuration", self.settings.issuer.trim_end_matches('/')))
                        .await?;
                get(found["jwks_uri"].as_str().context("its discovery document has no `jwks_uri`")?).await?
            }
        };
        // One key of an unknown kind must not spoil the set.
        let keys = set["keys"]
            .as_array()
            .context("its key set has no `keys`")?
            .iter()
            .filter_map(|key| Jwk::deserialize(key).ok());
        let signing = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        Ok(signing.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect())
    }
}
