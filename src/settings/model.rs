use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::price::Price;
use super::provider::OpenaiApi;
use super::{Api, OutputMode, Provider, TokenLimitField};
use crate::engine::ModelSpec;
use crate::journal::Usage;
use crate::template::{Condition, Data, Template};
use crate::value::{Json, Name, Period};
use crate::workflow::{Retry, check_usage};
use crate::yaml::Place;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub provider: Provider,
    /// The provider's name for the model.
    pub model: Option<Name>,
    pub base_url: Option<String>,
    /// `responses` at OpenAI's own URL unless given, and `chat_completions` at other compatible servers.
    pub api: Option<OpenaiApi>,
    #[schemars(with = "Option<String>")]
    pub api_key: Option<SecretString>,
    /// Without it, a public table is asked, and failing that the cost is recorded as unknown.
    pub price: Option<Price>,
    pub max_output_tokens: Option<NonZeroU32>,
    /// The field of a chat completions request that carries it. The default depends on the provider and the model.
    pub token_limit_field: Option<TokenLimitField>,
    /// The longest that one call may take; 10m unless given.
    pub timeout: Option<Period>,
    /// The longest silence within a call; 2m unless given.
    pub stall_timeout: Option<Period>,
    #[serde(default)]
    pub retry: Retry,
    /// The most calls in flight from one server; 1024 unless given.
    pub max_concurrent: Option<NonZeroU32>,
    /// The alias to try when this model has failed.
    pub fallback: Option<Name>,
    /// True unless given.
    pub stream: Option<bool>,
    /// True unless given. False accepts a response without a stop reason as complete.
    pub requires_stop_reason: Option<bool>,
    pub structured_output: Option<OutputMode>,
    /// Whether to mark prompts for Anthropic's cache; true unless given.
    pub prompt_caching: Option<bool>,
    /// Sent with each request.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// Merged into each request's body, in the provider's own terms.
    #[serde(default)]
    pub options: Json,
    /// What the `scripted` provider answers. The first whose `when` holds is taken.
    #[serde(default)]
    pub replies: Vec<ScriptedReply>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptedReply {
    /// An expression over `node`, `prompt`, `messages` and `round`.
    pub when: Option<Condition>,
    pub text: Option<Template>,
    /// Sent as JSON text, for an agent with `output`.
    pub output: Option<Data>,
    #[serde(default)]
    pub tool_calls: Vec<ScriptedCall>,
    /// Unless given, a token is counted for every four bytes.
    pub usage: Option<Usage>,
    /// A pause before each word.
    pub pace: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptedCall {
    pub name: String,
    pub args: Option<Data>,
}

impl Model {
    pub fn name(&self) -> Name {
        self.model.clone().unwrap_or_else(|| "scripted".into())
    }

    pub fn base_url(&self) -> &str {
        self.base_url.as_deref().unwrap_or(self.provider.base_url())
    }

    /// The headers of the settings, after the key in the header and scheme that the API wants it in.
    pub fn credentials(&self, key_header: (&'static str, &str)) -> impl Iterator<Item = (&str, String)> {
        let (header, scheme) = if self.provider == Provider::Azure { ("api-key", "") } else { key_header };
        let key = self.api_key.as_ref().map(|key| (header, format!("{scheme}{}", key.expose_secret())));
        key.into_iter()
            .chain(self.headers.iter().map(|(name, value)| (name.as_str(), value.expose_secret().to_owned())))
    }

    pub fn streams(&self) -> bool {
        self.stream.unwrap_or(true)
    }

    /// Whether the host of `base_url` is `domain` or one of its subdomains.
    fn is_in_domain(&self, domain: &str) -> bool {
        let url = url::Url::parse(self.base_url()).ok();
        let subdomain = url.as_ref().and_then(|url| url.host_str()?.strip_suffix(domain));
        subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    }

    pub(super) fn is_at_openai(&self) -> bool {
        self.is_in_domain("api.openai.com")
    }

    pub(super) fn is_at_azure(&self) -> bool {
        self.is_in_domain("azure.com")
    }

    /// Whether `base_url` is the server of the provider's vendor, and not a compatible one.
    pub(super) fn is_at_vendor(&self) -> bool {
        let parse_origin = |url| url::Url::parse(url).ok().map(|url| url.origin());
        match self.provider {
            Provider::Azure => self.is_at_azure(),
            provider => parse_origin(self.base_url()) == parse_origin(provider.base_url()),
        }
    }

    pub(super) fn check(&self, place: Place) {
        match self.provider {
            Provider::Scripted if self.replies.is_empty() && !place.is_damaged() => {
                place.fault("this scripted model has no `replies`", "add one, such as `replies: [{text: Hello}]`");
            }
            Provider::Scripted => {}
            _ if self.model.is_none() && !place.at("model").is_damaged() => {
                place.fault("`model` is missing", "give the provider's name for the model")
            }
            _ => {}
        }
        match self.base_url() {
            "" if !place.has("base_url") => {
                place.fault("`base_url` is missing", "give https://RESOURCE.openai.azure.com/openai/v1")
            }
            url => super::check_url(url, place.at("base_url")),
        }
        super::check_header_names(self.headers.keys(), place.at("headers"));
        self.check_options(place.at("options"));
        if self.api.is_some() && !matches!(self.provider.api(), Api::ChatCompletions | Api::Responses) {
            place.key("api").fault("`api` does not apply to this `provider`, which has one API", "remove `api`");
        }
        for route in ["/chat/completions", "/responses"] {
            if self.base_url().trim_end_matches('/').ends_with(route) {
                place.at("base_url").fault("`base_url` includes the route", format!("leave out `{route}`"));
            }
        }
        for (tier, multiplier) in self.price.iter().flat_map(|price| &price.tiers) {
            if !multiplier.is_finite() || *multiplier <= 0.0 {
                place.at("price").at("tiers").at(tier).fault(
                    format!("the multiplier of the tier `{tier}` must be above 0, got {multiplier}"),
                    "give its price relative to the standard tier, such as 2",
                );
            }
        }
        for (index, reply) in self.replies.iter().enumerate() {
            let check = |usage, source| {
                check_usage(
                    &usage,
                    &["node", "prompt", "messages", "round"],
                    place.at("replies").item(index).holding(source),
                )
            };
            let data = reply.output.iter().chain(reply.tool_calls.iter().flat_map(|call| &call.args));
            data.flat_map(Data::templates)
                .chain(&reply.text)
                .for_each(|template| check(template.usage(), template.source()));
            reply.when.iter().for_each(|when| check(when.usage(), when.source()));
        }
    }
}

impl From<&Model> for ModelSpec {
    fn from(model: &Model) -> Self {
        let max_output_tokens = model.max_output_tokens.map(Into::into);
        Self { model: model.name(), retry: model.retry, fallback: model.fallback.clone(), max_output_tokens }
    }
}
