//! Read-only servers, and the URL forms that libpq accepts.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::on_own_cluster;
use crate::operations::wait_for_readiness;
use crate::replicas::TWO_CALLS;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn read_only_connections_are_replaced() {
    let app = App::start(Store::Postgres, &[TWO_CALLS]).await;
    let database = app.setup.sql("select current_database()::text").await.remove(0);
    let mut admin = PgConnection::connect(&app.setup.database_url).await.unwrap();
    let mut execute_sql = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut admin).await.unwrap();

    // A session keeps the setting that it started with, as a connection stays on the standby that it reached.
    execute_sql(format!("alter database {database} set default_transaction_read_only = on")).await;
    execute_sql(format!(
        "select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database}' and pid <> pg_backend_pid()"
    ))
    .await;
    futures_util::future::join_all((0..16).map(|_| app.get("/v1/threads"))).await;
    app.get("/readyz").await.expect_problem(503, "store_unavailable");
    app.server.process.line_with("`transaction_read_only` is on").await;

    execute_sql(format!("alter database {database} reset default_transaction_read_only")).await;
    wait_for_readiness(&app, 200).await;
    let writes = (0..16).map(|_| app.post("/v1/users/ann/memories", json!({ "text": "Ann likes tea" })));
    for response in futures_util::future::join_all(writes).await {
        response.expect(200);
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_multi_host_url_fails_over_to_the_next_host() {
    let mut setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let mut first_url = setup.database_url.clone();
    let mut second_url = setup.database_url.clone();
    let first_proxy = Proxy::before(&mut first_url).await;
    let second_proxy = Proxy::before(&mut second_url).await;
    let first_port = url::Url::parse(&first_url).unwrap().port().unwrap();
    setup.database_url =
        second_url.replace('@', &format!("@127.0.0.1:{first_port},")) + "&target_session_attrs=primary";

    first_proxy.set_up(false);
    let app = setup.start().await;
    assert_eq!(app.run("before", "two", json!({})).await["status"], "completed");

    first_proxy.set_up(true);
    second_proxy.set_up(false);
    assert_eq!(app.run("after", "two", json!({})).await["status"], "completed");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_socket_url_works_and_required_channel_binding_verifies_the_server() {
    let (mut setup, cluster) = on_own_cluster().await;
    let url = url::Url::parse(&cluster.url).unwrap();
    let socket_directory = cluster.programs.strip_suffix("/bin").unwrap();
    let socket_url = format!(
        "postgresql://heddle:{}@/postgres?host={socket_directory}&port={}",
        url.password().unwrap(),
        url.port().unwrap()
    );
    let binding_url = cluster.url.replace("127.0.0.1", "localhost") + "?sslmode=require&channel_binding=require";

    let mut unverified = Process::spawn(setup.command_on(&binding_url));
    assert_eq!(unverified.exit().await.code(), Some(1));
    assert_mentions(&unverified.output().into(), "certificate");

    let verified_url = format!("{binding_url}&sslrootcert={}", cluster.certificate);
    for (thread_id, database_url) in [("socket", socket_url), ("verified", verified_url)] {
        setup.database_url = database_url;
        assert_eq!(setup.serve().await.run(thread_id, "two", json!({})).await["status"], "completed");
    }
}
