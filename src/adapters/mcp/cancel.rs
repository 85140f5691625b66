//! `notifications/cancelled`, which clients of the revisions with `initialize` send. It names a call only by its
//! request's id, which every client counts from the same start. So each is given a session's id to tell them apart.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName};
use quick_cache::sync::Cache;
use rmcp::model::RequestId;
use serde::Deserialize;

use crate::access::Caller;
use crate::service::{Error, Service};
use crate::value::{Name, is_id};

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
/// A call whose client has left is never answered, and stays until it is crowded out.
const MOST_CALLS: usize = 10_000;

/// As much of a message as is needed here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope {
    method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    request_id: Option<RequestId>,
}

impl Envelope {
    pub fn opens_session(&self) -> bool {
        self.method == "initialize"
    }

    pub fn cancelled_request(&self) -> Option<&RequestId> {
        self.params.request_id.as_ref().filter(|_| self.method == "notifications/cancelled")
    }
}

/// The run that a call has asked for. It is known by its key, as a cancel may come before the run's id does.
#[derive(Clone)]
pub struct Start {
    pub thread_id: String,
    pub idempotency_key: String,
    /// Alive while the call is being served, and so while its run may yet come.
    pub call: Weak<()>,
}

impl Start {
    pub async fn cancel(self, service: &Service, caller: &Caller) -> Result<(), Error> {
        let thread = service.thread(caller, &self.thread_id)?;
        loop {
            let may_yet_come = self.call.strong_count() > 0;
            if thread.cancel_run_of_key(self.idempotency_key.clone()).await? || !may_yet_come {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Tenant, caller and session.
type Client = (Name, Name, Name);

/// The unanswered calls on this replica.
#[derive(Clone)]
pub struct Calls(Arc<Cache<(Client, RequestId), Start>>);

/// One client's part of them.
#[derive(Clone)]
pub struct Session {
    calls: Calls,
    client: Client,
}

impl Default for Calls {
    fn default() -> Self {
        Self(Arc::new(Cache::new(MOST_CALLS)))
    }
}

impl Calls {
    pub fn session(self, caller: &Caller, headers: &HeaderMap) -> Option<Session> {
        let id = headers.get(SESSION)?.to_str().ok().filter(|id| is_id(id))?;
        Some(Session { calls: self, client: (caller.tenant.clone(), caller.name.clone(), id.into()) })
    }
}

impl Session {
    pub fn note(&self, request: &RequestId, start: Start) {
        // An id is as long as its client likes.
        if is_id(&request.to_string()) && is_id(&start.idempotency_key) {
            self.calls.0.insert((self.client.clone(), request.clone()), start);
        }
    }

    pub fn take(&self, request: &RequestId) -> Option<Start> {
        self.calls.0.remove(&(self.client.clone(), request.clone())).map(|(_, start)| start)
    }
}
