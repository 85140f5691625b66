//! Streams on the wire: their order, their ids, queued runs, failures and replicas.

use super::*;

on_both_stores!(a_stream_goes_on_from_any_of_its_ids, a_queued_run_streams_the_state_that_the_one_before_left);

struct Stream(Events);

impl Stream {
    async fn open(request: reqwest::RequestBuilder) -> Self {
        Self(Events::open(request).await)
    }

    async fn run(client: &Adapter, body: Value) -> Self {
        let modes = json!({ "stream_mode": ["values", "updates", "messages-tuple", "debug"] });
        Self::open(client.request(Method::POST, "/threads/t/runs/stream").json(&with(modes, body))).await
    }

    async fn rejoin(client: &Adapter, location: &str, id: &str) -> Self {
        Self::open(client.request(Method::GET, location).header("last-event-id", id)).await
    }

    fn location(&self) -> String {
        self.0.response.headers()["location"].to_str().unwrap().into()
    }

    async fn next(&mut self) -> Option<Frame> {
        self.0.frame().await
    }

    async fn first(&mut self, event: &str) -> Frame {
        loop {
            if let Some(frame) = Some(self.next().await.unwrap()).filter(|frame| frame.event == event) {
                return frame;
            }
        }
    }

    async fn rest(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        while let Some(frame) = self.next().await {
            frames.push(frame);
        }
        frames
    }
}

async fn a_stream_goes_on_from_any_of_its_ids(store: Store) {
    let count = r#"
name: count
state: { n: { reducer: add, default: 0 } }
start: a
nodes: { a: { set: { n: 1 }, next: b }, b: { workflow: inner, next: c }, c: { set: { n: 1 }, next: d }, d: { approval: {} } }
"#;
    let app = start(store, &[count, "name: inner\nstart: x\nnodes: { x: {} }"]).await;
    let root = Adapter::with_key(&app, "root-key");
    let body = json!({ "assistant_id": "count", "if_not_exists": "create", "stream_subgraphs": true });
    let mut stream = Stream::run(&root, body).await;
    let frames = stream.rest().await;
    let told: Vec<_> = frames[1..9].iter().map(|frame| format!("{} {}", frame.event, frame.data)).collect();
    let expected = [
        r#"values {"n":0}"#,
        r#"updates {"a":{"n":1}}"#,
        r#"values {"n":1}"#,
        r#"updates|b {"x":null}"#,
        r#"updates {"b":null}"#,
        r#"values {"n":1}"#,
        r#"updates {"c":{"n":1}}"#,
        r#"values {"n":2}"#,
    ];
    assert_eq!(told, expected);
    assert_eq!(frames.last().unwrap().data, json!({ "__interrupt__": root.state("t").await["interrupts"] }));
    for (place, frame) in frames.iter().enumerate() {
        assert_eq!(Stream::rejoin(&root, &stream.location(), &frame.id).await.rest().await, frames[place + 1..]);
    }
    assert_eq!(Stream::rejoin(&root, &stream.location(), "-1").await.rest().await[1..], frames[1..]);
    Adapter(root.0.with("last-event-id", "soon")).get(&stream.location()).await.expect_problem(400, "invalid_header");
}

async fn a_queued_run_streams_the_state_that_the_one_before_left(store: Store) {
    let app = start(store, &[]).await;
    let (root, gate) = (Adapter::with_key(&app, "root-key"), Gate::default());
    app.mock().model([Reply::says("First").behind(&gate), Reply::says("Second")]);
    let first = root.post("/threads/t/runs", saying("one")).await.expect(200);
    root.wait("t", with(saying("no"), json!({ "multitask_strategy": "reject" })))
        .await
        .expect_problem(409, "thread_busy");
    let mut second = Stream::run(&root, saying("two")).await;
    assert_eq!(pluck(list(&root.get("/threads/t/runs").await.expect(200)), "status"), json!(["pending", "running"]));
    gate.open();

    let contents = |values: &Value| pluck(list(&values["messages"]), "content");
    assert_eq!(contents(&second.first("values").await.data), json!(["one", "First", "two"]));
    assert_eq!(contents(&second.rest().await.pop().unwrap().data), json!(["one", "First", "two", "Second"]));
    let earlier = format!("/threads/t/runs/{}/stream?stream_mode=values", first["run_id"].as_str().unwrap());
    assert_eq!(
        contents(&Stream::rejoin(&root, &earlier, "-1").await.rest().await.pop().unwrap().data),
        json!(["one", "First"])
    );
}

#[tokio::test]
async fn a_new_message_can_interrupt_a_run_and_a_client_that_leaves_can_cancel_one() {
    let app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    let mut staying = Stream::run(&root, saying("stall")).await;
    staying.first("messages").await;
    drop(staying);
    let tied = json!({ "multitask_strategy": "interrupt", "on_disconnect": "cancel" });
    assert_eq!(root.0.status("t").await["status"], "running");
    let mut leaving = Stream::run(&root, with(saying("stall"), tied.clone())).await;
    leaving.first("messages").await;
    assert_eq!(
        pluck(list(&root.get("/threads/t/runs").await.expect(200)), "status"),
        json!(["running", "interrupted"])
    );
    drop(leaving);
    root.0.until("t", "cancelled").await;

    let waiting = root.request(Method::POST, "/threads/t/runs/wait").json(&with(saying("stall"), tied)).send().await;
    assert_eq!(root.0.status("t").await["status"], "running");
    drop(waiting);
    root.0.until("t", "cancelled").await;
}

#[tokio::test]
async fn a_failure_ends_the_stream_and_a_run_without_input_retries_it() {
    let app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    let last = Stream::run(&root, saying("fail")).await.rest().await.pop().unwrap();
    assert_eq!(last.event, "error");
    assert_eq!(root.state("t").await["tasks"][0]["error"], last.data.to_string());

    app.mock().model([Reply::says("Mended")]);
    let last = Stream::run(&root, json!({ "assistant_id": "chat" })).await.rest().await.pop().unwrap();
    assert_eq!(pluck(list(&last.data["messages"]), "content"), json!(["fail", "Mended"]));
    assert_mentions(
        &root.wait("t", json!({ "assistant_id": "chat" })).await.expect(422)["message"],
        "requires the input",
    );
}

#[tokio::test]
async fn an_image_reaches_the_model_and_comes_back_as_a_block() {
    let app = start(Store::Sqlite, &[]).await;
    app.mock().model([Reply::says("A cat")]);
    let content =
        json!([{ "type": "text", "text": "What?" }, { "type": "image", "mimeType": "image/png", "data": "AAAA" }]);
    let body = with(saying(""), json!({ "input": { "messages": [{ "type": "human", "content": content }] } }));
    let values = Adapter::with_key(&app, "root-key").wait("t", body).await.expect(200);
    assert_eq!(values["messages"][0]["content"][1]["image_url"]["url"], "data:image/png;base64,AAAA");
    assert!(app.mock().model_requests()[0].text.contains("data:image/png;base64,AAAA"));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn each_request_of_a_conversation_may_go_to_another_replica() {
    let app = start(Store::Postgres, &[]).await;
    let (other, gate) = (app.setup.serve().await, Gate::default());
    let (one, two) = (Adapter::with_key(&app, "root-key"), Adapter::with_key(&other, "root-key"));
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":40}"#)]), Reply::says("It is paid").pausing_at(1, &gate)]);
    one.post("/threads", json!({ "thread_id": "t" })).await.expect(200);
    Stream::run(&two, with(saying("pay"), json!({ "if_not_exists": "reject" }))).await.rest().await;
    let seen = json!({ "checkpoint": two.state("t").await["checkpoint"] });

    let mut resumed = Stream::run(&one, with(approving(), seen.clone())).await;
    let token = resumed.first("messages").await;
    two.wait("t", with(approving(), seen)).await.expect_problem(409, "stale_checkpoint");
    let mut moved = Stream::rejoin(&two, &resumed.location(), &token.id).await;
    gate.open();
    let frames = moved.rest().await;
    let of_reply = frames.iter().map(|frame| &frame.data[0]).filter(|chunk| chunk["id"] == token.data[0]["id"]);
    let of_reply: Vec<_> = of_reply.map(|chunk| json!([chunk["type"], chunk["content"]])).collect();
    assert_eq!(of_reply, [json!(["remove", ""]), json!(["AIMessageChunk", "It is paid"])]);
    assert_eq!((&frames.last().unwrap().data, app.mock().count("/pay")), (&one.state("t").await["values"], 1));
}

#[tokio::test]
async fn a_shutdown_cuts_answers_short_and_cancels_nothing() {
    let mut app = start(Store::Sqlite, &["name: nap\nstart: a\nnodes: { a: { sleep: 1h } }"]).await;
    let root = Adapter::with_key(&app, "root-key");
    let body = json!({ "assistant_id": "nap", "if_not_exists": "create", "on_disconnect": "cancel" });
    let stream = Stream::run(&root, body.clone()).await;
    let waiting = root.request(Method::POST, "/threads/u/runs/wait").json(&body).send().await.unwrap();

    app.server.process.signal("TERM");
    assert!(stream.0.response.text().await.is_err() && waiting.text().await.is_err());
    assert!(app.server.process.exit().await.success());
    app.server = app.setup.serve().await;
    for thread in ["t", "u"] {
        assert_eq!(app.with_key("root-key").status(thread).await["status"], "sleeping");
    }
}

#[tokio::test]
async fn a_stream_ends_with_its_token_and_leaves_the_run_going() {
    let app = start(Store::Sqlite, &[]).await;
    let desk = app.with_key("desk-key");
    let token = desk.post("/v1/tokens", json!({ "user_id": "alice", "expires_in": "4s" })).await.expect(200);
    let alice = Adapter::with_key(&app, token["token"].as_str().unwrap());
    let frames = Stream::run(&alice, with(saying("stall"), json!({ "on_disconnect": "cancel" }))).await.rest().await;
    assert_eq!(frames.last().unwrap().data["error"], "unauthenticated");
    assert_eq!(desk.status("t").await["status"], "running");
}

#[tokio::test]
async fn the_mode_messages_sends_each_reply_so_far_and_then_whole() {
    let app = start(Store::Sqlite, &[]).await;
    let gate = Gate::default();
    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::says("Found it now").pausing_at(2, &gate)]);
    let root = Adapter::with_key(&app, "root-key");
    let mut stream = Stream::run(&root, with(saying("look"), json!({ "stream_mode": "messages" }))).await;
    while stream.first("messages/partial").await.data[0]["content"] != "Found it " {}
    gate.open();
    stream.rest().await;

    let frames = Stream::rejoin(&root, &stream.location(), "-1").await.rest().await;
    let stored = root.state("t").await["values"]["messages"].clone();
    assert_eq!(frames.len(), 7);
    for (pair, index) in frames[1..].chunks(2).zip([1, 3, 2]) {
        assert_eq!([&*pair[0].event, &*pair[1].event], ["messages/metadata", "messages/complete"]);
        assert_eq!(pair[0].data[stored[index]["id"].as_str().unwrap()]["metadata"]["langgraph_node"], "reply");
        for key in ["id", "type", "content", "tool_calls"] {
            assert_eq!(pair[1].data[0][key], stored[index][key]);
        }
    }
}

#[tokio::test]
async fn a_stream_needs_one_supported_mode() {
    let app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    for modes in [json!("value"), json!(["events", "debug"]), json!(7)] {
        let response =
            root.post("/threads/t/runs/stream", with(saying("hello"), json!({ "stream_mode": modes }))).await;
        assert_eq!(response.expect_problem(422, "unsupported")["field"], "stream_mode");
    }
    root.get("/threads/t").await.expect(404);

    let run = root.post("/threads/t/runs", saying("hello")).await.expect(200);
    let path = format!("/threads/t/runs/{}/stream?stream_mode=tasks", run["run_id"].as_str().unwrap());
    assert_mentions(&root.get(&path).await.expect_problem(422, "unsupported")["message"], "got `tasks`");
}
