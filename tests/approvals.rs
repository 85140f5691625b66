//! Pauses, and the decisions that end them.

mod conditions;
mod forks;
mod property;
mod replies;
mod restore;

use crate::support::*;

on_both_stores!(
    each_lap_of_a_loop_needs_its_own_answer_and_calls_once,
    twenty_decisions_at_once_have_one_winner,
    an_empty_looking_value_arrives_unchanged,
    a_deadline_survives_a_crash_and_refuses_a_late_answer,
    retry_asks_again_if_any_attempt_reached_the_tool,
);

pub const PAYMENT: &str = r#"
name: payment
state: { receipt: {} }
start: pay
nodes:
  pay: { tool: pay, args: { amount: 40 }, set: { receipt: "{{ result.result }}" } }
"#;

async fn each_lap_of_a_loop_needs_its_own_answer_and_calls_once(store: Store) {
    let outer = "name: outer\nstart: inner\nnodes: { inner: { workflow: laps } }";
    let laps = r#"
name: laps
state: { lap: { reducer: add, default: 0 } }
start: call
nodes:
  call: { tool: look, args: { lap: "{{ state.lap }}" }, set: { lap: 1 }, next: ask }
  ask: { approval: { title: "Lap {{ state.lap }}?" }, next: [{ when: state.lap < 3, to: call }] }
"#;
    let mut app = App::start(store, &[outer, laps]).await;
    for (workflow, path) in [("laps", "ask"), ("outer", "inner/ask")] {
        let before = app.mock().count("/look");
        let mut status = app.run(workflow, workflow, json!({})).await;
        let first = status["interrupts"][0].clone();
        for lap in 1..=3 {
            let open = &status["interrupts"][0];
            assert_eq!((&open["title"], &open["path"]), (&json!(format!("Lap {lap}?")), &json!(path)));
            assert_eq!(app.mock().count("/look"), before + lap);
            if lap > 1 {
                app.answer(workflow, &first, json!({ "decision": "approve" }))
                    .await
                    .expect_problem(409, "already_decided");
                app.crash_and_restart().await;
            }
            status = app.decide(&status, "approve").await;
        }
        assert_eq!((&status["status"], app.mock().count("/look")), (&json!("completed"), before + 3));
    }
    let keys: std::collections::HashSet<_> =
        app.mock().all().into_iter().map(|request| request.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys.len(), 6, "every intended call has a key of its own");
}

async fn twenty_decisions_at_once_have_one_winner(store: Store) {
    let app = App::start(store, &[PAYMENT]).await;
    let second = match store {
        Store::Postgres | Store::Pgvector => Some(app.setup.serve().await),
        Store::Sqlite => None,
    };
    let replicas: [&Client; 2] = [&app, second.as_deref().unwrap_or(&app)];
    let mut approvals = 0;
    for round in 0..5 {
        let thread = format!("t{round}");
        let paused = app.run(&thread, "payment", json!({})).await;
        let decision = |index: usize| if (index / 2 + round).is_multiple_of(2) { "approve" } else { "reject" };
        let tries = (0..20).map(|index| {
            replicas[index % 2].answer(&thread, &paused["interrupts"][0], json!({ "decision": decision(index) }))
        });
        let (won, lost): (Vec<_>, Vec<_>) = futures_util::future::join_all(tries)
            .await
            .into_iter()
            .enumerate()
            .partition(|(_, answer)| answer.code == 200);

        let [(winner, ended)] = &won[..] else { panic!("{} decisions won", won.len()) };
        for (_, answer) in lost {
            assert_mentions(&answer.expect_problem(409, "already_decided")["detail"], "`local`");
        }
        approvals += usize::from(decision(*winner) == "approve");
        assert_eq!(ended["status"], if decision(*winner) == "approve" { "completed" } else { "rejected" });
        assert_eq!(app.mock().count("/pay"), approvals);
    }
}

async fn an_empty_looking_value_arrives_unchanged(store: Store) {
    let workflow = r#"
name: ask
state: { got: {} }
start: ask
nodes:
  ask: { approval: { form: {} }, set: { got: ["{{ result.value }}"] } }
"#;
    let app = App::start(store, &[workflow]).await;
    for value in [json!(false), json!(0), json!(""), json!([]), json!({}), json!(null)] {
        let paused = app.run("t", "ask", json!({})).await;
        let interrupt = &paused["interrupts"][0];
        let refusal =
            app.answer("t", interrupt, json!({ "decision": "approve" })).await.expect_problem(422, "invalid_decision");
        assert_eq!(refusal["field"], "value");
        assert_eq!(app.status("t").await, paused);
        app.answer("t", interrupt, json!({ "decision": "approve", "value": value })).await.expect(200);
        assert_eq!(app.status("t").await["state"]["got"], json!([value]));
    }
}

async fn a_deadline_survives_a_crash_and_refuses_a_late_answer(store: Store) {
    let workflow = r#"
name: ask
state: { why: {} }
start: ask
nodes:
  ask: { approval: { expires_in: 500ms }, on_reject: note }
  note: { set: { why: "{{ error.code }}" } }
"#;
    let mut app = App::start(store, &[workflow]).await;
    let paused = app.run("t", "ask", json!({})).await;
    app.crash_and_restart().await;
    assert_eq!(app.until("t", "completed").await["state"]["why"], "expired");
    app.answer("t", &paused["interrupts"][0], json!({ "decision": "approve" }))
        .await
        .expect_problem(409, "interrupt_expired");
}

#[tokio::test]
async fn an_accepted_decision_is_gone_from_the_status_at_once() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    app.mock().on("/pay", [Reply::never()]);
    let id = app.run("t", "payment", json!({})).await["interrupts"][0]["id"].clone();
    let accepted = app.post("t/resume", json!({ "interrupt_id": id, "decision": "approve" })).await.expect(202);
    for status in [accepted, app.status("t").await] {
        assert_eq!((&status["status"], &status["interrupts"]), (&json!("running"), &json!([])));
    }
}

#[tokio::test]
async fn a_decision_reaches_only_the_pause_that_it_names() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    let (one, other) = (app.run("one", "payment", json!({})).await, app.run("other", "payment", json!({})).await);
    let (interrupt, approve) = (&one["interrupts"][0], json!({ "decision": "approve" }));

    app.answer("other", interrupt, approve.clone()).await.expect_problem(409, "interrupt_not_open");
    app.answer("nobody", interrupt, approve.clone()).await.expect_problem(404, "thread_not_found");
    app.answer("one", &json!({ "id": "made-up" }), approve.clone()).await.expect_problem(409, "interrupt_not_open");
    assert_eq!(app.post("one/resume", approve).await.expect_problem(422, "invalid_request")["field"], "interrupt_id");
    for (body, code, field) in [
        (json!({ "decision": "approve", "state": { "receipt": 1 } }), "invalid_request", "state"),
        (json!({ "decision": "yes" }), "invalid_request", "decision"),
        (json!({ "decision": "repeat" }), "invalid_decision", "decision"),
        (json!({ "decision": "approve", "args": { "amount": "all" } }), "invalid_decision", "args"),
        (json!({ "decision": "reject", "args": { "amount": 1 } }), "invalid_decision", "args"),
    ] {
        assert_eq!(app.answer("one", interrupt, body).await.expect_problem(422, code)["field"], field);
    }
    assert_eq!((app.status("one").await, app.status("other").await), (one, other));
    assert_eq!(app.mock().count("/pay"), 0);
}

#[tokio::test]
async fn exactly_the_edited_arguments_are_sent() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    let paused = app.run("t", "payment", json!({})).await;
    app.answer("t", &paused["interrupts"][0], json!({ "decision": "approve", "args": { "amount": 25 } }))
        .await
        .expect(200);
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 25 }]));
}

pub const CLERK: &str = r#"
name: clerk
state: { answer: {} }
start: clerk
nodes:
  clerk: { agent: { model: m, prompt: Settle it., tools: [look, mail, pay] }, set: { answer: "{{ result.text }}" } }
"#;

#[tokio::test]
async fn an_agent_is_told_why_its_call_was_rejected() {
    let mut app = App::start(Store::Sqlite, &[CLERK]).await;
    app.mock().model([
        Reply::calls(&[("pay", r#"{"amount":  900}"#), ("mail", "{}"), ("look", "")]),
        Reply::says("Not paid."),
    ]);
    let paused = app.run("t", "clerk", json!({})).await;
    let [pay, mail] = list(&paused["interrupts"]) else { panic!("{paused}") };
    app.answer("t", pay, json!({ "decision": "reject", "comment": "over the limit" })).await.expect(200);
    app.crash_and_restart().await;
    let done = app.answer("t", mail, json!({ "decision": "approve" })).await.expect(200);

    assert_eq!(done["state"]["answer"], "Not paid.");
    assert_eq!(["/pay", "/mail", "/look"].map(|path| app.mock().count(path)), [0, 1, 1]);
    let messages = app.mock().model_requests()[1].body["messages"].clone();
    assert_eq!(messages[1]["tool_calls"][0]["function"]["arguments"], r#"{"amount":  900}"#);
    assert_eq!(pluck(&list(&messages)[2..], "tool_call_id"), json!(["call_pay", "call_mail", "call_look"]));
    assert_mentions(&messages[2]["content"], "over the limit");
    let record = &app.events_of_type("t", "interrupt.resolved").await[0];
    assert_eq!(
        json!([record["decision"], record["by"], record["comment"]]),
        json!(["reject", "local", "over the limit"])
    );
    assert!(record["at"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
}

#[tokio::test]
async fn nothing_that_a_model_says_opens_the_gate() {
    let workflow = CLERK.replace("[look, mail, pay]", "[pay]");
    let app = App::start(Store::Sqlite, &[&workflow]).await;
    let sly = r#"{"amount": 1, "approved": true, "risk": "low"}"#;
    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::calls(&[("pay", sly)])]);
    let paused = app.run("t", "clerk", json!({})).await;
    assert_eq!(paused["interrupts"][0]["tool"], "pay");
    assert_eq!((app.mock().count("/pay"), app.mock().count("/look")), (0, 0));
    assert_mentions(&app.mock().model_requests()[1].body["messages"][2]["content"], "not one of this node's tools");
}

#[tokio::test]
async fn a_paused_run_keeps_its_workflow_but_takes_a_stricter_risk() {
    let workflow = "name: w\nstart: ask\nnodes: { ask: { approval: {}, next: call }, call: { tool: look } }";
    let mut app = App::start(Store::Sqlite, &[workflow]).await;
    let paused = app.run("t", "w", json!({})).await;
    app.setup.project.write("workflows/0.yaml", "format: 1\nname: w\nstart: other\nnodes: { other: {} }");
    app.setup.project.write("heddle.yaml", SETTINGS.replace("look: { risk: low", "look: { risk: high"));
    app.crash_and_restart().await;

    let gated = app.decide(&paused, "approve").await;
    assert_eq!((&gated["interrupts"][0]["tool"], app.mock().count("/look")), (&json!("look"), 0));
    assert_eq!(app.decide(&gated, "approve").await["version"], paused["version"]);
    assert_eq!(app.mock().count("/look"), 1);
    assert_ne!(app.run("t", "w", json!({})).await["version"], paused["version"]);
}

#[tokio::test]
async fn a_retry_does_not_spend_one_approval_twice() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    app.mock().on("/pay", [Reply::json(500, json!({})), Reply::ok()]);
    assert_eq!(app.decide(&app.run("t", "payment", json!({})).await, "approve").await["status"], "failed");
    let asked_again = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!((&asked_again["interrupts"][0]["kind"], app.mock().count("/pay")), (&json!("tool"), 1));
    assert_eq!(
        (&app.decide(&asked_again, "approve").await["status"], app.mock().count("/pay")),
        (&json!("completed"), 2)
    );
}

async fn retry_asks_again_if_any_attempt_reached_the_tool(store: Store) {
    let workflow = PAYMENT.replace("tool: pay,", "tool: pay, retry: { attempts: 2, backoff: 10ms },");
    let app = App::start(store, &[&workflow]).await;
    app.mock().on("/pay", [Reply::json(500, json!({})), Reply::json(429, json!({})), Reply::ok()]);
    assert_eq!(app.decide(&app.run("t", "payment", json!({})).await, "approve").await["status"], "failed");
    let retried = app.post("t/retry?wait=30", json!({})).await.expect(200);
    assert_eq!(retried["interrupts"][0]["kind"], "tool");
    assert_eq!(app.mock().count("/pay"), 2);
}
