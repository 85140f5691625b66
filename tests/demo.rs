//! `heddle demo`, in an empty folder and with no terminal.

use crate::support::*;

fn demo(folder: &std::path::Path, variables: &[(&str, &str)]) -> Process {
    let mut command = heddle(&["demo", "--listen", "127.0.0.1:0"]);
    command.current_dir(folder).env("TMPDIR", folder).envs(variables.iter().copied());
    Process::spawn(command)
}

#[tokio::test]
async fn the_demo_prints_a_command_that_approves_and_keeps_serving() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = demo(folder.path(), &[]);
    let command = demo.line_with("/resume").await;
    let [_, url, _, _, _, body, _] = command.split('\'').collect::<Vec<_>>()[..] else { panic!("{command}") };
    let desk = Client::new(demo.line_with("/actions").await.split_whitespace().nth(1).unwrap().replace("/actions", ""));
    assert_eq!(desk.get("/actions").await.body, json!([]));

    let (server, path) = url.split_at(url.find("/v1").unwrap());
    let server = Client::new(server.into());
    assert_eq!(server.post(path, serde_json::from_str(body).unwrap()).await["status"], "completed");
    assert!(demo.line_with("Cost:").await.contains("$0.000"));
    demo.line_with("Still serving").await;
    assert!(demo.output().contains("replies are scripted"));
    assert_eq!(pluck(list(&desk.get("/actions").await.body), "action"), json!(["restart"]));
    server.get("/readyz").await.expect(200);

    demo.signal("INT");
    assert!(demo.exit().await.success());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_demo_uses_a_model_that_the_environment_names_and_does_not_guess_its_price() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Mock::start().await);
    mock.model([
        Reply::says(json!({ "kind": "courtesy" })),
        Reply::says(json!({ "action": "none", "target": "", "reply": "Hi.\u{1b}[2J" })),
    ]);
    let demo = demo(folder.path(), &[("OPENAI_BASE_URL", &format!("{}/v1", mock.url)), ("OPENAI_MODEL", "local-1")]);
    assert!(demo.line_with("Cost:").await.contains("2000 input and 200 output tokens, at an unknown price"));
    assert!(demo.output().contains("a real model: local-1") && !demo.output().contains('\u{1b}'));
    assert_eq!(mock.model_requests()[0].body["model"], "local-1");
}
