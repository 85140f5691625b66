//! However an agent ends, its conversation keeps each call that was executed, exactly once.

use crate::support::*;

on_both_stores!(
    a_failed_agent_keeps_its_calls,
    a_cancelled_agent_keeps_its_calls,
    a_retry_records_each_call_once,
    a_limit_keeps_the_calls_before_it,
    a_halted_run_keeps_its_calls,
    an_unusable_in_doubt_result_is_requested_again,
);

const AGENT: &str = r#"agent: { model: m, messages: "{{ state.messages }}", tools: [look, pay] }"#;
const SET_MESSAGES: &str = r#"set: { messages: "{{ result.messages }}" }"#;
const CHILD_INPUT: &str = r#"input: { messages: "{{ state.messages }}" }"#;

fn build_workflow(name: &str, nodes: &str) -> String {
    format!(
        "name: {name}\nstate: {{ messages: {{ reducer: messages, input: required }} }}\nstart: work\nnodes: {{ {nodes} }}"
    )
}

/// Workflows that each run one agent, in a different position. `keys` are added to the outermost node.
fn build_workflows(keys: &str) -> Vec<(&'static str, String)> {
    let nodes = [
        ("direct", format!("{AGENT}, {SET_MESSAGES}")),
        ("item", format!("for_each: [1], {AGENT}, {SET_MESSAGES}")),
        ("child", format!("workflow: inner, {CHILD_INPUT}, {SET_MESSAGES}")),
        ("replacing", format!("workflow: inner, {CHILD_INPUT}, {}", SET_MESSAGES.replace("set", "replace"))),
        ("nested", format!("for_each: [1], workflow: middle, {CHILD_INPUT}, {SET_MESSAGES}")),
        ("needs_text", format!("{AGENT}, set: {{ messages: '{{{{ result.messages + [result.text.upper()] }}}}' }}")),
    ];
    nodes.into_iter().map(|(name, node)| (name, build_workflow(name, &format!("work: {{ {node}{keys} }}")))).collect()
}

async fn start_app(store: Store, workflows: &[(&str, String)]) -> App {
    let inner = build_workflow("inner", &format!("work: {{ {AGENT}, {SET_MESSAGES} }}"));
    let middle = build_workflow("middle", &format!("work: {{ workflow: inner, {CHILD_INPUT}, {SET_MESSAGES} }}"));
    let all: Vec<_> = workflows.iter().map(|(_, text)| text).chain([&inner, &middle]).map(String::as_str).collect();
    App::start(store, &all).await
}

fn build_input() -> Value {
    json!({ "messages": ["Refund order 7."] })
}

fn build_rejection() -> Reply {
    Reply::json(400, json!({ "error": { "message": "rejected" } }))
}

fn list_tool_results(status: &Value) -> Vec<Value> {
    let results = list(&status["state"]["messages"]).iter().filter(|message| message["role"] == "tool");
    results.map(|message| serde_json::from_str(message["content"].as_str().unwrap()).unwrap()).collect()
}

#[track_caller]
fn assert_one_successful_call(status: &Value) {
    assert_eq!(pluck(list(&status["state"]["messages"]), "role"), json!(["user", "assistant", "tool"]), "{status}");
    assert_eq!(list_tool_results(status), [json!({ "success": true, "result": { "ok": true }, "error": null })]);
}

async fn a_failed_agent_keeps_its_calls(store: Store) {
    for (keys, expected_status) in [("", "failed"), (", on_error: end", "completed")] {
        let workflows = build_workflows(keys);
        let app = start_app(store, &workflows).await;
        for (name, _) in &workflows {
            app.mock().model([Reply::calls(&[("look", "{}")]), build_rejection(), Reply::says("Already done.")]);
            let status = app.run(name, name, build_input()).await;
            assert_eq!(status["status"], expected_status);
            assert_one_successful_call(&status);

            app.run(name, name, json!({ "messages": ["Try again."] })).await;
            let request = app.mock().model_requests().pop().unwrap();
            assert_eq!(
                pluck(list(&request.body["messages"]), "role"),
                json!(["user", "assistant", "tool", "user"]),
                "{name}"
            );
        }
        assert_eq!(app.mock().count("/look"), workflows.len());
    }
}

async fn a_cancelled_agent_keeps_its_calls(store: Store) {
    let workflows = build_workflows("");
    let app = start_app(store, &workflows).await;
    for (index, (name, _)) in workflows.iter().enumerate() {
        app.mock().model([Reply::calls(&[("look", "{}")]), Reply::never()]);
        app.submit(name, name, build_input()).await;
        app.mock().model_received(2 * (index + 1)).await;
        assert_one_successful_call(&app.post(&format!("{name}/cancel"), json!({})).await.expect(200));
    }
}

async fn a_retry_records_each_call_once(store: Store) {
    let workflows = build_workflows("");
    let mut app = start_app(store, &workflows).await;
    for (name, _) in &workflows {
        app.mock().model([Reply::calls(&[("look", "{}")]), build_rejection()]);
        app.run(name, name, build_input()).await;
        assert_one_successful_call(&app.post(&format!("{name}/retry?wait=30"), json!({})).await.expect(200));
    }
    app.crash_and_restart().await;
    app.mock().model([Reply::says("Done.")]);
    for (name, _) in &workflows {
        let status = app.post(&format!("{name}/retry?wait=30"), json!({})).await.expect(200);
        assert_eq!(status["status"], "completed");
        assert_eq!(list_tool_results(&status).len(), 1, "{status}");
    }
    assert_eq!(app.mock().count("/look"), workflows.len());
}

async fn a_limit_keeps_the_calls_before_it(store: Store) {
    let one_round = AGENT.replace("model: m", "model: m, max_tool_rounds: 1");
    let short_replies = AGENT.replace("model: m", "model: m, max_output_tokens: 100");
    let two_steps =
        build_workflow("two_steps", &format!("work: {{ {AGENT}, {SET_MESSAGES}, next: last }}, last: {{}}"));
    let workflows = [
        ("rounds", build_workflow("rounds", &format!("work: {{ {one_round}, {SET_MESSAGES}, on_reject: end }}"))),
        ("budget", build_workflow("budget", &format!("work: {{ {short_replies}, {SET_MESSAGES}, on_error: end }}"))),
        ("steps", build_workflow("steps", &format!("work: {{ workflow: two_steps, {CHILD_INPUT}, {SET_MESSAGES} }}"))),
        ("two_steps", format!("limits: {{ max_steps: 1 }}\n{two_steps}")),
    ];
    let app = start_app(store, &workflows).await;

    app.mock().model([Reply::calls(&[("look", "{}")])]);
    let rejected = app.decide(&app.run("rounds", "rounds", build_input()).await, "reject").await;
    let results = list_tool_results(&rejected);
    assert_eq!(pluck(&results, "error"), json!([null, "the call was not made"]));

    let body = json!({ "workflow": "budget", "input": build_input(), "max_cost_usd": "0.0005" });
    assert_one_successful_call(&app.post("budget/run?wait=30", body).await.expect(200));

    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::says("Done.")]);
    let failed = app.run("steps", "steps", build_input()).await;
    assert_eq!(failed["error"]["code"], "max_steps");
    assert_eq!(pluck(&list_tool_results(&failed), "success"), json!([true]));
    assert_eq!(app.mock().count("/look"), 3);
}

async fn a_halted_run_keeps_its_calls(store: Store) {
    let mut app = start_app(store, &build_workflows("")).await;
    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::never()]);
    app.submit("t", "nested", build_input()).await;
    for crash_count in 1..=6 {
        app.mock().model_received(1 + crash_count).await;
        app.server.process.kill();
        app.setup.sql("update workers set expires_at = 1").await;
        app.server = app.setup.serve().await;
    }
    let failed = app.until("t", "failed").await;
    assert_eq!(failed["error"]["code"], "worker_lost");
    assert_one_successful_call(&failed);

    app.mock().model([Reply::says("Done.")]);
    let completed = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!(pluck(list(&completed["state"]["messages"]), "role"), json!(["user", "assistant", "tool", "assistant"]));
    assert_eq!(app.mock().count("/look"), 1);
}

async fn an_unusable_in_doubt_result_is_requested_again(store: Store) {
    let workflow = "name: w\nstate: { receipt: { type: string } }\nstart: a\n\
        nodes: { a: { tool: look, set: { receipt: '{{ result.result.id }}' }, on_error: end } }";
    let app = App::start(store, &[workflow]).await;
    app.mock().on("/look", [Reply::json(504, json!({}))]);
    let mut status = app.run("t", "w", json!({})).await;
    for unusable in [json!("R-77"), json!({ "id": 77 })] {
        let answered = status["interrupts"][0].clone();
        status = app.answer("t", &answered, json!({ "decision": "done", "value": unusable })).await.expect(200);
        assert_eq!(status["interrupts"][0]["kind"], "in_doubt");
        assert_ne!(status["interrupts"][0]["id"], answered["id"]);
        assert_mentions(&status["interrupts"][0]["title"], "cannot use that `value`");
        assert!(!status["interrupts"][0]["title"].as_str().unwrap().contains("typo"), "{status}");
    }
    let usable = json!({ "decision": "done", "value": { "id": "R-77" } });
    assert_eq!(app.answer("t", &status["interrupts"][0], usable).await["state"]["receipt"], "R-77");
    assert_eq!(app.mock().count("/look"), 1);
}

#[tokio::test]
async fn a_cancel_keeps_the_calls_of_finished_items_and_parallel_branches() {
    let nodes = format!(
        "work: {{ next: [items, branch] }}, branch: {{ {AGENT}, {SET_MESSAGES} }}, \
         items: {{ for_each: [1, 2], max_parallel: 1, agent: {{ model: m, prompt: 'item {{{{ item }}}}', tools: [look] }}, {SET_MESSAGES} }}"
    );
    let app = App::start(Store::Sqlite, &[&build_workflow("w", &nodes)]).await;
    app.mock().respond(MODEL, |request, _| match list(&request.body["messages"]) {
        [_] => Reply::calls(&[("look", "{}")]),
        [first, ..] if first["content"] == "item 1" => Reply::says("Done."),
        _ => Reply::never(),
    });
    app.submit("t", "w", build_input()).await;
    app.mock().model_received(6).await;
    let cancelled = app.post("t/cancel", json!({})).await.expect(200);
    assert_eq!(pluck(&list_tool_results(&cancelled), "success"), json!([true, true, true]));
}

#[tokio::test]
async fn the_agent_of_an_error_route_is_told_the_edited_call() {
    let nodes = format!("work: {{ {AGENT}, {SET_MESSAGES}, on_error: backup }}, backup: {{ {AGENT}, {SET_MESSAGES} }}");
    let app = App::start(Store::Sqlite, &[&build_workflow("w", &nodes)]).await;
    app.mock().model([Reply::calls(&[("pay", r#"{"amount": 500}"#)]), build_rejection(), Reply::says("Paid.")]);
    let paused = app.run("t", "w", build_input()).await;
    let edit = json!({ "decision": "approve", "args": { "amount": 5 } });
    let completed = app.answer("t", &paused["interrupts"][0], edit).await.expect(200);
    assert_eq!(list_tool_results(&completed)[0]["arguments_as_edited_by_operator"], json!({ "amount": 5 }));
    assert_eq!(
        app.mock().model_requests()[2].body["messages"][1]["content"],
        r#"[work]: (The call of `pay` with {"amount":5} succeeded.)"#
    );
}

#[tokio::test]
async fn a_failed_workflow_tool_names_the_calls_that_it_had_made() {
    let settings = format!("{SETTINGS}  refund: {{ risk: low, workflow: refund }}\n");
    let refund = "name: refund\nstart: a\nnodes: { a: { tool: look, next: b }, b: { tool: again } }";
    let chat = build_workflow("w", &format!("work: {{ {}, {SET_MESSAGES} }}", AGENT.replace("look, pay", "refund")));
    let app = App::with_settings(Store::Sqlite, &settings, &[&chat, refund]).await;
    app.mock().on("/again", [Reply::json(400, json!({}))]);
    app.mock().model([Reply::calls(&[("refund", "{}")]), Reply::says("Sorry.")]);
    let completed = app.run("t", "w", build_input()).await;
    assert_mentions(
        &list_tool_results(&completed)[0]["error"],
        "had already called `look`, which may have taken effect",
    );
}

#[tokio::test]
async fn the_error_of_a_node_names_the_calls_that_it_had_made() {
    let workflows = build_workflows("");
    let app = start_app(Store::Sqlite, &workflows).await;
    for (name, _) in &workflows {
        app.mock().model([Reply::calls(&[("look", "{}")]), build_rejection()]);
        let status = app.run(name, name, build_input()).await;
        let message = status["error"]["message"].as_str().unwrap();
        let expected = "rejected; the agent had already called `look`, which may have taken effect";
        assert!(message.ends_with(expected), "{name}: {message}");
    }
}
