//! A Postgres that comes and goes, speaks TLS, or stands behind a pooler.

mod failover;
mod privileges;

use crate::replicas::TWO_CALLS;
use crate::support::*;

async fn behind_a_proxy() -> (App, Proxy) {
    let mut setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let proxy = Proxy::before(&mut setup.database_url).await;
    (setup.start().await, proxy)
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn an_outage_refuses_new_runs_and_loses_no_accepted_one() {
    let (app, proxy) = behind_a_proxy().await;
    let gate = Gate::default();
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("accepted", "two", json!({})).await;
    app.mock().received("/look", 1).await;

    proxy.set_up(false);
    app.get("/readyz").await.expect_problem(503, "store_unavailable");
    gate.open();
    app.server.process.line_with("a run is waiting for the database").await;
    app.post("refused/run", json!({ "workflow": "two" })).await.expect_problem(503, "store_unavailable");
    app.get("/healthz").await.expect(200);
    assert_eq!(app.mock().count("/again"), 0, "nothing is called before it is committed");

    proxy.set_up(true);
    app.until("accepted", "completed").await;
    app.get("refused/status").await.expect_problem(404, "thread_not_found");
    app.get("/readyz").await.expect(200);
    assert_eq!((app.mock().count("/look"), app.mock().count("/again")), (1, 1));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_read_gets_past_connections_that_all_broke_a_moment_ago() {
    const END_THEM: &str = "select cast(pg_terminate_backend(pid) as text) from pg_stat_activity
        where datname = current_database() and pid <> pg_backend_pid()";
    let app = App::start(Store::Postgres, &["name: w\nstart: a\nnodes: { a: {} }"]).await;
    let read = async |thread| app.get(&format!("t{thread}/status")).await.expect_problem(404, "thread_not_found");
    for _ in 0..3 {
        futures_util::future::join_all((0..32).map(&read)).await;
        app.setup.sql(END_THEM).await;
        read(0).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_commit_whose_acknowledgement_is_lost_counts_once() {
    let (app, proxy) = behind_a_proxy().await;
    proxy.lose_next_acknowledgement();
    assert_eq!(app.run("t", "two", json!({})).await["status"], "completed");
    assert!(proxy.has_lost_it());
    assert_eq!(app.events_of_type("t", "run.queued").await.len(), 1);
    assert_eq!((app.mock().count("/look"), app.mock().count("/again")), (1, 1));
}

#[tokio::test]
async fn an_unreachable_database_stops_the_start_and_its_password_is_not_shown() {
    let mut setup = Setup::new(Store::Sqlite, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let (_reserved, port) = unused_port();
    setup.database_url = format!("postgres://heddle:hunter2@127.0.0.1:{port}/heddle");
    let mut server = Process::spawn(setup.command());
    assert_eq!(server.exit().await.code(), Some(1));
    let output = server.output();
    assert!(
        output.contains(&format!("cannot connect to the Postgres database at 127.0.0.1:{port}"))
            && !output.contains("hunter2"),
        "{output}"
    );
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn after_an_outage_longer_than_a_lease_a_live_replica_keeps_its_run() {
    let mut setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let direct = setup.database_url.clone();
    let others_link = Proxy::before(&mut setup.database_url).await;
    let other = setup.serve().await;
    setup.database_url = direct.clone();
    let owners_link = Proxy::before(&mut setup.database_url).await;
    let (owner, gate) = (setup.serve().await, Gate::default());
    setup.mock.on("/look", [Reply::ok().behind(&gate)]);
    owner.submit("t", "two", json!({})).await;
    setup.mock.received("/look", 1).await;

    owners_link.set_up(false);
    others_link.set_up(false);
    gate.open();
    let mut database = <sqlx::PgConnection as sqlx::Connection>::connect(&direct).await.unwrap();
    let mut live_workers = async |count: i64| {
        let query = "select count(*) from workers where expires_at > extract(epoch from now()) * 1e6";
        let is_so = async || sqlx::query_scalar::<_, i64>(query).fetch_one(&mut database).await.unwrap() == count;
        wait_until("leases to change", is_so).await
    };
    live_workers(0).await;
    others_link.set_up(true);
    live_workers(1).await;
    // Its own lease is back, so it would have taken the run by the time that it has served another.
    other.submit("later", "two", json!({})).await;
    other.until("later", "completed").await;
    owners_link.set_up(true);

    other.until("t", "completed").await;
    assert_eq!(setup.mock.count("/look"), 2);
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn links_that_go_silent_are_given_up_and_opened_again() {
    let (app, proxy) = behind_a_proxy().await;
    let gate = Gate::default();
    app.mock().on("/look", [Reply::ok().behind(&gate)]);
    app.submit("t", "two", json!({})).await;
    futures_util::future::join_all((0..30).map(|_| app.get("/v1/threads"))).await;
    proxy.silence();
    gate.open();
    app.mock().received("/again", 1).await;
    app.until("t", "completed").await;
    assert_eq!(app.mock().count("/look"), 1);
    app.setup.until_sql(crate::replicas::LISTENERS, &["1"]).await;
}

async fn on_own_cluster() -> (Setup, Cluster) {
    let (setup, cluster) =
        tokio::join!(Setup::new(Store::Sqlite, Project::new(SETTINGS, &[TWO_CALLS])), Cluster::start());
    (Setup { database_url: cluster.url.clone(), ..setup }, cluster)
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn runs_end_though_postgres_restarts_under_them_and_again_while_they_are_recovered() {
    let (setup, mut cluster) = on_own_cluster().await;
    let (mut doomed, survivor, gate) = (setup.serve().await, setup.serve().await, Gate::default());
    setup.mock.on("/again", [Reply::ok().behind(&gate)]);
    for n in 0..20 {
        [&doomed, &survivor][n % 2].submit(&format!("t{n}"), "two", json!({})).await;
    }
    setup.mock.received("/again", 20).await;
    cluster.restart("immediate").await;
    doomed.process.kill();
    setup.mock.received("/again", 21).await;
    tokio::join!(cluster.restart("fast"), async { gate.open() });
    for n in 0..20 {
        survivor.until(&format!("t{n}"), "completed").await;
    }
    assert_eq!((setup.mock.count("/look"), setup.mock.count("/again")), (20, 30));
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn it_works_over_tls_and_refuses_a_certificate_that_it_cannot_trust() {
    let (mut setup, cluster) = on_own_cluster().await;
    setup.database_url = format!("{}?sslmode=verify-full", cluster.url.replace("127.0.0.1", "localhost"));
    let mut refused = Process::spawn(setup.command());
    assert!(!refused.exit().await.success() && refused.output().contains("certificate"), "{}", refused.output());

    setup.database_url += &format!("&sslrootcert={}", cluster.certificate);
    let app = setup.start().await;
    assert_eq!(app.run_for("ann", "t", "two", json!({})).await["status"], "completed");
    let uses_tls = "select distinct ssl::text from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'heddle'";
    assert_eq!(app.setup.sql(uses_tls).await, ["true"]);
}

#[tokio::test]
#[ignore = "needs PgBouncer: run scripts/test"]
async fn behind_pgbouncer_sessions_work_and_other_modes_stop_the_start() {
    let mut setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS, crate::approvals::PAYMENT])).await;
    for mode in ["transaction", "transaction\nserver_round_robin = 1", "statement"] {
        let mut url = setup.database_url.clone();
        let _bouncer = Bouncer::before(&mut url, &format!("pool_mode = {mode}")).await;
        let mut server = Process::spawn(setup.command_on(&url));
        assert!(
            !server.exit().await.success() && server.output().contains("Set `pool_mode = session`"),
            "{mode}: {}",
            server.output()
        );
    }

    let _bouncer = Bouncer::before(&mut setup.database_url, "pool_mode = session\ndefault_pool_size = 26").await;
    let (one, other) = tokio::join!(setup.serve(), setup.serve());
    let paused = one.run_for("ann", "t", "payment", json!({})).await;
    let mut events = other.follow("t/events").await;
    one.decide(&paused, "approve").await;
    assert_eq!(events.rest().await, one.journal("t").await);
    assert_eq!(setup.mock.count("/pay"), 1);
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn what_belongs_to_a_thread_is_keyed_and_found_by_it() {
    let mut app = App::start(
        Store::Postgres,
        &[crate::approvals::PAYMENT, "name: say\nstart: a\nnodes: { a: { agent: { model: m, prompt: Hi } } }"],
    )
    .await;
    app.mock().model([Reply::says("Hello")]);
    app.decide(&app.run("t", "payment", json!({})).await, "approve").await;
    app.run("s", "say", json!({})).await;
    app.follow("t/events").await.rest().await;
    app.get("s/costs").await.expect(200);
    app.delete("t").await.expect(204);
    app.server.process.kill();

    let astray = |which: &str| {
        format!(
        "select i.indexrelid::regclass::text from pg_index i join pg_stat_user_indexes s using (indexrelid)
         join pg_attribute first on (first.attrelid, first.attnum) = (i.indrelid, i.indkey[0])
         where {which} and first.attname not in ('thread', 'key')
         and (s.relname = 'threads' or exists (select from pg_attribute where attrelid = i.indrelid and attname = 'thread')) order by 1"
    )
    };
    // A hold belongs to its tenant's budget, and a name is how a thread is found in the first place.
    assert_eq!(app.setup.sql(&astray("i.indisunique")).await, ["holds_pkey", "threads_tenant_name_key"]);
    // A connection reports what it has read as it closes. Looking for work is a matter for each shard alone.
    app.setup.until_sql("select count(*)::text from pg_stat_activity where datname = current_database() and application_name = 'heddle'", &["0"]).await;
    assert_eq!(
        app.setup.sql(&astray("s.idx_scan > 0")).await,
        ["deliveries_due", "threads_due", "threads_tenant_name_key"]
    );
}
