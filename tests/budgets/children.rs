//! The budgets of child workflows.

use super::FLAT;
use crate::support::*;

on_both_stores!(a_child_stays_within_its_budget, an_operator_raises_the_budget_of_one_child);

/// Has room for two of its five calls.
const CHILD: &str = "name: child\nlimits: { max_cost_usd: 0.002 }\nstart: a\n\
    nodes: { a: { for_each: [1, 2, 3, 4, 5], agent: { model: m, prompt: hi }, on_error: end } }";

async fn a_child_stays_within_its_budget(store: Store) {
    let workflows = [
        CHILD,
        "name: node\nstart: a\nnodes: { a: { workflow: child } }",
        "name: tool\nstart: a\nnodes: { a: { tool: research } }",
        "name: items\nstart: a\nnodes: { a: { for_each: [1, 2], workflow: tool } }",
        "name: middle\nlimits: { max_cost_usd: 0.003 }\nstart: a\nnodes: { a: { workflow: items } }",
        "name: nested\nstart: a\nnodes: { a: { workflow: middle, next: b }, b: { agent: { model: m, prompt: hi } } }",
    ];
    let settings = format!("{FLAT}tools: {{ research: {{ risk: low, workflow: child }} }}");
    let app = App::with_settings(store, &settings, &workflows).await;
    app.mock().model([Reply::says("hi")]);
    for (workflow, expected_call_count) in [("node", 2), ("tool", 2), ("items", 4), ("nested", 4)] {
        let earlier_count = app.mock().count(MODEL);
        assert_eq!(app.run(workflow, workflow, json!({})).await["status"], "completed");
        assert_eq!(app.mock().count(MODEL) - earlier_count, expected_call_count, "{workflow}");
    }
}

async fn an_operator_raises_the_budget_of_one_child(store: Store) {
    let child = CHILD.replace("on_error: end", "max_parallel: 1");
    let parent = "name: parent\nlimits: { max_cost_usd: 0.004 }\nstart: a\nnodes: { a: { workflow: child } }";
    let mut app = App::with_settings(store, FLAT, &[&child, parent]).await;
    app.mock().model([Reply::says("hi")]);
    let interrupt = app.run("t", "parent", json!({})).await["interrupts"][0].clone();
    assert_eq!(interrupt["details"]["budget"], "child/a");
    assert_eq!(interrupt["details"]["spent_usd"], "0.002");
    app.answer("t", &interrupt, json!({ "decision": "approve" })).await.expect_problem(422, "invalid_decision");

    app.crash_and_restart().await;
    let paused = app.answer("t", &interrupt, json!({ "decision": "approve", "max_cost_usd": "1" })).await.expect(200);
    assert_eq!(paused["interrupts"][0]["details"]["budget"], "run");
    assert_eq!(app.mock().count(MODEL), 4);
}
