//! Merges a model's `options` into a request body, and removes the parameters that the model rejects.

use serde_json::json;

use super::correction::Corrections;
use super::prompt::Prompt;
use crate::settings::{Api, Sampling};
use crate::value::Json;

pub const SAMPLING_PARAMETERS: [&str; 9] = [
    "temperature",
    "top_p",
    "top_k",
    "topP",
    "topK",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
];

/// Lists to which `options` add items, because the request depends on its own.
const EXTENDED_LISTS: [&str; 2] = ["tools", "include"];

/// Chat completions parameters, and their object and key in the Responses API.
const RESPONSES_EQUIVALENTS: [(&str, &str, &str); 2] =
    [("reasoning_effort", "reasoning", "effort"), ("verbosity", "text", "verbosity")];

pub fn normalize_body(body: &mut Json, prompt: &Prompt, corrections: &Corrections) {
    let capabilities = &prompt.capabilities;
    merge_options(body, &prompt.model.options);
    if capabilities.api == Api::Responses {
        for (parameter, object, key) in RESPONSES_EQUIVALENTS {
            if let Some(value) = remove_parameter(body, parameter) {
                merge_options(body, &json!({ object: { key: value } }));
            }
        }
    }
    if !capabilities.accepts_thinking_budget
        && body["thinking"]["type"] == "enabled"
        && let Some(thinking) = body["thinking"].as_object_mut()
    {
        thinking.shift_remove("budget_tokens");
        thinking.insert("type".into(), "adaptive".into());
    }
    let is_reasoning_enabled = prompt.model.get_reasoning_option();
    let accepts_sampling = match capabilities.sampling {
        Sampling::Always => true,
        Sampling::UnlessReasoningIsEnabled => is_reasoning_enabled != Some(true),
        Sampling::IfReasoningIsDisabled => is_reasoning_enabled == Some(false),
        Sampling::Never => false,
    };
    let unsupported = SAMPLING_PARAMETERS.iter().filter(|_| !accepts_sampling);
    for parameter in unsupported.chain(&corrections.omitted_parameters) {
        remove_parameter(body, parameter);
    }
}

pub fn has_parameter(body: &Json, name: &str) -> bool {
    !body[name].is_null() || !body["generationConfig"][name].is_null()
}

/// Gemini has its sampling parameters in `generationConfig`.
fn remove_parameter(body: &mut Json, name: &str) -> Option<Json> {
    let body = body.as_object_mut()?;
    body.shift_remove(name).or_else(|| body.get_mut("generationConfig")?.as_object_mut()?.shift_remove(name))
}

/// Maps are merged key by key, [`EXTENDED_LISTS`] are extended, and other values are replaced.
fn merge_options(body: &mut Json, options: &Json) {
    for (key, option) in options.as_object().into_iter().flatten() {
        match (&mut body[key], option) {
            (own @ Json::Object(_), Json::Object(_)) => merge_options(own, option),
            (Json::Array(own), Json::Array(added)) if EXTENDED_LISTS.contains(&key.as_str()) => {
                own.retain(|item| !added.contains(item));
                own.extend_from_slice(added);
            }
            (own, _) => *own = option.clone(),
        }
    }
}
