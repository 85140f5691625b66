//! Runs that start by the clock.

use crate::check::assert_faults;
use crate::support::*;

on_both_stores!(
    of_the_runs_missed_while_no_server_was_up_the_last_is_made_up_for,
    a_missed_run_is_skipped_and_logged_past_catch_up_or_after_a_restore,
    returning_to_an_earlier_expression_starts_no_run,
    a_run_that_the_database_rejects_starts_after_the_repair,
);

const TICK: &str = "name: tick\nstate: { to: { type: string, input: required } }\nstart: a\n\
    nodes: { a: { tool: look, args: { to: '{{ state.to }}', at: '{{ run.metadata.scheduled_at }}' } } }";

fn settings(schedule: &str) -> String {
    format!("{SETTINGS}schedules:\n  ticker: {{ workflow: tick, input: {{ to: ops }}, {schedule} }}")
}

fn times(mock: &Mock) -> Vec<jiff::Timestamp> {
    let mut times: Vec<_> =
        mock.requests("/look").iter().map(|call| call.body["at"].as_str().unwrap().parse().unwrap()).collect();
    times.sort();
    times
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn each_time_starts_one_run_on_three_replicas() {
    let setup = Setup::new(Store::Postgres, Project::new(&settings("cron: '* * * * * *'"), &[TICK])).await;
    let (one, two, _three) = tokio::join!(setup.serve(), setup.serve(), setup.serve());
    setup.mock.received("/look", 3).await;
    one.process.signal("TERM");
    setup.mock.received("/look", 6).await;
    assert!(times(&setup.mock).is_sorted_by(|a, b| a < b), "{:?}", times(&setup.mock));
    let threads = two.get("/v1/threads?prefix=ticker-").await.expect(200);
    let first = two.events_of_type(threads["items"][0]["thread_id"].as_str().unwrap(), "run.queued").await;
    assert_eq!((pluck(&first, "by"), pluck(&first, "input")), (json!(["schedule:ticker"]), json!([{ "to": "ops" }])));
}

async fn of_the_runs_missed_while_no_server_was_up_the_last_is_made_up_for(store: Store) {
    // Noon in Kathmandu is 06:15 UTC.
    let settings = settings("cron: '0 12 * * *', time_zone: Asia/Kathmandu, thread_id: daily");
    let mut app = App::with_settings(store, &settings, &[TICK]).await;
    let listed = app.get("/v1/schedules").await.expect(200);
    assert_mentions(&listed["items"][0]["next_at"], "T06:15:00Z");
    let next: jiff::Timestamp = listed["items"][0]["next_at"].as_str().unwrap().parse().unwrap();
    app.get("daily/status").await.expect(404);

    // The second time, the mark has not moved on, as after a crash just behind the start of the run.
    for _ in 0..2 {
        app.server.process.kill();
        app.setup.sql("update marks set at = at - 300000000000 where name like 'schedule%'").await;
        app.server = app.setup.serve().await;
        let last = (next - jiff::SignedDuration::from_hours(24)).as_microsecond().to_string();
        app.setup.until_sql("select cast(at as text) from marks where name like 'schedule%'", &[&last]).await;
        app.until("daily", "completed").await;
        assert_eq!(times(app.mock()), [next - jiff::SignedDuration::from_hours(24)]);
    }
}

/// Stops the server, and moves the schedules' marks back by 400 days.
async fn simulate_downtime(app: &mut App) {
    app.server.process.kill();
    app.setup.sql("update marks set at = at - 34560000000000 where name like 'schedule%'").await;
}

async fn a_missed_run_is_skipped_and_logged_past_catch_up_or_after_a_restore(store: Store) {
    let mut app = App::with_settings(store, &settings("cron: '@yearly', catch_up: 1s"), &[TICK]).await;
    simulate_downtime(&mut app).await;
    app.server = app.setup.serve().await;
    assert_mentions(&app.server.process.line_with("later than `catch_up`").await.into(), "ticker");

    simulate_downtime(&mut app).await;
    app.setup.project.write("heddle.yaml", settings("cron: '@yearly'"));
    Ended::of(&mut heddle(&["mark-restored", "--database-url", &app.setup.database_url]), "").expect(0, &[]);
    app.server = app.setup.serve().await;
    assert_mentions(&app.server.process.line_with("restored from a backup").await.into(), "ticker");
    assert_eq!(app.get("/v1/threads").await.expect(200)["items"], json!([]));
}

async fn returning_to_an_earlier_expression_starts_no_run(store: Store) {
    let mut app = App::with_settings(store, &settings("cron: '@yearly'"), &[TICK]).await;
    simulate_downtime(&mut app).await;
    let restarted_at = jiff::Timestamp::now().as_microsecond();
    for schedule in ["cron: '0 0 2 1 *'", "cron: '@yearly'"] {
        app.setup.project.write("heddle.yaml", settings(schedule));
        app.crash_and_restart().await;
    }
    let overdue_marks = format!("select name from marks where name like 'schedule%' and at < {restarted_at}");
    assert_eq!(app.setup.sql(&overdue_marks).await, [""; 0]);
    assert_eq!(app.get("/v1/threads").await.expect(200)["items"], json!([]));
}

async fn a_run_that_the_database_rejects_starts_after_the_repair(store: Store) {
    let mut app = App::with_settings(store, &settings("cron: '@yearly'"), &[TICK]).await;
    simulate_downtime(&mut app).await;
    app.setup.sql("alter table journal rename to missing").await;
    app.server = app.setup.serve().await;
    app.server.process.line_with("a thread could not be served").await;

    app.setup.sql("alter table missing rename to journal").await;
    app.setup.until_sql("select status from threads", &["completed"]).await;
    assert_eq!(app.mock().count("/look"), 1);
}

#[tokio::test]
async fn a_tenant_whose_callers_are_outside_auth_is_only_a_warning() {
    let create_project = |tenant: &str| {
        let schedule = settings(&format!("cron: '@yearly', {tenant}"));
        let auth = "auth: { keys: [{ name: app, key: app-key, tenant: acme, roles: [client] }] }";
        Project::new(&format!("{schedule}\n{auth}"), &[TICK])
    };
    for (tenant, expected_code) in [("", 0), ("tenant: other", 1)] {
        let project = create_project(tenant);
        let mut command = heddle(&["check", "--config", "."]);
        command.current_dir(project.path()).env("HEDDLE_API_KEY", "admin-key");
        Ended::of(&mut command, "").expect(expected_code, &["caller in `auth`"]);
    }

    let setup = Setup::new(Store::Sqlite, create_project("tenant: other")).await;
    let builder = ::heddle::Heddle::builder(&setup.config).variable("MOCK", &setup.mock.url);
    builder.start(&setup.database_url).await.unwrap().shutdown().await;
}

#[test]
fn a_schedule_or_webhook_needs_a_tenant_that_has_callers() {
    let acme_key = "{ name: app, key: '${KEY}', tenant: acme, roles: [client] }";
    for (auth, tenant, expected_error) in [
        (format!("auth: {{ keys: [{acme_key}] }}"), "tenant: acme", None),
        (format!("auth: {{ keys: [{acme_key}] }}"), "", Some("has no `tenant`")),
        (format!("auth: {{ keys: [{acme_key}] }}"), "tenant: acne", Some("tenant `acne`")),
        (
            format!("auth: {{ keys: [{acme_key}, {{ name: m, key: m, roles: [monitor] }}] }}"),
            "",
            Some("has no `tenant`"),
        ),
        (format!("auth: {{ keys: [{}] }}", acme_key.replace("acme", "'${TENANT}'")), "tenant: acme", None),
        (
            "auth: { oidc: [{ issuer: 'https://id.example', audience: a, tenant_claim: org }] }".into(),
            "tenant: acme",
            None,
        ),
        (String::new(), "tenant: acme", Some("tenant `acme`")),
    ] {
        let schedule = settings(&format!("cron: '@daily', {tenant}"));
        let webhook =
            format!("webhooks: [{{ url: '${{URL}}', secret: '${{SECRET}}', events: [run.failed], {tenant} }}]");
        let faults = crate::check::faults(&Project::new(&format!("{schedule}\n{webhook}\n{auth}"), &[TICK]));
        let is_expected = |fault: &String| expected_error.is_some_and(|text| fault.contains(text));
        assert_eq!(faults.len(), if expected_error.is_some() { 2 } else { 0 }, "{auth} {tenant}: {faults:?}");
        assert!(faults.iter().all(|fault| is_expected(fault) && !fault.contains("warning")), "{faults:?}");
    }
}

#[test]
fn a_faulty_schedule_is_refused_with_its_place() {
    let faulty = |from: &str, to: &str, fault: &str| {
        let found = crate::check::faults(&Project::new(&settings("cron: 0 9 * * *").replace(from, to), &[TICK]));
        assert!(found.len() == 1 && found[0].starts_with("heddle.yaml:21:") && found[0].contains(fault), "{found:?}");
    };
    assert_faults(&Project::new(&settings("cron: '@daily', time_zone: europe/berlin"), &[TICK]), &[]);
    faulty("0 9 * * *", "0 25 * * *", "is not a cron expression");
    faulty("0 9 * * *", "'*/90 * * * *'", "the step of the minute must be at most 60, got 90");
    faulty("0 9 * * *", "0 9 30 2 *", "never comes");
    faulty("0 9 * * *", "0 9 * * *, time_zone: Berlin", "no time zone `Berlin`");
    faulty("0 9 * * *", "0 9 * * *, if_busy: cancel", "never busy");
    faulty("workflow: tick", "workflow: tock", "no workflow `tock`");
    faulty("to: ops", "too: ops", "takes no input `too`");
    faulty("input: { to: ops }, ", "", "requires the input `to`");
}
