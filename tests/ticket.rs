//! The bundled ticket assistant.

use crate::support::*;

on_both_stores!(a_ticket_is_approved_across_a_crash_and_acted_on_once, a_rejected_action_is_never_carried_out);

const OUTAGE: &str = "Nobody can connect to the VPN. It says the gateway is not responding.";
const RESTART: &str = "/services/vpn/restart";

/// `config/` as it ships, with its service desk and its model at the mock.
async fn assistant(store: Store, provider: &str) -> App {
    let mut setup = Setup::of_folder(store, "config").await;
    let mock = setup.mock.url.clone();
    setup.variables =
        vec![("MODEL_PROVIDER", provider.into()), ("OPENAI_BASE_URL", format!("{mock}/v1")), ("DESK_URL", mock)];
    setup.start().await
}

async fn a_ticket_is_approved_across_a_crash_and_acted_on_once(store: Store) {
    let mut app = assistant(store, "openai").await;
    let plan = json!({ "action": "restart_service", "target": "vpn", "reply": "We will restart the VPN gateway." });
    let watching = Gate::default();
    app.mock().model([Reply::says(json!({ "kind": "problem" })).behind(&watching), Reply::says(&plan)]);

    app.submit("ticket-1001", "ticket", json!({ "question": OUTAGE })).await;
    let mut frontend = app.follow("ticket-1001/events").await;
    watching.open();
    let seen = frontend.through("run.interrupted").await;

    let of_type = |kind: &'static str| seen.iter().filter(move |event| event["type"] == kind);
    assert_eq!(pluck(of_type("node.completed"), "node"), json!(["supervisor", "retrieval", "plan"]));
    let tokens: Vec<_> =
        of_type("token").filter(|token| token["node"] == "plan").map(|token| token["text"].as_str().unwrap()).collect();
    assert_eq!(tokens.concat(), plan.to_string());
    assert!(app.mock().model_requests()[1].text.contains("run out of sessions"), "the planner is given the article");

    let paused = app.status("ticket-1001").await;
    assert_eq!((&paused["status"], &paused["next"]), (&json!("interrupted"), &json!(["execute"])));
    let interrupt = &paused["interrupts"][0];
    assert_eq!(
        json!([interrupt["kind"], interrupt["tool"], interrupt["args"], interrupt["risk"], interrupt["decisions"]]),
        json!(["tool", "restart_service", { "name": "vpn" }, "high", ["approve", "reject"]])
    );

    app.crash_and_restart().await;
    assert_eq!(app.status("ticket-1001").await, paused);
    assert_eq!(app.mock().count(RESTART), 0);

    let mut frontend = app.with("last-event-id", &paused["seq"].to_string()).follow("ticket-1001/events").await;
    let done = app.decide(&paused, "approve").await;
    assert_eq!(
        pluck(&frontend.rest().await, "type"),
        json!([
            "interrupt.resolved",
            "run.resumed",
            "tool.started",
            "tool.completed",
            "node.completed",
            "step.completed",
            "run.completed"
        ])
    );
    assert_eq!((&done["status"], &done["state"]["status"]), (&json!("completed"), &json!("done")));
    assert_eq!(done["state"]["context"]["reply"], plan["reply"]);
    // Twice (600 × 0.75 + 400 × 0.075 + 100 × 4.50) millionths.
    assert_eq!(
        done["cost"],
        json!({ "usd": "0.00186", "input_tokens": 2000, "output_tokens": 200, "unpriced_calls": 0 })
    );
    let costs = app.get("ticket-1001/costs").await.expect(200);
    assert_eq!(pluck(list(&costs["items"]), "node"), json!(["supervisor", "plan"]));
    assert_eq!(pluck(list(&costs["items"]), "usd"), json!(["0.00093", "0.00093"]));
    assert_eq!(costs["total"], done["cost"]);

    app.crash_and_restart().await;
    assert_eq!(app.status("ticket-1001").await, done);
    assert_eq!((app.mock().count(RESTART), app.mock().model_requests().len()), (1, 2));
}

async fn a_rejected_action_is_never_carried_out(store: Store) {
    let app = assistant(store, "scripted").await;
    let paused = app.run("ticket-1001", "ticket", json!({ "question": OUTAGE })).await;
    let ended = app.decide(&paused, "reject").await;
    assert_eq!((&ended["status"], &ended["error"]["node"]), (&json!("rejected"), &json!("execute")));
    assert_eq!(app.mock().all().len(), 0);
}

#[tokio::test]
async fn each_kind_of_ticket_takes_its_route() {
    let app = assistant(Store::Sqlite, "scripted").await;
    let cases = [
        ("Great offers! Click to unsubscribe.", json!(["supervisor"]), "ignored"),
        ("Thank you, that worked.", json!(["supervisor", "plan"]), "answered"),
        ("How do I get back a deleted file?", json!(["supervisor", "retrieval", "plan"]), "answered"),
        ("Is email down?", json!(["supervisor", "retrieval", "plan", "execute"]), "done"),
    ];
    for (index, (question, nodes, status)) in cases.into_iter().enumerate() {
        let thread = format!("t{index}");
        let done = app.run(&thread, "ticket", json!({ "question": question })).await;
        assert_eq!((&done["status"], &done["state"]["status"]), (&json!("completed"), &json!(status)), "{question}");
        assert_eq!(pluck(&app.events_of_type(&thread, "node.completed").await, "node"), nodes);
    }
    assert_eq!(app.status("t2").await["state"]["context"]["sources"][0], "shared-files.md");
    assert_eq!((app.mock().count("/services/mail"), app.mock().all().len()), (1, 1), "a low risk needs no approval");
}

#[tokio::test]
async fn search_ranks_passages_and_takes_any_text_as_a_query() {
    let workflow = r#"
name: find
state: { q: { input: required }, hits: {} }
start: look
nodes:
  look: { search: { collection: kb, query: "{{ state.q }}", limit: 2 }, set: { hits: "{{ result }}" } }
"#;
    let project = Project::new("format: 1", &[workflow]);
    project.write("knowledge/kb/print.md", "# Printing\n\nPrinters release jobs when you hold your badge to them.");
    project.write("knowledge/kb/door.md", "# Doors\n\nA lost badge is replaced at reception.");
    project.write("knowledge/kb/zh/退款.txt", "订单取消后三天内退款到原账户。");
    project.write("knowledge/kb/café.md", "# Café\n\nOpen until five.");
    let app = Setup::new(Store::Sqlite, project).await.start().await;
    let cases = [
        ("printer badge", json!(["print.md", "door.md"])),
        ("\"lost\" AND badge-replaced? NEAR(*", json!(["door.md", "print.md"])),
        ("怎么退款", json!(["zh/退款.txt"])),
        ("CAFE", json!(["café.md"])),
        ("zebra", json!([])),
        ("?!\u{0}", json!([])),
    ];
    for (query, sources) in cases {
        assert_eq!(
            pluck(list(&app.run("t", "find", json!({ "q": query })).await["state"]["hits"]), "source"),
            sources,
            "{query}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a real model: set OPENAI_BASE_URL or OPENAI_API_KEY, and run scripts/test real_model"]
async fn real_model_answers_a_ticket() {
    let mut setup = Setup::of_folder(Store::Sqlite, "config").await;
    let given =
        ["OPENAI_BASE_URL", "OPENAI_API_KEY"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    setup.variables =
        given.chain([("MODEL_PROVIDER", "openai".into()), ("DESK_URL", setup.mock.url.clone())]).collect();
    let app = setup.start().await;

    app.submit("real", "ticket", json!({ "question": OUTAGE })).await;
    let mut status = wait_for_real_model(&app, "real").await;
    // What a model decides is its own affair; that nothing risky happens unasked is not.
    assert!(app.mock().all().iter().all(|request| request.method == "GET"));
    if status["interrupts"][0]["kind"] == "tool" {
        status = app.decide(&status, "approve").await;
        assert_eq!(app.mock().all().len(), 1);
    }
    assert_eq!(status["status"], "completed", "{status}");
    assert!(status["state"]["context"]["reply"].as_str().is_some_and(|reply| !reply.is_empty()), "{status}");
    assert!(status["cost"]["input_tokens"].as_u64() > Some(100) && status["cost"]["output_tokens"].as_u64() > Some(10));
    assert_eq!(status["cost"]["unpriced_calls"], 0);
    println!("{} {}", status["state"]["context"], status["cost"]);
}

#[tokio::test]
#[ignore = "needs a real model that makes tool calls: set OPENAI_BASE_URL, and run scripts/test real_model"]
async fn real_model_calls_a_tool_and_reports_its_result() {
    const SETTINGS: &str = r#"
format: 1
models:
  m: { provider: llamacpp, model: local, base_url: "${MODEL_URL}", max_output_tokens: 100 }
tools:
  get_weather:
    description: Gets the current weather in a city.
    risk: low
    parameters: { type: object, properties: { city: { type: string } }, required: [city] }
    http: { method: GET, url: "${MOCK}/weather" }
"#;
    const WORKFLOW: &str = r#"
name: weather
state: { reply: {} }
start: ask
nodes:
  ask:
    agent: { model: m, prompt: "What is the weather in Oslo?", tools: [get_weather], temperature: 0 }
    set: { reply: "{{ result.text }}" }
"#;
    let mut setup = Setup::new(Store::Sqlite, Project::new(SETTINGS, &[WORKFLOW])).await;
    setup.variables.push(("MODEL_URL", std::env::var("OPENAI_BASE_URL").unwrap()));
    let app = setup.start().await;
    app.mock().on("/weather", [Reply::json(200, json!({ "celsius": 17 }))]);

    app.submit("real", "weather", json!({})).await;
    let status = wait_for_real_model(&app, "real").await;
    assert_eq!(status["status"], "completed", "{status}");
    assert_eq!(
        app.mock().all().iter().map(|request| request.uri.to_string()).collect::<Vec<_>>(),
        ["/weather?city=Oslo"]
    );
    assert_mentions(&status["state"]["reply"], "17");
    println!("{} {}", status["state"]["reply"], status["cost"]);
}

/// Returns the status at the run's first pause or end. A model on a CPU can take longer than the tests' timeout.
pub async fn wait_for_real_model(app: &App, thread_id: &str) -> Value {
    loop {
        let response = app.get(&format!("{thread_id}/status?wait=30")).await;
        if response.code != 202 {
            return response.expect(200);
        }
    }
}
