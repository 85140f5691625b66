//! Everything that a caller can do, and the one place where their rights are asked for. Each surface,
//! such as the HTTP API or the console, is a thin translation onto this.

mod deliveries;
mod directory;
mod erasure;
mod error;
mod history;
mod inbox;
mod knowledge;
mod mask;
mod memories;
mod outputs;
mod past;
mod progress;
mod reload;
mod request;
mod scene;
mod schedules;
mod sheet;
mod spending;
mod subscription;
mod thread;
mod tokens;
mod transcript;
mod turn;
mod verdict;
pub mod view;
mod workflows;

use std::sync::Arc;

pub use deliveries::webhook_body;
pub use directory::{EntryOrder, Listing, Search};
pub use error::Error;
pub use mask::Mask;
pub use past::Mark;
pub use progress::{Beat, Progress, Wait};
pub use request::{Change, Choice, ForkRequest, ResumeRequest, RunRequest};
pub use scene::Scene;
pub use spending::Cursor;
pub use subscription::Subscription;
pub use thread::ThreadHandle;
pub use tokens::TokenRequest;
pub use transcript::{ClientTranscript, MESSAGE_EDITED, MessageId};
pub use turn::{Move, Turn};
pub use verdict::{Edit, Verdict, Verdicts, form_fields};

use crate::access::{Caller, Gate};
use crate::runtime::Runtime;
use crate::store::{StoreError, ThreadFilter, ThreadName};
use crate::value::Json;
use view::Page;

#[derive(Clone)]
pub struct Service {
    runtime: Arc<Runtime>,
    pub gate: Arc<Gate>,
    trails: Arc<past::Trails>,
}

impl Service {
    pub async fn new(runtime: Arc<Runtime>) -> Result<Self, StoreError> {
        let trails = Arc::<past::Trails>::default();
        tokio::spawn(trails.clone().clear_on_erasure(runtime.watch_erasures()));
        Ok(Self { gate: Arc::new(Gate::new(runtime.clone()).await?), runtime, trails })
    }

    pub fn thread<'a>(&'a self, caller: &'a Caller, id: &str) -> Result<ThreadHandle<'a>, Error> {
        request::check_id("thread_id", id)?;
        Ok(ThreadHandle {
            runtime: &self.runtime,
            caller,
            gate: &self.gate,
            trails: &self.trails,
            trace: None,
            name: ThreadName { tenant: caller.tenant.clone(), id: id.into() },
        })
    }

    /// Newest first; or by name, if they are looked for by its start.
    pub async fn threads(&self, caller: &Caller, filter: ThreadFilter<'_>, limit: usize) -> Result<Page<Json>, Error> {
        request::check_ids([
            ("workflow", filter.workflow),
            ("user_id", filter.user_id),
            ("prefix", filter.prefix),
            ("after", filter.after_name),
        ])?;
        let filter = ThreadFilter {
            user_id: caller.act_for(filter.user_id)?,
            allowed_workflows: caller.get_allowed_workflows(),
            ..filter
        };
        let rows = self.runtime.store.threads(&caller.tenant, &filter, limit + 1).await?;
        Ok(Page::of(
            &rows,
            limit,
            |row| if filter.prefix.is_some() { row.name.clone() } else { row.key.to_string() },
            view::thread,
        ))
    }

    pub async fn check_ready(&self) -> Result<(), Error> {
        Ok(self.runtime.check_ready().await?)
    }
}
