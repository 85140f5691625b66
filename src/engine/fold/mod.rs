//! What a journal adds up to.

mod budget;
mod call;
mod inheritance;
mod run;
mod scope;
mod status;
mod task;

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use call::{Call, Funds, Stage};
pub use inheritance::{Inheritance, Rejection};
pub use run::Run;
pub use scope::Scope;
pub use status::Status;
pub use task::Task;

use crate::journal::{Callee, Decision, Event, Fact, Receipt, Secrets, Site, Summary};
use crate::state::State;
use crate::value::{Name, is_default};
use inheritance::RejectionHistory;

/// Its serialised form is a snapshot, which leaves out the runs. So one is taken only of a thread at rest, and
/// stands for it only once its next run has been folded in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    /// The caller's `thread_id`.
    pub name: Name,
    /// The number of the last event; 0 for a thread that does not exist yet.
    pub head: u64,
    pub workflow: Option<Name>,
    pub user_id: Option<Name>,
    /// An end user picked its id.
    pub(super) is_named_by_user: bool,
    /// How many runs it has had.
    pub runs: u64,
    pub secrets: Secrets,
    /// The unfinished runs, of which only the first can make progress.
    #[serde(skip)]
    line: VecDeque<Run>,
    #[serde(skip)]
    last: Option<Run>,
    /// The final state of the last run that started, from which the next takes its kept fields.
    #[serde(with = "crate::state::as_writes")]
    kept: State,
    /// Each speaker's rolling summary of its conversation.
    pub(super) summaries: imbl::HashMap<Name, Summary>,
    #[serde(default, skip_serializing_if = "is_default")]
    rejections: RejectionHistory,
    /// By `Idempotency-Key`: the request's digest, and its run.
    pub(super) receipts: imbl::HashMap<String, (String, Uuid)>,
    pub(super) decided: imbl::HashMap<Uuid, (Decision, Name, Timestamp)>,
    /// The number of the latest `Resolved` event. A snapshot omits it, as it is compared only with later runs.
    #[serde(skip)]
    pub last_decision_seq: u64,
}

impl Thread {
    /// Goes up whenever the fold or its serialised form changes. Snapshots of other versions are passed over.
    pub const SNAPSHOT_VERSION: i32 = 2;

    pub fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn current(&self) -> Option<&Run> {
        self.line.front()
    }

    /// The current run, or else the one that ended last.
    pub fn latest(&self) -> Option<&Run> {
        self.current().or(self.last.as_ref())
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Run> {
        self.line.iter()
    }

    pub fn run(&self, id: Uuid) -> Option<&Run> {
        self.line.iter().chain(&self.last).find(|run| run.id == id)
    }

    /// The run of the request that came with this `Idempotency-Key`.
    pub fn run_of_key(&self, key: &str) -> Option<Uuid> {
        self.receipts.get(key).map(|(_, run)| *run)
    }

    /// Whether a request with this digest came with any `Idempotency-Key`.
    pub fn has_request_digest(&self, digest: &str) -> bool {
        self.receipts.values().any(|(stored, _)| stored == digest)
    }

    /// The call in flight at a site, if its outcome is still wanted.
    pub fn awaited(&self, run: Uuid, site: &Site) -> Option<&Callee> {
        self.current().filter(|current| current.id == run)?.flights.get(site)
    }

    pub fn apply(&mut self, event: &Event) {
        self.head = event.seq;
        self.secrets.extend(event.fact.secrets());
        match &event.fact {
            Fact::Queued(order) => {
                if self.workflow.is_none() {
                    (self.workflow, self.user_id) = (Some(order.opening.workflow.clone()), order.user_id.clone());
                    self.is_named_by_user = order.is_by_user;
                }
                self.runs += 1;
                self.remember(&order.receipt, event.run);
                self.line.push_back(Run::new(event, order.clone(), self.build_inheritance()));
            }
            Fact::TaskEnded { end, .. } => self.rejections.add_omissions(&end.omitted),
            Fact::Briefed { briefing, .. } => {
                self.summaries.extend(briefing.summary.clone().map(|summary| (briefing.speaker.clone(), summary)))
            }
            Fact::Retried { receipt, .. } => {
                self.remember(receipt, event.run);
                self.line.extend(self.last.take());
            }
            Fact::Resolved { id, answer, .. } => {
                self.last_decision_seq = event.seq;
                self.remember(&answer.receipt, event.run);
                self.decided.insert(*id, (answer.decision, answer.by.clone(), event.at));
            }
            _ => {}
        }
        let place = self.line.iter().position(|run| run.id == event.run).expect("only an unfinished run has events");
        self.line[place].apply(event);
        if let Fact::TaskStarted { path, .. } = &event.fact
            && !self.summaries.is_empty()
            && let Some(task) = self.line[place].tasks.get_mut(path)
        {
            task.summaries = Some(self.summaries.clone());
        }
        if matches!(event.fact, Fact::Ended { .. }) {
            self.last = self.line.remove(place);
            if let Some(ended) = self.last.as_ref().filter(|run| run.started_at.is_some()) {
                self.kept = ended.build_kept_state();
                if ended.has_rejected_request {
                    let added_ids = self.kept.list_message_ids().filter(|id| !ended.inheritance.state.has_message(id));
                    self.rejections.suspect_ids.extend(added_ids.cloned());
                }
                let inheritance = self.build_inheritance();
                self.line.iter_mut().for_each(|run| run.reopen(inheritance.clone()));
            }
        }
    }

    fn build_inheritance(&self) -> Inheritance {
        Inheritance { state: self.kept.clone(), rejections: self.rejections.clone(), is_fork: false }
    }

    fn remember(&mut self, receipt: &Option<Receipt>, run: Uuid) {
        self.receipts.extend(receipt.clone().map(|Receipt { key, digest }| (key, (digest, run))));
    }
}

#[test]
fn a_change_to_the_form_of_snapshots_comes_with_a_new_version() {
    const FIRST: &str = r#"{"name":"t","head":9,"workflow":"w","user_id":"ann","is_named_by_user":true,"runs":2,
        "secrets":[{"key":"pin","text":"1234"}],"kept":[["n","replace",1],["seen","union",[1]],["by","merge",{"a":1}]],
        "summaries":{"w/a":{"text":"so far","through":"00000000-0000-0000-0000-000000000001"}},
        "rejections":{"suspect_ids":["m1"],"omissions":{"fast":{"m1":{"alias":"fast","message_id":"m1",
            "digest":"00000000-0000-0000-0000-000000000004","part":"content"}}}},
        "receipts":{"key":["digest","00000000-0000-0000-0000-000000000002"]},
        "decided":{"00000000-0000-0000-0000-000000000003":["approve","dana","2027-01-04T00:00:00Z"]}}"#;
    let again = serde_json::to_value(serde_json::from_str::<Thread>(FIRST).unwrap()).unwrap();
    assert_eq!((Thread::SNAPSHOT_VERSION, again), (2, FIRST.parse().unwrap()));
}
