//! The Gemini API for a Gemini 3 model. The rules follow the `google-genai` Python package, version 3.12.

use super::*;

const PARAMETERS: &str = "contents systemInstruction tools toolConfig generationConfig safetySettings";
const GENERATION_PARAMETERS: &str = "maxOutputTokens temperature responseMimeType responseJsonSchema thinkingConfig";
const SIGNATURE: &str = "c2lnbmF0dXJl";

pub fn handle_request(request: &Request, output: ModelOutput) -> Result<Reply, String> {
    let body = &request.body;
    check_header(request, "host", "generativelanguage.googleapis.com")?;
    check_header(request, "x-goog-api-key", API_KEY)?;
    check_keys(body, PARAMETERS)?;
    check_keys(&body["generationConfig"], GENERATION_PARAMETERS)?;
    let has_schema = body["generationConfig"].get("responseJsonSchema").is_some();
    let is_json = body["generationConfig"]["responseMimeType"] == "application/json";
    require!(!has_schema || is_json, "`responseJsonSchema` needs the `responseMimeType` application/json");
    check_contents(get_items(&body["contents"]))?;
    Ok(build_reply(output))
}

fn check_contents(contents: &[Value]) -> Result<(), String> {
    require!(contents.first().is_some_and(|first| first["role"] == "user"), "the first turn must be the user's");
    require!(contents.last().is_some_and(|last| last["role"] == "user"), "the last turn must be the user's");
    let mut unanswered_names = Vec::new();
    for (index, content) in contents.iter().enumerate() {
        let parts = get_items(&content["parts"]);
        require!(!parts.is_empty(), "turn {index} has no parts");
        let list_names = |key: &str| -> Vec<&Value> { parts.iter().filter_map(|part| part[key].get("name")).collect() };
        require!(list_names("functionResponse") == unanswered_names, "turn {index} has the wrong function responses");
        unanswered_names = list_names("functionCall");
        if let Some(call) = parts.iter().find(|part| part["functionCall"].is_object()) {
            let is_signed =
                call["thoughtSignature"] == SIGNATURE || call["thoughtSignature"] == "skip_thought_signature_validator";
            require!(is_signed, "the call in turn {index} has no valid `thoughtSignature`");
        }
    }
    Ok(())
}

fn build_reply(output: ModelOutput) -> Reply {
    let mut part = match output {
        ModelOutput::Text(text) => json!({ "text": text }),
        ModelOutput::ToolCall { name, arguments } => json!({ "functionCall": { "name": name, "args": arguments } }),
    };
    part["thoughtSignature"] = SIGNATURE.into();
    let thought = json!({ "text": "I will check that first.", "thought": true });
    Reply::frames([
        json!({ "candidates": [{ "content": { "role": "model", "parts": [thought] } }] }),
        json!({
            "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }],
            "usageMetadata": { "promptTokenCount": 1000, "candidatesTokenCount": 60, "thoughtsTokenCount": 40 },
        }),
    ])
}
