//! What the library does by itself: embedding documents, writing its counts, and the sweep.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Error, Library};
use crate::value::Name;

const WRITE_EVERY: Duration = Duration::from_secs(1);
const ALERT_EVERY: Duration = Duration::from_secs(600);

impl Library {
    /// Until `stop`. Counts that cannot be written are dropped, and an outage is logged elsewhere.
    pub async fn attend(self: Arc<Self>, stop: CancellationToken) {
        let counting = async {
            let mut looked_at = HashMap::new();
            while stop.run_until_cancelled(tokio::time::sleep(WRITE_EVERY)).await.is_some() {
                let _ = self.count_and_alert(&mut looked_at).await;
            }
            let _ = self.write_tally().await;
        };
        let sweeping = async {
            let every = self.project.settings.memory.sweep_every.0;
            loop {
                if self.store.claim_chore("sweep", every).await.unwrap_or(false)
                    && let Err(error) = self.sweep().await
                {
                    tracing::error!(%error, "the sweep stopped early");
                }
                tokio::time::sleep((every / 4).min(Duration::from_secs(60))).await;
            }
        };
        tokio::join!(
            counting,
            self.keep_embedding(&stop),
            stop.run_until_cancelled(sweeping),
            stop.run_until_cancelled(self.keep_the_lead())
        );
    }

    async fn count_and_alert(&self, looked_at: &mut HashMap<Name, Instant>) -> Result<(), Error> {
        looked_at.retain(|_, at| at.elapsed() < ALERT_EVERY);
        self.write_tally().await?;
        let searchers = std::mem::take(&mut *self.searchers.lock());
        for tenant in searchers {
            if looked_at.contains_key(&tenant) {
                continue;
            }
            for (layer, figures) in self.health(&tenant, 1).await?.as_object().into_iter().flatten() {
                if !figures["alerts"][0].is_null() {
                    tracing::warn!(tenant = &*tenant, layer, %figures, "today's searches are slow, or often find nothing");
                    looked_at.insert(tenant.clone(), Instant::now());
                }
            }
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<(), Error> {
        self.write_tally().await?;
        self.forget_the_worthless().await?;
        self.split_busy_passages().await
    }
}
