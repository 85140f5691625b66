//! The manual's examples.

use crate::check::assert_faults;
use crate::support::*;

/// The code blocks of a page that are in one language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(in_repository(page)).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// A project of the YAML blocks on some pages. Each names its file in its first line.
pub fn project_of(pages: &[&str]) -> Project {
    let project = Project::new("", &[]);
    for block in pages.iter().flat_map(|page| blocks(page, "yaml")) {
        project.write(block.lines().next().unwrap().strip_prefix("# ").expect("a YAML example names its file"), &block);
    }
    project
}

#[tokio::test]
#[ignore = "needs curl and jq: run scripts/test"]
async fn the_readmes_workflow_runs_with_the_readmes_commands() {
    let mut setup = Setup::new(Store::Sqlite, project_of(&["README.md"])).await;
    let mock = setup.mock.url.clone();
    setup.variables =
        vec![("OPENAI_API_KEY", "key".into()), ("OPENAI_BASE_URL", format!("{mock}/v1")), ("DESK_URL", mock)];
    let app = setup.start().await;
    app.mock().model([Reply::says(json!({ "service": "vpn" }))]);

    assert_eq!(serde_json::from_str::<Value>(&run_commands("README.md", &app).await).unwrap()["status"], "completed");
    assert_eq!(app.mock().count("/services/vpn/restart"), 1);
}

#[tokio::test]
async fn the_references_examples_make_a_working_project() {
    let project = project_of(&["docs/settings.md", "docs/workflows.md"]);
    assert_faults(&project, &[]);
    let mut setup = Setup::new(Store::Sqlite, project).await;
    let secrets = ["OPENAI_API_KEY", "SHOP_KEY", "HELPDESK_KEY", "ACCOUNTS_KEY"].map(|name| (name, name.to_owned()));
    setup.variables = secrets.into_iter().chain([("SHOP_URL", setup.mock.url.clone())]).collect();
    let app = setup.start().await;
    app.mock().on("/orders/7", [Reply::json(200, json!({ "total": 120 }))]);

    let accounts = app.with_key("ACCOUNTS_KEY");
    let asked = app.with_key("HELPDESK_KEY").run("t", "refund", json!({ "order": "7" })).await;
    let done = accounts.decide(&accounts.decide(&asked, "approve").await, "approve").await;
    assert_eq!(done["state"]["log"], json!(["found", "approved by accounts"]));
    assert_eq!(app.mock().bodies("/refunds"), json!([{ "order": "7", "amount": 120 }]));
    assert_eq!(app.mock().requests("/refunds")[0].headers["authorization"], "Bearer SHOP_KEY");
}

#[tokio::test]
async fn the_documented_status_has_the_keys_of_a_real_one() {
    let app = App::start(Store::Sqlite, &[crate::approvals::PAYMENT]).await;
    let real = app.run("t", "payment", json!({})).await;
    let documented: Value = serde_json::from_str(&blocks("docs/api.md", "json")[0]).unwrap();
    for part in ["", "/interrupts/0", "/cost"] {
        let keys =
            |status: &Value| status.pointer(part).unwrap().as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        assert_eq!(keys(&documented), keys(&real));
    }
}

#[test]
fn the_benchmarks_project_has_no_faults() {
    for project in ["benches/project", "benches/lists", "benches/retrieval"] {
        check_project(&in_repository(project)).expect(0, &[]);
    }
}

#[test]
fn the_settings_on_the_other_pages_have_no_faults() {
    for page in ["docs/models.md", "docs/tools.md", "docs/webhooks.md", "docs/data.md", "docs/monitoring.md"] {
        let project = project_of(&[page]);
        project.write("workflows/w.yaml", "format: 1\nname: w\nstart: a\nnodes: { a: {} }");
        assert_faults(&project, &[]);
    }
}

#[test]
fn the_examples_of_memory_knowledge_and_schedules_have_no_faults() {
    for page in ["docs/memory.md", "docs/knowledge.md", "docs/schedules.md"] {
        assert_faults(&project_of(&[page]), &[]);
    }
}

#[test]
fn the_graph_on_the_langgraph_page_has_no_faults() {
    let project = project_of(&["docs/langgraph.md"]);
    project.write("heddle.yaml", "format: 1");
    assert_faults(&project, &[]);
}

#[test]
fn the_examples_on_the_page_of_access_have_no_faults() {
    let project = project_of(&["docs/access.md"]);
    project.write(
        "heddle.yaml",
        blocks("docs/access.md", "yaml").remove(0) + "models: { fast: { provider: openai, model: x } }",
    );
    assert_faults(&project, &[]);
}

#[tokio::test]
#[ignore = "needs curl and jq: run scripts/test"]
async fn the_memory_pages_commands_recall_an_order() {
    let mut setup = Setup::of_folder(Store::Sqlite, "examples").await;
    setup.variables = vec![("TOOLS_URL", setup.mock.url.clone())];
    let app = setup.start().await;
    let output = run_commands("docs/memory.md", &app).await;
    assert_eq!(output, "Your order is on its way.\nI have this in my notes: Asked where order A-17 is.\n");
}

#[tokio::test]
#[ignore = "needs curl and jq: run scripts/test"]
async fn the_ticket_systems_commands_start_one_run_however_often_they_are_sent() {
    let app = Setup::of_folder(Store::Sqlite, "config").await.start().await;
    for _ in 0..2 {
        assert_eq!(run_commands("docs/connecting.md", &app).await, "interrupted\nrestart_service\n");
    }
    assert_eq!(app.events_of_type("ticket-2001", "run.queued").await.len(), 1);
}

/// Runs a page's last shell block against the server, and gives its output.
async fn run_commands(page: &str, app: &App) -> String {
    let script = blocks(page, "sh").pop().unwrap().replace("http://127.0.0.1:7420", &app.url);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", &script]).env("no_proxy", "*");
    let mut shell = Process::spawn(shell);
    assert!(shell.exit().await.success());
    shell.output()
}
