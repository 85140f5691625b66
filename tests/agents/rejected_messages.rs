//! A message that a model rejects fails its own turn, and no later one.

use crate::support::*;

on_both_stores!(
    later_turns_complete_after_a_rejected_message,
    a_long_thread_omits_its_oldest_turns_and_keeps_its_calls
);

const CHAT: &str = r#"
name: chat
state: { messages: { reducer: messages, input: required } }
start: reply
nodes:
  reply: { agent: { model: m, messages: "{{ state.messages }}", tools: [look] }, set: { messages: "{{ result.messages }}" } }
"#;
const CONTEXT_BYTES: usize = 6000;

/// Rejects long requests, the word FORBIDDEN and `broken.png`. Calls `look` when asked to.
fn install_model(app: &App) {
    app.mock().respond(MODEL, |request, _| {
        let build_error =
            |code: &str, message: &str| Reply::json(400, json!({ "error": { "code": code, "message": message } }));
        if request.text.len() > CONTEXT_BYTES {
            build_error("context_length_exceeded", "maximum context length is 1500 tokens")
        } else if request.text.contains("FORBIDDEN") {
            build_error("content_filter", "the prompt was filtered")
        } else if request.text.contains("broken.png") {
            build_error("invalid_image", "the image cannot be decoded")
        } else if list(&request.body["messages"]).last().unwrap()["content"] == "Look it up." {
            Reply::calls(&[("look", "{}")])
        } else {
            Reply::says("Noted.")
        }
    });
}

async fn send_message(app: &App, thread: &str, workflow: &str, message: impl Into<Value>) -> Value {
    app.run(thread, workflow, json!({ "messages": [message.into()] })).await
}

fn get_last_request(app: &App) -> String {
    app.mock().model_requests().pop().unwrap().text
}

async fn later_turns_complete_after_a_rejected_message(store: Store) {
    let with_memory = CHAT.replace("name: chat", "name: memory").replace("model: m,", "model: m, memory: true,");
    let with_route =
        CHAT.replace("name: chat", "name: routed").replace("reply: { agent", "reply: { on_error: sorry, agent")
            + "  sorry: { set: { messages: [{ role: assistant, name: reply, content: Sorry. }] } }";
    let mut app = App::start(store, &[CHAT, &with_memory, &with_route]).await;
    install_model(&app);
    let image = json!({ "role": "user", "content": "See this.", "images": ["https://example.com/broken.png"] });
    let rejected = [json!("log line\n".repeat(1000)), json!("FORBIDDEN"), image];
    let mut threads = Vec::new();
    for workflow in ["chat", "memory", "routed"] {
        for (index, message) in rejected.iter().enumerate() {
            let thread = format!("{workflow}-{index}");
            send_message(&app, &thread, workflow, "My name is Ann.").await;
            send_message(&app, &thread, workflow, message.clone()).await;
            assert_eq!(app.events_of_type(&thread, "node.failed").await.len(), 1, "{thread}");

            let status = send_message(&app, &thread, workflow, "Hello?").await;
            let messages = list(&status["state"]["messages"]);
            assert_eq!(messages.last().unwrap()["content"], "Noted.", "{status}");
            assert_eq!(&messages[2]["content"], message.get("content").unwrap_or(message));
            assert!(get_last_request(&app).contains("My name is Ann."), "{thread}");
            let completed = app.events_of_type(&thread, "node.completed").await.pop().unwrap();
            assert_eq!(completed["omitted"], json!([messages[2]["id"]]), "{thread}");
            threads.push((thread, workflow));
        }
    }
    assert!(get_last_request(&app).contains("See this."), "only the image is omitted");

    app.crash_and_restart().await;
    for (thread, workflow) in threads {
        let earlier_count = app.mock().count(MODEL);
        assert_eq!(send_message(&app, &thread, workflow, "Still there?").await["status"], "completed");
        assert_eq!(app.mock().count(MODEL), earlier_count + 1, "{thread} sent the rejected message again");
    }
}

async fn a_long_thread_omits_its_oldest_turns_and_keeps_its_calls(store: Store) {
    let app = App::start(store, &[CHAT]).await;
    install_model(&app);
    send_message(&app, "t", "chat", "Look it up.").await;
    for turn in 0..20 {
        let status = send_message(&app, "t", "chat", format!("Turn {turn}: {}", "x".repeat(700))).await;
        assert_eq!(status["status"], "completed");
        assert_eq!(list(&status["state"]["messages"]).len(), 6 + 2 * turn);
    }
    let request = app.mock().model_requests().pop().unwrap();
    let messages = list(&request.body["messages"]);
    assert_mentions(&messages[0]["content"], "Earlier messages were omitted");
    assert_eq!(messages[1]["tool_calls"][0]["function"]["name"], "look");
    assert!(request.text.contains("Turn 18") && !request.text.contains("Turn 0"));

    let started = app.events_of_type("t", "model.started").await;
    for (event, request) in started.iter().zip(app.mock().model_requests()) {
        let prompt = app.get(&format!("t/prompt?seq={}", event["seq"])).await.expect(200);
        assert_eq!(list(&prompt["messages"]).len(), list(&request.body["messages"]).len());
    }
}

#[tokio::test]
async fn a_rejected_tool_result_is_omitted_and_its_call_is_not() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    install_model(&app);
    for (thread, result) in [("filtered", "FORBIDDEN".into()), ("oversized", "x".repeat(CONTEXT_BYTES))] {
        app.mock().on("/look", [Reply::json(200, json!(result))]);
        assert_eq!(send_message(&app, thread, "chat", "Look it up.").await["status"], "failed");
        assert_eq!(send_message(&app, thread, "chat", "Well?").await["status"], "completed");
        let messages = app.mock().model_requests().pop().unwrap().body["messages"].take();
        assert_eq!(messages[0]["content"], "Look it up.");
        assert_mentions(&messages[2]["content"], r#"{"success":true,"result":"[Omitted"#);
    }
}

#[tokio::test]
async fn an_error_that_no_message_caused_omits_nothing() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::json(401, json!({}))]);
    for message in ["First.", "Second."] {
        assert_eq!(send_message(&app, "t", "chat", message).await["error"]["code"], "model_error");
    }
    install_model(&app);
    assert_eq!(app.post("t/retry?wait=30", json!({})).await["status"], "completed");
    assert!(get_last_request(&app).contains("First."));
    send_message(&app, "t", "chat", "Third.").await;
    assert!(get_last_request(&app).contains("First."));
}

#[tokio::test]
async fn a_retry_never_omits_the_input_of_its_own_run() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    install_model(&app);
    app.run("t", "chat", json!({ "messages": ["x".repeat(CONTEXT_BYTES), "Summarise that."] })).await;
    assert_eq!(app.post("t/retry?wait=30", json!({})).await["status"], "failed");
    assert_eq!(app.mock().count(MODEL), 2);
}

#[tokio::test]
async fn a_fork_recovers_from_a_message_that_its_origin_omitted() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    install_model(&app);
    for message in ["FORBIDDEN", "Hello?", "Again."] {
        send_message(&app, "t", "chat", message).await;
    }
    let checkpoints = app.get("t/checkpoints").await.expect(200);
    let last_run_start = list(&checkpoints["items"]).iter().rfind(|checkpoint| checkpoint["step"] == 0).unwrap();
    app.post("t/fork", json!({ "checkpoint": last_run_start["seq"], "thread_id": "f" })).await.expect(202);
    app.until("f", "completed").await;
    assert!(get_last_request(&app).contains("Hello?"));
}

#[tokio::test]
async fn a_fallback_gets_the_whole_history_before_anything_is_omitted() {
    let settings = SETTINGS.replace(
        "tools:",
        "    fallback: large\n  large: { provider: openai, model: large, base_url: '${MOCK}/large' }\ntools:",
    );
    let app = App::with_settings(Store::Sqlite, &settings, &[CHAT]).await;
    install_model(&app);
    app.mock().on("/large/chat/completions", [Reply::says("Noted.")]);
    send_message(&app, "t", "chat", "x".repeat(CONTEXT_BYTES)).await;
    assert_eq!(send_message(&app, "t", "chat", "Hello?").await["status"], "completed");
    assert!(app.mock().requests("/large/chat/completions")[1].text.len() > CONTEXT_BYTES);
}

#[tokio::test]
async fn a_rejected_message_does_not_block_the_summary() {
    let workflow = CHAT.replace("model: m,", "model: m, memory: { turns: 1, max_turns: 1 },");
    let app = App::start(Store::Sqlite, &[&workflow]).await;
    install_model(&app);
    for message in ["FORBIDDEN", "One.", "Two.", "Three."] {
        send_message(&app, "t", "chat", message).await;
    }
    assert!(get_last_request(&app).contains("earlier_in_this_conversation"), "{}", get_last_request(&app));
}

#[tokio::test]
async fn a_thread_that_recovered_can_be_recorded() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    install_model(&app);
    for message in ["FORBIDDEN".into(), "Hello?".into(), "x".repeat(CONTEXT_BYTES), "Look it up.".into()] {
        send_message(&app, "t", "chat", message).await;
    }
    assert_eq!(app.status("t").await["status"], "completed");
    let mut command = heddle(&["record", "t"]);
    command.current_dir(app.setup.project.path()).env("HEDDLE_URL", &app.url);
    Ended::of(&mut command, "").expect(0, &["which passes"]);
}

#[tokio::test]
async fn a_rejected_reply_of_the_model_fails_one_turn() {
    let cases = [
        (Reply::says("FORBIDDEN"), ["completed", "failed", "completed"]),
        (Reply::calls(&[("look", r#"{"query":"FORBIDDEN"}"#)]), ["failed", "completed", "completed"]),
        (Reply::calls(&[("look.FORBIDDEN", "{}")]), ["completed", "completed", "completed"]),
    ];
    for (first_reply, expected_statuses) in cases {
        let app = App::start(Store::Sqlite, &[CHAT]).await;
        app.mock().respond(MODEL, move |request, _| {
            let messages = list(&request.body["messages"]);
            // The id and the result of a call repeat its name, and are not checked.
            let has_forbidden_text = messages.iter().filter(|message| message["role"] == "assistant").any(|message| {
                json!([message["content"], message["tool_calls"][0]["function"]]).to_string().contains("FORBIDDEN")
            });
            match messages.len() {
                1 => first_reply.clone(),
                _ if has_forbidden_text => Reply::json(400, json!({ "error": { "code": "content_filter" } })),
                _ => Reply::says("Noted."),
            }
        });
        let questions = ["One.", "Two.", "Three."];
        for (question, expected_status) in questions.into_iter().zip(expected_statuses) {
            let status = send_message(&app, "t", "chat", question).await;
            assert_eq!(status["status"], expected_status, "{status}");
        }
        let request = get_last_request(&app);
        assert!(questions.iter().all(|question| request.contains(question)), "{request}");
    }
}

#[tokio::test]
async fn an_account_error_omits_no_message() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    for (status, code) in [(401, "invalid_api_key"), (402, "payment_required"), (429, "insufficient_quota")] {
        let error = Reply::json(status, json!({ "error": { "code": code, "message": "Check your account." } }));
        let request_count = app.mock().count(MODEL);
        app.mock().model([error.clone(), error, Reply::says("Noted.")]);
        for message in ["My name is Ann.", "Hello?"] {
            assert_eq!(send_message(&app, code, "chat", message).await["error"]["code"], "model_error", "{code}");
        }
        assert_eq!(send_message(&app, code, "chat", "Hello again?").await["status"], "completed");
        assert_eq!(app.mock().count(MODEL), request_count + 3, "{code}");
        assert!(get_last_request(&app).contains("My name is Ann."), "{code}");
    }
}
