//! Embedding calls respect budgets and the server's limits.

use std::time::Duration;

use super::{DECLARED, FIND, all_embedded, search, sources, upload};
use crate::memory::remember;
use crate::support::*;

on_both_stores!(
    concurrent_recalls_stop_at_the_user_budget,
    first_call_of_a_period_counts_while_in_flight,
    exhausted_tenant_budget_stops_only_that_tenants_indexing,
    parallel_searches_stop_at_the_run_budget,
);

/// The mock bills one token per byte of input, at 0.001 USD each.
async fn start_app(store: Store, extra_settings: &str, workflows: &[&str]) -> App {
    let settings = embeddings::settings("one")
        .replace("input: 0.02", "input: 1000")
        .replace("tools:\n", "tools:\n  find: { risk: low, search: { collection: kb } }\n");
    let settings = settings + DECLARED + extra_settings;
    let setup = Setup::new(store, Project::new(&settings, workflows)).await;
    setup.mock.respond(embeddings::PATH, |request, _| build_reply(&request.body));
    setup.start().await
}

fn build_reply(body: &Value) -> Reply {
    let inputs = list(&body["input"]);
    let data: Value = inputs.iter().map(|_| json!({ "embedding": [1, 0] })).collect();
    let token_count: usize = inputs.iter().map(|input| input.as_str().unwrap().len()).sum();
    Reply::json(200, json!({ "data": data, "usage": { "prompt_tokens": token_count } }))
}

async fn concurrent_recalls_stop_at_the_user_budget(store: Store) {
    let app = start_app(store, "budgets: [{ per: user, period: day, max_cost_usd: 0.02 }]", &[FIND]).await;
    let recall = async |user_id: &str| {
        let path = format!("/v1/users/{user_id}/memories/search");
        app.post(&path, json!({ "query": "tea" })).await.expect(200)["items"][0].take()
    };
    for user_id in ["ann", "bob"] {
        remember(&app, user_id, json!({ "text": "tea" })).await;
        assert_eq!(recall(user_id).await["similarity"], 1.0);
    }
    futures_util::future::join_all((0..20).map(|_| recall("ann"))).await;
    for _ in 0..4 {
        recall("ann").await;
    }

    // The first call cost 0.006. Each later one costs 0.003, and needs 0.005 to be available.
    assert_eq!(app.get("/v1/budgets?user_id=ann").await["items"][0]["spent_usd"], "0.018");
    assert_eq!(app.mock().count(embeddings::PATH), 6);
    let by_keywords = recall("ann").await;
    assert_eq!([&by_keywords["text"], &by_keywords["similarity"]], [&json!("tea"), &Value::Null]);
    assert_eq!(recall("bob").await["similarity"], 1.0);
}

async fn first_call_of_a_period_counts_while_in_flight(store: Store) {
    let app = start_app(store, "budgets: [{ per: tenant, period: day, max_cost_usd: 0.005 }]", &[FIND]).await;
    let gate = Gate::default();
    let reply_gate = gate.clone();
    app.mock().respond(embeddings::PATH, move |request, _| build_reply(&request.body).behind(&reply_gate));
    let search_during_first_call = async {
        app.mock().received(embeddings::PATH, 1).await;
        search(&app, json!({ "query": "tea" })).await;
        gate.open();
    };
    tokio::join!(search(&app, json!({ "query": "tea" })), search_during_first_call);
    assert_eq!(app.mock().count(embeddings::PATH), 1);
    assert_eq!(app.get("/v1/budgets").await["items"][0]["spent_usd"], "0.003");
}

async fn exhausted_tenant_budget_stops_only_that_tenants_indexing(store: Store) {
    let budget = "budgets: [{ per: tenant, period: day, max_cost_usd: 0.001, tenant: acme }]";
    let app = start_app(store, &format!("{budget}{KEYS}"), &[FIND]).await;
    let limited = app.with_key("root-key");
    let unlimited = app.with_key("rival-key");
    upload(&limited, "source=a.txt", "Limited tenant.").await.expect(200);
    app.server.process.line_with("remaining budget").await;
    upload(&unlimited, "source=b.txt", "Unlimited tenant.").await.expect(200);
    all_embedded(&unlimited).await;

    assert_eq!(sources(&limited, "tenant", json!({})).await, json!(["a.txt"]));
    let status = limited.run("t", "find", json!({ "q": "tenant", "filter": {} })).await;
    assert_eq!(pluck(list(&status["state"]["hits"]), "source"), json!(["a.txt"]));
    assert_eq!(embeddings::texts(app.mock()), ["b\nUnlimited tenant."]);
    assert_eq!(limited.get("/v1/budgets").await["items"][0]["spent_usd"], "0");
}

async fn parallel_searches_stop_at_the_run_budget(store: Store) {
    let actions = [("node", "search: { collection: kb, query: tea }"), ("tool", "tool: find, args: { query: tea }")];
    let workflows = actions.map(|(name, action)| {
        let node = format!("{{ for_each: [1, 2, 3, 4, 5, 6], {action} }}");
        format!("name: {name}\nlimits: {{ max_cost_usd: 0.012 }}\nstart: a\nnodes: {{ a: {node} }}")
    });
    let app = start_app(store, "", &workflows.each_ref().map(String::as_str)).await;
    for (name, _) in actions {
        let status = app.run(name, name, json!({})).await;
        assert_eq!([&status["status"], &status["cost"]["usd"]], ["completed", "0.009"], "{name}");
    }
    assert_eq!(app.mock().count(embeddings::PATH), 6);
}

#[tokio::test]
async fn unpriced_model_is_not_called_under_a_budget() {
    let settings = embeddings::settings("one").replace(", price: { input: 0.02, output: 0 }", "");
    let budget = "budgets: [{ per: tenant, period: day, max_cost_usd: 1 }]";
    let app = App::with_settings(Store::Sqlite, &format!("{settings}{DECLARED}{budget}"), &[FIND]).await;
    app.post("/v1/knowledge/kb/search", json!({ "query": "tea" })).await.expect_problem(422, "unpriced_model");
    assert_eq!(app.mock().count(embeddings::PATH), 0);
}

#[tokio::test]
async fn accepted_batch_size_is_remembered() {
    let app = start_app(Store::Sqlite, "", &[FIND]).await;
    app.mock().respond(embeddings::PATH, |request, _| match list(&request.body["input"]).len() {
        ..=10 => build_reply(&request.body),
        _ => Reply::json(400, json!({})),
    });
    let rows: String = (0..200).map(|index| format!("row {index}\n")).collect();
    upload(&app, "source=a.csv", format!("name\n{rows}")).await.expect(200);
    all_embedded(&app).await;
    let sizes = app.mock().requests(embeddings::PATH).into_iter().map(|request| list(&request.body["input"]).len());
    assert_eq!(sizes.filter(|size| *size > 10).collect::<Vec<_>>(), [64, 32, 16]);
}

#[tokio::test]
async fn retry_after_delays_indexing_and_queries() {
    let app = start_app(Store::Sqlite, "", &[FIND]).await;
    app.mock().respond(embeddings::PATH, |request, index| match index {
        0 => Reply::json(429, json!({})).header("retry-after", "5"),
        _ => build_reply(&request.body),
    });
    upload(&app, "source=a.txt", "Tea.").await.expect(200);
    app.server.process.line_with("Retry-After").await;
    upload(&app, "source=b.txt", "Coffee.").await.expect(200);
    assert_eq!(search(&app, json!({ "query": "tea" })).await[0]["source"], "a.txt");
    all_embedded(&app).await;

    let requests = app.mock().requests(embeddings::PATH);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(5));
}
