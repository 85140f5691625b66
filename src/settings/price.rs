//! What a call costs: as the provider reports it, or by the settings, or else by the public price table.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::price_table::Listing;
use super::{Model, Provider};
use crate::journal::Usage;
use crate::value::{Name, Usd};

const CACHE_WRITE_MULTIPLIER: f64 = 1.25;
/// For Anthropic's `inference_geo: us`.
const US_INFERENCE_MULTIPLIER: f64 = 1.1;

/// US dollars per million tokens, at the standard service tier.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Usd,
    /// For input read from the provider's cache; `input` unless given.
    pub cached_input: Option<Usd>,
    /// For input written to it; `input` unless given, or a quarter more at OpenAI, Azure and Anthropic.
    pub cache_write: Option<Usd>,
    pub output: Usd,
    /// Per thousand of the provider's own web searches; 10 unless given, or 14 at Gemini.
    pub web_search: Option<Usd>,
    /// The prices of a call with more input tokens than a threshold.
    pub long_context: Option<LongContextPrice>,
    /// The multiplier of the token prices for each service tier, such as `priority`.
    #[serde(default)]
    pub tiers: IndexMap<String, f64>,
}

/// US dollars per million tokens, for all the tokens of a call whose input exceeds `above_tokens`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongContextPrice {
    pub above_tokens: u64,
    pub input: Usd,
    pub cached_input: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub output: Usd,
}

/// What a response says of its own price, besides the usage.
#[derive(Default)]
pub struct Billing {
    /// The model that served the request.
    pub model: Option<Name>,
    /// The service tier that served the request, which can differ from the requested one.
    pub tier: Option<String>,
    pub is_us_inference: bool,
    pub reported_usd: Option<Usd>,
}

/// Where the token prices of a model come from.
#[derive(Clone, Copy)]
enum PriceSource<'a> {
    Settings(&'a Price),
    Table(Listing<'a>),
}

impl Model {
    /// The most that this usage can cost, whatever the provider writes to its cache and whichever tier serves it.
    pub fn most_cost(&self, usage: Usage) -> Option<Usd> {
        let has_write_price = self.price.as_ref().is_none_or(|price| price.cache_write.is_some());
        let writes_cache = has_write_price || self.get_capabilities().writes_cache;
        let all_written = Usage {
            cache_write_tokens: if writes_cache { usage.input_tokens } else { 0 },
            long_cache_write_tokens: if self.requests_long_cache() { usage.input_tokens } else { 0 },
            ..usage
        };
        let mut highest_cost = self.cost(usage).max(self.cost(all_written));
        if self.get_requested_tier().is_some() {
            let standard = Billing { tier: Some("default".into()), ..Billing::default() };
            highest_cost = highest_cost.max(self.compute_cost(all_written, &standard));
        }
        highest_cost
    }

    /// The cost at the tier that `options` request. `None` if the price is not known.
    pub fn cost(&self, usage: Usage) -> Option<Usd> {
        self.compute_cost(usage, &Billing::default())
    }

    /// `None` if the price is not known.
    pub fn compute_cost(&self, mut usage: Usage, billing: &Billing) -> Option<Usd> {
        // Other servers may report `usage.cost` in another currency.
        if self.provider == Provider::Openrouter && billing.reported_usd.is_some() {
            return billing.reported_usd;
        }
        if self.provider == Provider::Scripted && self.price.is_none() {
            return Some(Usd::default());
        }
        usage.cached_input_tokens = usage.cached_input_tokens.min(usage.input_tokens);
        usage.cache_write_tokens = usage.cache_write_tokens.min(usage.input_tokens - usage.cached_input_tokens);
        usage.long_cache_write_tokens = usage.long_cache_write_tokens.min(usage.cache_write_tokens);

        let source = self.find_price_source(billing)?;
        let mut token_cost = self.compute_token_cost(source, usage, None)?;
        if let Some(tier) = billing.tier.as_deref().or(self.get_requested_tier()) {
            let listed_cost = self.compute_token_cost(source, usage, Some(tier)).filter(|cost| *cost != token_cost);
            token_cost = listed_cost.unwrap_or_else(|| multiply(token_cost, self.get_tier_multiplier(tier)));
        }
        if billing.is_us_inference || self.options["inference_geo"] == "us" {
            token_cost = multiply(token_cost, US_INFERENCE_MULTIPLIER);
        }
        Some(token_cost + self.get_web_search_price().for_tokens(usage.web_searches.saturating_mul(1000)))
    }

    fn find_price_source<'a>(&'a self, billing: &'a Billing) -> Option<PriceSource<'a>> {
        if let Some(price) = &self.price {
            return Some(PriceSource::Settings(price));
        }
        // Another server may serve any model under a known name, at any price.
        let provider = self.provider.price_list().filter(|_| self.is_at_vendor())?;
        // At Azure, `model` is the name of a deployment, and only the response names the model.
        let served_model = billing.model.as_deref().filter(|_| self.provider == Provider::Azure);
        Some(PriceSource::Table(Listing { provider, model: served_model.or(self.model.as_deref())? }))
    }

    /// A long-lived cache write costs twice the input price, so it counts once as plain input and once more.
    fn compute_token_cost(&self, source: PriceSource, usage: Usage, tier: Option<&str>) -> Option<Usd> {
        let compute_cost = |usage| match source {
            PriceSource::Settings(price) => Some(self.compute_configured_cost(price, usage)),
            PriceSource::Table(listing) => listing.compute_cost(usage, tier),
        };
        let long_writes = usage.long_cache_write_tokens;
        let short_writes = usage.cache_write_tokens - long_writes;
        let cost = compute_cost(Usage { cache_write_tokens: short_writes, ..usage })?;
        if long_writes == 0 {
            return Some(cost);
        }
        // The whole input is priced, because its size selects the long-context price.
        let input_cost = compute_cost(Usage { input_tokens: usage.input_tokens, ..Usage::default() })?;
        Some(cost + input_cost.get_fraction(long_writes, usage.input_tokens))
    }

    fn compute_configured_cost(&self, price: &Price, usage: Usage) -> Usd {
        let (input, cached_input, cache_write, output) = match price.long_context {
            Some(long) if usage.input_tokens > long.above_tokens => {
                (long.input, long.cached_input, long.cache_write, long.output)
            }
            _ => (price.input, price.cached_input, price.cache_write, price.output),
        };
        let default_cache_write = match self.provider {
            Provider::Openai | Provider::OpenaiResponses | Provider::Azure | Provider::Anthropic => {
                multiply(input, CACHE_WRITE_MULTIPLIER)
            }
            _ => input,
        };
        input.for_tokens(usage.input_tokens - usage.cached_input_tokens - usage.cache_write_tokens)
            + cached_input.unwrap_or(input).for_tokens(usage.cached_input_tokens)
            + cache_write.unwrap_or(default_cache_write).for_tokens(usage.cache_write_tokens)
            + output.for_tokens(usage.output_tokens)
    }

    fn get_tier_multiplier(&self, tier: &str) -> f64 {
        let configured = self.price.as_ref().and_then(|price| price.tiers.get(tier).copied());
        configured.unwrap_or(match tier {
            "flex" => 0.5,
            "priority" if self.provider == Provider::Gemini => 1.8,
            "priority" | "fast" => 2.0,
            "ultrafast" => 6.0,
            _ => 1.0,
        })
    }

    /// Per thousand searches.
    fn get_web_search_price(&self) -> Usd {
        let default_usd = if self.provider == Provider::Gemini { 14 } else { 10 };
        let configured = self.price.as_ref().and_then(|price| price.web_search);
        configured.unwrap_or(Usd::from_nanos(default_usd * 1_000_000_000))
    }
}

/// Exact for a `multiplier` with up to six decimal digits.
fn multiply(amount: Usd, multiplier: f64) -> Usd {
    amount.get_fraction((multiplier * 1e6).round() as u64, 1_000_000)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_model(settings: Value) -> Model {
        serde_json::from_value(settings).unwrap()
    }

    fn build_usage(input_tokens: u64) -> Usage {
        Usage { input_tokens, ..Usage::default() }
    }

    #[test]
    fn table_prices_recent_models_tiers_and_long_context() {
        let azure_url = "https://shop.openai.azure.com/openai/v1";
        let cases = [
            (json!({ "provider": "anthropic", "model": "claude-sonnet-5-6" }), 100_000, "0.2"),
            (
                json!({ "provider": "anthropic", "model": "claude-opus-5-5", "options": { "speed": "fast" } }),
                100_000,
                "0.8",
            ),
            (json!({ "provider": "gemini", "model": "gemini-4-neon" }), 100_000, "0.3"),
            (json!({ "provider": "openai", "model": "gpt-6.2-sol" }), 100_000, "0.2"),
            (json!({ "provider": "openai", "model": "gpt-6.2-sol" }), 300_000, "1.2"),
            (
                json!({ "provider": "openai", "model": "gpt-6-luna", "options": { "service_tier": "priority" } }),
                100_000,
                "0.02",
            ),
            (json!({ "provider": "azure", "model": "gpt-6-luna", "base_url": azure_url }), 100_000, "0.01"),
            (json!({ "provider": "azure", "model": "gpt-6.2-sol", "base_url": azure_url }), 100_000, "0.2"),
        ];
        for (settings, input_tokens, expected) in cases {
            let cost = parse_model(settings.clone()).cost(build_usage(input_tokens));
            assert_eq!(cost, Some(expected.parse().unwrap()), "{settings}");
        }
    }

    #[test]
    fn table_does_not_price_another_server() {
        let model =
            parse_model(json!({ "provider": "openai", "model": "gpt-6-luna", "base_url": "https://gateway.example" }));
        assert_eq!(model.cost(build_usage(1000)), None);
    }

    #[test]
    fn reservation_covers_every_split_of_the_input() {
        let mut random = fastrand::Rng::with_seed(7);
        let models = [
            json!({ "provider": "anthropic", "model": "claude-sonnet-5-6", "options": { "cache_control": { "ttl": "1h" } } }),
            json!({ "provider": "openai", "model": "gpt-6-luna", "options": { "service_tier": "flex" } }),
            json!({ "provider": "openai", "model": "gpt-6-luna", "price": { "input": 1, "output": 2 } }),
        ];
        for model in models.map(parse_model) {
            for _ in 0..200 {
                let input_tokens = random.u64(1..400_000);
                let cache_write_tokens = random.u64(..=input_tokens);
                let long_writes = if model.requests_long_cache() { random.u64(..=cache_write_tokens) } else { 0 };
                let usage = Usage {
                    cache_write_tokens,
                    long_cache_write_tokens: long_writes,
                    cached_input_tokens: random.u64(..=input_tokens - cache_write_tokens),
                    ..build_usage(input_tokens)
                };
                let billing = Billing { tier: random.bool().then(|| "default".into()), ..Billing::default() };
                let cost = model.compute_cost(usage, &billing).unwrap();
                assert!(cost <= model.most_cost(build_usage(input_tokens)).unwrap(), "{usage:?}");
            }
        }
    }
}
