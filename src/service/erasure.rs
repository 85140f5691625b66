//! Erasing a user.

use std::time::Duration;

use super::memories::to_the_end;
use super::request::check_id;
use super::view::records::Erased;
use super::{Change, Error, Service};
use crate::access::{Caller, Right};
use crate::store::ThreadFilter;
use crate::value::Name;

impl Service {
    /// Cancels the user's runs, and removes their data from the store and the caches. It is idempotent.
    pub async fn erase(&self, caller: &Caller, user_id: &str) -> Result<Erased, Error> {
        check_id("user_id", user_id)?;
        caller.require(Right::Delete)?;
        let service = self.clone();
        let caller = caller.clone();
        let user_id = Name::from(user_id);
        // A client that disconnects must not leave the user partly erased.
        to_the_end(async move { service.erase_user_data(&caller, &user_id).await }).await
    }

    async fn erase_user_data(&self, caller: &Caller, user_id: &Name) -> Result<Erased, Error> {
        let store = &self.runtime.store;
        let mut erased = Erased::default();
        let filter = ThreadFilter { user_id: Some(user_id), ..Default::default() };
        while let Some(row) = store.threads(&caller.tenant, &filter, 1).await?.pop() {
            if let Some(decision_count) = store.erase_thread(row.key).await? {
                erased.threads += 1;
                erased.decisions += decision_count;
            } else if let Err(error) =
                self.thread(caller, &row.name)?.change(Change::Cancel(None), None, Duration::ZERO).await
                && !error.is_unknown_thread()
            {
                return Err(error);
            }
        }
        erased.threads += store.erase_from_directory(&caller.tenant, user_id).await? as u64;
        let asker = super::memories::asker(caller, Some(user_id));
        erased.memories = self.runtime.library().forget(&asker, None).await?;
        store.anonymize_costs(&caller.tenant, user_id).await?;
        self.runtime.evict_user(&caller.tenant, user_id);
        store.purge_deleted_rows().await?;
        Ok(erased)
    }
}
