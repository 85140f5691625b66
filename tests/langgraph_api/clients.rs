//! The real clients. Each program streams, approves, edits, rejects, cancels, and asks for restarts.

use std::process::Command;

use super::*;

async fn drive(store: Store, program: &str, script: &str, package: Option<&str>, restarts: usize) {
    let mut app = start(store, &[]).await;
    let mut command = Command::new(program);
    command.arg(in_repository("tests/clients/langgraph").join(script));
    command.args([&format!("{}/langgraph", app.url), "root-key"]).args(package);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LANGSMITH_TRACING", "false");
    let mut client = Process::spawn(command);
    // Each stage gets its own patience, as a busy machine is slow to load these clients.
    for stage in ["loaded", "decided"] {
        client.line_with(stage).await;
    }
    for restart in 1..=restarts {
        client.line_with(&format!("restart {restart}")).await;
        app.server.process.kill();
        let address = app.url.trim_start_matches("http://").to_owned();
        let mut again = heddle(&["serve", "--listen", &address, "--database-url", &app.setup.database_url]);
        again.env("HEDDLE_CONFIG", &app.setup.config).envs(app.setup.variables.clone());
        app.server = Server::of(Process::spawn(again)).await;
    }
    assert!(client.exit().await.success());
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 40 }, { "amount": 25 }]));
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn the_python_sdk() {
    drive(Store::Sqlite, &std::env::var("HEDDLE_TEST_PYTHON").unwrap(), "sdk.py", None, 2).await;
}

#[tokio::test]
#[ignore = "needs node and Postgres: run scripts/test"]
async fn the_javascript_sdk() {
    drive(Store::Postgres, "node", "sdk.mjs", Some("@langchain/langgraph-sdk"), 1).await;
}

#[tokio::test]
#[ignore = "needs node: run scripts/test"]
async fn the_javascript_sdk_of_agent_chat_ui() {
    drive(Store::Sqlite, "node", "sdk.mjs", Some("langgraph-sdk-1.8"), 1).await;
}

#[tokio::test]
#[ignore = "needs node: run scripts/test"]
async fn the_react_hook() {
    drive(Store::Sqlite, "node", "hook.mjs", Some("@langchain/langgraph-sdk"), 1).await;
}

#[tokio::test]
#[ignore = "needs node: run scripts/test"]
async fn the_react_hook_of_agent_chat_ui() {
    drive(Store::Sqlite, "node", "hook.mjs", Some("langgraph-sdk-1.8"), 1).await;
}
