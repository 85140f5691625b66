//! Heddle inside another program.

use std::sync::Arc;

use heddle::{Call, Decision, Heddle, Progress, Run, ToolError};
use parking_lot::Mutex;

use crate::support::*;

on_both_stores!(a_function_is_called_once_as_approved_and_never_again_on_a_guess);

const TOOLS: &str = "format: 1\ntools: { pay: { risk: high, timeout: 200ms, rust: {} } }";
const PAY: &str = "name: pay\nstate: { how: { input: required }, got: {} }\nstart: a\n\
    nodes: { a: { tool: pay, args: { how: '{{ state.how }}' }, set: { got: '{{ result.result }}' } } }";

#[derive(Clone, serde::Deserialize)]
struct Args {
    how: String,
}

async fn a_function_is_called_once_as_approved_and_never_again_on_a_guess(store: Store) {
    let (setup, calls) = (Setup::new(store, Project::new(TOOLS, &[PAY])).await, Arc::new(Mutex::new(Vec::new())));
    let log = calls.clone();
    let pay = move |call: Call<Args>| {
        log.lock().push(call.clone());
        async move {
            match &*call.args.how {
                "refuse" => Err(ToolError::refused("no funds")),
                "error" => Ok("x".parse::<u32>()?),
                "panic" => std::panic::resume_unwind(Box::new(())),
                "hang" => std::future::pending().await,
                _ => Ok(7),
            }
        }
    };
    let heddle = Heddle::builder(&setup.config)
        .tool("pay", pay)
        .start(&setup.database_url)
        .await
        .unwrap()
        .acting_as("dana", Some("acme"));
    let approved = async |thread: &str, how: Value, decision| {
        let paused = heddle.run(thread, Run::new("pay", json!({ "how": how })).user_id("ann")).await.unwrap();
        assert_eq!((paused.progress, paused.interrupts[0].tool.as_deref()), (Progress::Interrupted, Some("pay")));
        heddle.decide(thread, &paused.interrupts[0].id, decision, None).await.unwrap()
    };

    let done = approved("edited", json!("hang"), Decision::Edit(json!({ "how": "well" }))).await;
    assert_eq!((done.progress, &done.state["got"]), (Progress::Completed, &json!(7)));
    let call = calls.lock()[0].clone();
    assert_eq!(
        json!([call.args.how, call.thread_id, call.tenant, call.user_id]),
        json!(["well", "edited", "acme", "ann"])
    );
    assert_eq!(approved("no", json!("well"), Decision::Reject("not now".into())).await.progress, Progress::Rejected);
    assert_eq!(approved("unfit", json!(1), Decision::Approve).await.error.unwrap().code, "invalid_arguments");
    assert_eq!(
        approved("refused", json!("refuse"), Decision::Approve).await.error.unwrap().message,
        "the tool `pay` failed: no funds"
    );
    for how in ["error", "panic", "hang"] {
        let doubt = approved(how, json!(how), Decision::Approve).await.interrupts.remove(0);
        assert_eq!(doubt.kind, "in_doubt", "{how}");
        for _ in 0..2 {
            let done = heddle.decide(how, &doubt.id, Decision::Done(json!(1)), Some("once")).await.unwrap();
            assert_eq!(done.state["got"], 1);
        }
        assert_eq!(heddle.decide(how, &doubt.id, Decision::Repeat, None).await.unwrap_err().code(), "already_decided");
    }
    assert_eq!(calls.lock().len(), 5);

    let deep = (0..300).fold(json!(0), |inner, _| json!([inner]));
    assert_eq!(
        heddle.run("deep", Run::new("pay", json!({ "how": deep }))).await.unwrap_err().code(),
        "invalid_request"
    );
    assert_eq!(heddle.acting_as("other", None).status("edited").await.unwrap_err().code(), "thread_not_found");
    assert_eq!(heddle.router().unwrap_err().code(), "no_auth");
    heddle.shutdown().await;
}

#[tokio::test]
async fn functions_and_their_declarations_must_match() {
    let setup = Setup::new(Store::Sqlite, Project::new(TOOLS, &[PAY])).await;
    let nothing = async |_: Call<Value>| Ok(());
    let start = async |builder: heddle::Builder| builder.start(&setup.database_url).await.err().unwrap().to_string();
    assert!(
        start(Heddle::builder(&setup.config).tool("pay", nothing).tool("extra", nothing))
            .await
            .contains("`extra` is no tool")
    );
    assert!(start(Heddle::builder(setup.config.join("none"))).await.contains("heddle.yaml"));
    let mut server = Process::spawn(setup.command_on(&format!("{}2", setup.database_url)));
    assert!(
        !server.exit().await.success() && server.output().contains("`pay` is a Rust function, and none is registered")
    );
}

async fn start_the_example(folder: &std::path::Path) -> Server {
    let mut command = std::process::Command::new(
        std::path::Path::new(env!("CARGO_BIN_EXE_heddle")).with_file_name("examples/embedded"),
    );
    command.current_dir(folder).env_clear().env("BACKEND_KEY", "key");
    Server::of(Process::spawn(command)).await
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn the_docs_page_calls_the_api_under_the_hosts_path() {
    let folder = tempfile::tempdir().unwrap();
    let (host, browser) = (start_the_example(folder.path()).await, Browser::start().await);
    browser.open(&format!("{}/heddle/docs", host.url)).await;
    browser.see(".opblock-summary", "Start a run").await;
    for button in [".opblock-summary-control", ".try-out__btn", ".execute"] {
        browser.click(&format!("#operations-Workflows-list_workflows {button}")).await;
    }
    browser.see(".request-url", &format!("{}/heddle/v1/workflows", host.url)).await;
    browser.see(".live-responses-table", "unauthenticated").await;
}

#[tokio::test]
async fn the_example_runs_a_workflow_and_serves_the_api_under_its_own_path() {
    let folder = tempfile::tempdir().unwrap();
    let mut host = start_the_example(folder.path()).await;
    assert!(host.process.output().starts_with("Completed: \"paid 1250 cents for A-17\""));

    let api = Client::new(format!("{}/heddle", host.url));
    api.get("order-17/status").await.expect(401);
    let api = api.with_key("key");
    let paused = api.run("t", "refund", json!({ "order": "A-2" })).await;
    assert_eq!(api.decide(&paused, "approve").await["state"]["receipt"], "paid 1250 cents for A-2");
    host.process.signal("INT");
    assert!(host.process.exit().await.success());
}
