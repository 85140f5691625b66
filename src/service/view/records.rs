//! The items of lists, and other small answers. Their doc comments are the API's reference.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::shapes::Time;
use crate::engine::Status;
use crate::store::DeliveryStatus;
use crate::value::{Name, Usd};

#[derive(Serialize, JsonSchema)]
pub struct Thread<'a> {
    pub thread_id: &'a str,
    pub workflow: &'a str,
    pub user_id: Option<&'a str>,
    /// That of its current run, or else its last.
    #[schemars(with = "Status")]
    pub status: &'a str,
    #[schemars(with = "Time")]
    pub created_at: Option<Timestamp>,
    #[schemars(with = "Time")]
    pub updated_at: Option<Timestamp>,
}

/// One call to a model, for text or for embeddings.
#[derive(Serialize, JsonSchema)]
pub struct CostRecord<'a> {
    pub seq: i64,
    pub run_id: Uuid,
    #[schemars(with = "Time")]
    pub at: Option<Timestamp>,
    pub node: &'a str,
    pub path: &'a str,
    pub model: &'a str,
    pub alias: &'a str,
    #[serde(flatten)]
    pub charge: Charge,
}

#[derive(Serialize, JsonSchema)]
pub struct Charge {
    /// The cached ones included. A count is null if the provider gave none.
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// The part of `cache_write_tokens` that is kept for an hour or more.
    pub long_cache_write_tokens: Option<u64>,
    /// The part of `output_tokens` that was reasoning.
    pub reasoning_tokens: Option<u64>,
    /// The web searches that the provider ran itself.
    pub web_searches: Option<u64>,
    /// Null if the cost is not known.
    pub usd: Option<Usd>,
}

/// What some calls cost together.
#[derive(Serialize, JsonSchema)]
pub struct CostSum {
    pub usd: Usd,
    pub calls: u64,
    /// The calls that `usd` leaves out, because their cost is not known.
    pub unpriced_calls: u64,
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Budget {
    /// Whose it is and for when, such as `user/2027-01-04` or `tenant/2027-01`.
    pub budget: String,
    pub max_cost_usd: Usd,
    pub spent_usd: Usd,
    /// Held for calls in flight.
    pub reserved_usd: Usd,
}

/// Why a node or a run did not complete.
#[derive(Serialize, JsonSchema)]
pub struct Failure<'a> {
    pub code: &'a str,
    pub node: Option<&'a str>,
    pub message: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct Webhook {
    pub name: Name,
    /// The scheme, host and port of its URL.
    pub origin: Option<String>,
    /// The types of event that it is sent.
    pub events: Vec<Name>,
    /// Whether its URL has answered 410. Resending a delivery or changing the URL enables it again.
    pub disabled: bool,
}

/// One event on its way to one webhook.
#[derive(Serialize, JsonSchema)]
pub struct Delivery {
    pub id: Uuid,
    pub webhook: String,
    pub thread_id: String,
    /// The event's.
    pub seq: i64,
    /// The event's.
    pub r#type: String,
    #[schemars(with = "DeliveryStatus")]
    pub status: String,
    pub attempts: i32,
    /// What came of the last attempt.
    pub outcome: Option<String>,
    #[schemars(with = "Time")]
    pub created_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub tried_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub next_attempt_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct Schedule {
    pub name: Name,
    pub cron: String,
    pub time_zone: String,
    pub workflow: Name,
    /// Null if each run gets a new thread.
    pub thread_id: Option<Name>,
    #[schemars(with = "Option<Time>")]
    pub next_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct UserToken {
    /// To be sent as `Authorization: Bearer TOKEN`.
    pub token: String,
    #[schemars(with = "Time")]
    pub expires_at: Timestamp,
}

/// What erasing a user has done.
#[derive(Default, Serialize, JsonSchema)]
pub struct Erased {
    /// How many were deleted.
    pub threads: u64,
    /// How many were deleted.
    pub memories: u64,
    /// How many were kept in the audit record, without the user's data.
    pub decisions: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Collection {
    pub name: String,
    /// How many it has.
    pub documents: i64,
}
