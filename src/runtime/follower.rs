//! One subscriber's way through a journal: from the store up to the present, then live. Every event
//! comes once and in order, wherever it was committed.

use std::collections::VecDeque;
use std::sync::Arc;

use uuid::Uuid;

use super::feed::{self, Notice, Notices, Published, Token, Until};
use super::keeper::Watch;
use super::{Error, Runtime, Subject, UserScope};
use crate::engine::Refusal;
use crate::journal::{Event, Fact, Path, Secrets};
use crate::store::ThreadName;

pub enum Update {
    Event(Arc<Published<Event>>),
    Token(Arc<Published<Token>>),
}

pub struct Follower {
    runtime: Arc<Runtime>,
    name: ThreadName,
    /// Checked again on each rejoin, since the thread may have been deleted and its name reused.
    scope: Option<UserScope>,
    run: Uuid,
    until: Until,
    notices: Notices,
    /// The number of the last event taken.
    cursor: u64,
    /// A notice that must wait until the events before it have been read from the store.
    held: Option<Notice>,
    ready: VecDeque<Update>,
    /// The watch was over before it began, and no event lay ahead.
    pub is_spent: bool,
    /// All that is known to need masking, which may be more than the events so far have named.
    pub secrets: Secrets,
}

impl Runtime {
    /// Without `after`, follows from the command's own first event.
    pub async fn follow(
        self: &Arc<Self>,
        name: &ThreadName,
        subject: Subject,
        until: Until,
        after: Option<u64>,
    ) -> Result<Follower, Error> {
        let (subscriber, notices) = feed::subscription();
        let scope = if let Subject::Of(scope, _) = &subject { Some(scope.clone()) } else { None };
        let standing = self.ask(name, subject, Some(Watch::Follow(until, subscriber))).await?;
        let (first, last) = match standing.report {
            _ if until == Until::ThreadRests => (1, standing.head),
            Some(report) => (report.first_seq, report.seq),
            None => self.ended_run(name, standing.run).await.map(|report| (report.first_seq, report.seq))?,
        };
        let cursor = after.unwrap_or(standing.since).max(first - 1);
        let is_spent = standing.is_over && cursor >= last;
        Ok(Follower {
            runtime: self.clone(),
            name: name.clone(),
            scope,
            run: standing.run,
            until,
            notices,
            cursor,
            held: None,
            ready: VecDeque::new(),
            is_spent,
            secrets: standing.secrets,
        })
    }
}

impl Follower {
    /// All updates that are there, waiting only for the first. `None` once the watch is over.
    pub async fn next(&mut self) -> Result<Option<VecDeque<Update>>, Error> {
        loop {
            let notice = match self.held.take().or_else(|| self.notices.take()) {
                None if !self.ready.is_empty() => break,
                None => self.notices.wait().await,
                notice => notice,
            };
            match notice {
                Some(Notice::Committed { after, events }) if after <= self.cursor => {
                    events.iter().for_each(|event| self.take(event.clone()))
                }
                Some(Notice::Token(token)) if self.wants(token.item.run) => self.ready.push_back(Update::Token(token)),
                Some(Notice::Token(_)) => {}
                Some(notice) if !self.ready.is_empty() => {
                    self.held = Some(notice);
                    break;
                }
                Some(notice @ Notice::Committed { after, .. }) => {
                    self.held = Some(notice);
                    let page = async {
                        let _visit = self.runtime.visit().await?;
                        self.runtime.store.read_between(&self.name, self.cursor, after).await
                    };
                    let page = page.await?.filter(|page| !page.events.is_empty());
                    page.ok_or(Refusal::UnknownThread)?
                        .events
                        .into_iter()
                        .for_each(|event| self.take(Published::new(event)));
                }
                Some(Notice::End) => return Ok(None),
                None => self.rejoin().await?,
            }
        }
        Ok(Some(std::mem::take(&mut self.ready)))
    }

    fn wants(&self, run: Uuid) -> bool {
        self.until == Until::ThreadRests || run == self.run
    }

    fn take(&mut self, event: Arc<Published<Event>>) {
        if let Fact::Concealed(secrets) = &event.item.fact {
            self.secrets.extend(secrets.clone());
        }
        if event.item.seq > self.cursor {
            self.cursor = event.item.seq;
            self.ready.extend(self.wants(event.item.run).then_some(Update::Event(event)));
        }
    }

    /// After being dropped for falling behind. The events are in the store, but the tokens are gone.
    async fn rejoin(&mut self) -> Result<(), Error> {
        if self.runtime.draining.is_cancelled() {
            return Err(Error::Draining);
        }
        *self = self
            .runtime
            .follow(&self.name, Subject::Run(self.run).of(self.scope.as_ref()), self.until, Some(self.cursor))
            .await?;
        self.ready.push_back(Update::Token(Published::new(Token { run: self.run, path: Path::default(), text: None })));
        Ok(())
    }
}
