//! The caps on concurrent runs, and one run at a time on a thread.

use crate::approvals::PAYMENT;
use crate::support::*;

on_both_stores!(runs_past_the_cap_wait_in_order_even_across_a_crash, two_runs_never_share_a_thread);

const WORK: &str = r#"
name: work
state: { n: { input: optional }, all: { reducer: append, keep: true } }
start: call
nodes:
  call: { tool: again, args: { n: "{{ state.n }}" }, set: { all: ["{{ state.n }}"] } }
"#;

async fn capped(store: Store, all: u32, per_user: u32) -> (App, Gate) {
    let settings =
        format!("{SETTINGS}limits: {{ max_concurrent_runs: {all}, max_concurrent_runs_per_user: {per_user} }}");
    let (app, gate) = (App::with_settings(store, &settings, &[WORK, PAYMENT]).await, Gate::default());
    app.mock().on("/again", [Reply::ok().behind(&gate)]);
    (app, gate)
}

async fn runs_past_the_cap_wait_in_order_even_across_a_crash(store: Store) {
    let (mut app, gate) = capped(store, 1, 1).await;
    let order = [0, 9, 3, 7, 1, 8, 2];
    for n in order {
        let accepted = app.submit(&format!("t{n}"), "work", json!({ "n": n })).await;
        assert_eq!(accepted["status"], if n == 0 { "running" } else { "queued" });
    }
    app.mock().received("/again", 1).await;
    app.server.process.kill();
    // Until its lease has run out, it would seem merely busy, and its line would be taken on in parts.
    app.setup.sql("update workers set expires_at = 1").await;
    app.server = app.setup.serve().await;
    app.mock().received("/again", 2).await;
    app.submit("late", "work", json!({ "n": "late" })).await;
    gate.open();

    assert_eq!(app.get("late/status?wait=30").await.expect(200)["state"]["all"], json!(["late"]));
    assert_eq!(pluck(list(&app.mock().bodies("/again")), "n"), json!([0, 0, 9, 3, 7, 1, 8, 2, "late"]));
    for n in order {
        assert_eq!(app.status(&format!("t{n}")).await["state"]["all"], json!([n]), "threads see only their own state");
    }
}

#[tokio::test]
async fn a_paused_run_holds_no_permit_and_needs_one_to_go_on() {
    let (app, gate) = capped(Store::Sqlite, 1, 1).await;
    let paused = app.run("paused", "payment", json!({})).await;
    assert_eq!(app.submit("busy", "work", json!({})).await["status"], "running");

    let decision = json!({ "interrupt_id": paused["interrupts"][0]["id"], "decision": "approve" });
    assert_eq!(app.post("paused/resume?wait=0.05", decision).await.expect(202)["status"], "queued");
    assert_eq!(app.mock().count("/pay"), 0);
    gate.open();
    app.until("paused", "completed").await;
}

#[tokio::test]
async fn one_busy_user_does_not_block_another() {
    let (app, gate) = capped(Store::Sqlite, 3, 2).await;
    let submit = async |thread: &str, user: &str| {
        app.post(&format!("{thread}/run"), json!({ "workflow": "work", "user_id": user })).await.expect(202)["status"]
            .clone()
    };
    for n in 0..10 {
        assert_eq!(submit(&format!("a{n}"), "ann").await, if n < 2 { "running" } else { "queued" });
    }
    assert_eq!(submit("b0", "bob").await, "running");
    assert_eq!(submit("b1", "bob").await, "queued");

    app.post("b0/cancel", json!({})).await.expect(200);
    app.until("b1", "running").await;
    assert_eq!(app.status("a2").await["status"], "queued");
    gate.open();
    app.until("a9", "completed").await;
}

async fn two_runs_never_share_a_thread(store: Store) {
    let (app, gate) = capped(store, 8, 8).await;
    let start = |n: u32, if_busy: &str| {
        app.post("t/run", json!({ "workflow": "work", "input": { "n": n }, "if_busy": if_busy }))
    };
    let answers = futures_util::future::join_all((0..10).map(|_| start(1, "reject"))).await;
    let (accepted, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.code == 202);
    assert_eq!(accepted.len(), 1);
    refused.into_iter().for_each(|answer| drop(answer.expect_problem(409, "thread_busy")));

    let second = start(2, "enqueue").await.expect(202);
    let third = start(3, "enqueue").await.expect(202);
    assert_eq!((&second["status"], &third["status"]), (&json!("queued"), &json!("queued")));
    gate.open();
    let of_run = async |run: &Value| {
        app.get(&format!("t/status?wait=30&run_id={}", run["run_id"].as_str().unwrap())).await.expect(200)
    };
    assert_eq!(of_run(&third).await["state"]["all"], json!([1, 2, 3]));
    assert_eq!(of_run(&second).await["state"]["all"], json!([1, 2]));
    assert_eq!(app.mock().count("/again"), 3);
}

#[tokio::test]
async fn calls_to_one_model_stay_within_its_cap() {
    let workflow = "name: w\nstart: a\nnodes: { a: { for_each: [1, 2, 3, 4, 5], agent: { model: m, prompt: hi } } }";
    let settings = SETTINGS.replace("model: mock-1", "model: mock-1\n    max_concurrent: 2");
    let (app, gate) = (App::with_settings(Store::Sqlite, &settings, &[workflow, PAYMENT]).await, Gate::default());
    app.mock().model([Reply::says("hello").behind(&gate)]);
    app.submit("t", "w", json!({})).await;
    app.mock().model_received(2).await;
    // A whole other run gives any third call the time to arrive.
    app.decide(&app.run("other", "payment", json!({})).await, "approve").await;
    assert_eq!(app.mock().model_requests().len(), 2);

    app.submit("waiting", "w", json!({})).await;
    let cancelled = app.post("waiting/cancel", json!({})).await.expect(200);
    assert_eq!(cancelled["cost"]["unpriced_calls"], 0, "a call that was never sent costs nothing");
    gate.open();
    assert_eq!(app.until("t", "completed").await["cost"]["usd"], "0.0022");
}

#[tokio::test]
async fn a_threads_next_run_queues_behind_those_who_were_waiting() {
    let (app, gate) = capped(Store::Sqlite, 1, 1).await;
    for (thread, n) in [("a", 1), ("b", 2), ("a", 3)] {
        app.post(&format!("{thread}/run"), json!({ "workflow": "work", "input": { "n": n }, "if_busy": "enqueue" }))
            .await
            .expect(202);
    }
    gate.open();
    app.mock().received("/again", 3).await;
    assert_eq!(pluck(list(&app.mock().bodies("/again")), "n"), json!([1, 2, 3]));
}
