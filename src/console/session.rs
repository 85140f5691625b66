//! Signing in and out.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};

use super::answer::{Answer, redirect};
use super::visit::{Fields, Post};
use crate::access::Session;
use crate::api::Shared;

const COOKIE: &str = "heddle_session";

pub fn of(headers: &HeaderMap) -> Option<Session> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == COOKIE)
        .map(|cookie| Session(cookie.value().into()))
}

pub async fn sign_in(State(api): State<Shared>, request: Request) -> Answer {
    // Heddle sees plain HTTP behind its proxy, but the browser says how it came.
    let is_secure =
        request.headers().get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let session = api.service.gate.sign_in(Fields::posted(request, &api).await?.text("key").trim()).await?;
    // Lax, so that a link from a chat message leads straight to its thread.
    let cookie =
        Cookie::build((COOKIE, session.0)).path("/").http_only(true).same_site(SameSite::Lax).secure(is_secure);
    Ok(([(header::SET_COOKIE, cookie.to_string())], redirect("/", &[])).into_response())
}

pub async fn sign_out(Post(visit, _): Post) -> Answer {
    if let Some(session) = &visit.session {
        visit.service().gate.sign_out(session).await?;
    }
    Ok(([(header::SET_COOKIE, Cookie::build(COOKIE).path("/").removal().to_string())], redirect("/", &[]))
        .into_response())
}
