//! Budgets of users and tenants, and sums over the ledger.

mod children;

use sqlx::{Connection, PgConnection};

use crate::support::*;

on_both_stores!(
    fifty_calls_at_once_spend_no_more_than_the_budget,
    a_hold_shows_as_reserved_and_is_released_however_its_call_ends,
    an_operator_raises_one_users_budget,
    the_sums_match_the_threads_own_records,
);

/// Each call costs 0.001 USD, which is also its worst case.
const FLAT: &str = r#"
format: 1
models:
  m: { provider: openai, model: flat, base_url: "${MOCK}/v1", price: { input: 0, output: 10 }, max_output_tokens: 100, retry: { attempts: 1 } }
"#;
const ASK: &str = "name: ask\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi } } }";

async fn with_budget(store: Store, budget: &str) -> App {
    let or_stop = ASK.replace("name: ask", "name: or_stop").replace("hi }", "hi }, on_error: end");
    let app = App::with_settings(store, &format!("{FLAT}budgets: [{budget}]"), &[ASK, &or_stop]).await;
    app.mock().model([Reply::says("hi")]);
    app
}

async fn balance(app: &App, query: &str) -> Value {
    let budget = &app.get(&format!("/v1/budgets?{query}")).await.expect(200)["items"][0];
    json!([budget["spent_usd"], budget["reserved_usd"]])
}

async fn fifty_calls_at_once_spend_no_more_than_the_budget(store: Store) {
    let app = with_budget(store, "{ per: tenant, period: month, max_cost_usd: 0.0035 }").await;
    let second = if store == Store::Postgres { Some(app.setup.serve().await) } else { None };
    let replicas: [&Client; 2] = [&app, second.as_deref().unwrap_or(&app)];
    futures_util::future::join_all(
        (0..50).map(async |n| replicas[n % 2].run(&format!("t{n}"), "or_stop", json!({})).await),
    )
    .await;
    assert_eq!(app.mock().model_requests().len(), 3);
    assert_eq!(
        (balance(&app, "").await, &app.get("/v1/costs").await["total"]["usd"]),
        (json!(["0.003", "0"]), &json!("0.003"))
    );
}

async fn a_hold_shows_as_reserved_and_is_released_however_its_call_ends(store: Store) {
    let mut app = with_budget(store, "{ per: tenant, period: day, max_cost_usd: 1 }").await;
    app.mock().model([Reply::json(400, json!({}))]);
    app.run("refused", "ask", json!({})).await;
    assert_eq!(balance(&app, "").await, json!(["0", "0"]));

    app.mock().model([Reply::never(), Reply::never(), Reply::says("hi")]);
    app.submit("cancelled", "ask", json!({})).await;
    app.submit("crashed", "ask", json!({})).await;
    app.mock().model_received(3).await;
    assert_eq!(balance(&app, "").await, json!(["0", "0.002"]));

    assert_eq!(app.post("cancelled/cancel", json!({})).await["cost"]["unpriced_calls"], 1);
    assert_eq!(balance(&app, "").await, json!(["0.001", "0.001"]), "a call that was cut off counts as its worst case");
    app.crash_and_restart().await;
    app.until("crashed", "completed").await;
    assert_eq!(balance(&app, "").await, json!(["0.003", "0"]));
}

async fn an_operator_raises_one_users_budget(store: Store) {
    let mut app = App::with_settings(store, FLAT, &[ASK]).await;
    app.mock().model([Reply::says("hi")]);
    let ask = async |app: &App, user: &str| {
        app.post(&format!("{user}/run?wait=30"), json!({ "workflow": "ask", "user_id": user })).await.expect(200)
    };
    ask(&app, "ann").await;
    app.setup
        .project
        .write("heddle.yaml", format!("{FLAT}budgets: [{{ per: user, period: month, max_cost_usd: 0.001 }}]"));
    app.crash_and_restart().await;

    let interrupt = ask(&app, "ann").await["interrupts"][0].clone();
    assert_eq!(
        (&interrupt["kind"], &interrupt["details"]["spent_usd"]),
        (&json!("budget"), &json!("0.001")),
        "earlier spending counts"
    );
    assert_eq!(ask(&app, "bob").await["status"], "completed");
    app.answer("ann", &interrupt, json!({ "decision": "approve", "max_cost_usd": "0.0015" }))
        .await
        .expect_problem(422, "invalid_decision");
    assert_eq!(
        app.answer("ann", &interrupt, json!({ "decision": "approve", "max_cost_usd": "0.003" })).await["status"],
        "completed"
    );
    assert_eq!(ask(&app, "ann").await["status"], "completed");
    assert_eq!(
        (&ask(&app, "ann").await["status"], &ask(&app, "bob").await["status"]),
        (&json!("interrupted"), &json!("interrupted"))
    );
    assert_eq!(balance(&app, "user_id=ann").await, json!(["0.003", "0"]));
}

async fn the_sums_match_the_threads_own_records(store: Store) {
    let keys = "auth: { keys: [{ name: a, key: a, tenant: acme, roles: [admin] }, { name: b, key: b, roles: [admin] }, { name: c, key: c, roles: [client] }] }";
    let two = "name: two\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi }, next: b }, b: { workflow: ask } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{keys}"), &[ASK, two]).await;
    app.mock().model([Reply::says_without_usage("no usage"), Reply::says("hi")]);
    let acme = app.with_key("a");
    for (thread, workflow, user) in
        [("t1", "two", json!("=1+1")), ("t2", "ask", json!("ann, \"A\"")), ("t3", "two", Value::Null)]
    {
        acme.post(&format!("{thread}/run?wait=30"), json!({ "workflow": workflow, "user_id": user })).await.expect(200);
    }
    app.with_key("b").run("t1", "ask", json!({})).await;
    let mut own = Vec::new();
    for thread in ["t1", "t2", "t3"] {
        own.push(
            acme.get(&format!("{thread}/costs")).await["total"]["usd"]
                .as_str()
                .unwrap()
                .parse::<rust_decimal::Decimal>()
                .unwrap(),
        );
    }
    assert_eq!(Client::send(acme.request(reqwest::Method::DELETE, "t3")).await.code, 204);

    for group_by in ["", "workflow", "node", "model", "user", "tenant", "day", "day,user,node", "user,node"] {
        let report = acme.get(&format!("/v1/costs?group_by={group_by}")).await.expect(200);
        let items = list(&report["items"])
            .iter()
            .map(|item| item["usd"].as_str().unwrap().parse::<rust_decimal::Decimal>().unwrap());
        assert_eq!(items.sum::<rust_decimal::Decimal>(), own.iter().sum());
        assert_eq!(
            json!([report["total"]["usd"], report["total"]["calls"], report["total"]["unpriced_calls"]]),
            json!(["0.00176", 5, 1])
        );
        let (mut one_by_one, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = acme.get(&format!("/v1/costs?group_by={group_by}&limit=1{cursor}")).await.expect(200);
            assert_eq!(page["total"], report["total"]);
            one_by_one.extend(list(&page["items"]).iter().cloned());
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        assert_eq!(json!(one_by_one), report["items"]);
    }
    let csv = "workflow,user_id,usd,calls,unpriced_calls,input_tokens,cached_input_tokens,output_tokens\n\
        ask,\"ann, \"\"A\"\"\",0.00044,1,0,1000,400,100\ntwo,,0.00088,2,0,2000,800,200\ntwo,'=1+1,0.00044,2,1,1000,400,100\n";
    assert_eq!(acme.with("accept", "text/csv").get("/v1/costs?group_by=workflow,user").await.body, csv);
    assert_eq!(acme.get("/v1/costs?to=2020-01-01").await["total"]["calls"], 0);
    acme.get("/v1/costs?after=7").await.expect_problem(400, "invalid_query");
    acme.get("/v1/costs?group_by=colour").await.expect_problem(400, "invalid_query");
    app.with_key("c").get("/v1/costs").await.expect_problem(403, "forbidden");
}

#[tokio::test]
async fn a_public_price_is_used_only_for_a_known_model_at_its_own_provider() {
    // No call is made: a budget of nothing stops each, and says what it could cost.
    let models = [
        ("provider: openai, model: gpt-4.1-mini", Some("0.0016")),
        ("provider: openai, model: gpt-4.1-mini, price: { input: 0, output: 7 }", Some("0.007")),
        ("provider: openai, model: made-up", None),
        ("provider: openai, model: gpt-4.1-mini, base_url: '${MOCK}'", None),
    ];
    for (model, worst) in models {
        let mut setup = Setup::new(
            Store::Sqlite,
            Project::new(&format!("format: 1\nmodels: {{ m: {{ {model}, max_output_tokens: 1000 }} }}"), &[ASK]),
        )
        .await;
        setup.variables.push(("ALL_PROXY", setup.mock.url.clone()));
        let status = setup
            .start()
            .await
            .post("t/run?wait=30", json!({ "workflow": "ask", "max_cost_usd": 0 }))
            .await
            .expect(200);
        match worst {
            Some(worst) => assert_mentions(&status["interrupts"][0]["details"]["next_call_usd"], worst),
            None => assert_eq!(status["error"]["code"], "unpriced_model"),
        }
    }
    let free = App::with_settings(Store::Sqlite, &FLAT.replace("output: 10", "output: 0"), &[ASK]).await;
    free.mock().model([Reply::says("hi")]);
    assert_eq!(
        free.post("t/run?wait=30", json!({ "workflow": "ask", "max_cost_usd": 0 })).await["status"],
        "completed"
    );
}

#[tokio::test]
async fn a_call_that_cost_nothing_leaves_its_money_to_the_runs_next() {
    let workflow = "name: w\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi }, on_error: b }, b: { agent: { model: m, prompt: hi } } }";
    let app = App::with_settings(
        Store::Sqlite,
        &format!("{FLAT}budgets: [{{ per: tenant, period: month, max_cost_usd: 0.001 }}]"),
        &[workflow],
    )
    .await;
    app.mock().model([Reply::json(400, json!({})), Reply::says("hi")]);
    assert_eq!(app.run("t", "w", json!({})).await["cost"]["usd"], "0.001");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_tenant_whose_budget_is_locked_holds_up_no_other() {
    let settings = format!("{FLAT}budgets: [{{ per: tenant, period: day, max_cost_usd: 1 }}]{KEYS}");
    let app = App::with_settings(Store::Postgres, &settings, &[ASK]).await;
    app.mock().model([Reply::says("hi")]);
    let (desk, rival) = (app.with_key("desk-key"), app.with_key("rival-key"));
    desk.run("first", "ask", json!({})).await;

    let mut other_replica = PgConnection::connect(&app.setup.database_url).await.unwrap();
    sqlx::raw_sql("begin; select 1 from spending for update").execute(&mut other_replica).await.unwrap();
    desk.submit("held", "ask", json!({})).await;
    let waiting =
        "select wait_event_type from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    app.setup.until_sql(waiting, &["Lock"]).await;
    assert_eq!(rival.run("free", "ask", json!({})).await["status"], "completed");

    other_replica.close().await.unwrap();
    desk.until("held", "completed").await;
}
