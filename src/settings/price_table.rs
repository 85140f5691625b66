//! Public list prices, from the `genai-prices` crate.

use std::sync::LazyLock;

use genai_prices::{Calculator, PriceRequest, UsageKey};
use rust_decimal::Decimal;

use crate::journal::Usage;
use crate::value::Usd;

/// The models that are missing or outdated in the crate's table, with the prices of Pydantic's Python package
/// of the same name (MIT; see `price_table-LICENSE.txt`). `scripts/prices` generates the file.
static RECENT_PRICES: LazyLock<Calculator> =
    LazyLock::new(|| Calculator::from_json(include_str!("price_table.json")).expect("a unit test decodes the table"));

/// One model of one provider in the table.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub provider: &'a str,
    pub model: &'a str,
}

impl Listing<'_> {
    /// `None` if the model is not listed. A `tier` that is not listed has the standard price.
    pub fn compute_cost(self, usage: Usage, tier: Option<&str>) -> Option<Usd> {
        let counts = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, usage.input_tokens as f64),
            (UsageKey::CACHE_READ_TOKENS, usage.cached_input_tokens as f64),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens as f64),
            (UsageKey::OUTPUT_TOKENS, usage.output_tokens as f64),
        ]);
        let calculate_price = |table: &Calculator, provider: &str| {
            let mut request = PriceRequest::new(self.model, &counts).with_provider_id(provider);
            if let Some(tier) = tier {
                let key = if provider == "anthropic" { "speed" } else { "service_tier" };
                request = request.with_price_context(key, tier);
            }
            table.calculate(&request).ok()
        };
        // Azure charges OpenAI's prices for the models that it does not list itself.
        let recent_provider = if self.provider == "azure" { "openai" } else { self.provider };
        let price = calculate_price(&RECENT_PRICES, recent_provider)
            .or_else(|| calculate_price(Calculator::bundled(), self.provider))?;
        // The table computes in floats. Its rates have few digits, so rounding recovers the exact amount.
        Decimal::try_from(price.total_price).ok()?.round_dp(12).try_into().ok()
    }
}
