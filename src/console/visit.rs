//! One request to the console: who makes it, and what it asks or posts.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse};
use minijinja::value::merge_maps;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::answer::{Answer, ProblemPage};
use super::render::{render, shared};
use super::session;
use crate::access::{Caller, Denied, Right, Session};
use crate::api::extract::{Query, read};
use crate::api::{Problem, Shared};
use crate::service::{Service, ThreadHandle};
use crate::value::Json;

/// The badge on the inbox counts no further.
const MOST_COUNTED: usize = 1000;

/// The filters into which an id is typed.
const ID_FILTERS: [&str; 5] = ["user_id", "thread_id", "prefix", "by", "role"];

pub struct Visit {
    pub api: Shared,
    pub caller: Caller,
    /// None with no `auth`.
    pub session: Option<Session>,
    /// Without what a filter's form has left blank.
    pub query: Fields,
}

/// The names and values of a query or a form.
#[derive(Clone)]
pub struct Fields(pub Vec<(String, String)>);

/// A form that came from one of this session's own pages.
pub struct Post(pub Visit, pub Fields);

impl Fields {
    fn parse(bytes: &[u8]) -> Self {
        // A browser sends each line break as CRLF, whatever was typed.
        Self(
            url::form_urlencoded::parse(bytes)
                .map(|(name, value)| (name.into(), value.replace("\r\n", "\n")))
                .collect(),
        )
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// An id that may have been typed or pasted, without whitespace at its ends. A link to an id that really has such
    /// whitespace adds the field `exact`.
    pub fn get_typed_id(&self, name: &str) -> Option<&str> {
        let id = if self.given("exact").is_some() { self.text(name) } else { self.text(name).trim() };
        Some(id).filter(|id| !id.is_empty())
    }

    pub fn encoded(&self) -> String {
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        Query::parse(&self.encoded()).map(|query| query.0)
    }

    /// Refuses a form that a page of another site has posted, which covers the sign-in form too.
    pub async fn posted(request: Request, api: &Shared) -> Result<Self, Problem> {
        api.refuse_strangers(request.headers(), &[])?;
        if is_cross_site(request.headers()) {
            return Err(forged());
        }
        Ok(Self::parse(&read(request, api).await?))
    }
}

/// Browsers say so over HTTPS and on localhost. Elsewhere, a proxy must pass on the `Host`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(header::HOST.as_str()),
        (None, None) => false,
    }
}

fn forged() -> Problem {
    Problem::new(
        StatusCode::FORBIDDEN,
        "cross_site",
        "this form did not come from this session's pages; load the page again",
    )
}

impl FromRequestParts<Shared> for Visit {
    type Rejection = ProblemPage;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Answer<Self> {
        api.refuse_strangers(&parts.headers, &[])?;
        let gate = &api.service.gate;
        let session = session::of(&parts.headers).filter(|_| !gate.is_open());
        let caller = match &session {
            Some(session) => gate.identify_session(session).await?,
            None if gate.is_open() => gate.identify(None).await?,
            None => return Err(Denied::SIGNED_OUT.into()),
        };
        let raw_query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query = raw_query.0.iter().filter_map(|(name, value)| {
            let value = if ID_FILTERS.contains(&name.as_str()) { raw_query.get_typed_id(name)? } else { value };
            (!value.is_empty()).then(|| (name.clone(), value.to_owned()))
        });
        let query = Fields(query.collect());
        Ok(Self { api: api.clone(), caller, session, query })
    }
}

impl FromRequest<Shared> for Post {
    type Rejection = ProblemPage;

    async fn from_request(request: Request, api: &Shared) -> Answer<Self> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, api).await?;
        let fields = Fields::posted(Request::from_parts(parts, body), api).await?;
        if visit.session.as_ref().is_some_and(|session| !session.has_sent(fields.text("form_token"))) {
            return Err(forged().into());
        }
        Ok(Self(visit, fields))
    }
}

impl Visit {
    pub fn service(&self) -> &Service {
        &self.api.service
    }

    pub fn thread(&self, id: &str) -> Answer<ThreadHandle<'_>> {
        Ok(self.service().thread(&self.caller, id)?)
    }

    /// For the filters.
    pub fn workflow_names(&self) -> Json {
        self.service()
            .workflows(&self.caller, "", usize::MAX)
            .items
            .iter()
            .map(|workflow| workflow["name"].clone())
            .collect()
    }

    /// Renders a template with `content`, and with what every page shows.
    pub async fn page(&self, template: &str, content: impl Serialize) -> Answer {
        let mut filters = self.query.clone();
        filters.0.retain(|(name, _)| name != "after");
        let frame = json!({
            "me": {
                "name": self.caller.name, "tenant": self.caller.tenant, "may_run": self.caller.has(Right::Run),
                "form_token": self.session.as_ref().map(Session::form_token),
            },
            "open_count": self.service().count_open(&self.caller, MOST_COUNTED).await?,
            "query": self.query.0.iter().cloned().collect::<Json>(),
            "filters": filters.encoded(),
        });
        Ok(Html(render(template, merge_maps([shared(frame), shared(content)]))).into_response())
    }
}
