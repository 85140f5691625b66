//! Group commit, without a timer: while one transaction is in flight, appends from all threads
//! queue, and go together in the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::error::{ErrorClass, classify_error};
use super::health::CommitHealth;
use super::{Append, StoreError, within};

const MOST_APPENDS: usize = 512;
const MOST_BYTES: usize = 4 << 20;

pub trait Writer: Send + 'static {
    /// Writes a batch in one transaction, and returns the ids of the appends that won.
    fn write(&mut self, batch: &[&Append]) -> impl Future<Output = sqlx::Result<Vec<i64>>> + Send;
}

struct Pending {
    append: Arc<Append>,
    verdict: oneshot::Sender<Result<bool, StoreError>>,
}

pub struct Committer {
    /// Needs no bound of its own: each thread has at most one append in it.
    queue: mpsc::UnboundedSender<Pending>,
    pub(super) health: Arc<CommitHealth>,
}

impl Committer {
    pub fn spawn(mut writer: impl Writer) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Pending>();
        let committer = Self { queue: sender, health: Arc::default() };
        let health = committer.health.clone();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let mut bytes = first.append.weight();
                let mut batch = vec![first];
                while batch.len() < MOST_APPENDS
                    && bytes < MOST_BYTES
                    && let Ok(next) = queue.try_recv()
                {
                    bytes += next.append.weight();
                    batch.push(next);
                }
                // Two replicas that lock the same threads in the same order cannot deadlock.
                batch.sort_by_key(|pending| pending.append.thread);
                write(&mut writer, batch, &health).await;
            }
        });
        committer
    }

    pub async fn wait_for_exit(&self) {
        self.queue.closed().await;
    }

    pub async fn commit(&self, append: Arc<Append>) -> Result<bool, StoreError> {
        let (verdict, answer) = oneshot::channel();
        let _ = self.queue.send(Pending { append, verdict });
        answer.await.unwrap_or_else(|_| Err(sqlx::Error::WorkerCrashed.into()))
    }
}

async fn write(writer: &mut impl Writer, batch: Vec<Pending>, health: &CommitHealth) {
    let mut parts = vec![batch];
    while let Some(mut part) = parts.pop() {
        let appends: Vec<_> = part.iter().map(|pending| &*pending.append).collect();
        // All commits wait for this one, so a link that has gone silent is soon given up.
        let mebibytes = appends.iter().map(|append| append.weight() as u64).sum::<u64>() >> 20;
        let winners = match within(Duration::from_secs(10 + mebibytes), writer.write(&appends)).await {
            // The transaction was rolled back, and a single append may be the cause.
            Err(error) if part.len() > 1 && classify_error(&error) != ErrorClass::Outage => {
                let rest = part.split_off(part.len() / 2);
                parts.extend([rest, part]);
                continue;
            }
            result => result.map_err(StoreError::from),
        };
        health.record_result(winners.as_ref().map(drop).map_err(Clone::clone));
        for Pending { append, verdict } in part {
            let _ = verdict.send(winners.as_ref().map(|winners| winners.contains(&append.id)).map_err(Clone::clone));
        }
    }
}
