//! Minting tokens for end users.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::request::check_id;
use super::view::records::UserToken;
use super::{Error, Service};
use crate::access::{Caller, Right};
use crate::project::find_plan;
use crate::value::{Json, Name, Period};

const USUAL: Period = Period::seconds(3600);
const LONGEST: Period = Period::seconds(24 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct TokenRequest {
    #[schemars(length(min = 1, max = 200))]
    user_id: Name,
    /// Seconds, or such as `15m`, up to 24 hours. An hour unless given.
    #[serde(default)]
    #[schemars(extend("type" = ["integer", "string", "null"], "minimum" = 1, "maximum" = LONGEST.0.as_secs()))]
    expires_in: Json,
    /// The only workflows that it may start, and whose threads it may use. By default, those with `public: true`.
    workflows: Option<Vec<Name>>,
}

impl Service {
    pub fn mint(
        &self,
        caller: &Caller,
        TokenRequest { user_id, expires_in, workflows }: TokenRequest,
    ) -> Result<UserToken, Error> {
        caller.require(Right::Mint)?;
        check_id("user_id", &user_id)?;
        for name in workflows.iter().flatten() {
            find_plan(&self.runtime.catalog.current(), name)
                .map_err(|message| Error::invalid("unknown_workflow", "workflows", message))?;
        }
        let length = match expires_in {
            Json::Null => Some(USUAL),
            Json::String(text) => Period::try_from(text).ok(),
            other => other.as_u64().map(Period::seconds),
        };
        let length = length.filter(|length| (Period::seconds(1)..=LONGEST).contains(length)).ok_or_else(|| {
            Error::invalid(
                "invalid_request",
                "expires_in",
                "`expires_in` is from 1 second to 24 hours, such as 900 or \"15m\"",
            )
        })?;
        let end = Timestamp::from_second(length.after(Timestamp::now()).as_second() + 1).unwrap_or(Timestamp::MAX);
        Ok(UserToken { token: self.gate.mint(caller, user_id, workflows, end)?, expires_at: end })
    }
}
