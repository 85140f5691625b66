use std::fmt;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An exact amount of US dollars. It is written as a decimal string, never as a float.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Decimal")]
#[schemars(schema_with = "amount_schema", inline, !try_from)]
pub struct Usd(Decimal);

impl Usd {
    /// The cost of `tokens` when this is the price of a million.
    pub fn for_tokens(self, tokens: u64) -> Self {
        self.get_fraction(tokens, 1_000_000)
    }

    /// `numerator / denominator` of the amount. `denominator` must not be 0.
    pub fn get_fraction(self, numerator: u64, denominator: u64) -> Self {
        Self((self.0.saturating_mul(numerator.into()) / Decimal::from(denominator)).normalize())
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()).normalize())
    }

    /// In billionths, rounded up.
    pub fn nanos(self) -> i64 {
        self.0.saturating_mul(1_000_000_000.into()).ceil().to_i64().unwrap_or(i64::MAX)
    }

    pub fn from_nanos(nanos: i64) -> Self {
        Self(Decimal::new(nanos.max(0), 9).normalize())
    }

    /// For comparisons in expressions. Nothing is added up in this form.
    pub fn approximate(self) -> f64 {
        self.0.to_f64().unwrap_or(f64::MAX)
    }
}

impl TryFrom<Decimal> for Usd {
    type Error = &'static str;

    fn try_from(amount: Decimal) -> Result<Self, Self::Error> {
        if amount < Decimal::ZERO { Err("an amount of money cannot be negative") } else { Ok(Self(amount.normalize())) }
    }
}

impl std::str::FromStr for Usd {
    type Err = rust_decimal::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|amount: Decimal| Self(amount.normalize()))
    }
}

impl std::ops::Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0).normalize())
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn amount_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    const DECIMAL: &str = r"^\d*\.?\d+$";
    if generator.contract().is_serialize() {
        return schemars::json_schema!({ "type": "string", "pattern": DECIMAL, "examples": ["0.00033"] });
    }
    schemars::json_schema!({ "type": ["number", "string"], "minimum": 0, "pattern": DECIMAL })
}
