//! Embeds documents in the background, a batch of passages at a time. Replicas share the queue.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::searchable;
use crate::retrieval::budget::BudgetError;
use crate::retrieval::embedder::{Embedder, Refused};
use crate::retrieval::{Asker, Library};
use crate::store::{Document, Passage, StoreError};
use crate::value::Period;

const AT_ONCE: usize = 4;
const POLL_EVERY: Duration = Duration::from_secs(2);
/// How long a batch stays claimed, should this process die with it.
const CLAIM: Period = Period::seconds(120);
const AFTER_REFUSAL: Period = Period::seconds(900);
const BUDGET_RETRY_DELAY: Period = Period::seconds(300);
/// How long a shutdown waits for a batch.
const LAST_CHANCE: Duration = Duration::from_secs(2);
/// How long after its last replica has gone a model stops being the one that embeds.
const LEAD: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Drawn only on a terminal.
pub fn progress_bar(what: &'static str, documents: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} documents, {eta} left").expect("a valid template");
    ProgressBar::new(documents).with_style(style).with_message(what)
}

impl Library {
    pub(in crate::retrieval) async fn keep_embedding(&self, stop: &CancellationToken) {
        let Some(embedder) = &self.embedder else { return };
        let (has_index, mut pause) = (AtomicBool::new(!self.has_pgvector), POLL_EVERY);
        while !stop.is_cancelled() {
            stop.run_until_cancelled(self.make_index(embedder, &has_index)).await;
            let (waiting, has_failed) = (self.store.count_unembedded().await.unwrap_or(0), AtomicBool::new(false));
            if waiting > 0 {
                let bar = progress_bar("embedding", waiting);
                let worker = async || {
                    // After a failure batches start small, so that a document that caused it is parted from the others.
                    let mut most_documents = if pause > POLL_EVERY { 1 } else { embedder.batch() };
                    while !has_failed.load(Ordering::Relaxed)
                        && stop.run_until_cancelled(tokio::time::sleep(embedder.get_retry_delay())).await.is_some()
                    {
                        match self.embed_batch(embedder, most_documents, pause, stop).await {
                            Ok(Some(finished)) => {
                                bar.inc(finished);
                                most_documents = embedder.batch().min(most_documents * 2);
                            }
                            Ok(None) => break,
                            Err(error) => {
                                bar.suspend(|| tracing::warn!("documents could not be embedded, and are found by keywords until they are: {error:#}"));
                                // A rejected document or one tenant's budget must not delay the others.
                                let is_isolated = error.is::<Refused>() || error.is::<BudgetError>();
                                has_failed.fetch_or(!is_isolated, Ordering::Relaxed);
                            }
                        }
                        stop.run_until_cancelled(self.make_index(embedder, &has_index)).await;
                    }
                };
                futures_util::future::join_all([(); AT_ONCE].map(|()| worker())).await;
                bar.finish_and_clear();
            }
            pause = if has_failed.into_inner() { (pause * 2).min(LONGEST_PAUSE) } else { POLL_EVERY };
            stop.run_until_cancelled(tokio::time::timeout(pause, self.has_unembedded.notified())).await;
        }
    }

    /// Unless it is there, or another worker is at it. Early, while there are few vectors to build it from.
    async fn make_index(&self, embedder: &Embedder, has_index: &AtomicBool) {
        if !has_index.swap(true, Ordering::Relaxed) {
            let made = self.store.index_vectors(&embedder.id).await;
            has_index.store(
                made.inspect_err(|error| tracing::warn!(%error, "the vectors' index could not be made yet"))
                    .unwrap_or(false),
                Ordering::Relaxed,
            );
        }
    }

    /// Passages for one call, with their documents. These all have one owner, who pays for it.
    async fn claim_batch(
        &self,
        embedder: &Embedder,
        most_documents: usize,
    ) -> Result<Vec<(Document, Vec<Passage>)>, StoreError> {
        let (mut batch, mut room) = (Vec::<(Document, _)>::new(), embedder.batch());
        let until = CLAIM.after(Timestamp::now());
        while room > 0 && batch.len() < most_documents {
            let owner = batch.first().map(|(first, _)| first.owner.as_str());
            let Some((document, passages)) = self.store.claim_unembedded(&embedder.id, owner, until, room).await?
            else {
                break;
            };
            room -= passages.len();
            batch.push((document, passages));
        }
        Ok(batch)
    }

    /// Returns how many documents that finished, or `None` if none is due. The others go to the back of the queue.
    async fn embed_batch(
        &self,
        embedder: &Embedder,
        most_documents: usize,
        pause: Duration,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<u64>> {
        let batch = self.claim_batch(embedder, most_documents).await?;
        let Some((first, _)) = batch.iter().find(|(_, passages)| !passages.is_empty()).or(batch.first()) else {
            return Ok(None);
        };
        let mut payer = Asker::new(first.owner.strip_prefix("tenant:").unwrap_or_default().into(), None, None);
        let texts: Vec<_> = batch
            .iter()
            .flat_map(|(document, passages)| passages.iter().map(|passage| searchable(document, passage)))
            .collect();
        let answer = tokio::select! {
            biased;
            () = std::future::ready(()), if texts.is_empty() => Ok(Vec::new()),
            vectors = self.embed_texts(embedder, &mut payer, None, &texts) => vectors,
            () = async { stop.cancelled().await; tokio::time::sleep(LAST_CHANCE).await } => Err(anyhow::anyhow!("the server is stopping")),
        };
        self.pay(&mut payer, "indexing").await;
        let (vectors, error) = answer.map_or_else(|error| (Vec::new(), Some(error)), |vectors| (vectors, None));
        let (mut vectors, mut finished) = (vectors.into_iter(), 0);
        for (document, passages) in &batch {
            let rows: Vec<_> = passages.iter().map(|passage| passage.place).zip(&mut vectors).collect();
            let is_done = rows.last().map_or(passages.is_empty(), |(last, _)| last + 1 >= document.passages);
            let again_at = match &error {
                _ if is_done => None,
                Some(error) if error.is::<BudgetError>() => Some(BUDGET_RETRY_DELAY.after(Timestamp::now())),
                Some(error) if !error.is::<Refused>() => {
                    Some(Period(pause.max(embedder.get_retry_delay())).after(Timestamp::now()))
                }
                // A refusal stands only once the first text has been sent alone.
                Some(_) if document.id == first.id => Some(AFTER_REFUSAL.after(Timestamp::now())),
                _ => Some(Timestamp::now()),
            };
            self.store.save_vectors(document, &embedder.id, &rows, again_at).await?;
            finished += u64::from(is_done);
        }
        error.map_or(Ok(Some(finished)), |error| Err(error.context(first.source.clone())))
    }

    /// Keeps this process's model the one that embeds, unless a later one is still running.
    pub(in crate::retrieval) async fn keep_the_lead(&self) {
        while let Some(embedder) = &self.embedder {
            tokio::time::sleep(LEAD / 6).await;
            let _ = self.store.adopt_embedder(&embedder.id, LEAD).await;
        }
    }

    /// Waits until every document is embedded, or none has been for a while.
    pub async fn embedded(&self) {
        let (mut least, mut idle) = (u64::MAX, 0);
        while self.embedder.is_some()
            && idle < 300
            && let Ok(waiting @ 1..) = self.store.count_unembedded().await
        {
            (least, idle) = (waiting.min(least), if waiting < least { 0 } else { idle + 1 });
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
