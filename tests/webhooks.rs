//! Webhooks, checked with the reference library of Standard Webhooks.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::approvals::PAYMENT;
use crate::support::*;

on_both_stores!(
    a_dead_receiver_delays_no_other_and_is_retried_given_up_and_sent_again,
    a_pending_delivery_follows_a_corrected_url,
    a_delivery_from_before_the_webhook_registry_follows_a_corrected_url,
    deliveries_of_a_removed_webhook_fail_and_reach_no_other_receiver,
    a_delivery_from_before_the_webhook_registry_reaches_no_other_receiver,
    a_410_disables_a_webhook_until_a_delivery_is_resent,
);

const OTHER_SECRET: &str = "whsec_ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";
const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

fn hook(name: &str, more: &str) -> String {
    format!(
        "  - {{ name: {name}, url: '${{MOCK}}/{name}', secret: '{SECRET}', events: [run.interrupted, run.completed], {more} }}\n"
    )
}

/// The bodies of the requests to a path, as the library gives them once it has verified them.
fn verified(app: &App, path: &str, secret: &str) -> Vec<Value> {
    let python = std::env::var("HEDDLE_TEST_PYTHON").expect("scripts/test sets HEDDLE_TEST_PYTHON");
    let mut command = Command::new(python);
    let command = command.arg(in_repository("tests/verify_webhooks.py")).arg(secret);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let requests = app.mock().requests(path).into_iter().map(|request| {
        json!([
            request.text,
            request.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect::<Value>()
        ])
    });
    write!(child.stdin.take().unwrap(), "{}", requests.collect::<Value>()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn all_delivered(app: &Client, count: usize) {
    let is_done = async || {
        (list(&app.get("/v1/webhooks/deliveries?status=delivered").await["items"]).len() == count).then_some(())
    };
    eventually("all deliveries", is_done).await;
}

#[tokio::test]
#[ignore = "needs Postgres and Python: run scripts/test"]
async fn signed_deliveries_survive_a_kill() {
    for store in [Store::Sqlite, Store::Postgres] {
        let mut app =
            App::with_settings(store, &format!("{SETTINGS}webhooks:\n{}", hook("hook", "timeout: 2s")), &[PAYMENT])
                .await;
        app.mock().on("/hook", [Reply::never()]);
        // More than are sent at once, so that the kill finds some in flight and some waiting.
        let threads: Vec<_> = (0..20).map(|index| format!("工单 {index}")).collect();
        for thread in &threads {
            app.run(thread, "payment", json!({})).await;
        }
        app.mock().received("/hook", 16).await;
        app.server.process.kill();
        app.mock().on("/hook", [Reply::ok()]);
        app.crash_and_restart().await;
        app.decide(&app.status(&threads[0]).await, "approve").await;
        all_delivered(&app, 21).await;

        let (bodies, requests) = (verified(&app, "/hook", SECRET), app.mock().requests("/hook"));
        assert!(bodies.len() > 21, "those in flight were sent again");
        let ids = requests.iter().map(|request| request.headers["webhook-id"].to_str().unwrap());
        assert_eq!(ids.zip(&bodies).map(|(id, body)| (id, body.to_string())).collect::<BTreeSet<_>>().len(), 21);
        for thread in &threads {
            let event = &app.events_of_type(thread, "run.interrupted").await[0];
            let body =
                bodies.iter().find(|body| body["thread_id"] == *thread && body["type"] == "run.interrupted").unwrap();
            event.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(body[key], *value));
        }
    }
}

async fn a_dead_receiver_delays_no_other_and_is_retried_given_up_and_sent_again(store: Store) {
    let hooks = [
        hook("hanging", "tenant: acme, timeout: 5m"),
        hook("failing", "tenant: acme, retry_after: [10ms, 10ms]"),
        hook("working", "tenant: acme"),
        hook("foreign", "tenant: other"),
    ];
    let settings = SETTINGS.replace("    risk: high\n", "    risk: high\n    sensitive: [amount]\n");
    let app = App::with_settings(store, &format!("{settings}{KEYS}webhooks:\n{}", hooks.concat()), &[PAYMENT]).await;
    app.mock().on("/hanging", [Reply::never()]);
    app.mock().on("/failing", [Reply::json(500, json!({}))]);
    let root = app.with_key("root-key");
    for index in 0..40 {
        root.run(&format!("t{index}"), "payment", json!({})).await;
    }
    all_delivered(&root, 40).await;
    assert_eq!(app.mock().bodies("/working")[0]["interrupt"]["args"], json!({ "amount": "***" }));

    let failed = eventually("all to be given up", async || {
        Some(root.get("/v1/webhooks/deliveries?webhook=failing&status=failed").await["items"].clone())
            .filter(|items| list(items).len() == 40)
    })
    .await;
    assert_eq!((&failed[0]["attempts"], &failed[0]["outcome"]), (&json!(3), &json!("500 Internal Server Error")));
    assert_eq!(["/failing", "/working", "/hanging", "/foreign"].map(|path| app.mock().count(path)), [120, 40, 16, 0]);

    app.mock().on("/failing", [Reply::ok()]);
    root.post(&format!("/v1/webhooks/deliveries/{}/resend", failed[0]["id"].as_str().unwrap()), json!({}))
        .await
        .expect(202);
    all_delivered(&root, 41).await;
    assert_eq!(app.mock().requests("/failing")[120].headers["webhook-id"], failed[0]["id"].as_str().unwrap());
    assert!(!root.get("/v1/webhooks").await.to_string().contains("/working"));
}

/// Settings with one unnamed webhook for each path and secret.
fn format_settings(webhooks: &[(&str, &str)]) -> String {
    let entries = webhooks.iter().map(|(path, secret)| {
        format!("  - {{ url: '${{MOCK}}{path}', secret: {secret}, events: [run.interrupted], retry_after: [1h] }}\n")
    });
    format!("{SETTINGS}webhooks:\n{}", entries.collect::<String>())
}

async fn start_with_pending_delivery(store: Store) -> App {
    let app = App::with_settings(store, &format_settings(&[("/typo", SECRET)]), &[PAYMENT]).await;
    app.mock().on("/typo", [Reply::json(404, json!({}))]);
    app.run("t", "payment", json!({})).await;
    app.setup.until_sql("select outcome from deliveries where outcome is not null", &["404 Not Found"]).await;
    app
}

async fn a_pending_delivery_follows_a_corrected_url(store: Store) {
    let mut app = start_with_pending_delivery(store).await;

    app.setup.project.write("heddle.yaml", format_settings(&[("/unrelated", OTHER_SECRET), ("/hook", SECRET)]));
    app.crash_and_restart().await;

    all_delivered(&app, 1).await;
    assert_eq!(["/typo", "/hook", "/unrelated"].map(|path| app.mock().count(path)), [1, 1, 0]);
    let get_id = |path| app.mock().requests(path)[0].headers["webhook-id"].clone();
    assert_eq!(get_id("/hook"), get_id("/typo"));
}

async fn a_delivery_from_before_the_webhook_registry_follows_a_corrected_url(store: Store) {
    let mut app = start_with_pending_delivery(store).await;
    app.setup.sql("delete from marks where name = 'webhooks'").await;

    app.setup.project.write("heddle.yaml", format_settings(&[("/hook", SECRET)]));
    app.crash_and_restart().await;

    all_delivered(&app, 1).await;
    assert_eq!(app.mock().count("/hook"), 1);
}

async fn a_delivery_from_before_the_webhook_registry_reaches_no_other_receiver(store: Store) {
    let settings = format_settings(&[("/removed", SECRET), ("/kept", OTHER_SECRET)]);
    let mut app = App::with_settings(store, &settings, &[PAYMENT]).await;
    app.mock().on("/removed", [Reply::json(404, json!({}))]);
    app.run("t", "payment", json!({})).await;
    app.setup.until_sql("select status from deliveries order by 1", &["delivered", "pending"]).await;
    app.server.process.kill();
    app.setup.sql("delete from marks where name = 'webhooks'").await;
    app.setup.sql("update deliveries set due_at = 1 where status = 'pending'").await;

    app.setup.project.write("heddle.yaml", format_settings(&[("/kept", OTHER_SECRET)]));
    app.crash_and_restart().await;

    app.setup.until_sql("select status from deliveries order by 1", &["delivered", "failed"]).await;
    assert_eq!(app.mock().count("/kept"), 1);
}

async fn deliveries_of_a_removed_webhook_fail_and_reach_no_other_receiver(store: Store) {
    let mut app = start_with_pending_delivery(store).await;
    app.server.process.kill();
    app.setup.sql("update deliveries set due_at = 1").await;

    app.setup.project.write("heddle.yaml", format_settings(&[("/unrelated", OTHER_SECRET)]));
    app.crash_and_restart().await;

    app.setup.until_sql("select status from deliveries", &["failed"]).await;
    assert_mentions(&app.get("/v1/webhooks/deliveries").await["items"][0]["outcome"], "no longer in heddle.yaml");
    assert_eq!(app.mock().count("/unrelated"), 0);
}

async fn a_410_disables_a_webhook_until_a_delivery_is_resent(store: Store) {
    let mut app = App::with_settings(store, &format_settings(&[("/hook", SECRET)]), &[PAYMENT]).await;
    app.mock().on("/hook", [Reply::json(410, json!({}))]);
    app.run("first", "payment", json!({})).await;
    app.setup.until_sql("select status from deliveries", &["failed"]).await;

    app.crash_and_restart().await;
    app.run("second", "payment", json!({})).await;
    app.setup.until_sql("select status from deliveries", &["failed", "failed"]).await;
    assert_eq!(app.mock().count("/hook"), 1);
    assert_eq!(app.get("/v1/webhooks").await["items"][0]["disabled"], true);

    app.mock().on("/hook", [Reply::ok()]);
    let unsent = app.get("/v1/webhooks/deliveries?thread_id=second").await["items"][0].clone();
    assert_mentions(&unsent["outcome"], "not sent");
    app.post(&format!("/v1/webhooks/deliveries/{}/resend", unsent["id"].as_str().unwrap()), json!({}))
        .await
        .expect(202);
    all_delivered(&app, 1).await;
    assert_eq!(app.get("/v1/webhooks").await["items"][0]["disabled"], false);
    assert_eq!(app.mock().count("/hook"), 2);
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn during_a_rotation_either_secret_verifies_a_delivery() {
    let settings = format!("{SETTINGS}webhooks:\n{}", hook("hook", &format!("previous_secret: {OTHER_SECRET}")));
    let app = App::with_settings(Store::Sqlite, &settings, &[PAYMENT]).await;
    app.run("t", "payment", json!({})).await;
    all_delivered(&app, 1).await;

    let event = &app.events_of_type("t", "run.interrupted").await[0];
    for secret in [SECRET, OTHER_SECRET] {
        assert_eq!(pluck(&verified(&app, "/hook", secret), "timestamp"), json!([event["at"]]));
    }
}
