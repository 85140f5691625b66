//! The inbox, and the record of decisions.

use crate::approvals::PAYMENT;
use crate::support::*;

on_both_stores!(
    the_inbox_is_filtered_paged_and_emptied_by_each_way_that_a_question_ends,
    decisions_are_exported_with_formulas_as_text_and_secrets_masked,
    a_value_is_masked_in_the_record_once_it_turns_out_to_be_sensitive,
    threads_are_found_by_the_start_of_their_id,
);

const SIGN: &str = "name: sign\nstart: ask\nnodes: { ask: { approval: { title: Sign?, roles: [finance] } } }";

async fn the_inbox_is_filtered_paged_and_emptied_by_each_way_that_a_question_ends(store: Store) {
    let brief = "name: brief\nstart: ask\nnodes: { ask: { approval: { expires_in: 300ms } } }";
    let mut app = App::with_keys(store, &[PAYMENT, SIGN, brief]).await;
    for (thread, workflow, user) in [
        ("a", "payment", "ann"),
        ("b", "sign", "ann"),
        ("c", "payment", "bo"),
        ("d", "payment", "bo"),
        ("e", "brief", "bo"),
    ] {
        app.with_key("desk-key")
            .post(&format!("{thread}/run?wait=30"), json!({ "workflow": workflow, "user_id": user }))
            .await
            .expect(200);
    }
    app.crash_and_restart().await;
    let (root, dana) = (app.with_key("root-key"), app.with_key("dana-key"));
    root.until("e", "rejected").await;
    let inbox = async |query: &str| dana.get(&format!("/v1/interrupts?{query}")).await.expect(200);
    let threads = async |query: &str| pluck(list(&inbox(query).await["items"]), "thread_id");
    for (query, expected) in [
        ("", json!(["a", "b", "c", "d"])),
        ("workflow=sign", json!(["b"])),
        ("kind=tool&user_id=ann", json!(["a"])),
        ("role=finance", json!(["b"])),
        ("role=fin", json!([])),
        ("role=%25", json!([])),
        ("thread_id=c", json!(["c"])),
    ] {
        assert_eq!(threads(query).await, expected, "{query}");
    }
    let first = inbox("limit=3").await;
    assert_eq!(pluck(list(&first["items"]), "may_decide"), json!([true, false, true]));
    assert_eq!(threads(&format!("after={}", first["next"].as_str().unwrap())).await, json!(["d"]));
    for (key, value) in root.status("a").await["interrupts"][0].as_object().unwrap() {
        assert_eq!(first["items"][0][key], *value);
    }
    assert_eq!(dana.get("/v1/interrupts?kind=nope").await.expect(400)["field"], "kind");

    dana.answer("a", &first["items"][0], json!({ "decision": "approve" })).await.expect(200);
    root.post("b/cancel", json!({})).await.expect(200);
    root.post("c/run", json!({ "workflow": "payment", "if_busy": "reply" })).await.expect(202);
    wait_until("c to ask again", async || threads("").await == json!(["d", "c"])).await;
    let decided = async |query: &str| dana.get(&format!("/v1/decisions?{query}")).await.expect(200)["items"].take();
    let all = decided("").await;
    assert_eq!(
        (pluck(list(&all), "by"), pluck(list(&all), "decision")),
        (json!(["root", "dana", "heddle"]), json!(["reject", "approve", "expire"]))
    );
    assert_eq!(pluck(list(&decided("by=dana&from=2020-01-01").await), "thread_id"), json!(["a"]));
    assert_eq!(decided("to=2020-01-01").await, json!([]));

    root.delete("a").await.expect(204);
    assert_eq!(decided("by=dana").await, json!([]));
}

async fn decisions_are_exported_with_formulas_as_text_and_secrets_masked(store: Store) {
    let tool = r#"  reset: { risk: high, sensitive: [password], http: { url: "${MOCK}/reset" } }"#;
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: reset, args: { password: hunter2000 } } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{tool}{KEYS}"), &[workflow]).await;
    let (desk, dana) = (app.with_key("desk-key"), app.with_key("dana-key"));
    desk.run("=1+1", "w", json!({})).await;
    assert_eq!(desk.get("/v1/interrupts").await["items"][0]["args"]["password"], "***");
    let item = dana.get("/v1/interrupts").await["items"][0].clone();
    assert_eq!(item["args"]["password"], "hunter2000");
    let edit =
        json!({ "decision": "approve", "args": { "password": "swordfish" }, "comment": " @SUM(A1),\n\"swordfish\"" });
    dana.answer("=1+1", &item, edit).await.expect(200);

    let file = dana.get("/v1/decisions?format=csv").await.expect(200);
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(file.as_str().unwrap().as_bytes()).deserialize().map(Result::unwrap).collect();
    let cells =
        ["by", "decision", "thread_id", "comment", "args", "edited_args"].map(|column| rows[0][column].as_str());
    assert_eq!(
        cells,
        ["dana", "approve", "'=1+1", "' @SUM(A1),\n\"***\"", r#"{"password":"***"}"#, r#"{"password":"***"}"#]
    );
    assert_eq!(rows[0]["decided_at"], dana.events_of_type("=1+1", "interrupt.resolved").await[0]["at"]);
}

async fn threads_are_found_by_the_start_of_their_id(store: Store) {
    let app = App::start(store, &[PAYMENT]).await;
    for thread in ["a_2", "ab", "a_1", "a_工单", "b"] {
        app.run(thread, "payment", json!({})).await;
    }
    let first = app.get("/v1/threads?prefix=a_&limit=2").await.expect(200);
    assert_eq!(pluck(list(&first["items"]), "thread_id"), json!(["a_1", "a_2"]));
    let rest = app.get(&format!("/v1/threads?prefix=a_&after={}", first["next"].as_str().unwrap())).await.expect(200);
    assert_eq!(pluck(list(&rest["items"]), "thread_id"), json!(["a_工单"]));
}

#[tokio::test]
async fn each_prompt_is_shown_as_it_was_sent_though_the_workflow_has_changed() {
    let workflow = r#"
name: w
state: { n: { reducer: add, default: 0 } }
start: ask
nodes:
  ask:
    agent: { model: m, system: Be brief., prompt: "Lap {{ state.n }}, {{ run.cost_usd }} spent", tools: [look] }
    set: { n: 1 }
    next: [{ when: state.n < 2, to: ask }]
"#;
    let mut app = App::start(Store::Sqlite, &[workflow]).await;
    app.mock().model([Reply::json(500, json!({})), Reply::calls(&[("look", "{}")]), Reply::says("Done")]);
    app.run("t", "w", json!({})).await;
    app.setup.project.write("workflows/0.yaml", "format: 1\nname: w\nstart: a\nnodes: { a: {} }");
    app.crash_and_restart().await;

    let (started, sent) = (app.events_of_type("t", "model.started").await, app.mock().model_requests());
    assert_eq!((started.len(), sent.len()), (4, 4));
    for (event, request) in started.iter().zip(sent) {
        let shown = app.get(&format!("t/prompt?seq={}", event["seq"])).await.expect(200);
        let texts = |body: &Value| {
            list(&body["messages"])
                .iter()
                .map(|turn| format!("{} {}", turn["role"], turn["content"].as_str().unwrap_or("")))
                .collect::<Vec<_>>()
        };
        assert_eq!((texts(&shown), &shown["tools"]), (texts(&request.body), &json!(["look"])));
    }
    app.get("t/prompt?seq=1").await.expect_problem(404, "prompt_not_found");
}

async fn a_value_is_masked_in_the_record_once_it_turns_out_to_be_sensitive(store: Store) {
    let tool = r#"  login: { risk: low, sensitive: [password], http: { url: "${MOCK}/login" } }"#;
    let workflow = r#"
name: w
state: { password: {} }
start: ask
nodes:
  ask: { approval: { form: { type: string } }, set: { password: "{{ result.value }}" }, next: look }
  look: { tool: look, next: login }
  login: { tool: login, args: { password: "{{ state.password }}" }, next: confirm }
  confirm: { approval: { title: "Send {{ state.password }}?", roles: [finance] } }
"#;
    let app = App::with_settings(store, &format!("{SETTINGS}{tool}{KEYS}"), &[workflow]).await;
    let dana = app.with_key("dana-key");
    let asked = app.with_key("desk-key").run("t", "w", json!({})).await;
    dana.answer("t", &asked["interrupts"][0], json!({ "decision": "approve", "value": "hunter2000" }))
        .await
        .expect(200);
    assert_eq!(dana.get("/v1/decisions").await["items"][0]["value"], "***");
    let open = dana.get("/v1/interrupts").await["items"][0].clone();
    assert_eq!((&open["title"], &open["is_masked"]), (&json!("Send ***?"), &json!(true)));
    assert_mentions(&app.sign_in("dana-key").await.0.get("/").await.body, "Send ***?");
    assert_eq!(app.with_key("omar-key").get("/v1/interrupts").await["items"][0]["title"], "Send hunter2000?");
}
