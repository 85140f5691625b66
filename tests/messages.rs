//! Conversations: the `messages` reducer, and what each agent is shown.

use crate::support::*;

fn turns(messages: &Value) -> Vec<String> {
    list(messages)
        .iter()
        .map(|message| format!("{} {}", message["role"].as_str().unwrap(), message["content"].as_str().unwrap_or("-")))
        .collect()
}

#[tokio::test]
async fn messages_are_replaced_and_removed_by_id() {
    let workflow = r#"
name: w
state:
  messages: { reducer: messages, keep: false, default: [{ id: "1", role: user, content: one }, { id: "2", role: user, content: two }] }
  edit: { input: required }
start: a
nodes: { a: { set: { messages: "{{ state.edit }}" } } }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    let said = |id: &str, content: &str| json!({ "id": id, "role": "assistant", "content": content });
    let cases = [
        (json!([said("1", "x"), said("3", "y"), said("3", "z")]), vec!["assistant x", "user two", "assistant z"]),
        (json!(["same", "same"]), vec!["user one", "user two", "user same", "user same"]),
        (json!([{ "remove": "1" }, said("2", "x")]), vec!["assistant x"]),
        (json!([{ "remove": "1" }, said("1", "back")]), vec!["assistant back", "user two"]),
        (json!([said("3", "brief"), { "remove": "3" }]), vec!["user one", "user two"]),
    ];
    for (edit, expected) in cases {
        assert_eq!(turns(&app.run("t", "w", json!({ "edit": edit })).await["state"]["messages"]), expected);
    }
    for (edit, cause) in [
        (json!([{ "remove": "9" }]), "no message `9`"),
        (json!([{ "role": "pm", "content": "" }]), "unknown variant `pm`"),
    ] {
        assert_mentions(&app.run("t", "w", json!({ "edit": edit })).await["error"]["message"], cause);
    }
}

#[tokio::test]
async fn a_window_cuts_a_long_history_back_and_ids_still_work() {
    let workflow = "name: w\nstate: { messages: { reducer: messages, input: required, window: { over: 5, keep: 3 } } }\nstart: a\nnodes: { a: {} }";
    let mut app = App::start(Store::Sqlite, &[workflow]).await;
    let mut lengths = Vec::new();
    for id in [1, 2, 3, 4, 5, 6, 7, 5] {
        let message = json!({ "id": id.to_string(), "role": "user", "content": lengths.len().to_string() });
        lengths.push(list(&app.run("t", "w", json!({ "messages": [message] })).await["state"]["messages"]).len());
    }
    assert_eq!(lengths, [1, 2, 3, 4, 5, 3, 4, 4]);
    app.crash_and_restart().await;
    assert_eq!(turns(&app.status("t").await["state"]["messages"]), ["user 3", "user 7", "user 5", "user 6"]);
}

#[tokio::test]
async fn an_agent_sees_others_as_labelled_users_and_can_pick_its_own_mail() {
    let workflow = r#"
name: w
state: { messages: { reducer: messages, input: required } }
start: plan
nodes:
  plan: { agent: { model: m, name: architect, to: dev, prompt: plan }, set: { messages: "{{ result.messages }}" }, next: aside }
  aside: { set: { messages: [{ role: assistant, to: qa, content: psst }] }, next: dev }
  dev: { agent: { model: m, messages: "{{ state.messages | newest(10) | involving('dev') }}" }, set: { messages: "{{ result.messages }}" }, next: review }
  review: { agent: { model: m, name: architect, messages: "{{ state.messages }}", prompt: "{{ state.messages | newest(2) | transcript }}" } }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    app.mock().model([Reply::says("build it"), Reply::says("built")]);
    app.run("t", "w", json!({ "messages": ["hello"] })).await;
    let shown = |call: usize| turns(&app.mock().model_requests()[call].body["messages"]);
    assert_eq!(shown(1), ["user [architect]: build it"]);
    assert_eq!(
        shown(2),
        [
            "user hello",
            "assistant build it",
            "user [aside]: psst",
            "user [dev]: built",
            "user aside to qa: psst\n\ndev: built"
        ]
    );
}

#[tokio::test]
async fn no_slice_of_a_history_parts_a_call_from_its_result() {
    let workflow = r#"
name: w
state: { messages: { reducer: messages } }
start: work
nodes:
  work: { agent: { model: m, name: me, prompt: go, tools: [look, again] }, set: { messages: "{{ result.messages }}" }, next: slices }
  slices:
    for_each: "{{ range(49) }}"
    agent: { model: m, name: me, messages: "{{ state.messages[item // 7:item % 7] }}", prompt: next }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    app.mock().model([
        Reply::calls(&[("look", "{}"), ("again", "{}")]),
        Reply::calls(&[("look", "{}")]),
        Reply::says("done"),
    ]);
    assert_eq!(list(&app.run("t", "w", json!({})).await["state"]["messages"]).len(), 6);
    let requests = app.mock().model_requests();
    assert_eq!(requests.len(), 52);
    for request in &requests {
        let mut awaited = Vec::new();
        for message in list(&request.body["messages"]) {
            if message["role"] == "tool" {
                assert_eq!(Some(&message["tool_call_id"]), awaited.pop().as_ref(), "{}", request.text);
            } else {
                assert!(awaited.is_empty(), "{}", request.text);
                awaited = message["tool_calls"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .rev()
                    .map(|call| call["id"].clone())
                    .collect();
            }
        }
    }
    assert!(
        requests[3..].iter().any(|request| list(&request.body["messages"]).len() == 7),
        "a whole history is sent whole"
    );
}
