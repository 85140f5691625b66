//! The webhooks' outbox. Its rows are claimed by being due: a cursor would skip a late commit.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::select::Select;
use super::{Store, StoreError, on_either};
use crate::journal::Secrets;
use crate::settings::Webhook;
use crate::value::Name;

/// One event, for one webhook.
pub struct Delivery {
    pub id: Uuid,
    pub webhook: Name,
    pub seq: i64,
    pub kind: &'static str,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
}

impl DeliveryStatus {
    fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}

#[derive(sqlx::FromRow)]
pub struct DueDelivery {
    thread: Uuid,
    pub id: Uuid,
    pub body: Vec<u8>,
    /// This one included.
    pub attempts: i32,
    /// When its claim runs out, which no other claim on it shares.
    due_at: i64,
}

#[derive(Default)]
pub struct DeliveryFilter<'a> {
    pub webhook: Option<&'a str>,
    pub thread_id: Option<&'a str>,
    pub status: Option<DeliveryStatus>,
    pub id: Option<Uuid>,
    pub before: Option<Uuid>,
}

#[derive(sqlx::FromRow)]
pub struct DeliveryRow {
    pub id: Uuid,
    pub webhook: String,
    pub thread_id: String,
    pub seq: i64,
    pub kind: String,
    pub status: String,
    pub attempts: i32,
    pub created_at: i64,
    pub tried_at: Option<i64>,
    pub due_at: Option<i64>,
    pub outcome: Option<String>,
}

fn format_disabled_mark(webhook: &Webhook) -> String {
    format!("disabled webhook {}/{}", webhook.tenant(), webhook.name())
}

impl Store {
    /// The sensitive values of the delivery's thread, including those recorded after its event.
    pub async fn list_delivery_secrets(&self, delivery: &DueDelivery) -> Result<Secrets, StoreError> {
        Ok(self.load_secrets(&[delivery.thread]).await?.remove(&delivery.thread).unwrap_or_default())
    }

    /// Takes up to `limit` due deliveries. Any that is not settled by `until` is due again.
    pub async fn claim_deliveries(
        &self,
        tenant: &str,
        webhook: &str,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<DueDelivery>, StoreError> {
        let text = sqlx::AssertSqlSafe(format!(
            "with due as materialized (select thread, id from deliveries where tenant = $1 and webhook = $2 and due_at <= $3
                 order by due_at limit $5 {})
             update deliveries set due_at = $4, tried_at = $3, attempts = attempts + 1 where (thread, id) in (select thread, id from due)
             returning thread, id, body, attempts, due_at",
            self.skip_locked()
        ));
        Ok(on_either!(self, |writing| sqlx::query_as(text)
            .bind(tenant)
            .bind(webhook)
            .bind(Timestamp::now().as_microsecond())
            .bind(until.as_microsecond())
            .bind(limit as i64)
            .fetch_all(writing))?)
    }

    /// Records an attempt, unless the delivery has since been claimed again or asked for anew.
    pub async fn settle_delivery(
        &self,
        claim: &DueDelivery,
        status: DeliveryStatus,
        outcome: &str,
        again_at: Option<Timestamp>,
    ) -> Result<(), StoreError> {
        const QUERY: &str = "update deliveries set status = $4, outcome = $5, due_at = $6 where thread = $1 and id = $2 and due_at = $3 returning 1";
        let _: Option<i32> = on_either!(self, |writing| sqlx::query_scalar(QUERY)
            .bind(claim.thread)
            .bind(claim.id)
            .bind(claim.due_at)
            .bind(status.as_str())
            .bind(outcome)
            .bind(again_at.map(Timestamp::as_microsecond))
            .fetch_optional(writing))?;
        Ok(())
    }

    /// Makes a delivery due now, with all its attempts before it.
    pub async fn renew_delivery(&self, tenant: &str, id: Uuid) -> Result<(), StoreError> {
        const QUERY: &str = "update deliveries set status = 'pending', attempts = 0, due_at = $3 where tenant = $1 and id = $2 returning 1";
        let _: Option<i32> = on_either!(self, |writing| sqlx::query_scalar(QUERY)
            .bind(tenant)
            .bind(id)
            .bind(Timestamp::now().as_microsecond())
            .fetch_optional(writing))?;
        Ok(())
    }

    /// The tenant and name of each webhook that has pending deliveries.
    pub async fn list_pending_webhooks(&self) -> Result<Vec<(String, String)>, StoreError> {
        const QUERY: &str = "select distinct tenant, webhook from deliveries where due_at is not null order by 1, 2";
        Ok(on_either!(self, |reading| sqlx::query_as(QUERY).fetch_all(reading))?)
    }

    /// Moves the undelivered deliveries of `old_name` to `new_name`, and makes the pending ones due now.
    pub async fn reassign_deliveries(&self, tenant: &str, old_name: &str, new_name: &str) -> Result<(), StoreError> {
        const QUERY: &str =
            "update deliveries set webhook = $3, due_at = case when status = 'pending' then $4 else due_at end
            where tenant = $1 and webhook = $2 and status <> 'delivered'";
        let now = Timestamp::now().as_microsecond();
        Ok(on_either!(self, |writing| async {
            sqlx::query(QUERY).bind(tenant).bind(old_name).bind(new_name).bind(now).execute(writing).await.map(drop)
        })?)
    }

    /// Fails a webhook's deliveries that were due before `cutoff`, and returns their count.
    pub async fn fail_overdue_deliveries(
        &self,
        tenant: &str,
        webhook: &str,
        cutoff: Timestamp,
        outcome: &str,
    ) -> Result<u64, StoreError> {
        const QUERY: &str = "update deliveries set status = 'failed', due_at = null, outcome = $4
            where tenant = $1 and webhook = $2 and due_at < $3";
        Ok(on_either!(self, |writing| async {
            let query = sqlx::query(QUERY).bind(tenant).bind(webhook).bind(cutoff.as_microsecond()).bind(outcome);
            query.execute(writing).await.map(|result| result.rows_affected())
        })?)
    }

    /// Whether the webhook's present URL has answered 410.
    pub async fn is_webhook_disabled(&self, webhook: &Webhook) -> Result<bool, StoreError> {
        Ok(self.get_mark_value(&format_disabled_mark(webhook)).await? == Some(webhook.compute_url_digest()))
    }

    pub async fn disable_webhook(&self, webhook: &Webhook) -> Result<(), StoreError> {
        self.set_mark_value(&format_disabled_mark(webhook), &webhook.compute_url_digest()).await
    }

    pub async fn enable_webhook(&self, webhook: &Webhook) -> Result<(), StoreError> {
        self.delete_mark(&format_disabled_mark(webhook)).await
    }

    /// Newest first.
    pub async fn deliveries(
        &self,
        tenant: &str,
        filter: &DeliveryFilter<'_>,
        limit: usize,
    ) -> Result<Vec<DeliveryRow>, StoreError> {
        const COLUMNS: &str =
            "id, webhook, (select name from threads where key = thread) as thread_id, seq, type as kind,
            status, attempts, created_at, tried_at, due_at, outcome";
        let select = Select::of_thread(COLUMNS, "deliveries where", tenant, filter.thread_id)
            .and("webhook = ?", filter.webhook)
            .with_status("status", filter.status.map(DeliveryStatus::as_str), "delivered")
            .and("id = ?", filter.id)
            .and("id < ?", filter.before);
        select.fetch(self, "id desc", limit).await
    }
}
