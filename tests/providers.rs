//! Each provider's wire format. The frames follow the types of the providers' own SDKs.

mod billing;
mod errors;
mod normalization;
mod replies;

use crate::approvals::CLERK;
use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const ANTHROPIC: &str = "/v1/messages";
const GEMINI: &str = "/v1/models/mock-1:streamGenerateContent";

const TALK: &str = r#"
name: talk
state: { messages: { reducer: messages, input: required }, got: {} }
start: clerk
nodes:
  clerk:
    agent: { model: m, system: Be brief., messages: "{{ state.messages }}", tools: [pay] }
    set: { messages: "{{ result.messages }}", got: "{{ result.text }}" }
"#;

fn settings(provider: &str) -> String {
    SETTINGS.replace("provider: openai", &format!("provider: {provider}"))
}

/// Starts `talk` with `model_keys` added to the model `m`, and `agent_keys` in place of the agent's `tools`.
async fn start_talk(store: Store, model_keys: &str, agent_keys: &str) -> App {
    App::with_settings(store, &build_settings(model_keys), &[&TALK.replace("tools: [pay]", agent_keys)]).await
}

/// `model_keys` has one `key: value` on each line, and replaces the same keys of the model `m`.
fn build_settings(model_keys: &str) -> String {
    let (model_section, tool_section) = SETTINGS.split_once("tools:").unwrap();
    let get_key = |line: &str| line.trim().split(':').next().unwrap().to_owned();
    let kept_lines = model_section.lines().filter(|line| !model_keys.lines().any(|new| get_key(new) == get_key(line)));
    let added_lines = model_keys.lines().map(|line| format!("    {line}"));
    let lines: Vec<_> = kept_lines.map(String::from).chain(added_lines).collect();
    format!("{}\ntools:{tool_section}", lines.join("\n"))
}

fn build_anthropic_reply(blocks: &[Value], stop_reason: &str) -> Reply {
    let blocks: Vec<_> = blocks.iter().map(|block| (block.clone(), Vec::new())).collect();
    Reply::frames(anthropic_stream(&blocks, json!({ "input_tokens": 1000 }), stop_reason))
}

fn build_text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn get_last_body(app: &App, path: &str) -> Value {
    app.mock().requests(path).pop().unwrap().body
}

/// One provider's way of saying the same things.
struct Wire {
    provider: &'static str,
    path: &'static str,
    key: (&'static str, &'static str),
    /// Reasoning, and then a call to `pay`. The last frame is the end marker, if there is one.
    reasons_and_calls: Vec<Value>,
    /// Where the next request holds that turn, and what it must hold.
    echo: (&'static str, Value),
    /// "你好 👋", for 600 plain and 400 cached tokens of input and 100 of output.
    says: Vec<Value>,
    unstreamed: Value,
    /// An error that may pass, and one that will not.
    errors: [Value; 2],
    /// Where a request holds an inline image, and in what form.
    image: (&'static str, Value),
    /// Where a request holds an enforced schema.
    schema: &'static str,
}

fn stream(wire: &Wire, frames: &[Value]) -> Reply {
    let reply = Reply::frames(frames.to_vec());
    if wire.path == CHAT { reply.done() } else { reply }
}

fn chat_completions() -> Wire {
    let call = json!({ "id": "c1", "type": "function", "function": { "name": "pay", "arguments": "{\"amount\": 5}" } });
    let finish = |reason| json!({ "choices": [{ "delta": {}, "finish_reason": reason }] });
    let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100, "prompt_cache_hit_tokens": 400 });
    Wire {
        provider: "deepseek, structured_output: schema",
        path: CHAT,
        key: ("authorization", "Bearer sk-test-secret"),
        reasons_and_calls: vec![
            Reply::delta(json!({ "reasoning_content": "SIGNED " })),
            Reply::delta(json!({ "reasoning_content": "thought" })),
            Reply::delta(json!({ "tool_calls": [call] })),
            finish("tool_calls"),
        ],
        echo: (
            "/messages/2",
            json!({ "role": "assistant", "content": null, "tool_calls": [call], "reasoning_content": "SIGNED thought" }),
        ),
        says: vec![
            Reply::delta(json!({ "content": "你好 " })),
            Reply::delta(json!({ "content": "👋" })),
            finish("stop"),
            json!({ "choices": [], "usage": usage }),
        ],
        unstreamed: json!({ "choices": [{ "message": { "role": "assistant", "content": "你好 👋" }, "finish_reason": "stop" }], "usage": usage }),
        errors: [
            json!({ "error": { "code": 502, "message": "upstream" } }),
            json!({ "error": { "code": "invalid_prompt", "message": "bad" } }),
        ],
        image: (
            "/messages/1/content/1",
            json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } }),
        ),
        schema: "/response_format/json_schema/schema",
    }
}

fn responses() -> Wire {
    let reasoning = json!({ "id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": "SIGNED" });
    let call = json!({ "id": "fc_1", "type": "function_call", "call_id": "c1", "name": "pay", "arguments": "{\"amount\": 5}" });
    let usage = json!({ "input_tokens": 1000, "input_tokens_details": { "cached_tokens": 400 }, "output_tokens": 100 });
    let response = |output: Value| json!({ "object": "response", "status": "completed", "error": null, "output": output, "usage": usage });
    let said = response(
        json!([{ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "你好 👋" }] }]),
    );
    let delta = |text| json!({ "type": "response.output_text.delta", "delta": text });
    Wire {
        provider: "openai_responses",
        path: RESPONSES,
        key: ("authorization", "Bearer sk-test-secret"),
        reasons_and_calls: vec![
            json!({ "type": "response.output_item.done", "item": reasoning }),
            json!({ "type": "response.function_call_arguments.delta", "delta": "{\"amount\": 5}" }),
            json!({ "type": "response.output_item.done", "item": call }),
            json!({ "type": "response.completed", "response": response(json!([reasoning, call])) }),
        ],
        echo: ("/input/1", reasoning),
        says: vec![
            json!({ "type": "response.created", "response": {} }),
            delta("你好 "),
            delta("👋"),
            json!({ "type": "response.completed", "response": said }),
        ],
        unstreamed: said,
        errors: [
            json!({ "type": "response.failed", "response": { "error": { "code": "server_error", "message": "upstream" } } }),
            json!({ "type": "error", "code": "invalid_prompt", "message": "bad" }),
        ],
        image: (
            "/input/0/content/1",
            json!({ "type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto" }),
        ),
        schema: "/text/format/schema",
    }
}

fn anthropic_stream(blocks: &[(Value, Vec<Value>)], usage: Value, stop_reason: &str) -> Vec<Value> {
    let mut frames = vec![json!({ "type": "message_start", "message": { "usage": usage } }), json!({ "type": "ping" })];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        frames.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        frames.extend(
            deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
        );
        frames.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let usage = json!({ "input_tokens": null, "output_tokens": 100 });
    frames.extend([
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]);
    frames
}

fn anthropic() -> Wire {
    let usage = json!({ "input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1 });
    let thinking = json!({ "type": "thinking", "thinking": "", "signature": "" });
    let signature = |text| json!({ "type": "signature_delta", "signature": text });
    let piece = |text| json!({ "type": "input_json_delta", "partial_json": text });
    let words = ["你好 ", "👋"].map(|text| json!({ "type": "text_delta", "text": text }));
    let blocks = [
        (thinking.clone(), vec![json!({ "type": "thinking_delta", "thinking": "Hm." }), signature("SIGNED")]),
        (json!({ "type": "redacted_thinking", "data": "opaque" }), vec![]),
        (thinking, vec![signature("of nothing")]),
        (json!({ "type": "text", "text": "" }), vec![]),
        (
            json!({ "type": "tool_use", "id": "c1", "name": "pay", "input": {} }),
            vec![piece(""), piece("{\"amou"), piece("nt\": 5}")],
        ),
    ];
    let echoed = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "SIGNED" },
        { "type": "redacted_thinking", "data": "opaque" },
        { "type": "thinking", "thinking": "", "signature": "of nothing" },
        { "type": "tool_use", "id": "c1", "name": "pay", "input": { "amount": 5 } },
    ]);
    Wire {
        provider: "anthropic",
        path: ANTHROPIC,
        key: ("x-api-key", "sk-test-secret"),
        reasons_and_calls: anthropic_stream(&blocks, usage.clone(), "tool_use"),
        echo: ("/messages/1/content", echoed),
        says: anthropic_stream(&[(json!({ "type": "text", "text": "" }), words.into())], usage, "end_turn"),
        unstreamed: json!({
            "type": "message", "content": [{ "type": "text", "text": "你好 👋" }], "stop_reason": "end_turn",
            "usage": { "input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100 },
        }),
        errors: [("overloaded_error", "upstream"), ("invalid_request_error", "bad")]
            .map(|(kind, message)| json!({ "type": "error", "error": { "type": kind, "message": message } })),
        image: (
            "/messages/0/content/0",
            json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA" } }),
        ),
        schema: "/output_config/format/schema",
    }
}

fn gemini() -> Wire {
    let usage = json!({ "promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 30, "thoughtsTokenCount": 70 });
    let chunk = |part: Value, reason: Option<&str>| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": reason }], "usageMetadata": usage });
    let call = json!({ "functionCall": { "name": "pay", "args": { "amount": 5 } }, "thoughtSignature": "SIGNED" });
    Wire {
        provider: "gemini",
        path: GEMINI,
        key: ("x-goog-api-key", "sk-test-secret"),
        reasons_and_calls: vec![chunk(call.clone(), None), chunk(json!({ "text": "" }), Some("STOP"))],
        echo: ("/contents/1", json!({ "role": "model", "parts": [call] })),
        says: vec![
            chunk(json!({ "text": "Hm.", "thought": true }), None),
            chunk(json!({ "text": "你好 " }), None),
            chunk(json!({ "text": "👋" }), Some("STOP")),
        ],
        unstreamed: chunk(json!({ "text": "你好 👋" }), Some("STOP")),
        errors: [(503, "UNAVAILABLE", "upstream"), (400, "INVALID_ARGUMENT", "bad")]
            .map(|(code, status, message)| json!({ "error": { "code": code, "status": status, "message": message } })),
        image: ("/contents/0/parts/0", json!({ "inlineData": { "mimeType": "image/png", "data": "AAAA" } })),
        schema: "/generationConfig/responseJsonSchema",
    }
}

async fn each_provider(workflow: &str, story: impl AsyncFn(&Wire, App)) {
    for wire in [chat_completions(), responses(), anthropic(), gemini()] {
        println!("--- {}", wire.provider);
        story(
            &wire,
            App::with_settings(Store::Sqlite, &settings(&wire.provider.replace(", ", "\n    ")), &[workflow]).await,
        )
        .await;
    }
}

fn hello() -> Value {
    json!({ "messages": ["hello"] })
}

#[tokio::test]
async fn a_call_gives_the_same_text_and_cost_split_at_every_byte_or_unstreamed() {
    each_provider(TALK, async |wire, app| {
        for reply in [stream(wire, &wire.says).byte_by_byte(), Reply::json(200, wire.unstreamed.clone())] {
            app.mock().on(wire.path, [reply]);
            let done = app.run("t", "talk", hello()).await;
            assert_eq!(done["state"]["got"], "你好 👋", "{done}");
            assert_eq!(
                done["cost"],
                json!({ "usd": "0.00044", "input_tokens": 1000, "output_tokens": 100, "unpriced_calls": 0 })
            );
        }
        assert_eq!(app.mock().requests(wire.path)[0].headers[wire.key.0], wire.key.1);
    })
    .await;
}

#[tokio::test]
async fn reasoning_goes_back_unchanged_after_a_crash_and_to_no_other_model() {
    each_provider(TALK, async |wire, mut app| {
        app.mock().on(wire.path, [stream(wire, &wire.reasons_and_calls), stream(wire, &wire.says)]);
        let paused = app.run("t", "talk", hello()).await;
        app.crash_and_restart().await;
        app.decide(&paused, "approve").await;
        app.crash_and_restart().await;
        app.run("t", "talk", hello()).await;
        for request in &app.mock().requests(wire.path)[1..] {
            assert_eq!(request.body.pointer(wire.echo.0).unwrap().to_string(), wire.echo.1.to_string());
            assert!(request.text.contains("success"), "the call's result follows it");
        }
        assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 5 }]));

        for other in
            [chat_completions(), responses(), anthropic(), gemini()].iter().filter(|other| other.path != wire.path)
        {
            app.setup.project.write("heddle.yaml", settings(other.provider.split(',').next().unwrap()));
            app.crash_and_restart().await;
            app.mock().on(other.path, [stream(other, &other.says)]);
            app.run("t", "talk", hello()).await;
            let sent = app.mock().requests(other.path).pop().unwrap().text;
            assert!(!sent.contains("SIGNED") && sent.contains("amount"), "{sent}");
            assert!(
                [r#""content":"""#, r#""content":[]"#, r#""text":"""#].iter().all(|empty| !sent.contains(empty)),
                "{sent}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn an_error_frame_or_a_missing_end_is_a_failure_and_runs_no_tool() {
    each_provider(TALK, async |wire, app| {
        let [passing, lasting] = wire.errors.clone();
        let cut = &wire.reasons_and_calls[..wire.reasons_and_calls.len() - 1];
        for fault in [
            Reply::frames([passing.clone()]),
            Reply::frames([wire.says[..2].to_vec(), vec![passing]].concat()),
            Reply::frames(cut.to_vec()),
        ] {
            app.mock().on(wire.path, [fault, stream(wire, &wire.says)]);
            let done = app.run("t", "talk", hello()).await;
            let costs = app.get(&format!("t/costs?run_id={}", done["run_id"].as_str().unwrap())).await;
            assert_eq!(
                (&done["state"]["got"], list(&costs["items"]).len()),
                (&json!("你好 👋"), 2),
                "the failed call is in the ledger too"
            );
        }
        app.mock().on(wire.path, [Reply::frames([lasting])]);
        let message = app.run("t", "talk", hello()).await["error"]["message"].to_string().to_lowercase();
        assert!(message.contains("invalid_") && message.contains("bad"), "{message}");
        assert_eq!((app.mock().count(wire.path), app.mock().count("/pay")), (7, 0));
    })
    .await;
}

#[tokio::test]
async fn images_and_schemas_reach_each_provider_in_its_own_form() {
    each_provider(&TALK.replace("tools: [pay]", "fields: { ok: boolean, tags: 'string[]' }"), async |wire, app| {
        app.mock().on(wire.path, [Reply::json(400, json!({}))]);
        let parts = json!([{ "type": "text", "text": "What is it?" }, { "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } }]);
        app.run("t", "talk", json!({ "messages": [{ "role": "user", "content": parts }] })).await;
        let request = &app.mock().requests(wire.path)[0].body;
        assert_eq!(request.pointer(wire.image.0), Some(&wire.image.1));
        let properties = json!({ "ok": { "type": "boolean" }, "tags": { "type": "array", "items": { "type": "string" } } });
        assert_eq!(request.pointer(wire.schema).unwrap()["properties"], properties);
    })
    .await;
}

#[tokio::test]
async fn anthropics_cache_is_asked_for_and_its_writes_have_their_own_price() {
    let app = App::with_settings(
        Store::Sqlite,
        &settings("anthropic\n    options: { thinking: { type: adaptive } }"),
        &[TALK],
    )
    .await;
    let usage = json!({ "input_tokens": 100, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 500 });
    app.mock().on(
        ANTHROPIC,
        [Reply::frames(anthropic_stream(&[(json!({ "type": "text", "text": "Hi" }), vec![])], usage, "end_turn"))],
    );
    // 100 × 0.40 + 400 × 0.10 + 500 × 0.50 + 100 × 1.60 millionths.
    assert_eq!(app.run("t", "talk", hello()).await["cost"]["usd"], "0.00049");
    let request = &app.mock().requests(ANTHROPIC)[0];
    let marks = [
        &request.body["system"][0]["cache_control"]["type"],
        &request.body["messages"][0]["content"][0]["cache_control"]["type"],
    ];
    assert_eq!(
        (json!(marks), &request.body["thinking"]["type"]),
        (json!(["ephemeral", "ephemeral"]), &json!("adaptive"))
    );
    assert_eq!(request.headers["anthropic-version"], "2023-06-01");
}

#[tokio::test]
async fn compatible_servers_get_their_own_key_header_and_way_of_asking_for_json() {
    let workflow = TALK.replace("tools: [pay]", "fields: { ok: boolean }");
    for (provider, header, format) in [
        ("azure", "api-key", "json_schema"),
        ("qwen", "authorization", "json_object"),
        ("openrouter", "authorization", "json_schema"),
        ("ollama", "authorization", "json_schema"),
        ("vllm", "authorization", "json_schema"),
    ] {
        let app = App::with_settings(Store::Sqlite, &settings(provider), &[&workflow]).await;
        app.mock().model([Reply::says(json!({ "ok": true }))]);
        assert_eq!(app.run("t", "talk", hello()).await["status"], "completed");
        let request = &app.mock().model_requests()[0];
        assert!(request.headers[header].to_str().unwrap().ends_with("sk-test-secret"));
        assert_eq!(request.body["response_format"]["type"], format);
        assert_eq!(
            request.body["messages"][0]["content"].as_str().unwrap().contains("\"ok\""),
            format == "json_object"
        );
    }
}

#[tokio::test]
async fn parallel_calls_come_apart_however_a_server_numbers_them() {
    let app = App::start(Store::Sqlite, &[CLERK]).await;
    let part = |index: Option<u32>, id: Option<&str>, name: Option<&str>, arguments: &str| json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] });
    let (look, [start, one, two]) = (Some("look"), ["{\"n\":", "1}", "2}"]);
    let ways = [
        [
            part(None, Some("a"), look, start),
            part(None, None, None, one),
            part(None, Some("b"), look, start),
            part(None, None, None, two),
        ],
        [
            part(Some(0), Some("a"), look, start),
            part(Some(0), None, None, one),
            part(Some(0), Some("b"), look, start),
            part(Some(0), None, None, two),
        ],
        [
            part(Some(0), Some("a"), look, start),
            part(Some(1), Some("b"), look, start),
            part(Some(0), None, None, one),
            part(Some(1), None, None, two),
        ],
        [
            part(Some(0), None, look, start),
            part(Some(0), None, None, one),
            part(Some(0), None, look, start),
            part(Some(0), None, None, two),
        ],
        [
            part(Some(0), Some("a"), look, start),
            part(Some(0), Some("a"), look, one),
            part(Some(1), Some("a"), look, start),
            part(Some(1), None, None, two),
        ],
    ];
    for deltas in ways {
        app.mock().model([Reply::completion(deltas, "tool_calls"), Reply::says("done")]);
        app.run("t", "clerk", json!({})).await;
        let messages = app.mock().model_requests().pop().unwrap().body["messages"].clone();
        let calls = list(&messages[1]["tool_calls"]);
        assert_eq!(pluck(calls.iter().map(|call| &call["function"]), "arguments"), json!(["{\"n\":1}", "{\"n\":2}"]));
        assert!(calls[0]["id"] != calls[1]["id"] && pluck(calls, "id") == pluck(&list(&messages)[2..], "tool_call_id"));
    }
    assert_eq!(app.mock().count("/look"), 10);
}

#[tokio::test]
async fn a_failed_model_hands_its_call_to_its_fallback() {
    let spare =
        "  spare: { provider: anthropic, model: spare-1, base_url: '${MOCK}', price: { input: 1, output: 1 } }\ntools:";
    let settings = SETTINGS.replace("model: mock-1", "model: mock-1\n    fallback: spare").replace("tools:", spare);
    let app = App::with_settings(Store::Sqlite, &settings, &[TALK]).await;
    app.mock().model([Reply::json(500, json!({}))]);
    app.mock().on(ANTHROPIC, [Reply::frames(anthropic().says)]);
    assert_eq!(app.run("t", "talk", hello()).await["state"]["got"], "你好 👋");
    assert_eq!((app.mock().count(CHAT), app.mock().count(ANTHROPIC)), (3, 1));
    let records = app.get("t/costs").await["items"].clone();
    assert_eq!((pluck(list(&records), "model"), pluck(list(&records), "usd")), (json!(["spare-1"]), json!(["0.0011"])));
}

#[tokio::test]
async fn the_usual_proxy_variables_are_obeyed() {
    // The port is closed, so only the proxy can answer.
    let (_reserved, port) = unused_port();
    let project = Project::new(&SETTINGS.replace("${MOCK}/v1", &format!("http://127.0.0.1:{port}/v1")), &[TALK]);
    let mut setup = Setup::new(Store::Sqlite, project).await;
    setup.variables.push(("HTTP_PROXY", setup.mock.url.clone()));
    let app = setup.start().await;
    app.mock().model([Reply::says("proxied")]);
    assert_eq!(app.run("t", "talk", hello()).await["state"]["got"], "proxied");
}

#[tokio::test]
#[ignore = "needs a real model: set OPENAI_BASE_URL to a llama.cpp server, and run scripts/test real_model"]
async fn real_model_streams_through_three_apis() {
    for provider in ["llamacpp", "openai_responses", "anthropic"] {
        let settings = settings(provider)
            .replace("${MOCK}/v1", &std::env::var("OPENAI_BASE_URL").unwrap())
            .replace("retry:", "max_output_tokens: 20\n    retry:");
        let app = App::with_settings(Store::Sqlite, &settings, &[&TALK.replace(", tools: [pay]", "")]).await;
        for question in ["What is the capital of France?", "And of Italy?"] {
            let events = app
                .stream("t/run", json!({ "workflow": "talk", "input": { "messages": [question] } }))
                .await
                .rest()
                .await;
            let tokens: Vec<_> = events
                .iter()
                .filter(|event| event["type"] == "token")
                .map(|token| token["text"].as_str().unwrap())
                .collect();
            let done = app.status("t").await;
            println!("{provider}: {} {}", done["state"]["got"], done["cost"]);
            assert!(tokens.len() > 1 && done["state"]["got"] == tokens.concat(), "{done}");
            assert!(done["cost"]["unpriced_calls"] == 0 && done["cost"]["output_tokens"].as_u64() > Some(1), "{done}");
        }
    }
}
