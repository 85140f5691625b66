//! The capability table: the request rules of each provider and model family.
//!
//! A model starts with the row of its provider. Each row of [`FAMILIES`] that matches its name then applies, in order.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Model, OutputMode, Provider};

#[derive(Clone, Copy)]
pub struct Capabilities {
    pub api: Api,
    pub token_limit_field: TokenLimitField,
    pub sampling: Sampling,
    pub output_mode: OutputMode,
    pub schema_subset: SchemaSubset,
    /// False if an enforced output format prevents tool calls, or is rejected next to tools.
    pub enforces_output_with_tools: bool,
    pub chat_tool_support: ChatToolSupport,
    /// The chat template accepts one leading system message, and then alternating roles.
    pub has_strict_template: bool,
    /// The chat template writes the opening `<think>`, so a reply contains only the closing tag.
    pub starts_in_reasoning: bool,
    /// Tool call ids must be short, alphanumeric and unique in the conversation.
    pub restricts_call_ids: bool,
    /// Tool names must start with a letter or `_`.
    pub restricts_tool_names: bool,
    pub reasoning_requirement: ReasoningRequirement,
    /// Replayed reasoning is rejected if the request prefix that produced it has changed.
    pub binds_reasoning_to_prefix: bool,
    pub accepts_thinking_budget: bool,
    /// The model can bill any input token as a cache write.
    pub writes_cache: bool,
}

/// The field of a chat completions request that carries `max_output_tokens`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenLimitField {
    MaxTokens,
    MaxCompletionTokens,
}

/// When a model accepts `temperature` and the other sampling parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sampling {
    Always,
    UnlessReasoningIsEnabled,
    IfReasoningIsDisabled,
    Never,
}

/// The part of JSON Schema that a provider can enforce.
#[derive(Clone, Copy, PartialEq)]
pub enum SchemaSubset {
    Openai,
    Anthropic,
    Unrestricted,
}

/// Whether chat completions accept tools for a model.
#[derive(Clone, Copy, PartialEq)]
pub enum ChatToolSupport {
    Full,
    IfReasoningIsDisabled,
    Unsupported,
}

/// What an earlier assistant turn must carry, even if another model wrote it.
#[derive(Clone, Copy, PartialEq)]
pub enum ReasoningRequirement {
    Nothing,
    /// `reasoning_content`, in a request with tools.
    ReasoningContent,
    /// A thought signature on each tool call.
    ThoughtSignature,
}

const COMPATIBLE_SERVER: Capabilities = Capabilities {
    api: Api::ChatCompletions,
    token_limit_field: TokenLimitField::MaxTokens,
    sampling: Sampling::Always,
    output_mode: OutputMode::Schema,
    schema_subset: SchemaSubset::Openai,
    enforces_output_with_tools: true,
    chat_tool_support: ChatToolSupport::Full,
    has_strict_template: false,
    starts_in_reasoning: false,
    restricts_call_ids: false,
    restricts_tool_names: false,
    reasoning_requirement: ReasoningRequirement::Nothing,
    binds_reasoning_to_prefix: false,
    accepts_thinking_budget: true,
    writes_cache: false,
};

const OPENAI: Capabilities = Capabilities {
    token_limit_field: TokenLimitField::MaxCompletionTokens,
    restricts_call_ids: true,
    ..COMPATIBLE_SERVER
};

const JSON_MODE_SERVER: Capabilities =
    Capabilities { output_mode: OutputMode::Json, enforces_output_with_tools: false, ..COMPATIBLE_SERVER };

/// Name patterns, and the rules of the models that match one.
type Family = (&'static [&'static str], fn(&mut Capabilities));

const FAMILIES: &[Family] = &[
    (&["gpt-4", "gpt-4o", "gpt-5", "gpt-6"], |rules| {
        rules.restricts_call_ids = true;
        rules.enforces_output_with_tools = true;
    }),
    (&["o1", "o3", "o4", "gpt-5", "gpt-6"], |rules| {
        rules.token_limit_field = TokenLimitField::MaxCompletionTokens;
        rules.sampling = Sampling::Never;
    }),
    (&["gpt-5-chat", "gpt-5.1", "gpt-5.2", "gpt-5.3", "gpt-5.4"], |rules| {
        rules.sampling = Sampling::UnlessReasoningIsEnabled;
    }),
    (&["gpt-5.5"], |rules| rules.sampling = Sampling::IfReasoningIsDisabled),
    (&["gpt-5.1-chat", "gpt-5.2-chat", "gpt-5.3-chat", "gpt-5.1-codex", "gpt-5.2-pro", "gpt-5.4-pro"], |rules| {
        rules.sampling = Sampling::Never;
    }),
    (&["gpt-5.6", "gpt-6"], |rules| {
        rules.chat_tool_support = ChatToolSupport::Unsupported;
        rules.writes_cache = true;
    }),
    (&["gpt-5.6", "gpt-6-luna", "gpt-6-sol", "gpt-6.1-terra"], |rules| {
        rules.chat_tool_support = ChatToolSupport::IfReasoningIsDisabled;
        rules.sampling = Sampling::IfReasoningIsDisabled;
    }),
    (&["claude"], |rules| {
        rules.sampling = Sampling::Never;
        rules.schema_subset = SchemaSubset::Anthropic;
        rules.enforces_output_with_tools = true;
        rules.restricts_call_ids = true;
        rules.binds_reasoning_to_prefix = true;
        rules.accepts_thinking_budget = false;
    }),
    (&["claude-3", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4"], |rules| {
        rules.sampling = Sampling::UnlessReasoningIsEnabled;
        rules.binds_reasoning_to_prefix = false;
        rules.accepts_thinking_budget = true;
    }),
    (&["claude-opus-4-7", "claude-opus-4-8"], |rules| {
        rules.sampling = Sampling::Never;
        rules.accepts_thinking_budget = false;
    }),
    (&["gemini"], |rules| {
        rules.restricts_tool_names = true;
        rules.enforces_output_with_tools = false;
        rules.reasoning_requirement = ReasoningRequirement::ThoughtSignature;
    }),
    (&["deepseek-chat", "deepseek-reasoner", "deepseek-flash", "deepseek-v4"], |rules| {
        rules.reasoning_requirement = ReasoningRequirement::ReasoningContent;
    }),
    (&["deepseek", "gemma", "glm", "gpt-oss", "llama", "mistral", "mixtral", "qwen", "qwq"], |rules| {
        rules.has_strict_template = true;
        rules.enforces_output_with_tools = false;
    }),
    (&["deepseek-r1", "qwq", "thinking-2507"], |rules| rules.starts_in_reasoning = true),
];

/// OpenAI serves these models through chat completions only.
const CHAT_ONLY_MODELS: &[&str] = &["search-preview", "search-api", "audio"];

impl Model {
    pub fn get_capabilities(&self) -> Capabilities {
        let mut name = self.name().to_lowercase();
        if name.contains("claude") {
            // Gateways write `claude-opus-4-7` as `claude-opus-4.7`.
            name = name.replace('.', "-");
        }
        let mut rules = self.get_provider_capabilities();
        for (patterns, apply_rules) in FAMILIES {
            if matches_any(&name, patterns) {
                apply_rules(&mut rules);
            }
        }
        if self.provider == Provider::Openrouter {
            // OpenRouter translates the request to the API that the model needs.
            rules.chat_tool_support = ChatToolSupport::Full;
        }
        let prefers_responses = match self.provider {
            Provider::Openai => self.is_at_openai() && !matches_any(&name, CHAT_ONLY_MODELS),
            Provider::Azure => rules.chat_tool_support != ChatToolSupport::Full,
            _ => false,
        };
        if prefers_responses && !self.has_chat_only_option() {
            rules.api = Api::Responses;
        }
        rules.api = self.api.map_or(rules.api, Api::from);
        rules.token_limit_field = self.token_limit_field.unwrap_or(rules.token_limit_field);
        rules.output_mode = self.structured_output.unwrap_or(rules.output_mode);
        rules
    }

    fn get_provider_capabilities(&self) -> Capabilities {
        let rules = match self.provider {
            Provider::Openai | Provider::OpenaiResponses if self.is_at_openai() || self.is_at_azure() => OPENAI,
            Provider::Azure => OPENAI,
            Provider::Openai | Provider::OpenaiResponses | Provider::Scripted => COMPATIBLE_SERVER,
            Provider::Anthropic => Capabilities {
                sampling: Sampling::UnlessReasoningIsEnabled,
                schema_subset: SchemaSubset::Anthropic,
                restricts_call_ids: true,
                binds_reasoning_to_prefix: true,
                writes_cache: true,
                ..COMPATIBLE_SERVER
            },
            Provider::Gemini => Capabilities {
                restricts_tool_names: true,
                schema_subset: SchemaSubset::Unrestricted,
                enforces_output_with_tools: false,
                reasoning_requirement: ReasoningRequirement::ThoughtSignature,
                ..COMPATIBLE_SERVER
            },
            Provider::Deepseek => {
                Capabilities { reasoning_requirement: ReasoningRequirement::ReasoningContent, ..JSON_MODE_SERVER }
            }
            Provider::Qwen => JSON_MODE_SERVER,
            Provider::Openrouter => Capabilities { enforces_output_with_tools: false, ..COMPATIBLE_SERVER },
            Provider::Ollama | Provider::Vllm | Provider::Llamacpp => Capabilities {
                schema_subset: SchemaSubset::Unrestricted,
                enforces_output_with_tools: false,
                has_strict_template: true,
                ..COMPATIBLE_SERVER
            },
        };
        Capabilities { api: self.provider.api(), ..rules }
    }
}

/// A pattern matches at the start of a word of `name`, and never a part of a number: `gpt-5.1` is not `gpt-5.12`.
fn matches_any(name: &str, patterns: &[&str]) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    patterns.iter().any(|pattern| {
        name.match_indices(pattern).any(|(index, _)| {
            let splits_word = name[..index].ends_with(char::is_alphanumeric);
            let splits_number = pattern.ends_with(is_digit) && name[index + pattern.len()..].starts_with(is_digit);
            !splits_word && !splits_number
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_capabilities(settings: serde_json::Value) -> Capabilities {
        serde_json::from_value::<Model>(settings).unwrap().get_capabilities()
    }

    #[test]
    fn api_depends_on_url_family_and_options() {
        let gateway = "https://gateway.example/v1";
        let cases = [
            (json!({ "provider": "openai", "model": "gpt-5.4-mini" }), Api::Responses),
            (json!({ "provider": "openai", "model": "m", "base_url": "https://api.openai.com/v1/" }), Api::Responses),
            (json!({ "provider": "openai", "model": "m", "base_url": "https://eu.api.openai.com/v1" }), Api::Responses),
            (json!({ "provider": "openai", "model": "m", "base_url": gateway }), Api::ChatCompletions),
            (json!({ "provider": "openai", "model": "m", "base_url": gateway, "api": "responses" }), Api::Responses),
            (json!({ "provider": "openai", "model": "m", "api": "chat_completions" }), Api::ChatCompletions),
            (json!({ "provider": "openai", "model": "m", "options": { "seed": 1 } }), Api::ChatCompletions),
            (json!({ "provider": "openai", "model": "m", "options": { "tool_choice": "required" } }), Api::Responses),
            (
                json!({ "provider": "openai", "model": "m", "options": { "tool_choice": { "function": { "name": "t" } } } }),
                Api::ChatCompletions,
            ),
            (json!({ "provider": "openai", "model": "gpt-5-search-api" }), Api::ChatCompletions),
            (json!({ "provider": "azure", "model": "support", "base_url": gateway }), Api::ChatCompletions),
            (json!({ "provider": "azure", "model": "gpt-6-luna", "base_url": gateway }), Api::Responses),
        ];
        for (settings, expected) in cases {
            assert_eq!(get_capabilities(settings.clone()).api, expected, "{settings}");
        }
    }

    #[test]
    fn families_match_gateway_and_dated_names() {
        let cases = [
            ("gpt-4.1-mini", Sampling::Always),
            ("gpt-5-2025-08-07", Sampling::Never),
            ("openai/gpt-5.4-mini", Sampling::UnlessReasoningIsEnabled),
            ("gpt-6-luna", Sampling::IfReasoningIsDisabled),
            ("gpt-6.2-sol", Sampling::Never),
            ("claude-opus-4-6", Sampling::UnlessReasoningIsEnabled),
            ("anthropic/claude-opus-4.7", Sampling::Never),
            ("us.anthropic.claude-sonnet-5-6", Sampling::Never),
            ("olmo3", Sampling::Always),
        ];
        for (name, expected) in cases {
            assert_eq!(
                get_capabilities(json!({ "provider": "openrouter", "model": name })).sampling,
                expected,
                "{name}"
            );
        }
    }
}
