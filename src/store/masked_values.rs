//! Threads' sensitive values, for masking rows that are read without their journal.

use std::collections::HashMap;

use uuid::Uuid;

use super::read::unreadable;
use super::{Store, StoreError, on_either};
use crate::journal::{Secret, Secrets};

impl Store {
    /// A thread without sensitive values has no entry in the result.
    pub(super) async fn load_secrets(&self, thread_keys: &[Uuid]) -> Result<HashMap<Uuid, Secrets>, StoreError> {
        let mut secrets = HashMap::<_, Secrets>::new();
        if thread_keys.is_empty() {
            return Ok(secrets);
        }
        let rows: Vec<(Uuid, Vec<u8>)> = on_either!(self, |reading| async {
            let mut select = sqlx::QueryBuilder::new("select thread, secrets from masked_values where (thread) in ");
            select.push_tuples(thread_keys, |mut tuple, thread_key| {
                tuple.push_bind(*thread_key);
            });
            select.build_query_as().fetch_all(reading).await
        })?;
        for (thread_key, bytes) in rows {
            let stored: Vec<Secret> = serde_json::from_slice(&bytes).map_err(unreadable)?;
            secrets.entry(thread_key).or_default().extend(stored);
        }
        Ok(secrets)
    }
}
