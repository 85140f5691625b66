use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use super::mask::Mask;
use super::outputs::Outputs;
use super::{Error, view};
use crate::access::{Caller, OpenStream};
use crate::runtime::{Follower, Update};
use crate::value::Json;

/// A thread's events and tokens, as one caller may see them.
pub struct Subscription {
    pub(super) follower: Follower,
    pub(super) caller: Caller,
    pub(super) outputs: Option<Outputs>,
    pub(super) _counted: Option<OpenStream>,
}

impl Subscription {
    /// Whether it is over already, with nothing to show.
    pub fn is_spent(&self) -> bool {
        self.follower.is_spent
    }

    /// Waits for news, and calls `show` for each piece: with its document, and with a place for its
    /// wire form if that is the same for every subscriber. Returns `false` at the end.
    pub async fn next(
        &mut self,
        mut show: impl FnMut(&dyn Fn() -> Json, Option<&OnceLock<Bytes>>),
    ) -> Result<bool, Error> {
        let Some(updates) = self.updates().await? else { return Ok(false) };
        let mask = self.mask();
        let is_shared = mask.secrets.is_empty() && mask.outputs.is_none();
        for update in updates {
            match update {
                _ if !self.shows(&update) => {}
                Update::Event(event) => show(&|| mask.event(&event.item), is_shared.then_some(&event.wire)),
                Update::Token(token) => show(&|| view::token(&token.item), Some(&token.wire)),
            }
        }
        Ok(true)
    }

    /// Unfiltered. A stream ends with its credential, also while nothing happens.
    pub(super) async fn updates(&mut self) -> Result<Option<VecDeque<Update>>, Error> {
        Ok(match self.caller.expires_at().map(|end| Duration::try_from(end.duration_since(Timestamp::now()))) {
            None => self.follower.next().await?,
            Some(Ok(left)) => tokio::time::timeout(left, self.follower.next()).await.unwrap_or(Ok(None))?,
            Some(Err(_)) => None,
        })
    }

    pub(super) fn mask(&self) -> Mask<'_> {
        Mask { caller: Some(&self.caller), secrets: &self.follower.secrets, outputs: self.outputs.as_ref() }
    }

    pub(super) fn shows(&self, update: &Update) -> bool {
        let outputs = self.outputs.as_ref();
        match update {
            Update::Event(event) => outputs.is_none_or(|outputs| outputs.has_event(&event.item)),
            // A value that comes in pieces cannot be recognised, so the text waits for its event.
            Update::Token(_) if !self.follower.secrets.is_empty() => false,
            Update::Token(token) => {
                token.item.path.is_root() || outputs.is_none_or(|outputs| outputs.has_agent(&token.item.path))
            }
        }
    }
}
