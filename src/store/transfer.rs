//! Copying all that SQLite holds into Postgres. It goes by the two catalogs, so a new table needs nothing here.

use std::fmt::Write;

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqlitePool};
use uuid::Uuid;

use super::{Location, Pools, Store, StoreError, Vector, on_either};

const TABLES: &str =
    "select name from sqlite_schema where type = 'table' and name <> 'heddle_migrations' and name not like 'sqlite%'";
const COLUMNS: &str = "select attname::text, atttypid::regtype::text from pg_attribute
    where attrelid = $1::regclass and attnum > 0 and not attisdropped order by attnum";
/// A server that was only tried on the database has left nothing that it cannot make again.
const IS_USED: &str = "select exists (select from threads) or exists (select from memories)
    or exists (select from documents where owner <> 'project') or exists (select from costs)";
const IS_SERVED: &str =
    "select exists (select from workers where not has_left and expires_at > extract(epoch from now()) * 1000000)";

impl Store {
    /// All or nothing. Returns each table's name and rows.
    pub async fn transfer(from: &str, to: &str) -> anyhow::Result<Vec<(String, u64)>> {
        if !matches!((Location::of(from)?, Location::of(to)?), (Location::Sqlite(_), Location::Postgres)) {
            bail!("data moves from a sqlite:// URL to a postgres:// one");
        }
        let (from, to) = (Self::open_existing(from).await?, Self::open(to).await?);
        let (Pools::Sqlite { reading: source, .. }, Pools::Postgres(target)) = (&from.pools, &to.pools) else {
            unreachable!("each is what its URL names")
        };
        let tables: Vec<String> = sqlx::query_scalar(TABLES).fetch_all(source).await?;
        let mut target = super::postgres::open_connection(&target.pool.options).await?;
        let mut transaction = target.begin_with("begin; set local idle_in_transaction_session_timeout = 0").await?;
        let all = format!("{}, daily_costs", tables.join(", "));
        sqlx::raw_sql(AssertSqlSafe(format!("lock {all}"))).execute(&mut *transaction).await?;
        let is_served: bool = sqlx::query_scalar(IS_SERVED).fetch_one(&mut *transaction).await?;
        ensure!(!is_served, "a server is using the Postgres database; stop it first");
        let is_used: bool = sqlx::query_scalar(IS_USED).fetch_one(&mut *transaction).await?;
        ensure!(
            !is_used,
            "the Postgres database already holds threads, costs, memories or documents; name an empty one"
        );
        sqlx::raw_sql(AssertSqlSafe(format!("truncate {all}"))).execute(&mut *transaction).await?;
        let mut counts = Vec::new();
        for table in tables {
            let rows =
                copy(&table, source, &mut transaction).await.with_context(|| format!("cannot move `{table}`"))?;
            counts.push((table, rows));
        }
        sqlx::raw_sql(AssertSqlSafe(format!("analyze {all}"))).execute(&mut *transaction).await?;
        sqlx::query("delete from marks where name = 'moved'").execute(&mut *transaction).await?;
        transaction.commit().await?;
        from.mark("moved", "", jiff::Timestamp::now()).await?;
        Ok(counts)
    }

    pub(super) async fn has_moved(&self) -> Result<bool, StoreError> {
        Ok(on_either!(self, |writing| sqlx::query_scalar::<_, bool>(
            "select exists (select 1 from marks where name = 'moved')"
        )
        .fetch_one(writing))?)
    }
}

async fn copy(table: &str, source: &SqlitePool, target: &mut PgConnection) -> anyhow::Result<u64> {
    let (names, types): (Vec<String>, Vec<String>) =
        sqlx::query_as::<_, (String, String)>(COLUMNS).bind(table).fetch_all(&mut *target).await?.into_iter().unzip();
    let mut rows = sqlx::query(AssertSqlSafe(format!("select {} from {table}", names.join(", ")))).fetch(source);
    let mut copy = target.copy_in_raw(&format!("copy {table} from stdin (format csv)")).await?;
    let (mut lines, mut count) = (String::new(), 0);
    while let Some(row) = rows.try_next().await? {
        for (place, kind) in types.iter().enumerate() {
            // Only what is not quoted is null.
            if let Some(text) = as_text(&row, place, kind)? {
                write!(lines, "\"{}\"", text.replace('"', "\"\""))?;
            }
            lines.push(if place + 1 < types.len() { ',' } else { '\n' });
        }
        count += 1;
        if lines.len() > 1 << 20 {
            copy.send(std::mem::take(&mut lines).into_bytes()).await?;
        }
    }
    copy.send(lines.into_bytes()).await?;
    ensure!(copy.finish().await? == count, "Postgres took another number of rows than was sent");
    Ok(count)
}

/// A value as Postgres reads one of this type.
fn as_text(row: &SqliteRow, place: usize, kind: &str) -> sqlx::Result<Option<String>> {
    Ok(match kind {
        "uuid" => row.try_get::<Option<Uuid>, _>(place)?.map(String::from),
        "bytea" => row.try_get::<Option<&[u8]>, _>(place)?.map(|bytes| format!("\\x{}", hex::encode(bytes))),
        "bigint" | "integer" | "boolean" => row.try_get::<Option<i64>, _>(place)?.map(|number| number.to_string()),
        "real[]" => row
            .try_get::<Option<Vector>, _>(place)?
            .map(|Vector(parts)| format!("{parts:?}").replace('[', "{").replace(']', "}")),
        _ => row.try_get(place)?,
    })
}
