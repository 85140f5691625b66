//! What a crash, a shutdown or a cancel does to calls in flight.

use crate::support::*;

on_both_stores!(
    after_a_crash_a_safe_call_is_repeated_and_an_unsafe_one_is_put_to_an_operator,
    a_model_call_lost_in_a_crash_is_repeated_and_stays_in_the_ledger,
    a_shutdown_waits_for_calls_in_flight_and_leaves_the_rest_to_the_next_server,
    a_cancel_records_what_was_sent_and_frees_the_thread,
);

const ONCE: &str = r#"
name: once
state: { got: {} }
start: call
nodes:
  call: { tool: look, retry: { attempts: 5, backoff: 1ms }, set: { got: "{{ result.result }}" } }
"#;
const TWO_CALLS: &str = "name: two\nstart: a\nnodes: { a: { tool: look, next: b }, b: { tool: again } }";

async fn after_a_crash_a_safe_call_is_repeated_and_an_unsafe_one_is_put_to_an_operator(store: Store) {
    let mut app = App::start(store, &[ONCE, TWO_CALLS]).await;
    app.mock().on("/again", [Reply::never(), Reply::ok()]);
    app.submit("safe", "two", json!({})).await;
    app.mock().received("/again", 1).await;
    app.mock().on("/look", [Reply::never()]);
    for thread in ["repeat", "done", "reject"] {
        app.submit(thread, "once", json!({})).await;
    }
    app.mock().received("/look", 4).await;
    app.mock().on("/look", [Reply::json(200, json!("second try"))]);
    app.crash_and_restart().await;

    // No request has reached the new server yet.
    app.mock().received("/again", 2).await;
    let keys = |path| {
        app.mock()
            .requests(path)
            .into_iter()
            .map(|request| request.headers["idempotency-key"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(keys("/again")[0], keys("/again")[1]);
    app.until("safe", "completed").await;

    let mut doubts = Vec::new();
    for thread in ["repeat", "done", "reject"] {
        let doubt = app.until(thread, "interrupted").await["interrupts"][0].clone();
        assert_eq!((&doubt["kind"], &doubt["decisions"]), (&json!("in_doubt"), &json!(["repeat", "done", "reject"])));
        doubts.push(doubt);
    }
    let done = app
        .answer("done", &doubts[1], json!({ "decision": "done", "value": "seen in the desk's log" }))
        .await
        .expect(200);
    assert_eq!(done["state"]["got"], "seen in the desk's log");
    assert_eq!(app.answer("reject", &doubts[2], json!({ "decision": "reject" })).await["status"], "rejected");
    assert_eq!(app.mock().count("/look"), 4, "neither the finished node nor a doubtful call was repeated");

    assert_eq!(app.answer("repeat", &doubts[0], json!({ "decision": "repeat" })).await["state"]["got"], "second try");
    let keys = keys("/look");
    assert!(keys.len() == 5 && keys[1..4].contains(&keys[4]));
}

async fn a_model_call_lost_in_a_crash_is_repeated_and_stays_in_the_ledger(store: Store) {
    let workflow = "name: w\nstart: a\nnodes: { a: { agent: { model: m, prompt: one }, next: b }, b: { agent: { model: m, prompt: two } } }";
    let mut app = App::start(store, &[workflow]).await;
    app.mock().model([Reply::says("1"), Reply::never(), Reply::says("2")]);
    app.submit("t", "w", json!({})).await;
    app.mock().model_received(2).await;
    app.crash_and_restart().await;

    let done = app.until("t", "completed").await;
    assert_eq!(
        done["cost"],
        json!({ "usd": "0.00088", "input_tokens": 2000, "output_tokens": 200, "unpriced_calls": 1 })
    );
    let costs = app.get("t/costs").await.expect(200);
    assert_eq!(pluck(list(&costs["items"]), "usd"), json!(["0.00044", null, "0.00044"]));
    assert_eq!(app.mock().model_requests().len(), 3);
}

async fn a_shutdown_waits_for_calls_in_flight_and_leaves_the_rest_to_the_next_server(store: Store) {
    let mut app = App::start(store, &[TWO_CALLS]).await;
    let gate = Gate::default();
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("t", "two", json!({})).await;
    app.mock().received("/look", 1).await;

    app.server.process.signal("TERM");
    app.server.process.line_with("shutting down").await;
    gate.open();
    assert!(app.server.process.exit().await.success());
    assert_eq!(app.mock().count("/again"), 0);

    app.server = app.setup.serve().await;
    app.until("t", "completed").await;
    assert_eq!((app.mock().count("/look"), app.mock().count("/again")), (1, 1));
}

async fn a_cancel_records_what_was_sent_and_frees_the_thread(store: Store) {
    let app = App::start(store, &[TWO_CALLS, crate::approvals::PAYMENT]).await;
    app.mock().on("/look", [Reply::never(), Reply::ok()]);
    app.submit("t", "two", json!({})).await;
    app.mock().received("/look", 1).await;

    let cancelled = app.post("t/cancel", json!({})).await.expect(200);
    assert_eq!(cancelled["status"], "cancelled");
    assert_mentions(&cancelled["error"]["message"], "`look` had been called");
    let journal = app.journal("t").await;
    let [.., call, end] = &journal[..] else { panic!() };
    assert_eq!(json!([call["type"], call["unknown"], end["type"]]), json!(["tool.completed", true, "run.cancelled"]));
    assert_eq!(app.post("t/cancel", json!({})).await.expect(200), cancelled);
    assert_eq!(app.run("t", "two", json!({})).await["status"], "completed");
    assert_eq!(app.mock().count("/again"), 1);

    let paused = app.run("p", "payment", json!({})).await;
    assert_eq!(app.post("p/cancel", json!({})).await["interrupts"], json!([]));
    app.answer("p", &paused["interrupts"][0], json!({ "decision": "approve" }))
        .await
        .expect_problem(409, "interrupt_not_open");
    assert_eq!(app.mock().count("/pay"), 0);
}

#[tokio::test]
async fn a_second_process_is_locked_out_of_a_sqlite_file() {
    let app = App::start(Store::Sqlite, &[ONCE]).await;
    let mut second = Process::spawn(app.setup.command());
    assert_eq!(second.exit().await.code(), Some(1));
    assert!(second.output().contains("another Heddle process is using it"));
}

#[tokio::test]
async fn with_no_set_up_the_data_lives_in_the_working_folder() {
    let project = Project::new("", &[]);
    project.write("config/heddle.yaml", "format: 1");
    project.write("config/workflows/w.yaml", "format: 1\nname: w\nstart: a\nnodes: { a: { approval: {} } }");
    let serve = || {
        let mut command = heddle(&["serve", "--listen", "127.0.0.1:0"]);
        command.current_dir(project.path());
        Server::of(Process::spawn(command))
    };
    let paused = serve().await.run("t", "w", json!({})).await;
    assert_eq!(serve().await.status("t").await, paused);
    assert!(project.path().join(".heddle/heddle.db").exists());
}
