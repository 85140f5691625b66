//! Who may call the service.

use crate::approvals::PAYMENT;
use crate::support::*;

#[tokio::test]
async fn with_no_auth_only_this_machine_is_served() {
    let app = App::start(Store::Sqlite, &[PAYMENT]).await;
    let foreign = [
        ("host", "evil.example"),
        ("host", "127.0.0.1.evil.example"),
        ("origin", "https://evil.example"),
        ("origin", "null"),
    ];
    for (name, value) in
        foreign.into_iter().chain([("x-forwarded-for", "203.0.113.9"), ("forwarded", "for=203.0.113.9")])
    {
        app.with(name, value).post("t/run", json!({ "workflow": "payment" })).await.expect_problem(403, "local_only");
    }
    app.with("origin", &app.url).get("t/status").await.expect_problem(404, "thread_not_found");
    app.with("host", "localhost:7420").get("t/status").await.expect_problem(404, "thread_not_found");

    let mut command = heddle(&["serve", "--listen", "0.0.0.0:0"]);
    command.current_dir(app.setup.project.path()).env("HEDDLE_CONFIG", in_repository("config"));
    let mut exposed = Process::spawn(command);
    assert_eq!(exposed.exit().await.code(), Some(1));
    assert!(exposed.output().contains("loopback only"));
}

#[tokio::test]
async fn one_variable_gives_a_container_its_key() {
    let mut setup = Setup::new(Store::Sqlite, Project::new(SETTINGS, &[PAYMENT])).await;
    setup.variables.push(("HEDDLE_API_KEY", "container-key".into()));
    let app = setup.start().await;
    for client in [app.clone(), app.with_key("wrong"), app.with("authorization", "container-key")] {
        let refused = client.get("t/status").await;
        assert_eq!(refused.headers["www-authenticate"], "Bearer");
        refused.expect_problem(401, "unauthenticated");
    }
    app.get("/healthz").await.expect(200);
    app.get("/readyz").await.expect(200);
    let admin = app.with_key("container-key").with("host", "heddle.internal");
    assert_eq!(admin.decide(&admin.run("t", "payment", json!({})).await, "approve").await["status"], "completed");
}

#[tokio::test]
async fn roles_decide_who_approves_and_tenants_do_not_meet() {
    let keys = r#"
auth:
  keys:
    - { name: desk, key: desk-key, tenant: acme, roles: [client] }
    - { name: ops, key: ops-key, tenant: acme, roles: [operator] }
    - { name: cfo, key: cfo-key, tenant: acme, roles: [operator, finance] }
    - { name: rival, key: rival-key, tenant: other, roles: [admin] }
"#;
    let workflow = r#"
name: w
start: mail
nodes:
  mail: { tool: mail, next: pay }
  pay: { tool: pay, args: { amount: 1 }, next: sign }
  sign: { approval: { roles: [finance] } }
"#;
    let app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}{keys}"), &[workflow]).await;
    let [desk, ops, cfo, rival] = ["desk-key", "ops-key", "cfo-key", "rival-key"].map(|key| app.with_key(key));
    let approve = async |who: &Client, status: &Value| {
        who.answer("t", &status["interrupts"][0], json!({ "decision": "approve" })).await
    };

    ops.post("t/run", json!({ "workflow": "w" })).await.expect_problem(403, "forbidden");
    let medium = desk.run("t", "w", json!({})).await;
    approve(&rival, &medium).await.expect_problem(404, "thread_not_found");
    assert_ne!(rival.run("t", "w", json!({})).await["run_id"], medium["run_id"]);

    let high = approve(&desk, &medium).await.expect(200);
    approve(&desk, &high).await.expect_problem(403, "forbidden");
    let signature = approve(&ops, &high).await.expect(200);
    assert_mentions(&approve(&cfo, &high).await.expect_problem(409, "already_decided")["detail"], "`ops`");
    approve(&ops, &signature).await.expect_problem(403, "forbidden");
    assert_eq!(approve(&cfo, &signature).await["status"], "completed");
    assert_eq!(pluck(&desk.events_of_type("t", "interrupt.resolved").await, "by"), json!(["desk", "ops", "cfo"]));
}

#[tokio::test]
async fn a_key_is_known_by_the_digest_that_heddle_key_prints() {
    let printed = Ended::of(&mut heddle(&["key"]), "").out;
    let (key, entry) = (printed.lines().next().unwrap(), printed.lines().last().unwrap());
    let app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}auth:\n  keys:\n  {entry}"), &[PAYMENT]).await;
    app.with_key(key).get("/v1/decisions").await.expect(200);
    app.with_key(entry.split('"').nth(1).unwrap()).get("/v1/decisions").await.expect(401);
}

#[test]
fn faulty_access_settings_are_named() {
    let hook = "url: 'https://a.example', secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==";
    let cases = [
        ("auth: { keys: [{ name: a, roles: [admin] }] }".into(), "either `key` or `sha256`"),
        ("auth: { keys: [{ name: a, sha256: abc, roles: [admin] }] }".into(), "not a SHA-256 digest"),
        (
            "auth: { keys: [{ name: a, key: k, roles: [admin] }, { name: b, key: k, roles: [admin] }] }".into(),
            "`a` has",
        ),
        ("auth: { oidc: [{ issuer: 'http://id.example', audience: a }] }".into(), "only over HTTPS"),
        ("cors_origins: ['*']".into(), "every web page an admin"),
        ("cors_origins: ['https://App.example/']".into(), "write https://app.example"),
        ("webhooks: [{ url: 'https://a.example', secret: hunter2, events: [run.failed] }]".into(), "base64"),
        (format!("webhooks: [{{ {hook}, events: [run.interupted] }}]"), "did you mean `run.interrupted`?"),
        (
            format!("webhooks: [{{ {hook}, events: [run.failed] }}, {{ {hook}, events: [run.failed] }}]"),
            "same name or URL",
        ),
    ];
    for (settings, cause) in cases {
        let project = Project::new(&format!("{SETTINGS}{settings}"), &[PAYMENT]);
        check_project(project.path()).expect(1, &[cause]);
    }
}
