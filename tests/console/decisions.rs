//! The console decides exactly what it shows.

use super::*;

on_both_stores!(
    edit_fields_are_ignored_unless_the_editor_was_opened,
    a_repeated_submission_shows_the_operators_own_decision,
    the_event_stream_ends_with_its_session,
    a_fork_replaces_or_reduces_a_value,
);

const DEPLOY_TOOL: &str = r#"
  deploy:
    risk: high
    parameters:
      type: object
      properties: { target: { enum: [staging, production] }, force: { type: boolean }, owner: { type: string }, cc: { type: string } }
      required: [target, owner]
    http: { url: "${MOCK}/deploy" }
"#;
const DEPLOY: &str = r#"
name: deploy
state: { args: { input: required } }
start: call
nodes: { call: { tool: deploy, args: "{{ state.args }}" } }
"#;
const TOTAL: &str = r#"
name: total
state: { total: { reducer: add, default: 10 } }
start: call
nodes: { call: { tool: look, args: { total: "{{ state.total }}" } } }
"#;

async fn start_app(store: Store, workflow: &str) -> App {
    App::with_settings(store, &format!("{SETTINGS}{DEPLOY_TOOL}{KEYS}"), &[workflow]).await
}

/// Returns the id of the call's interrupt.
async fn propose_deployment(app: &App, thread_id: &str, args: &Value) -> String {
    let paused = app.with_key("desk-key").run(thread_id, "deploy", json!({ "args": args })).await;
    paused["interrupts"][0]["id"].as_str().unwrap().to_owned()
}

/// Submits the card of the thread `t` in a new session of `key`.
async fn submit_card(app: &App, key: &str, interrupt_id: &str, fields: &[(&str, &str)]) -> Answer {
    let (session, form_token) = app.sign_in(key).await;
    let card_fields = [("form_token", &*form_token), ("thread_id", "t"), ("interrupt_id", interrupt_id)];
    session.post_form("/console/decide", &[&card_fields, fields].concat()).await
}

async fn edit_fields_are_ignored_unless_the_editor_was_opened(store: Store) {
    let app = start_app(store, DEPLOY).await;
    let args = json!({ "target": "staging", "owner": "ann" });
    for marker in ["", "the id of another card"] {
        let id = propose_deployment(&app, "t", &args).await;
        let fields =
            [("decision", "approve"), ("edited_interrupt_id", marker), ("part.json.target", r#""production""#)];
        submit_card(&app, "dana-key", &id, &fields).await.expect(200);
        app.with_key("desk-key").until("t", "completed").await;
    }
    assert_eq!(app.mock().bodies("/deploy"), json!([args, args]));
}

async fn a_repeated_submission_shows_the_operators_own_decision(store: Store) {
    let app = start_app(store, DEPLOY).await;
    let id = propose_deployment(&app, "t", &json!({ "target": "staging", "owner": "ann", "cc": "eve" })).await;
    let fields =
        [("decision", "approve"), ("edited_interrupt_id", &id), ("part.text.owner", "bob\n"), ("part.text.cc", "")];
    for _ in 0..2 {
        let page = submit_card(&app, "dana-key", &id, &fields).await.expect(200);
        assert_mentions(&page, "by <b>dana</b>, with edits");
    }
    assert_mentions(&submit_card(&app, "omar-key", &id, &fields).await.expect(409), "Too late");
    let changed = submit_card(&app, "dana-key", &id, &[("decision", "reject")]).await.expect(409);
    assert_mentions(&changed, "your first decision stands");

    app.with_key("desk-key").until("t", "completed").await;
    assert_eq!(app.mock().bodies("/deploy"), json!([{ "target": "staging", "owner": "bob" }]));
}

async fn the_event_stream_ends_with_its_session(store: Store) {
    let app = start_app(store, PAYMENT).await;
    let paused = app.with_key("desk-key").run("t", "payment", json!({})).await;
    let path = format!("/console/events?id=t&after={}", paused["seq"]);

    let (expiring_session, _) = app.sign_in("dana-key").await;
    let mut idle_stream = expiring_session.follow(&path).await;
    app.setup.sql("update sessions set expires_at = 0").await;
    assert_eq!(idle_stream.rest().await, Vec::<Value>::new());

    let (session, form_token) = app.sign_in("dana-key").await;
    let mut closed_stream = session.follow(&path).await;
    let mut open_stream = app.sign_in("dana-key").await.0.follow(&path).await;
    session.post_form("/console/sign-out", &[("form_token", &form_token)]).await.expect(303);
    app.with_key("omar-key").decide(&paused, "approve").await;
    assert_eq!(closed_stream.rest().await, Vec::<Value>::new());
    assert_eq!(open_stream.rest().await.last().unwrap()["type"], "run.completed");
}

async fn a_fork_replaces_or_reduces_a_value(store: Store) {
    let app = start_app(store, TOTAL).await;
    let root = app.with_key("root-key");
    root.run("t", "total", json!({})).await;
    let checkpoint = root.get("t/checkpoints").await["items"][0]["seq"].clone();
    let fork = async |thread_id: &str, edits: Value| {
        root.post("t/fork?wait=30", with(json!({ "checkpoint": checkpoint, "thread_id": thread_id }), edits)).await
    };
    fork("reduced", json!({ "state": { "total": 25 } })).await.expect(200);
    fork("replaced", json!({ "replace": { "total": 25 } })).await.expect(200);
    for edits in
        [json!({ "replace": { "total": "many" } }), json!({ "state": { "total": 1 }, "replace": { "total": 2 } })]
    {
        assert_eq!(fork("invalid", edits).await.expect_problem(422, "invalid_input")["field"], "replace.total");
    }
    assert_eq!(pluck(list(&app.mock().bodies("/look")), "total"), json!([10, 35, 25]));

    let (session, _) = app.sign_in("dana-key").await;
    assert_mentions(&session.get("/console/thread?id=reduced").await.expect(200), "by the reducer add");
    assert_mentions(&session.get("/console/thread?id=replaced").await.expect(200), "total replaced the");
}

#[tokio::test]
async fn a_card_escapes_invisible_characters_and_keeps_them_through_an_edit() {
    let app = start_app(Store::Sqlite, DEPLOY).await;
    let owner = "a\u{200d}n\u{3164}n\u{202e}\u{e0041}\u{e0100}";
    let id = propose_deployment(&app, "t", &json!({ "target": "staging", "owner": owner, "cc": "eve " })).await;
    let page = app.sign_in("dana-key").await.0.get("/").await.expect(200);
    let escaped_json = r"a\u200dn\u3164n\u202e\udb40\udc41\udb40\udd00";
    for expected in [r"a\u{200d}n\u{3164}n\u{202e}\u{e0041}\u{e0100}", escaped_json, "&quot;eve &quot;"] {
        assert_mentions(&page, expected);
    }
    assert!(!page.as_str().unwrap().contains(['\u{200d}', '\u{3164}', '\u{202e}', '\u{e0041}', '\u{e0100}']));

    let owner_text = format!("\"{escaped_json}\"");
    let fields =
        [("decision", "approve"), ("edited_interrupt_id", &id), ("part.json.owner", &owner_text), ("part.text.cc", "")];
    submit_card(&app, "dana-key", &id, &fields).await.expect(200);
    app.with_key("desk-key").until("t", "completed").await;
    assert_eq!(app.mock().bodies("/deploy"), json!([{ "target": "staging", "owner": owner }]));
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn browser_history_does_not_move_values_between_cards() {
    let app = start_app(Store::Sqlite, DEPLOY).await;
    let first_args = json!({ "target": "production", "force": true, "owner": "ann" });
    let second_args = json!({ "target": "staging", "force": false, "owner": "bob" });
    propose_deployment(&app, "first", &first_args).await;
    propose_deployment(&app, "second", &second_args).await;
    let browser = signed_in(&app, "dana-key").await;

    browser.click(".ask a.id").await;
    browser.see("h1", "first").await;
    browser.click("[value=approve]").await;
    browser.see("h1", "completed").await;
    browser.evaluate("history.back()").await;
    browser.see("h1", "Inbox").await;
    browser.click(".ask:last-of-type [value=approve]").await;
    app.with_key("desk-key").until("second", "completed").await;

    assert_eq!(app.mock().bodies("/deploy"), json!([first_args, second_args]));
    let decisions = app.with_key("dana-key").get("/v1/decisions").await.expect(200);
    assert_eq!(pluck(list(&decisions["items"]), "edited_args"), json!([null, null]));
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn an_editor_starts_from_its_card_and_adds_no_line_break() {
    let app = start_app(Store::Sqlite, DEPLOY).await;
    propose_deployment(&app, "t", &json!({ "target": "staging", "owner": "ann", "cc": "eve" })).await;
    let browser = signed_in(&app, "dana-key").await;
    // As a browser that ignores `autocomplete` would restore it.
    browser.evaluate("document.querySelector('[name=\"part.json.target\"]').selectedIndex = 2").await;

    browser.click(".edit summary").await;
    browser.fill("[name='part.text.owner']", &format!("bo{0}b{0}", Browser::ENTER)).await;
    browser.fill("[name='part.text.cc']", "").await;
    browser.see("[value=approve]", "Approve with edits").await;
    browser.click("[value=approve]").await;
    app.with_key("desk-key").until("t", "completed").await;
    assert_eq!(app.mock().bodies("/deploy"), json!([{ "target": "staging", "owner": "bob" }]));
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn a_call_in_doubt_is_explained_and_confirmed_before_it_is_repeated() {
    let workflow = r#"
name: w
state: { receipt: {} }
start: call
nodes: { call: { tool: look, set: { receipt: "{{ result.result.receipt_id }}" } } }
"#;
    let app = start_app(Store::Sqlite, workflow).await;
    app.mock().on("/look", [Reply::json(504, json!({}))]);
    let desk = app.with_key("desk-key");
    desk.run("t", "w", json!({})).await;
    let sent_at = desk.events_of_type("t", "tool.started").await[0]["at"].as_str().unwrap()[..19].replace('T', " ");
    let key = app.mock().requests("/look")[0].headers["idempotency-key"].to_str().unwrap().to_owned();
    let browser = signed_in(&app, "dana-key").await;
    for expected in [&*sent_at, &key, "it happens twice", "`receipt_id`", "outcome unknown"] {
        browser.see(".ask", expected).await;
    }
    browser.photograph("in-doubt").await;

    browser.click("[value=done]").await;
    browser.see("output", "result is blank").await;
    browser.click("[value=repeat]").await;
    assert_eq!(app.mock().count("/look"), 1);
    browser.confirm().await;
    browser.see(".verdict", "sent again").await;

    browser.fill("[name='whole.any.']", "R-77").await;
    browser.click("[value=done]").await;
    browser.see(".ask:has(form) h2", "cannot use").await;
    for expected in [&*key, "JSON object with `receipt_id`"] {
        browser.see(".ask:has(form)", expected).await;
    }
    browser.fill("[name='whole.any.']", r#"{"receipt_id": "R-77"}"#).await;
    browser.click("[value=done]").await;
    assert_eq!(desk.until("t", "completed").await["state"]["receipt"], "R-77");
    assert_eq!(app.mock().count("/look"), 2);
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn the_fork_form_replaces_a_value_by_default() {
    let app = start_app(Store::Sqlite, TOTAL).await;
    app.with_key("desk-key").run("t", "total", json!({})).await;
    let browser = signed_in(&app, "dana-key").await;
    browser.open(&format!("{}/console/thread?id=t&tab=checkpoints", app.url)).await;
    browser.click("#checkpoints details:last-child summary").await;
    browser.see("#checkpoints form", "total (add)").await;
    browser.fill("#checkpoints [name=thread_id]", " corrected ").await;
    browser.fill("#checkpoints [name=state]", r#"{"total": 25}"#).await;
    browser.photograph("fork").await;
    browser.click("#checkpoints button").await;
    browser.see(".milestone", "total replaced the checkpoint's value").await;
    app.with_key("desk-key").until("corrected", "completed").await;
    assert_eq!(pluck(list(&app.mock().bodies("/look")), "total"), json!([10, 25]));
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn erasing_trims_a_typed_id_names_the_user_and_gives_counts() {
    let app = start_app(Store::Sqlite, PAYMENT).await;
    let root = app.with_key("root-key");
    app.with_key("omar-key").decide(&root.run_for("alice", "t", "payment", json!({})).await, "approve").await;
    root.run_for("alice ", "padded", "payment", json!({})).await;
    let browser = signed_in(&app, "root-key").await;
    let erase = async |expected_id: &str| {
        browser.see("h2", "alice").await;
        let dialog = browser.evaluate("document.querySelector('[action$=erase]').dataset.confirm").await;
        assert_mentions(&dialog, &format!("Erase the user {expected_id:?}?"));
        browser.click("[action$=erase] button").await;
        browser.confirm().await;
    };

    browser.open(&format!("{}/console/memory", app.url)).await;
    browser.fill("[name=user_id]", &format!("alice {}", Browser::ENTER)).await;
    erase("alice").await;
    browser.see("#erased", "threads: 1, memories: 0, decisions kept without their data: 1").await;
    browser.photograph("erased").await;
    assert_eq!(pluck(list(&root.get("/v1/threads").await["items"]), "thread_id"), json!(["padded"]));
    erase("alice").await;
    browser.see("#erased", "Nothing was erased").await;
    browser.open(&format!("{}/console/decisions", app.url)).await;
    for expected in ["omar", "erased"] {
        browser.see("td", expected).await;
    }

    browser.open(&format!("{}/console/memory?user_id=alice+&exact=1", app.url)).await;
    erase("alice ").await;
    browser.see("#erased", "threads: 1").await;
    assert_eq!(root.get("/v1/threads").await["items"], json!([]));
}
