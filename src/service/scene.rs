//! A run at one moment, for clients that are shown whole states in place of events.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::mask::Mask;
use super::outputs::Outputs;
use super::{Error, Mark, Service, ThreadHandle, verdict};
use crate::access::{Caller, Right};
use crate::engine::{Report, Status};
use crate::journal::Secrets;
use crate::runtime::Subject;
use crate::state::{Reducer, State, Write};
use crate::value::{Json, Name};

/// Masked and filtered as a status document is.
pub struct Scene {
    pub run: Uuid,
    pub workflow: Name,
    pub status: Status,
    /// By which a later turn says what it has seen.
    pub mark: Mark,
    pub step: u32,
    pub state: State,
    /// The fields of the state that hold messages.
    pub conversations: Vec<Name>,
    pub next: Vec<Name>,
    /// The interrupts that this caller answers together and in this order, and the id of the lot.
    pub questions: Option<(Uuid, Vec<Json>)>,
    /// The interrupts of which this caller is told only that they wait.
    pub closed_questions: Vec<Json>,
    pub may_edit: bool,
    pub error: Option<Json>,
    pub metadata: Option<Json>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Scene {
    pub(super) fn new(report: Report, caller: &Caller, mask: &Mask) -> Self {
        let (asked, closed): (Vec<_>, Vec<_>) =
            report.interrupts.iter().partition(|interrupt| verdict::is_put_to(caller, interrupt));
        let questions = verdict::id_of_all(asked.iter().map(|interrupt| interrupt.id))
            .map(|id| (id, asked.iter().map(|interrupt| mask.interrupt(interrupt)).collect()));
        let metadata = || mask.document(json!({ "metadata": report.order.metadata }))["metadata"].take();
        Self {
            run: report.run,
            workflow: report.order.opening.workflow.clone(),
            status: report.status,
            mark: Mark::of(&report),
            step: report.step,
            conversations: conversations(&report.order.opening.defaults).cloned().collect(),
            questions,
            closed_questions: closed.iter().map(|interrupt| mask.interrupt(interrupt)).collect(),
            may_edit: caller.has(Right::Inspect),
            error: report.error.as_deref().map(|error| mask.failure(error)),
            metadata: mask.outputs.is_none().then(metadata),
            state: mask.state(report.state),
            next: report.next,
            created_at: report.queued_at,
            updated_at: report.updated_at,
        }
    }
}

pub(super) fn conversations(writes: &[Write]) -> impl Iterator<Item = &Name> {
    writes.iter().filter(|write| write.reducer == Reducer::Messages).map(|write| &write.field)
}

/// What a mask is made of.
pub(super) struct Viewpoint {
    caller: Caller,
    secrets: Secrets,
    outputs: Option<Outputs>,
}

impl Viewpoint {
    pub fn mask(&self) -> Mask<'_> {
        Mask { caller: Some(&self.caller), secrets: &self.secrets, outputs: self.outputs.as_ref() }
    }

    pub fn scene(&self, report: Report) -> Scene {
        Scene::new(report, &self.caller, &self.mask())
    }
}

impl Service {
    /// The fields of a served workflow that hold messages.
    pub fn conversations(&self, workflow: &str) -> Vec<Name> {
        let plans = self.runtime.catalog.current();
        let fields = plans.get(workflow).into_iter().flat_map(|plan| &plan.root().state);
        fields.filter(|(_, field)| field.reducer == Reducer::Messages).map(|(name, _)| name.clone()).collect()
    }
}

impl ThreadHandle<'_> {
    /// `None` if the thread has had no run.
    pub async fn latest_scene(&self) -> Result<Option<Scene>, Error> {
        let Some(report) = self.unless_unused(self.latest_report().await).await? else { return Ok(None) };
        self.scene_of(report).await.map(Some)
    }

    pub async fn scene(&self, run: Uuid) -> Result<Scene, Error> {
        self.scene_of(self.run_report(run, Duration::ZERO).await?).await
    }

    /// Every run as it ended or stands, without its state. Newest first.
    pub async fn run_scenes(&self) -> Result<Vec<Scene>, Error> {
        let Some(_) = self.unless_unused(self.latest_report().await).await? else { return Ok(Vec::new()) };
        let reports = self.run_reports(None, 0, usize::MAX).await?;
        let view = self.viewpoint(&self.latest_report().await?).await?;
        Ok(reports.into_iter().rev().map(|(_, report)| view.scene(report)).collect())
    }

    pub(super) async fn latest_report(&self) -> Result<Report, Error> {
        Ok(self.runtime.report(&self.name, Subject::Latest.of(self.caller.get_scope()), Duration::ZERO).await?)
    }

    pub(super) async fn run_report(&self, run: Uuid, wait: Duration) -> Result<Report, Error> {
        Ok(self.runtime.report(&self.name, Subject::Run(run).of(self.caller.get_scope()), wait).await?)
    }

    pub(super) async fn scene_of(&self, report: Report) -> Result<Scene, Error> {
        Ok(self.viewpoint(&report).await?.scene(report))
    }

    pub(super) async fn viewpoint(&self, report: &Report) -> Result<Viewpoint, Error> {
        let outputs = self.outputs(&report.order.version).await?;
        Ok(Viewpoint { caller: self.caller.clone(), secrets: report.secrets.clone(), outputs })
    }
}
