//! Passages' vectors: the queue of documents that lack them, and the search for neighbours with pgvector.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{AssertSqlSafe, Connection, Database, Decode, Encode, Postgres, QueryBuilder, Sqlite, Type};
use uuid::Uuid;

use super::documents::{COLUMNS, TOUCH};
use super::{Document, Passage, Pools, Store, StoreError, on_either, on_postgres};

/// Of length one, so that a dot product is a cosine.
pub struct Vector(pub Vec<f32>);

impl Vector {
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|part| part.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().map(|part| f32::from_le_bytes(*part)).collect())
    }
}

macro_rules! stored_as {
    ($database:ty, $form:ty, $there:expr, $back:expr) => {
        impl Type<$database> for Vector {
            fn type_info() -> <$database as Database>::TypeInfo {
                <$form as Type<$database>>::type_info()
            }
        }

        impl Encode<'_, $database> for Vector {
            fn encode_by_ref(
                &self,
                buffer: &mut <$database as Database>::ArgumentBuffer,
            ) -> Result<IsNull, BoxDynError> {
                <$form as Encode<$database>>::encode($there(self), buffer)
            }
        }

        impl<'r> Decode<'r, $database> for Vector {
            fn decode(value: <$database as Database>::ValueRef<'r>) -> Result<Self, BoxDynError> {
                <$form as Decode<$database>>::decode(value).map($back)
            }
        }
    };
}

stored_as!(Postgres, Vec<f32>, |vector: &Vector| vector.0.clone(), Vector);
stored_as!(Sqlite, Vec<u8>, Vector::to_bytes, |bytes| Vector::from_bytes(&bytes));

/// While a deploy runs two models side by side, only the later embeds, or each would undo the other's work.
const IS_CURRENT: &str = "$1 = (select value from marks where name = 'embedder')";
/// The most that pgvector can index.
const MOST_DIMENSIONS: usize = 4000;

impl Store {
    /// Makes `model` the one that embeds, unless another has said so `within` this time, and queues what others have embedded.
    pub async fn adopt_embedder(&self, model: &str, within: Duration) -> Result<(), StoreError> {
        const LEAD: &str =
            "insert into marks values ('embedder', $1, $2) on conflict (name) do update set value = $1, at = $2
            where marks.value = $1 or $3 = 0 or marks.at < $2 - $3";
        let requeue = format!("update documents set embed_at = 0, model = null where model <> $1 and {IS_CURRENT}");
        Ok(on_either!(self, |writing| async {
            sqlx::query(LEAD)
                .bind(model)
                .bind(Timestamp::now().as_microsecond())
                .bind(within.as_micros() as i64)
                .execute(&mut *writing)
                .await?;
            sqlx::query(AssertSqlSafe(requeue)).bind(model).execute(writing).await.map(drop)
        })?)
    }

    pub async fn count_unembedded(&self) -> Result<u64, StoreError> {
        let count: i64 = on_either!(self, |reading| sqlx::query_scalar(
            "select count(*) from documents where embed_at is not null"
        )
        .fetch_one(reading))?;
        Ok(count as u64)
    }

    /// Takes a document that is due to be embedded until `until`, with up to `limit` of the passages that lack a vector.
    /// With `owner`, only one of theirs.
    pub async fn claim_unembedded(
        &self,
        model: &str,
        owner: Option<&str>,
        until: Timestamp,
        limit: usize,
    ) -> Result<Option<(Document, Vec<Passage>)>, StoreError> {
        const LACKING: &str = "select document, place, heading, text from passages where document = $1
            and place > coalesce((select max(place) from vectors where document = $1 and model = $2), -1) order by place limit $3";
        let claim = format!(
            "update documents set embed_at = $3 where {IS_CURRENT} and id = (select id from documents
                 where embed_at <= $2 and owner = coalesce($4, owner) order by embed_at limit 1 {})
             returning {COLUMNS}",
            self.skip_locked()
        );
        Ok(on_either!(self, |writing| async {
            let claim =
                sqlx::query_as::<_, Document>(AssertSqlSafe(claim)).bind(model).bind(Timestamp::now().as_microsecond());
            let Some(document) = claim.bind(until.as_microsecond()).bind(owner).fetch_optional(&mut *writing).await?
            else {
                return Ok(None);
            };
            let passages =
                sqlx::query_as(LACKING).bind(document.id).bind(model).bind(limit as i64).fetch_all(writing).await?;
            Ok(Some((document, passages)))
        })?)
    }

    /// Stores the next vectors of a claimed document, unless it has changed, and hands it back until `again_at`.
    /// With none, it is done.
    pub async fn save_vectors(
        &self,
        document: &Document,
        model: &str,
        vectors: &[(i32, Vector)],
        again_at: Option<Timestamp>,
    ) -> Result<(), StoreError> {
        let hand_back = format!(
            "update documents set embed_at = $4, model = case when $4 is null then $1 end where id = $2 and revision = $3 and {IS_CURRENT}"
        );
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            let hand_back = sqlx::query(AssertSqlSafe(hand_back)).bind(model).bind(document.id).bind(document.revision);
            if hand_back.bind(again_at.map(Timestamp::as_microsecond)).execute(&mut *transaction).await?.rows_affected()
                == 0
            {
                return Ok(());
            }
            let others = sqlx::query("delete from vectors where document = $1 and model <> $2");
            others.bind(document.id).bind(model).execute(&mut *transaction).await?;
            if !vectors.is_empty() {
                let mut insert = QueryBuilder::new("insert into vectors ");
                insert.push_values(vectors, |mut row, (place, vector)| {
                    row.push_bind(document.id).push_bind(place).push_bind(model).push_bind(vector);
                });
                insert.push(" on conflict do nothing").build().execute(&mut *transaction).await?;
            }
            if again_at.is_none() {
                sqlx::query(TOUCH).bind(&document.owner).bind(&document.collection).execute(&mut *transaction).await?;
            }
            transaction.commit().await
        })?)
    }

    pub async fn vectors(&self, documents: &[Uuid], model: &str) -> Result<Vec<(Uuid, i32, Vector)>, StoreError> {
        Ok(on_either!(self, |reading| async {
            let mut select = QueryBuilder::new("select document, place, vector from vectors where model = ");
            select.push_bind(model).push(" and (document) in ").push_tuples(documents, |mut row, id| {
                row.push_bind(id);
            });
            select.build_query_as().fetch_all(reading).await
        })?)
    }

    /// Whether pgvector 0.8 or later is in the database, once it has been asked for.
    pub async fn has_pgvector(&self) -> Result<bool, StoreError> {
        const QUERY: &str = "select exists (select 1 from pg_extension
            where extname = 'vector' and string_to_array(extversion, '.')::int[] >= '{0,8}' and pg_type_is_visible(to_regtype('halfvec')))";
        let Pools::Postgres(postgres) = &self.pools else { return Ok(false) };
        // It may not be installed, or this role may not create it.
        let _ = on_postgres!(postgres, |writing| sqlx::query("create extension if not exists vector").execute(writing));
        Ok(on_postgres!(postgres, |reading| sqlx::query_scalar(QUERY).fetch_one(reading))?)
    }

    /// Gives a model its index, and returns whether that is done: it needs a vector to size it by. Building one over many takes minutes.
    pub async fn index_vectors(&self, model: &str) -> Result<bool, StoreError> {
        let Pools::Postgres(postgres) = &self.pools else { return Ok(true) };
        let mut connection = super::postgres::open_connection(&postgres.pool.options).await?;
        let size = sqlx::query_scalar::<_, i32>("select cardinality(vector) from vectors where model = $1 limit 1");
        let Some(size) = size.bind(model).fetch_optional(&mut connection).await? else { return Ok(false) };
        // One replica builds it, beside the writes. A build that was cut short has left an index that is not valid.
        sqlx::raw_sql("set lock_timeout = 0").execute(&mut connection).await?;
        if !sqlx::query_scalar::<_, bool>("select pg_try_advisory_lock(hashtext('heddle vectors'))")
            .fetch_one(&mut connection)
            .await?
        {
            return Ok(false);
        }
        let is_valid = sqlx::query_scalar::<_, bool>(
            "select indisvalid from pg_index where indexrelid = to_regclass('vectors_' || $1)",
        );
        if size as usize <= MOST_DIMENSIONS && is_valid.bind(model).fetch_optional(&mut connection).await? != Some(true)
        {
            // With pgvector's usual 64, a tenth of the true neighbours cannot be reached, however long a search goes on.
            let create = format!(
                "create index concurrently vectors_{model} on vectors using hnsw ((vector::halfvec({size})) halfvec_ip_ops)
                 with (ef_construction = 200) where model = '{model}'"
            );
            for statement in [format!("drop index concurrently if exists vectors_{model}"), create] {
                sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
            }
        }
        Ok(connection.close().await.map(|()| true)?)
    }

    /// The passages of `documents` that are nearest, each with its cosine. `model` is hexadecimal, and is written
    /// out so that its index is chosen.
    pub async fn nearest(
        &self,
        model: &str,
        documents: &[Uuid],
        query: &Vector,
        limit: usize,
        is_exact: bool,
    ) -> Result<Vec<(Uuid, i32, f32)>, StoreError> {
        let Pools::Postgres(postgres) = &self.pools else { return Ok(Vec::new()) };
        let size = query.0.len();
        let (form, among) = match is_exact || size > MOST_DIMENSIONS {
            true => ("vector".into(), "document = any($2)"),
            // `is true` keeps this a hashed test on what the index yields, and not a join.
            false => (format!("halfvec({size})"), "(document in (select unnest($2))) is true"),
        };
        let distance = format!("vector::{form} <#> (select $1::real[]::{form})");
        let text = format!(
            "select document, place, -({distance})::real from vectors where model = '{model}' and {among} order by {distance} limit $3"
        );
        let nearest = sqlx::query_as(AssertSqlSafe(text)).bind(query).bind(documents).bind(limit as i64);
        Ok(on_postgres!(postgres, |reading| nearest.fetch_all(reading))?)
    }
}
