//! The library's public face: one more thin translation onto the service.

#![warn(missing_docs)]

mod error;
mod run;
mod tool;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use error::Error;
pub use run::{Decision, Failure, Interrupt, Progress, Run, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use tool::{Call, ToolError};

use crate::access::Caller;
use crate::api::extract::Body;
use crate::project::{Files, Function, Project};
use crate::server::Parts;
use crate::service::Change;
use crate::value::{Json, Name, json};
use crate::yaml::Environment;

/// A project that is running in this process. Clones share it.
///
/// It is a replica like any other: it takes up unfinished runs, fires schedules and delivers webhooks. Its methods act
/// as an admin. Dropping one of their futures stops no run. Call [`Heddle::shutdown`] before the program ends.
#[derive(Clone)]
pub struct Heddle {
    parts: Arc<Parts>,
    caller: Caller,
}

/// What a [`Heddle`] is started from.
#[must_use]
pub struct Builder {
    folder: PathBuf,
    environment: Environment,
    functions: HashMap<Name, Function>,
}

impl Builder {
    /// Gives the function for a tool that `heddle.yaml` declares with `rust: {}`. Its risk, its parameters and whether it
    /// may be repeated are declared there too, so that the function is called only once the call is approved and on disk.
    pub fn tool<Args, Output, Work>(
        mut self,
        name: &str,
        function: impl Fn(Call<Args>) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Args: DeserializeOwned + Send + 'static,
        Output: Serialize,
        Work: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        self.functions.insert(name.into(), tool::erase(function));
        self
    }

    /// Gives `${NAME}` in `heddle.yaml` a value, in place of the process's own variable.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.environment.variables.insert(name.into(), value.into());
        self
    }

    /// Reads the project, migrates the database, and starts work on the current Tokio runtime.
    ///
    /// # Errors
    ///
    /// With the code `cannot_start`, if the project has faults or the database cannot be used. The URL is `postgres://…`
    /// or `sqlite://PATH`.
    pub async fn start(self, database_url: &str) -> Result<Heddle, Error> {
        crate::retrieval::read_with_installed_command();
        let project = Project::load(Files::in_folder(&self.folder), &self.environment).map_err(Error::cannot_start)?;
        if !project.warnings.is_empty() {
            tracing::warn!("{}", project.warnings);
        }
        let parts = Parts::start(Project { functions: self.functions, ..project }, database_url)
            .await
            .map_err(Error::cannot_start)?;
        Ok(Heddle { parts: Arc::new(parts), caller: Caller::local() })
    }
}

impl Heddle {
    /// Names the project's folder, which holds `heddle.yaml`.
    pub fn builder(folder: impl Into<PathBuf>) -> Builder {
        let environment = Environment { is_embedded: true, ..Environment::of_process() };
        Builder { folder: folder.into(), environment, functions: HashMap::new() }
    }

    /// The same project, with runs and decisions recorded under this name, among the threads of this tenant.
    #[must_use]
    pub fn acting_as(&self, name: &str, tenant: Option<&str>) -> Self {
        Self { parts: self.parts.clone(), caller: Caller::trusted(name.into(), tenant.unwrap_or_default().into()) }
    }

    /// Starts a run, and waits until it pauses or ends.
    ///
    /// # Errors
    ///
    /// If the run is refused, as on a busy thread or for its input. A run that fails is no error: see [`Status::error`].
    /// After `store_unavailable` or `shutting_down` the run may have been stored all the same, so repeat only a request
    /// that has a [`Run::idempotency_key`].
    pub async fn run(&self, thread_id: &str, run: Run) -> Result<Status, Error> {
        self.change(thread_id, Change::Run(request(run.request)?), run.idempotency_key.as_deref()).await
    }

    /// Answers an interrupt, and waits until the run pauses again or ends. A repeat never decides twice. With the same
    /// `idempotency_key` it gives the run's status, and with none the error `already_decided`.
    ///
    /// # Errors
    ///
    /// If the interrupt is not open, as when another has decided it, or if the decision does not fit it.
    pub async fn decide(
        &self,
        thread_id: &str,
        interrupt_id: &str,
        decision: Decision,
        idempotency_key: Option<&str>,
    ) -> Result<Status, Error> {
        self.change(thread_id, Change::Resume(request(decision.into_request(interrupt_id))?), idempotency_key).await
    }

    /// Cancels the thread's current run, if it has one.
    ///
    /// # Errors
    ///
    /// If there is no such thread.
    pub async fn cancel(&self, thread_id: &str) -> Result<Status, Error> {
        self.change(thread_id, Change::Cancel(None), None).await
    }

    /// The thread's current run, or else its last, as it stands.
    ///
    /// # Errors
    ///
    /// If there is no such thread.
    pub async fn status(&self, thread_id: &str) -> Result<Status, Error> {
        Ok(Status::of(&self.parts.service.thread(&self.caller, thread_id)?.status(None, Duration::ZERO).await?))
    }

    /// The HTTP API, the adapters and `/metrics`, to give to [`axum::Router::nest`]. The console is not among them.
    ///
    /// # Errors
    ///
    /// With the code `no_auth`, unless `heddle.yaml` has `auth`: Heddle cannot know who can reach your listener.
    pub fn router(&self) -> Result<axum::Router, Error> {
        if self.parts.service.gate.is_open() {
            return Err(Error::new(
                "no_auth",
                "anyone who reaches the router would be an admin; add `auth` to heddle.yaml",
            ));
        }
        Ok(self.parts.router(axum::Router::new()))
    }

    /// Waits up to `server.drain` for the calls in flight, and leaves the runs to another replica or the next start.
    pub async fn shutdown(&self) {
        self.parts.drain().await;
    }

    /// Returns only if a background task has died, with the code `task_failed`. Heddle then drains by itself and takes
    /// no more runs, so the program should call [`Heddle::shutdown`] and exit.
    pub async fn wait_for_failure(&self) -> Error {
        Error::new("task_failed", self.parts.runtime.supervisor.wait_for_failure().await.to_string())
    }

    async fn change(&self, thread_id: &str, change: Change, key: Option<&str>) -> Result<Status, Error> {
        const WAIT: Duration = Duration::from_secs(60);
        let thread = self.parts.service.thread(&self.caller, thread_id)?;
        let mut document = thread.change(change, key, WAIT).await?;
        while !document.status.is_settled() {
            if self.parts.runtime.draining.is_cancelled() {
                return Err(crate::service::Error::from(crate::runtime::Error::Draining).into());
            }
            document = thread.status(Some(document.run_id), WAIT).await?;
        }
        Ok(Status::of(&document))
    }
}

/// Held to the same depth as a body that comes over HTTP, or it could be stored and never read again.
fn request<T: DeserializeOwned>(value: Json) -> Result<T, Error> {
    json::check_depth(&value).map_err(|cause| Error::new("invalid_request", format!("the request is {cause}")))?;
    Ok(Body::of(value)?.0)
}
