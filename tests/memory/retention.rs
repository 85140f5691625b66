//! By default no memory is deleted, decayed or reset; the policies that do so are settings.

use super::{NOTES, days_ago, listed, recall, remember, texts};
use crate::support::*;

on_both_stores!(
    default_sweep_keeps_old_unused_memories,
    repeat_keeps_pin_importance_and_metadata,
    concurrent_repeats_keep_every_metadata_key,
    pinned_match_is_not_decayed_or_displaced,
    pinned_match_is_recalled_with_limit_one_and_outside_the_time_window,
    example_enables_decay_and_conditional_search,
);

async fn default_sweep_keeps_old_unused_memories(store: Store) {
    let mut app = App::start(store, &[NOTES]).await;
    remember(&app, "u", json!({ "text": "Is allergic to penicillin.", "at": days_ago(900) })).await;
    app.setup.project.write("heddle.yaml", format!("{SETTINGS}memory: {{ sweep_every: 200ms }}"));
    app.crash_and_restart().await;
    app.server.process.line_with("swept the memories").await;

    remember(&app, "u", json!({ "text": "Asked whether the pharmacy stocks penicillin." })).await;
    let found = recall(&app, "u", "allergic penicillin").await;
    assert_eq!(found[0]["text"], "Is allergic to penicillin.");
    assert_eq!(found[0]["score"], found[0]["relevance"]);
}

async fn repeat_keeps_pin_importance_and_metadata(store: Store) {
    let settings = format!("{SETTINGS}  keep: {{ risk: low, remember: {{}} }}");
    let agent = "name: agent\nstart: a\nnodes: { a: { agent: { model: m, prompt: x, tools: [keep] } } }";
    let app = App::with_settings(store, &settings, &[agent]).await;
    let get_fields = |memory: &Value| json!([memory["pinned"], memory["importance"], memory["metadata"]]);
    let original = json!({ "text": "Has asthma.", "pinned": true, "importance": 5, "metadata": { "a": 1, "b": 1 } });
    remember(&app, "u", json!({ "items": [original, { "text": "has asthma" }] })).await;

    let repeat = remember(&app, "u", json!({ "text": "Has asthma", "metadata": { "b": 2 } })).await;
    let expected = json!([true, 5, { "a": 1, "b": 2 }]);
    assert_eq!(get_fields(&repeat), expected);

    app.mock().model([Reply::calls(&[("keep", r#"{"text":"Has asthma!","pinned":false}"#)]), Reply::says("Done")]);
    app.run_for("u", "t", "agent", json!({})).await;
    let memories = listed(&app, "u").await;
    assert_eq!(pluck(list(&memories), "text"), json!(["Has asthma!"]));
    assert_eq!(get_fields(&memories[0]), expected);

    let unpinned = remember(&app, "u", json!({ "text": "Has asthma", "pinned": false, "importance": 1 })).await;
    assert_eq!(get_fields(&unpinned), json!([false, 1, { "a": 1, "b": 2 }]));
}

async fn concurrent_repeats_keep_every_metadata_key(store: Store) {
    let app = App::start(store, &[NOTES]).await;
    let repeats = (0..12).map(|index| json!({ "text": "Likes tea", "metadata": { index.to_string(): true } }));
    futures_util::future::join_all(repeats.map(|memory| remember(&app, "u", memory))).await;
    assert_eq!(listed(&app, "u").await[0]["metadata"].as_object().unwrap().len(), 12);
}

async fn pinned_match_is_not_decayed_or_displaced(store: Store) {
    const ALLERGY: &str = "Has a severe nut allergy, so every dinner must be free of nuts.";
    let chat = "name: chat\nstart: a\nnodes: { a: { agent: { model: m, prompt: Dinner for today, memory: true } } }";
    let app = App::with_settings(store, &format!("{SETTINGS}memory: {{ half_life: 7d }}"), &[chat]).await;
    remember(&app, "u", json!({ "text": ALLERGY, "pinned": true, "at": days_ago(400) })).await;
    remember(&app, "u", json!({ "text": "Speaks French.", "pinned": true })).await;
    let dinners: Value = (0..8).map(|index| json!({ "text": format!("Dinner {index}.") })).collect();
    remember(&app, "u", json!({ "items": dinners })).await;

    let found = recall(&app, "u", "dinner").await;
    assert_eq!(list(&found).len(), 5);
    assert_eq!(found[4]["text"], ALLERGY);
    assert_eq!(found[4]["score"], found[4]["relevance"]);
    assert_eq!(texts(&app, "u", "weather").await, json!([]));

    app.mock().model([Reply::says("ok")]);
    app.run_for("u", "t", "chat", json!({})).await;
    assert!(app.mock().model_requests()[0].text.contains(ALLERGY));
}

async fn pinned_match_is_recalled_with_limit_one_and_outside_the_time_window(store: Store) {
    const PINNED: &str = "Dinner without nuts.";
    const REFUND: &str = "Wants a refund for the cold dinner.";
    let app = App::start(store, &[NOTES]).await;
    remember(&app, "u", json!({ "text": PINNED, "pinned": true, "at": days_ago(400) })).await;
    remember(&app, "u", json!({ "text": REFUND })).await;
    let dinners: Value = (0..12).map(|index| json!({ "text": format!("Dinner {index}.") })).collect();
    remember(&app, "u", json!({ "items": dinners })).await;

    for (query, expected) in [("dinner", PINNED), ("dinner today", PINNED), ("refund for the cold dinner", REFUND)] {
        let found = app.post("/v1/users/u/memories/search", json!({ "query": query, "limit": 1 })).await.expect(200);
        assert_eq!(pluck(list(&found["items"]), "text"), json!([expected]), "{query}");
    }
}

async fn example_enables_decay_and_conditional_search(store: Store) {
    check_project(&in_repository("examples/memory_policies")).expect(0, &[]);
    let app = Setup::of_folder(store, "examples/memory_policies").await.start().await;
    remember(&app, "ann", json!({ "text": "Bought a kettle.", "at": days_ago(7) })).await;
    let found = recall(&app, "ann", "kettle").await;
    let decay = found[0]["score"].as_f64().unwrap() / found[0]["relevance"].as_f64().unwrap();
    assert!((decay - 0.5).abs() < 0.001, "{decay}");

    for (user_id, expects_manual) in [("ann", false), ("bob", true)] {
        let status = app.run_for(user_id, user_id, "support", json!({ "messages": ["Descale the kettle?"] })).await;
        let reply = status["state"]["messages"][1]["content"].as_str().unwrap();
        assert_eq!(reply.contains("every month"), expects_manual, "{reply}");
        assert!(!reply.contains("every week"), "{reply}");
    }
}
