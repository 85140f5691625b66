//! Forks that start past an approval node, or on a route around it.

use crate::support::*;

on_both_stores!(
    fork_past_an_approval_asks_its_roles_again,
    edited_fork_cannot_keep_a_route_that_skipped_the_approval,
    fork_asks_for_each_approval_of_a_child_workflow,
    fork_does_not_inherit_an_approval_from_an_earlier_run,
    fork_does_not_reveal_the_sensitive_input_of_a_child,
    later_run_of_a_fork_uses_only_confirmed_kept_values,
    edited_fork_cannot_reach_a_guarded_node_through_on_error,
);

const REFUND: &str = r#"
name: refund
state: { amount: { input: required }, approver: {} }
start: quote
nodes:
  quote: { tool: again, next: [{ when: state.amount > 100, to: ask }, { to: send }] }
  ask:
    approval: { title: "Pay {{ state.amount }}?", roles: [finance] }
    set: { approver: "{{ result.by }}" }
    next: send
    on_reject: end
  send: { tool: look, args: { amount: "{{ state.amount }}" } }
"#;

/// One run records an approval, and the next one acts on it.
const KEPT_APPROVAL: &str = r#"
name: w
state: { is_approved: { keep: true }, messages: { reducer: messages, input: optional } }
start: route
nodes:
  route: { next: [{ when: state.is_approved, to: send }, { to: ask }] }
  ask: { approval: { roles: [finance] }, set: { is_approved: true } }
  send: { tool: look, set: { is_approved: false } }
"#;

/// Forks `source` at its last checkpoint whose next nodes are `next`, as an operator without `finance`.
async fn fork_at(app: &App, source: &str, next: &[&str], thread: &str, edits: Value) -> Value {
    let operator = app.with_key("dana-key");
    let checkpoints = operator.get(&format!("{source}/checkpoints")).await.expect(200);
    let checkpoint = list(&checkpoints["items"]).iter().rfind(|item| item["next"] == json!(next)).unwrap();
    let request = json!({ "checkpoint": checkpoint["seq"], "thread_id": thread, "state": edits });
    operator.post(&format!("{source}/fork?wait=30"), request).await.expect(200)
}

async fn fork_past_an_approval_asks_its_roles_again(store: Store) {
    let mut app = App::with_keys(store, &[REFUND]).await;
    let paused = app.with_key("desk-key").run("t", "refund", json!({ "amount": 500 })).await;
    app.with_key("omar-key").decide(&paused, "approve").await;

    let unedited = fork_at(&app, "t", &["send"], "unedited", json!({})).await;
    assert_eq!(unedited["interrupts"][0]["title"], "Pay 500?");
    let rejected = app.with_key("omar-key").decide(&unedited, "reject").await;
    assert_eq!(rejected["status"], "rejected", "`on_reject` must not let `send` run");

    fork_at(&app, "t", &["send"], "edited", json!({ "amount": 50000 })).await;
    let nested = fork_at(&app, "edited", &["ask", "send"], "nested", json!({})).await;
    let interrupt = &nested["interrupts"][0];
    assert_eq!(interrupt["title"], "Pay 50000?");
    assert_eq!(interrupt["details"]["edits"], json!([{ "field": "amount", "reducer": "replace", "value": 50000 }]));
    assert_eq!(interrupt["details"]["next"], json!(["send"]));
    assert_eq!(interrupt["details"]["state"], json!({ "approver": "omar" }));
    let approval = json!({ "decision": "approve" });
    app.with_key("dana-key").answer("nested", interrupt, approval).await.expect_problem(403, "forbidden");
    assert_eq!(app.mock().bodies("/look"), json!([{ "amount": 500 }]));

    app.crash_and_restart().await;
    assert_eq!(app.with_key("omar-key").decide(&nested, "approve").await["status"], "completed");
    assert_eq!(fork_at(&app, "nested", &["send"], "again", json!({})).await["status"], "interrupted");
    assert_eq!(app.mock().bodies("/look"), json!([{ "amount": 500 }, { "amount": 50000 }]));
}

async fn edited_fork_cannot_keep_a_route_that_skipped_the_approval(store: Store) {
    let app = App::with_keys(store, &[REFUND]).await;
    app.with_key("desk-key").run("t", "refund", json!({ "amount": 50 })).await;
    let edited = fork_at(&app, "t", &["send"], "edited", json!({ "amount": 50000 })).await;
    assert_eq!(edited["interrupts"][0]["roles"], json!(["finance"]));
    assert_eq!(app.mock().bodies("/look"), json!([{ "amount": 50 }]));
}

async fn fork_asks_for_each_approval_of_a_child_workflow(store: Store) {
    let parent = "name: parent\nstart: sign\nnodes: { sign: { workflow: child, next: send }, send: { tool: look } }";
    let child = "name: child\nstart: a\nnodes: { a: { approval: {}, next: b }, b: { approval: { roles: [finance] } } }";
    let app = App::with_keys(store, &[parent, child]).await;
    let finance = app.with_key("omar-key");
    let paused = app.with_key("desk-key").run("t", "parent", json!({})).await;
    finance.decide(&finance.decide(&paused, "approve").await, "approve").await;

    fork_at(&app, "t", &["send"], "cancelled", json!({})).await;
    assert_eq!(finance.post("cancelled/cancel", json!({})).await.expect(200)["status"], "cancelled");
    let mut status = fork_at(&app, "t", &["send"], "f", json!({})).await;
    for expected_roles in [json!([]), json!(["finance"])] {
        assert_eq!(status["interrupts"][0]["roles"], expected_roles);
        assert_eq!(app.mock().count("/look"), 1);
        status = finance.decide(&status, "approve").await;
    }
    assert_eq!(app.mock().count("/look"), 2);
}

async fn fork_does_not_inherit_an_approval_from_an_earlier_run(store: Store) {
    let app = App::with_keys(store, &[KEPT_APPROVAL]).await;
    let client = app.with_key("desk-key");
    app.with_key("omar-key").decide(&client.run("t", "w", json!({})).await, "approve").await;
    client.run("t", "w", json!({})).await;
    assert_eq!(fork_at(&app, "t", &["send"], "f", json!({})).await["status"], "interrupted");
    assert_eq!(app.mock().count("/look"), 1);
}

async fn fork_does_not_reveal_the_sensitive_input_of_a_child(store: Store) {
    let tool = "  login: { risk: low, sensitive: [password], http: { url: '${MOCK}/login' } }\n";
    let parent = r#"
name: parent
state: { password: { input: required } }
start: sign
nodes:
  sign: { workflow: child, input: { user: ann, password: "{{ state.password }}" }, next: send }
  send: { tool: look }
"#;
    let child = r#"
name: child
state: { user: { input: required }, password: { input: required } }
start: ask
nodes:
  ask: { approval: {}, next: login }
  login: { tool: login, args: { password: "{{ state.password }}" } }
"#;
    let app = App::with_settings(store, &format!("{SETTINGS}{tool}{KEYS}"), &[parent, child]).await;
    let paused = app.with_key("desk-key").run("t", "parent", json!({ "password": "correct-horse" })).await;
    app.with_key("dana-key").decide(&paused, "approve").await;
    let fork = fork_at(&app, "t", &["send"], "f", json!({})).await;
    assert_eq!(fork["interrupts"][0]["details"]["details"], json!({ "user": "ann", "password": "***" }));
}

async fn later_run_of_a_fork_uses_only_confirmed_kept_values(store: Store) {
    let app = App::with_keys(store, &[KEPT_APPROVAL]).await;
    let client = app.with_key("desk-key");
    let finance = app.with_key("omar-key");
    let input = json!({ "messages": [{ "role": "user", "content": "Pay." }] });
    finance.decide(&client.run("t", "w", input).await, "approve").await;
    client.run("t", "w", json!({})).await;

    fork_at(&app, "t", &["send"], "cancelled", json!({})).await;
    finance.post("cancelled/cancel", json!({})).await.expect(200);
    let edits = json!({ "is_approved": true });
    finance.decide(&fork_at(&app, "t", &[], "rejected", edits.clone()).await, "reject").await;
    for thread in ["cancelled", "rejected"] {
        let status = client.run(thread, "w", json!({})).await;
        assert_eq!(status["next"], json!(["ask"]), "{thread}");
        assert_eq!(pluck(list(&status["state"]["messages"]), "content"), json!(["Pay."]), "{thread}");
    }
    assert_eq!(app.mock().count("/look"), 1);

    finance.decide(&fork_at(&app, "t", &[], "approved", edits).await, "approve").await;
    client.run("approved", "w", json!({})).await;
    assert_eq!(app.mock().count("/look"), 2);
}

async fn edited_fork_cannot_reach_a_guarded_node_through_on_error(store: Store) {
    let workflow = r#"
name: w
state: { amount: { input: required }, cache: { default: { receipt: R-1 } }, receipt: {} }
start: route
nodes:
  route: { next: [{ when: state.amount > 100, to: ask }, { to: read }] }
  read: { set: { receipt: "{{ state.cache.receipt }}" }, on_error: send }
  ask: { approval: { roles: [finance] }, next: send }
  send: { tool: look, args: { amount: "{{ state.amount }}" } }
"#;
    let app = App::with_keys(store, &[workflow]).await;
    app.with_key("desk-key").run("t", "w", json!({ "amount": 50 })).await;
    let edited = fork_at(&app, "t", &["read"], "f", json!({ "amount": 50000, "cache": {} })).await;
    assert_eq!(edited["interrupts"][0]["roles"], json!(["finance"]));
    assert_eq!(app.mock().count("/look"), 0);
}

#[tokio::test]
async fn fork_that_bypasses_nothing_has_no_extra_interrupt() {
    let app = App::with_keys(Store::Sqlite, &[REFUND]).await;
    app.with_key("desk-key").run("t", "refund", json!({ "amount": 50 })).await;
    assert_eq!(fork_at(&app, "t", &["send"], "unedited", json!({})).await["status"], "completed");

    let new_input = fork_at(&app, "t", &["quote"], "input", json!({ "amount": 200 })).await;
    let at_approval = fork_at(&app, "input", &["ask"], "approval", json!({ "amount": 300 })).await;
    for paused in [new_input, at_approval] {
        assert_eq!(app.with_key("omar-key").decide(&paused, "approve").await["status"], "completed");
    }
    assert_eq!(pluck(list(&app.mock().bodies("/look")), "amount"), json!([50, 50, 200, 300]));
}

#[tokio::test]
async fn confirmed_fork_is_recorded_as_a_passing_test() {
    let app = App::start(Store::Sqlite, &[REFUND]).await;
    app.decide(&app.run("t", "refund", json!({ "amount": 500 })).await, "approve").await;
    let checkpoint = app.get("t/checkpoints").await.expect(200)["items"][2]["seq"].clone();
    let fork = app.post("t/fork?wait=30", json!({ "checkpoint": checkpoint, "thread_id": "f" })).await.expect(200);
    app.decide(&fork, "approve").await;
    let mut command = heddle(&["record", "f", "--url", &app.url]);
    let output = Ended::of(command.env("HEDDLE_CONFIG", &app.setup.config).envs(app.setup.variables.clone()), "");
    assert!(output.out.contains("which passes"), "{}", output.err);
}
