//! Agents, against a mock of the chat completions API.

use crate::approvals::CLERK;
use crate::support::*;

const CHAT: &str = r#"
name: chat
state: { said: {}, usage: {} }
start: a
nodes:
  a: { agent: { model: m, system: Be brief., prompt: hi, temperature: 0 }, set: { said: "{{ result.text }}", usage: "{{ result.usage }}" } }
"#;

const SORT: &str = r#"
name: sort
state: { got: {} }
start: a
nodes:
  a:
    agent:
      model: m
      prompt: Sort it.
      output: { type: object, properties: { service: { type: string } }, required: [service], additionalProperties: false }
    set: { got: "{{ result.output }}" }
"#;

#[tokio::test]
async fn a_stream_split_at_every_byte_gives_the_same_text_and_cost() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::says("你好 👩‍💻 world").byte_by_byte()]);
    let done = app.run("t", "chat", json!({})).await;
    assert_eq!(
        done["state"],
        json!({ "said": "你好 👩‍💻 world", "usage": { "input_tokens": 1000, "output_tokens": 100, "cost_usd": 0.00044 } })
    );

    let request = &app.mock().model_requests()[0];
    assert_eq!(request.headers["authorization"], "Bearer sk-test-secret");
    let messages = json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "hi" }]);
    assert_eq!(
        request.body,
        json!({ "model": "mock-1", "messages": messages, "stream": true, "stream_options": { "include_usage": true }, "temperature": 0.0 })
    );
    let record = &app.get("t/costs").await["items"][0];
    assert_eq!(
        json!([
            record["node"],
            record["model"],
            record["input_tokens"],
            record["cached_input_tokens"],
            record["output_tokens"],
            record["usd"]
        ]),
        json!(["a", "mock-1", 1000, 400, 100, "0.00044"])
    );
}

#[tokio::test]
async fn an_unknown_cost_is_never_zero() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::says_without_usage("no usage"), Reply::says("with usage")]);
    assert_eq!(app.run("t", "chat", json!({})).await["cost"]["unpriced_calls"], 1);
    let second = app.run("t", "chat", json!({})).await;
    let costs = app.get("t/costs").await.expect(200);
    assert_eq!(pluck(list(&costs["items"]), "usd"), json!([null, "0.00044"]));
    assert_eq!((&costs["total"]["usd"], &costs["total"]["unpriced_calls"]), (&json!("0.00044"), &json!(1)));
    assert_eq!(
        app.get(&format!("t/costs?run_id={}", second["run_id"].as_str().unwrap())).await["total"],
        second["cost"]
    );

    let unpriced = App::with_settings(Store::Sqlite, &SETTINGS.replace("price:", "#"), &[CHAT]).await;
    unpriced.mock().model([Reply::says("hi")]);
    assert_eq!(
        unpriced.run("t", "chat", json!({})).await["cost"],
        json!({ "usd": "0", "input_tokens": 1000, "output_tokens": 100, "unpriced_calls": 1 })
    );
    let under_budget = unpriced.post("t/run?wait=30", json!({ "workflow": "chat", "max_cost_usd": 1 })).await;
    assert_eq!(under_budget["error"]["code"], "unpriced_model");
}

#[tokio::test]
async fn passing_faults_are_retried_and_refusals_are_not() {
    let app = App::with_settings(
        Store::Sqlite,
        &SETTINGS.replace("model: mock-1", "model: mock-1\n    stall_timeout: 300ms"),
        &[CHAT],
    )
    .await;
    let error = |code: &str| json!({ "error": { "code": code, "message": "Trouble with sk-test-secret" } });
    let half = || Reply::frames([Reply::delta(json!({ "content": "half" }))]);
    let passing = [
        (Reply::json(429, error("rate_limit_exceeded")).header("retry-after", "0"), 0),
        (Reply::json(500, error("server_error")), 0),
        (Reply::frames([error("server_error")]), 1),
        (half(), 1),
        (half().breaking_off(), 1),
        (Reply::says("slow words").pausing_at(1, &Gate::default()), 1),
    ];
    for (fault, unpriced) in passing {
        app.mock().model([fault, Reply::says("whole")]);
        let done = app.run("t", "chat", json!({})).await;
        assert_eq!(
            (&done["state"]["said"], &done["cost"]["unpriced_calls"]),
            (&json!("whole"), &json!(unpriced)),
            "{done}"
        );
    }
    for (status, code) in [(400, "context_length_exceeded"), (401, "invalid_api_key"), (429, "insufficient_quota")] {
        let before = app.mock().model_requests().len();
        app.mock().model([Reply::json(status, error(code))]);
        assert_mentions(
            &app.run("t", "chat", json!({})).await["error"]["message"],
            &format!("{code}): Trouble with ***"),
        );
        assert_eq!(app.mock().model_requests().len(), before + 1);
    }
}

#[tokio::test]
async fn a_provider_that_says_when_to_come_back_is_obeyed() {
    let app = App::start(Store::Sqlite, &[CHAT]).await;
    app.mock().model([Reply::json(429, json!({})).header("retry-after", "120")]);
    app.submit("t", "chat", json!({})).await;
    app.until("t", "sleeping").await;
    let timer = &app.events_of_type("t", "timer.set").await[0];
    let time = |key: &str| timer[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(time("until").duration_since(time("at")).as_secs(), 120);
}

#[tokio::test]
async fn a_run_whose_model_is_unreachable_fails_clearly_and_can_be_retried() {
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: look, next: b }, b: { agent: { model: m, prompt: hi } } }";
    let (_reserved, port) = unused_port();
    let mut app = App::with_settings(
        Store::Sqlite,
        &SETTINGS.replace("${MOCK}/v1", &format!("http://127.0.0.1:{port}")),
        &[workflow],
    )
    .await;
    let failed = app.run("t", "w", json!({})).await;
    assert_eq!(
        json!([failed["error"]["code"], failed["next"], failed["cost"]["unpriced_calls"]]),
        json!(["unreachable", ["b"], 0])
    );
    assert_mentions(&failed["error"]["message"], "the model `m` cannot be reached");

    app.setup.project.write("heddle.yaml", SETTINGS);
    app.mock().model([Reply::says("back")]);
    app.crash_and_restart().await;
    let done = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!(
        (&done["status"], &done["run_id"], app.mock().count("/look")),
        (&json!("completed"), &failed["run_id"], 1)
    );
    app.post("t/retry", json!({})).await.expect_problem(409, "run_not_failed");
}

#[tokio::test]
async fn structured_output_climbs_from_parsing_to_a_repair_to_a_person() {
    let app = App::start(Store::Sqlite, &[SORT]).await;
    let vpn = json!({ "service": "vpn" });
    app.mock().model([Reply::says(format!("Sure [see {{below}}]:\n```json\n{vpn}\n```\nAnything else?"))]);
    assert_eq!(app.run("t", "sort", json!({})).await["state"]["got"], vpn);
    assert_eq!(app.mock().model_requests()[0].body["response_format"]["json_schema"]["strict"], true);

    app.mock().model([Reply::says(json!({ "service_name": "vpn" })), Reply::says(&vpn)]);
    assert_eq!(app.run("t", "sort", json!({})).await["state"]["got"], vpn);
    assert_mentions(&app.mock().model_requests()[2].body["messages"][2]["content"], "service_name");

    app.mock().model([Reply::says("I would rather not.")]);
    let interrupt = app.run("t", "sort", json!({})).await["interrupts"][0].clone();
    assert_eq!((&interrupt["kind"], app.mock().model_requests().len()), (&json!("output"), 5));
    app.answer("t", &interrupt, json!({ "decision": "approve", "value": {} }))
        .await
        .expect_problem(422, "invalid_decision");
    assert_eq!(app.answer("t", &interrupt, json!({ "decision": "approve", "value": vpn })).await["state"]["got"], vpn);
}

#[tokio::test]
async fn a_spent_budget_pauses_until_it_is_raised() {
    let workflow = "name: w\nlimits: { max_cost_usd: 0.001 }\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi, max_output_tokens: 100 }, next: [{ when: run.step < 4, to: a }] } }";
    let app = App::start(Store::Sqlite, &[workflow]).await;
    app.mock().model([Reply::says("hi")]);
    let paused = app.post("t/run?wait=30", json!({ "workflow": "w", "max_cost_usd": "5" })).await.expect(200);
    let interrupt = &paused["interrupts"][0];
    assert_eq!((&interrupt["kind"], app.mock().model_requests().len()), (&json!("budget"), 2));
    assert_eq!(
        app.answer("t", interrupt, json!({ "decision": "approve" })).await.expect_problem(422, "invalid_decision")["field"],
        "max_cost_usd"
    );
    let done = app.answer("t", interrupt, json!({ "decision": "approve", "max_cost_usd": "0.01" })).await.expect(200);
    assert_eq!((&done["status"], &done["cost"]["usd"]), (&json!("completed"), &json!("0.00176")));
}

#[tokio::test]
async fn an_agent_that_keeps_calling_tools_is_paused() {
    let app = App::start(Store::Sqlite, &[CLERK]).await;
    app.mock().model([Reply::calls(&[("look", "{}")])]);
    let paused = app.run("t", "clerk", json!({})).await;
    assert_eq!((&paused["interrupts"][0]["kind"], app.mock().count("/look")), (&json!("tool_loop"), 5));
    let again = app.decide(&paused, "approve").await;
    assert_eq!(app.mock().count("/look"), 10);
    assert_eq!(app.decide(&again, "reject").await["status"], "rejected");
}

#[tokio::test]
async fn parallel_calls_and_calls_of_unknown_cost_stay_within_a_budget() {
    // The worst case of each call is 0.0016 USD of output, and a little input.
    let workflow = "name: w\nlimits: { max_cost_usd: 0.004 }\nstart: a\n\
        nodes: { a: { for_each: [1, 2, 3, 4, 5], agent: { model: m, prompt: hi, max_output_tokens: 1000 }, on_error: end } }";
    let (app, gate) = (App::start(Store::Sqlite, &[workflow]).await, Gate::default());
    app.mock().model([Reply::says("cheap").behind(&gate)]);
    app.submit("cheap", "w", json!({})).await;
    assert_eq!(app.events_of_type("cheap", "model.started").await.len(), 2);
    gate.open();
    assert_eq!(app.until("cheap", "completed").await["cost"]["usd"], "0.0022");

    app.mock().model([Reply::says_without_usage("no usage")]);
    assert_eq!(app.run("unknown", "w", json!({})).await["cost"]["unpriced_calls"], 2);
    assert_eq!(app.events_of_type("unknown", "node.failed").await.last().unwrap()["error"]["code"], "budget");
}
