//! Collections of documents. A tenant searches the project's own files, which all share, together with those that it has uploaded.

mod embedding;
mod filter;
mod folder;
mod formats;
mod migration;
mod passages;
mod search;
mod shelf;
mod versions;

use std::collections::{BTreeMap, HashSet};

use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

pub use folder::check_folder;
pub use formats::{read_here, read_with_installed_command};
pub use search::SearchRequest;
pub use shelf::Shelves;

use super::{Error, Library};
use crate::store::{Document, Passage};
use crate::value::{Json, JsonMap, aside, excerpt};

/// The owner of the files under `knowledge/`.
const PROJECT: &str = "project";
/// Increment this when text extraction changes, so that unchanged files are parsed again.
const PARSER_VERSION: u32 = 3;

fn owner(tenant: &str) -> String {
    format!("tenant:{tenant}")
}

/// A document as it comes. What is given here overrules what the file says of itself.
#[derive(Default)]
pub struct Upload {
    pub source: String,
    /// As an extension; that of `source` unless given.
    pub format: Option<String>,
    pub bytes: Vec<u8>,
    pub title: Option<String>,
    pub version: Option<String>,
    pub metadata: JsonMap,
}

struct ParsedDocument {
    document: Document,
    passages: Vec<Passage>,
    /// Names content that is not indexed. It completes a sentence that starts with the document's name.
    warning: Option<String>,
}

impl Upload {
    /// Changes with anything that would change its passages.
    fn digest(&self, passage_chars: usize) -> String {
        let about =
            json!([self.source, self.format, self.title, self.version, self.metadata, passage_chars, PARSER_VERSION])
                .to_string();
        hex::encode(&Sha256::new().chain_update(about).chain_update(&self.bytes).finalize()[..16])
    }

    /// The error completes a sentence that starts with the document's name.
    async fn read(self, owner: &str, collection: &str, passage_chars: usize) -> Result<ParsedDocument, String> {
        let digest = self.digest(passage_chars);
        let mut content = formats::read(&self.source, self.format.as_deref(), self.bytes).await?;
        if let Some(warning) = &content.warning {
            tracing::warn!(collection, source = self.source, "this document {warning}");
        }
        let mut own = |key| content.metadata.shift_remove(key).map(crate::template::as_text);
        let (own_title, own_version) = (own("title"), own("version"));
        let version = self.version.or(own_version).unwrap_or_default().trim().to_owned();
        content.metadata.extend(self.metadata);
        let metadata = Json::from(content.metadata).to_string().into_bytes();
        if metadata.len() > 16 << 10 || version.chars().count() > 64 || version.contains('\0') {
            return Err("has more than 16 KiB of metadata, or a version of more than 64 characters".into());
        }
        let id = Uuid::new_v5(&Uuid::nil(), json!([owner, collection, self.source, version]).to_string().as_bytes());
        let passages = aside(|| passages::split(id, &content.sections, passage_chars))?;
        let name = self.source.rsplit('/').next().unwrap_or_default();
        let title = self
            .title
            .or(own_title)
            .or(content.title)
            .unwrap_or_else(|| name.rsplit_once('.').map_or(name, |(stem, _)| stem).into());
        let document = Document {
            id,
            owner: owner.into(),
            collection: collection.into(),
            source: self.source,
            version,
            title: excerpt(&title.replace('\0', ""), 300),
            metadata,
            digest,
            revision: Uuid::new_v4(),
            passages: passages.len() as i32,
            updated_at: jiff::Timestamp::now().as_microsecond(),
            model: None,
        };
        Ok(ParsedDocument { document, passages, warning: content.warning })
    }
}

impl Library {
    fn passage_chars(&self) -> usize {
        self.project.settings.knowledge.passage_chars.get() as usize
    }

    /// Takes the place of the tenant's document with the same source and version. One that has not changed is left alone.
    pub async fn add_document(&self, tenant: &str, collection: &str, upload: Upload) -> Result<Json, Error> {
        let name = excerpt(&upload.source, 200);
        let refuse = |cause| Error::invalid("unreadable_document", "source", format!("`{name}` {cause}"));
        let ParsedDocument { document, passages, warning } =
            upload.read(&owner(tenant), collection, self.passage_chars()).await.map_err(refuse)?;
        let mut view = self.describe(&self.save_if_changed(document, &passages).await?);
        view["warnings"] = warning.iter().map(|warning| format!("`{name}` {warning}")).collect();
        Ok(view)
    }

    /// Returns the stored document. If only the file's bytes have changed and not the extracted text, its vectors are
    /// kept, as embedding it again would cost money.
    async fn save_if_changed(&self, document: Document, passages: &[Passage]) -> Result<Document, Error> {
        if let Some(stored) = self.store.document(document.id).await? {
            if stored.digest == document.digest {
                return Ok(stored);
            }
            if stored.title == document.title
                && stored.metadata == document.metadata
                && self.store.passages(&[(stored.id, stored.revision, 0..i32::MAX)]).await? == passages
            {
                self.store.update_document_digest(&stored, &document.digest).await?;
                return Ok(stored);
            }
        }
        self.store.save_document(&document, passages, None).await?;
        self.has_unembedded.notify_one();
        Ok(document)
    }

    /// The project's, and then the tenant's, each by source. `after` is the id of the last that was seen.
    pub async fn documents(
        &self,
        tenant: &str,
        collection: &str,
        after: Option<Uuid>,
        limit: usize,
    ) -> Result<Vec<Json>, Error> {
        let last = match after {
            Some(id) => Some(self.own_document(tenant, collection, id).await?.ok_or_else(|| {
                Error::invalid("invalid_query", "after", "that document is gone; list from the start")
            })?),
            None => None,
        };
        let mut documents = Vec::new();
        for owner in
            [PROJECT.into(), owner(tenant)].into_iter().skip(last.iter().filter(|last| last.owner != PROJECT).count())
        {
            let after =
                last.as_ref().filter(|last| last.owner == owner).map_or(("", ""), |last| (&last.source, &last.version));
            documents.extend(self.store.documents(&owner, collection, after, limit - documents.len()).await?);
        }
        Ok(documents.iter().map(|document| self.describe(document)).collect())
    }

    /// With its passages.
    pub async fn document(&self, tenant: &str, collection: &str, id: Uuid) -> Result<Option<Json>, Error> {
        let Some(document) = self.own_document(tenant, collection, id).await? else { return Ok(None) };
        let (mut view, passages) =
            (self.describe(&document), self.store.passages(&[(id, document.revision, 0..i32::MAX)]).await?);
        view["content"] =
            passages.iter().map(|passage| json!({ "heading": passage.heading, "text": passage.text })).collect();
        Ok(Some(view))
    }

    /// Returns whether there was one.
    pub async fn delete_document(&self, tenant: &str, collection: &str, id: Uuid) -> Result<bool, Error> {
        match self.own_document(tenant, collection, id).await? {
            Some(file) if file.owner == PROJECT => Err(Error::invalid(
                "project_document",
                "id",
                "this is one of the project's files; remove it from knowledge/",
            )),
            Some(document) => Ok(self.store.delete_document(&document).await.map(|()| true)?),
            None => Ok(false),
        }
    }

    async fn own_document(&self, tenant: &str, collection: &str, id: Uuid) -> Result<Option<Document>, Error> {
        let is_own = |document: &Document| {
            document.collection == collection && (document.owner == PROJECT || document.owner == owner(tenant))
        };
        Ok(self.store.document(id).await?.filter(is_own))
    }

    /// Each with how many documents it has.
    pub async fn collections(&self, tenant: &str) -> Result<BTreeMap<String, i64>, Error> {
        let mut counts: BTreeMap<_, _> =
            self.project.settings.knowledge.collections.keys().map(|name| (name.to_string(), 0)).collect();
        for owner in [PROJECT, &owner(tenant)] {
            self.store
                .collections(owner)
                .await?
                .into_iter()
                .for_each(|(name, count)| *counts.entry(name).or_default() += count);
        }
        Ok(counts)
    }

    pub(super) fn describe(&self, document: &Document) -> Json {
        json!({
            "id": document.id, "collection": document.collection, "source": document.source, "title": document.title,
            "version": Some(&document.version).filter(|version| !version.is_empty()), "metadata": metadata(document),
            "passages": document.passages, "from_project": document.owner == PROJECT, "embedded": self.is_embedded(document),
            "updated_at": jiff::Timestamp::from_microsecond(document.updated_at).ok(),
        })
    }

    fn is_embedded(&self, document: &Document) -> bool {
        self.embedder.as_ref().is_some_and(|embedder| document.model.as_ref() == Some(&embedder.id))
    }

    /// A section that is found often is worth being found by its paragraphs.
    pub(super) async fn split_busy_passages(&self) -> Result<(), Error> {
        let Some(min_uses) = self.project.settings.knowledge.split_after_uses else { return Ok(()) };
        let busy = self.store.busy_passages(min_uses.get().into()).await?;
        for busy in busy.chunk_by(|a, b| a.0 == b.0) {
            let Some(document) = self.store.document(busy[0].0).await? else { continue };
            let before = self.store.passages(&[(document.id, document.revision, 0..i32::MAX)]).await?;
            let places: HashSet<_> = busy.iter().map(|(_, place)| *place).collect();
            let after = passages::refine(&before, |place| places.contains(&place));
            if after.len() > before.len() {
                self.store
                    .save_document(
                        &Document { revision: Uuid::new_v4(), ..document.clone() },
                        &after,
                        Some(document.revision),
                    )
                    .await?;
                self.has_unembedded.notify_one();
            }
        }
        Ok(())
    }
}

fn metadata(document: &Document) -> JsonMap {
    serde_json::from_slice(&document.metadata).unwrap_or_default()
}

/// What is searched and embedded of a passage. Its headings often begin with the title.
fn searchable(document: &Document, passage: &Passage) -> String {
    let title = Some(&document.title).filter(|title| !passage.heading.starts_with(*title));
    title
        .into_iter()
        .chain([&passage.heading, &passage.text])
        .filter(|part| !part.is_empty())
        .cloned()
        .collect::<Vec<_>>()
        .join("\n")
}
