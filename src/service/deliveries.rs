//! What webhooks are sent, and the record of it.

use serde_json::json;
use uuid::Uuid;

use super::mask::Mask;
use super::request::check_ids;
use super::view::records::{Delivery, Webhook};
use super::view::{Page, time};
use super::{Error, Service};
use crate::access::{Caller, Right};
use crate::engine::Thread;
use crate::journal::Event;
use crate::settings;
use crate::store::{DeliveryFilter, DeliveryRow};
use crate::value::Json;
use crate::value::json::joined;

/// A receiver can decide nothing, so it sees no secrets.
pub fn webhook_body(thread: &Thread, event: &Event) -> Json {
    let mask = Mask { caller: None, secrets: &thread.secrets, outputs: None };
    joined(
        mask.event(event),
        // Standard Webhooks names the event's time `timestamp`.
        json!({ "timestamp": event.at, "thread_id": thread.name, "workflow": thread.workflow, "user_id": thread.user_id }),
    )
}

impl Service {
    /// Of a URL only the origin is shown, as its path is often a secret.
    pub async fn webhooks(&self, caller: &Caller) -> Result<Page<Webhook>, Error> {
        caller.require(Right::Oversee)?;
        let mut items = Vec::new();
        for webhook in self.list_tenant_webhooks(caller) {
            let origin = url::Url::parse(&webhook.url).ok().map(|url| url.origin().ascii_serialization());
            let disabled = self.runtime.store.is_webhook_disabled(webhook).await?;
            items.push(Webhook { name: webhook.name(), origin, events: webhook.events.clone(), disabled });
        }
        Ok(Page { items, next: None })
    }

    fn list_tenant_webhooks(&self, caller: &Caller) -> impl Iterator<Item = &settings::Webhook> {
        self.runtime.project().settings.webhooks.iter().filter(|webhook| webhook.tenant() == caller.tenant)
    }

    /// Newest first.
    pub async fn deliveries(
        &self,
        caller: &Caller,
        filter: DeliveryFilter<'_>,
        limit: usize,
    ) -> Result<Page<Delivery>, Error> {
        caller.require(Right::Oversee)?;
        check_ids([("webhook", filter.webhook), ("thread_id", filter.thread_id)])?;
        let rows = self.runtime.store.deliveries(&caller.tenant, &filter, limit + 1).await?;
        Ok(Page::of(&rows, limit, |row| row.id, item))
    }

    /// Under the same id, whatever became of it before. Enables its webhook again after a 410.
    pub async fn resend(&self, caller: &Caller, id: &str) -> Result<Json, Error> {
        caller.require(Right::Oversee)?;
        let id: Uuid = id.parse().unwrap_or_default();
        let filter = DeliveryFilter { id: Some(id), ..Default::default() };
        let store = &self.runtime.store;
        let rows = store.deliveries(&caller.tenant, &filter, 1).await?;
        if let Some(row) = rows.first()
            && let Some(webhook) = self.list_tenant_webhooks(caller).find(|webhook| *webhook.name() == *row.webhook)
        {
            store.enable_webhook(webhook).await?;
        }
        store.renew_delivery(&caller.tenant, id).await?;
        let mut page = self.deliveries(caller, filter, 1).await?;
        page.items
            .pop()
            .map(|delivery| json!(delivery))
            .ok_or_else(|| Error::unknown("delivery_not_found", "there is no such delivery"))
    }
}

fn item(row: &DeliveryRow) -> Delivery {
    Delivery {
        id: row.id,
        webhook: row.webhook.clone(),
        thread_id: row.thread_id.clone(),
        seq: row.seq,
        r#type: row.kind.clone(),
        status: row.status.clone(),
        attempts: row.attempts,
        outcome: row.outcome.clone(),
        created_at: time(row.created_at),
        tried_at: row.tried_at.and_then(time),
        next_attempt_at: row.due_at.and_then(time),
    }
}
