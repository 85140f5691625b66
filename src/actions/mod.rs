//! Performs effects: calls models and tools, and uses memory and knowledge. Each call is made once, and
//! reports what became of it. Whether to try again is the engine's decision.

mod model;
mod script;
mod secrets;
mod tool;

use std::sync::Arc;

pub use model::Slot;
#[cfg(any(fuzzing, test))]
pub use model::fuzzing::read_stream;
pub use script::Scripts;
use secrets::Secrets;
use tool::Labels;

use crate::engine::Work;
use crate::journal::{Charge, Outcome, Trace};
use crate::project::Project;
use crate::retrieval::{Asker, Library};
use crate::store::Store;
use crate::transport;
use crate::value::Period;

/// What the runtime gives each call.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub trace: Option<&'a Trace>,
    /// The thread's sensitive values, to mask in what a call logs.
    pub sensitive_values: &'a crate::journal::Secrets,
    /// For a call that has had to wait. Without the lease, another worker may have put it to an operator.
    pub has_lease: &'a (dyn Fn() -> bool + Sync),
}

pub struct Actions {
    pub slots: model::Slots,
    project: Arc<Project>,
    pub client: transport::Client,
    secrets: Secrets,
    pub library: Arc<Library>,
    scripts: script::Scripts,
    sessions: tool::Sessions,
    pub cache: tool::Cache,
}

impl Actions {
    pub async fn new(project: Arc<Project>, store: Arc<Store>) -> anyhow::Result<Self> {
        tool::check_functions(&project)?;
        let client = transport::Client::new()?;
        Ok(Self {
            slots: model::Slots::new(&project.settings),
            secrets: Secrets::of(&project),
            library: Library::open(project.clone(), store, client.clone()).await?,
            client,
            scripts: script::Scripts::default(),
            sessions: tool::Sessions::new(&project.settings),
            cache: tool::Cache::default(),
            project,
        })
    }

    /// `on_token` gets a model's text as it arrives.
    pub async fn perform(
        &self,
        mut asker: Asker,
        work: Work,
        timeout: Option<Period>,
        dispatch: Dispatch<'_>,
        on_token: &mut (dyn FnMut(&str) + Send),
    ) -> (Outcome, Option<Charge>) {
        let value = |json| Outcome::Value(Arc::new(json));
        // The rarer futures are boxed, so that every call does not pay for the largest.
        let (result, charge) = match work {
            Work::Model(request, _) => Box::pin(self.call_model(request, timeout, dispatch.trace, on_token)).await,
            Work::Tool { call, idempotency_key, run } => (
                self.call_tool(&mut asker, &call, Labels { idempotency_key, dispatch }, run, timeout).await,
                asker.charge,
            ),
            Work::Script { script, variables } => (
                Box::pin(self.scripts.run(script, variables, timeout.unwrap_or(Period::seconds(5)))).await.map(value),
                None,
            ),
            Work::Retrieve(kind, args) => {
                let limit = timeout.unwrap_or(Period::seconds(120));
                (
                    Box::pin(self.library.perform(&mut asker, &kind, (*args).clone(), limit)).await.map(value),
                    asker.charge,
                )
            }
            Work::Slot(_) | Work::Reserve(_) => unreachable!("the runtime waits for these itself"),
        };
        (result.unwrap_or_else(Outcome::from), charge)
    }
}

/// The stricter of the limits that someone wrote, or else the default.
fn shorter(own: Option<Period>, of_node: Option<Period>, default: Period) -> Period {
    own.into_iter().chain(of_node).min().unwrap_or(default)
}
