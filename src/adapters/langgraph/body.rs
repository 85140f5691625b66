//! Answers that are sent in pieces. One that fails is cut rather than ended, so that its client comes back.

use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream;
use serde_json::json;

use super::documents;
use super::frames::Frames;
use super::messages::Values;
use crate::api::Problem;
use crate::api::sse::{HEARTBEAT, kept_open};
use crate::service::{Error, Progress, Scene, Wait};

pub fn events(progress: Progress, frames: Frames, heartbeat: Duration) -> Response {
    let chunks = stream::try_unfold(Some((progress, frames)), async |going| {
        let Some((mut progress, mut frames)) = going else { return Ok(None) };
        loop {
            let goes_on = match progress.next(|seq, beat| frames.add(seq, beat)).await {
                Err(Error::Denied(denied)) => {
                    let Problem { code, detail, .. } = denied.into();
                    frames.fail(code, &detail);
                    false
                }
                other => other?,
            };
            // News that this caller may not see must not put off the heartbeat.
            match frames.take() {
                chunk if chunk.is_empty() && goes_on => {}
                chunk => return Ok(Some((chunk.into(), goes_on.then_some((progress, frames))))),
            }
        }
    });
    kept_open("text/event-stream", chunks, heartbeat, HEARTBEAT)
}

/// A run's last values. If it is still going the headers leave at once, as they say where to come back to.
pub fn outcome(scene: &Scene, wait: Option<Wait>, heartbeat: Duration) -> Response {
    match wait {
        None => ([(header::CONTENT_TYPE, "application/json")], last_values(scene)).into_response(),
        Some(wait) => {
            let values = stream::once(async { wait.settled().await.map(|scene| last_values(&scene)) });
            kept_open("application/json", values, heartbeat, b"\n")
        }
    }
}

/// A JSON list, each of whose items is made only once the client has taken those before it.
pub fn list(items: impl Iterator<Item = serde_json::Result<Vec<u8>>> + Send + 'static) -> Response {
    let mark = |text: &'static str| Ok(Bytes::from(text));
    let items = items
        .enumerate()
        .flat_map(move |(index, item)| (index > 0).then(|| mark(",")).into_iter().chain([item.map(Bytes::from)]));
    let chunks = [mark("[")].into_iter().chain(items).chain([mark("]")]);
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(stream::iter(chunks))).into_response()
}

fn last_values(scene: &Scene) -> Bytes {
    let text = match documents::error(scene) {
        Some(error) => serde_json::to_vec(&json!({ "__error__": error })),
        None => serde_json::to_vec(&Values { scene, with_interrupts: true }),
    };
    text.expect("a state is plain data").into()
}
