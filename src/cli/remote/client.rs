//! Requests to a server, and what to tell the user when they fail.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode};
use url::{Host, Url};

use crate::template::percent_encode;
use crate::transport;
use crate::value::{Json, excerpt, is_id};

/// The longest that a request lets the server wait for a run.
pub const WAIT_SECONDS: u64 = 30;
/// Longer than that, and than the gap between a stream's heartbeats.
const SILENCE: Duration = Duration::from_secs(60);
const LARGEST_PAGE: usize = 1000;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Address {
    /// The server
    #[arg(long, env = "HEDDLE_URL", hide_env_values = true, default_value = "http://127.0.0.1:7420")]
    url: String,
    /// An API key or a token. The variable keeps it out of the list of processes
    #[arg(long, env = "HEDDLE_API_KEY", hide_env_values = true)]
    key: Option<String>,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    /// The same request may succeed in a moment.
    pub may_pass: bool,
}

/// The parameters of a query. Those without a value are left out.
pub type Query<'a> = [(&'a str, Option<&'a str>)];

impl Address {
    pub fn client(&self) -> anyhow::Result<Client> {
        let base = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.context("--url (or HEDDLE_URL) must be a URL such as http://127.0.0.1:7420")?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        if let Some(key) = self.key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            let mut bearer = HeaderValue::try_from(format!("Bearer {key}")).context("the key cannot go in a header")?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let http = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(SILENCE);
        let is_local = match base.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        Ok(Client { http: if is_local { http.no_proxy() } else { http }.build()?, base })
    }
}

/// The path of one of a thread's routes.
pub fn of_thread(thread: &str, route: &str) -> anyhow::Result<String> {
    anyhow::ensure!(is_id(thread), "a thread's id is 1 to 200 characters");
    // The URL standard resolves these even when they are percent-encoded.
    anyhow::ensure!(!matches!(thread, "." | ".."), "a thread named `{thread}` cannot be addressed in a URL");
    Ok(format!("threads/{}/{route}", percent_encode(thread)))
}

impl Client {
    fn url(&self, path: &str, query: &Query) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{path}", self.base.path().trim_end_matches('/')));
        url.query_pairs_mut().clear().extend_pairs(query.iter().filter_map(|(name, value)| Some((name, (*value)?))));
        url
    }

    /// Without what the URL may hold of a password.
    fn name(&self) -> String {
        format!("the server at {}", self.base.origin().ascii_serialization())
    }

    pub async fn get(&self, path: &str, query: &Query<'_>) -> Result<Json, Failure> {
        self.document(self.http.get(self.url(path, query))).await
    }

    pub async fn post(&self, path: &str, query: &Query<'_>, body: &Json) -> Result<Json, Failure> {
        self.document(self.http.post(self.url(path, query)).json(body)).await
    }

    /// `None` if the thread has nothing more to tell.
    pub async fn stream(&self, path: &str, after: u64) -> Result<Option<Response>, Failure> {
        let request = self.http.get(self.url(path, &[("after", Some(&after.to_string()))]));
        let response = self.send(request.header(ACCEPT, "text/event-stream")).await?;
        match response.headers().get("content-type") {
            _ if response.status() == StatusCode::NO_CONTENT => Ok(None),
            Some(kind) if kind.as_bytes().starts_with(b"text/event-stream") => Ok(Some(response)),
            _ => Err(self.stranger()),
        }
    }

    /// Follows `next` until it has `most` items, and gives them as one page.
    pub async fn list(&self, path: &str, query: &Query<'_>, after: Option<&str>, most: usize) -> Result<Json, Failure> {
        let (mut items, mut after) = (Vec::new(), after.map(String::from));
        loop {
            let limit = (most - items.len()).min(LARGEST_PAGE).to_string();
            let mut page =
                self.get(path, &[query, &[("after", after.as_deref()), ("limit", Some(&limit))]].concat()).await?;
            items.append(page.get_mut("items").and_then(Json::as_array_mut).ok_or_else(|| self.stranger())?);
            after = page["next"].as_str().map(Into::into);
            if after.is_none() || items.len() >= most {
                page["items"] = items.into();
                return Ok(page);
            }
        }
    }

    async fn document(&self, request: RequestBuilder) -> Result<Json, Failure> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.broken(error))?;
        serde_json::from_slice(&body).ok().filter(Json::is_object).ok_or_else(|| self.stranger())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(|error| self.broken(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Json = response.json().await.unwrap_or_default();
        let mut message = match problem["detail"].as_str().zip(problem["code"].as_str()) {
            Some((detail, code)) => format!("{} ({code})", excerpt(detail, 2000)),
            None => format!("{} answered {status}", self.name()),
        };
        if status == StatusCode::UNAUTHORIZED {
            message += "; give a key with --key or HEDDLE_API_KEY";
        } else if problem["code"] == "no_such_route" {
            message += "; check --url, which ends before /v1";
        }
        Err(Failure { message, may_pass: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS })
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let hint = if error.is_connect() { "; start it with `heddle serve`, or name another with --url" } else { "" };
        Failure { message: transport::failure(&self.name(), error).message + hint, may_pass: true }
    }

    fn stranger(&self) -> Failure {
        Failure { message: format!("{} does not answer as Heddle does; check --url", self.name()), may_pass: false }
    }
}
