//! `heddle run` and `heddle graph`.

use crate::support::*;

const ASK: &str = r#"
name: ask
state: { who: { input: required }, size: {} }
start: greet
nodes:
  greet: { agent: { model: m, prompt: "{{ state.who }}" }, next: graph }
  graph:
    approval: { title: How many?, form: { type: integer } }
    set: { size: "{{ result.value }}" }
    next: [{ when: 'state.size > 9 and state.who != "x|y"', to: [greet, end] }]
    on_reject: sorry
  sorry: { script: "throw 'no'" }
"#;
const SCRIPTED: &str = "format: 1\nmodels: { m: { provider: scripted, replies: [{ text: 'Hello {{ prompt }}' }] } }";

/// The exit code, the status document and the progress.
fn run(input: &str, typed: &str) -> (i32, Value, String) {
    let project = Project::new(SCRIPTED, &[ASK]);
    let mut command = heddle(&["run", "ask", "--input", input, "--config"]);
    let Ended { code, out, err } = Ended::of(command.arg(project.path()), typed);
    (code, serde_json::from_str(&out).unwrap_or_default(), err)
}

#[test]
fn a_run_shows_its_progress_and_asks_until_it_gets_an_answer_that_fits() {
    let (code, status, progress) = run(r#"{"who": "you"}"#, "maybe\ny\nlots\nYES\n3\n");
    assert_eq!((code, &status["state"]["size"]), (0, &json!(3)));
    for expected in ["▸ greet\n    Hello you\n", "How many?", "does not fit the form", "\ncompleted\ncost: $0 for"] {
        assert!(progress.contains(expected), "{expected:?} is not in {progress}");
    }
}

#[test]
fn the_exit_code_tells_a_failure_from_a_question_left_open() {
    for (typed, code, status) in [("n\n", 1, "failed"), ("", 3, "interrupted")] {
        let ended = run(r#"{"who": "you"}"#, typed);
        assert_eq!((ended.0, &ended.1["status"]), (code, &json!(status)));
    }
    let saved = tempfile::NamedTempFile::new().unwrap();
    let as_powershell_saves_it = "\u{feff}{\"size\": 1}\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    std::fs::write(&saved, as_powershell_saves_it.collect::<Vec<_>>()).unwrap();
    let file = format!("@{}", saved.path().display());
    for (input, cause) in [
        (&*file, "takes no input `size`"),
        ("@missing.json", "cannot read missing.json"),
        ("{}", "requires the input `who`"),
        ("who=you", "--input is not a JSON object"),
    ] {
        let (code, _, complaint) = run(input, "");
        assert!(code == 1 && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn a_run_needs_the_variables_of_its_models_and_not_those_of_callers_or_webhooks() {
    let unused = "auth: { keys: [{ name: desk, key: '${DESK_KEY}', roles: [client] }] }\n\
        webhooks: [{ url: '${HOOK_URL}', secret: '${HOOK_SECRET}', events: [run.completed] }]";
    let model = "models: { m: { provider: openai, model: x, api_key: '${MODEL_KEY}' } }";
    for (more, code) in [("", 0), (model, 1)] {
        let project = Project::new(&format!("format: 1\n{unused}\n{more}"), &["name: w\nstart: a\nnodes: { a: {} }"]);
        let output = heddle(&["run", "w", "--config"]).arg(project.path()).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), complaint.contains("`MODEL_KEY`")), (Some(code), code == 1), "{complaint}");
    }
}

#[tokio::test]
async fn the_command_and_the_route_draw_the_same_graph() {
    let app = App::with_settings(Store::Sqlite, SCRIPTED, &[ASK]).await;
    let expected = r#"flowchart TD
    begin([start])
    n0("greet<br/>agent")
    n1{{"graph<br/>approval"}}
    n2["sorry<br/>script"]
    finish([end])
    begin --> n0
    n0 --> n1
    n1 -->|"state.size #62; 9 and state.who != #34;x#124;y#34;"| n0
    n1 -->|"state.size #62; 9 and state.who != #34;x#124;y#34;"| finish
    n1 -->|"otherwise"| finish
    n1 -.->|"rejected"| n2
    n2 --> finish
"#;
    assert_eq!(Ended::of(heddle(&["graph", "ask", "--config"]).arg(app.setup.project.path()), "").out, expected);
    assert_eq!(app.get("/v1/workflows/ask/graph").await.expect(200), expected);
    assert_mentions(
        &app.get("/v1/workflows/aks/graph").await.expect_problem(404, "workflow_not_found")["detail"],
        "did you mean `ask`?",
    );
}
