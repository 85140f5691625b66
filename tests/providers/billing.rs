//! Each billed unit is in the recorded cost.

use super::*;

on_both_stores!(every_billed_unit_is_in_the_cost, every_billed_unit_is_in_the_cost_record_and_the_event);

/// A complete response of the API at `path`, with the keys of `billing`.
fn build_billed_reply(path: &str, billing: Value) -> Reply {
    let wire = [chat_completions(), responses(), anthropic(), gemini()].into_iter().find(|wire| wire.path == path);
    Reply::json(200, with(wire.unwrap().unstreamed, billing))
}

async fn every_billed_unit_is_in_the_cost(store: Store) {
    let price = "price: { input: 1, output: 0, tiers: { turbo: 3 }, long_context: { above_tokens: 1000, input: 5, output: 0 } }";
    let chat_usage = |more: Value| with(json!({ "prompt_tokens": 1000, "completion_tokens": 0 }), more);
    let cache_writes = json!({ "cache_write_tokens": 1000, "cache_write_tokens_details": { "ttl_12h_tokens": 400 } });
    let anthropic_writes =
        json!({ "cache_creation_input_tokens": 1000, "cache_creation": { "ephemeral_1h_input_tokens": 1000 } });
    let byok_cost = json!({ "cost": 0.25, "is_byok": true, "cost_details": { "upstream_inference_cost": 5 } });
    let search_output = json!([{ "type": "web_search_call" }, responses().unstreamed["output"][0]]);
    let grounded = with(
        gemini().unstreamed["candidates"][0].clone(),
        json!({ "groundingMetadata": { "webSearchQueries": ["a", "b"] } }),
    );
    let providers = [
        (
            "provider: openai\noptions: { service_tier: priority }",
            CHAT,
            vec![
                (json!({ "usage": chat_usage(json!({})) }), "0.002"),
                (json!({ "usage": chat_usage(json!({})), "service_tier": "turbo" }), "0.003"),
                (json!({ "usage": chat_usage(json!({ "cost": 9 })), "service_tier": "default" }), "0.001"),
                (json!({ "usage": chat_usage(json!({ "prompt_tokens": 2000 })), "service_tier": "default" }), "0.01"),
            ],
        ),
        (
            "api: responses",
            RESPONSES,
            vec![
                (json!({ "usage": { "input_tokens": 1000, "input_tokens_details": cache_writes } }), "0.00155"),
                (json!({ "usage": { "input_tokens": 0 }, "output": search_output }), "0.01"),
            ],
        ),
        (
            "provider: openrouter",
            CHAT,
            vec![
                (json!({ "usage": chat_usage(json!({ "cost": 3.5 })) }), "3.5"),
                (json!({ "usage": chat_usage(byok_cost) }), "5.25"),
            ],
        ),
        (
            "provider: anthropic",
            ANTHROPIC,
            vec![
                (json!({ "usage": anthropic_writes }), "0.002"),
                (json!({ "usage": { "input_tokens": 0, "server_tool_use": { "web_search_requests": 100 } } }), "1"),
                (json!({ "usage": { "input_tokens": 1000, "speed": "fast", "inference_geo": "us" } }), "0.0022"),
            ],
        ),
        (
            "provider: gemini",
            GEMINI,
            vec![
                (json!({ "usageMetadata": { "promptTokenCount": 100, "toolUsePromptTokenCount": 900 } }), "0.001"),
                (json!({ "usageMetadata": { "promptTokenCount": 0 }, "candidates": [grounded] }), "0.028"),
            ],
        ),
    ];
    for (model_keys, path, cases) in providers {
        let app = start_talk(store, &format!("{model_keys}\n{price}"), "tools: []").await;
        for (index, (billing, expected_usd)) in cases.into_iter().enumerate() {
            let thread = format!("t{index}");
            app.mock().on(path, [build_billed_reply(path, billing.clone())]);
            assert_eq!(app.run(&thread, "talk", hello()).await["status"], "completed", "{billing}");
            assert_eq!(app.get(&format!("{thread}/costs")).await["total"]["usd"], expected_usd, "{billing}");
        }
    }
}

async fn every_billed_unit_is_in_the_cost_record_and_the_event(store: Store) {
    let app = start_talk(store, "provider: anthropic", "tools: []").await;
    let usage = json!({
        "cache_creation_input_tokens": 1000,
        "cache_creation": { "ephemeral_1h_input_tokens": 400 },
        "output_tokens": 100,
        "output_tokens_details": { "thinking_tokens": 70 },
        "server_tool_use": { "web_search_requests": 3 },
    });
    app.mock().on(ANTHROPIC, [build_billed_reply(ANTHROPIC, json!({ "usage": usage }))]);
    app.run("t", "talk", hello()).await;
    let costs = app.get("t/costs").await.expect(200);
    let events = app.events_of_type("t", "model.completed").await;
    for record in [&costs["items"][0], &events[0]] {
        let counts = ["long_cache_write_tokens", "reasoning_tokens", "web_searches"].map(|key| &record[key]);
        assert_eq!(json!(counts), json!([400, 70, 3]), "{record}");
    }
}
