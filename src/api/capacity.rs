//! Bounds on the requests that are open at once, and on the bodies that they hold. Past either, a request is
//! refused at once, which costs less than making it wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::Problem;
use crate::settings::Limits;

/// Smaller bodies are bounded by their number, so large ones never keep out a decision or a cancel.
const SMALL_BODY: usize = 16 << 10;
/// How many bodies of the largest size may be held at once.
const LARGEST_BODIES: usize = 16;

pub struct Capacity {
    most_requests: usize,
    most_bytes: usize,
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

/// What one request holds, until it has been answered.
pub struct Share {
    capacity: Arc<Capacity>,
    bytes: AtomicUsize,
}

impl Capacity {
    pub fn new(limits: &Limits) -> Self {
        Self {
            most_requests: limits.max_open_requests.get() as usize,
            most_bytes: LARGEST_BODIES * limits.max_request_bytes.get() as usize,
            requests: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        }
    }

    pub fn open_requests(&self) -> usize {
        self.requests.load(Relaxed)
    }
}

impl Share {
    fn release_body(&self) {
        self.capacity.bytes.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }

    /// Called with the body's length as it grows.
    pub fn hold_body(&self, length: usize) -> Result<(), Problem> {
        let large = length.saturating_sub(SMALL_BODY);
        let more = large - self.bytes.swap(large, Relaxed);
        if more > 0 && self.capacity.bytes.fetch_add(more, Relaxed) + more > self.capacity.most_bytes {
            return Err(overloaded("holds as many large bodies as it has room for"));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.capacity.requests.fetch_sub(1, Relaxed);
        self.release_body();
    }
}

pub async fn admit(State(capacity): State<Arc<Capacity>>, mut request: Request, next: Next) -> Response {
    // A busy server must still be seen to be alive, and how busy it is.
    if matches!(request.uri().path(), "/healthz" | "/readyz" | "/metrics") {
        return next.run(request).await;
    }
    let is_full = capacity.requests.fetch_add(1, Relaxed) >= capacity.most_requests;
    let share = Arc::new(Share { capacity, bytes: AtomicUsize::new(0) });
    if is_full {
        return overloaded("has as many requests open as `limits.max_open_requests` allows").into_response();
    }
    request.extensions_mut().insert(share.clone());
    let response = next.run(request).await;
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    share.release_body();
    response.map(|stream| Body::from_stream(stream.into_data_stream().inspect(move |_| _ = &share)))
}

fn overloaded(how: &str) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", format!("the server {how}; try again in a moment"))
}
