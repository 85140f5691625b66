//! One run's clients: a backend that starts it, a frontend that follows it, and operators who decide. Each
//! request goes to any replica, and is repeated until it is answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use reqwest::Method;

use crate::support::*;

pub type Addresses = Arc<parking_lot::RwLock<Vec<Client>>>;

/// A frozen replica is given up after this long.
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Customer {
    pub thread: String,
    pub user: String,
    pub addresses: Addresses,
    pub random: fastrand::Rng,
}

/// What the clients were told.
#[derive(Default)]
pub struct Story {
    pub thread: String,
    pub events: Vec<Value>,
    /// When an approval was first sent that turned out to win.
    pub approved_at: Option<Instant>,
    /// How many decisions on the payment were answered as having won.
    pub winners: usize,
    pub is_lost: bool,
}

pub async fn insist(
    addresses: &Addresses,
    mut random: fastrand::Rng,
    path: &str,
    post: Option<(&str, Value)>,
) -> (u16, Value) {
    loop {
        let replica = addresses.read()[random.usize(..3)].clone();
        let request = match &post {
            Some((key, body)) => replica.request(Method::POST, path).header("idempotency-key", *key).json(body),
            None => replica.request(Method::GET, path).header("accept", "application/json"),
        };
        if let Ok(response) = request.timeout(TIMEOUT).send().await
            && let (code @ (..=428 | 500), Ok(body)) = (response.status().as_u16(), response.json().await)
        {
            return (code, body);
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..1000))).await;
    }
}

impl Customer {
    pub async fn order(mut self) -> Story {
        let mut story = Story { thread: self.thread.clone(), ..Story::default() };
        let start = json!({ "workflow": "order", "user_id": self.user });
        story.is_lost =
            insist(&self.addresses, self.random.fork(), &format!("{}/run", self.thread), Some(("start", start)))
                .await
                .0
                != 202;
        while !(story.is_lost
            || story.events.last().is_some_and(|event| event.get("error").is_some() && event.get("node").is_none()))
        {
            self.follow(&mut story).await;
            tokio::time::sleep(Duration::from_millis(self.random.u64(..1000))).await;
        }
        story
    }

    /// Until the stream ends, breaks or stalls.
    async fn follow(&mut self, story: &mut Story) -> Option<()> {
        let (replica, last) = (
            self.addresses.read()[self.random.usize(..3)].clone(),
            story.events.last().map_or(0, |event| event["seq"].as_u64().unwrap()),
        );
        let request = replica.request(Method::GET, &format!("{}/events", self.thread)).header("last-event-id", last);
        let response = tokio::time::timeout(TIMEOUT, request.send()).await.ok()?.ok()?;
        story.is_lost |= matches!(response.status().as_u16(), 204 | 404 | 500);
        let chunks = futures_util::stream::unfold(response.error_for_status().ok()?, async |mut response| {
            let chunk = tokio::time::timeout(TIMEOUT, response.chunk()).await.ok()?.ok()??;
            Some((Ok::<_, !>(chunk), response))
        });
        let mut frames = std::pin::pin!(sse_stream::SseByteStream::new(chunks));
        while let Some(frame) = frames.next().await {
            let frame = frame.ok()?;
            let Some(data) = frame.id.and(frame.data) else { continue };
            story.events.push(serde_json::from_str(&data).unwrap());
            if let Some(interrupt) = story.events.last()?.get("interrupt").cloned() {
                self.decide(&interrupt, story).await;
            }
        }
        Some(())
    }

    async fn decide(&mut self, interrupt: &Value, story: &mut Story) {
        // Nobody asks for a repeat, so no second call is excused.
        let decisions: &[&str] = match (interrupt["kind"] == "in_doubt", self.random.u8(..10)) {
            (true, _) => &["done"],
            (_, 0) => &["reject"],
            (_, 1..=3) => &["approve", "reject"],
            _ => &["approve"],
        };
        let (path, sent_at) = (format!("{}/resume", self.thread), Instant::now());
        let operators = decisions.iter().map(|decision| {
            let (key, body) = (
                format!("{} {decision}", interrupt["id"].as_str().unwrap()),
                json!({ "interrupt_id": interrupt["id"], "decision": decision }),
            );
            let (addresses, random, path) = (&self.addresses, self.random.fork(), &path);
            async move { (*decision, insist(addresses, random, path, Some((&key, body))).await.0) }
        });
        for (decision, code) in futures_util::future::join_all(operators).await {
            story.winners += usize::from(code == 202 && decision != "done");
            story.approved_at = story.approved_at.or((code == 202 && decision == "approve").then_some(sent_at));
        }
    }
}
