//! Retention, moving to Postgres, and backups.

use std::process::Command;

use crate::approvals::PAYMENT;
use crate::replicas::TWO_CALLS;
use crate::support::*;

on_both_stores!(retention_deletes_only_what_has_ended_and_keeps_its_costs);

const SAY: &str = "name: say\nstate: { said: { reducer: append, keep: true } }\nstart: a\n\
    nodes: { a: { agent: { model: m, prompt: Hi }, set: { said: ['{{ result.text }}'] }, next: b }, b: { approval: {} } }";

/// Its standard output, or else its standard error.
fn outcome(command: &mut Command) -> Result<String, String> {
    let Ended { code, out, err } = Ended::of(command, "");
    if code == 0 { Ok(out) } else { Err(err) }
}

async fn retention_deletes_only_what_has_ended_and_keeps_its_costs(store: Store) {
    let more = "retention: { threads: 2s }\n\
        webhooks: [{ url: '${MOCK}/hook', secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.cancelled], retry_after: [1h] }]";
    let nap = "name: nap\nstart: a\nnodes: { a: { sleep: 1h } }";
    let mut app = App::with_settings(store, &format!("{SETTINGS}{more}"), &[SAY, TWO_CALLS, nap]).await;
    let gate = Gate::default();
    app.mock().model([Reply::says("Hello")]);
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.mock().on("/hook", [Reply::json(500, json!({}))]);
    app.decide(&app.run("paused", "say", json!({})).await, "approve").await;
    let paused = app.run("paused", "say", json!({})).await;
    app.submit("running", "two", json!({})).await;
    for thread in ["asleep", "undelivered"] {
        app.submit(thread, "nap", json!({})).await;
    }
    app.post("undelivered/cancel", json!({})).await.expect(200);
    let old = app.run_for("ann", "old", "say", json!({})).await;
    let costs = app.get("/v1/costs?group_by=user,workflow").await.expect(200);
    app.decide(&old, "approve").await;

    app.setup
        .until_sql("select name from threads order by name", &["asleep", "paused", "running", "undelivered"])
        .await;
    app.get("old/status").await.expect(404);
    assert_eq!(app.get("/v1/costs?group_by=user,workflow").await.expect(200), costs);
    for table in ["journal", "interrupts", "masked_values", "deliveries"] {
        let orphans = format!("select 'orphan' from {table} where thread not in (select key from threads)");
        assert_eq!(app.setup.sql(&orphans).await, [""; 0], "{table}");
    }
    gate.open();
    app.until("running", "completed").await;
    app.crash_and_restart().await;
    assert_eq!(app.status("paused").await, paused);
    assert_eq!(app.decide(&paused, "approve").await["state"]["said"], json!(["Hello", "Hello"]));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn moving_to_postgres_loses_nothing() {
    let more = "budgets: [{ per: tenant, period: day, max_cost_usd: 5 }]\n\
        webhooks: [{ url: '${MOCK}/hook', secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.interrupted] }]";
    let settings =
        embeddings::settings("e").replace("model: mock-1", "model: mock-1\n    max_output_tokens: 200") + more;
    let mut app = App::with_settings(Store::Sqlite, &settings, &[SAY, TWO_CALLS, PAYMENT]).await;
    embeddings::serve(app.mock());
    app.mock().model([Reply::says("NUL \0, \"quotes\", back\\slash and\nlines")]);
    let odd = "a%22%2C%5C%0A%5C.%0A%E8%AA%9E";
    let paused = app.run_for("ann", odd, "say", json!({})).await;
    app.decide(&app.run("done", "payment", json!({})).await, "approve").await;
    app.post("/v1/users/ann/memories", json!({ "text": "Ann likes tea" })).await.expect(200);
    app.post("/v1/knowledge/kb/documents", json!({ "source": "a", "text": "Refunds take a week." })).await.expect(200);
    app.setup.until_sql("select cast(count(*) as text) from documents where embed_at is null", &["1"]).await;
    app.setup.until_sql("select distinct status from deliveries", &["delivered"]).await;
    app.mock().on("/again", [Reply::never(), Reply::ok()]);
    app.submit("half", "two", json!({})).await;
    app.mock().received("/again", 1).await;
    let token =
        app.post("/v1/tokens", json!({ "user_id": "ann", "workflows": ["say"] })).await.expect(200)["token"].clone();
    let look = async |app: &App| {
        let lists = [
            "interrupts",
            "decisions",
            "costs?group_by=model,day",
            "costs?group_by=user",
            "budgets",
            "webhooks/deliveries",
            "users/ann/memories",
            "knowledge/kb/documents",
            "threads?workflow=say",
            "threads/done/checkpoints",
            &format!("threads/{odd}/costs"),
        ];
        let mut all = vec![json!(app.journal(odd).await)];
        for list in lists {
            all.push(app.get(&format!("/v1/{list}")).await.expect(200));
        }
        all
    };
    let search = async |app: &App| app.post("/v1/knowledge/kb/search", json!({ "query": "refund" })).await.expect(200);
    let (found, before) = (search(&app).await, look(&app).await);

    let (sqlite, postgres) = (app.setup.database_url.clone(), new_postgres_database("HEDDLE_TEST_POSTGRES").await);
    let move_data = || outcome(&mut heddle(&["move-data", "--from", &sqlite, "--to", &postgres]));
    assert!(move_data().unwrap_err().contains("another Heddle process is using it"));
    app.server.process.kill();
    let report = move_data().unwrap();
    assert!(report.contains("threads: 3 rows") && report.contains("vectors: 1 row"), "{report}");
    assert!(move_data().unwrap_err().contains("already holds threads"));
    assert!(outcome(&mut app.setup.command()).unwrap_err().contains("has been moved to Postgres"));

    app.setup.database_url = postgres.clone();
    app.server = app.setup.serve().await;
    assert_eq!(look(&app).await, before);
    assert_eq!(search(&app).await, found);
    app.with_key(token.as_str().unwrap()).status(odd).await;
    assert_eq!(
        app.answer(odd, &paused["interrupts"][0], json!({ "decision": "approve" })).await["status"],
        "completed"
    );
    app.until("half", "completed").await;
    assert_eq!((app.mock().count("/look"), app.mock().count("/pay")), (1, 1));
}

/// `back_up` is run while a call is in flight, and gives the URL of the restored copy.
async fn a_restored_backup_repeats_nothing(setup: Setup, back_up: impl FnOnce(&str) -> String) {
    let (mut app, gate) = (setup.start().await, Gate::default());
    app.mock().on("/again", [Reply::ok().behind(&gate)]);
    let paused = app.run("paused", "payment", json!({})).await;
    app.submit("moving", "w", json!({})).await;
    let mixed = app.submit("mixed", "mixed", json!({})).await;
    app.mock().received("/again", 1).await;
    let copy = back_up(&app.setup.database_url);
    gate.open();
    app.until("moving", "completed").await;

    app.setup.database_url = copy;
    app.crash_and_restart().await;
    assert_eq!(app.until("moving", "failed").await["error"]["code"], "restored");
    assert_eq!(app.mock().count("/look"), 1, "it was sent after the backup, and not again");
    let restored = app.status("paused").await;
    assert_eq!(restored["interrupts"][0]["args"], paused["interrupts"][0]["args"]);
    assert_eq!(app.decide(&restored, "repeat").await["status"], "completed");
    assert_eq!(app.post("moving/retry?wait=30", json!({})).await["status"], "completed");

    // A run that was asleep beside a question is stopped too, and a retry takes both up again.
    assert_eq!(app.answer("mixed", &mixed["interrupts"][0], json!({ "decision": "approve" })).await.code, 409);
    assert_eq!(app.status("mixed").await["error"]["code"], "restored");
    let asked = app.post("mixed/retry", json!({})).await.expect(202);
    assert_eq!((&asked["status"], &asked["interrupts"][0]["node"]), (&json!("sleeping"), &json!("ask")));
}

fn project() -> Project {
    Project::new(
        SETTINGS,
        &[
            PAYMENT,
            "name: mixed\nstart: [nap, ask]\nnodes: { nap: { sleep: 1h }, ask: { approval: {} } }",
            "name: w\nstart: a\nnodes: { a: { tool: again, next: b }, b: { tool: look } }",
        ],
    )
}

#[tokio::test]
async fn sqlite_is_backed_up_while_it_serves() {
    let setup = Setup::new(Store::Sqlite, project()).await;
    let folder = setup.project.path().to_owned();
    a_restored_backup_repeats_nothing(setup, |url| {
        let back_up = |url| outcome(heddle(&["backup", "copy.db", "--database-url", url]).current_dir(&folder));
        assert!(back_up("sqlite://none.db").unwrap_err().contains("there is no database"));
        back_up(url).unwrap();
        assert!(back_up(url).unwrap_err().contains("the file exists"));
        format!("sqlite://{}", folder.join("copy.db").display())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn postgres_is_backed_up_with_the_manuals_commands() {
    let (setup, cluster) = tokio::join!(Setup::new(Store::Sqlite, project()), Cluster::start());
    let setup = Setup { database_url: cluster.url.clone(), ..setup };
    setup.sql("create database restored").await;
    let (folder, copy) =
        (setup.project.path().to_owned(), format!("{}/restored", cluster.url.rsplit_once('/').unwrap().0));
    let script =
        crate::docs::blocks("docs/data.md", "sh").into_iter().find(|block| block.contains("pg_restore")).unwrap();
    let own = std::path::Path::new(env!("CARGO_BIN_EXE_heddle")).parent().unwrap().display();
    a_restored_backup_repeats_nothing(setup, |url| {
        let path = format!("{own}:{}:/usr/bin:/bin", cluster.programs);
        outcome(Command::new("sh").args(["-ec", &script]).current_dir(&folder).envs([
            ("DATABASE_URL", url),
            ("NEW_URL", &copy),
            ("PATH", &path),
        ]))
        .unwrap();
        copy.clone()
    })
    .await;
}
