//! Who is calling: an API key, an end user's token, an identity provider's JWT or a console session
//! goes in, and a [`Caller`] comes out, within its rate.

mod caller;
mod jwt;
mod keys;
mod oidc;
mod rate;
mod session;
mod streams;
mod token;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use caller::{Caller, Right};
pub use keys::random;
pub use session::Session;
pub use streams::OpenStream;

use crate::runtime::{Runtime, UserScope};
use crate::store::StoreError;
use crate::value::Name;
use caller::Kind;
use keys::Key;

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("this caller is past its limit of {limit} requests a minute")]
    TooFast { limit: u32, wait: Duration },
    #[error("this user already has {0} event streams open")]
    TooManyStreams(usize),
    #[error("the token cannot be checked, as its issuer's keys cannot be fetched")]
    IssuerAway,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Denied {
    pub const UNKNOWN: Self =
        Self::Unauthenticated("send a valid API key or token as `Authorization: Bearer …` or `X-API-Key`");
    pub const SIGNED_OUT: Self = Self::Unauthenticated("sign in first");
    pub const EXPIRED: Self = Self::Unauthenticated("the token has expired");
}

pub struct Gate {
    runtime: Arc<Runtime>,
    /// With no `auth`, one that stands for the local caller and that nothing matches.
    keys: Vec<Key>,
    issuers: Vec<Arc<oidc::Issuer>>,
    rates: rate::Rates,
    streams: streams::Streams,
}

impl Gate {
    pub async fn new(runtime: Arc<Runtime>) -> Result<Self, StoreError> {
        let secret = runtime.store.secret("access", &random()).await?;
        let settings = &runtime.project().settings;
        let keys = Key::all(settings, &secret);
        let issuers =
            settings.auth.iter().flat_map(|auth| &auth.oidc).cloned().map(oidc::Issuer::new).map(Arc::new).collect();
        Ok(Self { runtime, keys, issuers, rates: rate::Rates::default(), streams: Default::default() })
    }

    /// Whether there is no `auth`, so that whoever is on this machine is an admin.
    pub fn is_open(&self) -> bool {
        self.runtime.project().settings.auth.is_none()
    }

    /// Of a key or a token. An open gate heeds only a token, by which a frontend can be tried out.
    pub async fn identify(&self, credential: Option<&str>) -> Result<Caller, Denied> {
        let caller = self.identify_any(credential).await?;
        // All have this right but a key that is only for the metrics.
        caller.require(Right::Steer).map(|()| caller)
    }

    async fn identify_any(&self, credential: Option<&str>) -> Result<Caller, Denied> {
        match (credential.and_then(|key| self.find_key(key)), credential) {
            (Some(key), _) => self.admit(key.caller.clone()),
            (None, Some(token)) if token.starts_with("eyJ") => self.identify_user(token).await,
            _ if self.is_open() => self.admit(Caller::local()),
            _ => Err(Denied::UNKNOWN),
        }
    }

    /// Of a token only.
    pub async fn identify_user(&self, token: &str) -> Result<Caller, Denied> {
        let parsed = jwt::Jwt::parse(token).ok_or(Denied::UNKNOWN)?;
        self.admit(match parsed.get_family() {
            jsonwebtoken::AlgorithmFamily::Hmac => self.verify_own(token, parsed.get_key_id())?,
            _ => Box::pin(self.verify_foreign(&parsed)).await?,
        })
    }

    /// A credential without `workflows` is limited to the workflows that are public now.
    fn create_end_user(
        &self,
        tenant: Name,
        user_id: &str,
        workflows: Option<Vec<Name>>,
        expires_at: Timestamp,
    ) -> Caller {
        let workflows = workflows.unwrap_or_else(|| {
            let plans = self.runtime.catalog.current();
            plans.iter().filter(|(_, plan)| plan.root().public).map(|(name, _)| name.clone()).collect()
        });
        let scope = UserScope { user_id: user_id.into(), workflows: workflows.into() };
        Caller { name: format!("user:{user_id}").into(), tenant, kind: Kind::User(scope), expires_at: Some(expires_at) }
    }

    /// Metrics sum over all tenants, so an admin of one among several needs the role by name.
    pub async fn require_monitor(&self, credential: Option<&str>) -> Result<(), Denied> {
        let caller = self.identify_any(credential).await?;
        let is_named = matches!(&caller.kind, Kind::Key { roles, .. } if roles.iter().any(|role| &**role == "monitor"));
        let is_alone =
            self.runtime.project().settings.auth.as_ref().is_none_or(|auth| auth.admits_only(&caller.tenant));
        match is_named || (caller.is("admin") && (is_alone || caller.tenant.is_empty())) {
            true => Ok(()),
            false => Err(Denied::Forbidden("this takes a key with the role monitor".into())),
        }
    }

    /// Counts a stream against its end user for as long as what is returned is held.
    pub fn open_stream(&self, caller: &Caller) -> Result<Option<OpenStream>, Denied> {
        caller.user().map(|user| self.streams.open((caller.tenant.clone(), user.clone()))).transpose()
    }

    fn admit(&self, caller: Caller) -> Result<Caller, Denied> {
        let (limit, who) = match &caller.kind {
            Kind::Key { place, .. } => (self.keys[*place].per_minute, &self.keys[*place].id),
            Kind::User(_) => {
                (Some(self.runtime.project().settings.limits.max_requests_per_minute_per_user), &caller.name)
            }
        };
        limit.into_iter().try_for_each(|limit| self.rates.take((caller.tenant.clone(), who.clone()), limit))?;
        Ok(caller)
    }
}
