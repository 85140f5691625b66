//! Several servers on one Postgres.

use crate::approvals::PAYMENT;
use crate::support::*;

pub const TWO_CALLS: &str = "name: two\nstart: a\nnodes: { a: { tool: look, next: b }, b: { tool: again } }";

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn any_replica_serves_any_thread() {
    let setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[PAYMENT])).await;
    let (one, other) = tokio::join!(setup.serve(), setup.serve());
    let paused = one.run("t", "payment", json!({})).await;
    assert_eq!(other.status("t").await, paused);
    other.post("t/run", json!({ "workflow": "payment" })).await.expect_problem(409, "thread_busy");

    let mut events = one.follow("t/events").await;
    let done = other.decide(&paused, "approve").await;
    assert_eq!(one.status("t").await, done);
    assert_eq!(events.rest().await, other.journal("t").await);
    assert_eq!(setup.mock.count("/pay"), 1);
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_cancel_on_another_replica_stops_the_owner() {
    let app = App::start(Store::Postgres, &[TWO_CALLS]).await;
    let (other, gate) = (app.setup.serve().await, Gate::default());
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    let mut events = app.stream("t/run", json!({ "workflow": "two" })).await;
    app.mock().received("/look", 1).await;
    other.post("t/cancel", json!({})).await.expect(200);
    gate.open();
    assert_eq!(events.rest().await.last().unwrap()["type"], "run.cancelled");
    assert_eq!(app.mock().count("/again"), 0);
}

const TALK: &str =
    "name: talk\nstart: ask\nnodes: { ask: { approval: {}, next: say }, say: { agent: { model: m, prompt: Hi } } }";

fn numbered(events: &[Value]) -> Vec<Value> {
    events.iter().filter(|event| event["seq"].is_number()).cloned().collect()
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn live_tokens_reach_a_subscriber_on_another_replica() {
    let app = App::start(Store::Postgres, &[TALK, PAYMENT]).await;
    let (other, end) = (app.setup.serve().await, Gate::default());
    app.setup.until_sql(LISTENERS, &["2"]).await;
    // One piece is more than a notification can hold.
    let text = format!("Héllo \0 \"wörld\" {} end", "語".repeat(9000));
    app.mock().model([Reply::says(&text).pausing_at(5, &end)]);
    let paused = app.run("t", "talk", json!({})).await;
    let mut events = other.follow("t/events").await;
    events.through("run.interrupted").await;
    // A whole other run gives the owner time to hear of the subscriber.
    other.decide(&other.run("p", "payment", json!({})).await, "approve").await;
    app.post("t/resume", json!({ "interrupt_id": paused["interrupts"][0]["id"], "decision": "approve" }))
        .await
        .expect(202);

    assert!(events.through("model.started").await.iter().all(|event| event["type"] != "token"));
    let mut heard = String::new();
    while heard.len() < text.len() {
        let token = events.next().await.unwrap();
        assert_eq!((&token["type"], &token["node"]), (&json!("token"), &json!("say")));
        heard += token["text"].as_str().unwrap();
    }
    assert_eq!(heard, text);
    end.open();
    assert_eq!(events.rest().await[0]["type"], "model.completed");
}

/// The connections that have asked for notifications, and done nothing else but check their link.
pub const LISTENERS: &str = "select count(*)::text from pg_stat_activity
    where datname = current_database() and (query like 'LISTEN%' or query = 'select 1')";

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn with_every_notification_lost_a_cancel_and_events_and_work_still_arrive() {
    let nap = "name: nap\nstart: a\nnodes: { a: { sleep: 3s, next: b }, b: { tool: again } }";
    let setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS, nap])).await;
    let ((owner, link), mut other) = (setup.serve_through_proxy().await, setup.serve().await);
    link.lose_notes(true);
    setup.mock.on("/look", [Reply::never()]);
    let mut own = owner.stream("t/run", json!({ "workflow": "two" })).await;
    setup.mock.received("/look", 1).await;
    other.post("t/cancel", json!({})).await.expect(200);
    assert_eq!(own.rest().await, other.journal("t").await);
    wait_until("the owner to stop", async || owner.metric("heddle_runs_at_work").await == 0.0).await;

    other.submit("n", "nap", json!({})).await;
    other.process.kill();
    setup.mock.received("/again", 1).await;
    assert_eq!(owner.follow("n/events").await.rest().await.last().unwrap()["type"], "run.completed");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_large_event_arrives_whole_on_another_replica_and_not_by_notification() {
    let setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[PAYMENT])).await;
    let ((watcher, link), owner) = (setup.serve_through_proxy().await, setup.serve().await);
    let large = json!("x".repeat(1 << 20));
    setup.mock.on("/pay", [Reply::json(200, large.clone())]);
    let paused = owner.run("t", "payment", json!({})).await;
    let mut events = watcher.follow("t/events").await;
    events.through("run.interrupted").await;
    owner.decide(&paused, "approve").await;
    assert_eq!(events.through("tool.completed").await.last().unwrap()["result"], large);
    assert_eq!(events.through("node.completed").await.last().unwrap()["writes"]["receipt"], large);
    assert!(link.longest_note() < 2000, "{}", link.longest_note());
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_client_that_moves_between_replicas_gets_each_event_once_and_in_order() {
    let wide = "name: wide\nstart: [a, b]\nnodes:\n  a: { for_each: '{{ range(40) | list }}', workflow: two }\n  b: { for_each: '{{ range(40) | list }}', tool: mail }";
    let settings = SETTINGS.replace("mail: { risk: medium", "mail: { risk: low");
    let app = App::with_settings(Store::Postgres, &settings, &[wide, TWO_CALLS]).await;
    let (other, gate) = (app.setup.serve().await, Gate::default());
    app.mock().on("/again", [Reply::ok().behind(&gate)]);
    app.submit("t", "wide", json!({})).await;
    let mut seen: Vec<Value> = Vec::new();
    for replica in [&other, &app.server].into_iter().cycle() {
        let last = seen.last().map_or(json!(0), |event| event["seq"].clone());
        let mut events = replica.with("last-event-id", &last.to_string()).follow("t/events").await;
        for _ in 0..37 {
            seen.extend(events.next().await);
        }
        if seen.len() > 100 {
            gate.open();
        }
        if seen.last().unwrap()["type"] == "run.completed" {
            break;
        }
    }
    assert_eq!(numbered(&seen), other.journal("t").await);
    assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert!(seen.iter().any(|event| event["path"] == "a[39]/b"));
    assert!(seen.windows(2).any(|pair| pair[0]["at"] == pair[1]["at"]), "no two events were of one moment");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_users_cap_holds_across_replicas() {
    let settings = format!("{SETTINGS}limits: {{ max_concurrent_runs_per_user: 2 }}");
    let app =
        App::with_settings(Store::Postgres, &settings, &["name: w\nstart: a\nnodes: { a: { tool: look } }"]).await;
    let (other, gates) = (app.setup.serve().await, [(); 12].map(|()| Gate::default()));
    app.mock().on("/look", gates.clone().map(|gate| Reply::ok().behind(&gate)));
    let replicas = [&app.server, &other];
    let start = async |n: usize, user: &str| {
        replicas[n % 2].post(&format!("{user}{n}/run"), json!({ "workflow": "w", "user_id": user })).await.expect(202)
    };
    let accepted = futures_util::future::join_all((0..11).map(|n| start(n, "ann"))).await;
    assert!(accepted.iter().filter(|run| run["status"] == "running").count() <= 2);
    app.mock().received("/look", 2).await;
    assert_eq!(start(0, "bob").await["status"], "running");
    app.mock().received("/look", 3).await;
    gates[2].open();

    for (ended, gate) in gates[..2].iter().chain(&gates[3..]).enumerate() {
        app.mock().received("/look", (ended + 3).min(12)).await;
        let running = app.get("/v1/threads?user_id=ann&status=running").await.expect(200);
        assert!(list(&running["items"]).len() <= 2 && app.mock().count("/look") <= ended + 3, "{running}");
        gate.open();
    }
    app.setup.until_sql("select status from threads group by 1", &["completed"]).await;
    app.setup.until_sql("select user_id from seats", &[]).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_new_replica_takes_on_a_busy_ones_backlog() {
    let settings = format!("{SETTINGS}limits: {{ max_concurrent_runs: 1, max_concurrent_runs_per_user: 2 }}");
    let app = App::with_settings(Store::Postgres, &settings, &[TWO_CALLS]).await;
    app.mock().on("/look", [Reply::never(), Reply::ok()]);
    for n in 0..6 {
        app.post(&format!("t{n}/run"), json!({ "workflow": "two", "user_id": (n < 5).then_some("ann") }))
            .await
            .expect(202);
    }
    assert_eq!(app.metric(r#"heddle_runs_queued{waiting_for="replica"}"#).await, 5.0);
    let _other = app.setup.serve().await;
    for n in 1..6 {
        app.until(&format!("t{n}"), "completed").await;
    }
    assert_eq!((app.mock().count("/look"), app.mock().count("/again")), (6, 5));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn replicas_that_start_together_migrate_once() {
    let setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let replicas = futures_util::future::join_all((0..5).map(|_| setup.serve())).await;
    for (n, replica) in replicas.iter().enumerate() {
        assert_eq!(replica.run(&format!("t{n}"), "two", json!({})).await["status"], "completed");
    }
    assert_eq!(setup.sql("select count(*)::text from heddle_migrations where version = 1 and success").await, ["1"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_replica_leaves_what_a_later_release_wrote_to_that_release() {
    let nap = "name: nap\nstart: a\nnodes: { a: { sleep: 1h } }";
    let app = App::start(Store::Postgres, &[nap]).await;
    for thread in ["later", "own"] {
        app.submit(thread, "nap", json!({})).await;
    }
    app.setup.sql("update threads set due_at = 0, format = format + (name = 'later')::int").await;
    app.setup.until_sql("select name from threads where worker is not null", &["own"]).await;

    app.setup.sql("insert into heddle_migrations select 9999, 'later', now(), true, '', 0").await;
    let mut older = Process::spawn(app.setup.command());
    assert!(!older.exit().await.success() && older.output().contains("from a later release of Heddle"));
}
