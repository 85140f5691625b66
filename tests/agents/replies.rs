//! Which replies count as an answer, and which arguments are corrected.

use crate::approvals::CLERK;
use crate::support::*;

on_both_stores!(a_truncated_reply_fails_the_node_and_a_retry_asks_again, an_approval_shows_the_corrected_arguments);

const WRITE: &str = r#"
name: write
state: { text: {} }
start: a
nodes:
  a: { agent: { model: m, prompt: Write. }, set: { text: "{{ result.text }}" }, next: b }
  b: { tool: look, args: { text: "{{ state.text }}" } }
"#;

const DECIDE: &str = r#"
name: decide
state: { output: {} }
start: a
nodes:
  a: { agent: { model: m, prompt: Decide., fields: { amount: integer, note: string } }, set: { output: "{{ result.output }}" } }
"#;

fn build_truncated(text: &str) -> Reply {
    Reply::completion([json!({ "content": text })], "length")
}

async fn a_truncated_reply_fails_the_node_and_a_retry_asks_again(store: Store) {
    let mut app = App::start(store, &[WRITE]).await;
    app.mock().model([build_truncated("Your refund is 1"), Reply::says("Your refund is 100.")]);
    let failed = app.run("t", "write", json!({})).await;
    assert_eq!(failed["error"]["code"], "truncated");
    assert_mentions(&failed["error"]["message"], "`max_output_tokens`");
    assert_eq!(failed["cost"]["usd"], "0.00044");

    app.crash_and_restart().await;
    assert_eq!(app.post("t/retry?wait=30", json!({})).await["status"], "completed");
    assert_eq!(app.mock().bodies("/look"), json!([{ "text": "Your refund is 100." }]));
}

#[tokio::test]
async fn a_node_that_reads_truncated_accepts_partial_text_but_never_empty_text() {
    let workflow = WRITE.replace("next: b", "next: [{ when: result.truncated, to: b }]");
    let app = App::start(Store::Sqlite, &[&workflow]).await;
    app.mock().model([build_truncated("Your refund is 1")]);
    assert_eq!(app.run("partial", "write", json!({})).await["status"], "completed");
    app.mock().model([build_truncated(" ")]);
    assert_eq!(app.run("blank", "write", json!({})).await["error"]["code"], "truncated");
    app.mock().model([Reply::says("\n")]);
    assert_eq!(app.run("empty", "write", json!({})).await["error"]["code"], "model_error");
    assert_eq!(app.mock().bodies("/look"), json!([{ "text": "Your refund is 1" }]));
}

#[tokio::test]
async fn structured_output_is_never_taken_from_a_draft() {
    let app = App::start(Store::Sqlite, &[DECIDE]).await;
    let draft = json!({ "amount": 500, "note": "" });
    let answer = json!({ "amount": 5, "note": "a\nb" });
    let cases = [
        (format!("{draft} No, wait: {answer}"), 2),
        (format!(r#"{draft} No, wait: {{"amount": "none"}}"#), 2),
        (format!(r#"{draft} No, wait: {{"amount": 5, "no"#), 2),
        (format!("{answer} See [1]. Again: {answer:#}"), 1),
        ("{\"amount\": 5.0, \"note\": \"a\nb\"}".into(), 1),
    ];
    for (text, expected_request_count) in cases {
        let earlier_count = app.mock().count(MODEL);
        app.mock().model([Reply::says(&text), Reply::says(&answer)]);
        assert_eq!(app.run("t", "decide", json!({})).await["state"]["output"], answer, "{text}");
        assert_eq!(app.mock().count(MODEL) - earlier_count, expected_request_count, "{text}");
    }
    app.mock().model([build_truncated(&format!("{draft} No, wa"))]);
    assert_eq!(app.run("t", "decide", json!({})).await["error"]["code"], "truncated");
}

async fn an_approval_shows_the_corrected_arguments(store: Store) {
    let tool = r#"  update:
    risk: high
    parameters:
      type: object
      properties: { id: { type: integer }, labels: { type: array }, note: { type: string }, owner: { type: string } }
    http: { url: "${MOCK}/tickets/{{ args.id }}", body: "{{ args }}" }
"#;
    let workflow = CLERK.replace("[look, mail, pay]", "[update]");
    let mut app = App::with_settings(store, &format!("{SETTINGS}{tool}"), &[&workflow]).await;
    let written = "{\"id\": 4711.0, \"labels\": \"[\\\"urgent\\\"]\", \"note\": \"[1]\n\", \"owner\": null}";
    app.mock().model([Reply::calls(&[("update", written)]), Reply::says("Done.")]);
    let expected = json!({ "id": 4711, "labels": ["urgent"], "note": "[1]\n" });

    let paused = app.run("t", "clerk", json!({})).await;
    assert_eq!(paused["interrupts"][0]["args"], expected);
    app.crash_and_restart().await;
    assert_eq!(app.decide(&paused, "approve").await["status"], "completed");
    assert_eq!(app.mock().bodies("/tickets/4711"), json!([expected]));
    let replayed_call = &app.mock().model_requests()[1].body["messages"][1]["tool_calls"][0];
    assert_eq!(replayed_call["function"]["arguments"], expected.to_string());
}

#[test]
fn workflow_tests_follow_the_same_rules() {
    let chat = "name: chat\nstate: { messages: { reducer: messages, input: required } }\nstart: a\n\
        nodes: { a: { agent: { model: m, messages: '{{ state.messages }}', tools: [pay] }, set: { messages: '{{ result.messages }}' } } }";
    let project = Project::new(SETTINGS, &[chat]);
    let tests = r#"
format: 1
workflow: chat
tests:
  truncated:
    input: { messages: [Hello] }
    replies: { a: [{ text: Hel, truncated: true }] }
    expect: { error: { code: truncated } }
  empty:
    input: { messages: [Hello] }
    replies: { a: [{ text: "" }, { text: Hi }] }
    expect: { status: completed }
  corrected:
    input: { messages: [Pay] }
    replies: { a: [{ tool_calls: [{ name: pay, args: { amount: "5" } }] }] }
    expect: { interrupts: [{ node: a, args: { amount: 5 } }] }
  overflow:
    input: { messages: [First] }
    replies: { a: [{ error: too long, code: context_overflow }] }
    expect: { error: { code: context_overflow } }
    then:
      - input: { messages: [Second] }
        replies: { a: [{ error: too long, code: context_overflow }, { text: Hi, prompt_contains: [omitted] }] }
        expect: { status: completed }
"#;
    project.write("tests/chat.yaml", tests);
    Ended::of(heddle(&["test"]).env("HEDDLE_CONFIG", project.path()), "").expect(0, &["4 passed", " 0 failed"]);
}
