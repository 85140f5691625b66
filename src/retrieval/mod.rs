//! What agents remember and look up: users' long-term [`memory`], and [`knowledge`] collections. Both are
//! searched by keywords and, if a model is set, by vectors.

mod budget;
mod embedder;
mod keywords;
mod knowledge;
mod memory;
mod ranking;
mod terms;
mod upkeep;
mod usage;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use knowledge::{SearchRequest, Upload, check_folder, read_here, read_with_installed_command};
pub use memory::{Note, RecallRequest};

use crate::journal::{CallError, Charge, Embedder, Fate, Retrieval};
use crate::project::Project;
use crate::store::{Store, StoreError, Tally};
use crate::transport;
use crate::value::{Invalid, Json, Name, Period, Usd};

pub struct Library {
    project: Arc<Project>,
    store: Arc<Store>,
    embedder: Option<embedder::Embedder>,
    /// Without it, passages' vectors are held and compared in this process.
    has_pgvector: bool,
    shelves: knowledge::Shelves,
    /// Why files in `knowledge/` were not indexed at the last attempt.
    pub indexing_errors: Mutex<Vec<String>>,
    has_unembedded: tokio::sync::Notify,
    tally: Mutex<Tally>,
    /// The tenants whose figures have changed since they were last looked at.
    searchers: Mutex<HashSet<Name>>,
}

/// Who one request is for, and what it has cost. That outlives a failure or a time-out.
pub struct Asker {
    pub tenant: Name,
    pub user_id: Option<Name>,
    /// The caller's name; none for a run.
    by: Option<Name>,
    /// Someone who only looks, as in the console, is left out of the figures, and keeps no memory alive.
    pub is_counted: bool,
    /// What the run's budget allows the embedding call to cost.
    pub max_cost_usd: Option<Usd>,
    prepayment: Option<budget::Prepayment>,
    pub charge: Option<Charge>,
}

impl Asker {
    pub fn new(tenant: Name, user_id: Option<Name>, by: Option<Name>) -> Self {
        Self { tenant, user_id, by, is_counted: true, max_cost_usd: None, prepayment: None, charge: None }
    }

    fn is_end_user(&self) -> bool {
        is_end_user(self.by.as_ref())
    }

    fn user(&self) -> Result<&Name, Error> {
        self.user_id.as_ref().ok_or_else(|| {
            Error::invalid("no_user", "user_id", "memories belong to a user, and this run has no `user_id`")
        })
    }
}

/// The settings reject a key whose name has this prefix.
fn is_end_user(caller_name: Option<&Name>) -> bool {
    caller_name.is_some_and(|name| name.starts_with("user:"))
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(Invalid),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    fn invalid(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid(Invalid { code, field: field.into(), message: message.into() })
    }
}

impl Library {
    /// Returns once the project's files can be found by their words. They are embedded in the background.
    pub async fn open(
        project: Arc<Project>,
        store: Arc<Store>,
        client: transport::Client,
    ) -> anyhow::Result<Arc<Self>> {
        let embedder = embedder::Embedder::open(&project, client).await?;
        if let Some(embedder) = &embedder {
            store.adopt_embedder(&embedder.id, std::time::Duration::ZERO).await?;
        }
        let has_pgvector = embedder.is_some() && store.has_pgvector().await?;
        if embedder.is_some() && store.is_shared() && !has_pgvector {
            tracing::info!("the database has no pgvector 0.8, so each replica holds the knowledge's vectors in memory");
        }
        let library = Self {
            project,
            store,
            embedder,
            has_pgvector,
            shelves: Default::default(),
            indexing_errors: Default::default(),
            has_unembedded: Default::default(),
            tally: Default::default(),
            searchers: Default::default(),
        };
        library.remove_stored_comments().await?;
        library.index_folder(&library.project.files).await?;
        Ok(Arc::new(library))
    }

    /// The model whose calls go in the ledger.
    pub fn biller(&self) -> Option<Embedder> {
        let alias = self.project.settings.embeddings.as_ref()?.model.clone()?;
        Some(Embedder { model: self.project.settings.models[&alias].name(), alias })
    }

    /// For a node or a tool. The run's journal takes the charge.
    pub async fn perform(
        &self,
        asker: &mut Asker,
        kind: &Retrieval,
        args: Json,
        limit: Period,
    ) -> Result<Json, CallError> {
        let work = async {
            match kind {
                Retrieval::Search(collection) => self.search(asker, collection, read(args)?).await.map(Json::Array),
                Retrieval::Remember => self.remember(asker, vec![read(args)?]).await.map(|mut stored| stored.remove(0)),
                Retrieval::Recall => self.recall(asker, read(args)?).await.map(Json::Array),
                Retrieval::Associate => {
                    self.recall(asker, RecallRequest { is_lenient: true, ..read(args)? }).await.map(Json::Array)
                }
            }
        };
        let result = tokio::time::timeout(limit.0, work).await;
        self.settle_prepayment(asker).await;
        result.map_err(|_| transport::timed_out("the search", limit))?.map_err(|error| match error {
            Error::Invalid(Invalid { code, message, .. }) => CallError::new(Fate::Refused, code, message),
            Error::Store(cause) => {
                tracing::error!(%cause, "memory or knowledge could not be used");
                if cause.is_transient() {
                    CallError::new(Fate::NotTaken, "store_unavailable", "the database failed")
                } else {
                    CallError::new(Fate::Refused, "store_error", "the database rejected the statement")
                }
            }
        })
    }

    /// Enters what was spent outside any run.
    pub async fn pay(&self, asker: &mut Asker, purpose: &str) {
        self.settle_prepayment(asker).await;
        if let Some((charge, model)) = asker.charge.take().zip(self.biller())
            && let Err(error) =
                self.store.charge(&asker.tenant, asker.user_id.as_deref(), purpose, &model, charge).await
        {
            tracing::error!(%error, tenant = &*asker.tenant, usd = ?charge.usd, "the cost of an embedding could not be recorded");
        }
    }
}

/// A template yields null for what it leaves out, and a number for a text that looks like one.
fn read<T: DeserializeOwned>(mut args: Json) -> Result<T, Error> {
    if let Some(args) = args.as_object_mut() {
        args.retain(|name, value| !value.is_null() || name == "query");
        for (_, value) in
            args.iter_mut().filter(|(name, _)| matches!(name.as_str(), "query" | "text" | "key" | "action"))
        {
            *value = crate::template::as_text(value.take()).into();
        }
    }
    serde_path_to_error::deserialize(args)
        .map_err(|error| Error::invalid("invalid_arguments", error.path().to_string(), error.to_string()))
}
