//! A user's long-term memories.

use super::request::check_id;
use super::view::Page;
use super::{Error, Service};
use crate::access::{Caller, Right};
use crate::retrieval::{Asker, Note, RecallRequest};
use crate::value::{Json, result_of};

const MOST_AT_ONCE: usize = 1000;

pub(super) fn asker(caller: &Caller, user_id: Option<&str>) -> Asker {
    Asker::new(caller.tenant.clone(), user_id.map(Into::into), Some(caller.name.clone()))
}

fn asker_for(caller: &Caller, right: Right, user_id: &str) -> Result<Asker, Error> {
    check_id("user_id", user_id)?;
    caller.require(right)?;
    Ok(asker(caller, caller.act_for(Some(user_id))?))
}

impl Service {
    pub async fn remember(&self, caller: &Caller, user_id: &str, notes: Vec<Note>) -> Result<Vec<Json>, Error> {
        let asker = asker_for(caller, Right::Run, user_id)?;
        if notes.len() > MOST_AT_ONCE {
            return Err(Error::invalid(
                "invalid_request",
                "items",
                format!("send at most {MOST_AT_ONCE} memories at once"),
            ));
        }
        Ok(self.runtime.library().remember(&asker, notes).await?)
    }

    /// Newest first. `after` is how many have been seen.
    pub async fn memories(
        &self,
        caller: &Caller,
        user_id: &str,
        after: usize,
        limit: usize,
    ) -> Result<Page<Json>, Error> {
        let all = self.runtime.library().memories(&asker_for(caller, Right::Steer, user_id)?).await?;
        let rows: Vec<_> = (1..).zip(all).skip(after).collect();
        Ok(Page::of(&rows, limit, |(place, _): &(usize, _)| *place, |(_, memory)| memory.clone()))
    }

    pub async fn recall(
        &self,
        caller: &Caller,
        user_id: &str,
        request: RecallRequest,
        is_counted: bool,
    ) -> Result<Page<Json>, Error> {
        let (mut asker, library) = (asker_for(caller, Right::Steer, user_id)?, self.runtime.library().clone());
        asker.is_counted = is_counted;
        to_the_end(async move {
            let found = library.recall(&mut asker, request).await;
            library.pay(&mut asker, "recall").await;
            Ok(Page { items: found?, next: None })
        })
        .await
    }

    /// One memory, or all of the user's.
    pub async fn forget(&self, caller: &Caller, user_id: &str, id: Option<&str>) -> Result<(), Error> {
        let (asker, id) = (asker_for(caller, Right::Steer, user_id)?, id.map(|id| id.parse().unwrap_or_default()));
        match self.runtime.library().forget(&asker, id).await? {
            0 if id.is_some() => Err(Error::unknown("memory_not_found", "the user has no such memory")),
            _ => Ok(()),
        }
    }
}

/// A caller who leaves must not leave a paid call out of the ledger.
pub(super) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    result_of(tokio::spawn(work)).await
}
