//! Which workflows a caller may start, and which threads and events an end user may read.

use crate::support::*;

on_both_stores!(
    token_reaches_only_its_workflows_and_their_threads,
    internal_workflow_starts_only_from_another_workflow,
    concurrent_run_cannot_take_a_thread_opened_for_another_user,
    summary_is_not_sent_to_the_end_user,
);

const HELP: &str = "name: help\npublic: true\nstart: a\nnodes: { a: { tool: mail } }";
const REVIEW: &str = "name: review\nstart: a\nnodes: { a: { tool: mail } }";

async fn token_reaches_only_its_workflows_and_their_threads(store: Store) {
    let app = App::with_keys(store, &[HELP, REVIEW]).await;
    let backend = app.with_key("desk-key");
    for workflow in ["help", "review"] {
        backend.run_for("ann", workflow, workflow, json!({})).await;
    }
    for (workflows, allowed, denied) in [(json!(null), "help", "review"), (json!(["review"]), "review", "help")] {
        let user = backend.with_token(json!({ "user_id": "ann", "workflows": workflows })).await;
        for (path, key) in [("/v1/workflows", "name"), ("/v1/threads", "thread_id"), ("/v1/interrupts", "thread_id")] {
            assert_eq!(pluck(list(&user.get(path).await["items"]), key), json!([allowed]), "{path}");
        }
        assert_eq!(
            pluck(list(&user.post("/langgraph/threads/search", json!({})).await.body), "thread_id"),
            json!([allowed])
        );
        assert_eq!(user.status(allowed).await["status"], "interrupted");
        user.post(&format!("{allowed}/run"), json!({ "workflow": allowed, "if_busy": "enqueue" })).await.expect(202);

        user.post("new/run", json!({ "workflow": denied })).await.expect_problem(403, "forbidden");
        user.post("/langgraph/runs/wait", json!({ "assistant_id": denied, "input": {} })).await.expect(403);
        let paused = backend.status(denied).await;
        for path in ["status", "events", "runs"] {
            user.get(&format!("{denied}/{path}")).await.expect_problem(404, "thread_not_found");
        }
        user.get(&format!("/langgraph/threads/{denied}/state")).await.expect(404);
        user.post(&format!("{denied}/cancel"), json!({})).await.expect(404);
        user.answer(denied, &paused["interrupts"][0], json!({ "decision": "approve" })).await.expect(404);
        assert_eq!(backend.status(denied).await, paused);
    }
    let no_workflows = backend.with_token(json!({ "user_id": "ann", "workflows": [] })).await;
    assert_eq!(no_workflows.get("/v1/threads").await.expect(200)["items"], json!([]));
    assert_eq!(app.mock().count("/mail"), 0);
}

const GATED_TOOL: &str = "  refund: { risk: medium, workflow: payment }\n";
const PAYMENT: &str = "name: payment\nstart: a\nnodes: { a: { tool: look } }";
const AUDIT: &str = "name: audit\ninternal: true\nstart: a\nnodes: { a: { tool: look } }";
const PARENT: &str = "name: parent\nstart: a\nnodes: { a: { tool: refund, next: b }, b: { workflow: audit } }";

async fn internal_workflow_starts_only_from_another_workflow(store: Store) {
    let mut app = App::with_keys(store, &[PAYMENT, AUDIT]).await;
    app.with_key("root-key").run("earlier", "payment", json!({})).await;
    app.setup.project.write("heddle.yaml", format!("{SETTINGS}{GATED_TOOL}{KEYS}"));
    app.setup.project.write("workflows/parent.yaml", format!("format: 1\n{PARENT}"));
    app.crash_and_restart().await;

    let admin = app.with_key("root-key");
    for caller in [admin.clone(), admin.for_user("ann").await] {
        for workflow in ["payment", "audit"] {
            let problem = caller.post("t/run", json!({ "workflow": workflow })).await.expect_problem(403, "forbidden");
            assert_mentions(&problem["detail"], "is internal");
            caller.post("/langgraph/runs/wait", json!({ "assistant_id": workflow, "input": {} })).await.expect(403);
            let request = json!({ "threadId": "t", "runId": "r", "messages": [] });
            caller.post(&format!("/ag-ui/{workflow}"), request).await.expect(403);
        }
    }
    let checkpoint = &admin.get("earlier/checkpoints").await["items"][0]["seq"];
    admin
        .post("earlier/fork", json!({ "checkpoint": checkpoint, "thread_id": "t" }))
        .await
        .expect_problem(403, "forbidden");
    let mut command = heddle(&["run", "payment"]);
    command.env("HEDDLE_CONFIG", app.setup.project.path()).envs(app.setup.variables.clone());
    Ended::of(&mut command, "").expect(1, &["is internal"]);
    assert_eq!(app.mock().count("/look"), 1);
    assert_eq!(pluck(list(&admin.get("/v1/workflows").await["items"]), "internal"), json!([true, false, true]));

    let paused = admin.run("t", "parent", json!({})).await;
    assert_eq!(admin.decide(&paused, "approve").await["status"], "completed");
    assert_eq!(app.mock().count("/look"), 3);
}

#[test]
fn check_rejects_a_public_or_scheduled_internal_workflow() {
    let project = Project::new(&format!("{SETTINGS}{GATED_TOOL}"), &[&format!("public: true\n{PAYMENT}")]);
    check_project(project.path()).expect(1, &["`payment` cannot be public"]);
    let project =
        Project::new(&format!("{SETTINGS}schedules: {{ s: {{ cron: '@daily', workflow: audit }} }}"), &[AUDIT]);
    check_project(project.path()).expect(1, &["a schedule cannot start `audit`"]);
}

async fn concurrent_run_cannot_take_a_thread_opened_for_another_user(store: Store) {
    let app = App::with_keys(store, &[HELP]).await;
    let backend = app.with_key("desk-key").with("heddle-user-id", "ann");
    let bob = app.with_key("desk-key").for_user("bob").await;
    for index in 0..100 {
        let thread = format!("t{index}");
        let run_path = format!("{thread}/run");
        let (opened, started) = tokio::join!(
            backend.post("/langgraph/threads", json!({ "thread_id": thread })),
            bob.post(&run_path, json!({ "workflow": "help" })),
        );
        let codes = [opened.code, started.code];
        assert!(matches!(codes, [200, 404] | [409, 202]), "{thread}: {codes:?}");
    }
}

async fn summary_is_not_sent_to_the_end_user(store: Store) {
    let workflow = r#"
name: chat
public: true
state: { messages: { reducer: messages, input: required, output: true } }
start: reply
nodes:
  reply:
    output: true
    agent: { model: m, system: Be brief., messages: "{{ state.messages }}", memory: { turns: 1, max_turns: 1 } }
    set: { messages: "{{ result.messages }}" }
"#;
    let mut app = App::with_keys(store, &[workflow]).await;
    app.mock().respond(MODEL, |request, _| {
        Reply::says(if request.body["messages"][0]["content"] == "Be brief." { "Hello" } else { "private-summary" })
    });
    let request = json!({ "workflow": "chat", "input": { "messages": ["Hi"] } });
    let user = app.with_key("desk-key").for_user("ann").await;
    for _ in 0..4 {
        let events = user.stream("t/run", request.clone()).await.rest().await;
        let texts = events.iter().filter(|event| event["text"].is_string());
        assert_eq!(pluck(texts, "text"), json!(["Hello", "Hello"]), "one token and one `model.completed`");
    }
    assert!(json!(app.with_key("desk-key").journal("t").await).to_string().contains("private-summary"));

    // The summary stays private after the workflow stops using `memory`.
    let without_memory = workflow.replace(", memory: { turns: 1, max_turns: 1 }", "");
    app.setup.project.write("workflows/0.yaml", format!("format: 1{without_memory}"));
    app.crash_and_restart().await;
    let user = app.with_key("desk-key").for_user("ann").await;
    user.run("t", "chat", request["input"].clone()).await;
    assert_eq!(pluck(&user.events_of_type("t", "model.completed").await, "text"), json!(vec!["Hello"; 5]));
}

#[tokio::test]
async fn console_marks_public_and_internal_workflows() {
    let app = App::start(Store::Sqlite, &[HELP, REVIEW, AUDIT]).await;
    let page = app.get("/console/workflows").await.expect(200);
    assert_mentions(&page, r#"<h2>help <span class="badge">public</span></h2>"#);
    assert_mentions(&page, r#"<h2>audit <span class="badge">internal</span></h2>"#);
    assert_mentions(&page, "<h2>review</h2>");
}
