//! Hybrid search of a collection: the best passages by words and by vectors, ranked together.

use std::collections::HashMap;
use std::time::Instant;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::filter::Filter;
use super::shelf::{Entry, Shelf};
use super::versions::demote_older_versions;
use crate::retrieval::ranking::{Limit, Mode, cosine, shown};
use crate::retrieval::{Asker, Error, Library};
use crate::store::{StoreError, Vector};
use crate::value::{Json, JsonMap, aside, excerpt};

/// The minimum number of nearest neighbours that a search considers.
const CANDIDATES: usize = 30;
/// Up to this many passages, comparing all is as quick as pgvector's index, and exact.
const FEW: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct SearchRequest {
    query: String,
    #[serde(default)]
    limit: Limit,
    /// By `source`, `version` or a key of the metadata: a value, or a list of those that pass.
    #[serde(default)]
    filter: JsonMap,
    #[serde(default)]
    min_score: f32,
    #[serde(default)]
    mode: Mode,
}

/// A passage, by its document and its number on the shelf, with a score.
pub type Scored<'a> = (&'a Entry, usize, f32);

impl Library {
    pub async fn search(
        &self,
        asker: &mut Asker,
        collection: &str,
        request: SearchRequest,
    ) -> Result<Vec<Json>, Error> {
        let (began, SearchRequest { query, limit, filter, min_score, mode }) = (Instant::now(), request);
        let (settings, query) = (&self.project.settings.knowledge, excerpt(&query, 4000));
        let filter = Filter::new(filter, settings.collections.get(collection).and_then(|own| own.version.as_deref()))?;
        let vector = if mode == Mode::Keywords { None } else { self.embed_query(asker, &query, Vec::new()).await? };
        let shelf = self.shelf(&asker.tenant, collection).await?;
        let nothing = Shelf::default();
        let shelf = shelf.as_deref().unwrap_or(&nothing);

        let allowed: Vec<_> = shelf.entries.values().filter(|entry| filter.admits(entry)).collect();

        let (by_words, count) =
            (shelf.keywords.scores(if mode == Mode::Vectors { "" } else { &query }), CANDIDATES.max(limit.0 * 2));
        let near = match &vector {
            Some((vector, _)) => match self.nearest(shelf, &allowed, vector, count).await {
                Ok(near) if !near.is_empty() || !allowed.iter().any(|entry| self.is_embedded(&entry.document)) => near,
                Err(error @ Error::Store(StoreError::Unavailable(_) | StoreError::Rejected(_))) => return Err(error),
                _ => {
                    tracing::warn!(
                        collection,
                        "the model's vectors no longer fit the stored ones; if it is another model, give it another name"
                    );
                    Vec::new()
                }
            },
            None => Vec::new(),
        };
        // A passage that is not among the nearest is no nearer than the last of them.
        let (similarities, at_most): (HashMap<_, _>, _) =
            (near.iter().map(|(_, number, cosine)| (*number, *cosine)).collect(), near.last().map(|last| last.2));
        let keyword_matches = allowed
            .iter()
            .flat_map(|entry| entry.numbers.clone().map(move |number| (*entry, number)))
            .filter(|(_, number)| by_words[*number] > 0.0 && !similarities.contains_key(number));
        let candidates = keyword_matches.chain(near.iter().map(|(entry, number, _)| (*entry, *number)));
        let scored = candidates.filter_map(|(entry, number)| {
            let similarity =
                similarities.get(&number).copied().or(at_most.filter(|_| self.is_embedded(&entry.document)));
            Some((entry, number, self.relevance(by_words[number], similarity, mode)?))
        });
        let mut matches: Vec<_> = scored.collect();
        demote_older_versions(&mut matches, &allowed, settings.older_version_weight);
        matches.retain(|(.., score)| *score >= min_score);
        let found = best(matches, limit.0);

        let place = |entry: &Entry, number: usize| (number - entry.numbers.start) as i32;
        let wanted: Vec<_> = found
            .iter()
            .map(|&(entry, number, _)| {
                (entry.document.id, entry.document.revision, place(entry, number)..place(entry, number) + 1)
            })
            .collect();
        let passages = self.store.passages(&wanted).await?;
        let view = |&(entry, number, score): &Scored| {
            let Entry { document, metadata, .. } = entry;
            let passage = passages
                .iter()
                .find(|passage| (passage.document, passage.place) == (document.id, place(entry, number)))?;
            Some(json!({
                "text": passage.text, "title": document.title, "source": document.source, "score": shown(score), "heading": passage.heading,
                "version": Some(&document.version).filter(|version| !version.is_empty()), "metadata": metadata, "document_id": document.id,
                "similarity": similarities.get(&number).copied().map(shown),
            }))
        };
        let items: Vec<_> = found.iter().filter_map(view).collect();
        self.note_search(asker, "knowledge", began, &items, |tally| {
            passages.iter().for_each(|passage| {
                *tally.passages.entry((passage.document, passage.place, asker.tenant.clone())).or_default() += 1
            });
        });
        Ok(items)
    }

    async fn nearest<'a>(
        &self,
        shelf: &'a Shelf,
        allowed: &[&'a Entry],
        query: &Vector,
        count: usize,
    ) -> Result<Vec<Scored<'a>>, Error> {
        let embedded: Vec<_> = allowed.iter().filter(|entry| self.is_embedded(&entry.document)).collect();
        let size: usize = embedded.iter().map(|entry| entry.numbers.len()).sum();
        let Some(embedder) = self.embedder.as_ref().filter(|_| self.has_pgvector && size > 0) else {
            let all = embedded.iter().flat_map(|entry| {
                entry
                    .numbers
                    .clone()
                    .filter_map(|number| Some((**entry, number, cosine(query, shelf.vectors[number].as_ref()?)?)))
            });
            return Ok(if size > FEW { aside(|| best(all.collect(), count)) } else { best(all.collect(), count) });
        };
        let ids: Vec<_> = embedded.iter().map(|entry| entry.document.id).collect();
        let mut rows = self.store.nearest(&embedder.id, &ids, query, count, size <= FEW).await?;
        // The index gives up when too few of the neighbours pass the filter.
        if rows.len() < count && size > FEW {
            rows = self.store.nearest(&embedder.id, &ids, query, count, true).await?;
        }
        let scored = rows.into_iter().map(|(id, place, cosine)| {
            (&shelf.entries[&id], shelf.entries[&id].numbers.start + place as usize, cosine)
        });
        Ok(best(scored.filter(|(entry, number, _)| entry.numbers.contains(number)).collect(), count))
    }
}

/// In order. Ties go by source, so that the order does not depend on how the shelf was filled.
fn best(mut all: Vec<Scored<'_>>, count: usize) -> Vec<Scored<'_>> {
    let order = |a: &Scored, b: &Scored| {
        b.2.total_cmp(&a.2).then_with(|| {
            (&a.0.document.source, a.0.document.id, a.1).cmp(&(&b.0.document.source, b.0.document.id, b.1))
        })
    };
    if all.len() > count {
        all.select_nth_unstable_by(count, order);
        all.truncate(count);
    }
    all.sort_by(order);
    all
}
