//! Database errors, readiness and reloads are reported as what they are.

use crate::support::*;

on_both_stores!(
    a_permanent_database_error_is_an_internal_error_and_fails_readiness,
    readiness_probes_commits_without_traffic,
    a_run_whose_events_are_rejected_fails_and_repeats_no_call,
    a_rejected_reload_is_reported_until_it_is_corrected,
    an_unindexed_knowledge_file_is_reported_until_it_is_corrected,
);

const CONSTANT: &str = "name: w\nstate: { percent: {} }\nstart: a\nnodes: { a: { set: { percent: 10 } } }";

pub async fn wait_for_readiness(client: &Client, expected_status: u16) {
    let description = format!("/readyz to return {expected_status}");
    wait_until(&description, async || client.get("/readyz").await.code == expected_status).await;
}

async fn rename_table(app: &App, old_name: &str, new_name: &str) {
    app.setup.sql(&format!("alter table {old_name} rename to {new_name}")).await;
}

async fn a_permanent_database_error_is_an_internal_error_and_fails_readiness(store: Store) {
    let app = App::start(store, &[CONSTANT]).await;
    rename_table(&app, "journal", "missing").await;

    let problem = app.post("t/run", json!({ "workflow": "w" })).await.expect_problem(500, "internal_error");
    assert!(!problem.to_string().contains("journal"), "{problem}");
    app.get("/readyz").await.expect_problem(503, "not_ready");
    app.get("/healthz").await.expect(200);

    rename_table(&app, "missing", "journal").await;
    wait_for_readiness(&app, 200).await;
    assert_eq!(app.setup.sql("select name from threads").await, [""; 0], "the probe leaves no thread");
    assert_eq!(app.run("t", "w", json!({})).await["status"], "completed");
}

async fn readiness_probes_commits_without_traffic(store: Store) {
    let app = App::start(store, &[CONSTANT]).await;
    app.get("/readyz").await.expect(200);
    let reject_appends = match store {
        Store::Sqlite => "create trigger reject before insert on journal begin select raise(abort, 'rejected'); end",
        _ => "alter table journal add constraint reject check (false)",
    };
    app.setup.sql(reject_appends).await;
    wait_for_readiness(&app, 503).await;
    app.get("/v1/threads").await.expect(200);
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn readiness_fails_while_the_lease_cannot_be_renewed() {
    let app = App::start(Store::Postgres, &[CONSTANT]).await;
    app.setup.sql("alter table workers add constraint reject check (false) not valid").await;
    wait_for_readiness(&app, 503).await;
    assert_mentions(&app.get("/readyz").await.expect_problem(503, "not_ready")["detail"], "lease");

    app.setup.sql("alter table workers drop constraint reject").await;
    wait_for_readiness(&app, 200).await;
}

async fn a_run_whose_events_are_rejected_fails_and_repeats_no_call(store: Store) {
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: look, next: b }, b: { approval: {} } }";
    let app = App::start(store, &[workflow]).await;
    let gate = Gate::default();
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("t", "w", json!({})).await;
    app.mock().received("/look", 1).await;

    rename_table(&app, "interrupts", "missing").await;
    gate.open();
    app.setup.until_sql("select status from threads", &["failed"]).await;
    rename_table(&app, "missing", "interrupts").await;
    assert_eq!(app.status("t").await["error"]["code"], "store_error");

    let retried = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!(retried["interrupts"][0]["kind"], "in_doubt");
    assert_eq!(app.mock().count("/look"), 1);
}

async fn a_rejected_reload_is_reported_until_it_is_corrected(store: Store) {
    let settings = format!("{SETTINGS}{KEYS}    - {{ name: metrics, key: metrics-key, roles: [monitor] }}\n");
    let app = App::with_settings(store, &settings, &[CONSTANT]).await;
    let operator = app.with_key("dana-key");
    let monitor = app.with_key("metrics-key");
    let get_reload = async |client: &Client| client.get("/v1/workflows").await.expect(200)["reload"].clone();
    let healthy_status = json!({ "rejected": null, "restart_required": false, "knowledge_errors": [] });
    assert_eq!(get_reload(&operator).await, healthy_status);

    app.setup.project.write("heddle.yaml", format!("{settings}# edited\n"));
    app.setup.project.write("workflows/0.yaml", format!("format: 1\n{}", CONSTANT.replace("start: a", "start: typo")));
    wait_until("the rejection", async || monitor.metric("heddle_reload_rejected").await == 1.0).await;
    let reload = get_reload(&operator).await;
    assert_mentions(&reload["rejected"]["errors"][0], "workflows/0.yaml:4: ");
    assert_mentions(&reload["rejected"]["errors"][0], "`typo`");
    assert_eq!(reload["restart_required"], true);
    assert_eq!(monitor.metric("heddle_restart_required").await, 1.0);
    assert_eq!(get_reload(&app.with_key("desk-key")).await, Value::Null);
    let (session, _) = app.sign_in("dana-key").await;
    assert_mentions(&session.get("/console/workflows").await.expect(200), "The last edit was rejected");

    app.setup.project.write("heddle.yaml", &settings);
    app.setup.project.write("workflows/0.yaml", format!("format: 1\n{CONSTANT}"));
    wait_until("the correction", async || get_reload(&operator).await == healthy_status).await;
    assert_eq!(monitor.metric("heddle_reload_rejected").await, 0.0);
}

async fn an_unindexed_knowledge_file_is_reported_until_it_is_corrected(store: Store) {
    const INVALID_UTF8: &[u8] = b"caf\xe9";
    let project = Project::new(SETTINGS, &[CONSTANT]);
    project.write("knowledge/kb/first.txt", INVALID_UTF8);
    let app = Setup::new(store, project).await.start().await;
    assert_eq!(app.metric("heddle_knowledge_errors").await, 1.0);

    app.setup.project.write("knowledge/kb/second.txt", INVALID_UTF8);
    wait_until("two errors", async || app.metric("heddle_knowledge_errors").await == 2.0).await;
    let reload = app.get("/v1/workflows").await.expect(200)["reload"].clone();
    assert_mentions(&reload["knowledge_errors"][1], "knowledge/kb/second.txt: this file ");
    assert_mentions(&app.get("/console/workflows").await.expect(200), "second.txt");

    for name in ["first", "second"] {
        app.setup.project.write(&format!("knowledge/kb/{name}.txt"), "Corrected.");
    }
    wait_until("no errors", async || app.metric("heddle_knowledge_errors").await == 0.0).await;
}

#[tokio::test]
async fn an_edit_in_place_that_keeps_the_size_and_mtime_is_reloaded() {
    let app = App::start(Store::Sqlite, &[CONSTANT]).await;
    let path = app.setup.project.path().join("workflows/0.yaml");
    let modified_at = path.metadata().unwrap().modified().unwrap();

    app.setup.project.write("workflows/0.yaml", format!("format: 1\n{}", CONSTANT.replace("10", "50")));
    std::fs::File::open(&path).unwrap().set_modified(modified_at).unwrap();

    app.server.process.line_with("reloaded the workflows").await;
    assert_eq!(app.run("t", "w", json!({})).await["state"]["percent"], 50);
}
