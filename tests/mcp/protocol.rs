//! MCP handshakes, statuses, tool lists and results.

use std::sync::Arc;

use parking_lot::Mutex;

use super::CALL;
use crate::support::*;

on_both_stores!(call_carries_the_ids_of_its_run, result_keeps_long_numbers);

const AGENT_WORKFLOW: &str = r#"
name: agent
state: { results: {} }
start: a
nodes: { a: { agent: { model: m, prompt: hi, tools: [t] }, set: { results: "{{ result.tool_results }}" } } }
"#;
const REMOTE_SERVER: &str = "url: '${MOCK}/mcp'";

fn build_settings(server: &str) -> String {
    format!(
        "{SETTINGS}  t: {{ mcp: {{ server: s }}, retry: {{ attempts: 2, backoff: 1ms }} }}\nmcp_servers: {{ s: {{ {server}, risk: low }} }}"
    )
}

/// A stateless server on streamable HTTP, with the tool `t`.
struct MockServer {
    /// Only `server/discover` is accepted, instead of only `initialize`.
    is_modern: bool,
    tool_list: Value,
    /// As text, so that long numbers stay unchanged.
    result: String,
    uses_event_stream: bool,
    /// Replies for the next `tools/call` requests, before `result`.
    call_errors: Vec<Reply>,
    /// The reply to every request.
    outage: Option<Reply>,
}

impl MockServer {
    fn mount(app: &App, path: &str) -> Arc<Mutex<Self>> {
        let server = Arc::new(Mutex::new(Self {
            is_modern: false,
            tool_list: build_tool_list(json!({ "type": "object" })),
            result: json!({ "content": [] }).to_string(),
            uses_event_stream: false,
            call_errors: Vec::new(),
            outage: None,
        }));
        let state = server.clone();
        app.mock().respond(path, move |request, _| state.lock().handle_message(&request.body));
        server
    }

    fn handle_message(&mut self, message: &Value) -> Reply {
        if let Some(reply) = &self.outage {
            return reply.clone();
        }
        let capabilities = json!({ "tools": {} });
        let result = match message["method"].as_str() {
            Some("server/discover") if self.is_modern => json!({
                "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private",
            })
            .to_string(),
            Some("initialize") if !self.is_modern => json!({
                "protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": { "name": "s", "version": "1" },
            })
            .to_string(),
            Some("notifications/initialized") => return Reply::raw(202, "text/plain", [""]),
            Some("tools/list") => self.tool_list.to_string(),
            Some("tools/call") if self.call_errors.is_empty() => self.result.clone(),
            Some("tools/call") => return self.call_errors.remove(0),
            _ => return Reply::raw(400, "text/plain", ["Bad Request"]),
        };
        let response = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, message["id"]);
        if self.uses_event_stream {
            Reply::raw(200, "text/event-stream", [format!("data: {response}\n\n")])
        } else {
            Reply::raw(200, "application/json", [response])
        }
    }
}

fn build_tool_list(schema: Value) -> Value {
    json!({ "tools": [{ "name": "t", "inputSchema": schema }] })
}

async fn start_app(store: Store, more_settings: &str) -> (App, Arc<Mutex<MockServer>>) {
    let app =
        App::with_settings(store, &(build_settings(REMOTE_SERVER) + more_settings), &[CALL, AGENT_WORKFLOW]).await;
    let server = MockServer::mount(&app, "/mcp");
    (app, server)
}

async fn call_tool(app: &App, args: Value) -> Value {
    app.run("t", "w", json!({ "args": args })).await["state"]["got"].clone()
}

fn list_messages(app: &App, method: &str) -> Vec<Value> {
    app.mock().all().into_iter().map(|request| request.body).filter(|body| body["method"] == method).collect()
}

/// Runs the agent, and returns the schema that its model was given for `t`.
async fn get_offered_schema(app: &App) -> Value {
    app.mock().model([Reply::says("Done.")]);
    assert_eq!(app.run("a", "agent", json!({})).await["status"], "completed");
    app.mock().model_requests().last().unwrap().body["tools"][0]["function"]["parameters"].clone()
}

async fn call_carries_the_ids_of_its_run(store: Store) {
    let (app, _) = start_app(store, KEYS).await;
    let request = json!({ "workflow": "w", "user_id": "ann" });
    let status = app.with_key("desk-key").post("order-7/run?wait=30", request).await.expect(200);
    let metadata = &list_messages(&app, "tools/call")[0]["params"]["_meta"];
    assert_eq!(
        json!([metadata["tenant"], metadata["userId"], metadata["threadId"], metadata["runId"]]),
        json!(["acme", "ann", "order-7", status["run_id"]])
    );
}

async fn result_keeps_long_numbers(store: Store) {
    let (app, server) = start_app(store, "").await;
    server.lock().result = r#"{"content":[],"structuredContent":{"tracking":9400111899223344556677}}"#.into();
    for uses_event_stream in [false, true] {
        server.lock().uses_event_stream = uses_event_stream;
        assert_eq!(call_tool(&app, json!({})).await["result"]["structured"]["tracking"], "9400111899223344556677");
    }
}

#[tokio::test]
async fn statuses_are_classified_like_those_of_http_tools() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let rpc_error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "no upstream" } });
    let cases = [
        (Reply::json(429, json!({})), json!([2, true, null])),
        (Reply::json(503, json!({})), json!([2, true, null])),
        (Reply::json(401, json!({})).header("www-authenticate", "Bearer"), json!([1, false, null])),
        (Reply::json(403, json!({})), json!([1, false, null])),
        (Reply::raw(400, "text/plain", ["Bad Request"]), json!([1, false, null])),
        (Reply::raw(404, "text/plain", ["Not Found"]), json!([1, false, null])),
        (Reply::json(502, rpc_error), json!([1, null, "in_doubt"])),
    ];
    for (index, (reply, expected)) in cases.into_iter().enumerate() {
        server.lock().call_errors = vec![reply];
        let previous_count = list_messages(&app, "tools/call").len();
        let status = app.run(&format!("t{index}"), "w", json!({})).await;
        let call_count = list_messages(&app, "tools/call").len() - previous_count;
        let actual = json!([call_count, status["state"]["got"]["success"], status["interrupts"][0]["kind"]]);
        assert_eq!(actual, expected, "case {index}");
    }
}

#[tokio::test]
async fn retry_after_delays_the_next_attempt() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    server.lock().call_errors = vec![Reply::json(429, json!({})).header("retry-after", "1")];
    assert_eq!(call_tool(&app, json!({})).await["success"], true);
    let calls: Vec<_> = app.mock().all().into_iter().filter(|request| request.body["method"] == "tools/call").collect();
    assert!((calls[1].at - calls[0].at).as_millis() >= 900);
}

#[tokio::test]
async fn handshake_reports_its_status_and_reaches_a_modern_server() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    server.lock().outage = Some(Reply::json(401, json!({})));
    assert_mentions(&call_tool(&app, json!({})).await["error"], "401 Unauthorized");
    assert_eq!(app.mock().all().len(), 1);

    server.lock().outage = None;
    server.lock().is_modern = true;
    assert_eq!(call_tool(&app, json!({})).await["success"], true);
    assert_eq!(list_messages(&app, "initialize").len(), 0);
}

#[tokio::test]
async fn only_a_redirect_to_a_trailing_slash_is_followed() {
    let (app, _) = start_app(Store::Sqlite, "").await;
    let redirect_to = |path| app.mock().on("/mcp", [Reply::json(307, json!({})).header("location", path)]);
    redirect_to("/elsewhere");
    assert_mentions(&call_tool(&app, json!({})).await["error"], "307");
    assert_eq!(app.mock().count("/elsewhere"), 0);

    redirect_to("/mcp/");
    MockServer::mount(&app, "/mcp/");
    assert_eq!(call_tool(&app, json!({})).await["success"], true);
}

#[tokio::test]
async fn tool_list_is_cached_until_a_miss() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    server.lock().tool_list = json!({ "tools": [] });
    assert_mentions(&call_tool(&app, json!({})).await["error"], "has no tool `t`");
    for name in ["days", "hours"] {
        server.lock().tool_list = build_tool_list(json!({ "type": "object", "required": [name] }));
        for _ in 0..2 {
            assert_eq!(call_tool(&app, json!({ name: 3 })).await["success"], true);
        }
    }
    assert_eq!(list_messages(&app, "tools/list").len(), 3);
}

#[tokio::test]
async fn tool_list_expires_and_outlives_an_outage() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let set_parameter = |name: &str| {
        let schema = json!({ "type": "object", "properties": { name: { "type": "number" } } });
        server.lock().tool_list = with(build_tool_list(schema), json!({ "ttlMs": 1 }));
    };
    let is_offered = async |name: &str| get_offered_schema(&app).await["properties"][name].is_object();
    set_parameter("days");
    assert!(is_offered("days").await);
    set_parameter("hours");
    wait_until("the new schema", async || is_offered("hours").await).await;

    server.lock().outage = Some(Reply::raw(404, "text/plain", ["Not Found"]));
    let request_count = app.mock().count("/mcp");
    wait_until("a failed refresh", async || is_offered("hours").await && app.mock().count("/mcp") > request_count)
        .await;
}

#[tokio::test]
async fn unresolved_reference_keeps_the_other_parameters() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let properties = json!({ "query": { "type": "string" }, "filter": { "$ref": "#/$defs/Filter" } });
    server.lock().tool_list = build_tool_list(json!({ "type": "object", "properties": properties }));
    assert_eq!(get_offered_schema(&app).await["properties"], json!({ "query": { "type": "string" }, "filter": {} }));
}

#[tokio::test]
async fn invalid_schema_fails_the_agent() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    server.lock().tool_list =
        build_tool_list(json!({ "type": "object", "properties": { "query": { "type": "text" } } }));
    assert_mentions(&app.run("a", "agent", json!({})).await["error"]["message"], "invalid `inputSchema` for `t`");
    assert_eq!(app.mock().count(MODEL), 0);
}

#[tokio::test]
async fn model_sees_a_result_once_and_without_base64() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let structured = json!({ "summary": "Pump 12 needs a seal." });
    let image = json!({ "type": "image", "data": "QUJD".repeat(100), "mimeType": "image/png" });
    let content = json!([{ "type": "text", "text": structured.to_string() }, image]);
    server.lock().result = json!({ "content": content, "structuredContent": structured }).to_string();
    app.mock().model([Reply::calls(&[("t", "{}")]), Reply::says("Done.")]);

    let status = app.run("a", "agent", json!({})).await;
    let expected = json!({ "text": structured.to_string(), "structured": structured, "content": [image] });
    assert_eq!(status["state"]["results"][0]["result"], expected);
    let message = app.mock().model_requests()[1].body["messages"][2]["content"].clone();
    let placeholder = with(image, json!({ "data": "[300 bytes of binary data, not shown]" }));
    let shown: Value = serde_json::from_str(message.as_str().unwrap()).unwrap();
    assert_eq!(shown["result"], json!({ "structured": structured, "content": [placeholder] }));
}

/// Changes its schema after the first call. With the argument `modern`, it rejects `initialize`.
const STDIO_SERVER: &str = r#"
parameter=days
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case $line in
    *'"server/discover"'*) result='{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}' ;;
    *'"initialize"'*)
      if [ "$1" = modern ]; then
        echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"Method not found"}}'
        continue
      fi
      result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"t","inputSchema":{"type":"object","properties":{"'$parameter'":{"minimum":-9223372036854776000}}}}]}' ;;
    *'"tools/call"'*)
      parameter=hours
      echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
      result='{"content":[],"structuredContent":{"tracking":9400111899223344556677}}' ;;
    *) continue ;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id',"result":'"$result"'}'
done
"#;

async fn start_app_with_stdio_server(mode: &str) -> App {
    let settings = build_settings(&format!("command: [sh, '${{SCRIPT}}', {mode}]"));
    let project = Project::new(&settings, &[CALL, AGENT_WORKFLOW]);
    project.write("server.sh", STDIO_SERVER);
    let mut setup = Setup::new(Store::Sqlite, project).await;
    setup.variables.push(("SCRIPT", setup.project.path().join("server.sh").display().to_string()));
    setup.start().await
}

#[tokio::test]
async fn stdio_server_may_support_only_the_modern_handshake() {
    let app = start_app_with_stdio_server("modern").await;
    assert_eq!(call_tool(&app, json!({})).await["success"], true);
}

#[tokio::test]
async fn stdio_server_announces_a_new_schema_and_keeps_long_numbers() {
    let app = start_app_with_stdio_server("legacy").await;
    assert!(get_offered_schema(&app).await["properties"]["days"]["minimum"].is_number());
    assert_eq!(call_tool(&app, json!({})).await["result"]["structured"]["tracking"], "9400111899223344556677");
    wait_until("the new schema", async || get_offered_schema(&app).await["properties"]["hours"].is_object()).await;
}

#[tokio::test]
async fn arguments_are_corrected_by_the_schema_of_the_server() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let properties = json!({ "id": { "type": "integer" }, "labels": { "type": "array" } });
    server.lock().tool_list = build_tool_list(json!({ "type": "object", "properties": properties }));
    app.mock().model([Reply::calls(&[("t", r#"{"id": 7.0, "labels": "[1]"}"#)]), Reply::says("Done.")]);
    app.run("t", "agent", json!({})).await;
    assert_eq!(list_messages(&app, "tools/call")[0]["params"]["arguments"], json!({ "id": 7, "labels": [1] }));
}

#[tokio::test]
async fn error_response_with_another_id_fails_the_call() {
    let (app, server) = start_app(Store::Sqlite, "").await;
    let error = json!({ "jsonrpc": "2.0", "id": "server-error", "error": { "code": -32600, "message": "Bad header" } });
    server.lock().call_errors = vec![Reply::json(400, error)];
    let status = app.run("t", "w", json!({ "args": {} })).await;
    assert_eq!(list_messages(&app, "tools/call").len(), 1);
    assert_mentions(&status["state"]["got"]["error"], "Bad header");
}
