//! What callers send.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Error;
use crate::engine::IfBusy;
use crate::journal::{Decision, Receipt};
use crate::value::json::present;
use crate::value::{Json, JsonMap, Name, Usd, is_id};

#[derive(Serialize)]
pub enum Change {
    Run(RunRequest),
    /// A run whose messages may only be the user's.
    Chat(RunRequest),
    Resume(ResumeRequest),
    Fork(ForkRequest),
    Retry,
    Cancel(Option<Uuid>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
#[schemars(example = serde_json::json!({ "workflow": "ticket", "input": { "question": "The VPN gateway is down." } }))]
pub struct RunRequest {
    /// Fixed for the thread by its first run.
    pub workflow: String,
    /// Values for the workflow's fields that are marked `input`.
    pub input: Option<JsonMap>,
    /// The end user whose thread this is. Fixed by its first run.
    #[schemars(length(min = 1, max = 200))]
    pub user_id: Option<Name>,
    /// Kept with the run. Templates see it as `run.metadata`.
    pub metadata: Option<JsonMap>,
    /// The run's budget. It can only lower the workflow's.
    pub max_cost_usd: Option<Usd>,
    pub if_busy: Option<IfBusy>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct ResumeRequest {
    /// Required, so that a late click cannot approve something unseen.
    pub interrupt_id: String,
    pub decision: Choice,
    /// With `approve` of a call: the arguments to send in place of those proposed.
    pub args: Option<Json>,
    /// With `approve`, what fills in the interrupt's `form`. With `done`, the call's result.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    /// With `approve` of a `budget` interrupt: the new budget.
    pub max_cost_usd: Option<Usd>,
    pub comment: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct ForkRequest {
    /// The checkpoint's `seq`.
    pub checkpoint: u64,
    /// The new thread's.
    #[schemars(length(min = 1, max = 200))]
    pub thread_id: Name,
    /// Edits, which go through the fields' reducers.
    pub state: Option<JsonMap>,
    /// Edits that replace the fields' values, whatever their reducers.
    // Omitted when absent, since stored digests of `Idempotency-Key` requests cover the serialized form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace: Option<JsonMap>,
}

/// The decisions that a person can make.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Approve,
    Reject,
    /// Sends a call that is in doubt again.
    Repeat,
    /// Says that a call that is in doubt did take place.
    Done,
}

impl From<Choice> for Decision {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Approve => Self::Approve,
            Choice::Reject => Self::Reject,
            Choice::Repeat => Self::Repeat,
            Choice::Done => Self::Done,
        }
    }
}

/// The digest is of the request's meaning: spacing and the order of keys do not count.
pub(super) fn receipt(key: &str, request: &impl Serialize) -> Result<Receipt, Error> {
    check_id("Idempotency-Key", key)?;
    let mut request = serde_json::to_value(request).expect("a request is plain data");
    request.sort_all_objects();
    Ok(Receipt { key: key.into(), digest: hex::encode(&Sha256::digest(request.to_string())[..16]) })
}

/// For the filters of a list.
pub fn check_ids<const N: usize>(ids: [(&str, Option<&str>); N]) -> Result<(), Error> {
    ids.into_iter().try_for_each(|(field, id)| id.into_iter().try_for_each(|id| check_id(field, id)))
}

pub fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if !is_id(id) {
        return Err(Error::invalid(
            "invalid_id",
            field,
            format!("`{field}` must be 1 to 200 characters, none of them NUL"),
        ));
    }
    Ok(())
}
