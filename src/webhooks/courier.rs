//! Delivers what is due to one receiver, at least once and in no fixed order.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use hyper::StatusCode;
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::Receiver;
use crate::runtime::{FailureLog, Runtime};
use crate::service::Mask;
use crate::settings::Webhook;
use crate::store::{DeliveryStatus, DueDelivery, StoreError};
use crate::transport;
use crate::value::Period;

const AT_ONCE: usize = 16;
/// For retries that have come due, and what other replicas have left.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// How long past its time-out a delivery stays claimed, should this process die with it.
const CLAIM_MARGIN: Duration = Duration::from_secs(3);

pub async fn run(runtime: Arc<Runtime>, receiver: Arc<Receiver>) {
    let mut sending = JoinSet::new();
    let mut failure_log = FailureLog::default();
    while !runtime.draining.is_cancelled() {
        while sending.try_join_next().is_some() {}
        let free_slot_count = AT_ONCE - sending.len();
        if free_slot_count > 0 {
            let due = claim_deliveries(&runtime, &receiver, free_slot_count).await;
            failure_log.record_result("claiming webhook deliveries", &due);
            for delivery in due.unwrap_or_default() {
                sending.spawn(deliver(runtime.clone(), receiver.clone(), delivery));
            }
        }
        let is_full = sending.len() == AT_ONCE;
        tokio::select! {
            _ = sending.join_next(), if is_full => {}
            () = receiver.has_mail.notified(), if !is_full => {}
            () = tokio::time::sleep(POLL_EVERY) => {}
            () = runtime.draining.cancelled() => {}
        }
    }
    sending.join_all().await;
}

/// Returns the deliveries to send. Those of a disabled webhook fail at once, and can be resent later.
async fn claim_deliveries(
    runtime: &Runtime,
    receiver: &Receiver,
    limit: usize,
) -> Result<Vec<DueDelivery>, StoreError> {
    const OUTCOME: &str = "not sent: the receiver has answered 410 Gone";
    let store = &runtime.store;
    let claimed_until = Period(receiver.webhook.timeout.0 + CLAIM_MARGIN).after(Timestamp::now());
    let due = store.claim_deliveries(&receiver.tenant, &receiver.name, claimed_until, limit).await?;
    if due.is_empty() || !store.is_webhook_disabled(&receiver.webhook).await? {
        return Ok(due);
    }
    for delivery in &due {
        store.settle_delivery(delivery, DeliveryStatus::Failed, OUTCOME, None).await?;
    }
    Ok(Vec::new())
}

async fn deliver(runtime: Arc<Runtime>, receiver: Arc<Receiver>, mut delivery: DueDelivery) {
    const WHO: &str = "the receiver";
    let webhook = &receiver.webhook;
    let body = match take_masked_body(&runtime, &mut delivery).await {
        Ok(body) => body,
        // The delivery is due again when its claim expires.
        Err(error) => {
            return tracing::warn!(%error, delivery = %delivery.id, "a webhook body could not be masked, and was not sent");
        }
    };
    let now = Timestamp::now().as_second();
    let headers = [
        ("webhook-id", delivery.id.to_string()),
        ("webhook-timestamp", now.to_string()),
        ("webhook-signature", signature(webhook, &format!("{}.{now}.", delivery.id), &body)),
    ];
    let url = webhook.url.parse().expect("checked with the settings");
    let request = transport::Request::new(hyper::Method::POST, &url, headers, Some(body)).expect("these are ASCII");
    let answer = tokio::time::timeout(webhook.timeout.0, runtime.client().send(WHO, request)).await;
    let (status_code, outcome, asked_wait) =
        match answer.unwrap_or_else(|_| Err(transport::timed_out(WHO, webhook.timeout))) {
            Ok(answer) => (Some(answer.status()), answer.status().to_string(), answer.retry_after()),
            Err(error) => (None, error.message, None),
        };
    let is_gone = status_code == Some(StatusCode::GONE);
    let retry_delay = webhook.retry_after.get((delivery.attempts as usize).saturating_sub(1)).filter(|_| !is_gone);
    let (status, again_at) = match retry_delay {
        _ if status_code.is_some_and(|code| code.is_success()) => (DeliveryStatus::Delivered, None),
        Some(wait) => {
            // Spread, so that a receiver that comes back is not met by everything at once.
            let wait = Period(wait.0.mul_f64(1.0 + fastrand::f64() / 10.0)).max(asked_wait.unwrap_or(*wait));
            (DeliveryStatus::Pending, Some(wait.after(Timestamp::now())))
        }
        None => {
            tracing::warn!(webhook = &*receiver.name, delivery = %delivery.id, outcome, "a webhook delivery was given up");
            (DeliveryStatus::Failed, None)
        }
    };
    let record_attempt = async {
        if is_gone {
            tracing::warn!(webhook = &*receiver.name, "the receiver answered 410 Gone, so the webhook is disabled");
            runtime.store.disable_webhook(webhook).await?;
        }
        runtime.store.settle_delivery(&delivery, status, &outcome, again_at).await
    };
    if let Err(error) = record_attempt.await {
        tracing::warn!(%error, delivery = %delivery.id, "a webhook attempt was not recorded, and will be repeated");
    }
}

/// A value can become sensitive after the body was stored.
async fn take_masked_body(runtime: &Runtime, delivery: &mut DueDelivery) -> anyhow::Result<Vec<u8>> {
    let secrets = runtime.store.list_delivery_secrets(delivery).await?;
    let body = std::mem::take(&mut delivery.body);
    if secrets.is_empty() {
        return Ok(body);
    }
    let mask = Mask { caller: None, secrets: &secrets, outputs: None };
    Ok(serde_json::to_vec(&mask.document(serde_json::from_slice(&body)?))?)
}

/// One signature for each secret, separated by spaces.
fn signature(webhook: &Webhook, id_and_time: &str, body: &[u8]) -> String {
    let signatures = webhook.list_signing_keys().map(|key| {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
        format!("v1,{}", STANDARD.encode(mac.chain_update(id_and_time).chain_update(body).finalize().into_bytes()))
    });
    signatures.collect::<Vec<_>>().join(" ")
}
