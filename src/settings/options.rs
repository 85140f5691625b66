//! A model's `options`: the keys that they must not set, and the keys that affect requests and prices.

use super::{Model, Provider};
use crate::value::Json;
use crate::value::json::items;
use crate::yaml::Place;

const BUDGET_OPTIONS: [&str; 8] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "n",
    "candidateCount",
    "model",
    "stream",
];

const CONVERSATION_OPTIONS: [&str; 6] =
    ["messages", "input", "contents", "system", "instructions", "systemInstruction"];

/// The Responses API has no equivalent of these chat completions parameters.
const CHAT_ONLY_OPTIONS: [&str; 11] = [
    "audio",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "modalities",
    "prediction",
    "presence_penalty",
    "response_format",
    "seed",
    "stop",
    "web_search_options",
];

impl Model {
    /// `place` is that of `options`.
    pub(super) fn check_options(&self, place: Place) {
        let Some(options) = self.options.as_object() else {
            if !self.options.is_null() {
                place.fault("`options` is not a map", "write the keys to add to each request");
            }
            return;
        };
        let reject_key = |key: &str, hint: &str| {
            place.key(key).fault(format!("`{key}` cannot be set through `options`"), hint);
        };
        for key in BUDGET_OPTIONS {
            if options.contains_key(key) || self.options["generationConfig"].get(key).is_some() {
                let hint =
                    "prices and budgets depend on it; use the model's own `model`, `stream` and `max_output_tokens`";
                reject_key(key, hint);
            }
        }
        for key in CONVERSATION_OPTIONS.into_iter().filter(|key| options.contains_key(*key)) {
            reject_key(key, "it would replace the agent's conversation; use the agent's `system` and `prompt`");
        }
        if let Some(tools) = options.get("tools").filter(|tools| !tools.is_array()) {
            place.key("tools").fault(
                format!("`options.tools` must be a list, got {tools}"),
                "list the provider's own tools; they are added to those of the agent",
            );
        }
    }

    pub(super) fn has_chat_only_option(&self) -> bool {
        // Both APIs take these two keys, but only chat completions nest a tool's name under `function`.
        let mut tool_options = items(&self.options["tools"]).iter().chain([&self.options["tool_choice"]]);
        CHAT_ONLY_OPTIONS.iter().any(|key| !self.options[key].is_null())
            || tool_options.any(|option| option["function"].is_object())
    }

    /// Whether `options` enable or disable reasoning. `None` leaves the model's default.
    pub fn get_reasoning_option(&self) -> Option<bool> {
        let options = &self.options;
        let settings = [&options["reasoning_effort"], &options["reasoning"]["effort"], &options["thinking"]["type"]];
        settings.into_iter().find_map(Json::as_str).map(|setting| !matches!(setting, "none" | "disabled"))
    }

    pub(super) fn get_requested_tier(&self) -> Option<&str> {
        // Anthropic's `service_tier` selects reserved capacity. Its `speed` selects the price.
        if self.provider == Provider::Anthropic {
            return self.options["speed"].as_str();
        }
        self.options["service_tier"].as_str().or(self.options["serviceTier"].as_str())
    }

    pub(super) fn requests_long_cache(&self) -> bool {
        self.options["cache_control"]["ttl"] == "1h" || self.options["prompt_cache_options"]["ttl"] == "12h"
    }
}
