//! The inbox of open interrupts, and the record of decisions.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use uuid::Uuid;

use super::read::{known, unreadable};
use super::select::Select;
use super::{Store, StoreError, ThreadName, on_either};
use crate::journal::{Answer, Event, Fact, Interrupt, InterruptKind, Secrets};
use crate::value::{Name, json};

/// What one append does to one interrupt. With neither `raised` nor `decided`, it withdraws it.
#[derive(Default)]
pub(super) struct InterruptChange {
    pub id: Uuid,
    pub run: Uuid,
    pub seq: i64,
    pub raised: Option<Uuid>,
    pub kind: Option<&'static str>,
    pub roles: Option<String>,
    pub question: Option<Vec<u8>>,
    pub decided: Option<Uuid>,
    pub decided_by: Option<Name>,
    pub answer: Option<Vec<u8>>,
}

impl InterruptChange {
    pub fn all(events: &[Event]) -> Vec<Self> {
        let (mut changes, append) = (IndexMap::new(), u64::from(fastrand::u32(..)) << 32);
        for Event { seq, at, run, fact } in events {
            let (blank, here) =
                (|id| Self { id, run: *run, seq: *seq as i64, ..Self::default() }, Some(place(*at, append + seq)));
            match fact {
                Fact::Interrupted(interrupt) => {
                    let raised = Self {
                        raised: here,
                        kind: Some(interrupt.kind.as_str()),
                        roles: Some(interrupt.roles.iter().map(|role| marked(role)).collect()),
                        question: Some(json::bytes(interrupt)),
                        ..blank(interrupt.id)
                    };
                    changes.insert(interrupt.id, raised);
                }
                Fact::Resolved { id, answer, .. } => {
                    let change = changes.entry(*id).or_insert_with(|| blank(*id));
                    (change.decided, change.decided_by, change.answer) =
                        (here, Some(answer.by.clone()), Some(json::bytes(answer)));
                }
                Fact::Ended { withdrawn, .. } => changes.extend(withdrawn.iter().map(|id| (*id, blank(*id)))),
                _ => {}
            }
        }
        changes.into_values().collect()
    }
}

/// Sorts by time, and within one append by number.
fn place(at: Timestamp, rank: u64) -> Uuid {
    Uuid::from_u64_pair(at.as_microsecond().max(0) as u64, rank)
}

/// In hexadecimal, so that no role can be taken for a part of another, or for a pattern.
fn marked(role: &str) -> String {
    format!(",{},", hex::encode(role))
}

#[derive(Default)]
pub struct InboxFilter<'a> {
    pub workflow: Option<&'a str>,
    pub user_id: Option<&'a str>,
    pub thread_id: Option<&'a str>,
    pub kind: Option<InterruptKind>,
    /// Only those that name this role.
    pub role: Option<&'a str>,
    pub after: Option<Uuid>,
    pub allowed_workflows: Option<&'a [Name]>,
}

#[derive(Clone, Default)]
pub struct DecisionFilter {
    pub workflow: Option<String>,
    pub thread_id: Option<String>,
    pub by: Option<String>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub before: Option<Uuid>,
}

pub struct InterruptRow {
    /// In the list that it was read from.
    pub place: Uuid,
    /// Of the event that raised it.
    pub seq: i64,
    /// `None` for a decision whose user has been erased.
    pub thread_id: Option<String>,
    pub run: Uuid,
    pub workflow: String,
    pub user_id: Option<String>,
    pub secrets: Secrets,
    pub interrupt: Interrupt,
    pub answer: Option<(Timestamp, Answer)>,
}

#[derive(sqlx::FromRow)]
struct Stored {
    name: Option<String>,
    seq: i64,
    run: Uuid,
    workflow: String,
    user_id: Option<String>,
    format: i32,
    thread: Uuid,
    raised: Uuid,
    question: Vec<u8>,
    decided: Option<Uuid>,
    answer: Option<Vec<u8>>,
}

impl Stored {
    fn decode(self, secrets: &HashMap<Uuid, Secrets>) -> Result<InterruptRow, StoreError> {
        known(self.format)?;
        let decided_at = self.decided.and_then(|place| Timestamp::from_microsecond(place.as_u64_pair().0 as i64).ok());
        Ok(InterruptRow {
            place: self.decided.unwrap_or(self.raised),
            seq: self.seq,
            thread_id: self.name,
            run: self.run,
            workflow: self.workflow,
            user_id: self.user_id,
            secrets: secrets.get(&self.thread).cloned().unwrap_or_default(),
            interrupt: serde_json::from_slice(&self.question).map_err(unreadable)?,
            answer: decided_at.zip(self.answer.as_deref().map(serde_json::from_slice).transpose().map_err(unreadable)?),
        })
    }
}

const COLUMNS: &str =
    "(select name from threads where key = thread) as name, seq, run, workflow, user_id, format, thread,
    raised, question, decided, answer";

impl Store {
    /// Oldest first.
    pub async fn inbox(
        &self,
        tenant: &str,
        filter: &InboxFilter<'_>,
        limit: usize,
    ) -> Result<Vec<InterruptRow>, StoreError> {
        let select = Select::of_thread(COLUMNS, "interrupts where decided is null and", tenant, filter.thread_id)
            .and("workflow = ?", filter.workflow)
            .and("user_id = ?", filter.user_id)
            .and_in("workflow in (?)", filter.allowed_workflows)
            .and("kind = ?", filter.kind.map(InterruptKind::as_str))
            .and("roles <> '' and roles like '%' || ? || '%'", filter.role.map(marked).as_deref())
            .and("raised > ?", filter.after);
        self.with_secrets(select.fetch(self, "raised", limit).await?).await
    }

    /// Lists the threads of all tenants that have an open interrupt from before `cutoff`.
    pub async fn list_threads_interrupted_before(&self, cutoff: Timestamp) -> Result<Vec<ThreadName>, StoreError> {
        const QUERY: &str = "select tenant, name from threads
            where key in (select thread from interrupts where decided is null and raised < $1)";
        let rows: Vec<(String, String)> =
            on_either!(self, |reading| sqlx::query_as(QUERY).bind(place(cutoff, 0)).fetch_all(reading))?;
        Ok(rows.into_iter().map(|(tenant, id)| ThreadName { tenant: tenant.into(), id: id.into() }).collect())
    }

    /// How many interrupts are open, counting no further than `most`.
    pub async fn count_open(&self, tenant: &str, most: usize) -> Result<usize, StoreError> {
        let select = Select::new("select 1 from interrupts where decided is null and tenant = $1", tenant);
        Ok(select.fetch::<(i32,)>(self, "raised", most).await?.len())
    }

    /// Newest first.
    pub async fn decisions(
        &self,
        tenant: &str,
        filter: &DecisionFilter,
        limit: usize,
    ) -> Result<Vec<InterruptRow>, StoreError> {
        let select =
            Select::of_thread(COLUMNS, "interrupts where decided is not null and", tenant, filter.thread_id.as_deref())
                .and("workflow = ?", filter.workflow.as_deref())
                .and("decided_by = ?", filter.by.as_deref())
                .and("decided >= ?", filter.from.map(|at| place(at, 0)))
                .and("decided < ?", filter.until.map(|at| place(at, 0)).into_iter().chain(filter.before).min());
        self.with_secrets(select.fetch(self, "decided desc", limit).await?).await
    }

    /// Open or decided; `None` if it has been withdrawn.
    pub async fn interrupt(&self, tenant: &str, thread_id: &str, id: Uuid) -> Result<Option<InterruptRow>, StoreError> {
        let select = Select::of_thread(COLUMNS, "interrupts where", tenant, Some(thread_id)).and("id = ?", Some(id));
        Ok(self.with_secrets(select.fetch(self, "id", 1).await?).await?.pop())
    }

    /// Read after the rows, so that they cover all that is in them.
    async fn with_secrets(&self, rows: Vec<Stored>) -> Result<Vec<InterruptRow>, StoreError> {
        let thread_keys: Vec<_> = rows.iter().map(|row| row.thread).collect();
        let secrets = self.load_secrets(&thread_keys).await?;
        rows.into_iter().map(|row| row.decode(&secrets)).collect()
    }
}
