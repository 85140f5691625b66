//! Outgoing HTTP. Above all, it tells a request that was never sent from one that may have been carried out.
//!
//! It speaks HTTP/1.1 alone, so a connection that breaks puts one call in doubt and not a hundred. It follows
//! no redirect, which could lead anywhere, and repeats no request that has left, as that would not be journaled.

mod client;
mod dial;
mod link;
mod proxy;
mod request;
mod socket;

use std::borrow::Borrow;
use std::error::Error;
use std::time::Duration;

pub use client::{Answer, Client};
use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, StatusCode};
pub use proxy::select_proxy;
pub use request::Request;

use crate::journal::{CallError, Fate};
use crate::value::Period;

pub const LARGEST_ANSWER: usize = 16 << 20;
pub const USER_AGENT: &str = concat!("heddle/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// For a server that takes none of what is written to it.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Many servers drop an idle connection after 5 s. A request that crosses the drop would be in doubt for no reason.
pub const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
/// For a request that cannot be repeated. Gunicorn drops an idle connection after 2 s.
pub const MAX_IDLE_TIME_IF_NOT_IDEMPOTENT: Duration = Duration::from_secs(1);
/// A connection that is always busy would otherwise never follow a DNS change.
const MAX_CONNECTION_LIFETIME: Duration = Duration::from_secs(300);

/// The innermost one. Those around it may quote the URL, which may hold a secret.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}

/// `who` names the other end.
fn unreachable(who: &str, error: &(dyn Error + 'static)) -> CallError {
    let cause = cause(error).to_string();
    // `openssl req -x509` creates such a certificate by default, and curl accepts it.
    let hint = if cause.contains("CaUsedAsEndEntity") {
        "; the server presents a CA certificate as its own, so reissue it with `-addext basicConstraints=CA:FALSE`"
    } else {
        ""
    };
    CallError::new(Fate::NotTaken, "unreachable", format!("{who} cannot be reached: {cause}{hint}"))
}

fn broke(who: &str, error: &(dyn Error + 'static)) -> CallError {
    CallError::new(Fate::Unknown, "connection_lost", format!("the connection to {who} broke: {}", cause(error)))
}

/// For those that must use reqwest.
pub fn failure(who: &str, error: impl Borrow<reqwest::Error>) -> CallError {
    let error = error.borrow();
    // Only the outermost error quotes the URL.
    let Some(source) = error.source() else { return broke(who, &std::io::Error::other("the request failed")) };
    if error.is_connect() { unreachable(who, source) } else { broke(who, source) }
}

pub fn not_called(who: &str, cause: impl std::fmt::Display) -> CallError {
    CallError::new(Fate::Refused, "invalid_request", format!("{who} was not called: {cause}"))
}

pub fn timed_out(who: &str, limit: Period) -> CallError {
    CallError::new(Fate::Unknown, "timeout", format!("{who} timed out after {limit}"))
}

pub fn too_large(who: &str) -> CallError {
    CallError::new(
        Fate::Done,
        "answer_too_large",
        format!("{who} answered with more than the size limit of {} MiB", LARGEST_ANSWER >> 20),
    )
}

pub fn parse_retry_after(headers: &HeaderMap) -> Option<Period> {
    const LONGEST: Duration = Duration::from_secs(3600);
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            at.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default()
        }
    };
    Some(Period(wait.min(LONGEST)))
}

/// What an error status says about a request.
pub fn fate(status: StatusCode) -> Fate {
    match status.as_u16() {
        408 | 429 => Fate::NotTaken,
        // From a proxy that lost its own connection, Cloudflare's codes among them.
        502 | 504 | 520 | 524 => Fate::Unknown,
        500.. => Fate::Faulted,
        // "See other" and its older form are how a server says that it has done what was posted.
        302 | 303 => Fate::Done,
        _ => Fate::Refused,
    }
}
