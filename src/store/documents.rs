//! The documents of knowledge collections, and their passages. Whoever changes a document's passages
//! or vectors locks its row first.

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Connection, QueryBuilder};
use uuid::Uuid;

use super::{Store, StoreError, on_either};

#[derive(Clone, sqlx::FromRow)]
pub struct Document {
    pub id: Uuid,
    pub owner: String,
    pub collection: String,
    pub source: String,
    /// Empty if it holds for every version.
    pub version: String,
    pub title: String,
    pub metadata: Vec<u8>,
    pub digest: String,
    pub revision: Uuid,
    pub passages: i32,
    pub updated_at: i64,
    pub model: Option<String>,
}

#[derive(Clone, PartialEq, sqlx::FromRow)]
pub struct Passage {
    pub document: Uuid,
    pub place: i32,
    pub heading: String,
    pub text: String,
}

pub(super) const COLUMNS: &str =
    "id, owner, collection, source, version, title, metadata, digest, revision, passages, updated_at, model";
pub(super) const TOUCH: &str = "insert into collections values ($1, $2, 1) on conflict (owner, collection) do update set revision = collections.revision + 1";
/// The uses of passages that are about to go stay with their document, at a place that none has.
const KEEP_USES: &str = "insert into passage_uses select document, -1, tenant, sum(uses) from passage_uses where document = $1 group by document, tenant
    on conflict (document, place, tenant) do update set uses = excluded.uses";
const CLEAR: [&str; 3] = [
    "delete from passages where document = $1",
    "delete from vectors where document = $1",
    "delete from passage_uses where document = $1 and place >= 0",
];

impl Store {
    /// Takes the place of any with its id; with `instead_of`, only of that revision.
    pub async fn save_document(
        &self,
        document: &Document,
        passages: &[Passage],
        instead_of: Option<Uuid>,
    ) -> Result<(), StoreError> {
        const LOCK: &str = "update documents set embed_at = embed_at where id = $1 and revision = $2";
        const SAVE: &str = "insert into documents values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, null, $11)
            on conflict (id) do update set title = $6, metadata = $7, digest = $8, revision = $9, passages = $10, updated_at = $11, model = null, embed_at = $11";
        let Document { id, owner, collection, source, version, title, metadata, digest, revision, .. } = document;
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            if instead_of.is_some()
                && sqlx::query(LOCK).bind(id).bind(instead_of).execute(&mut *transaction).await?.rows_affected() == 0
            {
                return Ok(());
            }
            let save = sqlx::query(SAVE)
                .bind(id)
                .bind(owner)
                .bind(collection)
                .bind(source)
                .bind(version)
                .bind(title)
                .bind(metadata)
                .bind(digest);
            save.bind(revision)
                .bind(passages.len() as i32)
                .bind(Timestamp::now().as_microsecond())
                .execute(&mut *transaction)
                .await?;
            for clear in [KEEP_USES].into_iter().chain(CLEAR) {
                sqlx::query(clear).bind(id).execute(&mut *transaction).await?;
            }
            for chunk in passages.chunks(32) {
                let mut insert = QueryBuilder::new("insert into passages ");
                insert.push_values(chunk, |mut row, passage| {
                    row.push_bind(id).push_bind(passage.place).push_bind(&passage.heading).push_bind(&passage.text);
                });
                insert.build().execute(&mut *transaction).await?;
            }
            sqlx::query(TOUCH).bind(owner).bind(collection).execute(&mut *transaction).await?;
            transaction.commit().await
        })?)
    }

    /// Records that the given revision is also the content of a file with `digest`.
    pub async fn update_document_digest(&self, document: &Document, digest: &str) -> Result<(), StoreError> {
        const QUERY: &str = "update documents set digest = $3 where id = $1 and revision = $2";
        Ok(on_either!(self, |writing| async {
            sqlx::query(QUERY).bind(document.id).bind(document.revision).bind(digest).execute(writing).await.map(drop)
        })?)
    }

    pub async fn delete_document(&self, Document { id, owner, collection, .. }: &Document) -> Result<(), StoreError> {
        Ok(on_either!(self, |writing| async {
            let mut transaction = writing.begin().await?;
            for delete in ["delete from documents where id = $1", "delete from passage_uses where document = $1"]
                .into_iter()
                .chain(CLEAR)
            {
                sqlx::query(delete).bind(id).execute(&mut *transaction).await?;
            }
            sqlx::query(TOUCH).bind(owner).bind(collection).execute(&mut *transaction).await?;
            transaction.commit().await
        })?)
    }

    pub async fn document(&self, id: Uuid) -> Result<Option<Document>, StoreError> {
        let text = format!("select {COLUMNS} from documents where id = $1");
        Ok(on_either!(self, |reading| sqlx::query_as(AssertSqlSafe(text)).bind(id).fetch_optional(reading))?)
    }

    /// By source and version, from after the given ones.
    pub async fn documents(
        &self,
        owner: &str,
        collection: &str,
        after: (&str, &str),
        limit: usize,
    ) -> Result<Vec<Document>, StoreError> {
        let text = format!(
            "select {COLUMNS} from documents where owner = $1 and collection = $2 and (source, version) > ($3, $4) order by source, version limit $5"
        );
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        Ok(on_either!(self, |reading| sqlx::query_as(AssertSqlSafe(text))
            .bind(owner)
            .bind(collection)
            .bind(after.0)
            .bind(after.1)
            .bind(limit)
            .fetch_all(reading))?)
    }

    /// The documents of every owner and collection, ordered by id.
    pub async fn list_documents_after(&self, last_id: Uuid, limit: i64) -> Result<Vec<Document>, StoreError> {
        let text = format!("select {COLUMNS} from documents where id > $1 order by id limit $2");
        Ok(on_either!(self, |reading| sqlx::query_as(AssertSqlSafe(text))
            .bind(last_id)
            .bind(limit)
            .fetch_all(reading))?)
    }

    /// Each collection that has documents of this owner, with how many.
    pub async fn collections(&self, owner: &str) -> Result<Vec<(String, i64)>, StoreError> {
        const QUERY: &str = "select collection, count(*) from documents where owner = $1 group by collection";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY).bind(owner).fetch_all(reading))?)
    }

    /// For each owner; 0 if it has never had a document there.
    pub async fn revisions(&self, owners: [&str; 2], collection: &str) -> Result<[i64; 2], StoreError> {
        const QUERY: &str =
            "select coalesce((select revision from collections where owner = $1 and collection = $3), 0),
            coalesce((select revision from collections where owner = $2 and collection = $3), 0)";
        let revisions: (i64, i64) = on_either!(self, |reading| sqlx::query_as(QUERY)
            .bind(owners[0])
            .bind(owners[1])
            .bind(collection)
            .fetch_one(reading))?;
        Ok(revisions.into())
    }

    /// The passages of documents, each given by its id, its revision and the range of places wanted. A document that
    /// has changed since that revision gives none.
    pub async fn passages(&self, wanted: &[(Uuid, Uuid, std::ops::Range<i32>)]) -> Result<Vec<Passage>, StoreError> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        Ok(on_either!(self, |reading| async {
            let mut select = QueryBuilder::new("with wanted (id, revision, first, last) as (");
            select.push_values(wanted, |mut row, (id, revision, places)| {
                row.push_bind(id).push_bind(revision).push_bind(places.start).push_bind(places.end);
            });
            select.push(
                ") select document, place, heading, text from wanted w
                   join documents d on d.id = w.id and d.revision = w.revision
                   join passages p on p.document = w.id and place >= w.first and place < w.last order by document, place",
            );
            select.build_query_as().fetch_all(reading).await
        })?)
    }
}
