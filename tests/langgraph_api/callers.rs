//! Nobody does or sees more here than under `/v1`.

use super::*;

#[tokio::test]
async fn each_route_takes_the_rights_of_its_match_under_v1() {
    let app = start(Store::Sqlite, &[]).await;
    let desk = app.with_key("desk-key");
    let (get, post) = (|| Method::GET, || Method::POST);
    let callers = [
        desk.for_user("alice").await,
        desk.for_user("bob").await,
        desk.clone(),
        app.with_key("dana-key"),
        app.with_key("root-key"),
        app.with_key("rival-key"),
        app.with_key("a-key-for-something-else"),
    ];
    let editing = deciding(json!([{ "type": "edit", "edited_action": { "name": "mail", "args": {} } }]));
    let ending = json!({ "assistant_id": "chat", "command": { "goto": "__end__" } });
    let next_turn = with(saying("hello"), json!({ "if_not_exists": "reject" }));
    // What Alice has said on the thread, the request, and the answers to: she, another user, a client key, an
    // operator, an admin, another tenant's admin, and a stranger.
    let read = [200, 404, 200, 200, 200, 404, 401];
    let table = [
        ("pay", get(), "T", json!({}), read),
        ("pay", get(), "T/state", json!({}), read),
        ("pay", get(), "T/state/2-R", json!({}), read),
        ("pay", post(), "T/state/checkpoint", json!({}), read),
        ("pay", post(), "T/history", json!({}), read),
        ("pay", get(), "T/runs", json!({}), read),
        ("pay", get(), "T/runs/R", json!({}), read),
        ("pay", get(), "T/runs/R/join", json!({}), read),
        ("pay", get(), "T/runs/R/stream", json!({}), read),
        ("pay", post(), "T/runs/R/cancel", json!({}), [202, 404, 202, 202, 202, 404, 401]),
        ("pay", post(), "T/runs/wait", approving(), [403, 404, 403, 200, 200, 404, 401]),
        ("pay", post(), "T/runs/stream", approving(), [403, 404, 403, 200, 200, 404, 401]),
        ("pay", post(), "T/runs", ending, [403, 404, 403, 200, 200, 404, 401]),
        ("mail", post(), "T/runs/wait", approving(), read),
        ("mail", post(), "T/runs/wait", editing, [403, 404, 200, 200, 200, 404, 401]),
        // A key must name the user of a thread that the user began.
        ("hello", post(), "T/runs/stream", next_turn, [200, 404, 409, 403, 409, 404, 401]),
        ("fail", post(), "T/runs/wait", json!({ "assistant_id": "chat" }), [200, 404, 200, 403, 200, 422, 401]),
        ("hello", Method::PATCH, "T", json!({ "metadata": { "a": 1 } }), [200, 404, 200, 403, 200, 404, 401]),
        ("hello", Method::DELETE, "T", json!({}), [403, 404, 403, 403, 204, 404, 401]),
        ("hello", post(), "/threads", json!({}), [200, 200, 200, 403, 200, 200, 401]),
        ("hello", post(), "/runs/wait", saying("hello"), [200, 200, 200, 403, 200, 200, 401]),
        ("hello", get(), "/assistants/chat/schemas", json!({}), [200, 200, 200, 200, 200, 200, 401]),
        ("hello", get(), "/assistants/chat/graph", json!({}), [403, 403, 200, 200, 200, 200, 401]),
    ];
    for (row, (said, method, path, body, expected)) in table.into_iter().enumerate() {
        let mut codes = Vec::new();
        for (column, caller) in callers.iter().enumerate() {
            let thread = format!("t{row}-{column}");
            let began = Adapter(callers[0].clone()).wait(&thread, saying(said)).await;
            let run = began.headers["content-location"].to_str().unwrap().rsplit('/').next().unwrap();
            let path = path.replace('T', &format!("/threads/{thread}")).replace('R', run);
            codes.push(Adapter(caller.clone()).send(method.clone(), &path, &body).await.code);
        }
        assert_eq!(codes, expected, "{method} {path} {body}");
    }
    for outsider in [&callers[1], &callers[5]] {
        let outsider = Adapter(outsider.clone());
        assert_eq!(outsider.post("/threads/search", json!({ "ids": ["t0-0"] })).await.expect(200), json!([]));
        assert_eq!(
            list(&outsider.post("/threads/search", json!({ "limit": 100 })).await.expect(200)).len(),
            2,
            "the two that it made"
        );
    }
    let bob = Adapter(callers[1].clone());
    bob.post("/threads", json!({ "thread_id": "t0-0", "if_exists": "do_nothing" })).await.expect(404);
    bob.wait("t0-0", saying("hello")).await.expect(404);
    Adapter(bob.0.with("heddle-user-id", "alice")).post("/threads/search", json!({})).await.expect(403);
    assert!(!app.server.process.output().contains("a-key-for-something-else"));
}

/// All that each way of reading a thread gives, as text.
async fn everything(caller: &Adapter, thread: &str) -> String {
    let runs = caller.get(&format!("/threads/{thread}/runs")).await.expect(200);
    let mut seen = vec![caller.post("/threads/search", json!({})).await.expect(200)];
    seen.push(caller.post(&format!("/threads/{thread}/history"), json!({ "limit": 100 })).await.expect(200));
    let mut paths = vec![String::new(), "/state".into()];
    for run in list(&runs).iter().map(|run| run["run_id"].as_str().unwrap()) {
        paths.extend(["", "/join", "/stream?stream_subgraphs=1"].map(|way| format!("/runs/{run}{way}")));
    }
    for path in paths {
        seen.push(caller.get(&format!("/threads/{thread}{path}")).await.expect(200));
    }
    json!([runs, seen]).to_string()
}

#[tokio::test]
async fn an_end_user_sees_only_outputs() {
    let desk_flow = r#"
name: desk
state:
  messages: { reducer: messages, input: required, output: true }
  notes: {}
start: think
nodes:
  think: { agent: { model: m, prompt: x }, set: { notes: "{{ result.text }}" }, next: child }
  child: { workflow: inner, next: reply }
  reply:
    output: true
    agent: { model: m, messages: "{{ state.messages }}", tools: [look, pay] }
    set: { messages: "{{ result.messages }}" }
"#;
    let inner = "name: inner\nstate: { messages: { output: true } }\nstart: reply\n\
        nodes: { reply: { agent: { model: m, prompt: x, output: true }, set: { messages: '{{ result.text }}' } } }";
    let app = start(Store::Sqlite, &[desk_flow, inner]).await;
    let calls = Reply::calls(&[("look", r#"{"q":"private-args"}"#), ("pay", r#"{"amount":1,"why":"private-reason"}"#)]);
    let failure = Reply::json(400, json!({ "error": { "message": "private-cause" } }));
    app.mock().model([
        Reply::says("private-thought"),
        Reply::says("private-child"),
        calls,
        Reply::says("All done"),
        failure,
    ]);
    app.mock().on("/look", [Reply::json(200, json!("private-result"))]);
    let backend = Adapter(app.with_key("desk-key").with("heddle-user-id", "alice"));
    let token_request = json!({ "user_id": "alice", "workflows": ["chat", "desk"] });
    let alice = Adapter(app.with_key("desk-key").with_token(token_request).await);
    let root = Adapter::with_key(&app, "root-key");
    backend.post("/threads", json!({ "thread_id": "t", "metadata": { "tier": "private-label" } })).await.expect(200);
    let options = json!({
        "assistant_id": "desk", "stream_mode": ["values", "updates", "messages-tuple"], "stream_subgraphs": true,
        "if_not_exists": "reject",
    });

    let mut seen =
        alice.post("/threads/t/runs/stream", with(saying("hello"), options.clone())).await.expect(200).to_string();
    assert_eq!(alice.state("t").await["interrupts"][0]["value"]["decisions"], json!([]));
    seen += &everything(&alice, "t").await;
    root.wait("t", with(deciding(json!([{ "type": "reject", "message": "private-comment" }])), options.clone()))
        .await
        .expect(200);
    let tagged = with(with(saying("hello"), options), json!({ "metadata": { "note": "private-metadata" } }));
    assert_mentions(&backend.wait("t", tagged).await.expect(200)["__error__"]["message"], "private-cause");
    seen += &everything(&alice, "t").await;

    assert!(seen.contains("All done") && !seen.contains("private-"), "{seen}");
    let whole = everything(&root, "t").await;
    for part in ["thought", "child", "args", "reason", "result", "label", "comment", "metadata", "cause"] {
        assert!(whole.contains(&format!("private-{part}")), "{part}");
    }
    assert_eq!(
        alice.post("/threads/search", json!({ "metadata": { "tier": "private-label" } })).await.expect(200),
        json!([])
    );
    assert_eq!(
        pluck(list(&alice.post("/assistants/search", json!({})).await.expect(200)), "name"),
        json!(["chat", "desk"])
    );
    assert!(!alice.get("/assistants/desk/schemas").await.expect(200).to_string().contains("notes"));
}

#[tokio::test]
async fn a_sensitive_argument_is_shown_only_on_the_card_of_whoever_may_decide() {
    let settings = format!("{}    sensitive: [card]\n{KEYS}", SETTINGS.replace("{ amount:", "{ card: {}, amount:"));
    let app = App::with_settings(Store::Sqlite, &settings, &[CHAT]).await;
    app.mock().model([
        Reply::calls(&[("pay", r#"{"amount":4,"card":"4111-2222"}"#)]),
        Reply::says("Paid with 4111-2222 today"),
    ]);
    let (desk, dana) = (Adapter::with_key(&app, "desk-key"), Adapter::with_key(&app, "dana-key"));
    let modes = json!({ "stream_mode": ["values", "updates", "messages-tuple"] });

    let mut seen =
        desk.post("/threads/t/runs/stream", with(saying("pay"), modes.clone())).await.expect(200).to_string();
    seen += &everything(&desk, "t").await;
    assert_eq!(dana.state("t").await["interrupts"][0]["value"]["action_requests"][0]["args"]["card"], "4111-2222");
    let masked = json!({ "name": "pay", "args": { "amount": 5, "card": "***" } });
    dana.wait("t", deciding(json!([{ "type": "edit", "edited_action": masked }]))).await.expect(422);
    seen += &dana.post("/threads/t/runs/stream", with(approving(), modes)).await.expect(200).to_string();
    seen += &everything(&desk, "t").await;

    assert!(seen.contains("Paid with *** today") && !seen.contains("4111-2222"), "{seen}");
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 4, "card": "4111-2222" }]));
}

#[tokio::test]
async fn a_chat_goes_on_after_an_operator_has_edited_a_sensitive_argument() {
    let settings = format!("{}    sensitive: [card]\n{KEYS}", SETTINGS.replace("{ amount:", "{ card: {}, amount:"));
    let app = App::with_settings(Store::Sqlite, &settings, &[CHAT]).await;
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":4,"card":"4111-2222"}"#)]), Reply::says("Done")]);
    let (desk, dana) = (Adapter::with_key(&app, "desk-key"), Adapter::with_key(&app, "dana-key"));
    desk.wait("t", saying("pay")).await.expect(200);
    let paused = json!({ "checkpoint": desk.state("t").await["checkpoint"] });
    let edited = json!({ "name": "pay", "args": { "amount": 4, "card": "5500-3333" } });
    dana.wait("t", deciding(json!([{ "type": "edit", "edited_action": edited }]))).await.expect(200);

    desk.wait("t", with(saying("thanks"), paused)).await.expect(200);
    assert_eq!(app.mock().bodies("/pay"), json!([edited["args"]]));
}
