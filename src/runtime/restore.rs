//! Updates the open interrupts of a restored backup at start-up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{Runtime, Subject};
use crate::store::StoreError;

const LOAD_CONCURRENCY: usize = 8;

/// Loads each thread that has an interrupt from the backup, which makes the engine replace that interrupt. Nothing
/// else loads a paused thread, and the inbox is read from the store alone.
pub async fn replace_restored_interrupts(runtime: &Arc<Runtime>) -> Result<(), StoreError> {
    let Some(restored_at) = runtime.restored_at else { return Ok(()) };
    let names = runtime.store.list_threads_interrupted_before(restored_at).await?;
    stream::iter(names)
        .for_each_concurrent(LOAD_CONCURRENCY, |name| async move {
            // A decision loads its thread too, so an interrupt that is missed here still cannot be approved.
            if let Err(error) = runtime.report(&name, Subject::Latest, Duration::ZERO).await {
                tracing::error!(thread_id = ?name.id, %error, "a restored thread's interrupts could not be replaced");
            }
        })
        .await;
    Ok(())
}
