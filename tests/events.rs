//! Following a run.

use crate::approvals::PAYMENT;
use crate::support::*;

on_both_stores!(a_finished_run_replays_from_any_point_and_then_closes);

const TALK: &str =
    "name: talk\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi }, next: b }, b: { tool: look } }";

async fn a_finished_run_replays_from_any_point_and_then_closes(store: Store) {
    let app = App::start(store, &[TALK]).await;
    app.mock().model([Reply::says("hello")]);
    let last = app.run("t", "talk", json!({})).await["seq"].as_u64().unwrap();
    let journal = app.journal("t").await;
    assert_eq!(pluck(&journal, "seq"), (1..=last).collect::<Value>());
    assert_eq!(journal.last().unwrap()["type"], "run.completed");

    for seen in 0..last as usize {
        assert_eq!(
            app.with("last-event-id", &seen.to_string()).follow("t/events?after=1").await.rest().await,
            journal[seen..]
        );
    }
    assert_eq!(app.follow("t/events?after=3").await.rest().await, journal[3..]);
    assert_eq!(app.with("last-event-id", &last.to_string()).get("t/events").await.code, 204);

    let page = app.with("accept", "application/json").get("t/events?after=2&limit=3").await.expect(200);
    assert_eq!((list(&page["items"]), &page["next"]), (&journal[2..5], &json!("5")));
    app.get("nobody/events").await.expect_problem(404, "thread_not_found");
}

#[tokio::test]
async fn a_streamed_answer_runs_to_the_pause_and_the_next_from_there() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    let first = app.stream("t/run", json!({ "workflow": "payment" })).await.rest().await;
    let pause = first.last().unwrap();
    assert_eq!(pause["type"], "run.interrupted");
    let second = app
        .stream("t/resume", json!({ "interrupt_id": pause["interrupt"]["id"], "decision": "approve" }))
        .await
        .rest()
        .await;
    assert_eq!([first, second].concat(), app.journal("t").await);

    let third = app.stream("t/run", json!({ "workflow": "payment" })).await.rest().await;
    assert_eq!(third[0]["type"], "run.queued");
    let run = third[0]["run_id"].as_str().unwrap();
    let mut of_run = app.follow(&format!("t/events?run_id={run}")).await;
    assert_eq!(of_run.through("run.interrupted").await, third);
}

#[tokio::test]
async fn heartbeats_keep_a_silent_stream_open_and_unbuffered() {
    let app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}server: {{ heartbeat: 20ms }}"), &[PAYMENT]).await;
    let paused = app.run("t", "payment", json!({})).await;
    let mut events = app.follow(&format!("t/events?after={}", paused["seq"])).await;
    assert_eq!(events.response.headers()["x-accel-buffering"], "no");
    assert!(events.response.headers()["cache-control"].to_str().unwrap().contains("no-transform"));
    while events.heartbeats < 3 {
        events.line().await.unwrap();
    }
    app.decide(&paused, "approve").await;
    assert_eq!(events.rest().await.last().unwrap()["type"], "run.completed");
}

#[tokio::test]
async fn a_client_that_leaves_stops_nothing() {
    let (app, gate) = (App::start(Store::Sqlite, &[TALK]).await, Gate::default());
    app.mock().model([Reply::says("one two three").pausing_at(2, &gate)]);
    let mut events = app.stream("t/run", json!({ "workflow": "talk" })).await;
    // All that the model has written comes while it pauses.
    events.text_up_to("one two ").await;
    drop(events);
    assert_eq!(app.get("t/status?wait=0.05").await.expect(202)["status"], "running");
    gate.open();
    app.until("t", "completed").await;
    assert_eq!(app.mock().count("/look"), 1);
}

#[tokio::test]
async fn a_failure_in_mid_stream_takes_back_its_tokens_and_ends_the_stream() {
    let app = App::start(Store::Sqlite, &[TALK]).await;
    let half = || Reply::delta(json!({ "content": "half" }));
    let refusal = json!({ "error": { "type": "invalid_request_error", "message": "no more" } });
    app.mock().model([Reply::frames([half()]), Reply::frames([half(), refusal])]);
    let events = app.stream("t/run", json!({ "workflow": "talk" })).await.rest().await;
    let told = events.iter().filter(|event| {
        event["type"].as_str().is_some_and(|kind| kind.starts_with("token") || kind.ends_with("failed"))
    });
    assert_eq!(
        pluck(told, "type"),
        json!(["token", "token.reset", "token", "token.reset", "node.failed", "run.failed"])
    );
    assert_mentions(&events.last().unwrap()["error"]["message"], "no more");
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_holds_up_nobody_and_misses_no_event() {
    let app = App::start(Store::Sqlite, &[TALK]).await;
    let word = format!("{} ", "x".repeat(1000));
    app.mock().model([Reply::says(word.repeat(15_000))]);
    let mut stalled = app.stream("t/run", json!({ "workflow": "talk" })).await;
    app.until("t", "completed").await;
    let numbered: Vec<_> = stalled.rest().await.into_iter().filter(|event| event["seq"].is_u64()).collect();
    assert!(numbered == app.journal("t").await);
}

#[tokio::test]
async fn each_node_logs_its_entry_and_exit_without_any_values() {
    let app = App::start(Store::Sqlite, &[TALK]).await;
    app.mock().model([Reply::says("a private matter")]);
    app.run("line%0Abreak", "talk", json!({})).await;
    app.server.process.line_with(r#""node":"b","status":"completed""#).await;
    let output = app.server.process.output();
    let lines: Vec<Value> = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .filter(|line: &Value| line["node"] == "a")
        .collect();
    assert_eq!(pluck(&lines, "status"), json!(["started", "completed"]));
    let exit = &lines[1];
    assert_eq!(
        json!([exit["thread_id"], exit["input_tokens"], exit["output_tokens"], exit["cost_usd"]]),
        json!(["line\nbreak", 1000, 100, "0.00044"])
    );
    assert!(exit["duration_ms"].is_u64() && !output.contains("private"));
}
