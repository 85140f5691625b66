//! Follows a run to its next pause or its end, and gives its status there.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, join, maybe_done};
use jiff::Timestamp;
use uuid::Uuid;

use crate::access::{Caller, Denied};
use crate::api::{Problem, Shared};
use crate::journal::Trace;
use crate::service::view::StatusDocument;
use crate::service::{Change, ClientTranscript, Error, RunRequest, Subscription, ThreadHandle};
use crate::value::Json;

/// A stream lasts as long as its run does.
const NO_LIMIT: Duration = Duration::from_secs(365 * 86_400);
const PAGE: usize = 1000;

/// What a stream, which outlives its handler, needs to come back to the service.
#[derive(Clone)]
pub struct Thread {
    pub api: Shared,
    pub caller: Caller,
    pub id: Arc<str>,
    pub trace: Option<Trace>,
}

type Settling = MaybeDone<BoxFuture<'static, Result<StatusDocument, Error>>>;

impl Thread {
    pub fn handle(&self) -> Result<ThreadHandle<'_>, Error> {
        Ok(self.api.service.thread(&self.caller, &self.id)?.within(self.trace.clone()))
    }

    pub async fn status(&self) -> Result<StatusDocument, Error> {
        self.handle()?.status(None, Duration::ZERO).await
    }

    fn settling(&self, run: Option<Uuid>) -> Settling {
        let thread = self.clone();
        maybe_done(async move { thread.handle()?.status(run, NO_LIMIT).await }.boxed())
    }

    fn require_credential(&self) -> Result<(), Problem> {
        match self.caller.expires_at() {
            Some(end) if end <= Timestamp::now() => Err(Denied::Unauthenticated("the token has expired").into()),
            _ => Ok(()),
        }
    }
}

pub struct Watch {
    thread: Thread,
    subscription: Subscription,
    /// Whether the subscription stays open when the run pauses.
    outlasts_pause: bool,
    settling: Settling,
    run: Option<Uuid>,
    /// The number of the last event shown.
    seq: u64,
}

impl Watch {
    /// `transcript` is given if a message starts the run.
    pub async fn start_run(
        thread: &Thread,
        request: RunRequest,
        transcript: Option<ClientTranscript>,
        key: &str,
    ) -> Result<Self, Error> {
        let (handle, mut settling) = (thread.handle()?, thread.settling(None));
        // Asked for along with the change, the final status shares its commit, and needs no read of its own.
        let ask = async { (&mut settling).now_or_never() };
        let start = async {
            match transcript {
                Some(transcript) => handle.send_message_and_follow(request, transcript, key).await,
                None => handle.change_and_follow(Change::Run(request), Some(key)).await,
            }
        };
        let subscription = join(start, ask).await.0?;
        Ok(Self { thread: thread.clone(), subscription, outlasts_pause: false, settling, run: None, seq: 0 })
    }

    /// Changes that are made before the first `next` are part of what it waits for.
    pub async fn of_run(thread: &Thread, run: Uuid, after: u64) -> Result<Self, Error> {
        let (subscription, settling) = (thread.handle()?.follow(Some(run), after).await?, thread.settling(Some(run)));
        Ok(Self { thread: thread.clone(), subscription, outlasts_pause: true, settling, run: Some(run), seq: after })
    }

    /// Waits for news, and shows it. Gives the run's status once it has paused or ended, and all has been shown.
    pub async fn next(&mut self, mut show: impl FnMut(&Json)) -> Result<Option<StatusDocument>, Problem> {
        let Self { subscription, settling, outlasts_pause, run, seq, .. } = self;
        let news = subscription.next(|document, _| {
            let document = document();
            *run = run.or_else(|| document["run_id"].as_str()?.parse().ok());
            *seq = document["seq"].as_u64().unwrap_or(*seq);
            show(&document);
        });
        let has_more = tokio::select! {
            biased;
            has_more = news => has_more?,
            () = settling, if *outlasts_pause => false,
        };
        if has_more { Ok(None) } else { Box::pin(self.finish(show)).await.map(Some) }
    }

    async fn finish(&mut self, show: impl FnMut(&Json)) -> Result<StatusDocument, Problem> {
        self.thread.require_credential()?;
        (&mut self.settling).now_or_never();
        let is_own = |status: &StatusDocument| {
            Some(status.run_id) == self.run && status.status.is_settled() && status.seq >= self.seq
        };
        let status = match std::pin::Pin::new(&mut self.settling).take_output().and_then(Result::ok).filter(is_own) {
            Some(status) if !self.outlasts_pause => return Ok(status),
            Some(status) => status,
            None => self.thread.handle()?.status(self.run, Duration::ZERO).await?,
        };
        self.catch_up(&status, show).await?;
        if !status.status.is_settled() {
            let detail = "the run goes on, but this stream does not; send the request again to rejoin it";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "stream_ended", detail));
        }
        Ok(status)
    }

    /// Shows the events that lead up to a status which came ahead of them.
    async fn catch_up(&mut self, status: &StatusDocument, mut show: impl FnMut(&Json)) -> Result<(), Error> {
        while self.seq < status.seq {
            let page = self.thread.handle()?.events(Some(status.run_id), self.seq, PAGE).await?;
            page.items.iter().filter(|event| event["seq"].as_u64() <= Some(status.seq)).for_each(&mut show);
            self.seq = page.next.and_then(|next| next.parse().ok()).unwrap_or(status.seq);
        }
        Ok(())
    }
}
