//! Removes an erased user's data from the memory of every replica.

use tokio::sync::watch;

use super::Runtime;
use crate::value::Name;

impl Runtime {
    pub fn evict_user(&self, tenant: &Name, user_id: &Name) {
        self.evict_user_locally(tenant, user_id);
        self.peers.announce_erasure(tenant, user_id);
    }

    pub(super) fn evict_user_locally(&self, tenant: &str, user_id: &str) {
        self.actions.cache.remove_user(tenant, user_id);
        self.registry.evict_user(tenant, user_id);
        self.erasures.send_replace(());
    }

    /// Changes after each erasure, for the caches that are outside the runtime.
    pub fn watch_erasures(&self) -> watch::Receiver<()> {
        self.erasures.subscribe()
    }
}
