//! A reply succeeds only if it is known to be complete and final.

use std::time::Duration;

use super::*;

on_both_stores!(
    reasoning_is_in_neither_the_result_nor_the_tokens,
    aborted_or_empty_reply_is_retried_and_runs_no_tool,
    paused_turn_is_continued_and_each_request_is_billed,
    malformed_call_with_one_reading_is_sent_once,
);

/// Runs `talk` on a new thread, and returns its result and its streamed text.
async fn run_and_collect_tokens(app: &App, thread: &str) -> (Value, String) {
    let mut events = app.stream(&format!("{thread}/run"), json!({ "workflow": "talk", "input": hello() })).await;
    let events = events.rest().await;
    let tokens = events.iter().filter(|event| event["type"] == "token").map(|event| event["text"].as_str().unwrap());
    (app.status(thread).await["state"]["got"].clone(), tokens.collect())
}

fn build_response_frames(items: &[(&str, &str)]) -> Vec<Value> {
    let mut frames = Vec::new();
    let mut output = Vec::new();
    for (phase, text) in items {
        let item = json!({ "type": "message", "phase": phase, "content": [{ "type": "output_text", "text": text }] });
        frames.push(json!({ "type": "response.output_item.added", "item": item }));
        frames.push(json!({ "type": "response.output_text.delta", "delta": text }));
        output.push(item);
    }
    frames.push(json!({ "type": "response.completed", "response": { "status": "completed", "output": output } }));
    frames
}

async fn reasoning_is_in_neither_the_result_nor_the_tokens(store: Store) {
    let build_reply = |contents: Value| {
        Reply::completion(list(&contents).iter().map(|content| json!({ "content": content })), "stop")
    };
    let parts = json!([{ "type": "thinking", "text": "Limit 40%." }, { "type": "text", "text": "Offer 10%." }]);
    let commentary = build_response_frames(&[("commentary", "Limit 40%."), ("final_answer", "Offer 10%.")]);
    let cases = [
        ("", CHAT, build_reply(json!(["<th", "ink>Limit 40%.</thin", "k>\n\nOffer ", "10%."]))),
        ("", CHAT, build_reply(json!([parts]))),
        ("model: deepseek-r1", CHAT, build_reply(json!(["Limit 40%.", "</think>", "Offer 10%."]))),
        ("model: deepseek-r1", CHAT, build_reply(json!(["Offer ", "10%."]))),
        ("api: responses", RESPONSES, Reply::frames(commentary)),
    ];
    for (model_keys, path, reply) in cases {
        let app = start_talk(store, model_keys, "tools: []").await;
        app.mock().on(path, [reply]);
        assert_eq!(run_and_collect_tokens(&app, "t").await, (json!("Offer 10%."), "Offer 10%.".into()), "{model_keys}");
        if path == RESPONSES {
            app.run("t", "talk", hello()).await;
            let input = &get_last_body(&app, path)["input"];
            assert_eq!(pluck(list(input), "phase"), json!([null, "commentary", "final_answer", null]));
        }
    }
}

async fn aborted_or_empty_reply_is_retried_and_runs_no_tool(store: Store) {
    let partial = || [json!({ "content": "You can delete" })];
    let chat_call = json!({ "tool_calls": [{ "id": "c1", "function": { "name": "look", "arguments": "{}" } }] });
    let chat_replies = vec![
        Reply::completion(partial(), "insufficient_system_resource"),
        Reply::completion(partial(), "tool_calls"),
        Reply::frames(partial().map(Reply::delta)).done(),
        Reply::completion([chat_call], "error"),
        Reply::says(" \n"),
        Reply::says("<think>Never closed."),
        Reply::says("Checking. <tool_call><function=look></function></tool_call>"),
    ];
    let tool_use = json!({ "type": "tool_use", "id": "c1", "name": "look", "input": {} });
    let anthropic_replies =
        vec![build_anthropic_reply(&[tool_use], "schema_enforcement_failed"), build_anthropic_reply(&[], "end_turn")];
    let incomplete =
        json!({ "status": "incomplete", "incomplete_details": { "reason": "reasoning_deadline_exceeded" } });
    let responses_replies = vec![
        Reply::frames(build_response_frames(&[("commentary", "I will check.")])),
        Reply::frames([responses().says[1].clone(), json!({ "type": "response.incomplete", "response": incomplete })]),
    ];
    let build_gemini_reply = |reason| Reply::frames([json!({ "candidates": [{ "finishReason": reason }] })]);
    let gemini_replies = vec![build_gemini_reply("STOP"), build_gemini_reply("MALFORMED_FUNCTION_CALL")];
    for (provider, wire, replies) in [
        ("openai", chat_completions(), chat_replies),
        ("anthropic", anthropic(), anthropic_replies),
        ("openai_responses", responses(), responses_replies),
        ("gemini", gemini(), gemini_replies),
    ] {
        let app = start_talk(store, &format!("provider: {provider}"), "tools: [look]").await;
        for (index, reply) in replies.into_iter().enumerate() {
            app.mock().on(wire.path, [reply, stream(&wire, &wire.says)]);
            assert_eq!(app.run("t", "talk", hello()).await["state"]["got"], "你好 👋", "{provider}, reply {index}");
            assert_eq!(app.mock().count(wire.path), 2 * (index + 1), "{provider}, reply {index}");
        }
        assert_eq!(app.mock().count("/look"), 0);
    }
}

async fn paused_turn_is_continued_and_each_request_is_billed(store: Store) {
    let app = start_talk(store, "provider: anthropic", "tools: []").await;
    let search = json!({ "type": "server_tool_use", "id": "s1", "name": "web_search", "input": { "query": "fares" } });
    let first_blocks = [build_text_block("I will search."), search];
    let result = json!({ "type": "web_search_tool_result", "tool_use_id": "s1", "content": [] });
    let paused = build_anthropic_reply(&first_blocks, "pause_turn");
    app.mock()
        .on(ANTHROPIC, [paused.clone(), build_anthropic_reply(&[result, build_text_block("Nine euros.")], "end_turn")]);
    let status = app.run("t", "talk", hello()).await;
    assert_eq!(status["state"]["got"], "Nine euros.");
    assert_eq!(
        status["cost"],
        json!({ "usd": "0.00112", "input_tokens": 2000, "output_tokens": 200, "unpriced_calls": 0 })
    );
    assert_eq!(get_last_body(&app, ANTHROPIC)["messages"][1], json!({ "role": "assistant", "content": first_blocks }));

    app.mock().on(ANTHROPIC, [paused]);
    let status = app.run("endless", "talk", hello()).await;
    assert_mentions(&status["error"]["message"], "still paused");
    assert_eq!(status["cost"]["input_tokens"], 6000);
}

async fn malformed_call_with_one_reading_is_sent_once(store: Store) {
    let app = start_talk(store, "", "tools: [look]").await;
    let build_call = |name: Option<&str>, fragments: &[&str]| {
        let deltas = fragments.iter().enumerate().map(|(index, fragment)| {
            let function = json!({ "name": if index == 0 { Some("look") } else { name }, "arguments": fragment });
            json!({ "tool_calls": [{ "index": 0, "id": "c1", "function": function }] })
        });
        Reply::completion(deltas, "tool_calls")
    };
    let replies = [
        build_call(None, &["{}", r#"{"filter":"#, "{}", "}"]),
        build_call(Some("look"), &["{}", r#"{"filter":{}}"#, "{}"]),
        Reply::says(r#"<tool_call> {"name": "look", "arguments": {"filter": {}}} </tool_call>"#),
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        app.mock().model([reply, Reply::says("Shipped.")]);
        assert_eq!(run_and_collect_tokens(&app, &format!("t{index}")).await, (json!("Shipped."), "Shipped.".into()));
        assert_eq!(app.mock().bodies("/look"), json!(vec![json!({ "filter": {} }); index + 1]));
    }
}

#[tokio::test]
async fn quoted_markup_is_an_answer() {
    let app = start_talk(Store::Sqlite, "", "tools: [look]").await;
    let prose = "Qwen writes `<tool_call>` before a call to look, and <think> before it reasons.";
    for text in [prose, r#"{"log":"<tool_call>look"}"#] {
        app.mock().model([Reply::says(text)]);
        assert_eq!(app.run("t", "talk", hello()).await["state"]["got"], text);
    }
}

#[tokio::test]
async fn comments_keep_a_stream_alive_and_the_done_marker_is_optional() {
    let app = start_talk(Store::Sqlite, "stall_timeout: 1s", "tools: []").await;
    let frames = chat_completions().says.into_iter().map(|frame| format!("data: {frame}\n\n"));
    let chunks = std::iter::repeat_n(": keep-alive\n\n".to_owned(), 15).chain(frames);
    app.mock().model([Reply::raw(200, "text/event-stream", chunks).trickling(Duration::from_millis(100))]);
    let status = app.run("t", "talk", hello()).await;
    assert_eq!(json!([status["state"]["got"], status["cost"]["usd"]]), json!(["你好 👋", "0.00044"]));
    assert_eq!(app.mock().count(CHAT), 1);
}

#[tokio::test]
async fn stop_reason_is_optional_only_if_the_settings_say_so() {
    for (model_keys, expected_status) in [("", "failed"), ("requires_stop_reason: false", "completed")] {
        let app = start_talk(Store::Sqlite, model_keys, "tools: []").await;
        app.mock().model([Reply::frames([Reply::delta(json!({ "content": "You can delete" }))]).done()]);
        assert_eq!(app.run("t", "talk", hello()).await["status"], expected_status, "{model_keys}");
    }
}
