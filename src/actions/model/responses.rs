//! OpenAI's Responses API. Nothing is stored there: the journal is the conversation.

use serde_json::json;

use super::attachment::Attachment;
use super::dialect::{Stop, count, extend_path, parse_usage_details, written_arguments};
use super::prompt::{OutputFormat, Prompt};
use super::{Dialect, Draft};
use crate::journal::Usage;
use crate::state::{Message, Role, ToolRequest};
use crate::value::Json;
use crate::value::json::{items, text};

/// The API rejects a lower limit.
const MIN_OUTPUT_TOKENS: u32 = 16;
const MESSAGE_SEPARATOR: &str = "\n\n";

#[derive(Default)]
pub struct Responses {
    output: Vec<Json>,
    /// Whether the item that is being streamed is commentary.
    is_in_commentary: bool,
}

impl Dialect for Responses {
    const NAME: &str = "responses";

    fn request(&self, prompt: &Prompt, url: &mut url::Url) -> Json {
        extend_path(url, ["responses"]);
        let text_options = match &prompt.output {
            OutputFormat::Schema { schema, is_strict } => {
                json!({ "format": { "type": "json_schema", "name": "output", "schema": schema, "strict": is_strict } })
            }
            _ => Json::Null,
        };
        json!({
            "model": prompt.model.name(),
            "instructions": prompt.system,
            "input": prompt.turns.iter().flat_map(|turn| turn.list_parts(wire_items)).collect::<Json>(),
            "stream": prompt.model.streams(),
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "max_output_tokens": prompt.request.max_output_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
            "temperature": prompt.request.temperature,
            "text": text_options,
            "tools": prompt.tools(|name, description, parameters| {
                json!({ "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false })
            }),
        })
    }

    fn absorb(&mut self, frame: Json, draft: &mut Draft) -> Result<(), Json> {
        match text(&frame["type"]) {
            "response.output_item.added" => {
                self.is_in_commentary = is_commentary(&frame["item"]);
                if frame["item"]["type"] == "message" && !self.is_in_commentary && !draft.text.is_empty() {
                    draft.push_text(MESSAGE_SEPARATOR);
                }
            }
            "response.output_text.delta" if !self.is_in_commentary => draft.push_text(text(&frame["delta"])),
            "response.output_item.done" => self.output.push(frame["item"].clone()),
            "error" => return Err(frame.get("error").unwrap_or(&frame).clone()),
            event @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let response = &frame["response"];
                let status = response["status"].as_str().unwrap_or(event.trim_start_matches("response."));
                return self.conclude(response, status, draft);
            }
            "" => return self.conclude(&frame, frame["status"].as_str().unwrap_or("unknown"), draft),
            _ => {}
        }
        Ok(())
    }

    fn finish(mut self, draft: &mut Draft) -> Option<Json> {
        for item in self.output.iter_mut().filter(|item| item["type"] == "function_call") {
            let [id, name, arguments] = ["call_id", "name", "arguments"].map(|key| text(&item[key]).to_owned());
            let call = ToolRequest { id, name, arguments };
            item["arguments"] = written_arguments(&call).into();
            draft.calls.push(call);
        }
        // A reasoning item is refused unless what followed it comes back too.
        let is_followed = self.output.last().is_some_and(|last| last["type"] != "reasoning");
        let must_return = |item: &Json| item["type"] == "reasoning" || item["phase"].is_string();
        (is_followed && self.output.iter().any(must_return)).then(|| self.output.into())
    }
}

impl Responses {
    fn conclude(&mut self, response: &Json, status: &str, draft: &mut Draft) -> Result<(), Json> {
        if !items(&response["output"]).is_empty() {
            self.output = items(&response["output"]).to_vec();
        }
        // Opening a page of the results is not billed as a search.
        let is_search =
            |item: &&Json| item["type"] == "web_search_call" && matches!(text(&item["action"]["type"]), "search" | "");
        let usage = &response["usage"];
        draft.usage = usage["input_tokens"].as_u64().map(|input_tokens| Usage {
            input_tokens,
            output_tokens: count(&usage["output_tokens"]),
            web_searches: self.output.iter().filter(is_search).count() as u64,
            ..parse_usage_details(&usage["input_tokens_details"], &usage["output_tokens_details"])
        });
        draft.record_model_and_tier(&response["model"], &response["service_tier"]);
        draft.is_whole = true;
        let mut parts = self.output.iter().flat_map(|item| items(&item["content"]));
        let refusal = parts.find_map(|part| part["refusal"].as_str().filter(|refusal| !refusal.is_empty()));
        draft.stop = Some(match (refusal, text(&response["incomplete_details"]["reason"])) {
            (Some(reason), _) | (None, reason @ "content_filter") => Stop::Filtered(reason.into()),
            (None, "max_output_tokens" | "max_tokens") => Stop::OutOfTokens,
            (None, "") if status == "completed" => Stop::Finished,
            (None, "") => Stop::Aborted(status.into()),
            (None, reason) => Stop::Aborted(reason.into()),
        });
        if !response["error"].is_null() {
            return Err(response["error"].clone());
        }
        draft.final_text = self.extract_answer();
        Ok(())
    }

    /// The text of the final messages. `None` if the response has no message item.
    fn extract_answer(&self) -> Option<String> {
        let messages: Vec<_> = self.output.iter().filter(|item| item["type"] == "message").collect();
        let is_final = |item: &Json| item["phase"] == "final_answer";
        let has_final_answer = messages.iter().any(|item| is_final(item));
        let texts: Vec<String> = messages
            .iter()
            .filter(|item| if has_final_answer { is_final(item) } else { !is_commentary(item) })
            .map(|item| items(&item["content"]).iter().map(|part| text(&part["text"])).collect())
            .collect();
        (!messages.is_empty()).then(|| texts.join(MESSAGE_SEPARATOR))
    }
}

fn is_commentary(item: &Json) -> bool {
    item["phase"] == "commentary"
}

fn build_attachment_part(attachment: &Attachment) -> Json {
    match (attachment.is_pdf(), attachment.data) {
        (true, Some(_)) => json!({ "type": "input_file", "filename": "document.pdf", "file_data": attachment.url }),
        (true, None) => json!({ "type": "input_file", "file_url": attachment.url }),
        (false, _) => json!({ "type": "input_image", "image_url": attachment.url, "detail": "auto" }),
    }
}

fn wire_items(message: &Message) -> Vec<Json> {
    if message.role == Role::Tool {
        return vec![
            json!({ "type": "function_call_output", "call_id": message.tool_call_id, "output": message.content }),
        ];
    }
    let kind = if message.role == Role::Assistant { "output_text" } else { "input_text" };
    let words = (!message.content.is_empty()).then(|| json!({ "type": kind, "text": message.content }));
    let parts: Vec<_> = words
        .into_iter()
        .chain(message.images.iter().map(|url| build_attachment_part(&Attachment::parse(url))))
        .collect();
    let call = |call: &ToolRequest| json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": written_arguments(call) });
    let turn = (!parts.is_empty()).then(|| json!({ "type": "message", "role": message.role, "content": parts }));
    turn.into_iter().chain(message.tool_calls.iter().map(call)).collect()
}
