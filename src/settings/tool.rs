use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Http, McpTool, Settings};
use crate::journal::Retrieval;
use crate::template::Template;
use crate::value::{Json, JsonMap, Name, Period, Schema, listed, suggest};
use crate::workflow::{Retry, Risk, ToolApproval, ToolSpec, check_known, check_properties, check_schema, check_usage};
use crate::yaml::Place;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// What a model is told: when to use the tool, and when not.
    #[serde(default)]
    pub description: String,
    /// Required, unless the tool's MCP server gives one.
    pub risk: Option<Risk>,
    /// Whether the same call may be sent again. False unless the method is GET.
    pub idempotent: Option<bool>,
    /// A JSON Schema for the arguments.
    pub parameters: Option<Schema>,
    pub http: Option<Http>,
    pub mcp: Option<McpTool>,
    /// Runs this workflow, with the arguments as its input.
    pub workflow: Option<Name>,
    pub search: Option<SearchTool>,
    pub remember: Option<RememberTool>,
    pub recall: Option<RecallTool>,
    pub rust: Option<RustTool>,
    /// The tool to call with the same arguments when this one has failed.
    pub fallback: Option<Name>,
    /// For how long a result answers the same call by the same user.
    pub cache: Option<Period>,
    /// Arguments whose values are masked.
    #[serde(default)]
    pub sensitive: Vec<Name>,
    /// How much of a result a model is shown; 20,000 unless given.
    pub max_result_chars: Option<NonZeroU32>,
    /// 30s unless given.
    pub timeout: Option<Period>,
    pub retry: Option<Retry>,
    pub approval: Option<ToolApproval>,
}

/// Searches a knowledge collection for the argument `query`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchTool {
    pub collection: Name,
    /// 5 unless given.
    pub limit: Option<NonZeroU32>,
    pub filter: Option<JsonMap>,
}

/// Stores a long-term memory of the run's user.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RememberTool {}

/// Searches the memories of the run's user for the argument `query`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecallTool {
    /// 5 unless given.
    pub limit: Option<NonZeroU32>,
    pub min_score: Option<f32>,
}

/// A function that a program which embeds Heddle registers under the tool's name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RustTool {}

impl Tool {
    /// For the kinds that Heddle answers itself: what is asked, and the arguments that no caller can change.
    pub fn retrieval(&self) -> Option<(Retrieval, Json)> {
        let search = self.search.as_ref().map(|tool| {
            (Retrieval::Search(tool.collection.clone()), json!({ "limit": tool.limit, "filter": tool.filter }))
        });
        let recall = self
            .recall
            .as_ref()
            .map(|tool| (Retrieval::Recall, json!({ "limit": tool.limit, "min_score": tool.min_score })));
        search.or(recall).or(self.remember.as_ref().map(|_| (Retrieval::Remember, json!({}))))
    }

    /// The part that runs are pinned to.
    pub fn spec(&self, settings: &Settings) -> ToolSpec {
        ToolSpec {
            description: self.description.clone(),
            parameters: self.parameters.clone().or_else(|| self.retrieval().map(|(kind, _)| parameters(&kind))),
            risk: self.risk(settings).unwrap_or(Risk::High),
            idempotent: self
                .idempotent
                .unwrap_or_else(|| self.retrieval().is_some() || self.http.as_ref().is_some_and(Http::is_get)),
            retry: self.retry,
            approval: self.approval.clone().unwrap_or_default(),
            fallback: self.fallback.clone(),
            sensitive: self.sensitive.clone(),
            max_result_chars: self.max_result_chars,
            is_described_by_server: self.mcp.is_some() && self.parameters.is_none(),
            workflow: self.workflow.clone(),
            embeds: self.search.is_some() || self.recall.is_some(),
        }
    }

    fn risk(&self, settings: &Settings) -> Option<Risk> {
        self.risk.or_else(|| settings.mcp_servers.get(&self.mcp.as_ref()?.server)?.risk)
    }

    pub(super) fn check(&self, settings: &Settings, collections: &[Name], place: Place) {
        let (risk, parameters) = (self.risk(settings), self.parameters.as_ref());
        if risk.is_none() && !(place.has("risk") && place.at("risk").is_blank()) {
            place.fault("`risk` is missing", "add `risk: low`, `medium` or `high`");
        }
        const KINDS: [&str; 7] = ["http", "mcp", "workflow", "search", "remember", "recall", "rust"];
        let has_none = self.http.is_none()
            && self.mcp.is_none()
            && self.workflow.is_none()
            && self.retrieval().is_none()
            && self.rust.is_none();
        if KINDS.into_iter().filter(|kind| place.has(kind)).count() != 1 || (has_none && !place.is_damaged()) {
            place.fault(
                format!("a tool has exactly one of {}", listed(KINDS)),
                "such as `http: {method, url}`, or `remember: {}`",
            );
        }
        check_schema(parameters, place.at("parameters"));
        self.http.iter().for_each(|http| http.check(parameters, place.at("http")));
        self.mcp.iter().for_each(|mcp| {
            check_known("MCP server", &mcp.server, settings.mcp_servers.keys(), place.at("mcp").at("server"))
        });
        self.search.iter().for_each(|search| {
            check_known("collection", &search.collection, collections, place.at("search").at("collection"))
        });
        if let Some(known) = parameters.and_then(|schema| schema.json()["properties"].as_object()) {
            for name in self.sensitive.iter().filter(|name| !known.contains_key(&***name)) {
                place
                    .at("sensitive")
                    .holding(name)
                    .fault(format!("the tool has no parameter `{name}`"), suggest(name, known.keys()));
            }
        }
        for key in ["cache", "timeout", "retry", "fallback"]
            .into_iter()
            .filter(|key| self.workflow.is_some() && place.has(key))
        {
            place
                .key(key)
                .fault(format!("`{key}` has no effect on a workflow"), "set it on that workflow's own nodes and tools");
        }
        if self.cache.is_some() && (self.remember.is_some() || self.recall.is_some()) {
            place.key("cache").fault("a memory would outlive its deletion, or not be stored", "leave `cache` out");
        } else if self.cache.is_some() && risk > Some(Risk::Low) {
            place
                .key("cache")
                .fault("an approved call would be answered without being made", "`cache` goes with `risk: low`");
        }
        let Some(approval) = &self.approval else { return };
        if risk == Some(Risk::Low) {
            place
                .key("approval")
                .fault("a tool of low risk is never put up for approval", "set `risk` to `medium` or `high`");
        }
        approval
            .title
            .iter()
            .for_each(|title| check_template(title, &["args", "run"], parameters, place.at("approval").at("title")));
    }
}

fn parameters(kind: &Retrieval) -> Schema {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let (properties, required) = match kind {
        Retrieval::Search(_) => (json!({ "query": text("What to look for.") }), "query"),
        Retrieval::Remember => {
            let entity = json!({ "type": text("Such as order."), "id": text("Such as A-1001.") });
            let properties = json!({
                "text": text("One fact about the user, as a full sentence that stands by itself."),
                "action": text("What the user did or wanted, in a word or two, such as refund."),
                "entity": { "type": "object", "description": "What it is about.", "properties": entity, "required": ["type", "id"], "additionalProperties": false },
                "importance": { "type": "integer", "minimum": 1, "maximum": 5 },
                "pinned": { "type": "boolean", "description": "True for what stays true, such as an allergy. It is then never forgotten." },
            });
            (properties, "text")
        }
        _ => (json!({ "query": text("What to recall of this user. It may name a time, such as yesterday.") }), "query"),
    };
    Schema::of_object(properties, json!([required]))
}

pub(super) fn check_template(template: &Template, variables: &[&str], parameters: Option<&Schema>, place: Place) {
    let usage = template.usage();
    check_usage(&usage, variables, place);
    check_properties(&usage, &["args"], parameters, place);
}
