//! Threads before their first run, their metadata, and searches.

use super::*;

on_both_stores!(
    threads_are_opened_labelled_found_and_deleted,
    retention_takes_metadata_and_unused_threads,
    no_other_user_can_take_an_opened_thread,
    a_users_metadata_is_apart_from_the_backends,
    erasing_a_user_takes_all_that_they_opened_and_labelled
);

async fn threads_are_opened_labelled_found_and_deleted(store: Store) {
    let mut app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    let on_existing = |text| with(saying(text), json!({ "if_not_exists": null }));
    root.wait("a", on_existing("hello")).await.expect_problem(404, "thread_not_found");
    for (id, metadata) in
        [("a", json!({ "team": { "x": 1, "y": "\0" } })), ("b", json!({ "graph_id": "chat" })), ("c", json!({}))]
    {
        root.post("/threads", json!({ "thread_id": id, "metadata": metadata })).await.expect(200);
    }
    root.post("/threads", json!({ "thread_id": "a" })).await.expect_problem(409, "thread_exists");
    assert_eq!(root.post("/threads/a/history", json!({})).await.expect(200), json!([]));
    assert_eq!(root.get("/threads/a/runs").await.expect(200), json!([]));
    root.wait("a", on_existing("pay")).await.expect(200);
    root.wait("d", saying("fail")).await.expect(200);
    root.send(Method::PATCH, "/threads/d", &json!({ "metadata": { "stars": 5 } })).await.expect(200);
    let crowded: Value = (0..64).map(|key| (key.to_string(), key)).collect();
    root.send(Method::PATCH, "/threads/d", &json!({ "metadata": crowded }))
        .await
        .expect_problem(422, "invalid_request");

    app.crash_and_restart().await;
    let root = Adapter::with_key(&app, "root-key");
    let again =
        root.post("/threads", json!({ "thread_id": "a", "if_exists": "do_nothing", "metadata": { "b": 1 } })).await;
    assert_eq!(again["metadata"], json!({ "team": { "x": 1, "y": "\0" }, "graph_id": "chat", "assistant_id": "chat" }));
    let searches = [
        (json!({}), json!(["d", "a", "c", "b"])),
        (json!({ "offset": 1, "limit": 2 }), json!(["a", "c"])),
        (json!({ "sort_by": "thread_id", "sort_order": "asc" }), json!(["a", "b", "c", "d"])),
        (json!({ "sort_by": "updated_at", "limit": 1 }), json!(["d"])),
        (json!({ "sort_by": "status", "limit": 2 }), json!(["a", "d"])),
        (json!({ "metadata": { "graph_id": "chat" } }), json!(["d", "a", "b"])),
        (json!({ "metadata": { "team": { "y": "\0", "x": 1 } } }), json!(["a"])),
        (json!({ "metadata": { "stars": 4 } }), json!([])),
        (json!({ "status": "idle" }), json!(["c", "b"])),
        (json!({ "status": "interrupted" }), json!(["a"])),
        (json!({ "ids": ["a", "z", "b", "c", "d"], "offset": 1, "limit": 2 }), json!(["b", "c"])),
        (json!({ "ids": ["a"], "offset": 2 }), json!([])),
        (json!({ "status": "error", "ids": ["a", "d", "z"] }), json!(["d"])),
    ];
    for (search, expected) in searches {
        assert_eq!(
            pluck(list(&root.post("/threads/search", search.clone()).await.expect(200)), "thread_id"),
            expected,
            "{search}"
        );
    }

    root.0.delete("d").await.expect(204);
    root.send(Method::DELETE, "/threads/b", &json!({})).await.expect(204);
    root.get("/threads/b/state").await.expect(404);
    root.wait("d", saying("hello")).await.expect(200);
    assert_eq!(root.get("/threads/d").await["metadata"]["stars"], Value::Null);
}

async fn retention_takes_metadata_and_unused_threads(store: Store) {
    let app = App::with_settings(store, &format!("{SETTINGS}retention: {{ threads: 2s }}"), &[CHAT]).await;
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":1}"#)]), Reply::says("Hello")]);
    let local = Adapter(app.server.clone());
    for id in ["paused", "done", "unused"] {
        local.post("/threads", json!({ "thread_id": id, "metadata": { "a": 1 } })).await.expect(200);
        if id != "unused" {
            local.wait(id, saying("hello")).await.expect(200);
        }
    }
    app.setup
        .until_sql("select name from opened_threads union all select name from thread_labels", &["paused"; 2])
        .await;
}

async fn no_other_user_can_take_an_opened_thread(store: Store) {
    let app = start(store, &[]).await;
    let desk = app.with_key("desk-key");
    let (alice, bob) = (Adapter(desk.for_user("alice").await), Adapter(desk.for_user("bob").await));
    alice.post("/threads", json!({ "thread_id": "t", "metadata": { "title": "hers" } })).await.expect(200);

    let message = json!({ "id": "1", "role": "user", "content": "hello" });
    for (path, body) in [
        ("/langgraph/threads/t/runs/wait", with(saying("hello"), json!({ "if_not_exists": "reject" }))),
        ("/langgraph/threads/t/runs/wait", saying("hello")),
        ("t/run", json!({ "workflow": "chat", "input": { "messages": ["hello"] } })),
        ("/ag-ui/chat", json!({ "threadId": "t", "runId": "r", "messages": [message] })),
    ] {
        bob.0.post(path, body).await.expect_problem(404, "thread_not_found");
    }
    let call = json!({ "name": "chat", "arguments": { "thread_id": "t", "messages": ["hello"] } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call });
    let refused = bob.0.with("accept", "application/json, text/event-stream").post("/mcp", call).await.expect(200);
    assert_eq!(refused["result"]["structuredContent"]["error"]["code"], "thread_not_found");

    alice.0.run("t", "chat", json!({ "messages": ["hello"] })).await;
    assert_eq!(alice.get("/threads/t").await["metadata"]["title"], "hers");

    // A backend may give a thread to whom it likes.
    alice.post("/threads", json!({ "thread_id": "given", "metadata": { "title": "hers" } })).await.expect(200);
    desk.run_for("bob", "given", "chat", json!({ "messages": ["hello"] })).await;
    bob.wait("given", saying("hello")).await.expect(200);
    assert_eq!(bob.get("/threads/given").await["metadata"]["title"], Value::Null);
}

async fn a_users_metadata_is_apart_from_the_backends(store: Store) {
    let app = start(store, &[]).await;
    let desk = Adapter::with_key(&app, "desk-key");
    let alice = Adapter(desk.0.for_user("alice").await);
    let mut forged: Value = (1..64).map(|key| (key.to_string(), key)).collect();
    forged["owner"] = "bob".into();
    alice.post("/threads", json!({ "thread_id": "t", "metadata": forged })).await.expect(200);

    let by_owner = json!({ "metadata": { "owner": "bob" } });
    assert_eq!(desk.post("/threads/search", by_owner.clone()).await.expect(200), json!([]));
    let labelled = desk.send(Method::PATCH, "/threads/t", &json!({ "metadata": { "tier": 1 } })).await.expect(200);
    assert_eq!(labelled["metadata"], json!({ "tier": 1 }));
    assert_eq!(alice.post("/threads/search", by_owner).await.expect(200)[0]["metadata"], forged);
}

async fn erasing_a_user_takes_all_that_they_opened_and_labelled(store: Store) {
    let app = start(store, &[]).await;
    let root = app.with_key("root-key");
    let ann = Adapter(root.for_user("ann").await);
    for id in ["unused", "taken"] {
        ann.post("/threads", json!({ "thread_id": id, "metadata": { "title": "Mine" } })).await.expect(200);
    }
    root.run("taken", "chat", json!({ "messages": ["hello"] })).await;
    assert_eq!(root.delete("/v1/users/ann").await.expect(200)["threads"], 1);
    assert_eq!(
        app.setup.sql("select name from opened_threads union all select name from thread_labels").await,
        [""; 0]
    );
    root.status("taken").await;
}

#[tokio::test]
async fn a_backend_names_its_user_in_a_header() {
    let app = start(Store::Sqlite, &[]).await;
    let desk = Adapter::with_key(&app, "desk-key");
    let (for_alice, body) =
        (Adapter(desk.0.with("heddle-user-id", "alice")), with(saying("hello"), json!({ "if_not_exists": null })));
    for_alice.post("/threads", json!({ "thread_id": "t" })).await.expect(200);
    assert_mentions(&desk.wait("t", body.clone()).await.expect_problem(409, "thread_mismatch")["message"], "`alice`");
    for_alice.wait("t", body).await.expect(200);
    desk.wait("other", saying("hello")).await.expect(200);
    assert_eq!(desk.0.status("t").await["user_id"], "alice");
    assert_eq!(pluck(list(&for_alice.post("/threads/search", json!({})).await.expect(200)), "thread_id"), json!(["t"]));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn metadata_and_unused_threads_move_to_postgres() {
    let mut app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    for id in ["used", "unused"] {
        root.post("/threads", json!({ "thread_id": id, "metadata": { "title": id } })).await.expect(200);
    }
    root.wait("used", saying("hello")).await.expect(200);
    let before = root.post("/threads/search", json!({})).await.expect(200);
    assert_eq!(list(&before).len(), 2);

    app.server.process.kill();
    let postgres = new_postgres_database("HEDDLE_TEST_POSTGRES").await;
    let mut moving = Process::spawn(heddle(&["move-data", "--from", &app.setup.database_url, "--to", &postgres]));
    assert!(moving.exit().await.success());
    app.setup.database_url = postgres;
    app.server = app.setup.serve().await;
    assert_eq!(Adapter::with_key(&app, "root-key").post("/threads/search", json!({})).await.expect(200), before);
}
