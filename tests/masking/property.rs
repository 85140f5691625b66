//! Property: whichever way a sensitive value enters a run and travels to its tool, it appears in no view.

use fastrand::Rng;

use crate::support::*;

on_both_stores!(no_view_contains_a_sensitive_value);

const SEED: u64 = 20_270_107;
const CASE_COUNT: usize = 2 * SOURCES.len();
/// Present in every run, and never sensitive.
const PLAIN_VALUE: &str = "Order A-120275 of 2027-02-01";
const TOOLS: &str = r#"  vault: { risk: low, http: { url: "${MOCK}/vault" } }
  crash: { risk: low, http: { url: "${MOCK}/crash" } }
  login: { risk: low, sensitive: [password], http: { url: "${MOCK}/login" } }
  login_later: { risk: low, fallback: login, http: { url: "${MOCK}/refuse" } }
  login_workflow: { risk: low, workflow: sign_in }
traces: { content: true }
webhooks:
  - url: "${MOCK}/hook"
    secret: whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=
    tenant: acme
    events: [run.queued, run.interrupted, interrupt.resolved, node.completed, child.started, model.completed, tool.started, tool.completed, script.completed, remember.started, run.completed]
"#;
const CHILD_WORKFLOWS: [&str; 2] = [
    "name: sign_in\nstate: { code: { input: required } }\nstart: a\n\
     nodes: { a: { tool: login, args: { password: '{{ state.code }}' } } }",
    "name: fetch\nstate: { case: { input: required }, token: {} }\nstart: a\n\
     nodes: { a: { tool: vault, args: { case: '{{ state.case }}' }, set: { token: '{{ result.result.token }}' } } }",
];

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Input,
    NestedInput,
    Metadata,
    ToolResult,
    Form,
    AgentText,
    AgentOutput,
    ChildResult,
    ForkEdit,
}

const SOURCES: [Source; 9] = {
    use Source::*;
    [Input, NestedInput, Metadata, ToolResult, Form, AgentText, AgentOutput, ChildResult, ForkEdit]
};

struct Case {
    index: usize,
    source: Source,
    /// The alphanumeric part of `secret`, which no encoding changes.
    marker: String,
    secret: String,
}

impl Case {
    fn generate(index: usize, rng: &mut Rng) -> Self {
        let marker: String = std::iter::repeat_with(|| rng.alphanumeric()).take(14).collect();
        let secret = format!("{marker}{}", ["", " 7/é", "\"&'<\\x"][rng.usize(..3)]);
        Self { index, source: SOURCES[index % SOURCES.len()], marker, secret }
    }

    /// The node that writes the secret to `v0`.
    fn build_source_node(&self) -> Value {
        let case = self.index.to_string();
        let (node, expression) = match self.source {
            Source::Input | Source::ForkEdit => (json!({}), "state.given"),
            Source::NestedInput => (json!({}), "state.given.accounts[0].key"),
            Source::Metadata => (json!({}), "run.metadata.given"),
            Source::ToolResult => (json!({ "tool": "vault", "args": { "case": case } }), "result.result.token"),
            Source::Form => (json!({ "approval": { "form": { "type": "string" } } }), "result.value"),
            Source::AgentText => {
                (json!({ "agent": { "model": "m", "prompt": format!("text {case}") } }), "result.text")
            }
            Source::AgentOutput => {
                let agent = json!({ "model": "m", "prompt": format!("json {case}"), "fields": { "key": "string" } });
                (json!({ "agent": agent, "output": true }), "result.output.key")
            }
            Source::ChildResult => (json!({ "workflow": "fetch", "input": { "case": case } }), "result.token"),
        };
        with(node, json!({ "set": { "v0": build_template(expression) } }))
    }

    fn build_workflow(&self, rng: &mut Rng) -> Value {
        let mut nodes = vec![self.build_source_node()];
        let mut expression = "state.v0".to_owned();
        for hop in 1..=rng.usize(..4) {
            let field = format!("v{hop}");
            let value = build_template(&expression);
            let (node, written, accessor) = match rng.usize(..5) {
                0 => (json!({}), json!(build_template(&format!("{expression} | default('')"))), ""),
                1 => (json!({}), json!({ "inner": value, "plain": "{{ state.plain }}" }), ".inner"),
                2 => (json!({}), json!([{ "inner": value }]), "[0]['inner']"),
                3 => (json!({ "for_each": [value] }), json!("{{ item }}"), ""),
                _ => (json!({ "script": format!("return {expression}") }), json!("{{ result }}"), ""),
            };
            nodes.push(with(node, json!({ "set": { &field: written } })));
            expression = format!("state.{field}{accessor}");
        }
        let value = build_template(&expression);
        nodes.extend([
            json!({ "remember": { "text": format!("Uses {value}"), "key": value, "metadata": { "copy": value } } }),
            json!({ "tool": "crash", "args": { "note": value }, "on_failure": "continue" }),
            json!({ "tool": "look", "args": { "key": value }, "set": { "echo": "{{ result.result }}" } }),
            json!({ "agent": { "model": "m", "prompt": format!("echo {value}") }, "output": true }),
            json!({ "approval": { "title": format!("Send {value}?"), "details": { "value": value }, "roles": ["finance"] } }),
            match rng.usize(..4) {
                0 => json!({ "tool": "login", "args": { "password": value } }),
                1 => json!({ "tool": "login_later", "args": { "password": value } }),
                2 => json!({ "tool": "login_workflow", "args": { "code": value } }),
                _ => json!({ "workflow": "sign_in", "input": { "code": value } }),
            },
        ]);
        for index in 1..nodes.len() {
            nodes[index - 1]["next"] = format!("n{index}").into();
        }
        let nodes: Value = nodes.into_iter().enumerate().map(|(index, node)| (format!("n{index}"), node)).collect();
        let fields = ["given", "plain", "echo", "v0", "v1", "v2", "v3"];
        let state: Value =
            fields.map(|field| (field, json!({ "input": "optional", "output": true }))).into_iter().collect();
        json!({ "format": 1, "name": format!("w{}", self.index), "public": true, "state": state, "start": "n0", "nodes": nodes })
    }

    fn build_request(&self) -> Value {
        let mut request =
            json!({ "workflow": format!("w{}", self.index), "user_id": "ann", "input": { "plain": PLAIN_VALUE } });
        match self.source {
            Source::Input => request["input"]["given"] = json!(self.secret),
            Source::NestedInput => request["input"]["given"] = json!({ "accounts": [{ "key": self.secret }] }),
            Source::Metadata => request["metadata"] = json!({ "given": self.secret }),
            Source::ForkEdit => request["input"]["given"] = json!("replaced-by-the-fork"),
            _ => {}
        }
        request
    }
}

fn build_template(expression: &str) -> String {
    format!("{{{{ {expression} }}}}")
}

fn install_mocks(mock: &Mock, cases: &[Case]) {
    let secrets: Vec<_> = cases.iter().map(|case| case.secret.clone()).collect();
    let get_secret = move |index: &str| secrets[index.parse::<usize>().unwrap()].clone();
    let get_vault_secret = get_secret.clone();
    mock.respond("/vault", move |request, _| {
        Reply::json(200, json!({ "token": get_vault_secret(request.body["case"].as_str().unwrap()) }))
    });
    mock.respond(MODEL, move |request, _| {
        let prompt = list(&request.body["messages"]).last().unwrap()["content"].as_str().unwrap();
        Reply::says(match prompt.split_once(' ').unwrap() {
            ("text", index) => get_secret(index),
            ("json", index) => json!({ "key": get_secret(index) }).to_string(),
            _ => prompt.to_owned(),
        })
    });
    mock.respond("/look", |request, _| Reply::json(200, json!({ request.body["key"].as_str().unwrap(): "valid" })));
    mock.respond("/crash", |request, _| Reply::json(500, request.body.clone()));
    mock.respond("/refuse", |request, _| Reply::json(400, request.body.clone()));
    mock.on("/v1/traces", [Reply::raw(200, "application/x-protobuf", [""])]);
}

/// The callers who may not decide the approval that shows the value.
struct Readers {
    operator: Client,
    console: Client,
    end_user: Client,
}

impl Readers {
    async fn assert_hidden(&self, case: &Case, thread: &str) {
        let mut views = Vec::new();
        let user_paths = [
            format!("{thread}/status"),
            format!("{thread}/events"),
            format!("{thread}/runs"),
            format!("/v1/interrupts?thread_id={thread}"),
            format!("/langgraph/threads/{thread}/state"),
        ];
        let mut operator_paths = vec![
            format!("{thread}/checkpoints"),
            format!("/v1/decisions?thread_id={thread}&format=csv"),
            "/v1/users/ann/memories".to_owned(),
        ];
        for event in self.operator.events_of_type(thread, "model.started").await {
            operator_paths.push(format!("{thread}/prompt?seq={}", event["seq"]));
        }
        views.extend(user_paths.iter().map(|path| (&self.end_user, path)));
        views.extend(user_paths.iter().chain(&operator_paths).map(|path| (&self.operator, path)));
        let console_path = format!("/console/thread?id={thread}&tab=timeline");
        views.push((&self.console, &console_path));
        for (client, path) in views {
            let view = client.with("accept", "application/json").get(path).await.expect(200).to_string();
            assert!(!view.contains(&case.marker), "case {} with seed {SEED}: {path} returned {view}", case.index);
        }
        let history = self.operator.post(&format!("/langgraph/threads/{thread}/history"), json!({})).await.expect(200);
        assert!(!history.to_string().contains(&case.marker), "case {} with seed {SEED}: {history}", case.index);
    }
}

async fn no_view_contains_a_sensitive_value(store: Store) {
    let mut rng = Rng::with_seed(SEED);
    let cases: Vec<_> = (0..CASE_COUNT).map(|index| Case::generate(index, &mut rng)).collect();
    let project = Project::new(&format!("{SETTINGS}{TOOLS}{KEYS}"), &CHILD_WORKFLOWS);
    for case in &cases {
        project.write(&format!("workflows/w{}.yaml", case.index), case.build_workflow(&mut rng).to_string());
    }
    let mut setup = Setup::new(store, project).await;
    setup.variables.push(("OTEL_EXPORTER_OTLP_ENDPOINT", setup.mock.url.clone()));
    install_mocks(&setup.mock, &cases);
    let mut app = setup.start().await;
    let backend = app.with_key("desk-key");
    let approver = app.with_key("omar-key");
    let readers = Readers {
        operator: app.with_key("dana-key"),
        console: app.sign_in("dana-key").await.0,
        end_user: backend.with_token(json!({ "user_id": "ann" })).await,
    };

    for case in &cases {
        let mut thread = format!("t{}", case.index);
        let stream =
            json!(backend.stream(&format!("{thread}/run"), case.build_request()).await.rest().await).to_string();
        assert!(!stream.contains(&case.marker), "case {}: the stream was {stream}", case.index);
        if case.source == Source::Form {
            let interrupt = &approver.status(&thread).await["interrupts"][0];
            approver
                .answer(&thread, interrupt, json!({ "decision": "approve", "value": case.secret }))
                .await
                .expect(200);
        } else if case.source == Source::ForkEdit {
            let checkpoint = &approver.get(&format!("{thread}/checkpoints")).await["items"][0]["seq"];
            let fork = json!({ "checkpoint": checkpoint, "thread_id": format!("{thread}-fork"), "state": { "given": case.secret } });
            approver.post(&format!("{thread}/fork?wait=30"), fork).await.expect(200);
            thread += "-fork";
        }
        readers.assert_hidden(case, &thread).await;

        let paused = approver.status(&thread).await;
        assert_eq!(
            paused["interrupts"][0]["details"],
            json!({ "value": case.secret }),
            "case {}: {paused}",
            case.index
        );
        let completed = approver.decide(&paused, "approve").await;
        assert_eq!(completed["status"], "completed", "{completed}");
        assert_eq!(completed["state"]["plain"], PLAIN_VALUE);
        assert_eq!(completed["state"]["echo"], json!({ "***": "valid" }));
        assert_eq!(app.mock().bodies("/login")[case.index], json!({ "password": case.secret }));
        readers.assert_hidden(case, &thread).await;
    }

    wait_until("every webhook delivery", async || {
        approver.get("/v1/webhooks/deliveries?status=pending").await["items"] == json!([])
    })
    .await;
    // The shutdown flushes the log and the spans.
    app.server.process.signal("TERM");
    app.server.process.exit().await;
    let join_bodies = |path| app.mock().requests(path).into_iter().map(|request| request.text).collect::<String>();
    for (name, text) in [
        ("log", app.server.process.output()),
        ("webhooks", join_bodies("/hook")),
        ("traces", join_bodies("/v1/traces")),
    ] {
        assert!(text.contains("***"), "the {name} should contain masked values");
        for case in &cases {
            assert!(!text.contains(&case.marker), "case {} with seed {SEED}: the value is in the {name}", case.index);
        }
    }
}
