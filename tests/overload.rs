//! More work than there is room for, and clients that do not keep up.

use tokio::io::AsyncWriteExt;

use crate::replicas::TWO_CALLS;
use crate::support::*;

on_both_stores!(a_full_line_refuses_new_runs_and_nothing_else);

async fn a_full_line_refuses_new_runs_and_nothing_else(store: Store) {
    let limits = "limits: { max_concurrent_runs: 2, max_concurrent_runs_per_user: 1, max_queued_runs: 3, max_queued_runs_per_user: 2 }";
    let app = App::with_settings(store, &format!("{SETTINGS}{limits}"), &[TWO_CALLS, crate::approvals::PAYMENT]).await;
    let (gate, paused) = (Gate::default(), app.run("paused", "payment", json!({})).await);
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    let start = async |thread: &str, user: &str| {
        app.with("idempotency-key", "k")
            .post(&format!("{thread}/run"), json!({ "workflow": "two", "user_id": user }))
            .await
    };
    for thread in ["a0", "a1", "a2"] {
        start(thread, "ann").await.expect(202);
    }
    let refused = start("a3", "ann").await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.expect_problem(429, "user_queue_full");
    start("b", "bob").await.expect(202);
    start("c", "cy").await.expect(202);
    let refused = start("d", "di").await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.expect_problem(503, "overloaded");
    app.get("d/status").await.expect(404);

    assert_eq!(start("c", "cy").await.expect(202)["status"], "queued", "a repeat is no new run");
    app.post("paused/resume", json!({ "interrupt_id": paused["interrupts"][0]["id"], "decision": "approve" }))
        .await
        .expect(202);
    gate.open();
    for thread in ["a2", "c", "paused"] {
        app.until(thread, "completed").await;
    }
    start("d", "di").await.expect(202);
}

#[tokio::test]
async fn past_the_limit_of_open_requests_only_the_probes_are_served() {
    let app = App::with_settings(
        Store::Sqlite,
        &format!("{SETTINGS}limits: {{ max_open_requests: 3 }}"),
        &[crate::approvals::PAYMENT],
    )
    .await;
    app.run("t", "payment", json!({})).await;
    let mut streams = futures_util::future::join_all((0..3).map(|_| app.follow("t/events"))).await;
    let refused = app.get("t/status").await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.expect_problem(503, "overloaded");
    app.get("/readyz").await.expect(200);
    assert_eq!(app.metric("heddle_open_requests").await, 3.0);
    streams.pop();
    app.until("t", "interrupted").await;
}

#[tokio::test]
async fn large_bodies_that_are_held_open_keep_out_only_other_large_ones() {
    let app =
        App::with_settings(Store::Sqlite, &format!("{SETTINGS}limits: {{ max_request_bytes: 100000 }}"), &[TWO_CALLS])
            .await;
    let mut held = Vec::new();
    for _ in 0..19 {
        let mut socket = tokio::net::TcpStream::connect(&app.url["http://".len()..]).await.unwrap();
        let head = "POST /v1/threads/t/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n";
        socket.write_all(format!("{head}{}", " ".repeat(99_999)).as_bytes()).await.unwrap();
        held.push(socket);
    }
    let large =
        async || app.post("t/run", json!({ "workflow": "none", "metadata": { "pad": "x".repeat(90_000) } })).await.code;
    wait_until("a refusal", async || large().await == 503).await;
    assert_eq!(app.run("small", "two", json!({})).await["status"], "completed");
    held.clear();
    wait_until("room", async || large().await == 422).await;
}

#[tokio::test]
async fn one_end_user_cannot_use_up_the_streams() {
    let app = App::start(Store::Sqlite, &[crate::approvals::PAYMENT]).await;
    app.run_for("ann", "t", "payment", json!({})).await;
    let ann = app.for_user("ann").await;
    let mut streams = futures_util::future::join_all((0..100).map(|_| ann.follow("t/events"))).await;
    ann.get("t/events").await.expect_problem(429, "too_many_streams");
    app.follow("t/events").await.through("run.interrupted").await;
    streams.pop();
    let request = || ann.request(reqwest::Method::GET, "t/events").send();
    wait_until("room", async || request().await.unwrap().status() == 200).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_subscriber_that_stops_reading_holds_up_nobody_and_little_memory() {
    let workflow = "name: w\nstate: { laps: { reducer: add, default: 0 } }\nstart: ask\nlimits: { max_steps: 500 }\nnodes:\n  ask: { approval: {}, next: a }\n  \
        a: { tool: look, set: { laps: 1 }, next: [{ when: state.laps < 400, to: a }] }";
    let app = App::start(Store::Postgres, &[workflow]).await;
    let (other, last) = (app.setup.serve().await, Gate::default());
    let large = Reply::raw(200, "text/plain", ["x".repeat(400_000)]);
    app.mock().on("/look", [vec![large.clone(); 399], vec![large.behind(&last)]].concat());
    let paused = app.run("t", "w", json!({})).await;
    // A debug build takes most of a minute to write all of this twice.
    let open = async |server: &Client| {
        server.request(reqwest::Method::GET, "t/events").timeout(PATIENCE * 8).send().await.unwrap()
    };
    let (stuck, _stuck_elsewhere) = (open(&app).await, open(&other).await);
    let memory = async || {
        [app.metric("process_resident_memory_bytes").await, other.metric("process_resident_memory_bytes").await]
    };
    let before = memory().await;
    app.post("t/resume", json!({ "interrupt_id": paused["interrupts"][0]["id"], "decision": "approve" }))
        .await
        .expect(202);
    for calls in (50..=400).step_by(50) {
        app.mock().received("/look", calls).await;
    }
    let grown: Vec<_> = memory().await.iter().zip(before).map(|(now, before)| (now - before) / 1e6).collect();
    assert!(grown.iter().all(|megabytes| *megabytes < 80.0), "160 MB were left unread, and memory grew by {grown:?}");
    let mut keen = app.follow(&format!("t/events?after={}", app.status("t").await["seq"])).await;
    last.open();
    assert_eq!(keen.rest().await.last().unwrap()["type"], "run.completed");

    let (mut ids, end) = (0, app.status("t").await["seq"].as_u64().unwrap());
    for id in stuck.text().await.unwrap().lines().filter_map(|line| line.strip_prefix("id: ")) {
        ids += 1;
        assert_eq!(id, ids.to_string());
    }
    assert_eq!(ids, end);
}
