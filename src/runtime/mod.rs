//! Runs the engine against the store and the world.
//!
//! Each thread that has something going on has one task, its [`keeper`]. Every request about the
//! thread goes to that task, which decides, commits, and only then answers, publishes and calls.

mod admission;
mod budgets;
mod catalog;
mod erasure;
mod feed;
mod follower;
mod hooks;
mod keeper;
mod lease;
mod loaded;
mod log;
mod peers;
mod perform;
mod recent;
mod registry;
mod reload;
mod replay;
mod restore;
mod scope;
mod sensitive;
mod snapshots;
mod supervisor;
mod upkeep;
mod world;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use admission::Load;
pub use catalog::Catalog;
pub use feed::{Token, Until};
pub use follower::{Follower, Update};
pub use hooks::{Commit, Hooks, Observer, Outbox};
pub use loaded::{Effort, Loaded};
pub use recent::{Recent, recent};
pub use reload::{RejectedReload, ReloadStatus};
pub use scope::UserScope;
pub use supervisor::{FailureLog, Supervisor, TaskFailure};

use crate::actions::Actions;
use crate::engine::{Command, Refusal, Report};
use crate::project::Project;
use crate::retrieval::Library;
use crate::store::{Deletion, Store, StoreError, ThreadName};
use admission::Admission;
use keeper::{Message, Request, Standing};
use lease::Lease;
use peers::Peers;
use registry::Registry;

/// How long a request may wait for its thread's keeper to receive it, or for a database that is failing.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How much longer a request waits for a turn that is slow while the database is healthy.
const SLOW_TURN_TIMEOUT: Duration = Duration::from_secs(45);
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

const VISITS_AT_ONCE: usize = Store::QUERIES_AT_ONCE - 2;

pub struct Runtime {
    pub store: Arc<Store>,
    pub catalog: Catalog,
    pub supervisor: Supervisor,
    pub reload_status: parking_lot::Mutex<ReloadStatus>,
    hooks: Hooks,
    actions: Actions,
    admission: Admission,
    lease: Lease,
    peers: Peers,
    pub restored_at: Option<Timestamp>,
    registry: Registry,
    erasures: tokio::sync::watch::Sender<()>,
    reserving: budgets::TenantLines,
    visits: Semaphore,
    keepers: TaskTracker,
    pub draining: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the thread has no run with this id")]
    UnknownRun,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the server is shutting down")]
    Draining,
    #[error("the server is not ready: {0}")]
    NotReady(&'static str),
}

/// The run that a request is about.
pub enum Subject {
    /// Whichever the command concerns.
    Command(Command),
    Run(Uuid),
    /// The current one, or else the last.
    Latest,
    /// As the other, if the thread is new or within the end user's scope. Any other is reported as unknown.
    Of(UserScope, Box<Subject>),
}

impl Subject {
    pub fn of(self, scope: Option<&UserScope>) -> Self {
        match scope {
            Some(scope) => Self::Of(scope.clone(), Box::new(self)),
            None => self,
        }
    }
}

impl Runtime {
    /// Returns once the runs that wait for a worker are in line, so that new ones go behind them.
    pub async fn start(project: Arc<Project>, store: Store, hooks: Hooks) -> anyhow::Result<Arc<Self>> {
        let store = Arc::new(store);
        let (catalog, admission) =
            (Catalog::new(project.clone(), &store).await?, Admission::new(project.settings.limits));
        let actions = Actions::new(project, store.clone()).await?;
        let (restored_at, lease) = (store.restored_at().await?, Lease::take(&store).await?);
        let (peers, unsent) = Peers::new(lease.worker);
        let draining = CancellationToken::new();
        let runtime = Arc::new(Self {
            supervisor: Supervisor::new(draining.clone()),
            reload_status: Default::default(),
            catalog,
            admission,
            actions,
            lease,
            peers,
            restored_at,
            store,
            hooks,
            registry: Registry::default(),
            erasures: Default::default(),
            reserving: Default::default(),
            visits: Semaphore::new(VISITS_AT_ONCE),
            keepers: TaskTracker::new(),
            draining,
            stopped: CancellationToken::new(),
        });
        upkeep::start(&runtime, unsent).await?;
        restore::replace_restored_interrupts(&runtime).await?;
        let retrieval_upkeep = runtime.library().clone().attend(runtime.draining.clone());
        runtime.spawn(runtime.supervisor.supervise_task("maintaining memory and knowledge", retrieval_upkeep));
        tokio::spawn(runtime.clone().drain_after_task_failure());
        Ok(runtime)
    }

    /// The run as it stands once it has paused or ended, or once `wait` is over.
    pub async fn report(
        self: &Arc<Self>,
        name: &ThreadName,
        subject: Subject,
        wait: Duration,
    ) -> Result<Report, Error> {
        let (waiter, settled) = (!wait.is_zero()).then(oneshot::channel).unzip();
        let Standing { run, mut report, is_over, secrets, .. } =
            self.ask(name, subject, waiter.map(keeper::Watch::Wait)).await?;
        if let Some(settled) = settled.filter(|_| !is_over) {
            report = match tokio::time::timeout(wait, settled).await {
                Ok(Ok(report)) => report,
                // The request itself is durable, so a failed second look must not read as its failure.
                _ => self.ask(name, Subject::Run(run), None).await.map_or(report, |now| now.report),
            };
        }
        match report {
            Some(report) => Ok(report),
            None => self
                .ended_run(name, run)
                .await
                .map(|report| Report { secrets: secrets.union(report.secrets.clone()), ..report }),
        }
    }

    pub async fn delete(self: &Arc<Self>, name: &ThreadName) -> Result<(), Error> {
        loop {
            match self.store.delete(name).await? {
                Deletion::Done => break,
                Deletion::Unknown => return Err(Refusal::UnknownThread.into()),
                Deletion::Busy => match self.report(name, Subject::Latest, Duration::ZERO).await? {
                    Report { run, status, .. } if !status.has_ended() => {
                        return Err(Refusal::Busy { run, status }.into());
                    }
                    _ => {}
                },
            }
        }
        self.registry.evict(name);
        Ok(())
    }

    async fn ask(
        self: &Arc<Self>,
        name: &ThreadName,
        subject: Subject,
        watch: Option<keeper::Watch>,
    ) -> Result<Standing, Error> {
        let (reply, mut answer) = oneshot::channel();
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        self.send(name, Message::Request(Request { subject, watch, deadline, reply }));
        let mut response = tokio::time::timeout_at(deadline, &mut answer).await;
        if response.is_err() {
            // A turn can be slow for its computation alone, and the request may be in that turn.
            Box::pin(self.check_commits()).await?;
            response = tokio::time::timeout(SLOW_TURN_TIMEOUT, answer).await;
        }
        match response {
            Ok(Ok(standing)) => standing,
            Ok(Err(_)) if Instant::now() < deadline => {
                Err(StoreError::Unreadable("the thread's task failed".into()).into())
            }
            _ => Err(self.diagnose_timeout().await.into()),
        }
    }

    async fn check_commits(&self) -> Result<(), StoreError> {
        let result = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, self.store.check_commits()).await;
        result.unwrap_or_else(|_| Err(StoreError::timed_out()))
    }

    /// Attributes a timeout inside this process to the database only if commits are failing.
    async fn diagnose_timeout(&self) -> StoreError {
        Box::pin(self.check_commits()).await.err().unwrap_or(StoreError::Overloaded)
    }

    /// A turn to read a journal for a caller. Runs read without one, so that callers who keep asking about a
    /// backlog cannot keep it from being worked off.
    async fn visit(&self) -> Result<SemaphorePermit<'_>, StoreError> {
        let turn = tokio::time::timeout(Duration::from_secs(3), self.visits.acquire()).await;
        match turn {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(self.diagnose_timeout().await),
        }
    }

    /// Starts a task that ends soon after `draining`, and that a shutdown waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.keepers.spawn(task);
    }

    /// Starts a task that is dropped once the shutdown is over.
    fn attend(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Starts a task that must run until the drain, and is dropped once the shutdown is over.
    pub fn spawn_supervised(&self, task_name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.attend(self.supervisor.supervise_task(task_name, task));
    }

    /// Hands the runs to other replicas, also where a host program keeps the process alive.
    async fn drain_after_task_failure(self: Arc<Self>) {
        if self.stopped.run_until_cancelled(self.supervisor.wait_for_failure()).await.is_some() {
            self.drain(self.project().settings.server.drain.0).await;
        }
    }

    pub fn load(&self) -> Load {
        self.admission.load()
    }

    pub fn has_lease(&self) -> bool {
        !self.lease.deadline().has_passed()
    }

    pub fn project(&self) -> &Project {
        &self.catalog.project
    }

    pub fn library(&self) -> &Arc<Library> {
        &self.actions.library
    }

    /// The process's one HTTP client.
    pub fn client(&self) -> &crate::transport::Client {
        &self.actions.client
    }

    /// Whether requests would be served now.
    pub async fn check_ready(&self) -> Result<(), Error> {
        if self.supervisor.get_failure().is_some() {
            return Err(Error::NotReady("a background task has stopped"));
        }
        if self.draining.is_cancelled() {
            return Err(Error::Draining);
        }
        let read = async {
            let result = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, self.store.presence(self.lease.worker)).await;
            result.unwrap_or_else(|_| Err(StoreError::timed_out()))
        };
        match tokio::try_join!(read, self.check_commits()) {
            Ok(_) if self.has_lease() => Ok(()),
            Ok(_) => Err(Error::NotReady("its lease has expired")),
            Err(error) if error.is_transient() => Err(error.into()),
            Err(error) => {
                tracing::error!(%error, "the readiness check failed");
                Err(Error::NotReady("the database rejects its statements"))
            }
        }
    }

    /// Starts no more calls, waits for those in flight, and leaves the runs to the next worker.
    pub async fn drain(&self, longest: Duration) {
        self.draining.cancel();
        self.keepers.close();
        if tokio::time::timeout(longest, self.keepers.wait()).await.is_err() {
            tracing::warn!(
                threads = self.keepers.len(),
                "stopping with calls in flight; the next worker will treat them as lost"
            );
        }
        self.stopped.cancel();
        self.lease.end(&self.store).await;
    }
}
