//! Changes to a request that the provider rejected for a rule that the capability table does not have.
//!
//! A rejected request had no effect and no cost, so it is sent again within the same call. Each correction
//! applies at most once, which bounds the number of requests.

use super::error::ProviderError;
use super::parameters::{SAMPLING_PARAMETERS, has_parameter};
use crate::engine::ModelRequest;
use crate::settings::TokenLimitField;
use crate::value::Json;

/// Phrases of the errors about replayed reasoning, such as that of another account.
const REASONING_ERRORS: [&str; 6] = [
    "thinking block",
    "`thinking` block",
    "encrypted_content",
    "encrypted content",
    "thought signature",
    "of type 'reasoning'",
];

#[derive(Debug, Default)]
pub struct Corrections {
    pub omitted_parameters: Vec<&'static str>,
    pub token_limit_field: Option<TokenLimitField>,
    pub omits_reasoning: bool,
}

impl Corrections {
    /// Adds the correction that `error` calls for in `body`. Returns false if there is none.
    pub fn add_for_error(&mut self, error: &ProviderError, body: &Json, request: &ModelRequest) -> bool {
        if !error.is_invalid_request() {
            return false;
        }
        let is_named = |name: &str| has_parameter(body, name) && error.names_parameter(name);
        let is_omittable = |name: &&str| is_named(name) && !self.omitted_parameters.contains(name);
        if let Some(parameter) = SAMPLING_PARAMETERS.into_iter().find(is_omittable) {
            self.omitted_parameters.push(parameter);
        } else if self.token_limit_field.is_none() && is_named("max_tokens") && error.mentions("max_completion_tokens")
        {
            // The limit is renamed and never omitted, because budgets depend on it.
            self.token_limit_field = Some(TokenLimitField::MaxCompletionTokens);
        } else if !self.omits_reasoning
            && REASONING_ERRORS.iter().any(|phrase| error.mentions(phrase))
            && request.messages.iter().any(|message| message.native.is_some())
        {
            self.omits_reasoning = true;
        } else {
            return false;
        }
        true
    }
}
