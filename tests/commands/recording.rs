//! `heddle record`.

use super::*;

/// Records a thread, runs the project's tests with no server in reach, and gives the new file.
async fn record(app: &App, thread: &str) -> String {
    let calls = app.mock().all().len();
    ask(app, &["record", thread]).await.expect(0, &["which passes"]);
    within(&app.setup.project, &["test"]).expect(0, &[" 0 failed"]);
    assert_eq!(app.mock().all().len(), calls);
    std::fs::read_to_string(app.setup.project.path().join(format!("tests/{thread}.yaml"))).unwrap()
}

const CHAT: &str = r#"
name: chat
state: { messages: { reducer: messages, input: required } }
start: reply
nodes:
  reply:
    agent: { model: m, messages: "{{ state.messages }}", tools: [look, again, pay, login] }
    set: { messages: "{{ result.messages }}" }
"#;
const LOGIN: &str = r#"  login:
    risk: high
    sensitive: [pin]
    parameters: { type: object, properties: { pin: { type: integer } }, required: [pin] }
    approval: { title: "Use {{ args.pin }}?" }
    http: { url: "${MOCK}/login" }
"#;

async fn chat() -> App {
    App::with_settings(Store::Sqlite, &format!("{SETTINGS}{LOGIN}"), &[CHAT]).await
}

#[tokio::test]
async fn a_conversation_becomes_a_test_that_notices_a_change() {
    let app = chat().await;
    let odd = "007\r\n  no: \x1b[0m {{ x }} \u{85}\u{2028}# 'é' \n\n";
    app.mock().model([
        Reply::json(500, json!({})),
        Reply::calls(&[
            ("pay", r#"{"amount": 5}"#),
            ("again", r#"{"n": 1}"#),
            ("again", r#"{"n": 2}"#),
            ("look", "{oops"),
        ]),
        Reply::says(odd),
        Reply::says("1.10"),
    ]);
    app.mock()
        .on("/again", [Reply::json(429, json!({})), Reply::json(200, json!(["a"])), Reply::json(400, json!("no"))]);
    let paused = app.run("t", "chat", json!({ "messages": [odd] })).await;
    app.answer("t", &paused["interrupts"][0], json!({ "decision": "approve", "args": { "amount": 4 } }))
        .await
        .expect(200);
    app.run("t", "chat", json!({ "messages": ["null"] })).await;

    let file = record(&app, "t").await;
    assert!(file.contains("then:") && !file.contains("run_id"), "{file}");
    ask(&app, &["record", "t"]).await.expect(1, &["t.yaml exists"]);

    app.setup.project.write("workflows/0.yaml", format!("format: 1{}", CHAT.replace("result.messages", "[]")));
    within(&app.setup.project, &["test"]).expect(1, &["in run 1 of the thread", "`state` differs"]);
    ask(&app, &["record", "t", "--name", "Once more!"]).await.expect(1, &["once-more.yaml", "another version"]);
}

#[tokio::test]
async fn sensitive_values_stay_masked_even_for_one_who_may_see_them() {
    let app = chat().await;
    app.mock().model([Reply::calls(&[("login", r#"{"pin": 73914682}"#)]), Reply::says("In, with 55501234.")]);
    let paused = app.run("t", "chat", json!({ "messages": ["My PIN is 73914682."] })).await;
    assert_eq!(paused["interrupts"][0]["args"]["pin"], 73914682);
    let open = record(&app, "t").await;
    std::fs::remove_file(app.setup.project.path().join("tests/t.yaml")).unwrap();

    let edit = json!({ "decision": "approve", "args": { "pin": 55501234 } });
    app.answer("t", &paused["interrupts"][0], edit).await.expect(200);
    for file in [open, record(&app, "t").await] {
        assert!(file.contains("***") && !file.contains("73914682") && !file.contains("55501234"), "{file}");
    }
}

#[tokio::test]
async fn retries_forks_cancels_and_what_depends_on_chance_are_recorded_too() {
    let workflow = r#"
name: w
state: { log: { reducer: append } }
start: dice
nodes:
  dice: { script: return Math.random(), set: { log: ["{{ result }}", "{{ run.id }} {{ run.started_at }}"] }, next: fan }
  fan: { for_each: [1, 2, 3], tool: again, args: { n: "{{ item }}" }, set: { log: ["{{ result.result }}"] }, next: last }
  last: { tool: look }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    app.mock().respond("/again", |request, _| Reply::json(200, request.body.clone()));
    app.mock().on("/look", [Reply::json(404, json!({})), Reply::ok(), Reply::ok(), Reply::never()]);
    assert_eq!(app.run("retried", "w", json!({})).await["status"], "failed");
    app.post("retried/retry?wait=30", json!({})).await.expect(200);
    assert!(record(&app, "retried").await.contains("retry: true"));

    let checkpoint = app.get("retried/checkpoints").await.expect(200)["items"][1]["seq"].clone();
    app.post("retried/fork?wait=30", json!({ "checkpoint": checkpoint, "thread_id": "forked" })).await.expect(200);
    assert!(record(&app, "forked").await.contains("start:"));

    app.submit("cancelled", "w", json!({})).await;
    app.mock().received("/look", 4).await;
    ask(&app, &["record", "cancelled"]).await.expect(1, &["is running; record it once"]);
    app.post("cancelled/cancel", json!({})).await.expect(200);
    assert!(record(&app, "cancelled").await.contains("cancel: true"));
}

#[tokio::test]
async fn a_ticket_with_its_search_becomes_a_test() {
    let mut setup = Setup::of_folder(Store::Sqlite, "config").await;
    setup.variables = vec![("DESK_URL", setup.mock.url.clone())];
    let app = setup.start().await;
    app.decide(&app.run("t", "ticket", json!({ "question": "The VPN gateway is not responding." })).await, "approve")
        .await;
    let config = in_repository("config");
    ask(&app, &["record", "t", "--config", config.to_str().unwrap(), "--output", "t.yaml"])
        .await
        .expect(0, &["passes"]);
    let file: Value =
        serde_saphyr::from_slice(&std::fs::read(app.setup.project.path().join("t.yaml")).unwrap()).unwrap();
    assert_eq!(
        file["tests"]["t"]["expect"]["calls"],
        json!([{ "tool": "restart_service", "args": { "name": "vpn" } }])
    );
    assert_eq!(file["tests"]["t"]["searches"]["retrieval"][0]["result"][0]["source"], "vpn-outage.md");
}

#[tokio::test]
async fn a_masked_input_need_not_have_its_fields_type() {
    let workflow = r#"
name: w
state: { code: { type: integer, input: required } }
start: a
nodes: { a: { tool: login, args: { pin: "{{ state.code }}" } } }
"#;
    let app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}{LOGIN}"), &[workflow]).await;
    app.decide(&app.run("t", "w", json!({ "code": 73914682 })).await, "approve").await;
    assert!(!record(&app, "t").await.contains("73914682"));
}

#[tokio::test]
async fn a_run_that_met_its_budget_is_recorded_with_that_budget() {
    let asks = "name: asks\nstart: a\nnodes: { a: { agent: { model: m, prompt: Go. } } }";
    let yields = "name: yields\nstart: a\nnodes: { a: { agent: { model: m, prompt: Go. }, on_error: b }, b: {} }";
    let app = App::start(Store::Sqlite, &[asks, yields]).await;
    for (workflow, status) in [("asks", "interrupted"), ("yields", "completed")] {
        let request = json!({ "workflow": workflow, "max_cost_usd": "0.0001" });
        assert_eq!(app.post(&format!("{workflow}/run?wait=30"), request).await.expect(200)["status"], status);
        assert!(record(&app, workflow).await.contains("0.0001"));
    }
}

#[tokio::test]
async fn a_conversation_that_was_cancelled_at_a_pause_goes_on_in_its_test() {
    let app = chat().await;
    app.mock().model([Reply::calls(&[("pay", r#"{"amount": 5}"#)]), Reply::says("Nothing was paid.")]);
    app.run("t", "chat", json!({ "messages": ["Pay."] })).await;
    let instead = json!({ "workflow": "chat", "input": { "messages": ["Stop."] }, "if_busy": "cancel" });
    app.post("t/run?wait=30", instead).await.expect(200);
    let file = record(&app, "t").await;
    assert!(file.contains("status: cancelled") && file.contains("status: completed"), "{file}");
}
