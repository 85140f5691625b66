//! What waits for a decision, and what has been decided.

use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use uuid::Uuid;

use super::mask::Mask;
use super::outputs::Outputs;
use super::request::check_ids;
use super::view::{self, Page};
use super::{Error, Service, sheet};
use crate::access::{Caller, Right};
use crate::store::{DecisionFilter, InboxFilter, InterruptRow};
use crate::value::Json;
use crate::value::json::joined;

const COLUMNS: &[&str] = &[
    "decided_at",
    "by",
    "decision",
    "comment",
    "thread_id",
    "workflow",
    "user_id",
    "run_id",
    "id",
    "kind",
    "node",
    "title",
    "details",
    "tool",
    "risk",
    "args",
    "edited_args",
    "value",
    "max_cost_usd",
    "at",
];

impl Service {
    /// Oldest first.
    pub async fn inbox(&self, caller: &Caller, filter: InboxFilter<'_>, limit: usize) -> Result<Page<Json>, Error> {
        let InboxFilter { workflow, user_id, thread_id, role, .. } = filter;
        check_ids([("workflow", workflow), ("user_id", user_id), ("thread_id", thread_id), ("role", role)])?;
        let filter = InboxFilter {
            user_id: caller.act_for(user_id)?,
            allowed_workflows: caller.get_allowed_workflows(),
            ..filter
        };
        let rows = self.runtime.store.inbox(&caller.tenant, &filter, limit + 1).await?;
        Ok(Page::of(&rows, limit, |row| row.place, |row| item(caller, row)))
    }

    /// Counts no further than `most`.
    pub async fn count_open(&self, caller: &Caller, most: usize) -> Result<usize, Error> {
        caller.require(Right::Inspect)?;
        Ok(self.runtime.store.count_open(&caller.tenant, most).await?)
    }

    /// As the inbox or the record of decisions has it. `None` if its run ended first.
    pub async fn interrupt(&self, caller: &Caller, thread_id: &str, id: Uuid) -> Result<Option<Json>, Error> {
        caller.require(Right::Oversee)?;
        check_ids([("thread_id", Some(thread_id))])?;
        Ok(self.runtime.store.interrupt(&caller.tenant, thread_id, id).await?.map(|row| item(caller, &row)))
    }

    /// Newest first.
    pub async fn decisions(&self, caller: &Caller, filter: DecisionFilter, limit: usize) -> Result<Page<Json>, Error> {
        caller.require(Right::Oversee)?;
        check_ids([
            ("workflow", filter.workflow.as_deref()),
            ("thread_id", filter.thread_id.as_deref()),
            ("by", filter.by.as_deref()),
        ])?;
        let rows = self.runtime.store.decisions(&caller.tenant, &filter, limit + 1).await?;
        Ok(Page::of(&rows, limit, |row| row.place, |row| item(caller, row)))
    }

    /// All of them, a page at a time, so that a long record is never in memory.
    pub async fn decisions_csv(
        &self,
        caller: &Caller,
        filter: DecisionFilter,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Error>> + use<>, Error> {
        self.decisions(caller, filter.clone(), 1).await?;
        let pages = stream::try_unfold(Some((self.clone(), caller.clone(), filter)), async |rest| {
            let Some((service, caller, filter)) = rest else { return Ok(None) };
            let page = service.decisions(&caller, filter.clone(), 1000).await?;
            let rest = page.next.map(|next| (service, caller, DecisionFilter { before: next.parse().ok(), ..filter }));
            Ok(Some((sheet::rows(COLUMNS, &page.items), rest)))
        });
        Ok(stream::iter([Ok(sheet::header(COLUMNS))]).chain(pages))
    }
}

fn item(caller: &Caller, row: &InterruptRow) -> Json {
    // An interrupt holds no field of the state, so no plan is needed to show it to an end user.
    let outputs = caller.user().map(|_| Outputs(Vec::new()));
    // Once a call is decided, nobody needs to see its secrets.
    let decider = row.answer.is_none().then_some(caller);
    let mask = Mask { caller: decider, secrets: &row.secrets, outputs: outputs.as_ref() };
    let place = json!({ "thread_id": row.thread_id, "workflow": row.workflow, "run_id": row.run, "user_id": row.user_id, "seq": row.seq });
    let end = match &row.answer {
        None => json!({ "may_decide": caller.may_decide(&row.interrupt) }),
        Some((at, answer)) => {
            let mut answer = mask.document(view::answer(answer));
            answer["edited_args"] = answer.as_object_mut().and_then(|answer| answer.shift_remove("args")).into();
            joined(answer, json!({ "decided_at": at, "is_erased": row.thread_id.is_none() }))
        }
    };
    joined(joined(mask.interrupt(&row.interrupt), place), end)
}
