//! A collection as this process searches it: its words, its documents' tags and, without pgvector, its vectors.
//! The passages' text stays in the store.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use uuid::Uuid;

use super::versions::Lineage;
use super::{PROJECT, metadata, owner, searchable};
use crate::retrieval::keywords::Keywords;
use crate::retrieval::{Error, Library};
use crate::store::{Document, Vector};
use crate::value::{JsonMap, aside};

const MOST_SHELVES: usize = 256;
const DOCUMENTS_AT_ONCE: usize = 64;

/// By owner and collection. Tenants with no documents of their own share the project's.
pub struct Shelves(Cache<(String, String), Arc<RwLock<Shelf>>>);

impl Default for Shelves {
    fn default() -> Self {
        Self(Cache::new(MOST_SHELVES))
    }
}

#[derive(Default)]
pub struct Shelf {
    /// The project's and the tenant's, as of the last look.
    revisions: [i64; 2],
    pub entries: HashMap<Uuid, Entry>,
    pub keywords: Keywords,
    /// By passage number, like the keywords.
    pub vectors: Vec<Option<Vector>>,
}

pub struct Entry {
    pub document: Document,
    pub metadata: JsonMap,
    pub lineage: Option<Lineage>,
    /// The numbers of its passages.
    pub numbers: Range<usize>,
}

impl Library {
    /// As the store has it now, or `None` if nobody has ever put a document in it.
    pub(super) async fn shelf(
        &self,
        tenant: &str,
        collection: &str,
    ) -> Result<Option<OwnedRwLockReadGuard<Shelf>>, Error> {
        let own = owner(tenant);
        let revisions = self.store.revisions([PROJECT, &own], collection).await?;
        if revisions == [0, 0] {
            return Ok(None);
        }
        let key = (if revisions[1] == 0 { PROJECT.into() } else { own.clone() }, collection.to_owned());
        let Ok(shelf) = self.shelves.0.get_or_insert_with(&key, || Ok::<_, !>(Arc::default()));
        let is_fresh = |shelf: &Shelf| shelf.revisions[0] >= revisions[0] && shelf.revisions[1] >= revisions[1];
        if let Some(fresh) = Some(shelf.clone().read_owned().await).filter(|shelf| is_fresh(shelf)) {
            return Ok(Some(fresh));
        }
        let mut shelf = shelf.write_owned().await;
        if !is_fresh(&shelf) {
            let mut documents = Vec::new();
            // The tenant may have added its first since, which must not get onto the shared shelf.
            for owner in [PROJECT, &own]
                .into_iter()
                .zip(revisions)
                .filter(|(_, revision)| *revision > 0)
                .map(|(owner, _)| owner)
                .collect::<Vec<_>>()
            {
                documents.extend(self.store.documents(owner, collection, ("", ""), usize::MAX).await?);
            }
            self.restock(&mut shelf, documents).await?;
            shelf.revisions = revisions;
        }
        Ok(Some(shelf.downgrade()))
    }

    /// Loads only what has changed. What it has loaded stays, should its caller leave.
    async fn restock(&self, shelf: &mut Shelf, mut documents: Vec<Document>) -> Result<(), Error> {
        let current: HashMap<_, _> =
            documents.iter().map(|document| (document.id, (document.revision, document.model.as_deref()))).collect();
        for (_, stale) in shelf.entries.extract_if(|id, Entry { document, .. }| {
            current.get(id) != Some(&(document.revision, document.model.as_deref()))
        }) {
            for number in stale.numbers {
                shelf.keywords.remove(number);
                shelf.vectors[number] = None;
            }
        }
        if shelf.keywords.is_mostly_removed() {
            *shelf = Shelf::default();
        }
        documents.retain(|document| !shelf.entries.contains_key(&document.id));
        for documents in documents.chunks(DOCUMENTS_AT_ONCE) {
            let embedded: Vec<_> = documents
                .iter()
                .filter(|document| !self.has_pgvector && self.is_embedded(document))
                .map(|document| document.id)
                .collect();
            let vectors = match self.embedder.as_ref().filter(|_| !embedded.is_empty()) {
                Some(embedder) => self.store.vectors(&embedded, &embedder.id).await?,
                None => Vec::new(),
            };
            let mut vectors: HashMap<_, _> =
                vectors.into_iter().map(|(id, place, vector)| ((id, place), vector)).collect();
            // After the vectors, so that a document that changed between the two gives nothing.
            let passages = self
                .store
                .passages(
                    &documents.iter().map(|document| (document.id, document.revision, 0..i32::MAX)).collect::<Vec<_>>(),
                )
                .await?;
            aside(|| {
                for passages in passages.chunk_by(|a, b| a.document == b.document) {
                    let document = documents
                        .iter()
                        .find(|document| document.id == passages[0].document)
                        .expect("it was asked for");
                    let numbers = shelf.vectors.len()..shelf.vectors.len() + passages.len();
                    for passage in passages {
                        shelf.keywords.add(&searchable(document, passage));
                        shelf.vectors.push(vectors.remove(&(document.id, passage.place)));
                    }
                    shelf.entries.insert(
                        document.id,
                        Entry {
                            document: document.clone(),
                            metadata: metadata(document),
                            lineage: Lineage::new(&document.source, &document.version),
                            numbers,
                        },
                    );
                }
            });
        }
        Ok(())
    }
}
