//! A database that is shared with an application whose API role gets every new table, as on Supabase.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::replicas::TWO_CALLS;
use crate::support::*;

/// Returns the setup and the name of the API role.
async fn create_shared_database() -> (Setup, String) {
    let setup = Setup::new(Store::Postgres, Project::new(SETTINGS, &[TWO_CALLS])).await;
    let role = format!("api_{}", uuid::Uuid::new_v4().simple());
    setup.sql(&format!("create role {role}")).await;
    setup.sql(&format!("alter default privileges in schema public grant all on tables to {role}")).await;
    (setup, role)
}

async fn list_accessible_tables(setup: &Setup, role: &str) -> Vec<String> {
    let query = format!(
        "select schemaname || '.' || relname from pg_stat_user_tables
         where has_table_privilege('{role}', relid, 'select, insert, update, delete, truncate') order by 1"
    );
    setup.sql(&query).await
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_new_installation_neither_collides_with_nor_is_exposed_to_the_application() {
    let (mut setup, role) = create_shared_database().await;
    setup.sql("create table documents (title text)").await;
    setup.sql(&format!("alter default privileges grant select on tables to {role}")).await;
    // The default path would find the schema `heddle` by itself, because the tests' user has that name.
    setup.database_url += "?options=-csearch_path%3Dpublic";

    let (first, second) = tokio::join!(setup.serve(), setup.serve());
    assert_eq!(first.run_for("ann", "t", "two", json!({})).await["status"], "completed");
    second
        .post("/v1/knowledge/kb/documents", json!({ "source": "a", "text": "Refunds take a week." }))
        .await
        .expect(200);

    assert_eq!(list_accessible_tables(&setup, &role).await, ["public.documents"]);
    assert_eq!(setup.sql("select name from heddle.threads").await, ["t"]);
    assert_eq!(setup.serve().await.status("t").await["status"], "completed");
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn an_existing_installation_opens_and_loses_only_its_default_grants() {
    let (setup, role) = create_shared_database().await;
    let dump = std::fs::read_to_string(in_repository("tests/golden/format-1/postgres.sql")).unwrap();
    let mut connection = PgConnection::connect(&setup.database_url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut connection).await.unwrap();
    setup.sql("create table orders (id integer)").await;
    setup.sql(&format!("create role {role}_analyst")).await;
    setup.sql(&format!("grant select on costs to {role}_analyst")).await;
    assert!(list_accessible_tables(&setup, &role).await.contains(&"public.secrets".to_owned()));

    let app = setup.start().await;

    assert_eq!(app.status("finished").await["status"], "completed");
    assert_eq!(list_accessible_tables(&app.setup, &role).await, ["public.orders"]);
    assert_eq!(list_accessible_tables(&app.setup, &format!("{role}_analyst")).await, ["public.costs"]);
}
