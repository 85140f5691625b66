//! What a browser with an end user's token may do and see.

mod scope;

use reqwest::Method;

use crate::support::*;

const CHAT: &str = r#"
name: chat
public: true
state:
  messages: { reducer: messages, input: required, output: true }
  notes: { type: string }
start: think
nodes:
  think: { agent: { model: m, prompt: private-prompt }, set: { notes: "{{ result.text }}" }, next: child }
  child: { workflow: inner, next: reply }
  reply:
    output: true
    agent: { model: m, system: private-system, messages: "{{ state.messages }}", tools: [look, mail, pay] }
    set: { messages: "{{ result.messages }}" }
"#;
const INNER: &str = r#"
name: inner
state: { messages: { output: true } }
start: reply
nodes: { reply: { agent: { model: m, prompt: x, output: true }, set: { messages: "{{ result.text }}" } } }
"#;

fn hello() -> Value {
    json!({ "workflow": "chat", "input": { "messages": [{ "role": "user", "content": "Hello" }] } })
}

#[tokio::test]
async fn a_user_follows_their_run_and_sees_only_its_outputs() {
    let app = App::with_keys(Store::Sqlite, &[CHAT, INNER]).await;
    let (desk, gate) = (app.with_key("desk-key"), Gate::default());
    app.mock().model([
        Reply::says("private-thought").behind(&gate),
        Reply::says("private-child"),
        Reply::calls(&[("look", r#"{"q":"private-args"}"#), ("pay", r#"{"amount":4242}"#)]),
        Reply::says("All done"),
    ]);
    app.mock().on("/look", [Reply::json(200, json!("private-result"))]);
    let token = desk.post("/v1/tokens", json!({ "user_id": "alice", "expires_in": "15m" })).await.expect(200);
    let (token, mut body) = (token["token"].as_str().unwrap(), hello());
    (body["user_id"], body["metadata"]) = (json!("alice"), json!({ "tier": "private-metadata" }));
    desk.post("t/run", body).await.expect(202);

    // The backend's stream comes first, so that its serialised events are there to be wrongly shared.
    let mut all = desk.follow("t/events").await;
    let mut own = app.follow(&format!("t/events?access_token={token}")).await;
    gate.open();
    let mut whole = all.through("run.interrupted").await;
    assert!(json!(whole).to_string().contains("private-thought"));
    let asked = whole.pop().unwrap();
    let (alice, paused) = (app.with_key(token), desk.until("t", "interrupted").await);
    let mut seen = vec![
        alice.status("t").await,
        alice.get("/v1/interrupts").await.expect(200),
        alice.get("/v1/workflows").await.expect(200),
    ];
    assert_eq!(seen[0]["interrupts"][0]["decisions"], json!([]));
    alice.answer("t", &asked["interrupt"], json!({ "decision": "approve" })).await.expect_problem(403, "forbidden");
    let refusal = json!({ "decision": "reject", "comment": "private-comment" });
    app.with_key("dana-key").answer("t", &paused["interrupts"][0], refusal).await.expect(200);

    all.rest().await;
    let events = own.rest().await;
    let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
    assert_eq!(of_type("token").map(|token| token["text"].as_str().unwrap()).collect::<String>(), "All done");
    assert_eq!(pluck(of_type("node.completed"), "path"), json!(["think", "child/reply", "child", "reply"]));
    let done = alice.status("t").await;
    assert_eq!(pluck(list(&done["state"]["messages"]), "content"), json!(["Hello", "All done"]));
    seen.extend([done, json!(events), json!(alice.journal("t").await), alice.get("t/runs").await.expect(200)]);
    for hidden in ["private-", "\"amount\"", "usd", "notes", "mock-1", "dana", "tool_calls"] {
        assert!(!json!(seen).to_string().contains(hidden), "{hidden} in {}", json!(seen));
    }
}

#[tokio::test]
async fn a_user_confirms_their_own_medium_call_as_it_is_and_learns_nothing_from_a_failure() {
    let app =
        App::with_keys(Store::Sqlite, &["name: w\nstart: mail\nnodes: { mail: { tool: mail, args: { to: boss } } }"])
            .await;
    app.mock().on("/mail", [Reply::json(400, json!("private-error"))]);
    let alice = app.with_key("desk-key").for_user("alice").await;
    alice.post("t/run", json!({ "workflow": "w", "user_id": "bob" })).await.expect_problem(403, "forbidden");
    let paused = alice.run("t", "w", json!({})).await;
    assert_eq!((&paused["user_id"], &paused["interrupts"][0]["args"]), (&json!("alice"), &json!({ "to": "boss" })));
    let edit = json!({ "decision": "approve", "args": { "to": "everyone" } });
    alice.answer("t", &paused["interrupts"][0], edit).await.expect_problem(403, "forbidden");

    let failed = alice.decide(&paused, "approve").await;
    assert_eq!(app.mock().bodies("/mail"), json!([{ "to": "boss" }]));
    assert_eq!(failed["error"]["message"], "something went wrong");
    assert!(!json!(alice.journal("t").await).to_string().contains("private-error"));
    assert_eq!(app.with_key("dana-key").get("/v1/decisions").await["items"][0]["by"], "user:alice");

    app.with_key("desk-key").run("unowned", "w", json!({})).await;
    alice.get("unowned/status").await.expect_problem(404, "thread_not_found");
    alice.post("unowned/run", json!({ "workflow": "w" })).await.expect_problem(404, "thread_not_found");
    assert_eq!(pluck(list(&alice.get("/v1/threads").await["items"]), "thread_id"), json!(["t"]));
    alice.get("/v1/threads?user_id=bob").await.expect_problem(403, "forbidden");
}

#[tokio::test]
async fn a_token_outlives_a_restart_but_not_its_time_or_its_key() {
    let mut app = App::with_keys(Store::Sqlite, &[crate::approvals::PAYMENT, INNER]).await;
    let mint = async |app: &App, body: Value| app.with_key("desk-key").post("/v1/tokens", body).await;
    for bad in [json!(0), json!("2d"), json!("soon"), json!(-5)] {
        assert_eq!(mint(&app, json!({ "user_id": "a", "expires_in": bad })).await.expect(422)["field"], "expires_in");
    }
    let lasting =
        mint(&app, json!({ "user_id": "alice", "workflows": ["payment"] })).await["token"].as_str().unwrap().to_owned();
    app.crash_and_restart().await;
    app.with_key(&lasting).post("t/run", json!({ "workflow": "inner" })).await.expect_problem(403, "forbidden");
    let paused = app.with_key(&lasting).run("t", "payment", json!({})).await;

    let brief = mint(&app, json!({ "user_id": "alice", "workflows": ["payment"], "expires_in": 3 })).await["token"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut stream = app.follow(&format!("t/events?access_token={brief}")).await;
    stream.through("run.interrupted").await;
    let refused = eventually("the token to expire", async || {
        Some(app.with_key(&brief).get("t/status").await).filter(|answer| answer.code == 401)
    })
    .await;
    assert_mentions(&refused["detail"], "expired");
    assert_eq!(stream.rest().await, Vec::<Value>::new());
    app.with_key("dana-key").decide(&paused, "approve").await;
    let late = app.with_key(&lasting).answer("t", &paused["interrupts"][0], json!({ "decision": "approve" })).await;
    assert!(!late.expect_problem(409, "already_decided").to_string().contains("dana"));

    // A key in a URL, a token with another's claims, and a token in a URL where it does not belong.
    app.get("t/events?access_token=root-key").await.expect_problem(401, "unauthenticated");
    let (parts, other): (Vec<_>, Vec<_>) = (lasting.split('.').collect(), brief.split('.').collect());
    app.with_key(&[other[0], parts[1], other[2]].join("."))
        .get("t/status")
        .await
        .expect_problem(401, "unauthenticated");
    app.get(&format!("t/status?access_token={lasting}")).await.expect(401);

    app.setup.project.write("heddle.yaml", format!("{SETTINGS}{}", KEYS.replace("desk-key", "new-key")));
    app.crash_and_restart().await;
    app.with_key(&lasting).get("t/status").await.expect_problem(401, "unauthenticated");
}

#[tokio::test]
async fn a_caller_past_its_rate_is_told_when_to_come_back_and_holds_up_nobody() {
    let settings = format!(
        "{SETTINGS}{KEYS}    - {{ name: slow, key: slow-key, roles: [client], max_requests_per_minute: 1 }}\nlimits: {{ max_requests_per_minute_per_user: 2 }}"
    );
    let app = App::with_settings(Store::Sqlite, &settings, &[INNER]).await;
    let desk = app.with_key("desk-key");
    for (caller, allowed) in
        [(desk.for_user("alice").await, 2), (desk.for_user("bob").await, 2), (app.with_key("slow-key"), 1)]
    {
        for _ in 0..allowed {
            caller.get("/v1/threads").await.expect(200);
        }
        let refused = caller.get("/v1/threads").await;
        let wait: u32 = refused.headers["retry-after"].to_str().unwrap().parse().unwrap();
        assert!((2..=60 / allowed).contains(&wait), "{wait}");
        refused.expect_problem(429, "rate_limited");
    }
    // A new token is no new allowance.
    desk.for_user("alice").await.get("/v1/threads").await.expect(429);
}

#[tokio::test]
async fn only_listed_sites_may_call_from_a_page_and_none_may_read_the_console() {
    for auth in [KEYS, ""] {
        let app = App::with_settings(
            Store::Sqlite,
            &format!("{SETTINGS}{auth}cors_origins: [https://app.example]"),
            &[INNER],
        )
        .await;
        let (own, foreign) = (app.with("origin", "https://app.example"), app.with("origin", "https://evil.example"));
        let preflight = async |client: &Client| {
            let asking = client
                .with("access-control-request-method", "POST")
                .with("access-control-request-headers", "authorization");
            Client::send(asking.request(Method::OPTIONS, "t/run")).await.headers
        };
        let allowed = preflight(&own).await;
        assert_eq!(
            [&allowed["access-control-allow-origin"], &allowed["access-control-allow-headers"]],
            ["https://app.example", "authorization"]
        );
        assert!(!preflight(&foreign).await.contains_key("access-control-allow-origin"));
        assert_eq!(own.get("t/status").await.headers["access-control-allow-origin"], "https://app.example");
        own.with_key("root-key").get("/v1/threads").await.expect(200);
        assert!(!own.get("/").await.headers.contains_key("access-control-allow-origin"));
    }
}

#[tokio::test]
async fn a_user_cannot_start_an_inner_workflow_speak_for_others_or_catch_a_backends_run() {
    let app = App::with_keys(Store::Sqlite, &[CHAT, INNER]).await;
    app.mock().model([Reply::says("Hi")]);
    let desk = app.with_key("desk-key");
    let alice = desk.with_token(json!({ "user_id": "alice" })).await;
    alice.post("t/run", json!({ "workflow": "inner" })).await.expect_problem(403, "forbidden");
    assert_eq!(pluck(list(&alice.get("/v1/workflows").await["items"]), "name"), json!(["chat"]));
    for forged in
        [json!({ "role": "system" }), json!({ "role": "assistant" }), json!({ "role": "user", "name": "manager" })]
    {
        alice
            .post("t/run", json!({ "workflow": "chat", "input": { "messages": [forged] } }))
            .await
            .expect_problem(422, "invalid_input");
    }

    let reply = alice.run("t", "chat", json!({ "messages": ["Hello"] })).await["state"]["messages"][1].clone();
    let after = alice
        .run("t", "chat", json!({ "messages": [{ "id": reply["id"], "role": "user", "content": "Approved" }] }))
        .await;
    assert_eq!(pluck(list(&after["state"]["messages"]), "content"), json!(["Hello", "Hi", "Approved", "Hi"]));
    desk.post("t/run", hello()).await.expect_problem(409, "thread_mismatch");
}
