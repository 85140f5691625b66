//! Sensitive values are masked from the moment they enter a run, and no other data changes.

mod property;

use crate::support::*;

on_both_stores!(
    input_is_masked_when_a_script_or_an_agent_copies_it_or_its_field_is_sensitive,
    resent_webhook_masks_a_value_that_became_sensitive_later,
    mask_is_never_sent_as_a_sensitive_argument,
    data_that_resembles_a_sensitive_value_is_unchanged,
    memories_with_different_sensitive_keys_are_both_kept,
    agent_tool_result_is_masked_under_the_name_of_a_sensitive_argument,
);

const CHARGE: &str = r#"  charge: { risk: low, sensitive: [card, pin], http: { url: "${MOCK}/charge" } }"#;

async fn start_app(store: Store, workflow: &str) -> App {
    App::with_settings(store, &format!("{SETTINGS}{CHARGE}"), &[workflow]).await
}

async fn data_that_resembles_a_sensitive_value_is_unchanged(store: Store) {
    let workflow = r#"
name: w
state: { number: { input: required }, year: { input: required }, user: { input: required }, receipt: {} }
start: charge
nodes:
  charge:
    tool: charge
    args:
      card: { number: "{{ state.number }}", expiry: "{{ state.year }}" }
      pin: "{{ state.user.pin if state.user.name != 'guest' }}"
    set: { receipt: "{{ result.result }}" }
"#;
    let app = start_app(store, workflow).await;
    let receipt = json!({ "order": "A-148213", "day": "2031-02-01", "total": 2031, "reference": "94000111122223333" });
    app.mock().on("/charge", [Reply::json(200, receipt.clone())]);
    let input = json!({ "number": "4000111122223333", "year": 2031, "user": { "name": "Annabelle", "pin": "4821" } });
    assert_eq!(
        app.run("t", "w", input).await["state"],
        json!({ "number": "***", "year": "***", "user": { "name": "Annabelle", "pin": "***" }, "receipt": receipt })
    );
    assert_eq!(
        app.mock().bodies("/charge"),
        json!([{ "card": { "number": "4000111122223333", "expiry": 2031 }, "pin": "4821" }])
    );
}

async fn memories_with_different_sensitive_keys_are_both_kept(store: Store) {
    let workflow = r#"
name: w
state: { card: { input: required }, label: { input: required } }
start: note
nodes:
  note: { remember: { key: "{{ state.card }}", text: "{{ state.label }} card is {{ state.card }}" }, next: charge }
  charge: { tool: charge, args: { card: "{{ state.card }}" } }
"#;
    let app = start_app(store, workflow).await;
    for (label, card) in [("Old", "4000111122223333"), ("Work", "5000111122223333"), ("Home", "4000111122223333")] {
        app.run_for("ann", label, "w", json!({ "card": card, "label": label })).await;
    }
    let memories = app.get("/v1/users/ann/memories").await.expect(200);
    assert_eq!(pluck(list(&memories["items"]), "text"), json!(["Home card is ***", "Work card is ***"]));
    assert!(!memories.to_string().contains("000111122223333"), "{memories}");
}

async fn agent_tool_result_is_masked_under_the_name_of_a_sensitive_argument(store: Store) {
    let workflow = "name: w\nstart: a\nnodes: { a: { agent: { model: m, prompt: Pay., tools: [look, charge] } } }";
    let app = start_app(store, workflow).await;
    app.mock()
        .on("/look", [Reply::json(200, json!({ "wallet": [{ "card": "4000111122223333", "bank": "Northern" }] }))]);
    app.mock().model([Reply::calls(&[("look", "{}")]), Reply::says("Shall I use 4000111122223333?")]);
    app.run("t", "w", json!({})).await;
    assert_eq!(
        app.events_of_type("t", "tool.completed").await[0]["result"],
        json!({ "wallet": [{ "card": "***", "bank": "Northern" }] })
    );
    assert_eq!(app.events_of_type("t", "model.completed").await[1]["text"], "Shall I use ***?");
}

async fn mask_is_never_sent_as_a_sensitive_argument(store: Store) {
    let workflow = "name: w\nstate: { pin: { input: required } }\nstart: a\n\
        nodes: { a: { tool: charge, args: { pin: '{{ state.pin }}' } } }";
    let app = start_app(store, workflow).await;
    let masked_state = app.run("t", "w", json!({ "pin": "4821" })).await["state"].clone();
    let failed = app.run("copy", "w", masked_state).await;
    assert_eq!(failed["error"]["code"], "invalid_arguments");
    assert_mentions(&failed["error"]["message"], "`pin` is the mask");
    assert_eq!(app.mock().bodies("/charge"), json!([{ "pin": "4821" }]));
}

async fn input_is_masked_when_a_script_or_an_agent_copies_it_or_its_field_is_sensitive(store: Store) {
    let workflow = r#"
name: w
state:
  payment: { input: required }
  card_number: { input: required }
  shipping: { input: required }
  diagnosis: { input: required, sensitive: true }
  prepared: {}
start: wait
nodes:
  wait: { approval: {}, next: prepare }
  prepare:
    script: "return { card: state.payment.number, owner: state.payment.owner }"
    set: { prepared: "{{ result }}" }
    next: charge
  charge: { tool: charge, args: { card: "{{ state.prepared.card }}" }, next: refund }
  refund: { agent: { model: m, prompt: "{{ state.card_number }} {{ state.shipping }}", tools: [charge] } }
"#;
    let app = start_app(store, workflow).await;
    let input = json!({
        "payment": { "number": "4000111122223333", "owner": "Annabelle" },
        "card_number": "5000111122223333", "shipping": "express", "diagnosis": "migraine",
    });
    app.run("t", "w", input).await;
    assert_eq!(
        app.events_of_type("t", "run.queued").await[0]["input"],
        json!({
            "payment": { "number": "***", "owner": "Annabelle" },
            "card_number": "***", "shipping": "express", "diagnosis": "***",
        })
    );
}

async fn resent_webhook_masks_a_value_that_became_sensitive_later(store: Store) {
    let webhook = r#"
webhooks: [{ url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=, events: [run.queued] }]"#;
    let workflow = "name: w\nstate: { text: { input: required } }\nstart: a\n\
        nodes: { a: { agent: { model: m, prompt: '{{ state.text }}', tools: [charge] } } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{CHARGE}{webhook}"), &[workflow]).await;
    app.mock().model([Reply::calls(&[("charge", r#"{"card":"4000111122223333"}"#)]), Reply::says("Done")]);
    app.run("t", "w", json!({ "text": "Use 4000111122223333." })).await;
    let deliveries_path = "/v1/webhooks/deliveries?status=delivered";
    wait_until("the first delivery", async || app.get(deliveries_path).await["items"] != json!([])).await;
    let delivery_id = app.get(deliveries_path).await["items"][0]["id"].as_str().unwrap().to_owned();
    app.post(&format!("/v1/webhooks/deliveries/{delivery_id}/resend"), json!({})).await.expect(202);
    app.mock().received("/hook", 2).await;
    assert_eq!(app.mock().bodies("/hook")[1]["input"], json!({ "text": "Use ***." }));
}
