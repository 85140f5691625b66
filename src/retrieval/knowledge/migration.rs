//! Removes the comments that an earlier parser left in uploaded Markdown. An upload's bytes are not stored, so its
//! passages are edited. Project files are parsed again instead.

use uuid::Uuid;

use super::{PROJECT, formats};
use crate::retrieval::{Error, Library};
use crate::store::{Document, Passage};

const MIGRATION_MARK: &str = "markdown_comments";
const PAGE_SIZE: i64 = 64;
const PASSAGE_SEPARATOR: &str = "\n\n";

impl Library {
    /// Runs once for each database. It is idempotent, so replicas may run it concurrently.
    pub async fn remove_stored_comments(&self) -> Result<(), Error> {
        if self.store.get_mark_value(MIGRATION_MARK).await?.is_some() {
            return Ok(());
        }
        let mut last_id = Uuid::nil();
        loop {
            let documents = self.store.list_documents_after(last_id, PAGE_SIZE).await?;
            let Some(last) = documents.last() else { break };
            last_id = last.id;
            for document in documents {
                if document.owner != PROJECT && formats::is_markdown_source(&document.source) {
                    self.remove_document_comments(document).await?;
                }
            }
        }
        Ok(self.store.set_mark_value(MIGRATION_MARK, "done").await?)
    }

    async fn remove_document_comments(&self, document: Document) -> Result<(), Error> {
        let stored = self.store.passages(&[(document.id, document.revision, 0..i32::MAX)]).await?;
        let Some(passages) = remove_passage_comments(&stored) else { return Ok(()) };
        if passages.is_empty() {
            return Ok(self.store.delete_document(&document).await?);
        }
        let stored_revision = document.revision;
        let document = Document { revision: Uuid::new_v4(), ..document };
        Ok(self.store.save_document(&document, &passages, Some(stored_revision)).await?)
    }
}

/// Returns `None` if there is no comment. The passages are joined because a comment or a code block may span several.
fn remove_passage_comments(stored: &[Passage]) -> Option<Vec<Passage>> {
    let text = stored.iter().map(|passage| passage.text.as_str()).collect::<Vec<_>>().join(PASSAGE_SEPARATOR);
    let comments = formats::find_comments(&text);
    if comments.is_empty() {
        return None;
    }
    let mut passages = Vec::new();
    let mut start = 0;
    for passage in stored {
        let end = start + passage.text.len();
        let remainder = formats::remove_spans(&text, start..end, &comments);
        if !remainder.trim().is_empty() {
            passages.push(Passage { place: passages.len() as i32, text: remainder.trim().into(), ..passage.clone() });
        }
        start = end + PASSAGE_SEPARATOR.len();
    }
    Some(passages)
}
