//! Clients that send earlier messages again, unchanged or edited.

use super::*;

on_both_stores!(messages_that_the_thread_has_are_ignored, an_edit_is_not_appended_as_a_new_message);

fn build_message(id: &str, content: &str) -> Value {
    json!({ "type": "human", "id": id, "content": content })
}

fn build_run(messages: &[Value]) -> Value {
    with(saying(""), json!({ "input": { "messages": messages } }))
}

async fn messages_that_the_thread_has_are_ignored(store: Store) {
    let app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    let paused = root.wait("t", build_run(&[build_message("1", "pay")])).await.expect(200);
    let placeholder = paused["messages"][1].clone();
    let history = list(&root.wait("t", approving()).await.expect(200)["messages"]).to_vec();

    let request = build_run(&[&history[..], &[placeholder, build_message("2", "hello")]].concat());
    let values = root.wait("t", request.clone()).await.expect(200);
    assert_eq!(list(&values["messages"])[..4], history);
    assert_eq!(pluck(&list(&values["messages"])[4..], "content"), json!(["hello", "Hello there, friend"]));

    // A repeat has nothing new, and a changed message is not one that the thread has.
    assert_mentions(&root.wait("t", request).await.expect(422)["message"], "has a message `2` already");
    for index in 0..history.len() {
        let mut changed = [&history[..], &[build_message("3", "hello")]].concat();
        changed[index]["content"] = "changed".into();
        root.wait("t", build_run(&changed)).await.expect_problem(422, "invalid_input");
    }
    assert_eq!(app.mock().count(MODEL), 3);
    assert_eq!(app.mock().count("/pay"), 1);
}

#[tokio::test]
async fn an_end_user_can_send_a_history_that_is_longer_than_the_window() {
    let windowed =
        CHAT.replace("name: chat", "name: short").replace("output: true }", "output: true, window: { keep: 2 } }");
    let app = start(Store::Sqlite, &[&windowed]).await;
    let token_request = json!({ "user_id": "alice", "workflows": ["short"] });
    let token = app.with_key("desk-key").post("/v1/tokens", token_request).await.expect(200);
    let alice = Adapter::with_key(&app, token["token"].as_str().unwrap());
    let mut history = Vec::new();
    for id in ["1", "2", "3"] {
        history.push(build_message(id, id));
        let values = alice.wait("t", with(build_run(&history), json!({ "assistant_id": "short" }))).await.expect(200);
        assert_eq!(pluck(list(&values["messages"]), "content"), json!([id, "Hello there, friend"]));
        history.push(values["messages"][1].clone());
    }
}

/// Agent Chat UI sends an edit without an id, and with the parent of the checkpoint that first has the message.
async fn an_edit_is_not_appended_as_a_new_message(store: Store) {
    let app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    for (thread_id, contents) in [("a", &["hello"][..]), ("b", &["fail"]), ("c", &["hello", "fail"])] {
        for content in contents {
            root.wait(thread_id, saying(content)).await.expect(200);
        }
        let history = root.post(&format!("/threads/{thread_id}/history"), json!({})).await.expect(200);
        let has_last_message = |state: &&Value| list(&state["values"]["messages"]).len() == 2 * contents.len() - 1;
        let parent =
            json!({ "checkpoint": list(&history).iter().rfind(has_last_message).unwrap()["parent_checkpoint"] });
        root.post(&format!("/threads/{thread_id}/state/checkpoint"), parent.clone()).await.expect(200);

        let problem =
            root.wait(thread_id, with(saying("edited"), parent.clone())).await.expect_problem(422, "unsupported");
        assert_mentions(&problem["message"], "Editing a message");
        if thread_id == "c" {
            // The chat has not read the thread since the failure, so its next message names the same checkpoint.
            root.wait(thread_id, with(build_run(&[build_message("next", "hello")]), parent)).await.expect(200);
        }
    }
    assert!(!app.mock().bodies(MODEL).to_string().contains("edited"));
}
