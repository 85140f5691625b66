use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT,
};
use hyper::{HeaderMap, Method};
use percent_encoding::percent_decode_str;
use url::Url;

pub struct Request<'a> {
    pub(super) url: &'a Url,
    pub(super) message: hyper::Request<Full<Bytes>>,
    /// A pooled connection that has been idle for longer is not used.
    pub max_idle_time: Duration,
}

impl<'a> Request<'a> {
    /// Of two headers with one name, the later holds. The error completes "X was not called:".
    pub fn new<'h>(
        method: Method,
        url: &'a Url,
        given: impl IntoIterator<Item = (&'h str, String)>,
        json: Option<Vec<u8>>,
    ) -> Result<Self, String> {
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(USER_AGENT, HeaderValue::from_static(super::USER_AGENT));
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(json.is_some().then_some((CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        // Some servers answer 411 without it, and hyper omits it for an empty body.
        if json.is_none() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        headers.extend(login(url).map(|login| (AUTHORIZATION, login)));
        for (name, value) in given {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| format!("its header `{name}` holds what no header can"))?;
            headers.insert(name, value);
        }
        let mut message = hyper::Request::new(Full::from(json.unwrap_or_default()));
        (*message.method_mut(), *message.headers_mut()) = (method, headers);
        Ok(Self { url, message, max_idle_time: super::MAX_IDLE_TIME })
    }
}

/// From `https://user:password@host`.
fn login(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())).try_into().ok()
}
