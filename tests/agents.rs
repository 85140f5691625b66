//! What an agent's tool calls go through: checks, fallbacks, the cache, trimming and masking.

mod executed_calls;
mod rejected_messages;
mod replies;

use crate::approvals::CLERK;
use crate::support::*;

on_both_stores!(a_sensitive_value_shows_only_to_whoever_may_decide_its_call);

fn results(app: &App) -> Vec<Value> {
    let messages = app.mock().model_requests().pop().unwrap().body["messages"].clone();
    list(&messages)
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| serde_json::from_str(message["content"].as_str().unwrap()).unwrap())
        .collect()
}

async fn clerk_with(tools: &str, offered: &str, more: &[&str]) -> App {
    let workflow = CLERK.replace("[look, mail, pay]", offered);
    App::with_settings(Store::Sqlite, &format!("{SETTINGS}{tools}"), &[&[&*workflow], more].concat()).await
}

#[tokio::test]
async fn calls_run_side_by_side_and_each_bad_one_gets_an_error_that_can_be_corrected() {
    let (app, gate) = (clerk_with("", "[look, again, pay]", &[]).await, Gate::default());
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    let calls = [("look", ""), ("again", "{}"), ("lok", "{}"), ("pay", r#"{"amount": "all"}"#), ("mail", "{}")];
    app.mock().model([Reply::calls(&calls), Reply::calls(&[("pay", "{\"amount\": ")]), Reply::says("done")]);
    app.submit("t", "clerk", json!({})).await;
    app.mock().received("/again", 1).await;
    gate.open();
    app.until("t", "completed").await;

    let results = results(&app);
    assert_eq!(pluck(&results, "success"), json!([true, true, false, false, false, false]));
    for (result, cause) in results[2..].iter().zip([
        "did you mean `look`?",
        "`amount`: \"all\" is not of type",
        "not one of this node's tools",
        "not valid JSON",
    ]) {
        assert_mentions(&result["error"], cause);
    }
    assert_eq!((app.mock().bodies("/look"), app.mock().all().len()), (json!([{}]), 5));
    let offered = app.mock().model_requests()[0].body["tools"].clone();
    assert_eq!(pluck(list(&offered).iter().map(|tool| &tool["function"]), "name"), json!(["look", "again", "pay"]));
}

#[tokio::test]
async fn a_call_that_the_output_limit_cut_is_not_run_and_later_requests_stay_valid() {
    let app = App::start(Store::Sqlite, &[CLERK]).await;
    let cut = json!({ "tool_calls": [{ "index": 0, "id": "c", "function": { "name": "look", "arguments": "{\"text\": \"abc" } }] });
    app.mock().model([Reply::completion([cut], "length")]);
    assert_eq!(app.run("t", "clerk", json!({})).await["interrupts"][0]["kind"], "tool_loop");
    assert_mentions(&results(&app)[0]["error"], "truncated by the limit on output tokens");
    assert_eq!(
        (
            &app.mock().model_requests()[5].body["messages"][1]["tool_calls"][0]["function"]["arguments"],
            app.mock().count("/look")
        ),
        (&json!("{}"), 0)
    );
}

#[tokio::test]
async fn a_run_cancelled_in_mid_call_leaves_a_conversation_that_can_go_on() {
    let chat = "name: w\nstate: { messages: { reducer: messages, input: required } }\nstart: a\n\
        nodes: { a: { agent: { model: m, messages: '{{ state.messages }}', tools: [look] }, set: { messages: '{{ result.messages }}' } } }";
    let app = App::start(Store::Sqlite, &[chat]).await;
    app.mock().on("/look", [Reply::never()]);
    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::says("hello")]);
    app.submit("t", "w", json!({ "messages": ["one"] })).await;
    app.mock().received("/look", 1).await;
    app.post("t/cancel", json!({})).await.expect(200);
    assert_eq!(app.run("t", "w", json!({ "messages": ["two"] })).await["status"], "completed");
    let sent = app.mock().model_requests()[1].body["messages"].clone();
    assert_eq!(pluck(list(&sent), "role"), json!(["user", "assistant", "tool", "user"]));
    assert_mentions(&sent[2]["content"], "may have taken effect");
}

#[tokio::test]
async fn a_fallback_passes_the_gate_and_never_goes_round_a_doubt() {
    let tools = "  live: { risk: medium, fallback: mail, http: { url: '${MOCK}/live' } }\n";
    let app = clerk_with(tools, "[live]", &[]).await;
    app.mock().on("/live", [Reply::json(500, json!({})), Reply::json(504, json!({}))]);
    app.mock().model([
        Reply::calls(&[("live", r#"{"city": "北京"}"#)]),
        Reply::says("done"),
        Reply::calls(&[("live", "{}")]),
    ]);
    let asked_again = app.decide(&app.run("t", "clerk", json!({})).await, "approve").await;
    assert_eq!((&asked_again["interrupts"][0]["tool"], app.mock().count("/mail")), (&json!("mail"), 0));
    app.answer("t", &asked_again["interrupts"][0], json!({ "decision": "approve", "args": { "city": "上海" } }))
        .await
        .expect(200);
    assert_eq!(app.mock().bodies("/mail"), json!([{ "city": "上海" }]));
    let told = &results(&app)[0];
    assert_eq!(
        json!([told["success"], told["fallback"], told["arguments_as_edited_by_operator"]]),
        json!([true, "mail", { "city": "上海" }])
    );

    let doubt = app.decide(&app.run("t", "clerk", json!({})).await, "approve").await;
    assert_eq!((&doubt["interrupts"][0]["kind"], app.mock().count("/mail")), (&json!("in_doubt"), 1));
}

#[tokio::test]
async fn a_cached_result_serves_only_its_own_user_and_tenant() {
    let settings = format!(
        "{SETTINGS}  order: {{ risk: low, cache: 1h, http: {{ url: '${{MOCK}}/order', headers: {{ X-Shop: '{{{{ run.metadata.shop | default }}}}' }} }} }}\n\
         auth: {{ keys: [{{ name: a, key: a, tenant: a, roles: [admin] }}, {{ name: b, key: b, tenant: b, roles: [admin] }}] }}"
    );
    let workflow = "name: w\nstate: { args: { input: required }, cached: {} }\nstart: a\n\
        nodes: { a: { tool: order, args: '{{ state.args }}', set: { cached: '{{ result.cached }}' } } }";
    let app = App::with_settings(Store::Sqlite, &settings, &[workflow]).await;
    let (args, reordered) = (json!({ "id": 1, "full": true }), json!({ "full": true, "id": 1 }));
    let cases = [
        ("a", "t1", json!("ann"), &args, "x", false),
        ("a", "t2", json!("ann"), &reordered, "x", true),
        ("a", "t2", json!("ann"), &json!({ "id": 2 }), "x", false),
        ("a", "t2", json!("ann"), &args, "y", false),
        ("a", "t3", json!("bob"), &args, "x", false),
        ("b", "t1", json!("ann"), &args, "x", false),
        ("a", "t4", Value::Null, &args, "x", false),
        ("a", "t5", Value::Null, &args, "x", false),
        ("a", "t5", Value::Null, &args, "x", true),
    ];
    for (key, thread, user, args, shop, cached) in cases {
        let body = json!({ "workflow": "w", "user_id": user, "input": { "args": args }, "metadata": { "shop": shop } });
        assert_eq!(
            app.with_key(key).post(&format!("{thread}/run?wait=30"), body).await["state"]["cached"],
            cached,
            "{key} {thread} {user}"
        );
    }
    assert_eq!(app.mock().count("/order"), 7);
}

#[tokio::test]
async fn a_long_result_is_cut_for_the_model_and_kept_whole() {
    let app =
        clerk_with("  page: { risk: low, max_result_chars: 5, http: { url: '${MOCK}/page' } }\n", "[page]", &[]).await;
    app.mock().on("/page", [Reply::json(200, json!("一二三四五六七"))]);
    app.mock().model([Reply::calls(&[("page", "{}")]), Reply::says("done")]);
    app.run("t", "clerk", json!({})).await;
    assert_eq!(results(&app)[0]["result"], "一二三四五…");
    assert_mentions(&results(&app)[0]["truncated"], "5 of 7");
    assert_eq!(app.events_of_type("t", "tool.completed").await[0]["result"], "一二三四五六七");
}

#[tokio::test]
async fn a_workflow_and_a_search_can_be_tools() {
    let refund = r#"
name: refund
state: { amount: { type: integer, input: required, description: In cents. }, scratch: { default: 1 }, paid: { output: true } }
start: pay
nodes: { pay: { tool: pay, args: { amount: "{{ state.amount }}" }, set: { paid: "{{ result.result.ok }}" } } }
"#;
    let tools =
        "  refund: { risk: low, workflow: refund }\n  find: { risk: low, search: { collection: kb, limit: 1 } }\n";
    let project =
        Project::new(&format!("{SETTINGS}{tools}"), &[&CLERK.replace("[look, mail, pay]", "[refund, find]"), refund]);
    project.write("knowledge/kb/refunds.md", "# Refunds\n\nThey take three days.");
    let mut app = Setup::new(Store::Sqlite, project).await.start().await;
    let first = Reply::calls(&[("refund", r#"{"amount": 5}"#), ("find", r#"{"query": "refund"}"#)]);
    app.mock().model([first, Reply::calls(&[("refund", r#"{"amount": 6}"#)]), Reply::says("done")]);

    let paused = app.run("t", "clerk", json!({})).await;
    assert_eq!(paused["interrupts"][0]["path"], "clerk#1/pay");
    app.crash_and_restart().await;
    let second = app.decide(&paused, "approve").await;
    assert_eq!(app.decide(&second, "reject").await["state"]["answer"], "done");

    let results = results(&app);
    assert_eq!(
        (&results[0]["result"], &results[1]["result"][0]["title"]),
        (&json!({ "paid": true }), &json!("Refunds"))
    );
    assert_mentions(&results[2]["error"], "rejected by `local`");
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 5 }]));
    let offered = &app.mock().model_requests()[0].body["tools"][0]["function"]["parameters"];
    assert_eq!(
        (&offered["properties"], &offered["required"]),
        (&json!({ "amount": { "type": "integer", "description": "In cents." } }), &json!(["amount"]))
    );
}

async fn a_sensitive_value_shows_only_to_whoever_may_decide_its_call(store: Store) {
    let more = r#"  reset:
    risk: high
    sensitive: [password, pin]
    approval: { title: "Set {{ args.password }}?" }
    http: { url: "${MOCK}/reset" }
auth: { keys: [{ name: desk, key: desk, roles: [client] }, { name: ops, key: ops, roles: [operator] }] }
"#;
    let workflow = "name: w\nstate: { messages: { reducer: messages } }\nstart: a\n\
        nodes: { a: { agent: { model: m, prompt: go, tools: [reset] }, set: { messages: '{{ result.messages }}' } } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{more}"), &[workflow]).await;
    let (desk, ops) = (app.with_key("desk"), app.with_key("ops"));
    let proposed = r#"{"user": "ann", "password": "HUNTER\u0022one", "pin": 42}"#;
    app.mock().model([
        Reply::calls(&[("reset", proposed)]),
        Reply::calls(&[("reset", "{\"password\": \"HUNTER-cut")]),
        Reply::says("It is HUNTER two now."),
    ]);
    app.mock().on("/reset", [Reply::json(400, json!("too weak: HUNTER two, ?p=HUNTER+two, /HUNTER%20two"))]);

    let mut seen = desk.stream("t/run", json!({ "workflow": "w" })).await.rest().await;
    let mut live = desk.follow("t/events").await;
    let for_client = desk.status("t").await;
    assert_eq!(for_client["interrupts"][0]["args"], json!({ "user": "ann", "password": "***", "pin": "***" }));
    let interrupt = ops.status("t").await["interrupts"][0].clone();
    assert_eq!(interrupt["args"], serde_json::from_str::<Value>(proposed).unwrap());
    ops.answer("t", &interrupt, json!({ "decision": "approve", "args": for_client["interrupts"][0]["args"] }))
        .await
        .expect_problem(422, "invalid_decision");
    seen.push(
        ops.answer("t", &interrupt, json!({ "decision": "approve", "args": { "password": "HUNTER two" } }))
            .await
            .expect(200),
    );
    assert_eq!(app.mock().bodies("/reset"), json!([{ "password": "HUNTER two" }]));

    let checkpoints = desk.get("t/checkpoints").await.expect(200);
    seen.push(
        ops.post("t/fork", json!({ "checkpoint": checkpoints["items"][1]["seq"], "thread_id": "f" })).await.expect(202),
    );
    seen.extend([
        for_client,
        checkpoints,
        desk.get("t/runs").await.body,
        desk.status("t").await,
        desk.status("f").await,
    ]);
    seen.extend([live.rest().await, desk.journal("t").await].concat());
    let everything = json!(seen).to_string() + &app.server.process.output();
    assert!(
        everything.contains("It is *** now.") && !everything.contains("HUNTER") && !everything.contains(r#"pin\": 42"#),
        "{everything}"
    );
}
