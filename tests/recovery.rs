//! Replicas that freeze, die or shut down, and runs that kill them.

use crate::replicas::TWO_CALLS;
use crate::support::*;

on_both_stores!(a_run_that_keeps_killing_its_server_is_stopped_and_its_neighbour_is_not);

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_frozen_replica_loses_its_run_and_calls_nothing_when_it_wakes() {
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: again, next: b }, b: { tool: look } }";
    let app = App::start(Store::Postgres, &[workflow]).await;
    let (other, gate) = (app.setup.serve().await, Gate::default());
    app.mock().on("/again", [Reply::ok().behind(&gate), Reply::ok()]);
    let mut events = app.stream("t/run", json!({ "workflow": "w" })).await;
    app.mock().received("/again", 1).await;
    app.server.process.signal("STOP");
    let done = other.until("t", "completed").await;

    // Only now: a signal takes a moment to stop every thread, and one of them could act on the reply.
    gate.open();
    app.server.process.signal("CONT");
    assert_eq!(events.rest().await, other.journal("t").await);
    assert_eq!(app.status("t").await, done);
    assert_eq!((app.mock().count("/again"), app.mock().count("/look")), (2, 1));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_replica_that_froze_before_sending_a_call_never_sends_it() {
    loses_its_run_while_connecting(true).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_replica_that_was_cut_off_before_sending_a_call_never_sends_it() {
    loses_its_run_while_connecting(false).await;
}

async fn loses_its_run_while_connecting(freezes: bool) {
    let settings = "format: 1\nmcp_servers: { s: { url: '${MOCK}/mcp', risk: low } }\ntools: { pay: { mcp: { server: s }, risk: low } }";
    let setup =
        Setup::new(Store::Postgres, Project::new(settings, &["name: w\nstart: a\nnodes: { a: { tool: pay } }"])).await;
    let (server, link) = setup.serve_through_proxy().await;
    let app = App { server, setup };
    let (other, gate) = (app.setup.serve().await, Gate::default());
    let held = gate.clone();
    app.mock().respond("/mcp", move |request, _| {
        let answer = |result: Value| Reply::json(200, json!({ "jsonrpc": "2.0", "id": request.body["id"], "result": result }));
        match request.body["method"].as_str() {
            Some("initialize") => answer(json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "s", "version": "1" } })),
            Some("tools/list") => answer(json!({ "tools": [{ "name": "pay", "inputSchema": { "type": "object" } }] })).behind(&held),
            Some("tools/call") => answer(json!({ "content": [] })),
            _ => Reply::raw(202, "text/plain", [""]),
        }
    });
    let asked =
        |method: &str| app.mock().requests("/mcp").iter().filter(|request| request.body["method"] == method).count();
    app.submit("t", "w", json!({})).await;
    wait_until("the list of tools to be asked for", async || asked("tools/list") == 1).await;
    if freezes {
        app.server.process.signal("STOP")
    } else {
        link.set_up(false)
    }
    let doubt = other.until("t", "interrupted").await;
    gate.open();
    assert_eq!(other.decide(&doubt, "repeat").await["status"], "completed");

    if freezes {
        app.server.process.signal("CONT")
    } else {
        link.set_up(true)
    }
    wait_until("the run to be given up", async || app.metric("heddle_runs_at_work").await == 0.0).await;
    assert_eq!(app.run("next", "w", json!({})).await["status"], "completed");
    assert_eq!(asked("tools/call"), 2, "one for each thread");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_call_that_outlasts_several_leases_stays_with_its_replica() {
    let app = App::start(Store::Postgres, &[TWO_CALLS]).await;
    let (_other, gate) = (app.setup.serve().await, Gate::default());
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("t", "two", json!({})).await;
    let renewed =
        "select (w.expires_at > t.created_at + 24000000)::text from workers w join threads t on t.worker = w.id";
    app.setup.until_sql(renewed, &["true"]).await;
    gate.open();
    app.until("t", "completed").await;
    assert_eq!((app.mock().count("/look"), app.events_of_type("t", "run.resumed").await.len()), (1, 0));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_run_that_outlasts_the_drain_finishes_elsewhere_and_uses_no_retry() {
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: again, retry: { attempts: 1 } } }";
    let mut app =
        App::with_settings(Store::Postgres, &format!("{SETTINGS}server: {{ drain: 200ms }}"), &[workflow]).await;
    let other = app.setup.serve().await;
    app.mock().on("/again", [Reply::never(), Reply::ok()]);
    app.submit("t", "w", json!({})).await;
    app.mock().received("/again", 1).await;
    app.server.process.signal("TERM");
    assert!(app.server.process.exit().await.success());
    assert_eq!(
        app.setup.sql("select count(*)::text from workers where has_left").await,
        ["1"],
        "nobody waits for its lease"
    );

    other.until("t", "completed").await;
    let keys: Vec<_> =
        app.mock().requests("/again").into_iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
    assert_eq!(other.events_of_type("t", "run.orphaned").await, [(); 0].map(|()| Value::Null));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn while_an_old_and_a_new_process_overlap_the_old_one_claims_nothing() {
    let settings = format!("{SETTINGS}limits: {{ max_concurrent_runs: 1 }}");
    let nap = "name: nap\nstart: a\nnodes: { a: { sleep: 1s, next: b }, b: { tool: again } }";
    let mut old = App::with_settings(Store::Postgres, &settings, &[TWO_CALLS, nap]).await;
    let gate = Gate::default();
    old.mock().on("/look", [Reply::ok().behind(&gate), Reply::ok()]);
    old.submit("asleep", "nap", json!({})).await;
    for thread in ["busy", "queued"] {
        old.submit(thread, "two", json!({})).await;
    }
    old.server.process.signal("TERM");
    old.server.process.line_with("shutting down").await;

    let new = old.setup.serve().await;
    new.until("queued", "completed").await;
    new.until("asleep", "completed").await;
    assert_eq!(new.status("busy").await["status"], "running", "its call is still the old one's");
    gate.open();
    assert!(old.server.process.exit().await.success());
    new.until("busy", "completed").await;
    assert_eq!(new.metric(r#"heddle_tool_call_duration_seconds_count{tool="again",outcome="ok"}"#).await, 3.0);
    assert_eq!((old.mock().count("/look"), old.mock().count("/again")), (2, 3));
}

async fn a_run_that_keeps_killing_its_server_is_stopped_and_its_neighbour_is_not(store: Store) {
    let settings = format!("{SETTINGS}  slow: {{ risk: low, idempotent: true, http: {{ url: '${{MOCK}}/slow' }} }}");
    let workflows =
        ["name: deadly\nstart: a\nnodes: { a: { tool: again } }", "name: slow\nstart: a\nnodes: { a: { tool: slow } }"];
    let mut app = App::with_settings(store, &settings, &workflows).await;
    app.mock().on("/again", [Reply::never()]);
    app.mock().on("/slow", [Reply::never()]);
    app.submit("deadly", "deadly", json!({})).await;
    app.submit("neighbour", "slow", json!({})).await;
    for death in 1..=6 {
        app.mock().received("/again", death).await;
        if death < 6 {
            app.mock().received("/slow", death).await;
        }
        app.server.process.kill();
        if death == 5 {
            // It too has lost five servers, and now gets one to itself.
            app.mock().on("/slow", [Reply::ok()]);
        }
        // Time passes.
        app.setup.sql("update workers set expires_at = 1").await;
        app.server = app.setup.serve().await;
    }
    let failed = app.until("deadly", "failed").await;
    assert_eq!((&failed["error"]["code"], &failed["error"]["node"]), (&json!("worker_lost"), &json!("a")));
    assert_mentions(&failed["error"]["message"], "died 6 times in a row");
    app.until("neighbour", "completed").await;
    assert_eq!(app.mock().count("/again"), 6);

    app.mock().on("/again", [Reply::ok()]);
    assert_eq!(app.post("deadly/retry?wait=30", json!({})).await["status"], "completed");
}
