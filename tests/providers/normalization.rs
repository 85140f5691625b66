//! Each request fits the model that receives it.

use super::*;

on_both_stores!(
    fallback_request_follows_the_rules_of_the_fallback,
    thinking_is_replayed_only_after_the_prefix_that_produced_it,
    parameter_that_a_rejection_names_is_corrected_once,
);

async fn fallback_request_follows_the_rules_of_the_fallback(store: Store) {
    let gemini_path = "/v1/models/gemini-4-neon:streamGenerateContent";
    for (provider, model, path) in [
        ("anthropic", "claude-sonnet-5-6", ANTHROPIC),
        ("gemini", "gemini-4-neon", gemini_path),
        ("deepseek", "deepseek-flash", "/spare/chat/completions"),
    ] {
        let prefix = if provider == "deepseek" { "spare" } else { "v1" };
        let spare =
            format!("  spare: {{ provider: {provider}, model: {model}, base_url: '${{MOCK}}/{prefix}' }}\ntools:");
        let settings = build_settings("fallback: spare").replace("tools:", &spare);
        let workflow = TALK.replace("tools: [pay]", "tools: [look], temperature: 0");
        let app = App::with_settings(store, &settings, &[&workflow]).await;
        let call = Reply::calls(&[("look", "{}")]);
        app.mock().model([call.clone(), call, Reply::json(503, json!({}))]);
        app.mock().on("/look", [Reply::json(200, json!({ "$ref": "#/a" })), Reply::json(404, json!({}))]);
        app.mock().on(path, [Reply::json(401, json!({}))]);
        app.run("t", "talk", hello()).await;

        let body = &app.mock().requests(path)[0].body;
        match provider {
            "anthropic" => {
                let get_block = |index: usize| &body["messages"][index]["content"][0];
                assert_eq!(body["temperature"], Value::Null);
                assert_ne!(get_block(1)["id"], get_block(3)["id"]);
                assert_eq!(get_block(3)["id"], get_block(4)["tool_use_id"]);
                assert_eq!(json!([get_block(2)["is_error"], get_block(4)["is_error"]]), json!([null, true]));
            }
            "gemini" => {
                assert_eq!(body["generationConfig"]["temperature"], 0.0);
                assert_eq!(body["contents"][1]["parts"][0]["thoughtSignature"], "skip_thought_signature_validator");
                assert_mentions(&body["contents"][2]["parts"][0]["functionResponse"]["response"]["output"], "$ref");
            }
            _ => {
                assert_eq!(pluck(list(&body["messages"]), "reasoning_content"), json!([null, null, "", null, "", null]))
            }
        }
    }
}

async fn thinking_is_replayed_only_after_the_prefix_that_produced_it(store: Store) {
    let workflow = TALK.replace("{{ state.messages }}", "{{ state.messages | newest(5) }}");
    let settings = build_settings("provider: anthropic\nmodel: claude-opus-5-6");
    let mut app = App::with_settings(store, &settings, &[&workflow]).await;
    let thinking = json!({ "type": "thinking", "thinking": "", "signature": "SIGNED" });
    app.mock().on(ANTHROPIC, [build_anthropic_reply(&[thinking, build_text_block("Five days.")], "end_turn")]);
    for turn in 0..4 {
        app.run("t", "talk", json!({ "messages": [format!("Question {turn}")] })).await;
        if turn == 1 {
            app.crash_and_restart().await;
        }
    }
    let requests = app.mock().requests(ANTHROPIC);
    let block_counts: Vec<_> = requests.iter().map(|request| request.text.matches("SIGNED").count()).collect();
    assert_eq!(block_counts, [0, 1, 2, 0], "the window first drops a turn in the last request");
    assert_eq!(requests[3].text.matches("Five days.").count(), 2);
}

async fn parameter_that_a_rejection_names_is_corrected_once(store: Store) {
    let app = start_talk(store, "max_output_tokens: 50", "temperature: 0").await;
    let build_rejection = |message: &str| Reply::json(400, json!({ "error": { "message": message } }));
    let bad_temperature = build_rejection("Unsupported value: 'temperature' does not support 0.");
    let bad_limit = build_rejection("'max_tokens' is not supported. Use 'max_completion_tokens' instead.");
    app.mock().model([bad_temperature.clone(), bad_limit, Reply::says("Done.")]);
    let status = app.run("t", "talk", hello()).await;
    assert_eq!(status["state"]["got"], "Done.");
    assert_eq!(status["cost"]["usd"], "0.00044");
    let bodies = app.mock().bodies(CHAT);
    assert_eq!(pluck(list(&bodies), "temperature"), json!([0.0, null, null]));
    assert_eq!(pluck(list(&bodies), "max_tokens"), json!([50, 50, null]));
    assert_eq!(bodies[2]["max_completion_tokens"], 50);

    app.mock().model([bad_temperature]);
    assert_eq!(app.run("other", "talk", hello()).await["error"]["code"], "model_error");
    assert_eq!(app.mock().count(CHAT), 5);
}

#[tokio::test]
async fn parameters_depend_on_the_provider_and_the_family() {
    let cases = [
        (
            "model: gpt-6-luna",
            CHAT,
            json!({ "temperature": null, "reasoning_effort": "none", "max_completion_tokens": 5 }),
        ),
        ("model: gpt-5.4-mini", CHAT, json!({ "temperature": 0.0, "reasoning_effort": null, "max_tokens": null })),
        ("provider: azure", CHAT, json!({ "max_completion_tokens": 5, "max_tokens": null })),
        ("provider: azure\ntoken_limit_field: max_tokens", CHAT, json!({ "max_tokens": 5 })),
        ("provider: azure\napi: responses", RESPONSES, json!({ "max_output_tokens": 16 })),
        (
            "api: responses\nmodel: gpt-5.4\noptions: { reasoning_effort: high, top_p: 0.5 }",
            RESPONSES,
            json!({ "reasoning": { "effort": "high" }, "reasoning_effort": null, "temperature": null, "top_p": null }),
        ),
        (
            "provider: anthropic\nmodel: claude-opus-4-7\noptions: { thinking: { type: enabled, budget_tokens: 2000 } }",
            ANTHROPIC,
            json!({ "thinking": { "type": "adaptive" }, "temperature": null }),
        ),
    ];
    for (model_keys, path, expected) in cases {
        let app = start_talk(Store::Sqlite, model_keys, "tools: [pay], temperature: 0, max_output_tokens: 5").await;
        app.mock().on(path, [Reply::json(401, json!({}))]);
        app.run("t", "talk", hello()).await;
        let body = get_last_body(&app, path);
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&body[key], value, "`{key}` with {model_keys}");
        }
    }
}

#[tokio::test]
async fn self_hosted_model_gets_alternating_roles_and_can_call_tools() {
    let app = start_talk(Store::Sqlite, "provider: vllm", "tools: [look], fields: { stock: integer }").await;
    app.mock().model([Reply::says(json!({ "stock": 3 }))]);
    let messages = json!(["First.", { "role": "system", "content": "Gold plan." }, "Second."]);
    app.run("t", "talk", json!({ "messages": messages })).await;
    let body = get_last_body(&app, CHAT);
    assert_eq!(body["response_format"], Value::Null);
    assert_eq!(pluck(list(&body["messages"]), "role"), json!(["system", "user"]));
    assert_mentions(&body["messages"][0]["content"], "Be brief.\n\nGold plan.\n\nGive your final answer as JSON");
    assert_eq!(body["messages"][1]["content"], "First.\n\nSecond.");
}

#[tokio::test]
async fn optional_output_property_is_enforced_and_its_null_is_omitted() {
    let schema = "{ type: object, properties: { id: { type: string }, note: { type: string } }, required: [id] }";
    let app = start_talk(Store::Sqlite, "", &format!("output: {schema}")).await;
    app.mock().model([Reply::says(json!({ "id": "K-4", "note": null }))]);
    assert_eq!(app.run("t", "talk", hello()).await["state"]["got"], r#"{"id":"K-4"}"#);
    let format = &get_last_body(&app, CHAT)["response_format"]["json_schema"];
    assert_eq!(json!([format["strict"], format["schema"]["required"]]), json!([true, ["id", "note"]]));
    assert_eq!(app.mock().count(CHAT), 1);
}

#[tokio::test]
async fn provider_tools_are_added_to_normalized_agent_tools() {
    let parameters = "{ type: object, anyOf: [{ properties: { ids: { type: array } }, required: [ids] }] }";
    let settings =
        build_settings("provider: anthropic\noptions: { tools: [{ type: web_search_20260318, name: web_search }] }")
            + &format!("  find: {{ risk: low, parameters: {parameters}, http: {{ url: '${{MOCK}}/find' }} }}\n");
    let app = App::with_settings(Store::Sqlite, &settings, &[&TALK.replace("[pay]", "[find]")]).await;
    app.mock().on(ANTHROPIC, [Reply::frames(anthropic().says)]);
    app.run("t", "talk", hello()).await;
    let tools = &get_last_body(&app, ANTHROPIC)["tools"];
    assert_eq!(pluck(list(tools), "name"), json!(["find", "web_search"]));
    assert_eq!(
        tools[0]["input_schema"],
        json!({ "type": "object", "properties": { "ids": { "type": "array", "items": {} } } })
    );
    assert_mentions(&tools[0]["description"], r#""required":["ids"]"#);
}

#[tokio::test]
async fn empty_prompts_and_documents_are_valid_at_each_provider() {
    each_provider(TALK, async |wire, app| {
        app.mock().on(wire.path, [stream(wire, &wire.says)]);
        app.run("empty", "talk", json!({ "messages": [""] })).await;
        let request = app.mock().requests(wire.path).pop().unwrap();
        assert_eq!(request.text.contains("Begin."), wire.path != CHAT, "{}", request.text);

        let message = json!({ "role": "user", "images": ["https://files.example/terms.pdf?page=1"] });
        app.run("document", "talk", json!({ "messages": [message] })).await;
        let (pointer, expected) = match wire.path {
            CHAT => ("/messages/1/content/0/type", "file"),
            RESPONSES => ("/input/0/content/0/type", "input_file"),
            ANTHROPIC => ("/messages/0/content/0/type", "document"),
            _ => ("/contents/0/parts/0/fileData/mimeType", "application/pdf"),
        };
        assert_eq!(get_last_body(&app, wire.path).pointer(pointer), Some(&json!(expected)));
    })
    .await;
}

#[test]
fn check_rejects_settings_that_would_replace_the_request() {
    for (model_keys, expected) in [
        ("options: { messages: [] }", "`messages` cannot be set through `options`"),
        ("options: { tools: null }", "`options.tools` must be a list, got null"),
        ("provider: gemini\napi: responses", "`api` does not apply"),
        ("price: { input: 1, output: 1, tiers: { flex: 0 } }", "the tier `flex` must be above 0, got 0"),
    ] {
        let settings = build_settings(model_keys).replace("${MOCK}", "https://mock.example");
        check_project(Project::new(&settings, &[TALK]).path()).expect(1, &[expected]);
    }
}

#[tokio::test]
async fn tool_name_that_starts_with_a_digit_is_prefixed_only_for_gemini() {
    let tool = "tools:\n  2fa: { risk: low, http: { url: '${MOCK}/2fa' } }";
    let settings = build_settings("provider: gemini").replace("tools:", tool);
    let app = App::with_settings(Store::Sqlite, &settings, &[&TALK.replace("[pay]", "[2fa]")]).await;
    let call = json!({ "functionCall": { "name": "_2fa", "args": {} } });
    let candidate = json!({ "content": { "parts": [call] }, "finishReason": "STOP" });
    app.mock().on(GEMINI, [Reply::frames([json!({ "candidates": [candidate] })]), Reply::frames(gemini().says)]);
    let status = app.run("t", "talk", hello()).await;
    assert_eq!(status["state"]["messages"][1]["tool_calls"][0]["name"], "2fa");
    assert_eq!(app.mock().count("/2fa"), 1);

    let body = get_last_body(&app, GEMINI);
    assert_eq!(body["tools"][0]["functionDeclarations"][0]["name"], "_2fa");
    assert_eq!(body["contents"][1]["parts"][0]["functionCall"]["name"], "_2fa");
    assert_eq!(body["contents"][2]["parts"][0]["functionResponse"]["name"], "_2fa");
}
