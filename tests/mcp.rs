//! Tools of MCP servers, and tools from an OpenAPI document.

mod protocol;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

const CALL: &str = "name: w\nstate: { args: { input: optional }, got: {} }\nstart: a\n\
    nodes: { a: { tool: t, args: '{{ state.args }}', on_failure: continue, set: { got: '{{ result }}' } } }";

/// A server on streamable HTTP, whose tool answers with its argument `answer`.
struct Remote {
    session: u32,
    /// How it refuses a session that it does not know.
    refusal: Reply,
    is_down: bool,
    calls: usize,
}

async fn with_remote() -> (App, Arc<Mutex<Remote>>) {
    let settings = "format: 1\nmcp_servers: { s: { url: '${MOCK}/mcp', headers: { X-Key: k }, risk: high } }\n\
        tools: { t: { mcp: { server: s, tool: echo }, risk: low, timeout: 2s, retry: { attempts: 1 } } }";
    let app = App::with_settings(Store::Sqlite, settings, &[CALL]).await;
    let remote = Arc::new(Mutex::new(Remote { session: 1, refusal: Reply::ok(), is_down: false, calls: 0 }));
    let state = remote.clone();
    app.mock().respond("/mcp", move |request, _| {
        let mut remote = state.lock();
        let (session, params) = (remote.session.to_string(), &request.body["params"]);
        let answer = |result: Value| Reply::json(200, json!({ "jsonrpc": "2.0", "id": request.body["id"], "result": result }));
        match request.body["method"].as_str() {
            _ if remote.is_down || request.headers["x-key"] != "k" => Reply::json(503, json!({})),
            None => Reply::json(405, json!({})),
            Some("initialize") => {
                let about = json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "s", "version": "1" } });
                answer(about).header("mcp-session-id", &session)
            }
            _ if request.headers.get("mcp-session-id").is_none_or(|own| *own != *session) => remote.refusal.clone(),
            Some("tools/list") => answer(json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object", "required": ["answer"] } }] })),
            Some("tools/call") => {
                remote.calls += 1;
                if params["arguments"]["answer"] == "fail" {
                    let error = json!({ "code": -32000, "message": "paid, but the database session closed" });
                    return Reply::json(200, json!({ "jsonrpc": "2.0", "id": request.body["id"], "error": error }));
                }
                if params["arguments"]["answer"].is_null() { Reply::never() } else { answer(params["arguments"]["answer"].clone()) }
            }
            _ => Reply::raw(202, "text/plain", [""]),
        }
    });
    (app, remote)
}

async fn echo(app: &App, answer: Value) -> Value {
    app.run("t", "w", json!({ "args": { "answer": answer } })).await["state"]["got"].clone()
}

#[tokio::test]
async fn a_result_keeps_its_flag_its_text_and_its_structure() {
    let (app, remote) = with_remote().await;
    for (is_error, text, structured) in [
        (false, "hi", Value::Null),
        (false, "", json!({ "a": 1 })),
        (true, "no", json!({ "a": 2 })),
        (true, "", json!({ "a": 3 })),
    ] {
        let content: Vec<_> = (!text.is_empty()).then(|| json!({ "type": "text", "text": text })).into_iter().collect();
        let got = echo(&app, json!({ "isError": is_error, "content": content, "structuredContent": structured })).await;
        assert_eq!(
            (&got["success"], &got["result"]),
            (&json!(!is_error), &json!({ "text": text, "structured": structured }))
        );
    }
    assert_mentions(&app.run("t", "w", json!({})).await["state"]["got"]["error"], "\"answer\" is a required property");
    assert_eq!(app.run("t", "w", json!({ "args": { "answer": null } })).await["interrupts"][0]["kind"], "in_doubt");
    assert_eq!(app.run("u", "w", json!({ "args": { "answer": "fail" } })).await["interrupts"][0]["kind"], "in_doubt");
    assert_eq!(remote.lock().calls, 6);
}

#[tokio::test]
async fn a_server_that_restarts_or_is_briefly_down_is_used_again() {
    let (app, remote) = with_remote().await;
    let succeeds = async || echo(&app, json!({ "content": [] })).await["success"] == true;
    remote.lock().is_down = true;
    assert!(!succeeds().await);
    remote.lock().is_down = false;
    assert!(succeeds().await);

    let in_json = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "Bad Request: No valid session ID provided" } });
    for refusal in
        [Reply::json(404, json!({})), Reply::raw(400, "text/plain", ["Bad Request"]), Reply::json(400, in_json)]
    {
        let session = remote.lock().session + 1;
        *remote.lock() = Remote { session, refusal, is_down: false, calls: 0 };
        assert!(succeeds().await, "session {session}");
        assert_eq!(remote.lock().calls, 1);
    }
}

#[tokio::test]
#[ignore = "needs mcp-server-time: run scripts/test"]
async fn an_agent_completes_a_task_with_a_published_server() {
    let tools = "  convert: { mcp: { server: clock, tool: convert_time } }\nmcp_servers: { clock: { command: ['${SERVER}', --local-timezone, UTC], risk: medium } }";
    let workflow = crate::approvals::CLERK.replace("[look, mail, pay]", "[convert]");
    let mut setup = Setup::new(Store::Sqlite, Project::new(&format!("{SETTINGS}{tools}"), &[&workflow])).await;
    setup.variables.push(("SERVER", std::env::var("HEDDLE_TEST_MCP_SERVER").expect("scripts/test installs it")));
    let app = setup.start().await;
    let args = json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai" });
    app.mock().model([Reply::calls(&[("convert", &args.to_string())]), Reply::says("It is 20:00.")]);

    let paused = app.run("t", "clerk", json!({})).await;
    assert_eq!(paused["interrupts"][0]["risk"], "medium");
    assert_eq!(app.decide(&paused, "approve").await["state"]["answer"], "It is 20:00.");
    let [first, second] = &app.mock().model_requests()[..] else { panic!() };
    assert!(first.body["tools"][0]["function"]["parameters"]["properties"]["target_timezone"].is_object());
    assert_mentions(&second.body["messages"][2]["content"], "T20:00:00+08:00");
}

#[tokio::test]
async fn imported_operations_can_be_called() {
    let document = r##"
openapi: 3.0.3
paths:
  /pets/{pet-id}:
    parameters: [{ name: pet-id, in: path, schema: { type: string } }]
    get: { operationId: get-pet, summary: "Costs ${HOME} or $USD 1.", parameters: [{ $ref: "#/components/parameters/full" }, { name: $tags, in: query, explode: false, schema: { type: array } }] }
    put: { operationId: t, requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Pet" } } } } }
    post: { requestBody: { content: { image/png: {} } } }
components:
  parameters: { full: { name: full, in: query, schema: { type: boolean } } }
  schemas:
    Pet:
      type: object
      required: [id]
      properties: { id: { readOnly: true }, age: { type: integer, nullable: true, minimum: 0, exclusiveMinimum: true }, mother: { $ref: "#/components/schemas/Pet" } }
"##;
    let project = Project::new(
        "",
        &[CALL, "name: read\nstart: a\nnodes: { a: { tool: get_pet, args: { pet-id: a/b, $tags: [x, y] } } }"],
    );
    project.write("api.yaml", document);
    let output =
        Ended::of(heddle(&["import-openapi", "api.yaml", "--base-url", "${MOCK}"]).current_dir(project.path()), "");
    assert_eq!(output.err, "left out `post_pets_pet_id`: its body is not JSON\n");
    project.write("heddle.yaml", format!("format: 1\n{}", output.out));
    let app = Setup::new(Store::Sqlite, project).await.start().await;

    assert_eq!(app.run("r", "read", json!({})).await["status"], "completed");
    let put = async |age: Value| app.run("t", "w", json!({ "args": { "pet-id": "7", "body": { "age": age } } })).await;
    assert_mentions(&put(json!(0)).await["state"]["got"]["error"], "`body.age`");
    app.decide(&put(Value::Null).await, "approve").await;
    let sent: Vec<_> =
        app.mock().all().iter().map(|request| format!("{} {} {}", request.method, request.uri, request.text)).collect();
    assert_eq!(sent, ["GET /pets/a%2Fb?%24tags=x%2Cy ", r#"PUT /pets/7 {"age":null}"#]);
}
