//! What callers are shown. These forms are the public ones; the journal's own may change freely.

mod event;
pub mod records;
pub mod shapes;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::mask::Mask;
use crate::engine::{Checkpoint, Report, Status};
use crate::journal::{Charge, Cost, Failure, Interrupt};
use crate::state::State;
use crate::store::{CostRecord, ThreadRow};
use crate::value::json::joined;
use crate::value::{Json, JsonMap, Name};
pub(super) use event::{answer, event, token};
use shapes::Time;

/// Where a run stands.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct StatusDocument {
    pub thread_id: Name,
    pub run_id: Uuid,
    pub workflow: Name,
    /// Names the definition that the run is pinned to.
    pub version: Name,
    pub status: Status,
    /// The workflow's fields; for an end user, those marked `output`. Left out of a list of runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "JsonMap")]
    pub state: Option<State>,
    /// The nodes that are running or waiting.
    next: Vec<Name>,
    /// That of the run's latest event.
    pub seq: u64,
    #[serde(skip)]
    pub first_seq: u64,
    #[schemars(with = "Option<records::Failure>")]
    error: Option<Json>,
    /// Those that are open.
    #[schemars(with = "Vec<shapes::Interrupt>")]
    interrupts: Vec<Json>,
    /// Left out for an end user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Cost")]
    cost: Option<Cost>,
    user_id: Option<Name>,
    /// As the run was given it. Left out for an end user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "JsonMap")]
    metadata: Option<Json>,
    #[schemars(with = "Time")]
    created_at: Timestamp,
    #[schemars(with = "Time")]
    updated_at: Timestamp,
}

impl StatusDocument {
    pub(super) fn without_state(self) -> Self {
        Self { state: None, ..self }
    }

    pub(super) fn new(thread_id: Name, report: Report, mask: &Mask) -> Self {
        let is_insider = mask.outputs.is_none();
        Self {
            thread_id,
            run_id: report.run,
            workflow: report.order.opening.workflow.clone(),
            version: report.order.version.clone(),
            status: report.status,
            state: Some(mask.state(report.state)),
            next: report.next,
            seq: report.seq,
            first_seq: report.first_seq,
            error: report.error.as_deref().map(|error| mask.failure(error)),
            interrupts: report.interrupts.iter().map(|open| mask.interrupt(open)).collect(),
            cost: is_insider.then_some(report.cost),
            user_id: report.user_id,
            metadata: is_insider
                .then(|| mask.document(json!({ "metadata": report.order.metadata }))["metadata"].take()),
            created_at: report.queued_at,
            updated_at: report.updated_at,
        }
    }
}

/// A run at its start, or after one of its steps.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Checkpoint")]
pub struct CheckpointDocument {
    /// What `fork` takes as `checkpoint`.
    seq: u64,
    run_id: Uuid,
    step: u32,
    #[schemars(with = "Time")]
    at: Timestamp,
    /// The nodes from which a fork runs on.
    next: Vec<Name>,
    #[schemars(with = "JsonMap")]
    pub state: State,
}

impl CheckpointDocument {
    pub(super) fn of_masked(checkpoint: &Checkpoint) -> Self {
        let &Checkpoint { seq, run, step, at, .. } = checkpoint;
        Self {
            seq,
            run_id: run,
            step,
            at,
            next: checkpoint.next.nodes().cloned().collect(),
            state: checkpoint.state.clone(),
        }
    }
}

pub(super) fn time(micros: i64) -> Option<Timestamp> {
    Timestamp::from_microsecond(micros).ok()
}

pub(super) fn thread(row: &ThreadRow) -> Json {
    json!(records::Thread {
        thread_id: &row.name,
        workflow: &row.workflow,
        user_id: row.user_id.as_deref(),
        status: &row.status,
        created_at: time(row.created_at),
        updated_at: time(row.updated_at),
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// What to give as `after` for the next page, if there is one.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// The first `limit` of `rows`.
    pub(super) fn of<R, C: ToString>(
        rows: &[R],
        limit: usize,
        cursor: impl Fn(&R) -> C,
        view: impl Fn(&R) -> T,
    ) -> Self {
        let next = (rows.len() > limit).then(|| cursor(&rows[limit - 1]).to_string());
        Self { items: rows.iter().take(limit).map(view).collect(), next }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CostRecordPage")]
pub struct CostsPage {
    #[serde(flatten)]
    #[schemars(with = "Page<records::CostRecord>")]
    pub(super) page: Page<Json>,
    /// Over all pages.
    pub(super) total: Cost,
}

pub(super) fn cost_record(record: &CostRecord) -> Json {
    json!(records::CostRecord {
        seq: record.seq,
        run_id: record.run,
        at: time(record.at),
        node: &record.node,
        path: &record.path,
        model: &record.model,
        alias: &record.alias,
        charge: charge(record.charge()),
    })
}

fn charge(Charge { usage, usd }: Charge) -> records::Charge {
    records::Charge {
        input_tokens: usage.map(|usage| usage.input_tokens),
        cached_input_tokens: usage.map(|usage| usage.cached_input_tokens),
        cache_write_tokens: usage.map(|usage| usage.cache_write_tokens),
        output_tokens: usage.map(|usage| usage.output_tokens),
        long_cache_write_tokens: usage.map(|usage| usage.long_cache_write_tokens),
        reasoning_tokens: usage.map(|usage| usage.reasoning_tokens),
        web_searches: usage.map(|usage| usage.web_searches),
        usd,
    }
}

pub(super) fn failure(Failure { code, node, message, .. }: &Failure) -> Json {
    json!(records::Failure { code, node: node.as_deref(), message })
}

pub(super) fn interrupt(interrupt: &Interrupt) -> Json {
    let path = &interrupt.site.path;
    let mut view = json!({ "id": interrupt.id, "kind": interrupt.kind, "node": path.node(), "path": path });
    if let Some(call) = &interrupt.call {
        view = joined(view, json!({ "tool": call.tool, "args": call.args, "risk": interrupt.risk }));
    }
    let Interrupt { title, details, form, roles, at, expires_at, .. } = interrupt;
    let decisions = interrupt.kind.decisions();
    joined(
        view,
        json!({ "title": title, "details": details, "form": form, "roles": roles, "decisions": decisions, "at": at, "expires_at": expires_at }),
    )
}
