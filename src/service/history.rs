//! A thread's past: its runs, its prompts, its checkpoints, and forks from them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use minijinja::tests::is_sameas;
use serde_json::json;
use uuid::Uuid;

use super::mask::Mask;
use super::request::{ForkRequest, check_id};
use super::view::{CheckpointDocument, Page, StatusDocument};
use super::{Error, ThreadHandle};
use crate::access::Right;
use crate::engine::{self, Command, IfBusy, Status};
use crate::journal::{Fact, Order, Origin, Receipt};
use crate::runtime::Subject;
use crate::state::{Message, State};
use crate::store::ThreadName;
use crate::value::{Json, Name, aside};
use crate::workflow::Plan;

impl ThreadHandle<'_> {
    /// In the order in which they were asked for, without their states.
    pub async fn runs(&self, status: Option<Status>, after: u64, limit: usize) -> Result<Page<StatusDocument>, Error> {
        let outputs = self.thread_outputs().await?;
        let reports = self.run_reports(status, after, limit).await?;
        let mask = Mask { caller: Some(self.caller), secrets: &self.secrets(None).await?, outputs: outputs.as_ref() };
        let document = |(_, report): &(u64, engine::Report)| {
            StatusDocument::new(self.name.id.clone(), report.clone(), &mask).without_state()
        };
        Ok(Page::of(&reports, limit, |(place, _)| *place, document))
    }

    /// Unmasked and without their states, each with the number of its first event. Those past the first `limit` only
    /// show that there are more.
    pub(super) async fn run_reports(
        &self,
        status: Option<Status>,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, engine::Report)>, Error> {
        let note = |reports: &mut BTreeMap<_, _>, thread: &engine::Thread, run: Uuid| {
            let Some(report) = thread.report(run).filter(|report| report.first_seq > after) else { return };
            if status.is_none_or(|status| report.status == status) {
                reports.insert(report.first_seq, engine::Report { state: Default::default(), ..report });
            } else {
                reports.remove(&report.first_seq);
            }
        };
        let mut reports = BTreeMap::new();
        let thread = self.runtime.replay(&self.name, after, |thread, event| {
            if !matches!(event.fact, Fact::Queued(_) | Fact::Ended { .. }) {
                return ControlFlow::Continue(());
            }
            note(&mut reports, thread, event.run);
            // The runs before the current one have ended, and it is too late to retry them.
            let is_certain = reports.len() > limit
                && thread.current().is_some_and(|current| reports.range(..current.first_seq).nth(limit).is_some());
            if is_certain { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let thread = thread.await?;
        thread.unfinished().for_each(|run| note(&mut reports, &thread, run.id));
        Ok(reports.into_iter().collect())
    }

    /// `fits` may narrow each state, and ends the page before one that it turns down, unless that is the first.
    pub async fn checkpoints(
        &self,
        run: Option<Uuid>,
        after: u64,
        mut limit: usize,
        mut fits: impl FnMut(&mut State) -> bool,
    ) -> Result<Page<CheckpointDocument>, Error> {
        self.require(Right::Inspect).await?;
        let mut checkpoints = Vec::new();
        let gather = |thread: &engine::Thread, event: &crate::journal::Event| {
            if event.seq > after
                && run.is_none_or(|run| run == event.run)
                && let Some(mut checkpoint) = thread.checkpoint(event)
            {
                if checkpoints.len() < limit && !fits(&mut checkpoint.state) {
                    limit = checkpoints.len().max(1);
                }
                checkpoints.push(checkpoint);
            }
            if checkpoints.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.runtime.replay(&self.name, after, gather).await?;
        let mask = Mask { caller: Some(self.caller), secrets: &self.secrets(run).await?, outputs: None };
        aside(|| mask_in_turn(checkpoints.iter_mut().take(limit).map(|checkpoint| &mut checkpoint.state), &mask));
        Ok(Page::of(&checkpoints, limit, |checkpoint| checkpoint.seq, CheckpointDocument::of_masked))
    }

    /// The definition that a run is pinned to, by the version in its status.
    pub async fn plan(&self, version: &Name) -> Result<Arc<Plan>, Error> {
        self.require(Right::Inspect).await?;
        Ok(self.runtime.catalog.fetch(version, &self.runtime.store).await?)
    }

    /// What was asked of the model whose `model.started` has this number.
    pub async fn prompt(&self, seq: u64) -> Result<Json, Error> {
        self.require(Right::Inspect).await?;
        let (mut before, mut started) = (None, None);
        let look = |thread: &engine::Thread, event: &crate::journal::Event| {
            if event.seq + 1 == seq {
                before = Some(thread.clone());
            } else if event.seq == seq {
                started = thread.run(event.run).map(|run| (event.clone(), run.order.version.clone()));
            }
            if event.seq < seq { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.runtime.replay(&self.name, seq.saturating_sub(1), look).await?;
        let unknown = || {
            Error::unknown("prompt_not_found", "this is not the `seq` of one of the thread's `model.started` events")
        };
        let (before, (started, version)) = before.zip(started).ok_or_else(unknown)?;
        let request =
            engine::prompt(before, &started, self.plan(&version).await?, &self.name.tenant).ok_or_else(unknown)?;
        let messages: Vec<_> =
            request.messages.into_iter().map(|message| Message { native: None, ..message }).collect();
        let tools: Vec<_> = request.tools.iter().map(|(name, _)| name).collect();
        let mask = Mask { caller: Some(self.caller), secrets: &self.secrets(None).await?, outputs: None };
        Ok(mask.document(json!({ "seq": seq, "node": request.node, "messages": messages, "tools": tools })))
    }

    /// The new thread, and the command that starts it from a checkpoint of this one.
    pub(super) async fn fork(
        &self,
        request: ForkRequest,
        receipt: Option<Receipt>,
    ) -> Result<(ThreadName, Subject), Error> {
        check_id("thread_id", &request.thread_id)?;
        let mut found = None;
        let source = self.runtime.replay(&self.name, request.checkpoint, |thread, event| {
            if event.seq != request.checkpoint {
                return ControlFlow::Continue(());
            }
            found = thread.checkpoint(event);
            ControlFlow::Break(())
        });
        let user_id = source.await?.user_id;
        let checkpoint = found.ok_or_else(|| {
            Error::invalid(
                "unknown_checkpoint",
                "checkpoint",
                "this is not the `seq` of one of the thread's checkpoints",
            )
        })?;
        let (run, earlier) = (Uuid::now_v7(), checkpoint.order.clone());
        let plan = self.runtime.catalog.fetch(&earlier.version, &self.runtime.store).await?;
        let replacements = request.replace.unwrap_or_default();
        let opening = engine::reopen(&plan, &checkpoint, request.state.unwrap_or_default(), &replacements, run);
        let opening = opening.map_err(|bad| {
            let parameter = if replacements.contains_key(&bad.field) { "replace" } else { "state" };
            Error::invalid("invalid_input", format!("{parameter}.{}", bad.field), bad.message)
        })?;
        let earlier_edits = earlier.origin.iter().flat_map(|origin| &origin.edits);
        let edits = earlier_edits.chain(&opening.input).cloned().collect();
        let order = Order {
            trace: self.trace.clone(),
            version: earlier.version.clone(),
            opening,
            by: self.caller.name.clone(),
            is_by_user: false,
            is_reply: false,
            user_id,
            metadata: earlier.metadata.clone(),
            max_cost_usd: earlier.max_cost_usd,
            receipt,
            origin: Some(Origin {
                thread_id: self.name.id.clone(),
                checkpoint: checkpoint.seq,
                edits,
                secrets: self.secrets(None).await?,
            }),
        };
        let name = ThreadName { tenant: self.name.tenant.clone(), id: request.thread_id };
        Ok((name, Subject::Command(Command::Start { run, order: order.into(), if_busy: IfBusy::Reject })))
    }
}

/// Masking copies a value, so a field that has not changed since the state before shares that one's copy.
fn mask_in_turn<'a>(states: impl Iterator<Item = &'a mut State>, mask: &Mask) {
    let (mut before, mut masked_before) = (State::default(), State::default());
    for state in states {
        let mut changed = state.clone();
        changed
            .retain(|field| !before.get(field).zip(state.get(field)).is_some_and(|(old, new)| is_sameas(&old, &new)));
        let changed = mask.state(changed);
        before = std::mem::take(state);
        for field in before.fields() {
            state.carry_over(field, &masked_before);
            state.carry_over(field, &changed);
        }
        masked_before = state.clone();
    }
}
