//! Erasing a user removes all of their data, and keeps the audit record of decisions.

use crate::support::*;

on_both_stores!(erasure_keeps_only_the_anonymous_audit_record, erasure_drops_only_that_users_cached_results);

const MORE_SETTINGS: &str = r#"  profile: { risk: low, cache: 1h, http: { url: "${MOCK}/profile" } }
budgets: [{ per: user, period: day, max_cost_usd: 5 }]
webhooks:
  - { url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=, tenant: acme, events: [run.queued] }
"#;
const ORDER: &str = r#"
name: order
state: { note: { input: required } }
start: reply
nodes:
  reply: { agent: { model: m, prompt: "{{ state.note }}" }, next: note }
  note: { remember: { text: "{{ state.note }}" }, next: mail }
  mail: { tool: mail, args: { text: "{{ state.note }}" }, next: review }
  review: { approval: { title: "{{ state.note }}", details: "{{ state.note }}", form: { type: string } }, next: pay }
  pay: { tool: pay, args: { amount: 1 } }
"#;
const PROFILE: &str = "name: profile\nstart: a\nnodes: { a: { tool: profile } }";
/// The user's id, their thread's id and all of their text contain this.
const MARKER: &str = "zxqv";

async fn start_app(store: Store) -> App {
    App::with_settings(store, &format!("{SETTINGS}{MORE_SETTINGS}{KEYS}"), &[ORDER, PROFILE]).await
}

/// The tables, or for SQLite the files, that contain `MARKER`.
async fn find_marker(app: &App, store: Store) -> Vec<String> {
    let mut names = Vec::new();
    if store == Store::Sqlite {
        for entry in std::fs::read_dir(app.setup.project.path().join("data")).unwrap() {
            let path = entry.unwrap().path();
            if std::fs::read(&path).unwrap().windows(MARKER.len()).any(|bytes| bytes == MARKER.as_bytes()) {
                names.push(path.display().to_string());
            }
        }
    } else {
        for table in app.setup.sql("select tablename::text from pg_tables where schemaname = current_schema()").await {
            let rows = app.setup.sql(&format!("select row_to_json(t)::text from {table} t")).await.concat();
            if rows.contains(MARKER) || rows.contains(&hex::encode(MARKER)) {
                names.push(table);
            }
        }
    }
    names
}

async fn erasure_keeps_only_the_anonymous_audit_record(store: Store) {
    let app = start_app(store).await;
    app.mock().model([Reply::says("Noted")]);
    app.mock().on("/hook", [Reply::json(500, json!({}))]);
    let admin = app.with_key("root-key");
    let operator = app.with_key("dana-key");
    let user = admin.for_user("user-zxqv").await;
    let confirmation = user.run("thread-zxqv", "order", json!({ "note": "Takes zxqv daily" })).await;
    let review = user.decide(&confirmation, "approve").await;
    let decision = json!({ "decision": "approve", "value": "zxqv", "comment": "Asked about zxqv" });
    operator.answer("thread-zxqv", &review["interrupts"][0], decision).await.expect(200);
    let other = admin.run_for("bob", "other", "order", json!({ "note": "Likes tea" })).await;
    let before = operator.get("/v1/decisions").await.expect(200);
    assert!(!find_marker(&app, store).await.is_empty());

    let erased = admin.delete("/v1/users/user-zxqv").await.expect(200);
    assert_eq!(erased, json!({ "threads": 1, "memories": 1, "decisions": 2 }));
    assert_eq!(operator.get("/v1/budgets?user_id=user-zxqv").await["items"][0]["spent_usd"], "0");
    // A replica reports its per-user run counts asynchronously.
    wait_until("the last row with the user's id to be deleted", async || {
        store == Store::Sqlite || find_marker(&app, store).await.is_empty()
    })
    .await;
    assert_eq!(find_marker(&app, store).await, [""; 0]);

    let after = operator.get("/v1/decisions").await.expect(200);
    let decisions = list(&after["items"]);
    for key in ["id", "workflow", "node", "tool", "decision", "decided_at"] {
        assert_eq!(pluck(decisions, key), pluck(list(&before["items"]), key), "{key}");
    }
    assert_eq!(pluck(decisions, "by"), json!(["dana", "user:(erased)"]));
    assert_eq!(pluck(decisions, "is_erased"), json!([true, true]));
    assert_mentions(&app.sign_in("dana-key").await.0.get("/console/decisions").await.body, "user:(erased)");
    assert_eq!(admin.status("other").await, other);
    let repeated = admin.delete("/v1/users/user-zxqv").await.expect(200);
    assert_eq!(repeated, json!({ "threads": 0, "memories": 0, "decisions": 0 }));
}

async fn erasure_drops_only_that_users_cached_results(store: Store) {
    let app = start_app(store).await;
    let admin = app.with_key("root-key");
    let replica = if store == Store::Postgres { Some(app.setup.serve().await) } else { None };
    for user_id in ["ann", "bob"] {
        admin.run_for(user_id, user_id, "profile", json!({})).await;
    }
    replica.as_ref().unwrap_or(&app.server).with_key("root-key").delete("/v1/users/ann").await.expect(200);
    wait_until("the erased user's call to miss the cache", async || {
        admin.run_for("ann", "ann", "profile", json!({})).await;
        app.mock().count("/profile") > 2
    })
    .await;
    admin.run_for("bob", "bob", "profile", json!({})).await;
    assert_eq!(app.mock().count("/profile"), 3);
}

#[tokio::test]
async fn retention_deletes_the_decisions_of_erased_users() {
    let settings = format!("{SETTINGS}retention: {{ threads: 3s }}");
    let workflow = "name: w\nstart: a\nnodes: { a: { approval: {}, next: b }, b: { approval: {} } }";
    let app = App::with_settings(Store::Sqlite, &settings, &[workflow]).await;
    app.decide(&app.run_for("ann", "t", "w", json!({})).await, "approve").await;
    assert_eq!(app.delete("/v1/users/ann").await["decisions"], 1);
    wait_until("the decision to be deleted", async || app.get("/v1/decisions").await["items"] == json!([])).await;
}
