//! Requests that come again, with or without an `Idempotency-Key`.

use super::*;

on_both_stores!(only_the_first_decision_of_a_run_may_name_no_interrupt, a_repeat_does_not_approve_a_queued_run);

async fn only_the_first_decision_of_a_run_may_name_no_interrupt(store: Store) {
    let mut app = start(store, &[]).await;
    let pay = |amount: u32| Reply::calls(&[("pay", &json!({ "amount": amount }).to_string())]);
    app.mock().model([pay(1), pay(2), Reply::says("Done"), pay(3), Reply::says("Done")]);
    let root = Adapter::with_key(&app, "root-key");
    root.wait("t", saying("pay")).await.expect(200);
    let responses = futures_util::future::join_all((0..8).map(|_| root.wait("t", approving()))).await;
    assert_eq!(responses.iter().filter(|response| response.code == 200).count(), 1);

    app.crash_and_restart().await;
    let root = Adapter::with_key(&app, "root-key");
    let problem = root.wait("t", approving()).await.expect_problem(422, "invalid_decision");
    assert_mentions(&problem["message"], "an earlier interrupt was decided");
    assert_eq!(app.mock().count("/pay"), 1);

    root.wait("t", with(approving(), json!({ "checkpoint": root.state("t").await["checkpoint"] }))).await.expect(200);
    root.wait("t", saying("pay")).await.expect(200);
    root.wait("t", approving()).await.expect(200);
    assert_eq!(pluck(list(&app.mock().bodies("/pay")), "amount"), json!([1, 2, 3]));
}

async fn a_repeat_does_not_approve_a_queued_run(store: Store) {
    let app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    root.wait("t", saying("pay")).await.expect(200);
    let queued = json!({ "workflow": "chat", "input": { "messages": ["pay"] }, "if_busy": "enqueue" });
    root.0.post("t/run", queued).await.expect(202);
    root.wait("t", approving()).await.expect(200);
    root.0.until("t", "interrupted").await;
    root.wait("t", approving()).await.expect_problem(422, "invalid_decision");
    assert_eq!(app.mock().count("/pay"), 1);
}

fn keyed(app: &App, key: &str) -> Adapter {
    Adapter(app.with_key("root-key").with("idempotency-key", key))
}

#[tokio::test]
async fn a_start_counts_once_on_every_route_with_or_without_a_thread() {
    let app = start(Store::Sqlite, &[]).await;
    let body =
        with(saying(""), json!({ "input": { "messages": [{ "type": "human", "id": "1", "content": "hello" }] } }));
    for base in ["/threads/t/runs", "/runs"] {
        let (first, before) = (keyed(&app, "first"), app.mock().count(MODEL));
        let began = first.post(&format!("{base}/wait"), body.clone()).await;
        for route in ["", "/wait", "/stream"] {
            let again = first.post(&format!("{base}{route}"), body.clone()).await;
            assert_eq!(again.headers["content-location"], began.headers["content-location"], "{}", again.body);
            assert_eq!(again.body.to_string().contains("Hello there, friend"), !route.is_empty(), "{}", again.body);
        }
        first.post(base, saying("other")).await.expect_problem(422, "idempotency_key_reused");
        assert_eq!(app.mock().count(MODEL), before + 1);
    }
    keyed(&app, &"k".repeat(201)).wait("t", saying("hello")).await.expect_problem(422, "invalid_id");
}

#[tokio::test]
async fn a_repeat_neither_finds_the_thread_busy_nor_approves_the_next_call() {
    let app = start(Store::Sqlite, &[]).await;
    let pay = |amount: u32| Reply::calls(&[("pay", &json!({ "amount": amount }).to_string())]);
    app.mock().model([pay(40), pay(9000)]);
    for (key, body) in [("start", saying("pay")), ("approval", approving())] {
        let first = keyed(&app, key).wait("t", body.clone()).await.expect(200);
        assert_eq!(keyed(&app, key).wait("t", body).await.expect(200), first);
    }
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 40 }]));
}
