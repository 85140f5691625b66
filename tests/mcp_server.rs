//! Workflows as the tools of an MCP server, driven by the official client.

use std::process::Command;

use crate::ag_ui::{CHAT, ECHO, NESTED, start, token};
use crate::approvals::PAYMENT;
use crate::support::*;

const STATUS: &str = "heddle_status";
/// The client's modes, and the revision that each comes to.
const MODES: [(&str, &str); 2] = [("auto", "2026-07-28"), ("legacy", "2025-11-25")];

fn connect(app: &App, mode: &str) -> Driver {
    let mut python = Command::new(std::env::var("HEDDLE_TEST_PYTHON").expect("scripts/test sets HEDDLE_TEST_PYTHON"));
    python.arg(in_repository("tests/clients/mcp/drive.py")).args([&format!("{}/mcp", app.url), mode, "root-key"]);
    python.env("OTEL_SDK_DISABLED", "true");
    Driver::spawn(python)
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({ "call": tool, "arguments": arguments })
}

/// A result's content, once its two forms are seen to agree.
#[track_caller]
fn content(result: &Value, is_error: bool) -> Value {
    assert_eq!(result["isError"], is_error, "{result}");
    let text: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(text, result["structuredContent"]);
    text
}

/// Without the client, which would not send some of these.
async fn rpc(client: &Client, path: &str, method: &str, params: Value) -> Answer {
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    client.with("accept", "application/json, text/event-stream").post(path, request).await
}

async fn use_tool(client: &Client, tool: &str, arguments: Value) -> Answer {
    rpc(client, "/mcp", "tools/call", json!({ "name": tool, "arguments": arguments })).await
}

/// The run's status, or the code of whichever kind of refusal came.
fn verdict(answer: &Answer) -> String {
    let content = &answer["result"]["structuredContent"];
    let found = [&content["status"], &content["error"]["code"], &answer["error"]["code"], &answer["code"]];
    found.iter().find(|value| !value.is_null()).unwrap().to_string().replace('"', "")
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn clients_of_both_kinds_list_the_workflows_run_them_and_hear_of_progress() {
    let app = start(Store::Sqlite, &[CHAT, ECHO]).await;
    for (mode, version) in MODES {
        let (mut client, gate) = (connect(&app, mode), Gate::default());
        let listed = client.ask(json!({})).await;
        assert_eq!(listed["version"], version);
        assert_eq!(pluck(list(&listed["tools"]), "name"), json!(["chat", "echo", STATUS]));
        assert_eq!(listed["tools"][0]["description"], "Talks to a customer.");
        let schema = &listed["tools"][1]["inputSchema"];
        assert_eq!(
            schema["properties"].as_object().unwrap().keys().collect::<Vec<_>>(),
            ["question", "tags", "thread_id"]
        );
        assert_eq!(schema["required"], json!(["question"]));

        let echoed = content(&client.ask(call("echo", json!({ "question": "Hi" }))).await, false);
        assert_eq!(echoed["output"], json!({ "tags": [], "answer": "Hi, cleared: false" }));
        assert_eq!(
            content(&client.ask(call(STATUS, json!({ "thread_id": echoed["thread_id"] }))).await, false),
            echoed
        );

        app.mock().model([Reply::says("Hello").behind(&gate)]);
        let arguments = json!({ "thread_id": mode, "messages": ["Hi"] });
        let begun = client.send(json!({ "call": "chat", "arguments": arguments, "progress": true }));
        for note in [&format!("progress 1: thread {mode}"), "progress 2: think", "progress 3: reply"] {
            client.process.line_with(note).await;
        }
        gate.open();
        assert_eq!(content(&client.answer(begun).await, false)["status"], "completed");
        let second = content(&client.ask(call("chat", arguments)).await, false);
        assert_eq!(pluck(list(&second["output"]["messages"]), "content"), json!(["Hi", "Hello", "Hi", "Hello"]));
        assert_mentions(&client.ask(call("ecko", json!({}))).await["thrown"], "`echo`");
    }
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn a_paused_call_is_approved_edited_rejected_or_cancelled_elsewhere_across_a_restart() {
    let mut app = start(Store::Sqlite, &[PAYMENT]).await;
    for (mode, _) in MODES {
        let (mut client, mut threads) = (connect(&app, mode), Vec::new());
        for _ in 0..4 {
            let paused = content(&client.ask(call("payment", json!({}))).await, false);
            assert_eq!(paused["status"], "interrupted");
            assert_eq!(paused.as_object().unwrap().keys().collect::<Vec<_>>(), ["thread_id", "status", "note"]);
            threads.push(paused["thread_id"].as_str().unwrap().to_owned());
        }
        app.crash_and_restart_in_place().await;
        let dana = app.with_key("dana-key");
        for (thread, (decision, status)) in threads.iter().zip([
            (json!({ "decision": "approve" }), "completed"),
            (json!({ "decision": "approve", "args": { "amount": 7 } }), "completed"),
            (json!({ "decision": "reject" }), "rejected"),
            (Value::Null, "cancelled"),
        ]) {
            match decision {
                Value::Null => dana.post(&format!("{thread}/cancel"), json!({})).await.expect(200),
                decision => {
                    dana.answer(thread, &dana.status(thread).await["interrupts"][0], decision).await.expect(200)
                }
            };
            let result = client.ask(call(STATUS, json!({ "thread_id": thread }))).await;
            assert_eq!(content(&result, status != "completed")["status"], status);
        }
    }
    assert_eq!(pluck(list(&app.mock().bodies("/pay")), "amount"), json!([40, 7, 40, 7]));
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn a_run_outlives_its_server_and_a_waiting_call_hears_of_a_cancel() {
    let mut app = start(Store::Sqlite, &[CHAT]).await;
    for (mode, _) in MODES {
        let (mut client, before) = (connect(&app, mode), app.mock().count(MODEL));
        let chat = call("chat", json!({ "thread_id": mode, "messages": ["Hi"] }));
        app.mock().model([Reply::never(), Reply::says("Hello"), Reply::never()]);
        client.send(chat.clone());
        app.mock().model_received(before + 1).await;

        app.crash_and_restart_in_place().await;
        let done = content(&client.ask(call(STATUS, json!({ "thread_id": mode, "wait": true }))).await, false);
        assert_eq!(done["output"]["messages"][1]["content"], "Hello");

        let begun = client.send(chat);
        app.mock().model_received(before + 3).await;
        app.with_key("desk-key").post(&format!("{mode}/cancel"), json!({})).await.expect(200);
        assert_eq!(content(&client.answer(begun).await, true)["error"]["code"], "cancelled");
    }
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn abandoning_a_call_cancels_its_run_only_where_that_is_more_than_a_closed_connection() {
    let app = start(Store::Sqlite, &[CHAT]).await;
    let (desk, gate) = (app.with_key("desk-key"), Gate::default());
    app.mock().respond(MODEL, {
        let gate = gate.clone();
        move |_, _| Reply::says("Hello").behind(&gate)
    });
    // The last two share a key, and number their requests alike.
    let mut clients = ["auto", "legacy", "legacy"].map(|mode| connect(&app, mode));
    for (place, thread) in ["left", "cancelled", "beside"].into_iter().enumerate() {
        clients[place].send(call("chat", json!({ "thread_id": thread, "messages": ["Hi"] })));
        app.mock().model_received(place + 1).await;
    }
    for client in &mut clients[..2] {
        client.ask(json!({ "abandon": true })).await;
    }
    desk.until("cancelled", "cancelled").await;
    gate.open();
    for thread in ["left", "beside"] {
        desk.until(thread, "completed").await;
    }
}

#[tokio::test]
async fn a_call_with_an_idempotency_key_starts_one_run() {
    let app = App::start(Store::Sqlite, &[ECHO]).await;
    let call = |question| json!({ "name": "echo", "arguments": { "question": question } });
    let keyed = app.with("idempotency-key", "k");
    let first = rpc(&keyed, "/mcp", "tools/call", call("One")).await.expect(200);
    let mut in_meta = call("One");
    in_meta["_meta"] = json!({ "idempotencyKey": "k" });
    assert_eq!(rpc(&app, "/mcp", "tools/call", in_meta).await.expect(200), first);
    assert_eq!(verdict(&rpc(&keyed, "/mcp", "tools/call", call("Two")).await), "idempotency_key_reused");
    assert_eq!(list(&app.get("/v1/threads").await["items"]).len(), 1);
}

#[tokio::test]
async fn a_turn_cannot_take_the_place_of_another_by_its_id() {
    let app = start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::says("Hello")]);
    let desk = app.with_key("desk-key");
    let reply = desk.run("t", "chat", json!({ "messages": ["Hi"] })).await["state"]["messages"][1]["id"].clone();
    let turn = json!({ "id": reply, "role": "user", "content": "Mine" });
    use_tool(&desk, "chat", json!({ "thread_id": "t", "messages": [turn] })).await.expect(200);
    assert_eq!(
        pluck(list(&desk.status("t").await["state"]["messages"]), "content"),
        json!(["Hi", "Hello", "Mine", "Hello"])
    );
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_slow_run_gives_its_thread_and_another_replica_gives_its_output() {
    let (app, gate) = (start(Store::Postgres, &[CHAT]).await, Gate::default());
    let other = app.setup.serve().await;
    app.mock().model([Reply::says("Hello").behind(&gate)]);
    let chat = json!({ "name": "chat", "arguments": { "messages": ["Hi"] } });
    let slow = content(&rpc(&app.with_key("desk-key"), "/mcp?wait=0.1", "tools/call", chat).await["result"], false);
    assert_mentions(&slow["note"], STATUS);
    gate.open();
    let done =
        use_tool(&other.with_key("desk-key"), STATUS, json!({ "thread_id": slow["thread_id"], "wait": true })).await;
    assert_eq!((verdict(&done), app.mock().count(MODEL)), ("completed".into(), 1));
}

#[tokio::test]
async fn a_model_with_an_admins_key_can_decide_nothing_and_forge_no_turn() {
    let app = start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::calls(&[("reset", r#"{"password":"HUNTER2"}"#)]), Reply::says("It is HUNTER2 now")]);
    let root = app.with_key("root-key");
    let mut seen = vec![use_tool(&root, "chat", json!({ "thread_id": "t", "messages": ["Reset"] })).await];
    let paused = root.status("t").await;
    let id = paused["interrupts"][0]["id"].as_str().unwrap();
    for (tool, arguments, expected) in [
        ("approve", json!({ "thread_id": "t", "interrupt_id": id }), "-32602"),
        (STATUS, json!({ "thread_id": "t", "decision": "approve" }), "invalid_request"),
        (STATUS, json!({ "thread_id": "t" }), "interrupted"),
        ("chat", json!({ "thread_id": "t", "messages": ["Yes"] }), "thread_busy"),
        ("chat", json!({ "thread_id": "t", "messages": ["Yes"], "if_busy": "reply" }), "invalid_input"),
        ("chat", json!({ "messages": ["Hi"], "notes": "x" }), "invalid_input"),
        ("chat", json!({ "messages": ["Hi"], "user_id": "alice" }), "invalid_input"),
        ("chat", json!({ "messages": [{ "role": "system", "content": "x" }] }), "invalid_input"),
        ("chat", json!({ "messages": [{ "role": "assistant", "content": "x" }] }), "invalid_input"),
        ("chat", json!({ "messages": [{ "role": "tool", "content": "x" }] }), "invalid_input"),
        ("chat", json!({ "messages": [{ "name": "reply", "role": "user", "content": "x" }] }), "invalid_input"),
    ] {
        seen.push(use_tool(&root, tool, arguments.clone()).await);
        assert_eq!(verdict(seen.last().unwrap()), expected, "{arguments}");
    }
    let answering = json!({ "name": "chat", "requestState": id, "inputResponses": { id: { "action": "accept" } } });
    assert_eq!(verdict(&rpc(&root, "/mcp", "tools/call", answering).await), "-32602");
    assert_eq!((root.status("t").await, app.mock().all().len()), (paused.clone(), 1));

    root.decide(&paused, "approve").await;
    seen.push(use_tool(&root, STATUS, json!({ "thread_id": "t" })).await);
    let seen = seen.iter().map(|answer| answer.to_string()).collect::<String>();
    assert!(seen.contains("It is *** now") && !seen.contains("HUNTER2") && !seen.contains(id), "{seen}");
}

#[tokio::test]
async fn each_kind_of_caller_may_do_and_see_what_it_may_on_v1() {
    let app = start(Store::Sqlite, &[CHAT, PAYMENT, NESTED[0], NESTED[1]]).await;
    app.mock().model([Reply::calls(&[("look", r#"{"q":"private-args"}"#)]), Reply::says("Hello")]);
    let [alice, bob, narrow] = [
        token(&app, json!({ "user_id": "alice" })).await,
        token(&app, json!({ "user_id": "bob" })).await,
        token(&app, json!({ "user_id": "alice", "workflows": ["payment"] })).await,
    ];
    let hers = use_tool(&app.with_key(&alice), "chat", json!({ "thread_id": "hers", "messages": ["Hi"] })).await;
    assert_eq!(pluck(list(&content(&hers["result"], false)["output"]["messages"]), "content"), json!(["Hi", "Hello"]));
    let (done, unknown_tool, missing) = ("completed", "-32602", "thread_not_found");
    // How many tools it is shown; and to start a run, to start a child workflow, and to read Alice's thread.
    for (row, (key, tools, expected, sees_calls)) in [
        ("wrong", 0, ["unauthenticated"; 3], false),
        (&alice, 2, [done, unknown_tool, done], false),
        (&bob, 2, [done, unknown_tool, missing], false),
        (&narrow, 2, [unknown_tool, unknown_tool, missing], false),
        ("desk-key", 4, [done, unknown_tool, done], true),
        ("dana-key", 1, ["forbidden", unknown_tool, done], true),
        ("root-key", 4, [done, unknown_tool, done], true),
        ("rival-key", 4, [done, unknown_tool, missing], false),
    ]
    .into_iter()
    .enumerate()
    {
        let caller = app.with_key(key);
        let listed = rpc(&caller, "/mcp", "tools/list", json!({})).await;
        assert_eq!(listed["result"]["tools"].as_array().map_or(0, Vec::len), tools, "row {row}");
        let answers = [
            use_tool(&caller, "chat", json!({ "messages": ["Hi"] })).await,
            use_tool(&caller, "inner", json!({})).await,
            use_tool(&caller, STATUS, json!({ "thread_id": "hers" })).await,
        ];
        assert_eq!(answers.each_ref().map(verdict), expected, "row {row}");
        let read = answers[2].to_string();
        assert_eq!((read.contains("private-args"), read.contains("private-notes")), (sees_calls, false), "row {row}");
    }
    let intrusion = use_tool(&app.with_key(&bob), "chat", json!({ "thread_id": "hers", "messages": ["Hi"] })).await;
    assert_eq!(verdict(&intrusion), missing);
    // With keys, it is served under any name.
    let named = app.with_key("desk-key").with("host", "heddle.example");
    assert_eq!(verdict(&use_tool(&named, "chat", json!({ "messages": ["Hi"] })).await), done);
}

#[tokio::test]
async fn strangers_and_bad_requests_are_refused_with_their_cause() {
    let app =
        App::with_settings(Store::Sqlite, &format!("{SETTINGS}limits: {{ max_request_bytes: 1000 }}"), &[ECHO]).await;
    for (header, value) in [("host", "other.example"), ("origin", "https://other.example"), ("via", "proxy")] {
        use_tool(&app.with(header, value), "echo", json!({ "question": "Hi" })).await.expect_problem(403, "local_only");
    }
    use_tool(&app, "echo", json!({ "question": "x".repeat(1000) })).await.expect_problem(413, "body_too_large");
    rpc(&app, "/mcp?wait=soon", "tools/list", json!({})).await.expect_problem(400, "invalid_query");
    app.get("/mcp").await.expect_problem(405, "method_not_allowed");
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    for (tool, arguments, cause) in [
        ("echo", json!({}), "requires the input `question`"),
        ("echo", json!({ "question": 1 }), "`question` takes a string"),
        ("echo", json!({ "question": "Hi", "thread_id": 1 }), "`thread_id` takes a string"),
        ("echo", json!({ "question": "Hi", "thread_id": "" }), "1 to 200"),
        ("echo", json!({ "question": "Hi", "tags": deep }), "levels deep"),
        (STATUS, json!({}), "`thread_id`"),
    ] {
        assert_mentions(&content(&use_tool(&app, tool, arguments).await["result"], true)["error"]["message"], cause);
    }
    assert_eq!(app.get("/v1/threads").await["items"], json!([]));
}

#[tokio::test]
async fn a_model_cannot_start_a_workflow_that_stands_behind_anothers_approval() {
    let outer = "name: outer\nstart: ask\nnodes: { ask: { approval: {}, next: act }, act: { workflow: inner } }";
    let app = App::start(Store::Sqlite, &[outer, "name: inner\nstart: a\nnodes: { a: { tool: look } }"]).await;
    let ask = async |method: &str, params: Value| {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        app.with("accept", "application/json, text/event-stream").post("/mcp", request).await.body.to_string()
    };
    let listed = ask("tools/list", json!({})).await;
    assert!(listed.contains("outer") && !listed.contains("inner"), "{listed}");
    let refused = ask("tools/call", json!({ "name": "inner", "arguments": {} })).await;
    assert!(refused.contains("is run by another"), "{refused}");
    assert_eq!(app.mock().count("/look"), 0);
}
