//! The providers, and what is assumed of each unless the settings say otherwise.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    /// Answers from `replies`, for tests and demos.
    Scripted,
    /// OpenAI, or any compatible server.
    Openai,
    /// `openai` with `api: responses`.
    OpenaiResponses,
    Anthropic,
    Gemini,
    /// Azure OpenAI. Its `base_url` ends in /openai/v1, and `model` is a deployment.
    Azure,
    Deepseek,
    /// Alibaba's Model Studio.
    Qwen,
    Openrouter,
    Ollama,
    Vllm,
    Llamacpp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Scripted,
    ChatCompletions,
    Responses,
    Anthropic,
    Gemini,
}

/// The two APIs of OpenAI and of compatible servers.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OpenaiApi {
    ChatCompletions,
    Responses,
}

impl From<OpenaiApi> for Api {
    fn from(api: OpenaiApi) -> Self {
        match api {
            OpenaiApi::ChatCompletions => Self::ChatCompletions,
            OpenaiApi::Responses => Self::Responses,
        }
    }
}

/// How a reply is held to an agent's `output`.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputMode {
    /// The provider enforces the schema.
    Schema,
    /// The provider enforces JSON, and the prompt gives the schema.
    Json,
    /// The prompt gives the schema.
    Prompt,
}

impl Provider {
    /// The default, which a model's capabilities can override.
    pub fn api(self) -> Api {
        match self {
            Self::Scripted => Api::Scripted,
            Self::OpenaiResponses => Api::Responses,
            Self::Anthropic => Api::Anthropic,
            Self::Gemini => Api::Gemini,
            _ => Api::ChatCompletions,
        }
    }

    pub(super) fn base_url(self) -> &'static str {
        match self {
            Self::Scripted | Self::Openai | Self::OpenaiResponses => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com/v1",
            Self::Gemini => "https://generativelanguage.googleapis.com/v1beta",
            Self::Azure => "",
            Self::Deepseek => "https://api.deepseek.com",
            Self::Qwen => "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            Self::Openrouter => "https://openrouter.ai/api/v1",
            Self::Ollama => "http://127.0.0.1:11434/v1",
            Self::Vllm => "http://127.0.0.1:8000/v1",
            Self::Llamacpp => "http://127.0.0.1:8080/v1",
        }
    }

    /// Its name in the table of public prices.
    pub(super) fn price_list(self) -> Option<&'static str> {
        match self {
            Self::Openai | Self::OpenaiResponses => Some("openai"),
            Self::Azure => Some("azure"),
            Self::Anthropic => Some("anthropic"),
            Self::Gemini => Some("google"),
            Self::Deepseek => Some("deepseek"),
            Self::Openrouter => Some("openrouter"),
            _ => None,
        }
    }
}
