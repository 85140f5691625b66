//! `heddle.yaml`: the models, tools, limits and keys of a project.
//!
//! These types hold secrets, so they are neither `Debug` nor `Serialize`.

mod auth;
mod budget;
mod capabilities;
mod http;
mod mcp;
mod model;
mod options;
mod price;
mod price_table;
mod provider;
mod retrieval;
mod schedule;
mod tool;
mod webhook;

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use auth::Auth;
pub use auth::{Key, Oidc};
pub use budget::{Budget, Payer, Span};
pub use capabilities::{Capabilities, ChatToolSupport, ReasoningRequirement, Sampling, SchemaSubset, TokenLimitField};
pub use http::Http;
pub use mcp::{McpServer, McpTool};
pub use model::{Model, ScriptedReply};
pub use price::Billing;
pub use provider::{Api, OutputMode, Provider};
pub use retrieval::{Alerts, Embeddings, Knowledge, Memory};
pub use schedule::Schedule;
pub use tool::Tool;
pub use webhook::Webhook;

use crate::value::{Name, Period, nonzero};
use crate::workflow::{check_format, check_known, check_name};
use crate::yaml::Place;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The version of the file format: 1.
    pub format: u32,
    /// By alias. Workflows name aliases, never vendors.
    #[serde(default)]
    pub models: IndexMap<Name, Model>,
    #[serde(default)]
    pub tools: IndexMap<Name, Tool>,
    #[serde(default)]
    pub mcp_servers: IndexMap<Name, McpServer>,
    #[serde(default)]
    pub budgets: Vec<Budget>,
    pub embeddings: Option<Embeddings>,
    #[serde(default)]
    pub memory: Memory,
    #[serde(default)]
    pub knowledge: Knowledge,
    #[serde(default)]
    pub retrieval_alerts: Alerts,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub server: Server,
    /// Without it the service listens on loopback only.
    pub auth: Option<Auth>,
    /// The sites whose pages may call the API, such as `https://app.example.com`.
    #[serde(default)]
    pub cors_origins: Vec<String>,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    #[serde(default)]
    pub schedules: IndexMap<Name, Schedule>,
    #[serde(default)]
    pub retention: Retention,
    #[serde(default)]
    pub traces: Traces,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Further runs wait, in order. A paused run does not count.
    pub max_concurrent_runs: NonZeroU32,
    /// On all replicas together.
    pub max_concurrent_runs_per_user: NonZeroU32,
    /// How many runs may wait on one replica. New ones past that are refused.
    pub max_queued_runs: NonZeroU32,
    pub max_queued_runs_per_user: NonZeroU32,
    /// On one replica, event streams included.
    pub max_open_requests: NonZeroU32,
    pub max_request_bytes: NonZeroU32,
    /// For each end user, on each replica.
    pub max_requests_per_minute_per_user: NonZeroU32,
    /// For each key that has no limit of its own, on each replica.
    pub max_requests_per_minute_per_key: Option<NonZeroU32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrent_runs: nonzero(1024),
            max_concurrent_runs_per_user: nonzero(16),
            max_queued_runs: nonzero(200_000),
            max_queued_runs_per_user: nonzero(10_000),
            max_open_requests: nonzero(20_000),
            max_request_bytes: nonzero(16 << 20),
            max_requests_per_minute_per_user: nonzero(600),
            max_requests_per_minute_per_key: None,
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// How long an event stream may be silent before a comment keeps it open.
    pub heartbeat: Period,
    /// How long a shutdown waits for calls in flight.
    pub drain: Period,
}

impl Default for Server {
    fn default() -> Self {
        Self { heartbeat: Period::seconds(10), drain: Period::seconds(25) }
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// How long a thread is kept after its last run has ended. For ever unless given.
    pub threads: Option<Period>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Traces {
    /// Adds prompts, replies, tools' arguments and results, and errors' messages to the spans.
    pub content: bool,
}

impl Settings {
    pub fn check(&self, file: Place, collections: &[Name]) {
        check_format(self.format, file);
        for (alias, model) in &self.models {
            check_name(alias, file.at("models").key(alias));
            model.check(file.at("models").at(alias));
            check_fallbacks("model", alias, &self.models, |model| model.fallback.as_ref(), file.at("models"));
        }
        for (name, tool) in &self.tools {
            check_name(name, file.at("tools").key(name));
            tool.check(self, collections, file.at("tools").at(name));
            check_fallbacks("tool", name, &self.tools, |tool| tool.fallback.as_ref(), file.at("tools"));
        }
        self.mcp_servers.iter().for_each(|(name, server)| server.check(file.at("mcp_servers").at(name)));
        self.check_retrieval(file);
        if self.server.heartbeat.0.is_zero() {
            file.at("server").at("heartbeat").fault("`heartbeat` cannot be zero", "10s suits most proxies");
        }
        if self.retention.threads.is_some_and(|age| age.0.is_zero()) {
            file.at("retention").at("threads").fault(
                "threads would be deleted before they can be read",
                "to keep them for ever, leave `threads` out",
            );
        }
        if let Some(age) = self.retention.threads.filter(|age| !age.0.is_zero() && *age < Period::seconds(3600)) {
            file.at("retention")
                .at("threads")
                .warn(format!("threads are deleted {age} after they end"), "`m` is minutes; three months is 90d");
        }
        for (name, schedule) in &self.schedules {
            check_name(name, file.at("schedules").key(name));
            schedule.check(file.at("schedules").at(name));
        }
        if let Some(auth) = &self.auth {
            auth.check(file.at("auth"));
        }
        for (index, origin) in self.cors_origins.iter().enumerate() {
            auth::check_origin(origin, self.auth.is_some(), file.at("cors_origins").item(index));
        }
        for (index, webhook) in self.webhooks.iter().enumerate() {
            webhook.check(&self.webhooks[..index], file.at("webhooks").item(index));
        }
    }
}

fn check_fallbacks<T>(
    what: &str,
    name: &Name,
    all: &IndexMap<Name, T>,
    fallback: impl Fn(&T) -> Option<&Name>,
    place: Place,
) {
    let Some(first) = fallback(&all[name]) else { return };
    let place = place.at(name).at("fallback");
    check_known(what, first, all.keys(), place);
    if std::iter::successors(Some(first), |next| fallback(all.get(*next)?)).take(all.len()).any(|next| next == name) {
        place
            .fault(format!("the fallbacks of `{name}` lead back to it"), "end the chain at one that has no `fallback`");
    }
}

fn check_url(url: &str, place: Place) {
    if !url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        place.fault("this is not an HTTP URL", "write it in full, such as http://127.0.0.1:8080/v1");
    }
}

fn check_header_names<'a>(names: impl Iterator<Item = &'a String>, headers: Place) {
    for name in names.filter(|name| hyper::header::HeaderName::try_from(*name).is_err()) {
        headers.key(name).fault(format!("`{name}` cannot be a header's name"), "use letters, digits and `-`");
    }
}
