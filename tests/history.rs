//! Threads over time: several runs, checkpoints, forks, deletion, lists, and edited workflows.

use reqwest::Method;

use crate::support::*;

on_both_stores!(
    a_fork_goes_on_from_a_checkpoint_and_asks_afresh,
    a_deleted_thread_is_gone_and_its_name_is_free,
    threads_and_runs_are_filtered_and_paged,
    costs_are_paged_with_the_total_of_all_pages,
    a_long_thread_is_loaded_without_its_history_and_loses_nothing,
);

const ORDER: &str = r#"
name: order
state: { amount: { type: integer, input: required }, log: { reducer: append, keep: true } }
start: quote
nodes:
  quote: { tool: look, set: { log: ["quote {{ state.amount }}"] }, next: pay }
  pay: { tool: pay, args: { amount: "{{ state.amount }}" }, set: { log: [paid] } }
"#;
const INSTANT: &str = "name: instant\nstart: a\nnodes: { a: {} }";

async fn a_fork_goes_on_from_a_checkpoint_and_asks_afresh(store: Store) {
    let app = App::start(store, &[ORDER]).await;
    let paused = app.run("t", "order", json!({ "amount": 5 })).await;
    let done = app.decide(&paused, "approve").await;
    let checkpoints = app.get("t/checkpoints").await.expect(200)["items"].clone();
    assert_eq!(
        (pluck(list(&checkpoints), "step"), pluck(list(&checkpoints), "next")),
        (json!([0, 1, 2]), json!([["quote"], ["pay"], []]))
    );
    assert_eq!(
        pluck(list(&checkpoints).iter().map(|checkpoint| &checkpoint["state"]), "log"),
        json!([[], ["quote 5"], ["quote 5", "paid"]])
    );
    let page =
        app.get(&format!("t/checkpoints?limit=1&fields=amount&after={}", checkpoints[0]["seq"])).await.expect(200);
    assert_eq!(
        (&page["items"][0]["state"], page["next"].as_str().unwrap()),
        (&json!({ "amount": 5 }), &*checkpoints[1]["seq"].to_string())
    );

    let fork = |thread: &str, checkpoint: &Value, state: Value| {
        app.post("t/fork?wait=30", json!({ "checkpoint": checkpoint, "thread_id": thread, "state": state }))
    };
    let at = &checkpoints[1]["seq"];
    fork("t", at, json!({})).await.expect_problem(409, "thread_exists");
    fork("f", &json!(1), json!({})).await.expect_problem(422, "unknown_checkpoint");
    assert_eq!(
        fork("f", at, json!({ "amount": "7" })).await.expect_problem(422, "invalid_input")["field"],
        "state.amount"
    );

    let forked = fork("f", at, json!({ "amount": 7, "log": ["edited"] })).await.expect(200);
    assert_eq!((&forked["thread_id"], &forked["interrupts"][0]["args"]), (&json!("f"), &json!({ "amount": 7 })));
    app.answer("f", &paused["interrupts"][0], json!({ "decision": "approve" }))
        .await
        .expect_problem(409, "interrupt_not_open");
    assert_eq!(app.decide(&forked, "approve").await["state"]["log"], json!(["quote 5", "edited", "paid"]));

    assert_eq!(app.status("t").await, done);
    let payments = app.mock().requests("/pay");
    assert_ne!(payments[0].headers["idempotency-key"], payments[1].headers["idempotency-key"]);
    assert_eq!((app.mock().count("/look"), app.mock().bodies("/pay")), (1, json!([{ "amount": 5 }, { "amount": 7 }])));
}

async fn a_deleted_thread_is_gone_and_its_name_is_free(store: Store) {
    let app = App::start(store, &[ORDER]).await;
    // It has the thread in memory, and does not hear of the deletion.
    let other = if store == Store::Postgres { Some(app.setup.serve().await) } else { None };
    let other: &Client = other.as_deref().unwrap_or(&app);
    let delete = async || Client::send(app.request(Method::DELETE, "t")).await;
    delete().await.expect_problem(404, "thread_not_found");
    for _ in 0..2 {
        let paused = other.run("t", "order", json!({ "amount": 5 })).await;
        delete().await.expect_problem(409, "thread_busy");
        other.decide(&paused, "approve").await;
    }
    assert_eq!(delete().await.code, 204);

    for route in ["status", "events", "costs", "runs", "checkpoints"] {
        app.get(&format!("t/{route}")).await.expect_problem(404, "thread_not_found");
    }
    assert_eq!(app.get("/v1/threads").await["items"], json!([]));
    assert_eq!(other.run("t", "order", json!({ "amount": 1 })).await["state"]["log"], json!(["quote 1"]));
    assert_eq!(app.journal("t").await[0]["seq"], 1);
}

async fn threads_and_runs_are_filtered_and_paged(store: Store) {
    let app = App::start(store, &[ORDER, INSTANT]).await;
    for (thread, user) in [("a", "ann"), ("b", "bob"), ("c", "ann")] {
        app.post(&format!("{thread}/run"), json!({ "workflow": "instant", "user_id": user })).await.expect(202);
    }
    let first = app.run("d", "order", json!({ "amount": 1 })).await;
    app.decide(&first, "reject").await;
    app.run("d", "order", json!({ "amount": 2 })).await;

    let all_pages = async |path: &str, key: &str| {
        let (mut found, mut after) = (Vec::new(), String::new());
        loop {
            let page = app.get(&format!("{path}&limit=1{after}")).await.expect(200);
            found.extend(list(&page["items"]).iter().map(|item| item[key].as_str().unwrap().to_owned()));
            let Some(next) = page["next"].as_str() else { return found.join(" ") };
            after = format!("&after={next}");
        }
    };
    for (query, expected) in [
        ("", "d c b a"),
        ("user_id=ann", "c a"),
        ("status=interrupted", "d"),
        ("status=completed&workflow=instant&user_id=bob", "b"),
        ("workflow=x'y", ""),
    ] {
        assert_eq!(all_pages(&format!("/v1/threads?{query}"), "thread_id").await, expected);
    }
    assert_eq!(all_pages("d/runs?", "status").await, "rejected interrupted");
    assert_eq!(all_pages("d/runs?status=rejected", "run_id").await, first["run_id"]);
    assert_eq!(all_pages("/v1/workflows?", "name").await, "instant order");
    app.get("/v1/threads?status=paused").await.expect_problem(400, "invalid_query");
}

#[tokio::test]
async fn a_new_run_can_cancel_the_last_or_stand_as_the_reply_to_its_question() {
    let app = App::start(Store::Sqlite, &[ORDER]).await;
    let start = async |amount: u32, if_busy: &str| {
        app.post("t/run?wait=30", json!({ "workflow": "order", "input": { "amount": amount }, "if_busy": if_busy }))
            .await
            .expect(200)
    };
    start(1, "reject").await;
    start(2, "cancel").await;
    let third = start(3, "reply").await;
    assert_eq!(
        pluck(list(&app.get("t/runs").await["items"]), "status"),
        json!(["cancelled", "rejected", "interrupted"])
    );
    assert_eq!((&third["state"]["log"], app.mock().count("/pay")), (&json!(["quote 1", "quote 2", "quote 3"]), 0));

    app.mock().on("/pay", [Reply::json(504, json!({}))]);
    let doubt = app.decide(&third, "approve").await;
    let reply = json!({ "workflow": "order", "input": { "amount": 4 }, "if_busy": "reply" });
    for _ in 1..32 {
        app.post("t/run", reply.clone()).await.expect(202);
    }
    app.post("t/run", reply).await.expect_problem(429, "thread_queue_full");
    assert_eq!(app.status("t").await["interrupts"], doubt["interrupts"], "a doubt stays open for an operator");
}

#[tokio::test]
async fn edits_are_served_at_once_but_never_to_a_run_under_way_and_never_if_faulty() {
    let child = |word: &str| {
        format!("format: 1\nname: child\nstate: {{ word: {{ default: {word} }} }}\nstart: a\nnodes: {{ a: {{}} }}")
    };
    let parent = "name: w\nstate: { got: {} }\nstart: ask\nnodes: { ask: { approval: {}, next: call }, call: { workflow: child, set: { got: '{{ result.word }}' } } }";
    let mut app = App::start(Store::Sqlite, &[parent, child("old").strip_prefix("format: 1\n").unwrap()]).await;
    let (early, removed) = (app.run("early", "w", json!({})).await, app.run("removed", "w", json!({})).await);

    let link = app.setup.project.path().join("workflows/gone.yaml");
    std::os::unix::fs::symlink("nowhere", &link).unwrap();
    app.setup.project.write("workflows/1.yaml", child("new"));
    app.server.process.line_with("gone.yaml").await;
    std::fs::remove_file(link).unwrap();
    app.server.process.line_with("reloaded the workflows").await;
    app.setup.project.write("workflows/1.yaml", child("broken").replace("start: a", "start: b"));
    assert!(app.server.process.line_with("1.yaml:4:8").await.contains("the last good ones keep serving"));

    let late = app.run("late", "w", json!({})).await;
    assert_ne!(late["version"], early["version"]);
    assert_eq!(app.decide(&late, "approve").await["state"]["got"], "new");
    assert_eq!(app.decide(&early, "approve").await["state"]["got"], "old");

    std::fs::remove_dir_all(app.setup.project.path().join("workflows")).unwrap();
    app.setup.project.write("workflows/other.yaml", format!("format: 1\n{INSTANT}"));
    app.crash_and_restart().await;
    assert_eq!(app.decide(&removed, "approve").await["state"]["got"], "old");
}

#[tokio::test]
async fn a_threads_storage_grows_in_step_with_its_messages() {
    let workflow = "name: w\nstate: { messages: { reducer: messages, input: required } }\nstart: a\nnodes: { a: { set: { messages: [ok] } } }";
    let app = App::start(Store::Sqlite, &[workflow]).await;
    let mut database = <sqlx::SqliteConnection as sqlx::Connection>::connect(&app.setup.database_url).await.unwrap();
    let mut sizes = Vec::new();
    for _ in 0..2 {
        for _ in 0..100 {
            app.post("t/run?fields=", json!({ "workflow": "w", "input": { "messages": ["x".repeat(1000)] } }))
                .await
                .expect(202);
        }
        sizes.push(
            sqlx::query_scalar::<_, i64>("select page_count * page_size from pragma_page_count, pragma_page_size")
                .fetch_one(&mut database)
                .await
                .unwrap(),
        );
    }
    assert!(sizes[1] <= 2 * sizes[0], "{sizes:?}");
}

const DIARY: &str = r#"
name: diary
state:
  day: { input: required }
  attachment: { input: required }
  days: { reducer: add, keep: true }
  weekdays: { reducer: union, keep: true }
  latest: { reducer: merge, keep: true }
  messages: { reducer: messages, window: { keep: 2 } }
start: note
nodes:
  note:
    set:
      days: 1
      weekdays: ["{{ state.day % 7 }}"]
      latest: "{{ {'d' ~ state.day % 2: state.day} }}"
      messages: [{ id: "m{{ state.day // 2 }}", role: user, content: "day {{ state.day }}" }]
"#;

async fn a_long_thread_is_loaded_without_its_history_and_loses_nothing(store: Store) {
    let mut app = App::start(store, &[DIARY]).await;
    let write = async |app: &App, day: u64| {
        let input = json!({ "day": day, "attachment": "x".repeat(50_000) });
        app.with("idempotency-key", &day.to_string()).run("t", "diary", input).await
    };
    let mut runs = Vec::new();
    for day in 0..101 {
        runs.push(write(&app, day).await);
    }
    let is_recent = format!("select 'yes' from snapshots where seq > {}", runs[80]["seq"]);
    app.setup.until_sql(&is_recent, &["yes"]).await;

    app.crash_and_restart().await;
    for day in [3, 70, 95] {
        let again = write(&app, day as u64).await;
        assert_eq!((&again["run_id"], &again["state"]), (&runs[day]["run_id"], &runs[day]["state"]));
        let next = app.get(&format!("t/checkpoints?limit=1&after={}", runs[day - 1]["seq"])).await.expect(200);
        assert_eq!(next["items"][0]["run_id"], runs[day]["run_id"]);
    }

    // A fold that came this way would fail.
    app.setup.sql(&format!("update journal set format = 999 where last_seq = {}", runs[70]["seq"])).await;
    app.crash_and_restart().await;
    let state = &write(&app, 101).await["state"];
    assert_eq!((&state["days"], &state["weekdays"]), (&json!(102), &json!([0, 1, 2, 3, 4, 5, 6])));
    assert_eq!(state["latest"].to_string(), r#"{"d0":100,"d1":101}"#);
    assert_eq!(pluck(list(&state["messages"]), "content"), json!(["day 99", "day 101"]));

    app.delete("t").await.expect(204);
    app.setup.until_sql("select 'left' from snapshots union select 'left' from journal", &[]).await;
}

/// One key of the items, for each page.
async fn pages(app: &App, path: &str, key: &str) -> Value {
    let (mut pages, mut after) = (Vec::new(), "0".to_owned());
    loop {
        let page = app.get(&format!("{path}&after={after}")).await.expect(200);
        pages.push(pluck(list(&page["items"]), key));
        let Some(next) = page["next"].as_str() else { return pages.into() };
        after = next.into();
    }
}

#[tokio::test]
async fn a_page_of_checkpoints_ends_before_its_fields_grow_too_large() {
    let workflow = r#"
name: w
state: { text: {}, more: {}, small: { default: 1 } }
start: a
nodes:
  a: { set: { text: "{{ 'x' * 6000000 }}" }, next: b }
  b: { next: c }
  c: { set: { more: "{{ 'x' * 11000000 }}" } }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    app.post("t/run?wait=30&fields=small", json!({ "workflow": "w" })).await.expect(200);
    assert_eq!(pages(&app, "t/checkpoints?limit=9", "step").await, json!([[0, 1, 2], [3]]));
    assert_eq!(pages(&app, "t/checkpoints?fields=small,more", "step").await, json!([[0, 1, 2, 3]]));
}

#[tokio::test]
async fn a_page_of_runs_waits_for_those_that_are_retried_or_overtaken() {
    let app = App::start(Store::Sqlite, &[ORDER]).await;
    let amount = json!({ "amount": 1 });
    app.mock().on("/look", [Reply::json(400, json!({}))]);
    assert_eq!(app.run("t", "order", amount.clone()).await["status"], "failed");
    app.mock().on("/look", [Reply::ok()]);
    let paused = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!(pages(&app, "t/runs?status=failed", "status").await, json!([[]]));
    for _ in 0..3 {
        let queued = app.post("t/run", json!({ "workflow": "order", "input": amount, "if_busy": "enqueue" })).await;
        app.post(&format!("t/cancel?run_id={}", queued.expect(202)["run_id"].as_str().unwrap()), json!({}))
            .await
            .expect(200);
    }
    app.decide(&paused, "approve").await;
    app.run("t", "order", amount).await;
    assert_eq!(
        pages(&app, "t/runs?limit=2", "status").await,
        json!([["completed", "cancelled"], ["cancelled", "cancelled"], ["interrupted"]])
    );
    assert_eq!(pages(&app, "t/runs?limit=1&status=completed", "status").await, json!([["completed"]]));
}

async fn costs_are_paged_with_the_total_of_all_pages(store: Store) {
    let workflow = "name: w\nstart: a\nnodes: { a: { for_each: [1, 2, 3], agent: { model: m, prompt: hi } } }";
    let app = App::start(store, &[workflow]).await;
    app.mock().model([Reply::says("hi")]);
    app.run("t", "w", json!({})).await;
    let second = app.run("t", "w", json!({})).await;
    let path = format!("t/costs?limit=2&run_id={}", second["run_id"].as_str().unwrap());
    assert_eq!(pages(&app, &path, "node").await, json!([["a", "a"], ["a"]]));
    assert_eq!(pages(&app, "t/costs?limit=3", "node").await, json!([["a", "a", "a"], ["a", "a", "a"]]));
    assert_eq!(app.get(&format!("{path}&after={}", u64::MAX)).await["total"], second["cost"]);
}
