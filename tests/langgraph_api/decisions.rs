//! Cards of each kind, and the ways in which they are answered.

use super::*;

on_both_stores!(a_stale_tab_cannot_approve_the_next_call, several_calls_are_decided_together_or_not_at_all);

async fn a_stale_tab_cannot_approve_the_next_call(store: Store) {
    let app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    let pay = |amount: u32| Reply::calls(&[("pay", &json!({ "amount": amount }).to_string())]);
    app.mock().model([pay(40), pay(9000), Reply::says("Done")]);
    let first = root.wait("t", saying("pay")).await.expect(200)["__interrupt__"][0]["id"].clone();
    let seen = with(approving(), json!({ "input": {}, "checkpoint": root.state("t").await["checkpoint"] }));

    let clicks = futures_util::future::join_all((0..8).map(|_| root.wait("t", seen.clone()))).await;
    assert_eq!(clicks.iter().filter(|click| click.code == 200).count(), 1);
    root.wait("t", seen).await.expect_problem(409, "stale_checkpoint");
    let by_id =
        json!({ "command": { "resume": { first.as_str().unwrap(): { "decisions": [{ "type": "approve" }] } } } });
    root.wait("t", with(approving(), by_id)).await.expect_problem(409, "already_decided");
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 40 }]));

    root.decide_by_id("t", json!({ "type": "reject" })).await.expect(200);
    root.wait("t", approving()).await.expect_problem(409, "interrupt_not_open");
    assert_eq!(
        pluck(&root.0.events_of_type("t", "interrupt.resolved").await, "decision"),
        json!(["approve", "reject"])
    );
}

async fn several_calls_are_decided_together_or_not_at_all(store: Store) {
    let app = start(store, &[]).await;
    let (root, desk) = (Adapter::with_key(&app, "root-key"), Adapter::with_key(&app, "desk-key"));
    let card = root.wait("t", saying("both")).await.expect(200)["__interrupt__"][0].clone();
    let actions = list(&card["value"]["action_requests"]);
    assert_eq!(pluck(actions, "name"), json!(["mail", "pay"]));
    let resuming = |resume| json!({ "assistant_id": "chat", "command": { "resume": resume } });
    let (id, yes) = (card["id"].as_str().unwrap(), json!({ "type": "approve" }));
    let edit = |amount| json!({ "type": "edit", "edited_action": { "name": "pay", "args": { "amount": amount } } });

    assert_mentions(&root.wait("t", deciding(json!([yes, yes]))).await.expect(422)["message"], "several actions wait");
    root.wait("t", resuming(json!({ id: { "decisions": [yes, edit("some")] } }))).await.expect(422);
    desk.wait("t", resuming(json!({ id: { "decisions": [yes, yes] } }))).await.expect(403);
    let twice = json!({ id: { "decisions": [yes, yes] }, actions[1]["id"].as_str().unwrap(): { "decisions": [yes] } });
    assert_mentions(&root.wait("t", resuming(twice)).await.expect(422)["message"], "twice");
    assert_eq!(app.mock().count("/mail"), 0);

    let seen = json!({ "checkpoint": root.state("t").await["checkpoint"] });
    root.wait("t", with(deciding(json!([{ "type": "reject" }, edit("7")])), seen)).await.expect(200);
    assert_eq!((app.mock().count("/mail"), app.mock().bodies("/pay")), (0, json!([{ "amount": 7 }])));

    // Each may also be decided alone, by whoever has the right.
    let mail =
        desk.wait("u", saying("both")).await.expect(200)["__interrupt__"][0]["value"]["action_requests"][0]["id"]
            .clone();
    let rest = desk.wait("u", resuming(json!({ mail.as_str().unwrap(): { "decisions": [yes] } }))).await.expect(200);
    assert_eq!(pluck(list(&rest["__interrupt__"][0]["value"]["action_requests"]), "name"), json!(["pay"]));
    assert_eq!(app.mock().count("/mail"), 1);
}

#[tokio::test]
async fn going_to_the_end_rejects_what_waits_and_asks_the_model_no_more() {
    let app = start(Store::Sqlite, &[]).await;
    let (root, desk) = (Adapter::with_key(&app, "root-key"), Adapter::with_key(&app, "desk-key"));
    root.wait("t", saying("both")).await.expect(200);
    let end = json!({ "assistant_id": "chat", "input": {}, "command": { "goto": "__end__" } });
    desk.wait("t", end.clone()).await.expect_problem(403, "forbidden");

    let values = root.wait("t", end.clone()).await.expect(200);
    assert_eq!(pluck(list(&values["messages"]), "status"), json!([null, null, "error", "error"]));
    assert_eq!(pluck(&root.0.events_of_type("t", "interrupt.resolved").await, "decision"), json!(["reject", "reject"]));
    assert_eq!(root.get("/threads/t").await["status"], "idle");
    assert_eq!(app.mock().all().len(), 1);
    root.wait("t", end).await.expect_problem(409, "interrupt_not_open");
}

#[tokio::test]
async fn a_form_is_filled_in_by_editing_its_card() {
    let form = r#"
name: refund
state: { answer: {} }
start: ask
nodes:
  ask:
    approval:
      title: How much?
      form: { type: object, properties: { amount: { type: integer }, code: { type: string }, urgent: { type: boolean } }, required: [amount] }
    set: { answer: "{{ result.value }}" }
"#;
    let app = start(Store::Sqlite, &[form]).await;
    let (root, refund) = (Adapter::with_key(&app, "root-key"), json!({ "assistant_id": "refund" }));
    let paused = root.wait("t", with(refund.clone(), json!({ "if_not_exists": "create" }))).await.expect(200);
    let card = &paused["__interrupt__"][0]["value"];
    assert_eq!(card["action_requests"][0]["description"], "How much?");
    assert_eq!(card["action_requests"][0]["args"], json!({ "amount": "", "code": "", "urgent": "" }));
    assert_eq!(card["review_configs"][0]["allowed_decisions"], json!(["edit", "reject"]));

    root.wait("t", with(approving(), refund.clone())).await.expect_problem(422, "invalid_decision");
    let filled = json!({ "name": "ask", "args": { "amount": "12", "code": "007", "urgent": "" } });
    let done = root.wait("t", with(deciding(json!([{ "type": "edit", "edited_action": filled }])), refund)).await;
    assert_eq!(done.expect(200), json!({ "answer": { "amount": 12, "code": "007" } }));
}

#[tokio::test]
async fn a_budget_is_raised_by_editing_its_card() {
    let capped = CHAT.replace("name: chat", "name: capped\nlimits: { max_cost_usd: 0.000001 }");
    let app = start(Store::Sqlite, &[&capped]).await;
    let (root, capped) = (Adapter::with_key(&app, "root-key"), json!({ "assistant_id": "capped" }));
    let paused = root.wait("t", with(saying("hello"), capped.clone())).await.expect(200);
    assert_eq!(
        paused["__interrupt__"][0]["value"]["action_requests"][0]["args"],
        json!({ "max_cost_usd": "0.000001" })
    );
    let raise = json!([{ "type": "edit", "edited_action": { "name": "reply", "args": { "max_cost_usd": "1" } } }]);
    assert_eq!(root.wait("t", with(deciding(raise), capped)).await["messages"][1]["content"], "Hello there, friend");
}

#[tokio::test]
async fn a_call_in_doubt_is_not_repeated_by_a_plain_approval() {
    let app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    app.mock().on("/pay", [Reply::json(504, json!({}))]);
    root.wait("t", saying("pay")).await.expect(200);
    let doubt = root.wait("t", approving()).await.expect(200);
    assert_eq!(doubt["__interrupt__"][0]["value"]["review_configs"][0]["allowed_decisions"], json!(["reject"]));
    root.decide_by_id("t", json!({ "type": "approve" })).await.expect_problem(422, "invalid_decision");
    let done = root.decide_by_id("t", json!({ "type": "done", "value": "receipt" })).await.expect(200);
    assert_eq!((&done["messages"][3]["content"], app.mock().count("/pay")), (&json!("Paid"), 1));
}
