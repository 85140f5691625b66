//! Who a request comes from.

use std::net::IpAddr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};

use super::{Api, Problem, Shared};
use crate::access::Caller;

impl FromRequestParts<Shared> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        api.refuse_strangers(&parts.headers, &api.cors_origins)?;
        Ok(api.service.gate.identify(bearer(&parts.headers)).await?)
    }
}

/// A caller who may read the metrics.
pub struct Monitor;

impl FromRequestParts<Shared> for Monitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        api.refuse_strangers(&parts.headers, &[])?;
        Ok(api.service.gate.require_monitor(bearer(&parts.headers)).await.map(|()| Self)?)
    }
}

/// LangGraph's clients send theirs as `X-API-Key`.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let authorization = text("authorization").and_then(|value| value.split_once(' '));
    let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, bearer)| bearer);
    bearer.or(text("x-api-key")).map(str::trim)
}

/// A caller who may be a browser's `EventSource`, which can send no header. URLs get logged, so
/// `?access_token=` takes only an end user's token, and never a key.
pub struct Listener(pub Caller);

impl FromRequestParts<Shared> for Listener {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        let mut query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let Some(token) = query.find_map(|(key, token)| (key == "access_token").then(|| token.into_owned())) else {
            return Caller::from_request_parts(parts, api).await.map(Self);
        };
        api.refuse_strangers(&parts.headers, &api.cors_origins)?;
        Ok(Self(api.service.gate.identify_user(&token).await?))
    }
}

impl Api {
    /// With no `auth`, serves only this machine, and pages of its own or of `origins`.
    pub fn refuse_strangers(&self, headers: &HeaderMap, origins: &[String]) -> Result<(), Problem> {
        if self.service.gate.is_open() { local(headers, origins) } else { Ok(()) }
    }
}

/// Listening on loopback is not enough to keep strangers out. A web page can make the user's own
/// browser call it, directly or by rebinding a name, and a proxy can forward the world to it.
fn local(headers: &HeaderMap, origins: &[String]) -> Result<(), Problem> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_loopback = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    });
    let is_forwarding =
        |name: &str| matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-");
    let cause = if !is_loopback {
        "its Host is not this machine"
    } else if text(header::ORIGIN)
        .is_some_and(|origin| origin.strip_prefix("http://") != Some(host) && !origins.iter().any(|own| own == origin))
    {
        "its Origin is another site"
    } else if headers.keys().any(|name| is_forwarding(name.as_str())) {
        "it was forwarded by a proxy"
    } else {
        return Ok(());
    };
    Err(Problem::new(
        StatusCode::FORBIDDEN,
        "local_only",
        format!("with no `auth` set, only local requests are served, and {cause}"),
    ))
}
