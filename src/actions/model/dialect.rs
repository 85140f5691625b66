//! What a provider's API must say of itself, and the pieces that all of them need.

use std::borrow::Cow;

use serde_json::json;

use super::prompt::Prompt;
use super::text_filter::TextFilter;
use crate::journal::Usage;
use crate::settings::Billing;
use crate::state::ToolRequest;
use crate::value::{Json, json};

/// Google documents this signature for a call that Gemini did not write.
pub const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub trait Dialect: Send + Sync {
    /// Marks the native parts of a message as this API's.
    const NAME: &str;
    /// The header that carries the key, and what goes before it.
    const KEY_HEADER: (&str, &str) = ("authorization", "Bearer ");
    const HEADERS: &[(&str, &str)] = &[];
    /// Whether a stream that closes after its stop reason is complete without an end marker.
    const END_MARKER_IS_OPTIONAL: bool = false;

    /// Completes the URL, and gives the body.
    fn request(&self, prompt: &Prompt, url: &mut url::Url) -> Json;
    /// The text of a frame that says nothing else, as almost all do. Such a one is spared being built as a tree.
    fn only_text(_frame: &[u8]) -> Option<Cow<'_, str>> {
        None
    }
    /// Takes in one frame of a stream, or a whole answer. An error is returned as the provider put it.
    fn absorb(&mut self, frame: Json, draft: &mut Draft) -> Result<(), Json>;
    /// After [`Stop::Paused`], makes the next request continue the reply.
    fn prepare_continuation(&mut self) {}
    /// Completes the draft, and gives what must go back verbatim in later requests.
    fn finish(self, draft: &mut Draft) -> Option<Json>;
}

/// A reply, as its frames add up.
#[derive(Default)]
pub struct Draft {
    /// The text that subscribers may see. It only grows.
    pub text: String,
    pub filter: TextFilter,
    /// Replaces `text` in the reply, if the complete response identifies the answer.
    pub final_text: Option<String>,
    pub calls: Vec<ToolRequest>,
    pub usage: Option<Usage>,
    pub billing: Billing,
    pub stop: Option<Stop>,
    /// The end marker has come.
    pub is_whole: bool,
}

impl Draft {
    pub fn push_text(&mut self, chunk: &str) {
        self.filter.push_chunk(chunk, &mut self.text);
    }

    /// Keeps the earlier value of each field that a frame omits.
    pub fn record_model_and_tier(&mut self, model: &Json, tier: &Json) {
        if let Some(model) = model.as_str().filter(|model| !model.is_empty()) {
            self.billing.model = Some(model.into());
        }
        if let Some(tier) = tier.as_str().filter(|tier| !matches!(*tier, "auto" | "unspecified")) {
            self.billing.tier = Some(tier.to_lowercase());
        }
    }
}

/// Why a model stopped. Each dialect lists the reasons that it knows, and maps all others to `Aborted`.
#[derive(Clone, PartialEq)]
pub enum Stop {
    Finished,
    /// Finished in order to call tools.
    ToolCalls,
    OutOfTokens,
    /// The provider interrupted its own tool loop, and another request continues it.
    Paused,
    /// With the provider's reason, or the model's refusal.
    Filtered(String),
    /// With the provider's reason.
    Aborted(String),
}

pub fn extend_path<'a>(url: &mut url::Url, segments: impl IntoIterator<Item = &'a str>) {
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
}

pub fn count(value: &Json) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The counts that OpenAI's two APIs report in the same form, under different keys.
pub fn parse_usage_details(input_details: &Json, output_details: &Json) -> Usage {
    Usage {
        cached_input_tokens: count(&input_details["cached_tokens"]),
        cache_write_tokens: count(&input_details["cache_write_tokens"]),
        long_cache_write_tokens: count(&input_details["cache_write_tokens_details"]["ttl_12h_tokens"]),
        reasoning_tokens: count(&output_details["reasoning_tokens"]),
        ..Usage::default()
    }
}

/// A call's arguments as a map. Broken ones would make every later request invalid, so they go as none.
pub fn arguments(written: &str) -> Option<Json> {
    json::parse(written.as_bytes()).ok().filter(Json::is_object)
}

/// The same, as the model wrote them.
pub fn written_arguments(call: &ToolRequest) -> &str {
    if arguments(&call.arguments).is_some() { &call.arguments } else { "{}" }
}

pub fn is_complete_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Adds a streamed `fragment` to a call's `arguments`, without the `{}` that some gateways send before or after them.
pub fn append_arguments(arguments: &mut String, fragment: &str) {
    if arguments == "{}" && !fragment.trim().is_empty() {
        arguments.clear();
    }
    if fragment != "{}" || !is_complete_json(arguments) {
        arguments.push_str(fragment);
    }
}

/// Turns for the APIs in which roles alternate, each with a list of parts under `key`.
pub fn alternating(turns: impl Iterator<Item = (&'static str, Vec<Json>)>, key: &str) -> Json {
    let mut merged: Vec<(&str, Vec<Json>)> = Vec::new();
    for (role, parts) in turns.filter(|(_, parts)| !parts.is_empty()) {
        match merged.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(parts),
            _ => merged.push((role, parts)),
        }
    }
    merged.into_iter().map(|(role, parts)| json!({ "role": role, key: parts })).collect()
}
