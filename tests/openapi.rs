//! The OpenAPI document, and what is generated from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::*;

const CLIENTS: &str = "tests/clients/openapi";

/// Each operation of a document, after its method and path.
pub fn operations(document: &Value) -> Vec<(String, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let methods = paths.flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |one| (path, one)));
    methods.map(|(path, (method, operation))| (format!("{} {path}", method.to_uppercase()), operation)).collect()
}

/// One of the programs beside the tests' Python, to be run in `folder` against this server.
fn program(name: &str, folder: &Path, app: &App) -> tokio::process::Command {
    let python = PathBuf::from(std::env::var_os("HEDDLE_TEST_PYTHON").expect("scripts/test sets HEDDLE_TEST_PYTHON"));
    let mut command = tokio::process::Command::new(python.with_file_name(name));
    command.current_dir(folder).kill_on_drop(true).env_clear();
    command.env("PATH", python.parent().unwrap()).env("PYTHONPATH", folder).env("HEDDLE_URL", &app.url);
    command.envs([("PYTHONDONTWRITEBYTECODE", "1"), ("PYTHONHASHSEED", "0"), ("PYTHONUTF8", "1")]);
    command
}

async fn succeed(command: &mut tokio::process::Command) {
    let output = command.output().await.unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{said}");
    assert!(output.status.success(), "{:?} failed", command.as_std().get_program());
}

#[tokio::test]
async fn the_document_needs_no_key_and_says_which_routes_do() {
    let app = App::with_keys(Store::Sqlite, &[crate::approvals::PAYMENT]).await;
    let document = app.get("/openapi.json").await.expect(200);
    assert_eq!(document["openapi"], "3.1.0");
    assert_eq!(document["components"]["securitySchemes"]["bearer"]["scheme"], "bearer");
    for (route, operation) in operations(&document) {
        let security = if route.contains(" /v1/") { json!([{ "bearer": [] }]) } else { json!([]) };
        assert_eq!(operation["security"], security, "{route}");
    }

    let start = &document["paths"]["/v1/threads/{thread_id}/run"]["post"];
    assert_eq!(start["summary"], "Start a run");
    assert_eq!(
        pluck(list(&start["parameters"]), "name"),
        json!(["thread_id", "wait", "fields", "Idempotency-Key", "traceparent"])
    );
    let request = &document["components"]["schemas"]["ResumeRequest"];
    assert_mentions(&request["properties"]["interrupt_id"]["description"], "a late click");
}

#[tokio::test]
#[ignore = "needs Schemathesis: run scripts/test"]
async fn schemathesis_finds_no_fault_on_sqlite() {
    schemathesis_finds_no_fault(Store::Sqlite).await
}

#[tokio::test]
#[ignore = "needs Schemathesis and Postgres: run scripts/test"]
async fn schemathesis_finds_no_fault_on_postgres() {
    schemathesis_finds_no_fault(Store::Postgres).await
}

async fn schemathesis_finds_no_fault(store: Store) {
    let app = Setup::of_folder(store, &format!("{CLIENTS}/project")).await.start().await;
    app.mock().on("/broken", [Reply::json(400, json!({ "error": "out of order" }))]);
    let folder = tempfile::tempdir().unwrap();
    let mut schemathesis = program("schemathesis", folder.path(), &app);
    schemathesis.env("SCHEMATHESIS_HOOKS", in_repository(CLIENTS).join("real_ids.py"));
    schemathesis.arg("--config-file").arg(in_repository(CLIENTS).join("schemathesis.toml"));
    succeed(schemathesis.args(["run", &format!("{}/openapi.json", app.url)])).await;

    let answers = std::fs::read_to_string(folder.path().join("answers.txt")).unwrap();
    let reached: BTreeSet<_> = answers.lines().map(str::trim).collect();
    let document = app.get("/openapi.json").await.expect(200);
    let unreached: Vec<_> = successes(&document).into_iter().filter(|answer| !reached.contains(&**answer)).collect();
    // This takes a run that is still at work when a wait is over.
    assert_eq!(unreached, ["get_status 202 application/json"]);
}

/// Each 2xx answer that the document promises, as `operation status media-type`.
fn successes(document: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for (_, operation) in operations(document) {
        let responses = operation["responses"].as_object().unwrap().iter();
        for (status, response) in responses.filter(|(status, _)| status.starts_with('2')) {
            let answer = format!("{} {status}", operation["operationId"].as_str().unwrap());
            match response["content"].as_object() {
                Some(content) => all.extend(content.keys().map(|media_type| format!("{answer} {media_type}"))),
                None => all.push(answer),
            }
        }
    }
    all
}

#[tokio::test]
#[ignore = "needs openapi-python-client: run scripts/test"]
async fn a_generated_client_takes_a_ticket_through_its_approval() {
    let mut setup = Setup::of_folder(Store::Sqlite, "config").await;
    setup.variables = vec![("DESK_URL", setup.mock.url.clone()), ("HEDDLE_API_KEY", "ticket-key".into())];
    let app = setup.start().await;
    let folder = tempfile::tempdir().unwrap();
    // The generator leaves out what it cannot read, with no more than a warning.
    let generate = ["generate", "--fail-on-warning", "--meta=none", &format!("--url={}/openapi.json", app.url)];
    succeed(program("openapi-python-client", folder.path(), &app).args(generate)).await;

    succeed(program("python", folder.path(), &app).arg(in_repository(CLIENTS).join("ticket_story.py"))).await;
    assert_eq!(app.mock().count("/services/vpn/restart"), 1);
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn the_docs_page_shows_every_route_and_calls_one_with_nothing_from_elsewhere() {
    let app = App::with_keys(Store::Sqlite, &[crate::approvals::PAYMENT]).await;
    let browser = Browser::start().await;
    browser.open(&format!("{}/docs", app.url)).await;
    browser.see(".opblock-summary", "Start a run").await;
    let count = operations(&app.get("/openapi.json").await.expect(200)).len();
    assert_eq!(browser.evaluate("document.querySelectorAll('.opblock').length").await, count);

    browser.click("#operations-Runs-start_run .opblock-summary-control").await;
    browser.see("#operations-Runs-start_run .parameters", "How many seconds to wait").await;
    browser.photograph("docs").await;

    browser.click("button.authorize").await;
    browser.fill(".modal-ux input", "desk-key").await;
    browser.click(".modal-ux button.authorize").await;
    browser.click(".modal-ux .btn-done").await;
    for button in [".opblock-summary-control", ".try-out__btn", ".execute"] {
        browser.click(&format!("#operations-Workflows-list_workflows {button}")).await;
    }
    browser.see(".live-responses-table", "payment").await;

    // A request that the page's policy stops shows among the errors.
    assert_eq!(browser.errors().await, [] as [Value; 0]);
    let origins = "[...new Set(performance.getEntriesByType('resource').map((entry) => new URL(entry.name).origin))]";
    assert_eq!(browser.evaluate(origins).await, json!([app.url]));
}
