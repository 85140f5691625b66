//! How searches fare, and what they find most. Counts gather in memory, so that a search writes nothing.

use std::time::Instant;

use serde_json::json;

use super::{Asker, Error, Library};
use crate::store::{Searches, Tally};
use crate::value::Json;
use crate::value::json::joined;

const LAYERS: [&str; 2] = ["memory", "knowledge"];
const MOST_USED: i64 = 10;
/// Fewer searches say too little to raise an alert.
const ENOUGH: i64 = 20;

impl Library {
    /// `count_uses` adds what was found to the tally. The log names results, and never holds their text.
    pub(super) fn note_search(
        &self,
        asker: &Asker,
        layer: &'static str,
        began: Instant,
        found: &[Json],
        count_uses: impl FnOnce(&mut Tally),
    ) {
        if !asker.is_counted {
            return;
        }
        let micros = began.elapsed().as_micros() as i64;
        let best: Json = found
            .iter()
            .take(3)
            .map(|item| json!([item.get("id").unwrap_or(&item["source"]), item["score"]]))
            .collect();
        tracing::info!(tenant = &*asker.tenant, layer, found = found.len(), %best, duration_ms = micros / 1000, "searched");
        let mut tally = self.tally.lock();
        let sum = tally.searches.entry((asker.tenant.clone(), layer)).or_default();
        *sum = Searches {
            searches: sum.searches + 1,
            hits: sum.hits + i64::from(!found.is_empty()),
            micros: sum.micros + micros,
        };
        count_uses(&mut tally);
    }

    pub(super) async fn write_tally(&self) -> Result<(), Error> {
        let tally = std::mem::take(&mut *self.tally.lock());
        if !tally.searches.is_empty() {
            self.store.add_tally(&tally).await?;
        }
        self.searchers.lock().extend(tally.searches.into_keys().map(|(tenant, _)| tenant));
        Ok(())
    }

    /// Each layer's figures over the last days.
    pub(super) async fn health(&self, tenant: &str, days: i64) -> Result<Json, Error> {
        let (mut layers, limits) = (json!({}), &self.project.settings.retrieval_alerts);
        for layer in LAYERS {
            let Searches { searches, hits, micros } = self.store.searches(tenant, layer, days).await?;
            let (hit_rate, mean_ms) = (hits as f64 / searches as f64, (micros / searches.max(1)) as f64 / 1000.0);
            let alerts = [
                ("slow", mean_ms > limits.max_mean_latency.0.as_secs_f64() * 1000.0),
                ("low_hit_rate", hit_rate < limits.min_hit_rate),
            ];
            let alerts: Vec<_> =
                alerts.into_iter().filter(|(_, holds)| *holds && searches >= ENOUGH).map(|(alert, _)| alert).collect();
            layers[layer] = json!({ "searches": searches, "hit_rate": hit_rate, "mean_ms": (searches > 0).then_some(mean_ms), "alerts": alerts });
        }
        Ok(layers)
    }

    /// The last week's figures, and what has been found most often.
    pub async fn report(&self, tenant: &str) -> Result<Json, Error> {
        self.write_tally().await?;
        let mut report = self.health(tenant, 7).await?;
        report["memory"]["most_used"] = self.most_used_memories(tenant, MOST_USED).await?.into();
        let mut documents = Vec::new();
        for (id, uses) in self.store.most_used_documents(tenant, MOST_USED).await? {
            documents.extend(
                self.store
                    .document(id)
                    .await?
                    .map(|document| joined(self.describe(&document), json!({ "uses": uses }))),
            );
        }
        report["knowledge"]["most_used"] = documents.into();
        Ok(report)
    }
}
