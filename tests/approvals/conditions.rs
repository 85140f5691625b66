//! Misspelt keys in conditions over values that have no schema.

use crate::support::*;

on_both_stores!(misspelt_key_fails_the_run_instead_of_skipping_the_approval);

async fn misspelt_key_fails_the_run_instead_of_skipping_the_approval(store: Store) {
    let cases = [
        ("true", "not result.result.need_review", "result.result.need_review"),
        ("true", "state.context.need_review != true", "state.context.need_review"),
        ("true", "state.context.need_review is not true", "state.context.need_review"),
        ("false if result.result.need_review else true", "state.is_safe", "result.result.need_review"),
    ];
    let workflows = cases.iter().enumerate().map(|(index, (is_safe, condition, _))| {
        format!(
            r#"
name: w{index}
state: {{ context: {{}}, is_safe: {{}} }}
start: screen
nodes:
  screen:
    tool: again
    set: {{ context: "{{{{ result.result }}}}", is_safe: "{{{{ {is_safe} }}}}" }}
    next: [{{ when: {condition}, to: send }}, {{ to: review }}]
  review: {{ approval: {{}}, next: send }}
  send: {{ tool: look }}
"#
        )
    });
    let workflows: Vec<_> = workflows.collect();
    let app = App::start(store, &workflows.iter().map(String::as_str).collect::<Vec<_>>()).await;
    app.mock().on("/again", [Reply::json(200, json!({ "needs_review": true }))]);
    for (index, (.., lookup)) in cases.iter().enumerate() {
        let name = format!("w{index}");
        let status = app.run(&name, &name, json!({})).await;
        assert_eq!(status["error"]["code"], "template_error", "{status}");
        assert_mentions(&status["error"]["message"], &format!("`{lookup}` does not exist"));
    }
    assert_eq!(app.mock().count("/look"), 0);
}

/// Runs each expression on `items` in a workflow of its own, and returns the status documents.
async fn evaluate_on_items(expressions: &[&str]) -> Vec<Value> {
    let build_workflow = |(index, expression): (usize, &&str)| {
        let template = json!(format!("{{{{ state.items | {expression} }}}}"));
        format!(
            "name: w{index}\nstate: {{ items: {{ input: required }}, value: {{}} }}\nstart: a\n\
            nodes: {{ a: {{ set: {{ value: {template} }} }} }}"
        )
    };
    let workflows: Vec<_> = expressions.iter().enumerate().map(build_workflow).collect();
    let app = App::start(Store::Sqlite, &workflows.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let input = json!({ "items": [{ "total": 70, "tags": ["a"], "fee": 5 }, { "total": 40, "tags": ["b"] }] });
    let mut statuses = Vec::new();
    for index in 0..expressions.len() {
        let name = format!("w{index}");
        statuses.push(app.run(&name, &name, input.clone()).await);
    }
    statuses
}

#[tokio::test]
async fn filter_fails_on_an_attribute_that_an_item_lacks() {
    let expressions = [
        "map(attribute='fee') | sum",
        "selectattr('fee')",
        "selectattr('fee', 'eq', 5)",
        "rejectattr('fee', 'eq', 5)",
        "sum('fee')",
        "sum(attribute='fee')",
        "sort(attribute='total, fee')",
        "groupby('fee') | length",
        "unique(attribute='fee')",
        "min(attribute='fee')",
        "max(attribute='fee')",
    ];
    for status in evaluate_on_items(&expressions).await {
        assert_mentions(&status["error"]["message"], "`fee` does not exist in the item at index 1");
    }
}

#[tokio::test]
async fn filter_reads_present_and_optional_attributes() {
    let cases = [
        ("sum(attribute='total')", json!(110)),
        ("map(attribute='tags.0')", json!(["a", "b"])),
        ("map(attribute='tags') | map(attribute=0) | map('upper')", json!(["A", "B"])),
        ("map(attribute='fee', default=0)", json!([5, 0])),
        ("selectattr('fee', 'defined') | sum('fee')", json!(5)),
        ("rejectattr('fee', 'undefined') | length", json!(1)),
        ("sort(attribute='total') | map(attribute='total')", json!([40, 70])),
        ("groupby('fee', default=0) | length", json!(2)),
        ("map(attribute='total') | max", json!(70)),
    ];
    let statuses = evaluate_on_items(&cases.each_ref().map(|(expression, _)| *expression)).await;
    for (status, (expression, expected)) in statuses.iter().zip(&cases) {
        assert_eq!(&status["state"]["value"], expected, "{expression}: {status}");
    }
}

#[tokio::test]
async fn message_may_omit_its_optional_keys() {
    let workflow = r#"
name: w
state: { messages: { reducer: messages, input: required }, customer: { default: { city: Oslo } }, values: {} }
start: a
nodes:
  a:
    set:
      values:
        - "{{ not state.messages[-1].to }}"
        - "{{ not state.messages[0]['name'] }}"
        - "{{ state.messages | selectattr('name', 'eq', 'ann') | length }}"
        - "{{ state.messages | rejectattr('tool_calls') | length }}"
        - "{{ 'name' in ['name'] }}"
    next: b
  b: { next: [{ when: not state.customer.name, to: end }, { to: end }] }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    let status = app.run("t", "w", json!({ "messages": [{ "role": "user", "content": "Hi." }] })).await;
    assert_eq!(status["state"]["values"], json!([true, true, 0, 1, true]));
    assert_mentions(&status["error"]["message"], "`state.customer.name` does not exist");
}
