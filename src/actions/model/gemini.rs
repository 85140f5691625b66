//! Google's Gemini API.

use serde_json::json;

use super::attachment::Attachment;
use super::dialect::{PLACEHOLDER_SIGNATURE, Stop, alternating, arguments, count, extend_path};
use super::prompt::{Prompt, Turn};
use super::{Dialect, Draft};
use crate::journal::Usage;
use crate::state::{Message, Role, ToolRequest};
use crate::value::Json;
use crate::value::json::{items, text, without_nulls};

const POLICY_REASONS: [&str; 12] = [
    "BLOCKLIST",
    "ESCALATION",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
    "IMAGE_SAFETY",
    "LANGUAGE",
    "MODEL_ARMOR",
    "PROHIBITED_CONTENT",
    "PUP_LIMITED_DISABLED",
    "RECITATION",
    "SAFETY",
    "SPII",
];

#[derive(Default)]
pub struct Gemini {
    parts: Vec<Json>,
    web_searches: u64,
}

impl Dialect for Gemini {
    const NAME: &str = "gemini";
    const KEY_HEADER: (&str, &str) = ("x-goog-api-key", "");

    fn request(&self, prompt: &Prompt, url: &mut url::Url) -> Json {
        let method = if prompt.model.streams() { "streamGenerateContent" } else { "generateContent" };
        let route = format!("{}:{method}", prompt.model.name().trim_start_matches("models/"));
        let has_version = url.path().contains("/v1");
        extend_path(url, ["v1beta", "models", &route].into_iter().skip(has_version.into()));
        if prompt.model.streams() {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let mut calling_turn = None;
        let turns = prompt.turns.iter().map(|turn| match turn.message.role {
            Role::Assistant => {
                calling_turn = Some(turn);
                ("model", turn.list_parts(wire_parts))
            }
            Role::Tool => {
                ("user", calling_turn.and_then(|calls| wire_result(&turn.message, calls)).into_iter().collect())
            }
            _ => ("user", wire_parts(&turn.message)),
        });
        let declarations = prompt.tools(|name, description, parameters| json!({ "name": name, "description": description, "parametersJsonSchema": parameters }));
        json!({
            "systemInstruction": prompt.system.as_ref().map(|system| json!({ "parts": [{ "text": system }] })),
            "contents": alternating(turns, "parts"),
            "tools": (!declarations.is_null()).then(|| json!([{ "functionDeclarations": declarations }])),
            "generationConfig": without_nulls(json!({
                "maxOutputTokens": prompt.request.max_output_tokens,
                "temperature": prompt.request.temperature,
                "responseMimeType": prompt.enforced().map(|_| "application/json"),
                "responseJsonSchema": prompt.enforced(),
            })),
        })
    }

    fn absorb(&mut self, frame: Json, draft: &mut Draft) -> Result<(), Json> {
        if !frame["error"].is_null() {
            return Err(frame["error"].clone());
        }
        let (usage, candidate) = (&frame["usageMetadata"], &frame["candidates"][0]);
        draft.record_model_and_tier(&frame["modelVersion"], &usage["serviceTier"]);
        let queries = items(&candidate["groundingMetadata"]["webSearchQueries"]);
        self.web_searches = self.web_searches.max(queries.len() as u64);
        if let Some(prompt_tokens) = usage["promptTokenCount"].as_u64() {
            // Thinking is billed as output and the results of Gemini's own tools as input. Both are counted separately.
            let reasoning_tokens = count(&usage["thoughtsTokenCount"]);
            draft.usage = Some(Usage {
                input_tokens: prompt_tokens.saturating_add(count(&usage["toolUsePromptTokenCount"])),
                cached_input_tokens: count(&usage["cachedContentTokenCount"]),
                output_tokens: count(&usage["candidatesTokenCount"]).saturating_add(reasoning_tokens),
                reasoning_tokens,
                ..Usage::default()
            });
        }
        if let Some(usage) = &mut draft.usage {
            usage.web_searches = self.web_searches;
        }
        for part in items(&candidate["content"]["parts"]) {
            if let call @ Json::Object(_) = &part["functionCall"] {
                let arguments = call.get("args").map_or_default(Json::to_string);
                draft.calls.push(ToolRequest {
                    id: text(&call["id"]).into(),
                    name: text(&call["name"]).into(),
                    arguments,
                });
            } else if part["thought"] != true {
                draft.push_text(text(&part["text"]));
            }
            let is_plain =
                |part: &Json| part["text"].is_string() && part.as_object().is_some_and(|part| part.len() == 1);
            match self.parts.last_mut().filter(|last| is_plain(last) && is_plain(part)).map(|last| &mut last["text"]) {
                Some(Json::String(all)) => *all += text(&part["text"]),
                _ if is_plain(part) && part["text"] == "" => {}
                _ => self.parts.push(part.clone()),
            }
        }
        // The reason is the only end marker that this API has.
        let stop = match text(&candidate["finishReason"]) {
            _ if let Some(reason) = frame["promptFeedback"]["blockReason"].as_str() => Stop::Filtered(reason.into()),
            "" | "FINISH_REASON_UNSPECIFIED" => return Ok(()),
            "STOP" => Stop::Finished,
            "MAX_TOKENS" | "CONTINUATION" => Stop::OutOfTokens,
            reason if POLICY_REASONS.contains(&reason) => Stop::Filtered(reason.into()),
            reason => Stop::Aborted(format!("{reason} {}", text(&candidate["finishMessage"]))),
        };
        (draft.stop, draft.is_whole) = (Some(stop), true);
        Ok(())
    }

    fn finish(self, _: &mut Draft) -> Option<Json> {
        let must_return = |part: &Json| part["thoughtSignature"].is_string() || part["functionCall"]["id"].is_string();
        self.parts.iter().any(must_return).then(|| self.parts.into())
    }
}

fn wire_parts(message: &Message) -> Vec<Json> {
    let images = message.images.iter().map(|url| match Attachment::parse(url) {
        Attachment { media_type, data: Some(data), .. } => {
            json!({ "inlineData": { "mimeType": media_type, "data": data } })
        }
        Attachment { media_type, .. } => json!({ "fileData": { "mimeType": media_type, "fileUri": url } }),
    });
    let words = (!message.content.is_empty()).then(|| json!({ "text": message.content }));
    let call = |call: &ToolRequest| {
        let function_call = json!({ "name": call.name, "args": arguments(&call.arguments).unwrap_or(json!({})) });
        json!({ "functionCall": function_call, "thoughtSignature": PLACEHOLDER_SIGNATURE })
    };
    images.chain(words).chain(message.tool_calls.iter().map(call)).collect()
}

/// A result names its function, and carries an id only if the model gave the call one.
fn wire_result(result: &Message, calling_turn: &Turn) -> Option<Json> {
    let call = calling_turn.message.tool_calls.iter().find(|call| Some(&call.id) == result.tool_call_id.as_ref())?;
    let id = Some(&call.id).filter(|id| {
        calling_turn.native.is_some_and(|parts| items(parts).iter().any(|part| part["functionCall"]["id"] == **id))
    });
    // Gemini resolves a `$ref` key against the parts of the response, so such a result is sent as a string.
    let object = arguments(&result.content).filter(|_| !result.content.contains(r#""$ref""#));
    let response = object.unwrap_or_else(|| json!({ "output": result.content }));
    Some(json!({ "functionResponse": without_nulls(json!({ "id": id, "name": call.name, "response": response })) }))
}
