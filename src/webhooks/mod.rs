//! Signed webhooks, from an outbox that is committed with the events. Each receiver has a task of
//! its own, so that a dead one delays no other.

mod courier;
mod names;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use names::assign_names;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::engine::Thread;
use crate::journal::Event;
use crate::runtime::{Outbox, Runtime};
use crate::service::webhook_body;
use crate::settings::{Settings, Webhook};
use crate::store::{Delivery, StoreError, ThreadName};
use crate::value::Name;

const CLEANUP_INTERVAL: Duration = Duration::from_secs(600);
/// Long enough for a rolling deployment, in which other replicas still have the webhook, or to undo its removal.
const REMOVAL_GRACE_PERIOD: Duration = Duration::from_secs(24 * 3600);

pub struct Webhooks(Vec<Arc<Receiver>>);

struct Receiver {
    name: Name,
    tenant: Name,
    webhook: Webhook,
    has_mail: Notify,
}

impl Webhooks {
    pub fn new(settings: &Settings) -> Self {
        let receivers = settings.webhooks.iter().map(|webhook| {
            Arc::new(Receiver {
                name: webhook.name(),
                tenant: webhook.tenant(),
                webhook: webhook.clone(),
                has_mail: Notify::new(),
            })
        });
        Self(receivers.collect())
    }

    pub fn start(&self, runtime: &Arc<Runtime>) {
        for receiver in &self.0 {
            let task = courier::run(runtime.clone(), receiver.clone());
            runtime.spawn(runtime.supervisor.supervise_task("delivering webhooks", task));
        }
        runtime.repeat("failing the deliveries of removed webhooks", CLEANUP_INTERVAL, fail_orphaned_deliveries);
    }

    fn of(&self, tenant: &str) -> impl Iterator<Item = &Arc<Receiver>> {
        self.0.iter().filter(move |receiver| *receiver.tenant == *tenant)
    }
}

/// A delivery that stayed pending would also exempt its thread from `retention.threads` indefinitely.
async fn fail_orphaned_deliveries(runtime: Arc<Runtime>) -> Result<(), StoreError> {
    const OUTCOME: &str = "not sent: the webhook is no longer in heddle.yaml";
    let webhooks = &runtime.project().settings.webhooks;
    let cutoff = Timestamp::now() - REMOVAL_GRACE_PERIOD;
    for (tenant, name) in runtime.store.list_pending_webhooks().await? {
        if !webhooks.iter().any(|webhook| *webhook.tenant() == *tenant && *webhook.name() == *name) {
            let failed_count = runtime.store.fail_overdue_deliveries(&tenant, &name, cutoff, OUTCOME).await?;
            tracing::warn!(
                tenant,
                webhook = name,
                failed_count,
                "a webhook with undelivered events is not in heddle.yaml"
            );
        }
    }
    Ok(())
}

impl Outbox for Webhooks {
    fn deliveries(&self, name: &ThreadName, thread: &Thread, events: &[Event]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for receiver in self.of(&name.tenant) {
            let wanted =
                events.iter().filter(|event| receiver.webhook.events.iter().any(|kind| **kind == *event.fact.kind()));
            deliveries.extend(wanted.map(|event| Delivery {
                id: Uuid::now_v7(),
                webhook: receiver.name.clone(),
                seq: event.seq as i64,
                kind: event.fact.kind(),
                body: webhook_body(thread, event).to_string().into_bytes(),
            }));
        }
        deliveries
    }

    fn posted(&self, tenant: &str, deliveries: &[Delivery]) {
        let addressed =
            self.of(tenant).filter(|receiver| deliveries.iter().any(|delivery| delivery.webhook == receiver.name));
        addressed.for_each(|receiver| receiver.has_mail.notify_one());
    }
}
