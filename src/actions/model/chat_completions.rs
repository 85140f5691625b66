//! OpenAI's chat completions, which many other servers speak too.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::json;

use super::attachment::Attachment;
use super::dialect::{
    PLACEHOLDER_SIGNATURE, Stop, append_arguments, count, extend_path, is_complete_json, parse_usage_details,
    written_arguments,
};
use super::prompt::{OutputFormat, Prompt, Turn};
use super::{Dialect, Draft};
use crate::journal::Usage;
use crate::settings::{ChatToolSupport, ReasoningRequirement, TokenLimitField};
use crate::state::{Role, ToolRequest};
use crate::value::json::{items, text, without_nulls};
use crate::value::{Json, JsonMap, Usd};

/// Those of DeepSeek, of vLLM and Ollama, and of OpenRouter. Each goes back under its own name.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_details"];

#[derive(Default)]
pub struct ChatCompletions {
    calls: Vec<PartialCall>,
    /// By the keys of [`REASONING_FIELDS`].
    reasoning: JsonMap,
    refusal: String,
    /// Most models need their reasoning back only to continue from a tool call.
    keeps_all_reasoning: bool,
}

struct PartialCall {
    index: Option<u64>,
    call: ToolRequest,
    /// Where Gemini's compatible endpoint puts its signature.
    extra_content: Json,
}

/// Each `()` is a key that `absorb` reads, and that must be null or missing here.
#[derive(Deserialize)]
#[expect(dead_code, reason = "the other keys are there to refuse a frame")]
struct TextFrame<'a> {
    #[serde(borrow)]
    choices: [TextChoice<'a>; 1],
    usage: Option<()>,
    error: Option<()>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "as above")]
struct TextChoice<'a> {
    #[serde(borrow)]
    delta: TextDelta<'a>,
    finish_reason: Option<()>,
    error: Option<()>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TextDelta<'a> {
    #[serde(borrow)]
    content: Cow<'a, str>,
}

impl Dialect for ChatCompletions {
    const NAME: &str = "chat_completions";
    const END_MARKER_IS_OPTIONAL: bool = true;

    fn request(&self, prompt: &Prompt, url: &mut url::Url) -> Json {
        extend_path(url, ["chat", "completions"]);
        let Prompt { model, request, capabilities, .. } = prompt;
        let system = prompt.system.as_ref().map(|system| json!({ "role": "system", "content": system }));
        let messages: Json =
            system.into_iter().chain(prompt.turns.iter().map(|turn| build_message(turn, prompt))).collect();
        let response_format = match &prompt.output {
            OutputFormat::Schema { schema, is_strict } => {
                json!({ "type": "json_schema", "json_schema": { "name": "output", "schema": schema, "strict": is_strict } })
            }
            OutputFormat::Json => json!({ "type": "json_object" }),
            OutputFormat::Text => Json::Null,
        };
        let token_limit_field = match capabilities.token_limit_field {
            TokenLimitField::MaxTokens => "max_tokens",
            TokenLimitField::MaxCompletionTokens => "max_completion_tokens",
        };
        let must_disable_reasoning =
            capabilities.chat_tool_support == ChatToolSupport::IfReasoningIsDisabled && !request.tools.is_empty();
        json!({
            "model": model.name(),
            "messages": messages,
            "stream": model.streams(),
            "stream_options": model.streams().then(|| json!({ "include_usage": true })),
            token_limit_field: request.max_output_tokens,
            "temperature": request.temperature,
            "reasoning_effort": must_disable_reasoning.then_some("none"),
            "response_format": response_format,
            "tools": prompt.tools(|name, description, parameters| {
                json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
            }),
        })
    }

    fn only_text(frame: &[u8]) -> Option<Cow<'_, str>> {
        let TextFrame { choices: [choice], .. } = serde_json::from_slice(frame).ok()?;
        Some(choice.delta.content)
    }

    fn absorb(&mut self, frame: Json, draft: &mut Draft) -> Result<(), Json> {
        record_usage(&frame["usage"], draft);
        draft.record_model_and_tier(&frame["model"], &frame["service_tier"]);
        let choice = &frame["choices"][0];
        if let Some(error) = [&frame["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(error.clone());
        }
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        for key in REASONING_FIELDS.into_iter().filter(|key| !delta[key].is_null()) {
            if delta[key] != "" {
                draft.filter.expect_answer();
            }
            match (self.reasoning.entry(key).or_insert(Json::Null), &delta[key]) {
                (Json::String(all), Json::String(more)) => *all += more,
                (Json::Array(all), Json::Array(more)) => all.extend(more.iter().cloned()),
                (all, first) => *all = first.clone(),
            }
        }
        draft.push_text(text(&delta["content"]));
        self.refusal += text(&delta["refusal"]);
        // Parts of any other type, such as `thinking`, are not the answer.
        for part in items(&delta["content"]) {
            match text(&part["type"]) {
                "text" | "output_text" | "" => draft.push_text(text(part.get("text").unwrap_or(part))),
                "refusal" => self.refusal += text(&part["refusal"]),
                _ => {}
            }
        }
        items(&delta["tool_calls"]).iter().for_each(|part| self.absorb_call(part));
        // A gateway may add `stop` after the upstream reason, and must not turn a failure into a success.
        let reason = text(&choice["finish_reason"]);
        if !reason.is_empty() && matches!(draft.stop, None | Some(Stop::Finished | Stop::ToolCalls)) {
            draft.stop = Some(parse_finish_reason(reason));
        }
        Ok(())
    }

    fn finish(mut self, draft: &mut Draft) -> Option<Json> {
        if !self.refusal.is_empty() {
            draft.stop = Some(Stop::Filtered(self.refusal));
        }
        if self.reasoning.contains_key("reasoning_details") || self.reasoning.contains_key("reasoning_content") {
            // It repeats their text.
            self.reasoning.shift_remove("reasoning");
        }
        if self.calls.iter().any(|partial| !partial.extra_content.is_null()) {
            self.reasoning.insert(
                "extra_content".into(),
                self.calls.iter_mut().map(|partial| partial.extra_content.take()).collect(),
            );
        }
        draft.calls = self.calls.into_iter().map(|partial| partial.call).collect();
        let is_needed = self.keeps_all_reasoning || !draft.calls.is_empty();
        (is_needed && !self.reasoning.is_empty()).then(|| self.reasoning.into())
    }
}

impl ChatCompletions {
    pub fn new(keeps_all_reasoning: bool) -> Self {
        Self { keeps_all_reasoning, ..Self::default() }
    }

    /// Servers differ: some give no index, some give every call index 0, and some give no ids. So a
    /// part continues a call only if nothing in it says that it starts another.
    fn absorb_call(&mut self, part: &Json) {
        let (index, id, name) = (part["index"].as_u64(), text(&part["id"]), text(&part["function"]["name"]));
        let arguments = match &part["function"]["arguments"] {
            whole @ Json::Object(_) => whole.to_string(),
            piece => text(piece).into(),
        };
        let starts_another = |call: &ToolRequest| {
            if name.is_empty() || call.name.is_empty() {
                return false;
            }
            let has_placeholder = !id.is_empty() && (call.arguments == "{}" || arguments == "{}");
            let repeats_name = id.is_empty() || !(arguments.is_empty() || has_placeholder);
            call.name != name || (repeats_name && is_complete_json(&call.arguments))
        };
        let candidate = self
            .calls
            .iter()
            .rposition(|own| (index.is_none() || own.index == index) && (id.is_empty() || own.call.id == id));
        let at = candidate.filter(|&at| !starts_another(&self.calls[at].call)).unwrap_or_else(|| {
            self.calls.push(PartialCall {
                index,
                call: ToolRequest { id: id.into(), ..ToolRequest::default() },
                extra_content: Json::Null,
            });
            self.calls.len() - 1
        });
        let PartialCall { call, extra_content, .. } = &mut self.calls[at];
        append_arguments(&mut call.arguments, &arguments);
        if call.name.is_empty() {
            call.name = name.into();
        }
        if extra_content.is_null() {
            *extra_content = part["extra_content"].clone();
        }
    }
}

fn parse_finish_reason(reason: &str) -> Stop {
    match reason.to_lowercase().as_str() {
        "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Stop::Finished,
        "tool_calls" | "function_call" | "tool_use" => Stop::ToolCalls,
        "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => Stop::OutOfTokens,
        "content_filter" | "refusal" | "safety" | "sensitive" => Stop::Filtered(reason.into()),
        _ => Stop::Aborted(reason.into()),
    }
}

fn record_usage(usage: &Json, draft: &mut Draft) {
    let Some((input_tokens, output_tokens)) = usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64())
    else {
        return;
    };
    let details = parse_usage_details(&usage["prompt_tokens_details"], &usage["completion_tokens_details"]);
    draft.usage = Some(Usage {
        input_tokens,
        cached_input_tokens: details.cached_input_tokens.max(count(&usage["prompt_cache_hit_tokens"])),
        // Gemini and xAI leave reasoning out of the completion's count, but not out of the total.
        output_tokens: output_tokens.max(count(&usage["total_tokens"]).saturating_sub(input_tokens)),
        web_searches: count(&usage["server_tool_use_details"]["web_search_requests"]),
        ..details
    });
    // With the user's own upstream key, OpenRouter's `cost` is only its fee.
    let parse_usd = |amount: &Json| Usd::deserialize(amount).ok();
    let upstream_usd =
        parse_usd(&usage["cost_details"]["upstream_inference_cost"]).filter(|_| usage["is_byok"] == true);
    draft.billing.reported_usd = parse_usd(&usage["cost"]).map(|usd| usd + upstream_usd.unwrap_or_default());
}

fn build_message(turn: &Turn, prompt: &Prompt) -> Json {
    let message = &turn.message;
    let native = turn.native.unwrap_or(&Json::Null);
    let requirement = prompt.capabilities.reasoning_requirement;
    let build_call = |(index, call): (usize, &ToolRequest)| {
        let function = json!({ "name": call.name, "arguments": written_arguments(call) });
        let extra_content = if turn.native.is_none() && requirement == ReasoningRequirement::ThoughtSignature {
            json!({ "google": { "thought_signature": PLACEHOLDER_SIGNATURE } })
        } else {
            native["extra_content"][index].clone()
        };
        without_nulls(
            json!({ "id": call.id, "type": "function", "function": function, "extra_content": extra_content }),
        )
    };
    let tool_calls: Vec<_> = message.tool_calls.iter().enumerate().map(build_call).collect();
    let mut wire = without_nulls(json!({
        "role": message.role,
        "content": message.content,
        "tool_call_id": message.tool_call_id,
        "tool_calls": (!tool_calls.is_empty()).then_some(tool_calls),
    }));
    if requirement == ReasoningRequirement::ReasoningContent
        && message.role == Role::Assistant
        && !prompt.request.tools.is_empty()
    {
        wire["reasoning_content"] = "".into();
    }
    for key in REASONING_FIELDS.into_iter().filter(|key| !native[key].is_null()) {
        wire[key] = native[key].clone();
    }
    let text_part = (!message.content.is_empty()).then(|| json!({ "type": "text", "text": message.content }));
    if !message.images.is_empty() {
        let attachments = message.images.iter().map(|url| build_attachment_part(&Attachment::parse(url)));
        wire["content"] = text_part.into_iter().chain(attachments).collect();
    } else if text_part.is_none() && !message.tool_calls.is_empty() {
        wire["content"] = Json::Null;
    }
    wire
}

fn build_attachment_part(attachment: &Attachment) -> Json {
    match (attachment.media_type.strip_prefix("audio/"), attachment.data) {
        (Some(subtype), Some(data)) => {
            let format = if subtype == "mpeg" { "mp3" } else { subtype };
            json!({ "type": "input_audio", "input_audio": { "data": data, "format": format } })
        }
        _ if attachment.is_pdf() => {
            json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": attachment.url } })
        }
        _ => json!({ "type": "image_url", "image_url": { "url": attachment.url } }),
    }
}
