//! Turns text into vectors, at a provider or in this process.

#[cfg(feature = "local-embeddings")]
mod hub;
#[cfg(feature = "local-embeddings")]
mod local;
mod remote;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::budget::BudgetError;
use super::terms::Side;
use super::{Asker, Error, Library};
use crate::journal::Charge;
use crate::project::Project;
use crate::settings::Embeddings;
use crate::store::Vector;
use crate::transport;
use crate::value::{Name, excerpt, short_digest};

/// Models read no further, or refuse more.
const MOST_CHARS: usize = 8000;
/// Any model takes this much, so a text that is still refused is not too long.
const LEAST_CHARS: usize = 200;

/// The model would not take what it was given, and has billed nothing.
#[derive(Debug, thiserror::Error)]
#[error("the embedding model refused the text with {0}")]
pub struct Refused(hyper::StatusCode);

/// An error status with a `Retry-After` header.
#[derive(Debug, thiserror::Error)]
#[error("the embedding model answered {status} with a `Retry-After` of {} s", delay.as_secs())]
struct Throttled {
    status: hyper::StatusCode,
    delay: Duration,
}

pub struct Embedder {
    /// In hexadecimal. Vectors are compared only if this is the same.
    pub id: String,
    settings: Embeddings,
    source: Source,
    /// The input count of a request. It is halved when the server rejects a request, as no server reports its limit.
    batch_size: AtomicUsize,
    /// No request is sent before this time.
    retry_at: Mutex<Instant>,
}

enum Source {
    /// By its alias among the project's models.
    Remote(Arc<Project>, Name, transport::Client),
    #[cfg(feature = "local-embeddings")]
    Local(Arc<local::Model>),
}

impl Embedder {
    pub async fn open(project: &Arc<Project>, client: transport::Client) -> anyhow::Result<Option<Self>> {
        let Some(settings) = &project.settings.embeddings else { return Ok(None) };
        let (identity, source) = match (&settings.model, &settings.local) {
            (Some(alias), _) => {
                let model = &project.settings.models[alias];
                (
                    format!("{} {} {}", model.base_url(), model.name(), model.options),
                    Source::Remote(project.clone(), alias.clone(), client),
                )
            }
            #[cfg(feature = "local-embeddings")]
            (_, Some(name)) => {
                use anyhow::Context;
                let model = async { local::Model::load(hub::folder(name, &project.files).await?).await };
                let model = model.await.with_context(|| format!("cannot load the embedding model `{name}`"))?;
                (model.digest.clone(), Source::Local(Arc::new(model)))
            }
            _ => unreachable!("checked with the settings"),
        };
        let id = short_digest(format!("{identity} {}", settings.passage_prefix), 10);
        Ok(Some(Self {
            id,
            settings: settings.clone(),
            source,
            batch_size: AtomicUsize::new(usize::MAX),
            retry_at: Mutex::new(Instant::now()),
        }))
    }

    fn build_inputs(&self, query: Option<&str>, texts: &[String]) -> Vec<String> {
        let Embeddings { query_prefix, passage_prefix, .. } = &self.settings;
        let query = query.map(|query| format!("{query_prefix}{}", excerpt(query, MOST_CHARS / 4)));
        query
            .into_iter()
            .chain(texts.iter().map(|text| format!("{passage_prefix}{}", excerpt(text, MOST_CHARS))))
            .collect()
    }

    /// Embeds as many leading `texts` as the model accepts, in one paid call. For `Side::Query`, the first is the query.
    async fn embed(
        &self,
        side: Side,
        mut texts: Vec<String>,
        charge: &mut Option<Charge>,
    ) -> anyhow::Result<Vec<Vector>> {
        let query_count = usize::from(side == Side::Query);
        let vectors = loop {
            texts.truncate(self.batch().max(query_count + 1));
            let result = match &self.source {
                Source::Remote(project, alias, client) => {
                    remote::embed(client, &project.settings.models[alias], side, &texts, charge).await
                }
                #[cfg(feature = "local-embeddings")]
                Source::Local(model) => model.embed(side, texts.clone()).await,
            };
            let error = match result {
                Ok(vectors) => break vectors,
                Err(error) => error,
            };
            if let Some(Throttled { delay, .. }) = error.downcast_ref() {
                *self.retry_at.lock() = Instant::now() + *delay;
            }
            if !error.is::<Refused>() {
                return Err(error);
            }
            // A rejection does not say whether there were too many inputs, or which one was invalid.
            let count = texts.len();
            if count > query_count + 1 {
                texts.truncate(query_count + (count - query_count) / 2);
                self.batch_size.fetch_min(texts.len(), Ordering::Relaxed);
                continue;
            }
            // A single text is the cause, so the earlier rejections do not indicate a limit on the count.
            self.batch_size.store(usize::MAX, Ordering::Relaxed);
            let char_count = texts[count - 1].chars().count();
            if char_count > LEAST_CHARS {
                texts[count - 1] = excerpt(&texts[count - 1], char_count / 2);
            } else if count > 1 {
                texts.truncate(1);
            } else {
                return Err(error);
            }
        };
        ensure!(vectors.len() == texts.len(), "the model gave {} vectors for {} texts", vectors.len(), texts.len());
        ensure!(
            vectors.iter().all(|vector| vector.len() == vectors[0].len()),
            "the model gave vectors of different sizes"
        );
        vectors.into_iter().map(unit).collect()
    }

    pub fn batch(&self) -> usize {
        self.batch_size.load(Ordering::Relaxed).min(self.settings.batch.get().min(2048) as usize)
    }

    /// The remainder of the server's last `Retry-After`.
    pub fn get_retry_delay(&self) -> Duration {
        self.retry_at.lock().saturating_duration_since(Instant::now())
    }
}

fn unit(vector: Vec<f32>) -> anyhow::Result<Vector> {
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt();
    ensure!(length.is_normal(), "the model gave a vector with no direction");
    Ok(Vector(vector.into_iter().map(|part| part / length).collect()))
}

impl Library {
    /// Embeds `query`, if given, and as many leading `texts` as the model and the budgets accept. The call is the
    /// asker's charge.
    pub(super) async fn embed_texts(
        &self,
        embedder: &Embedder,
        asker: &mut Asker,
        query: Option<&str>,
        texts: &[String],
    ) -> anyhow::Result<Vec<Vector>> {
        let delay = embedder.get_retry_delay();
        ensure!(delay.is_zero(), "the embedding model's `Retry-After` ends in {} ms", delay.as_millis());
        let mut inputs = embedder.build_inputs(query, texts);
        self.fit_to_budgets(asker, &mut inputs).await?;
        let side = if query.is_some() { Side::Query } else { Side::Text };
        embedder.embed(side, inputs, &mut asker.charge).await
    }

    /// Returns the vectors of `query` and of the leading `texts`. Returns `None` if there is no model, the call fails
    /// or a budget is exhausted; the search then uses keywords only.
    pub(super) async fn embed_query(
        &self,
        asker: &mut Asker,
        query: &str,
        texts: Vec<String>,
    ) -> Result<Option<(Vector, Vec<Vector>)>, Error> {
        let Some(embedder) = self.embedder.as_ref().filter(|_| !query.trim().is_empty()) else { return Ok(None) };
        match self.embed_texts(embedder, asker, Some(query), &texts).await {
            Ok(mut vectors) => Ok(Some((vectors.remove(0), vectors))),
            // This is permanent, so a fallback would hide that the configured model is never used.
            Err(error) if matches!(error.downcast_ref(), Some(BudgetError::Unpriced(_))) => {
                Err(Error::invalid("unpriced_model", "query", error.to_string()))
            }
            Err(error) => {
                tracing::warn!("a query could not be embedded, and is searched by keywords: {error:#}");
                Ok(None)
            }
        }
    }
}
