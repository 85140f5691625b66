//! OpenAI's Responses API. The rules follow the `openai` Python package, version 3.79.

use super::*;

const MODELS: [&str; 2] = ["gpt-5.4-mini", "gpt-6-luna"];
const PARAMETERS: &str = "model input instructions include max_output_tokens metadata parallel_tool_calls \
    prompt_cache_key reasoning service_tier store stream stream_options temperature text tool_choice tools top_p";
const STRICT_KEYWORDS: &str = "type properties required additionalProperties items enum const anyOf $ref $defs title \
    description pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems";

pub fn handle_request(request: &Request, output: ModelOutput) -> Result<Reply, String> {
    let body = &request.body;
    check_header(request, "host", "api.openai.com")?;
    check_header(request, "authorization", &format!("Bearer {API_KEY}"))?;
    check_keys(body, PARAMETERS)?;
    require!(MODELS.iter().any(|name| body["model"] == *name), "the model {} does not exist", body["model"]);
    let is_reasoning = body["model"] == "gpt-6-luna";
    require!(!is_reasoning || body.get("temperature").is_none(), "`temperature` is rejected while reasoning is on");
    if body["text"]["format"]["strict"] == true {
        check_strict_schema(&body["text"]["format"]["schema"])?;
    }
    for tool in get_items(&body["tools"]) {
        require!(tool["parameters"]["type"] == "object", "the parameters of {} must be an object", tool["name"]);
    }
    check_input(get_items(&body["input"]))?;
    Ok(build_reply(output, is_reasoning, get_items(&body["input"]).len()))
}

fn check_strict_schema(root: &Value) -> Result<(), String> {
    require!(root["type"] == "object", "the root of a strict schema must be an object");
    for schema in list_subschemas(root) {
        check_keys(schema, STRICT_KEYWORDS)?;
        require!(schema["format"] != "uri", "a strict schema does not support `format: uri`");
        let Some(properties) = schema["properties"].as_object() else { continue };
        require!(schema["additionalProperties"] == false, "a strict schema needs `additionalProperties: false`");
        for name in properties.keys() {
            require!(get_items(&schema["required"]).contains(&json!(name)), "`required` must include `{name}`");
        }
    }
    Ok(())
}

fn check_input(input: &[Value]) -> Result<(), String> {
    require!(!input.is_empty(), "`input` must not be empty");
    let list_call_ids = |item_type: &str| -> Vec<&Value> {
        input.iter().filter(|item| item["type"] == item_type).map(|item| &item["call_id"]).collect()
    };
    require!(list_call_ids("function_call") == list_call_ids("function_call_output"), "each call needs one output");
    for (index, item) in input.iter().enumerate().filter(|(_, item)| item["type"] == "reasoning") {
        require!(item["encrypted_content"].is_string(), "reasoning item {} was not stored", item["id"]);
        let has_successor =
            input.get(index + 1).is_some_and(|next| next["type"] == "function_call" || next["role"] == "assistant");
        require!(has_successor, "reasoning item {} lacks its following item", item["id"]);
    }
    Ok(())
}

fn build_reply(output: ModelOutput, is_reasoning: bool, id: usize) -> Reply {
    let build_message = |phase: &str, text: &str| {
        json!({
            "type": "message", "id": format!("msg_{phase}_{id}"), "role": "assistant", "status": "completed",
            "phase": phase, "content": [{ "type": "output_text", "text": text }],
        })
    };
    let mut items = Vec::new();
    if is_reasoning {
        items
            .push(json!({ "type": "reasoning", "id": format!("rs_{id}"), "summary": [], "encrypted_content": "e30=" }));
        items.push(build_message("commentary", "I will check that first."));
    }
    items.push(match output {
        ModelOutput::Text(text) => build_message("final_answer", &text),
        ModelOutput::ToolCall { name, arguments } => json!({
            "type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"), "status": "completed",
            "name": name, "arguments": arguments.to_string(),
        }),
    });
    let mut frames = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let mut opened_item = item.clone();
        opened_item["content"] = json!([]);
        frames.push(json!({ "type": "response.output_item.added", "output_index": index, "item": opened_item }));
        for part in get_items(&item["content"]) {
            frames.push(json!({
                "type": "response.output_text.delta", "output_index": index, "item_id": item["id"], "delta": part["text"],
            }));
        }
        frames.push(json!({ "type": "response.output_item.done", "output_index": index, "item": item }));
    }
    let usage = json!({ "input_tokens": 1000, "output_tokens": 100 });
    let response = json!({ "status": "completed", "output": items, "usage": usage, "service_tier": "default" });
    frames.push(json!({ "type": "response.completed", "response": response }));
    Reply::frames(frames)
}
