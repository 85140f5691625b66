//! Anthropic's Messages API for `claude-sonnet-5-6`, which always thinks. The rules follow the `anthropic` Python
//! package, version 2.25.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::*;

const PARAMETERS: &str = "model messages max_tokens system stream tools tool_choice thinking output_config \
    cache_control metadata service_tier stop_sequences";
const OUTPUT_SCHEMA_KEYWORDS: &str = "type properties required additionalProperties items enum const anyOf allOf $ref $defs title description format minItems";

pub fn handle_request(request: &Request, output: ModelOutput) -> Result<Reply, String> {
    let body = &request.body;
    check_header(request, "host", "api.anthropic.com")?;
    check_header(request, "x-api-key", API_KEY)?;
    check_header(request, "anthropic-version", "2023-06-01")?;
    check_keys(body, PARAMETERS)?;
    require!(body["model"] == "claude-sonnet-5-6", "the model {} does not exist", body["model"]);
    require!(body["max_tokens"].is_u64(), "`max_tokens` is required");
    require!(body["thinking"].get("budget_tokens").is_none(), "this model rejects `budget_tokens`");
    for schema in list_subschemas(&body["output_config"]["format"]["schema"]) {
        check_keys(schema, OUTPUT_SCHEMA_KEYWORDS)?;
        let is_open_object = schema["type"] == "object" && schema["additionalProperties"] != false;
        require!(!is_open_object, "an output schema needs `additionalProperties: false`");
    }
    for schema in get_items(&body["tools"]).iter().map(|tool| &tool["input_schema"]) {
        require!(schema["type"] == "object", "`input_schema` must have `type: object`");
        require!(["anyOf", "oneOf", "allOf"].iter().all(|key| schema.get(key).is_none()), "no union at the root");
    }
    check_messages(body)?;
    Ok(build_reply(output, body))
}

fn check_messages(body: &Value) -> Result<(), String> {
    let messages = get_items(&body["messages"]);
    require!(messages.last().is_some_and(|last| last["role"] == "user"), "the last message must be the user's");
    let mut unanswered_ids = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let blocks = get_items(&message["content"]);
        require!(!blocks.is_empty(), "message {index} is empty");
        let list_values = |block_type: &str, key: &str| -> Vec<&Value> {
            blocks.iter().filter(|block| block["type"] == block_type).map(|block| &block[key]).collect()
        };
        require!(!list_values("text", "text").contains(&&json!("")), "message {index} has an empty text block");
        require!(list_values("tool_result", "tool_use_id") == unanswered_ids, "message {index} has the wrong results");
        unanswered_ids = list_values("tool_use", "id");
        for signature in list_values("thinking", "signature") {
            require!(*signature == sign_prefix(body, index), "the prefix of the thinking in message {index} changed");
        }
    }
    Ok(())
}

/// A thinking block is bound to the system prompt, the tools and the messages before it.
fn sign_prefix(body: &Value, message_count: usize) -> String {
    let mut hasher = DefaultHasher::new();
    let contents = get_items(&body["messages"])[..message_count].iter().map(|message| &message["content"]);
    for block in [&body["system"], &body["tools"]].into_iter().chain(contents).flat_map(get_items) {
        let mut block = block.as_object().unwrap().clone();
        block.shift_remove("cache_control");
        block.sort_keys();
        json!(block).to_string().hash(&mut hasher);
    }
    hasher.finish().to_string()
}

fn build_reply(output: ModelOutput, body: &Value) -> Reply {
    let message_count = get_items(&body["messages"]).len();
    let signature = sign_prefix(body, message_count);
    let (block, delta, stop_reason) = match output {
        ModelOutput::Text(text) => {
            (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }), "end_turn")
        }
        ModelOutput::ToolCall { name, arguments } => (
            json!({ "type": "tool_use", "id": format!("toolu_{signature}"), "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
    };
    let build_delta =
        |index: usize, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    Reply::frames([
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 1000, "output_tokens": 1 } } }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "thinking", "thinking": "" } }),
        build_delta(0, json!({ "type": "thinking_delta", "thinking": "I will check that first." })),
        build_delta(0, json!({ "type": "signature_delta", "signature": signature })),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "content_block_start", "index": 1, "content_block": block }),
        build_delta(1, delta),
        json!({ "type": "content_block_stop", "index": 1 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 100 } }),
        json!({ "type": "message_stop" }),
    ])
}
