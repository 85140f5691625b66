//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::attachment::Attachment;
use super::dialect::{Stop, alternating, append_arguments, arguments, count, extend_path};
use super::prompt::Prompt;
use super::{Dialect, Draft};
use crate::journal::Usage;
use crate::state::{Message, Role, ToolRequest};
use crate::value::json::{items, text, without_nulls};
use crate::value::{Json, JsonMap};

/// The API requires a limit.
const OUTPUT_TOKENS: u32 = 8192;

#[derive(Default)]
pub struct Anthropic {
    /// By index. A tool's input gathers under `partial_json`.
    blocks: BTreeMap<u64, Json>,
    /// Each count is a running total, and a later frame may leave one out.
    usage: JsonMap,
    /// The blocks of the earlier responses of a paused turn.
    paused_blocks: Vec<Json>,
}

/// The part of a tool message's content that tells a failure.
#[derive(Deserialize)]
struct ToolStatus {
    success: bool,
}

impl Dialect for Anthropic {
    const NAME: &str = "anthropic";
    const KEY_HEADER: (&str, &str) = ("x-api-key", "");
    const HEADERS: &[(&str, &str)] = &[("anthropic-version", "2023-06-01")];

    fn request(&self, prompt: &Prompt, url: &mut url::Url) -> Json {
        let has_version = url.path().trim_end_matches('/').ends_with("/v1");
        extend_path(url, ["v1", "messages"].into_iter().skip(has_version.into()));
        let turns = prompt.turns.iter().map(|turn| {
            let role = if turn.message.role == Role::Assistant { "assistant" } else { "user" };
            (role, turn.list_parts(wire_blocks))
        });
        let mut messages = alternating(turns.chain([("assistant", self.paused_blocks.clone())]), "content");
        // Writing to the cache costs extra, so only what is likely to be sent again is marked: the
        // system prompt, and a conversation that tool results will extend.
        let mark = prompt.model.prompt_caching.unwrap_or(true).then(|| json!({ "type": "ephemeral" }));
        let last_turn = messages
            .as_array_mut()
            .and_then(|turns| turns.last_mut())
            .filter(|turn| turn["role"] == "user" && !prompt.request.tools.is_empty());
        if let Some((block, mark)) =
            last_turn.and_then(|turn| turn["content"].as_array_mut()?.last_mut()).zip(mark.clone())
        {
            block["cache_control"] = mark;
        }
        json!({
            "model": prompt.model.name(),
            "max_tokens": prompt.request.max_output_tokens.unwrap_or(OUTPUT_TOKENS),
            "system": prompt.system.as_ref().map(|system| [without_nulls(json!({ "type": "text", "text": system, "cache_control": mark }))]),
            "messages": messages,
            "stream": prompt.model.streams(),
            "temperature": prompt.request.temperature,
            "output_config": prompt.enforced().map(|schema| json!({ "format": { "type": "json_schema", "schema": schema } })),
            "tools": prompt.tools(|name, description, parameters| json!({ "name": name, "description": description, "input_schema": parameters })),
        })
    }

    fn absorb(&mut self, frame: Json, draft: &mut Draft) -> Result<(), Json> {
        let (index, delta) = (count(&frame["index"]), &frame["delta"]);
        match text(&frame["type"]) {
            "error" => return Err(frame["error"].clone()),
            "message_start" => self.note(&frame["message"], &Json::Null, draft),
            "message_delta" => self.note(&frame, &delta["stop_reason"], draft),
            "message_stop" => draft.is_whole = true,
            "content_block_start" => self.open(index, &frame["content_block"], draft),
            "content_block_delta" => {
                let Some(block) = self.blocks.get_mut(&index) else { return Ok(()) };
                draft.push_text(text(&delta["text"]));
                for key in
                    ["text", "thinking", "signature", "partial_json"].into_iter().filter(|key| delta[key].is_string())
                {
                    match &mut block[key] {
                        Json::String(all) if key == "partial_json" => append_arguments(all, text(&delta[key])),
                        Json::String(all) => *all += text(&delta[key]),
                        empty => *empty = delta[key].clone(),
                    }
                }
            }
            "message" => {
                (0..).zip(items(&frame["content"])).for_each(|(index, block)| self.open(index, block, draft));
                self.note(&frame, &frame["stop_reason"], draft);
            }
            _ => {}
        }
        Ok(())
    }

    fn prepare_continuation(&mut self) {
        let (blocks, _) = self.take_blocks();
        self.paused_blocks = blocks;
        self.usage.clear();
    }

    fn finish(mut self, draft: &mut Draft) -> Option<Json> {
        let (blocks, calls) = self.take_blocks();
        draft.calls = calls;
        // Text before the last result of Anthropic's own tools is commentary.
        let last_result_index = blocks.iter().rposition(|block| text(&block["type"]).ends_with("_tool_result"));
        draft.final_text =
            last_result_index.map(|index| blocks[index..].iter().map(|block| text(&block["text"])).collect());
        blocks.iter().any(|block| !matches!(text(&block["type"]), "text" | "tool_use")).then(|| blocks.into())
    }
}

impl Anthropic {
    fn open(&mut self, index: u64, block: &Json, draft: &mut Draft) {
        draft.push_text(text(&block["text"]));
        self.blocks.extend(block.is_object().then(|| (index, block.clone())));
    }

    /// All the blocks of the turn in the form of a request, and the calls of the last response.
    fn take_blocks(&mut self) -> (Vec<Json>, Vec<ToolRequest>) {
        let mut blocks = std::mem::take(&mut self.paused_blocks);
        let mut calls = Vec::new();
        for mut block in std::mem::take(&mut self.blocks).into_values().filter(|block| block["text"] != "") {
            if text(&block["type"]).ends_with("tool_use") {
                let streamed = block
                    .as_object_mut()
                    .and_then(|block| block.shift_remove("partial_json"))
                    .filter(|streamed| *streamed != "");
                let written = streamed.map_or_else(|| block["input"].to_string(), |streamed| text(&streamed).into());
                block["input"] = arguments(&written).unwrap_or(json!({}));
                if block["type"] == "tool_use" {
                    let [id, name] = ["id", "name"].map(|key| text(&block[key]).to_owned());
                    calls.push(ToolRequest { id, name, arguments: written });
                }
            }
            blocks.push(block);
        }
        (blocks, calls)
    }

    /// Records the usage and the model of `message`, which can be a delta.
    fn note(&mut self, message: &Json, stop_reason: &Json, draft: &mut Draft) {
        let usage = &message["usage"];
        let reported = usage.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        self.usage.extend(reported.map(|(key, value)| (key.clone(), value.clone())));
        draft.record_model_and_tier(&message["model"], &usage["speed"]);
        draft.billing.is_us_inference |= usage["inference_geo"] == "us";

        let get_field = |key: &str| self.usage.get(key).unwrap_or(&Json::Null);
        let cached_input_tokens = count(get_field("cache_read_input_tokens"));
        let cache_write_tokens = count(get_field("cache_creation_input_tokens"));
        // Here the cached tokens stand beside the input's count, not inside it.
        let input_tokens =
            count(get_field("input_tokens")).saturating_add(cached_input_tokens).saturating_add(cache_write_tokens);
        draft.usage = self.usage.values().any(Json::is_u64).then(|| Usage {
            input_tokens,
            cached_input_tokens,
            cache_write_tokens,
            long_cache_write_tokens: count(&get_field("cache_creation")["ephemeral_1h_input_tokens"]),
            output_tokens: count(get_field("output_tokens")),
            reasoning_tokens: count(&get_field("output_tokens_details")["thinking_tokens"]),
            web_searches: count(&get_field("server_tool_use")["web_search_requests"]),
        });
        if let Some(reason) = stop_reason.as_str() {
            draft.stop = Some(match reason {
                "end_turn" | "stop_sequence" => Stop::Finished,
                "tool_use" => Stop::ToolCalls,
                "max_tokens" | "model_context_window_exceeded" => Stop::OutOfTokens,
                "pause_turn" => Stop::Paused,
                "refusal" => Stop::Filtered(reason.into()),
                _ => Stop::Aborted(reason.into()),
            });
        }
    }
}

fn wire_blocks(message: &Message) -> Vec<Json> {
    if let Some(id) = &message.tool_call_id {
        let is_error = serde_json::from_str::<ToolStatus>(&message.content).is_ok_and(|status| !status.success);
        let block = json!({ "type": "tool_result", "tool_use_id": id, "content": message.content, "is_error": is_error.then_some(true) });
        return vec![without_nulls(block)];
    }
    let attachments = message.images.iter().map(|url| {
        let attachment = Attachment::parse(url);
        let source = match attachment.data {
            Some(data) => json!({ "type": "base64", "media_type": attachment.media_type, "data": data }),
            None => json!({ "type": "url", "url": url }),
        };
        json!({ "type": if attachment.is_pdf() { "document" } else { "image" }, "source": source })
    });
    let words = (!message.content.trim().is_empty()).then(|| json!({ "type": "text", "text": message.content }));
    let call = |call: &ToolRequest| json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": arguments(&call.arguments).unwrap_or(json!({})) });
    attachments.chain(words).chain(message.tool_calls.iter().map(call)).collect()
}
