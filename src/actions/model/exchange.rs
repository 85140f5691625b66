//! One call to a model over HTTP, in any dialect.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use hyper::Method;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::correction::Corrections;
use super::dialect::{Dialect, Draft, Stop};
use super::error::ProviderError;
use super::parameters::normalize_body;
use super::prompt::{OutputFormat, Prompt};
use crate::actions::Actions;
use crate::engine::ModelRequest;
use crate::journal::{CallError, Charge, Fate, Reply, Trace};
use crate::settings::{Billing, Capabilities, Model, SchemaSubset};
use crate::state::Native;
use crate::transport::{self, Answer, Request};
use crate::value::{Json, Period, json};

const MAX_CONTINUATIONS: u32 = 5;

/// It outlives a time-out, so that what is known of its cost is not lost.
pub struct Exchange<'a> {
    pub who: String,
    pub model: &'a Model,
    pub capabilities: Capabilities,
    pub request: &'a ModelRequest,
    pub actions: &'a Actions,
    pub trace: Option<&'a Trace>,
    pub on_token: &'a mut (dyn FnMut(&str) + Send),
    /// How many bytes of the text it has had.
    pub relayed: usize,
    pub draft: Draft,
    /// The provider has taken the request, and so may bill it.
    pub accepted: bool,
    /// The charge of the earlier requests of a reply that the provider paused.
    pub paused_charge: Option<Charge>,
}

/// One request, and what its reply is interpreted with.
struct PreparedRequest {
    url: url::Url,
    body: Json,
    prefix_digest: Option<String>,
    has_placeholder_nulls: bool,
}

impl Exchange<'_> {
    pub async fn over_http<D: Dialect>(&mut self, mut dialect: D) -> Result<Reply, CallError> {
        let who = self.who.clone();
        let mut corrections = Corrections::default();
        let mut continuation_count = 0;
        loop {
            let PreparedRequest { url, body, prefix_digest, has_placeholder_nulls } =
                self.prepare_request(&dialect, &corrections);
            let request = self.encode_request::<D>(&url, body).map_err(|cause| transport::not_called(&who, cause))?;
            let answer =
                tokio::time::timeout(self.get_stall_timeout().0, self.actions.client.send(&who, request)).await;
            let answer = answer.map_err(|_| self.build_stall_error())??;
            if !answer.status().is_success() {
                let error = ProviderError::read_response(answer).await;
                // The body is built again, so that it is not held in memory during each successful stream.
                let body = self.prepare_request(&dialect, &corrections).body;
                if !corrections.add_for_error(&error, &body, self.request) {
                    return Err(error.into_call_error(&who, &self.actions.secrets));
                }
                tracing::warn!(?corrections, "{who} rejected a request, which is sent again with corrections");
                continue;
            }
            self.accepted = true;
            self.read_response(&mut dialect, answer).await?;
            if self.draft.stop == Some(Stop::Paused) && continuation_count < MAX_CONTINUATIONS {
                continuation_count += 1;
                dialect.prepare_continuation();
                self.start_continuation();
                continue;
            }
            let parts = dialect.finish(&mut self.draft);
            let native =
                parts.map(|parts| Native { api: D::NAME.into(), model: self.model.name(), parts, prefix_digest });
            return self.accept_reply(native, has_placeholder_nulls);
        }
    }

    /// The charge of the call so far, after `error` if it failed. `None` if nothing can have been billed.
    pub fn compute_charge(&self, error: Option<&CallError>) -> Option<Charge> {
        let may_be_billed = self.accepted || error.is_some_and(|error| error.fate.is_unknown());
        // Some providers count as they go, and a count from before the end is too low.
        let usage = self.draft.usage.filter(|_| error.is_none() || self.draft.stop.is_some());
        let usd = usage.and_then(|usage| self.model.compute_cost(usage, &self.draft.billing));
        let current_charge = may_be_billed.then_some(Charge { usage, usd });
        self.paused_charge.into_iter().chain(current_charge).reduce(std::ops::Add::add)
    }

    /// Each request is priced separately, because its size and its tier select the price.
    fn start_continuation(&mut self) {
        self.paused_charge = self.compute_charge(None);
        self.accepted = false;
        self.draft.usage = None;
        self.draft.billing = Billing::default();
        self.draft.stop = None;
        self.draft.is_whole = false;
    }

    fn get_stall_timeout(&self) -> Period {
        // A response that is not streamed sends nothing until it is complete.
        self.model.stall_timeout.unwrap_or(Period::seconds(if self.model.streams() { 120 } else { 3600 }))
    }

    fn build_stall_error(&self) -> CallError {
        let message = format!("{} timed out: it was silent for {}", self.who, self.get_stall_timeout());
        CallError::new(Fate::Unknown, "timeout", message)
    }

    async fn read_response<D: Dialect>(&mut self, dialect: &mut D, mut answer: Answer<'_>) -> Result<(), CallError> {
        if answer.content_type().starts_with("application/json") {
            return self.absorb(dialect, &answer.body().await?);
        }

        let who = self.who.clone();
        let broken = |how: &dyn std::fmt::Display| {
            CallError::new(Fate::Unknown, "connection_lost", format!("the stream of {who} {how}"))
        };
        // An answer that can never be read is not worth paying for again.
        let failed = |error| match error {
            sse_stream::Error::Body(ref cause)
                if let Some(CallError { fate: Fate::Done, code, message, .. }) = cause.downcast_ref() =>
            {
                CallError::new(Fate::Done, code, message.clone())
            }
            error => broken(&format!("broke: {error}")),
        };
        let stall_timeout = self.get_stall_timeout().0;
        // Any bytes count as activity: a queued request gets only SSE comments, which the parser drops.
        let last_activity = Mutex::new(Instant::now());
        // Each token comes wrapped in a few hundred bytes.
        let chunks = answer.chunks(8 * transport::LARGEST_ANSWER).inspect(|_| *last_activity.lock() = Instant::now());
        let mut events = pin!(sse_stream::SseByteStream::new(chunks));
        // One timer for the whole stream, which is not moved for each token.
        let mut timer = pin!(tokio::time::sleep(stall_timeout));
        while !self.draft.is_whole {
            let next = poll_fn(|context| {
                if let Poll::Ready(event) = events.poll_next_unpin(context) {
                    return Poll::Ready(Ok(event));
                }
                // Tokens that came together go on together.
                self.relay();
                while timer.as_mut().poll(context).is_ready() {
                    let deadline = *last_activity.lock() + stall_timeout;
                    if deadline <= Instant::now() {
                        return Poll::Ready(Err(self.build_stall_error()));
                    }
                    timer.as_mut().reset(deadline);
                }
                Poll::Pending
            });
            let Some(event) = next.await? else {
                let is_complete = D::END_MARKER_IS_OPTIONAL && self.draft.stop.is_some();
                return if is_complete { Ok(()) } else { Err(broken(&"stopped before its end marker")) };
            };
            match event.map_err(failed)?.data.as_deref().map(str::trim) {
                Some("[DONE]") => self.draft.is_whole = true,
                None | Some("") => {}
                Some(data) => self.absorb(dialect, data.as_bytes())?,
            }
        }
        self.relay();
        // Reading to the end lets the connection be used again, and may bring a last count of tokens.
        while let Ok(Some(Ok(event))) = tokio::time::timeout(Duration::from_millis(50), events.next()).await {
            let _ = self.absorb(dialect, event.data.unwrap_or_default().as_bytes());
        }
        Ok(())
    }

    /// Passes on the text that is new.
    pub fn relay(&mut self) {
        if self.draft.text.len() > self.relayed {
            (self.on_token)(&self.draft.text[self.relayed..]);
            self.relayed = self.draft.text.len();
        }
    }

    fn prepare_request<D: Dialect>(&self, dialect: &D, corrections: &Corrections) -> PreparedRequest {
        let mut url = url::Url::parse(self.model.base_url()).expect("checked with the settings");
        let prompt = Prompt::new(self.model, self.request, self.capabilities, D::NAME, corrections);
        let mut body = dialect.request(&prompt, &mut url);
        normalize_body(&mut body, &prompt, corrections);
        let has_placeholder_nulls = self.capabilities.schema_subset == SchemaSubset::Openai
            && matches!(prompt.output, OutputFormat::Schema { is_strict: true, .. });
        PreparedRequest { url, body, prefix_digest: prompt.digest, has_placeholder_nulls }
    }

    fn encode_request<'u, D: Dialect>(&self, url: &'u url::Url, body: Json) -> Result<Request<'u>, String> {
        let headers = D::HEADERS
            .iter()
            .map(|(name, value)| (*name, value.to_string()))
            .chain(self.model.credentials(D::KEY_HEADER))
            .chain(self.trace.and_then(|trace| trace.headers().next()));
        Request::new(Method::POST, url, headers, Some(json::bytes(&json::without_nulls(body))))
    }

    fn absorb<D: Dialect>(&mut self, dialect: &mut D, frame: &[u8]) -> Result<(), CallError> {
        if let Some(text) = D::only_text(frame) {
            self.draft.push_text(&text);
            return Ok(());
        }
        let frame = json::parse(frame)
            .map_err(|error| self.build_error(Fate::Faulted, &format!("sent something that is not JSON: {error}")))?;
        dialect
            .absorb(frame, &mut self.draft)
            .map_err(|error| ProviderError::from_json(&error).into_call_error(&self.who, &self.actions.secrets))
    }
}
