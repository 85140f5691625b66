//! Approvals in a database that is marked as a restored backup.

use super::PAYMENT;
use crate::support::*;

on_both_stores!(
    restored_tool_interrupt_is_in_doubt,
    restored_approval_and_its_later_call_carry_a_notice,
    each_in_doubt_interrupt_describes_its_call,
    retry_does_not_use_an_approval_from_the_backup,
);

async fn restart_as_restored(app: &mut App) {
    app.server.process.kill();
    let output = Ended::of(&mut heddle(&["mark-restored", "--database-url", &app.setup.database_url]), "");
    assert_eq!(output.code, 0, "{}", output.err);
    app.server = app.setup.serve().await;
}

async fn restored_tool_interrupt_is_in_doubt(store: Store) {
    let mut app = App::start(store, &[PAYMENT]).await;
    let executed = app.run("executed", "payment", json!({})).await;
    app.run("unsent", "payment", json!({})).await;
    restart_as_restored(&mut app).await;

    let inbox = app.get("/v1/interrupts").await.expect(200);
    assert_eq!(pluck(list(&inbox["items"]), "kind"), json!(["in_doubt", "in_doubt"]));
    let approval = json!({ "decision": "approve" });
    app.answer("executed", &executed["interrupts"][0], approval).await.expect_problem(409, "interrupt_expired");
    app.crash_and_restart().await;
    assert_eq!(app.get("/v1/interrupts").await.expect(200), inbox, "a restart replaces nothing again");

    let interrupt = &app.status("executed").await["interrupts"][0];
    let completed = app.answer("executed", interrupt, json!({ "decision": "done", "value": "R-1" })).await.expect(200);
    assert_eq!(completed["state"]["receipt"], "R-1");
    assert_eq!(app.mock().count("/pay"), 0);
    app.decide(&app.status("unsent").await, "repeat").await;
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 40 }]));
    assert_eq!(
        app.run("unsent", "payment", json!({})).await["interrupts"][0]["kind"],
        "tool",
        "a new run is unaffected"
    );
}

async fn restored_approval_and_its_later_call_carry_a_notice(store: Store) {
    let workflow =
        "name: w\nstart: ask\nnodes: { ask: { approval: { title: Send }, next: send }, send: { tool: mail } }";
    let mut app = App::start(store, &[workflow]).await;
    let paused = app.run("t", "w", json!({})).await;
    restart_as_restored(&mut app).await;

    let restored = app.status("t").await;
    assert_ne!(restored["interrupts"][0]["id"], paused["interrupts"][0]["id"]);
    assert_mentions(&restored["interrupts"][0]["title"], "already decided and executed. Send");
    let later = app.decide(&restored, "approve").await;
    assert_eq!(later["interrupts"][0]["kind"], "in_doubt");
    assert_mentions(&later["interrupts"][0]["title"], "Restored from a backup");
    assert_eq!(app.mock().count("/mail"), 0);
}

async fn each_in_doubt_interrupt_describes_its_call(store: Store) {
    let mut app = App::start(store, &[&PAYMENT.replace("result.result", "result.result.id")]).await;
    app.mock().on("/pay", [Reply::json(504, json!({}))]);
    app.run("t", "payment", json!({})).await;
    restart_as_restored(&mut app).await;

    let restored = app.status("t").await;
    let unanswered = app.decide(&restored, "repeat").await;
    let unusable_result = json!({ "decision": "done", "value": {} });
    let repeated = app.answer("t", &unanswered["interrupts"][0], unusable_result).await.expect(200);

    let key = app.mock().requests("/pay")[0].headers["idempotency-key"].to_str().unwrap().to_owned();
    let sent_at = app.events_of_type("t", "tool.started").await[0]["at"].clone();
    for (status, sent_at) in [(restored, &Value::Null), (unanswered, &sent_at), (repeated, &sent_at)] {
        let expected = json!({ "sent_at": sent_at, "idempotency_key": key, "result_fields": ["id"] });
        assert_eq!(status["interrupts"][0]["details"], expected);
    }
}

async fn retry_does_not_use_an_approval_from_the_backup(store: Store) {
    let workflow =
        "name: w\nstart: ask\nnodes: { ask: { approval: { roles: [finance] }, next: send }, send: { tool: look } }";
    let mut app = App::start(store, &[PAYMENT, workflow]).await;
    let cases = [("payment", "/pay", json!([])), ("w", "/look", json!(["finance"]))];
    for (workflow, path, _) in &cases {
        // A call that is rate limited keeps its approval for a retry.
        app.mock().on(path, [Reply::json(429, json!({})).header("retry-after", "0")]);
        assert_eq!(app.decide(&app.run(workflow, workflow, json!({})).await, "approve").await["status"], "failed");
        app.mock().on(path, [Reply::ok()]);
    }
    restart_as_restored(&mut app).await;

    for (workflow, path, expected_roles) in cases {
        let request_count = app.mock().count(path);
        let retried = app.post(&format!("{workflow}/retry?wait=30"), json!({})).await.expect(200);
        assert_eq!(retried["interrupts"][0]["kind"], "in_doubt");
        assert_eq!(retried["interrupts"][0]["roles"], expected_roles);
        assert_eq!(app.mock().count(path), request_count);
        assert_eq!(app.decide(&retried, "repeat").await["status"], "completed");
        assert_eq!(app.mock().count(path), request_count + 1);
    }
}
