//! Long-term memories.

mod retention;
mod visibility;

use jiff::{Timestamp, ToSpan};

use crate::support::*;

on_both_stores!(
    owners_with_lookalike_ids_never_meet,
    a_missing_user_is_an_error_and_no_shared_scope,
    a_word_from_the_middle_of_a_chinese_or_japanese_sentence_is_found,
    a_repeat_updates_and_the_old_and_the_untimely_rank_lower,
    a_sweep_forgets_by_value_and_not_by_age,
    a_failed_or_changed_embedding_model_loses_nothing_and_is_paid_for,
    erasing_a_user_leaves_only_the_amounts,
    the_shop_asks_for_an_order_once_and_recalls_it_in_a_new_thread,
);

const NOTES: &str = r#"
name: notes
state: { say: { input: optional }, ask: { input: optional }, found: {} }
start: choose
nodes:
  choose: { next: [{ when: state.say, to: keep }, { to: look }] }
  keep: { remember: { text: "{{ state.say }}", importance: 4, metadata: { from: "{{ run.thread_id }}" } }, set: { found: "{{ result }}" } }
  look: { recall: { query: "{{ state.ask }}" }, set: { found: "{{ result }}" } }
"#;

pub async fn remember(app: &Client, user: &str, memory: Value) -> Value {
    app.post(&format!("/v1/users/{user}/memories"), memory).await.expect(200)
}

async fn recall(app: &Client, user: &str, query: &str) -> Value {
    app.post(&format!("/v1/users/{user}/memories/search"), json!({ "query": query })).await.expect(200)["items"].take()
}

async fn texts(app: &Client, user: &str, query: &str) -> Value {
    pluck(list(&recall(app, user, query).await), "text")
}

async fn listed(app: &Client, user: &str) -> Value {
    app.get(&format!("/v1/users/{user}/memories")).await.expect(200)["items"].take()
}

fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - (days * 24).hours()
}

async fn owners_with_lookalike_ids_never_meet(store: Store) {
    let app = App::with_keys(store, &[NOTES]).await;
    let (desk, rival, owners) =
        (app.with_key("desk-key"), app.with_key("rival-key"), ["a_b", "a-b", "a%25", "a_bc", "A_B"]);
    for owner in owners {
        remember(&desk, owner, json!({ "key": "drink", "text": format!("Likes tea, says {owner}\0") })).await;
    }
    remember(&rival, "a_b", json!({ "key": "drink", "text": "Likes tea elsewhere" })).await;
    for (gone, owner) in owners.iter().enumerate() {
        for (place, other) in owners.iter().enumerate() {
            let own: Value = (place >= gone).then(|| format!("Likes tea, says {other}\0")).into_iter().collect();
            assert_eq!(
                [texts(&desk, other, "tea").await, pluck(list(&listed(&desk, other).await), "text")],
                [own.clone(), own]
            );
        }
        desk.delete(&format!("/v1/users/{owner}/memories")).await.expect(204);
    }
    let path = format!("/v1/users/a_b/memories/{}", listed(&rival, "a_b").await[0]["id"].as_str().unwrap());
    desk.delete(&path).await.expect_problem(404, "memory_not_found");
    rival.delete(&path).await.expect(204);
}

async fn a_missing_user_is_an_error_and_no_shared_scope(store: Store) {
    let tools = "  keep: { risk: low, remember: {} }\n  find: { risk: low, recall: { limit: 1 } }";
    let agent = "name: agent\nstate: { results: {} }\nstart: a\nnodes: { a: { agent: { model: m, prompt: x, tools: [keep, find], memory: true }, set: { results: '{{ result.tool_results }}' } } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{tools}"), &[NOTES, agent]).await;
    for (thread, input) in [("keep", json!({ "say": "Likes tea" })), ("look", json!({ "ask": "tea" }))] {
        assert_eq!(app.run(thread, "notes", input).await["error"]["code"], "no_user");
    }
    app.post("t/run", json!({ "workflow": "notes", "user_id": "" })).await.expect_problem(422, "invalid_id");
    assert_ne!(app.get("/v1/users//memories").await.code, 200);

    let replies = [
        Reply::calls(&[("keep", r#"{"text":"Likes tea"}"#)]),
        Reply::calls(&[("find", r#"{"query":"tea"}"#)]),
        Reply::says("Done"),
    ];
    app.mock().model(replies.clone());
    assert_eq!(
        pluck(list(&app.run("none", "agent", json!({})).await["state"]["results"]), "success"),
        json!([false, false])
    );
    app.mock().model(replies);
    assert_eq!(
        app.run_for("ann", "ann", "agent", json!({})).await["state"]["results"][1]["result"][0]["text"],
        "Likes tea"
    );
    // A model cannot name another user.
    app.mock().model([Reply::calls(&[("find", r#"{"query":"tea","user_id":"ann"}"#)]), Reply::says("Done")]);
    assert_eq!(app.run_for("bo", "bo", "agent", json!({})).await["state"]["results"][0]["success"], false);
}

async fn a_word_from_the_middle_of_a_chinese_or_japanese_sentence_is_found(store: Store) {
    let app = App::start(store, &[NOTES]).await;
    let said = [
        "用户要求对订单申请退款并尽快处理",
        "来週の金曜日に京都へ配送してください",
        "她养了一只猫",
        "Owns a ＫＥＴＴＬＥ from Café Noir",
    ];
    for (index, text) in said.iter().enumerate() {
        assert_eq!(
            app.run_for("u", &format!("t{index}"), "notes", json!({ "say": text })).await["state"]["found"]["importance"],
            4
        );
    }
    for (query, index) in [("退款", 0), ("京都", 1), ("配送をお願いします", 1), ("猫", 2), ("kettles cafe", 3)]
    {
        let found = app.run_for("u", "ask", "notes", json!({ "ask": query })).await["state"]["found"].take();
        assert_eq!(
            (pluck(list(&found), "text"), &found[0]["metadata"]),
            (json!([said[index]]), &json!({ "from": format!("t{index}") })),
            "{query}"
        );
    }
    assert_eq!(texts(&app, "u", "天气").await, json!([]));
}

async fn a_repeat_updates_and_the_old_and_the_untimely_rank_lower(store: Store) {
    let app = App::with_settings(
        store,
        &format!("{SETTINGS}memory: {{ actions: {{ refund: [cancel order, money back], price: [how much, cost] }} }}"),
        &[NOTES],
    )
    .await;
    let order = |id: Value| json!({ "type": "Order", "id": id });
    let first = remember(
        &app,
        "u",
        json!({ "text": "Wants to return the kettle.", "action": "Money back", "entity": order(json!(7)) }),
    )
    .await;
    let again = remember(
        &app,
        "u",
        json!({ "text": "Still waits for the kettle's return.", "action": "refund", "entity": order(json!("7")) }),
    )
    .await;
    remember(&app, "u", json!({ "items": [{ "text": "Likes tea." }, { "text": " likes  TEA" }, { "text": "Asked about the toaster.", "action": "how much" }] })).await;
    assert_eq!(
        (&first["id"], &first["action"], list(&listed(&app, "u").await).len()),
        (&again["id"], &json!("refund"), 3)
    );
    assert_eq!(texts(&app, "u", "I'd like to cancel my order").await[0], again["text"]);
    assert_eq!(texts(&app, "u", "what does it cost?").await, json!(["Asked about the toaster."]));

    assert_ne!(
        remember(&app, "u", json!({ "text": "No.", "action": "refund denied", "entity": order(json!(7)) })).await["id"],
        first["id"]
    );

    let dated = [
        ("Got a discount on shoes.", 14),
        ("Got a discount on socks.", 1),
        ("Moved house.", 1),
        ("Changed the password.", 0),
    ];
    remember(&app, "v", json!({ "items": dated.map(|(text, days)| json!({ "text": text, "at": days_ago(days) })) }))
        .await;
    let found = recall(&app, "v", "that discount from last time").await;
    assert_eq!(pluck(list(&found), "text"), json!([dated[1].0, dated[0].0]));
    assert!((found[1]["score"].as_f64().unwrap() / found[1]["relevance"].as_f64().unwrap() - 0.25).abs() < 0.001);
    assert_eq!(texts(&app, "v", "yesterday's discount").await, json!([dated[1].0]));
    for query in ["what did we discuss yesterday?", "昨天我们聊了什么"] {
        let mut found = list(&texts(&app, "v", query).await).to_vec();
        found.sort_by_key(Value::to_string);
        assert_eq!(found, [dated[1].0, dated[2].0]);
    }
    assert_eq!(texts(&app, "v", "the discount 5 days ago").await, json!([]));

    for (field, bad) in [
        ("text", json!({ "text": " " })),
        ("importance", json!({ "text": "x", "importance": 9 })),
        ("entity.id", json!({ "text": "x", "entity": order(json!("")) })),
    ] {
        assert_eq!(app.post("/v1/users/u/memories", bad).await.expect(422)["field"], field);
    }
}

async fn a_sweep_forgets_by_value_and_not_by_age(store: Store) {
    let mut app = App::start(store, &[NOTES]).await;
    let order = |id| json!({ "type": "order", "id": id });
    let items = json!([
        { "text": "used", "at": days_ago(300) },
        { "text": "pinned", "at": days_ago(400), "pinned": true },
        { "text": "unused", "at": days_ago(4) },
        { "text": "important", "at": days_ago(4), "importance": 5 },
        { "text": "open", "at": days_ago(2), "entity": order(1) },
        { "text": "faded", "at": days_ago(2), "entity": order(2) },
        { "text": "delivered", "at": days_ago(31), "entity": order(2), "completed": true },
    ]);
    remember(&app, "u", json!({ "items": items })).await;
    for _ in 0..6 {
        recall(&app, "u", "used").await;
    }
    let report = app.get("/v1/retrieval").await.expect(200)["memory"].take();
    assert_eq!(
        [&report["searches"], &report["hit_rate"], &report["most_used"][0]["accesses"]],
        [&json!(6), &json!(1.0), &json!(6)]
    );
    let values: Value = list(&listed(&app, "u").await)
        .iter()
        .filter(|memory| memory["pinned"] == false)
        .map(|memory| (memory["text"].as_str().unwrap(), memory["value"].clone()))
        .collect();
    // 0.4 × 6/10; 0.4 × 0.5^(4/3); 0.4 × 0.5^(4/5); 0.4 × 0.5^(2/3); 0.4 × 0.5^2 + 0.2/5; 0.2/5.
    assert_eq!(
        values,
        json!({ "used": 0.24, "unused": 0.1587, "important": 0.2297, "open": 0.252, "faded": 0.14, "delivered": 0.04 })
    );

    app.setup.project.write("heddle.yaml", format!("{SETTINGS}memory: {{ sweep_every: 200ms, forget_below: 0.2 }}"));
    app.crash_and_restart().await;
    app.server.process.line_with("swept the memories").await;
    assert_eq!(pluck(list(&listed(&app, "u").await), "text"), json!(["open", "important", "used", "pinned"]));

    for _ in 0..20 {
        recall(&app, "u", "nothing like it").await;
    }
    assert_eq!(app.get("/v1/retrieval").await["memory"]["alerts"][0], "low_hit_rate");
    app.server.process.line_with("often find nothing").await;
}

async fn a_failed_or_changed_embedding_model_loses_nothing_and_is_paid_for(store: Store) {
    let budget = "budgets: [{ per: user, period: day, max_cost_usd: 1 }]";
    let mut app = App::with_settings(store, &(embeddings::settings("one") + budget), &[NOTES]).await;
    app.get("/v1/budgets?user_id=u").await.expect(200);
    app.mock().on(embeddings::PATH, [Reply::json(500, json!({}))]);
    for text in ["Asked for a refund.", "Owns a kettle."] {
        assert_eq!(app.run_for("u", "keep", "notes", json!({ "say": text })).await["status"], "completed");
    }
    assert_eq!(
        [texts(&app, "u", "refund").await, texts(&app, "u", "cancel order").await],
        [json!(["Asked for a refund."]), json!([])]
    );

    embeddings::serve(app.mock());
    let ask = async |app: &App| app.run_for("u", "ask", "notes", json!({ "ask": "cancel order" })).await;
    for usd in ["0.000006", "0.000002"] {
        let done = ask(&app).await;
        assert_eq!(
            (pluck(list(&done["state"]["found"]), "text"), &done["cost"]["usd"]),
            (json!(["Asked for a refund."]), &json!(usd))
        );
    }
    assert_eq!(pluck(list(&app.get("ask/costs").await["items"]), "model"), json!(["one", "one"]));
    assert_eq!(app.mock().requests(embeddings::PATH)[0].headers["authorization"], "Bearer embed-key");
    recall(&app, "u", "boil").await;
    assert_eq!(app.get("/v1/costs").await["total"]["usd"], "0.00001");
    assert_eq!(app.get("/v1/budgets?user_id=u").await["items"][0]["spent_usd"], "0.00001");

    // Compared with the first model's vectors, this query would find the kettle.
    app.setup.project.write("heddle.yaml", embeddings::settings("two"));
    app.crash_and_restart().await;
    assert_eq!(pluck(list(&ask(&app).await["state"]["found"]), "text"), json!(["Asked for a refund."]));

    let before = app.mock().count(embeddings::PATH);
    app.mock().on(embeddings::PATH, [Reply::never()]);
    app.post("cut/run", json!({ "workflow": "notes", "user_id": "u", "input": { "ask": "tea" } })).await.expect(202);
    app.mock().received(embeddings::PATH, before + 1).await;
    assert_eq!(app.post("cut/cancel", json!({})).await["cost"]["unpriced_calls"], 1);
}

async fn erasing_a_user_leaves_only_the_amounts(store: Store) {
    let paid = "name: paid\nstart: a\nnodes: { a: { agent: { model: m, prompt: x }, next: b }, b: { approval: {} } }";
    let app = App::start(store, &[NOTES, paid]).await;
    app.mock().model([Reply::says("Hi")]);
    for user in ["ann", "bo"] {
        app.run_for(user, &format!("{user}-1"), "notes", json!({ "say": "Likes tea" })).await;
        app.run_for(user, &format!("{user}-2"), "paid", json!({})).await;
    }
    assert_eq!(app.delete("/v1/users/ann").await.expect(200), json!({ "threads": 2, "memories": 1, "decisions": 0 }));
    for path in ["/v1/threads", "/v1/interrupts", "/v1/costs?group_by=user"] {
        let text = app.get(path).await.to_string();
        assert!(text.contains("\"bo\"") && !text.contains("ann"), "{text}");
    }
    assert_eq!([texts(&app, "ann", "tea").await, texts(&app, "bo", "tea").await], [json!([]), json!(["Likes tea"])]);
    assert_eq!(app.get("/v1/costs").await["total"]["usd"], "0.00088");
}

async fn the_shop_asks_for_an_order_once_and_recalls_it_in_a_new_thread(store: Store) {
    let mut setup = Setup::of_folder(store, "examples").await;
    setup.variables = vec![("TOOLS_URL", setup.mock.url.clone())];
    let app = setup.start().await;
    let say = async |user: &str, thread: &str, text: &str| {
        let done = app.run_for(user, thread, "customer_service", json!({ "messages": [text] })).await;
        list(&done["state"]["messages"]).last().unwrap()["content"].clone()
    };
    for _ in 0..3 {
        assert_mentions(&say("ann", "first", "Where is my order A-17").await, "on its way");
    }
    assert_eq!((app.mock().count("/orders/A-17"), list(&listed(&app, "ann").await).len()), (1, 1));
    assert_mentions(&say("ann", "second", "Has my order from last time come?").await, "A-17");
    assert!(!say("bo", "third", "Has my order from last time come?").await.to_string().contains("A-17"));

    remember(&app, "ann", json!({ "text": "Was promised a discount of 10%.", "at": days_ago(1) })).await;
    for question in ["Can I use that discount from last time?", "What did we discuss yesterday?"] {
        assert_mentions(&say("ann", "fourth", question).await, "discount of 10%");
    }
}
