//! HTTP tools.

mod scripts;
mod values;

use crate::support::*;

/// A workflow that calls the tool `t` with its input.
async fn with_tool(tool: &str, node: &str) -> App {
    let workflow = format!(
        "name: w\nstate: {{ args: {{ input: optional }}, got: {{}} }}\nstart: call\n\
         nodes: {{ call: {{ tool: t, args: '{{{{ state.args }}}}', set: {{ got: '{{{{ result }}}}' }}, {node} }} }}"
    );
    App::with_settings(Store::Sqlite, &format!("format: 1\ntools:\n  t: {{ risk: low, {tool} }}"), &[&workflow]).await
}

#[tokio::test]
async fn values_stay_in_their_place_in_a_request() {
    let http = r#"http: { method: PUT, url: "${MOCK}/things/{{ args.id }}/x", query: { q: "{{ args.text }}", tag: "{{ args.tags }}", v: 1.10 },
        headers: { X-Thread: "{{ run.thread_id }}", X-Note: "{{ args.note | default('') }}" },
        body: { text: "{{ args.text }}", tags: "{{ args.tags }}", line: "to {{ args.text }}" }, result: "{{ response.body.ok }}" }"#;
    let app = with_tool(http, "").await;
    let text = "\"q\" \\ \n&admin=1#";
    let args = |id: &str, note: &str| json!({ "args": { "id": id, "text": text, "tags": ["a", 2], "note": note } });
    assert_eq!(app.run("t", "w", args("../a b?é", "")).await["state"]["got"]["result"], true);

    let [request] = &app.mock().all()[..] else { panic!() };
    assert_eq!((request.method.as_str(), request.uri.path()), ("PUT", "/things/..%2Fa%20b%3F%C3%A9/x"));
    let query: Vec<(String, String)> = serde_urlencoded::from_str(request.uri.query().unwrap()).unwrap();
    assert_eq!(json!(query), json!([["q", text], ["tag", "a"], ["tag", "2"], ["v", "1.10"]]));
    assert_eq!(request.body, json!({ "text": text, "tags": ["a", 2], "line": format!("to {text}") }));
    assert_eq!(request.headers["x-thread"], "t");

    for (id, note, cause) in
        [("..", "", "`..`"), (".", "", "`..`"), ("", "", "empty"), ("1", "a\r\nX-Admin: 1", "X-Note")]
    {
        let failed = app.run("t", "w", args(id, note)).await;
        assert_eq!(failed["error"]["code"], "invalid_request");
        assert_mentions(&failed["error"]["message"], cause);
    }
    assert_eq!(app.mock().all().len(), 1);
}

#[tokio::test]
async fn an_unknown_outcome_is_never_retried_round_an_operator() {
    let app = with_tool(
        r#"timeout: 300ms, http: { url: "${MOCK}/t" }"#,
        "retry: { attempts: 3, backoff: 1ms }, on_failure: continue",
    )
    .await;
    let unknown =
        [Reply::never(), Reply::ok().breaking_off(), Reply::json(502, json!({})), Reply::json(504, json!({}))];
    for (index, reply) in unknown.into_iter().enumerate() {
        app.mock().on("/t", [reply]);
        assert_eq!(app.run(&format!("t{index}"), "w", json!({})).await["interrupts"][0]["kind"], "in_doubt");
        assert_eq!(app.mock().count("/t"), index + 1);
    }
}

#[tokio::test]
async fn an_idempotent_tool_is_tried_again_with_the_same_key() {
    let app = with_tool(
        r#"timeout: 300ms, retry: { attempts: 3, backoff: 1ms }, http: { method: GET, url: "${MOCK}/t" }"#,
        "",
    )
    .await;
    app.mock().on("/t", [Reply::never(), Reply::json(503, json!({})), Reply::raw(200, "text/plain", ["007"])]);
    let done = app.run("t", "w", json!({ "args": { "city": "北京" } })).await;
    assert_eq!(done["state"]["got"], json!({ "success": true, "result": "007", "error": null, "cached": false }));
    let requests = app.mock().all();
    assert_eq!((requests.len(), requests[0].uri.query()), (3, Some("city=%E5%8C%97%E4%BA%AC")));
    assert!(
        requests.iter().all(|request| request.headers["idempotency-key"] == requests[0].headers["idempotency-key"])
    );
}

#[tokio::test]
async fn a_failure_is_reported_and_not_repeated_unasked() {
    let app =
        with_tool(r#"http: { url: "${MOCK}/t?key=url-secret", headers: { Authorization: Bearer header-secret } }"#, "")
            .await;
    let cases = [
        (Reply::json(404, json!({ "why": "no such order" })), "no such order"),
        (Reply::json(401, json!("bad key header-secret")), "bad key ***"),
        (Reply::json(500, json!("Traceback: internals")), "service unavailable"),
        (
            Reply::json(307, json!({})).header("location", &format!("{}/elsewhere", app.mock().url)),
            "redirects are not followed",
        ),
        (Reply::raw(200, "text/plain", vec![vec![b'x'; 1 << 20]; 17]), "size limit of 16 MiB"),
    ];
    for (index, (reply, cause)) in cases.into_iter().enumerate() {
        app.mock().on("/t", [reply]);
        let failed = app.run("t", "w", json!({})).await;
        assert_eq!((&failed["status"], &failed["error"]["node"]), (&json!("failed"), &json!("call")));
        assert_mentions(&failed["error"]["message"], cause);
        assert_eq!(app.mock().all().len(), index + 1);
    }
    let journal = json!(app.journal("t").await).to_string();
    assert!(!journal.contains("url-secret") && !journal.contains("Traceback"));
}

#[tokio::test]
async fn a_tool_that_cannot_be_reached_is_not_in_doubt() {
    let (_reserved, port) = unused_port();
    let app = with_tool(
        &format!("retry: {{ backoff: 1ms }}, http: {{ url: 'http://127.0.0.1:{port}/t' }}"),
        "on_failure: continue",
    )
    .await;
    let got = app.run("t", "w", json!({})).await["state"]["got"].clone();
    assert_eq!(got["success"], false);
    assert_mentions(&got["error"], "the tool `t` cannot be reached");
    assert_mentions(&got["error"], "tried 3 times");
}

#[tokio::test]
async fn a_key_that_a_tool_echoes_in_its_result_goes_no_further() {
    let app =
        with_tool(r#"http: { url: "${MOCK}/t", headers: { X-Api-Key: key-12345678, X-Shop: shop-12345678 } }"#, "")
            .await;
    app.mock().on("/t", [Reply::json(200, json!({ "next": ["/t?key=key-12345678"], "shop": "shop-12345678" }))]);
    assert_eq!(
        app.run("t", "w", json!({})).await["state"]["got"]["result"],
        json!({ "next": ["/t?key=***"], "shop": "shop-12345678" })
    );
}
