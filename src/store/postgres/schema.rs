//! Chooses the schema for Heddle's tables, migrates them, and revokes what default privileges granted on them.

use anyhow::{Context, ensure};
use regex::Regex;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::store::{Absent, named, unmigrated};

/// Returns whether the tables are in the schema `heddle`. If so, it is now in the `search_path` of `connection`.
pub async fn prepare_schema(connection: &mut PgConnection, absent: Absent, address: &str) -> anyhow::Result<bool> {
    // Replicas that start together must choose the same schema, and concurrent `revoke` statements conflict.
    sqlx::raw_sql("select pg_advisory_lock(hashtext('heddle schema'))").execute(&mut *connection).await?;
    let uses_heddle_schema = !has_migrations(connection).await? && needs_heddle_schema(connection).await?;
    if uses_heddle_schema {
        select_heddle_schema(connection).await?;
    }
    if !has_migrations(connection).await? {
        ensure!(absent == Absent::Create, "the database at {address} holds nothing of Heddle's");
        if uses_heddle_schema {
            sqlx::raw_sql("create schema if not exists heddle").execute(&mut *connection).await?;
        }
    }
    let migrator = named(sqlx::migrate!("migrations/postgres"));
    migrator.run(&mut *connection).await.map_err(unmigrated)?;
    revoke_default_grants(connection, &list_table_names(&migrator))
        .await
        .context("cannot revoke other roles' privileges on Heddle's tables")?;
    sqlx::raw_sql("select pg_advisory_unlock(hashtext('heddle schema'))").execute(connection).await?;
    Ok(uses_heddle_schema)
}

/// Keeps the rest of the `search_path`, where extensions such as pgvector are installed.
pub async fn select_heddle_schema(connection: &mut PgConnection) -> sqlx::Result<()> {
    const QUERY: &str = "select set_config('search_path', 'heddle, ' || current_setting('search_path'), false)";
    sqlx::Executor::execute(connection, QUERY).await.map(drop)
}

/// A first migration that failed leaves an empty table, which does not count.
async fn has_migrations(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let has_table = sqlx::query_scalar::<_, bool>("select to_regclass('heddle_migrations') is not null");
    if !has_table.fetch_one(&mut *connection).await? {
        return Ok(false);
    }
    sqlx::query_scalar("select exists (select from heddle_migrations)").persistent(false).fetch_one(connection).await
}

/// Other tables or default privileges in `public` mean that it is shared with an application, as on Supabase.
/// Any other current schema was configured on purpose, and is used.
async fn needs_heddle_schema(connection: &mut PgConnection) -> sqlx::Result<bool> {
    const QUERY: &str = "select current_schema() is not distinct from 'public' and (
        exists (select from pg_tables where schemaname = 'heddle' and tablename = 'heddle_migrations')
        or has_database_privilege(current_database(), 'create') and (
            exists (select from pg_tables where schemaname = 'public' and tablename <> 'heddle_migrations')
            or exists (select from pg_default_acl where defaclnamespace = to_regnamespace('public'))))";
    sqlx::query_scalar(QUERY).fetch_one(connection).await
}

/// Read from the migrations, because the schema of an existing database can hold other applications' tables too.
fn list_table_names(migrator: &Migrator) -> Vec<String> {
    let pattern = Regex::new(r"(?mi-u)(?:^create (?:unlogged )?(?:table|view)(?: if not exists)?|rename to) (\w+)")
        .expect("the pattern is valid");
    let names = migrator.iter().flat_map(|migration| pattern.captures_iter(migration.sql.as_str()));
    names.map(|captures| captures[1].to_owned()).chain(["heddle_migrations".to_owned()]).collect()
}

/// Runs at every start, because a migration or `pg_restore` applies the default privileges again. Supabase's API roles
/// are named, because their grants outlive the default privileges that made them. Grants to other roles are kept.
async fn revoke_default_grants(connection: &mut PgConnection, table_names: &[String]) -> sqlx::Result<()> {
    const QUERY: &str = "
        select case acl.grantee when 0 then 'public' else acl.grantee::regrole::text end,
            string_agg(distinct c.oid::regclass::text, ', ')
        from pg_class c, aclexplode(c.relacl) acl
        where c.relname::text = any($1) and pg_has_role(c.relowner, 'usage')
            and c.relnamespace = (select relnamespace from pg_class where oid = to_regclass('heddle_migrations'))
            and acl.grantee <> c.relowner
            and (acl.grantee = 0 or pg_get_userbyid(acl.grantee) in ('anon', 'authenticated') or acl.grantee in (
                select (aclexplode(defaclacl)).grantee from pg_default_acl
                where defaclobjtype = 'r' and defaclrole = c.relowner and defaclnamespace in (0, c.relnamespace)))
        group by acl.grantee";
    let grants: Vec<(String, String)> = sqlx::query_as(QUERY).bind(table_names).fetch_all(&mut *connection).await?;
    for (role, tables) in grants {
        // Postgres has quoted both names.
        sqlx::raw_sql(AssertSqlSafe(format!("revoke all on {tables} from {role} cascade")))
            .execute(&mut *connection)
            .await?;
        tracing::info!(role, "revoked the role's default privileges on Heddle's tables");
    }
    Ok(())
}
