//! Threads as chat clients know them: opened before their first run, labelled with metadata, and searched by it.
//! Keys and a thread's user have metadata apart: a backend's is private, and must not be an end user's to forge.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::request::{check_id, check_ids};
use super::{Error, Scene, Service, ThreadHandle, view};
use crate::access::{Caller, Right};
use crate::engine::{Refusal, Status};
use crate::runtime;
pub use crate::store::EntryOrder;
use crate::store::{Entry, EntryFilter, Occupancy, Unused};
use crate::value::{Json, JsonMap};

const MOST_KEYS: usize = 64;
const MOST_METADATA_BYTES: usize = 64 << 10;
const READ_AT_ONCE: usize = 8;

pub struct Listing {
    pub thread_id: String,
    pub workflow: Option<String>,
    pub metadata: Json,
    pub created_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
    /// Its latest run, if it has had one.
    pub scene: Option<Scene>,
}

pub struct Search<'a> {
    /// Only these threads, in this order.
    pub ids: Option<&'a [String]>,
    pub workflow: Option<&'a str>,
    pub user_id: Option<&'a str>,
    /// A thread without a run counts as completed. Empty for any.
    pub statuses: &'a [Status],
    /// Each key must have exactly this value.
    pub metadata: &'a JsonMap,
    pub order: EntryOrder,
    pub is_descending: bool,
    pub offset: usize,
    pub limit: usize,
}

impl Service {
    pub async fn search_threads(&self, caller: &Caller, search: Search<'_>) -> Result<Vec<Listing>, Error> {
        check_ids([("workflow", search.workflow), ("user_id", search.user_id)])?;
        check_metadata(search.metadata)?;
        let statuses: Vec<_> = search.statuses.iter().map(|status| status.as_str()).collect();
        let filter = EntryFilter {
            workflow: search.workflow,
            user_id: caller.act_for(search.user_id)?,
            statuses: &statuses,
            metadata: Some(search.metadata),
            ..visible_to(caller)
        };
        let (order, rows) = ((search.order, search.is_descending), search.offset..search.offset + search.limit);
        let find = |name, rows| self.runtime.store.entries(&caller.tenant, EntryFilter { name, ..filter }, order, rows);
        let entries = match search.ids {
            None => find(None, rows).await?,
            Some(ids) => {
                ids.iter().try_for_each(|id| check_id("ids", id))?;
                let (mut entries, mut ids) = (Vec::new(), ids.iter());
                while let Some(id) = ids.next().filter(|_| entries.len() < rows.end) {
                    entries.extend(find(Some(id), 0..1).await?);
                }
                entries.split_off(rows.start.min(entries.len()))
            }
        };
        let listings = stream::iter(entries).map(async |entry| {
            match self.thread(caller, &entry.name)?.listed(entry).await {
                // It was deleted meanwhile.
                Err(error) if error.is_unknown_thread() => Ok(None),
                listing => listing.map(Some),
            }
        });
        Ok(listings.buffered(READ_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}

impl ThreadHandle<'_> {
    /// Makes a thread that has no run yet. With `may_exist`, one that is there already is left as it is.
    pub async fn open(
        &self,
        workflow: Option<&str>,
        user_id: Option<&str>,
        metadata: JsonMap,
        may_exist: bool,
    ) -> Result<Listing, Error> {
        self.caller.require(Right::Run).map_err(Error::from)?;
        check_ids([("workflow", workflow), ("user_id", user_id)])?;
        check_metadata(&metadata)?;
        let user_id = self.caller.act_for(user_id).map_err(Error::from)?;
        if let Some(workflow) = workflow {
            self.caller.require_start(workflow, &self.runtime.catalog.current())?;
        }
        let opened = self.runtime.store.open_thread(&self.name, workflow, user_id, self.author(), &metadata);
        if opened.await.map_err(Error::from)? {
            let (thread_id, now) = (self.name.id.to_string(), view::time(Timestamp::now().as_microsecond()));
            let (workflow, metadata) = (workflow.map(Into::into), metadata.into());
            return Ok(Listing { thread_id, workflow, metadata, created_at: now, updated_at: now, scene: None });
        }
        // Another's thread is missing before it is in the way.
        let existing = self.listing().await?;
        if may_exist {
            Ok(existing)
        } else {
            Err(Refusal::Conflict { code: "thread_exists", message: "a thread with this id exists" }.into())
        }
    }

    pub async fn listing(&self) -> Result<Listing, Error> {
        self.listed(self.entry().await?).await
    }

    /// Sets these keys of the thread's metadata, and keeps the others.
    pub async fn label(&self, metadata: &JsonMap) -> Result<Listing, Error> {
        let mut merged = self.entry().await?.metadata()?;
        self.caller.require(Right::Run)?;
        merged.extend(metadata.clone());
        check_metadata(&merged)?;
        self.runtime.store.label(&self.name, self.author(), metadata).await?;
        self.listing().await
    }

    /// Makes `None` of the refusal to read a thread that is there, but has had no run.
    pub(super) async fn unless_unused<T>(&self, read: Result<T, Error>) -> Result<Option<T>, Error> {
        match read {
            Err(error) if error.is_unknown_thread() => self.entry().await.map(|_| None),
            read => read.map(Some),
        }
    }

    /// Why a run for this user cannot be the thread's first, unless it was opened for them or for nobody in particular.
    pub(super) async fn unless_opened_for(&self, user_id: Option<&str>) -> Result<Option<Refusal>, Error> {
        Ok(match self.runtime.store.get_occupancy(&self.name).await? {
            Occupancy::Opened { user_id: owner } if owner.is_none() || owner.as_deref() == user_id => None,
            Occupancy::Opened { user_id: Some(owner) } if self.caller.user().is_none() => {
                Some(Refusal::Mismatch { field: "user_id", fixed: format!("`{owner}`") })
            }
            _ => Some(Refusal::UnknownThread),
        })
    }

    /// Opens a new thread for the end user who starts its first run. The run and a concurrent `open` for another
    /// user then insert the same key, and only one succeeds. A key may act for any user, and skips this.
    pub(super) async fn reserve_thread_id(&self, workflow: &str) -> Result<(), Error> {
        let Some(user_id) = self.author() else { return Ok(()) };
        let store = &self.runtime.store;
        loop {
            match Box::pin(store.get_occupancy(&self.name)).await? {
                Occupancy::Opened { user_id: Some(owner) } if owner != user_id => {
                    return Err(Refusal::UnknownThread.into());
                }
                // The thread's actor checks the owner of a thread that has had a run.
                Occupancy::Opened { .. } | Occupancy::Used => return Ok(()),
                Occupancy::Free => {}
            }
            if Box::pin(store.open_thread(&self.name, Some(workflow), Some(user_id), None, &JsonMap::new())).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn delete_unused(&self) -> Result<(), Error> {
        let which = Unused { tenant: Some(&self.name.tenant), name: Some(&self.name.id), ..Unused::default() };
        if self.runtime.store.delete_unused(which).await? == 0 { Err(Refusal::UnknownThread.into()) } else { Ok(()) }
    }

    fn author(&self) -> Option<&str> {
        self.caller.user().map(|user| &**user)
    }

    async fn entry(&self) -> Result<Entry, Error> {
        let filter = EntryFilter { name: Some(&self.name.id), ..visible_to(self.caller) };
        let mut found = self.runtime.store.entries(&self.name.tenant, filter, (EntryOrder::Name, false), 0..1).await?;
        Ok(found.pop().ok_or(Refusal::UnknownThread)?)
    }

    async fn listed(&self, entry: Entry) -> Result<Listing, Error> {
        let (mut metadata, mut scene) = (Json::from(entry.metadata()?), None);
        if entry.status.is_some() {
            let report = self.latest_report().await?;
            let view = self.viewpoint(&report).await?;
            view.mask().hide("metadata", &mut metadata);
            scene = Some(view.scene(report));
        }
        let (created_at, updated_at) = (view::time(entry.created_at), view::time(entry.updated_at));
        Ok(Listing { thread_id: entry.name, workflow: entry.workflow, metadata, created_at, updated_at, scene })
    }
}

impl Error {
    pub(super) fn is_unknown_thread(&self) -> bool {
        matches!(self, Self::Runtime(runtime::Error::Refused(Refusal::UnknownThread)))
    }
}

fn visible_to(caller: &Caller) -> EntryFilter<'_> {
    let user_id = caller.user().map(|user| &**user);
    EntryFilter {
        user_id,
        allowed_workflows: caller.get_allowed_workflows(),
        is_for_end_user: user_id.is_some(),
        ..EntryFilter::default()
    }
}

fn check_metadata(metadata: &JsonMap) -> Result<(), Error> {
    metadata.keys().try_for_each(|key| check_id("a key of metadata", key))?;
    let bytes: usize = metadata.values().map(|value| value.to_string().len()).sum();
    if metadata.len() > MOST_KEYS || bytes > MOST_METADATA_BYTES {
        let message = format!("a thread's `metadata` holds at most {MOST_KEYS} keys and {MOST_METADATA_BYTES} bytes");
        return Err(Error::invalid("invalid_request", "metadata", message));
    }
    Ok(())
}
