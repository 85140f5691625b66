//! Databases that earlier builds wrote, which every later one must open and finish. Each folder of
//! `tests/golden` holds both stores, and what their threads looked like then.

use std::path::Path;

use crate::support::*;

on_both_stores!(every_golden_database_opens_whole_and_its_runs_finish);

const TOOLS: &str = r#"  hang: { risk: low, idempotent: true, http: { url: "${MOCK}/hang" } }
  once: { risk: low, http: { url: "${MOCK}/once" } }
  card: { risk: high, sensitive: [number], http: { url: "${MOCK}/card" } }
webhooks: [{ name: hook, url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.completed] }]
"#;
/// Each is named for the state that it is left in, and so is its thread.
const WORKFLOWS: [(&str, &str); 10] = [
    (
        "finished",
        "a: { agent: { model: m, prompt: Hi }, set: { log: ['{{ result.text }}'] }, next: b }, b: { tool: look }",
    ),
    ("failed", "a: { tool: again, args: { fails: true }, retry: { attempts: 1 }, set: { log: [mended] } }"),
    ("approval", "a: { approval: { title: Go? }, set: { log: ['{{ result.by }}'] } }"),
    ("masked", "a: { tool: card, args: { number: '4111111111111111' }, set: { log: [charged] } }"),
    ("agent", "a: { agent: { model: m, prompt: Pay, tools: [pay] }, set: { log: ['{{ result.text }}'] } }"),
    ("asleep", "a: { sleep: 4s, next: b }, b: { script: 'return 6 * 7', set: { log: ['{{ result }}'] } }"),
    ("safe_call", "a: { for_each: [1, 2], tool: hang, set: { log: ['{{ item }}'] } }"),
    ("unsafe_call", "a: { tool: once, set: { log: [sent] } }"),
    ("model_call", "a: { agent: { model: m, prompt: Hang }, set: { log: ['{{ result.text }}'] } }"),
    ("child", "a: { workflow: safe_call, set: { log: '{{ result.log }}' } }"),
];

async fn setup(store: Store, workflows: &[&str]) -> Setup {
    Setup::new(store, Project::new(&format!("{SETTINGS}{TOOLS}"), workflows)).await
}

/// What is shown of all that was stored. A later build may show more.
async fn shown(app: &App) -> Value {
    let mut all = json!({});
    for path in [
        "finished/costs",
        "/v1/users/ann/memories",
        "/v1/knowledge/kb/documents",
        "/v1/decisions",
        "finished/status",
        "finished/checkpoints",
        "agent/status",
        "masked/status",
    ] {
        all[path] = app.get(path).await.expect(200);
    }
    // It decays.
    all["/v1/users/ann/memories"]["items"][0]["value"].take();
    for (thread, _) in WORKFLOWS {
        all[thread] = app.journal(thread).await.into();
    }
    all
}

fn is_within(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), now) => then.iter().all(|(key, value)| is_within(value, &now[key])),
        (Value::Array(then), Value::Array(now)) => {
            then.len() <= now.len() && then.iter().zip(now).all(|(a, b)| is_within(a, b))
        }
        _ => then == now,
    }
}

async fn every_golden_database_opens_whole_and_its_runs_finish(store: Store) {
    let folders: Vec<_> =
        std::fs::read_dir(in_repository("tests/golden")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        // The project no longer has the workflows, so the runs finish on their stored definitions.
        let setup = setup(store, &["name: other\nstart: a\nnodes: { a: {} }"]).await;
        setup.mock.model([Reply::says("Done")]);
        if let Some(path) = setup.database_url.strip_prefix("sqlite://") {
            std::fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
            std::fs::copy(folder.join("sqlite.db"), path).unwrap();
        } else {
            let mut connection = <sqlx::PgConnection as sqlx::Connection>::connect(&setup.database_url).await.unwrap();
            let dump = std::fs::read_to_string(folder.join("postgres.sql")).unwrap();
            sqlx::raw_sql(sqlx::AssertSqlSafe(dump)).execute(&mut connection).await.unwrap();
        }
        let app = setup.start().await;
        let then: Value =
            serde_json::from_slice(&std::fs::read(folder.join(format!("{}.json", name(store)))).unwrap()).unwrap();
        let now = shown(&app).await;
        for (part, then) in then.as_object().unwrap() {
            assert!(is_within(then, &now[part]), "{folder:?}: {part} was {then}, and is {}", now[part]);
        }

        for (thread, decision) in
            [("approval", "approve"), ("masked", "approve"), ("agent", "approve"), ("unsafe_call", "done")]
        {
            app.decide(&app.until(thread, "interrupted").await, decision).await;
        }
        app.post("failed/retry", json!({})).await.expect(202);
        let mut logs = Vec::new();
        for (thread, _) in WORKFLOWS {
            logs.push(app.until(thread, "completed").await["state"]["log"].clone());
        }
        assert_eq!(
            json!(logs),
            json!([["Hello"], ["mended"], ["local"], ["charged"], ["Done"], [42], [1, 2], ["sent"], ["Done"], [1, 2]])
        );
        assert_eq!(["/look", "/once", "/pay", "/hang"].map(|path| app.mock().count(path)), [0, 0, 1, 4]);
        assert_eq!(app.mock().bodies("/card"), json!([{ "number": "4111111111111111" }]));
        let total = &app.get("/v1/costs").await.expect(200)["total"];
        assert_eq!((&total["usd"], &total["unpriced_calls"]), (&json!("0.00176"), &json!(1)));
        assert_mentions(
            &app.post("/v1/knowledge/kb/search", json!({ "query": "refunds" })).await["items"][0]["text"],
            "a week",
        );
    }
}

fn name(store: Store) -> &'static str {
    if store == Store::Sqlite { "sqlite" } else { "postgres" }
}

#[tokio::test]
#[ignore = "writes into the repository: docs/development.md says when to run it"]
async fn write_golden_databases() {
    let folder = in_repository("tests/golden").join(std::env::var("GOLDEN").expect("GOLDEN names the new folder"));
    std::fs::create_dir_all(&folder).unwrap();
    let workflows = WORKFLOWS.map(|(name, nodes)| {
        format!("name: {name}\nstate: {{ log: {{ reducer: append }} }}\nstart: a\nnodes: {{ {nodes} }}")
    });
    for store in [Store::Sqlite, Store::Postgres] {
        let mut app = setup(store, &workflows.each_ref().map(String::as_str)).await.start().await;
        app.mock().model([Reply::says("Hello"), Reply::calls(&[("pay", r#"{"amount":5}"#)]), Reply::never()]);
        app.mock().on("/again", [Reply::json(400, json!({}))]);
        ["/hang", "/once"].into_iter().for_each(|path| app.mock().on(path, [Reply::never()]));
        app.post("/v1/users/ann/memories", json!({ "text": "Ann likes tea", "pinned": true })).await.expect(200);
        app.post("/v1/knowledge/kb/documents", json!({ "source": "a", "text": "Refunds take a week." }))
            .await
            .expect(200);
        for (place, (name, _)) in WORKFLOWS.iter().enumerate() {
            let wait = if place < 5 { 30 } else { 0 };
            app.post(&format!("{name}/run?wait={wait}"), json!({ "workflow": name, "user_id": "ann" })).await;
        }
        app.mock().received("/hang", 4).await;
        let shown = shown(&app).await;
        app.server.process.kill();
        std::fs::write(folder.join(format!("{}.json", name(store))), format!("{shown}\n")).unwrap();
        app.setup.sql("update workers set expires_at = 1").await;
        if store == Store::Sqlite {
            let _ = std::fs::remove_file(folder.join("sqlite.db"));
            app.setup.sql(&format!("vacuum into '{}'", folder.join("sqlite.db").display())).await;
        } else {
            let dump = std::process::Command::new("pg_dump")
                .args(["--inserts", "--no-owner", &app.setup.database_url])
                .output()
                .unwrap();
            let dump = String::from_utf8(dump.stdout).unwrap();
            let is_sql = |line: &&str| !(line.is_empty() || line.starts_with("--") || line.starts_with('\\'));
            std::fs::write(
                folder.join("postgres.sql"),
                dump.lines().filter(is_sql).map(|line| format!("{line}\n")).collect::<String>(),
            )
            .unwrap();
        }
    }
}
