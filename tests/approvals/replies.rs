//! A run with `if_busy: reply` that arrives before the interrupt that it withdraws.

use super::CLERK;
use crate::support::*;

on_both_stores!(
    reply_withdraws_a_call_that_is_proposed_later,
    reply_withdraws_later_interrupts_while_another_call_is_in_flight,
    cancelled_reply_withdraws_nothing,
);

async fn submit_reply(app: &App, workflow: &str) -> String {
    let status = app.post("t/run", json!({ "workflow": workflow, "if_busy": "reply" })).await.expect(202);
    status["run_id"].as_str().unwrap().into()
}

async fn reply_withdraws_a_call_that_is_proposed_later(store: Store) {
    let mut app = App::start(store, &[CLERK]).await;
    let proposal = Reply::calls(&[("pay", r#"{"amount":1}"#)]);
    app.mock().model([Reply::never(), proposal, Reply::says("Stopped.")]);
    app.submit("t", "clerk", json!({})).await;
    app.mock().model_received(1).await;
    let reply_id = submit_reply(&app, "clerk").await;
    app.crash_and_restart().await;

    assert_eq!(app.get(&format!("t/status?wait=30&run_id={reply_id}")).await["status"], "completed");
    assert_eq!(app.get("/v1/interrupts").await["items"], json!([]));
    assert_eq!(app.get("/v1/decisions").await["items"][0]["decision"], "reject");
    assert_eq!(app.mock().count("/pay"), 0);
    assert_mentions(&app.mock().model_requests()[2].body["messages"][2]["content"], "a new message came");
}

async fn reply_withdraws_later_interrupts_while_another_call_is_in_flight(store: Store) {
    let parent = "name: w\nstart: [slow, ask]\nnodes: { slow: { tool: look }, ask: { workflow: child } }";
    let child =
        "name: child\nstart: a\nnodes: { a: { approval: {}, on_reject: b }, b: { approval: {}, on_reject: end } }";
    let app = App::start(store, &[parent, child]).await;
    let gate = Gate::default();
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("t", "w", json!({})).await;
    let reply_id = submit_reply(&app, "w").await;
    assert_eq!(pluck(&app.events_of_type("t", "interrupt.resolved").await, "node"), json!(["a", "b"]));

    gate.open();
    let reply = app.get(&format!("t/status?wait=30&run_id={reply_id}")).await.expect(200);
    assert_eq!(reply["interrupts"][0]["node"], "a", "the reply's own interrupt stays open");
}

async fn cancelled_reply_withdraws_nothing(store: Store) {
    let app = App::start(store, &[CLERK]).await;
    let gate = Gate::default();
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":1}"#)]).behind(&gate)]);
    app.submit("t", "clerk", json!({})).await;
    let reply_id = submit_reply(&app, "clerk").await;
    app.post(&format!("t/cancel?run_id={reply_id}"), json!({})).await.expect(200);
    gate.open();
    assert_eq!(app.until("t", "interrupted").await["interrupts"][0]["tool"], "pay");
}
