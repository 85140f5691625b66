//! One thread, as one caller may use it. An end user's every way to it passes `Subject::of`.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::mask::Mask;
use super::outputs::Outputs;
use super::view::{self, CostsPage, Page, StatusDocument};
use super::{Change, Error, RunRequest, Subscription, request};
use crate::access::{Caller, Gate, Right};
use crate::engine::{self, Command, Refusal, Source};
use crate::journal::{Order, Receipt, Secrets, Trace};
use crate::project::find_plan;
use crate::runtime::{self, Runtime, Subject, Until};
use crate::store::ThreadName;
use crate::value::{Json, Name};

pub struct ThreadHandle<'a> {
    pub(super) runtime: &'a Arc<Runtime>,
    pub(super) caller: &'a Caller,
    pub(super) name: ThreadName,
    pub(super) gate: &'a Arc<Gate>,
    pub(super) trails: &'a Arc<super::past::Trails>,
    pub(super) trace: Option<Trace>,
}

impl ThreadHandle<'_> {
    /// A run that is started through it joins this trace.
    pub fn within(self, trace: Option<Trace>) -> Self {
        Self { trace, ..self }
    }

    /// Answers once the change is durable, and its run has paused or ended or `wait` is over.
    pub async fn change(&self, change: Change, key: Option<&str>, wait: Duration) -> Result<StatusDocument, Error> {
        let (name, subject) = self.command(change, key).await?;
        self.report(&name, subject, wait).await
    }

    /// Follows the change's run until it pauses or ends.
    pub async fn change_and_follow(&self, change: Change, key: Option<&str>) -> Result<Subscription, Error> {
        let (name, subject) = self.command(change, key).await?;
        self.subscribe(&name, subject, Until::RunSettles, None).await
    }

    pub async fn status(&self, run: Option<Uuid>, wait: Duration) -> Result<StatusDocument, Error> {
        self.report(&self.name, run.map_or(Subject::Latest, Subject::Run), wait).await
    }

    /// Follows one run until it ends, or all until none is unfinished.
    pub async fn follow(&self, run: Option<Uuid>, after: u64) -> Result<Subscription, Error> {
        let (subject, until) =
            run.map_or((Subject::Latest, Until::ThreadRests), |run| (Subject::Run(run), Until::RunEnds));
        self.subscribe(&self.name, subject, until, Some(after)).await
    }

    pub(super) async fn subscribe(
        &self,
        name: &ThreadName,
        subject: Subject,
        until: Until,
        after: Option<u64>,
    ) -> Result<Subscription, Error> {
        let _counted = self.gate.open_stream(self.caller)?;
        let follower = self
            .runtime
            .follow(name, subject.of(self.caller.get_scope()), until, after)
            .await
            .map_err(|error| self.discreetly(error))?;
        Ok(Subscription { _counted, follower, caller: self.caller.clone(), outputs: self.thread_outputs().await? })
    }

    pub async fn events(&self, run: Option<Uuid>, mut after: u64, limit: usize) -> Result<Page<Json>, Error> {
        let (mut events, outputs, mut last) = (Vec::new(), self.thread_outputs().await?, u64::MAX);
        if run.is_some() {
            let status = self.status(run, Duration::ZERO).await?;
            (after, last) = (after.max(status.first_seq - 1), status.seq);
        }
        loop {
            let page = self.runtime.store.read(&self.name, after).await?.ok_or(Refusal::UnknownThread)?;
            after = page.events.last().map_or(after, |last| last.seq);
            let of_run = page.events.into_iter().filter(|event| run.is_none_or(|run| event.run == run));
            events.extend(of_run.filter(|event| outputs.as_ref().is_none_or(|outputs| outputs.has_event(event))));
            if events.len() > limit || !page.has_more || after >= last {
                let mask =
                    Mask { caller: Some(self.caller), secrets: &self.secrets(None).await?, outputs: outputs.as_ref() };
                return Ok(Page::of(&events, limit, |event| event.seq, |event| mask.event(event)));
            }
        }
    }

    pub async fn costs(&self, run: Option<Uuid>, after: u64, limit: usize) -> Result<CostsPage, Error> {
        self.require(Right::Inspect).await?;
        self.status(run, Duration::ZERO).await?;
        let records = self.runtime.store.costs(&self.name, run, after, limit + 1).await?;
        let total = self.runtime.store.total_cost(&self.name, run).await?;
        Ok(CostsPage { page: Page::of(&records, limit, |record| record.seq as u64, view::cost_record), total })
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.require(Right::Delete).await?;
        self.trails.forget(&self.name);
        match self.runtime.delete(&self.name).await {
            Err(runtime::Error::Refused(Refusal::UnknownThread)) => self.delete_unused().await,
            deleted => Ok(deleted?),
        }
    }

    /// What must be masked in all that has been read so far. Also refuses an unknown run.
    pub(super) async fn secrets(&self, run: Option<Uuid>) -> Result<Secrets, Error> {
        if run.is_some() {
            self.status(run, Duration::ZERO).await?;
        }
        Ok(self.runtime.report(&self.name, Subject::Latest.of(self.caller.get_scope()), Duration::ZERO).await?.secrets)
    }

    /// For an end user, what they may see of a run on this version.
    pub(super) async fn outputs(&self, version: &Name) -> Result<Option<Outputs>, Error> {
        if self.caller.user().is_none() {
            return Ok(None);
        }
        let pinned = Box::pin(self.runtime.catalog.fetch(version, &self.runtime.store)).await?;
        let served = self.runtime.catalog.current().get(&pinned.root().name).cloned();
        Ok(Some(Outputs([pinned].into_iter().chain(served).collect())))
    }

    /// The same for the whole thread, which must be theirs.
    pub(super) async fn thread_outputs(&self) -> Result<Option<Outputs>, Error> {
        let Some(scope) = self.caller.get_scope() else { return Ok(None) };
        let latest = Box::pin(self.runtime.report(&self.name, Subject::Latest.of(Some(scope)), Duration::ZERO)).await?;
        self.outputs(&latest.order.version).await
    }

    /// Another's thread is missing before anything about it is forbidden.
    pub(super) async fn require(&self, right: Right) -> Result<(), Error> {
        self.thread_outputs().await?;
        Ok(self.caller.require(right)?)
    }

    async fn report(&self, name: &ThreadName, subject: Subject, wait: Duration) -> Result<StatusDocument, Error> {
        let report = self
            .runtime
            .report(name, subject.of(self.caller.get_scope()), wait)
            .await
            .map_err(|error| self.discreetly(error))?;
        let (secrets, outputs) = (report.secrets.clone(), self.outputs(&report.order.version).await?);
        let mask = Mask { caller: Some(self.caller), secrets: &secrets, outputs: outputs.as_ref() };
        Ok(StatusDocument::new(name.id.clone(), report, &mask))
    }

    /// Refusals name operators and their roles, which an end user is not shown.
    pub(super) fn discreetly(&self, error: runtime::Error) -> Error {
        match error {
            _ if self.caller.user().is_none() => error.into(),
            runtime::Error::Refused(Refusal::NotAllowed(_)) => Refusal::NotAllowed(String::new()).into(),
            runtime::Error::Refused(Refusal::AlreadyDecided { by, decision, at }) if by != self.caller.name => {
                Refusal::AlreadyDecided { by: "someone else".into(), decision, at }.into()
            }
            other => other.into(),
        }
    }

    /// The thread that a change goes to, and what it is told.
    async fn command(&self, change: Change, key: Option<&str>) -> Result<(ThreadName, Subject), Error> {
        let (by, receipt) = (self.caller.name.clone(), key.map(|key| request::receipt(key, &change)).transpose()?);
        let source = if matches!(change, Change::Chat(_)) { Source::Chat } else { Source::Caller };
        let command = match change {
            Change::Fork(request) => {
                self.require(Right::Fork).await?;
                // The workflow may have become internal since the thread ran.
                let source_order = Box::pin(self.latest_report()).await?.order;
                self.caller.require_start(&source_order.opening.workflow, &self.runtime.catalog.current())?;
                return Box::pin(self.fork(request, receipt)).await;
            }
            Change::Run(request) | Change::Chat(request) => {
                let (run, if_busy) = (Uuid::now_v7(), request.if_busy.unwrap_or_default());
                let order = self.order(run, request, source, receipt)?;
                self.reserve_thread_id(&order.opening.workflow).await?;
                Command::Start { run, order, if_busy }
            }
            Change::Resume(request) => {
                super::turn::decide(self.caller, vec![self.answer(request, receipt).await?], None)
            }
            Change::Retry => self.caller.require(Right::Steer).map(|()| Command::Retry { by, receipt })?,
            Change::Cancel(run) => self.caller.require(Right::Steer).map(|()| Command::Cancel { run, by })?,
        };
        Ok((self.name.clone(), Subject::Command(command)))
    }

    pub(super) fn order(
        &self,
        run: Uuid,
        request: RunRequest,
        source: Source,
        receipt: Option<Receipt>,
    ) -> Result<Arc<Order>, Error> {
        self.caller.require(Right::Run)?;
        request::check_ids([("user_id", request.user_id.as_deref())])?;
        let user_id = self.caller.act_for(request.user_id.as_deref())?.map(Into::into);
        let plans = self.runtime.catalog.current();
        self.caller.require_start(&request.workflow, &plans)?;
        let source = if self.caller.user().is_some() { Source::EndUser } else { source };
        let plan = find_plan(&plans, &request.workflow)
            .map_err(|message| Error::invalid("unknown_workflow", "workflow", message))?;
        let opening = engine::open(plan.root(), request.input.unwrap_or_default(), run, source)
            .map_err(|bad| Error::invalid("invalid_input", format!("input.{}", bad.field), bad.message))?;
        let order = Order {
            version: plan.version.clone(),
            opening,
            by: self.caller.name.clone(),
            is_by_user: self.caller.user().is_some(),
            user_id,
            metadata: request.metadata.unwrap_or_default(),
            max_cost_usd: request.max_cost_usd.into_iter().chain(plan.root().limits.max_cost_usd).min(),
            receipt,
            origin: None,
            is_reply: false,
            trace: self.trace.clone(),
        };
        Ok(Arc::new(order))
    }
}
