//! Values reach a tool and come back unchanged, or the call fails.

use reqwest::Method;

use crate::support::*;

on_both_stores!(long_numbers_keep_their_digits, templates_and_prompts_see_the_tenant);

const CALL_WORKFLOW: &str = r#"
name: w
state: { args: { input: optional }, got: {} }
start: call
nodes: { call: { tool: t, args: "{{ state.args }}", set: { got: "{{ result.result }}" } } }
"#;

async fn create_setup(store: Store, http: &str) -> Setup {
    let settings = format!("format: 1\ntools: {{ t: {{ risk: low, http: {{ {http} }} }} }}");
    Setup::new(store, Project::new(&settings, &[CALL_WORKFLOW])).await
}

async fn start_app(http: &str) -> App {
    create_setup(Store::Sqlite, http).await.start().await
}

async fn long_numbers_keep_their_digits(store: Store) {
    const NUMBERS: &str = r#"{"id":7300000000000000123,"tracking":9400111899223344556677,"rate":0.123456789012345678}"#;
    let expected =
        json!({ "id": 7300000000000000123_u64, "tracking": "9400111899223344556677", "rate": "0.123456789012345678" });
    let workflow = r#"
name: w
state: { given: { input: required }, returned: {} }
start: ask
nodes: { ask: { agent: { model: m, prompt: hi, tools: [look] }, set: { returned: "{{ result.tool_results[0].result }}" } } }
"#;
    let mut app = App::start(store, &[workflow]).await;
    app.mock().model([Reply::calls(&[("look", NUMBERS)]), Reply::says("Done.")]);
    app.mock().on("/look", [Reply::raw(200, "application/json", [NUMBERS])]);
    let body = format!(r#"{{"workflow":"w","input":{{"given":{NUMBERS}}}}}"#);
    Client::send(app.request(Method::POST, "t/run?wait=30").body(body)).await.expect(200);
    app.crash_and_restart().await;

    let state = json!({ "given": expected, "returned": expected });
    assert_eq!(app.status("t").await["state"], state);
    assert_eq!(app.mock().bodies("/look"), json!([expected]));
}

async fn templates_and_prompts_see_the_tenant(store: Store) {
    let workflow = r#"
name: w
start: call
nodes:
  call: { tool: look, args: { tenant: "{{ run.tenant }}" }, next: ask }
  ask: { agent: { model: m, prompt: "For {{ run.tenant }}" } }
"#;
    let app = App::with_keys(store, &[workflow]).await;
    app.mock().model([Reply::says("Done.")]);
    for (key, tenant) in [("root-key", "acme"), ("rival-key", "other")] {
        let client = app.with_key(key);
        assert_eq!(client.run("t", "w", json!({})).await["status"], "completed");
        let journal = client.journal("t").await;
        let started = journal.iter().find(|event| event["type"] == "model.started").unwrap();
        let prompt = client.get(&format!("t/prompt?seq={}", started["seq"])).await.expect(200);
        assert_eq!(prompt["messages"][0]["content"], format!("For {tenant}"));
    }
    assert_eq!(app.mock().bodies("/look"), json!([{ "tenant": "acme" }, { "tenant": "other" }]));
}

#[tokio::test]
async fn yaml_numbers_keep_their_digits() {
    let body = "[9400111899223344556677, -9223372036854775809, 0.123456789012345678, +4915112345678, +1, 1.10]";
    let app = start_app(&format!(r#"url: "${{MOCK}}/t", body: {body}"#)).await;
    app.run("t", "w", json!({})).await;
    let expected =
        json!(["9400111899223344556677", "-9223372036854775809", "0.123456789012345678", "+4915112345678", 1, 1.1]);
    assert_eq!(app.mock().bodies("/t"), json!([expected]));
}

#[tokio::test]
async fn tojson_does_not_escape_for_html() {
    let app =
        start_app(r#"url: "${MOCK}/t", body: ["{{ args | tojson }}", "{{ args.list | tojson(indent=1) }}"]"#).await;
    app.run("t", "w", json!({ "args": { "text": "R&D's <b> \\u0026", "list": [1, 2] } })).await;
    let expected = [r#"{"text": "R&D's <b> \\u0026", "list": [1, 2]}"#, "[\n 1,\n 2\n]"];
    assert_eq!(app.mock().bodies("/t"), json!([expected]));
}

#[tokio::test]
async fn get_sends_the_arguments_that_no_template_reads() {
    let app = start_app(
        r#"method: GET, url: "${MOCK}/customers/{{ args.id }}?thread={{ run.thread_id }}", headers: { X-Note: "{{ args.get('note') }}" }"#,
    )
    .await;
    app.run("t", "w", json!({ "args": { "id": "C7", "note": "n", "status": "a&b", "tag": [1, 2], "page": null } }))
        .await;
    let overriding = app.run("t", "w", json!({ "args": { "id": "C7", "thread": "other" } })).await;

    assert_eq!(overriding["error"]["code"], "invalid_request");
    assert_mentions(&overriding["error"]["message"], "`thread` would override");
    let [request] = &app.mock().all()[..] else { panic!("expected one request") };
    assert_eq!(request.uri, "/customers/C7?thread=t&status=a%26b&tag=1&tag=2");
    assert_eq!(request.headers["x-note"], "n");
}

#[tokio::test]
async fn null_body_query_and_result_are_empty() {
    let app = start_app(r#"url: "${MOCK}/t", body: null, query: null, result: null"#).await;
    let status = app.run("t", "w", json!({ "args": { "name": "vpn" } })).await;
    assert_eq!(json!([status["status"], status["state"]["got"]]), json!(["completed", null]));
    let [request] = &app.mock().all()[..] else { panic!("expected one request") };
    assert_eq!((request.text.as_str(), request.uri.query()), ("", None));
    assert_eq!(request.headers["content-length"], "0");
}

#[tokio::test]
async fn response_is_decoded_by_its_charset_or_fails() {
    let app = start_app(r#"url: "${MOCK}/t""#).await;
    let latin1 = &b"M\xfcller"[..];
    let cases = [
        ("text/csv; charset=iso-8859-1; header=present", latin1, Some("Müller")),
        ("Text/Plain; Charset=\"ISO-8859-1\"", latin1, Some("Müller")),
        ("text/plain; charset=gbk", b"\xd1\xd0\xb7\xa2", Some("研发")),
        ("text/plain", "Müller".as_bytes(), Some("Müller")),
        ("text/plain", latin1, None),
        ("application/json", b"{\"name\":\"M\xfcller\"}", None),
        ("application/pdf;charset=ISO-8859-1", b"%PDF-1.7\n\xe2\xe3\xcf\xd3", None),
    ];
    for (index, (content_type, body, expected)) in cases.into_iter().enumerate() {
        app.mock().on("/t", [Reply::raw(200, content_type, [body])]);
        let status = app.run("t", "w", json!({})).await;
        assert_eq!(status["state"]["got"].as_str(), expected, "{content_type}");
        assert_eq!(status["error"]["code"].as_str(), expected.is_none().then_some("answer_unreadable"));
        assert_eq!(app.mock().count("/t"), index + 1);
    }
}

#[tokio::test]
async fn binary_response_succeeds_if_the_result_does_not_read_it() {
    let app = start_app(r#"url: "${MOCK}/t", result: "{{ response.status }}""#).await;
    app.mock().on("/t", [Reply::raw(201, "image/png", [&b"\x89PNG"[..]])]);
    assert_eq!(app.run("t", "w", json!({})).await["state"]["got"], 201);
}

#[tokio::test]
async fn scrubbing_masks_credentials_and_keeps_identifiers() {
    let mut setup = create_setup(Store::Sqlite, r#"url: "${MOCK}/${JIRA_PROJECT_KEY}?k=${SHOP_KEY}""#).await;
    setup.variables.extend([("JIRA_PROJECT_KEY", "HELPDESK".into()), ("SHOP_KEY", "sk-live/0042".into())]);
    let app = setup.start().await;
    let result = json!({ "key": "HELPDESK-12", "next": "/?k=sk-live%2F0042", "quota": { "sk-live/0042": 5 } });
    app.mock().on("/HELPDESK", [Reply::json(200, result), Reply::json(404, json!("no HELPDESK-13 for sk-live/0042"))]);

    let expected = json!({ "key": "HELPDESK-12", "next": "/?k=***", "quota": { "***": 5 } });
    assert_eq!(app.run("t", "w", json!({})).await["state"]["got"], expected);
    assert_mentions(&app.run("t", "w", json!({})).await["error"]["message"], "no HELPDESK-13 for ***");
}

#[tokio::test]
async fn doubles_halfway_between_two_shortest_forms_stay_numbers() {
    let app = start_app(r#"url: "${MOCK}/t""#).await;
    let doubles = json!([0.5 + 1.0 / 131_072.0, 8.0 + 1.0 / 65_536.0]);
    app.mock().on("/t", [Reply::json(200, doubles.clone())]);
    assert_eq!(app.run("t", "w", json!({})).await["state"]["got"], doubles);
}
