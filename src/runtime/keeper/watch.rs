//! Following a run that another replica drives.

use super::{Inbox, Keeper};
use crate::runtime::loaded::Effort;
use crate::runtime::peers::{News, Piece};
use crate::store::StoreError;

impl Keeper {
    pub(super) fn ask_for_news(&mut self) {
        let (runtime, name) = (&self.runtime, &self.loaded.name);
        if self.drive.is_none() && runtime.store.is_shared() && self.feed.is_watched() {
            runtime.peers.watch(name, &mut self.reminder);
        }
    }

    /// Reads only as far as it has been told, or it would overtake the tokens that are on their way.
    pub(super) async fn follow_news(&mut self, inbox: &mut Inbox) -> Result<(), StoreError> {
        let head = inbox.news.iter().map(|news| news.head).max().unwrap_or(0);
        if self.drive.is_some() || self.loaded.thread.head == 0 {
            inbox.is_stale |= head > self.loaded.thread.head;
            return Ok(());
        }
        let pieces = inbox.news.drain(..).filter(|news| news.piece.is_some());
        for News { head, piece } in pieces.chain([News { head, piece: None }]) {
            if head > self.loaded.thread.head {
                let _visit = self.runtime.visit().await?;
                let publish = |events, bytes, thread: &_| self.feed.publish(events, bytes, thread);
                self.loaded.read_on(&self.runtime, Effort::Brief, head, publish).await?;
                let thread = &self.loaded.thread;
                self.feed.publish(Vec::new(), 0, thread);
                self.relayed
                    .retain(|site, _| thread.current().is_some_and(|run| thread.awaited(run.id, site).is_some()));
            }
            piece.into_iter().for_each(|piece| self.pass_on(piece));
        }
        Ok(())
    }

    /// A piece that its call's end has overtaken is dropped: that event has the whole text.
    fn pass_on(&mut self, Piece { run, site, offset, text }: Piece) {
        if self.loaded.thread.awaited(run, &site).is_none() {
            return;
        }
        if self.relayed.remove(&site).is_some_and(|expected| expected != offset || text.is_none()) {
            self.feed.token(run, &site.path, None);
        }
        if let Some(text) = text {
            self.feed.token(run, &site.path, Some(&text));
            self.relayed.insert(site, offset + text.len());
        }
    }
}
