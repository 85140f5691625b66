//! Server-sent events.

use std::sync::OnceLock;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::openapi::{Operation, Output};
use crate::service::view::shapes;
use crate::service::{Error, Subscription};
use crate::value::Json;

/// A comment with no blank line after it, which some clients would hand on as an empty event.
pub const HEARTBEAT: &[u8] = b": heartbeat\n";

/// A stream that fails is cut rather than ended, so that its client knows to reconnect.
pub fn respond(subscription: Subscription, heartbeat: Duration) -> Response {
    let chunks = stream::try_unfold(subscription, async |mut subscription| {
        let mut chunk = Vec::new();
        // News that this caller may not see must not put off the heartbeat.
        while chunk.is_empty() {
            let append = |document: &dyn Fn() -> Json, shared: Option<&OnceLock<Bytes>>| {
                chunk.extend_from_slice(shared.unwrap_or(&OnceLock::new()).get_or_init(|| frame(&document())));
            };
            if !subscription.next(append).await? {
                return Ok::<_, Error>(None);
            }
        }
        Ok(Some((Bytes::from(chunk), subscription)))
    });
    kept_open("text/event-stream", chunks, heartbeat, HEARTBEAT)
}

/// An answer that lasts as long as its chunks come. `filler` breaks each silence of `heartbeat`.
pub fn kept_open(
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
    heartbeat: Duration,
    filler: &'static [u8],
) -> Response {
    let (mut chunks, mut silence) = (Box::pin(chunks), Box::pin(tokio::time::sleep(heartbeat)));
    let chunks = stream::poll_fn(move |context| {
        let chunk = match chunks.poll_next_unpin(context) {
            Poll::Pending => silence.as_mut().poll(context).map(|()| Some(Ok(Bytes::from_static(filler)))),
            chunk => chunk,
        };
        if chunk.is_ready() {
            silence.as_mut().reset(Instant::now() + heartbeat);
        }
        chunk
    });
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-cache, no-store, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

/// JSON escapes its line breaks, so no text can end a frame or forge another.
fn frame(data: &Json) -> Bytes {
    let id = data.get("seq").map_or_default(|seq| format!("id: {seq}\n"));
    format!("{id}event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default()).into()
}

/// A subscription as a handler's answer, with the time between its heartbeats.
pub struct EventStream(pub Subscription, pub Duration);

impl IntoResponse for EventStream {
    fn into_response(self) -> Response {
        respond(self.0, self.1)
    }
}

impl Output for EventStream {
    /// OpenAPI 3.1 has no word for a stream's items, so this is the schema that 3.2 gives as `itemSchema`.
    fn describe(operation: &mut Operation) {
        let data = operation.schemas.sent::<shapes::Event>();
        let frame = json!({
            "description": "Each frame of the stream.",
            "type": "object",
            "properties": {
                "id": { "description": "The event's `seq`. Tokens have none.", "type": "string" },
                "event": { "description": "The event's `type`.", "type": "string" },
                "data": { "type": "string", "contentMediaType": "application/json", "contentSchema": data },
            },
            "required": ["event", "data"],
        });
        operation.answers(StatusCode::OK, "text/event-stream", frame);
    }
}
