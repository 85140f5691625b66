//! One server that plays every model and tool, and records each request that reaches it.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Value, json, wait_until};

pub const MODEL: &str = "/v1/chat/completions";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub text: String,
    pub bytes: Bytes,
    pub at: std::time::Instant,
    pub body: Value,
}

/// Holds replies back until it is opened.
#[derive(Clone, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn opening_in(delay: std::time::Duration) -> Self {
        let gate = Self::default();
        let opener = gate.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            opener.open();
        });
        gate
    }

    pub fn open(&self) {
        self.0.cancel();
    }
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    chunks: Vec<Bytes>,
    /// Which chunk waits for the gate. At 0, the status line waits too.
    gate: Option<(usize, Gate)>,
    breaks_off: bool,
    gap: Option<std::time::Duration>,
}

impl Reply {
    pub fn raw(status: u16, content_type: &str, chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        let chunks = chunks.into_iter().map(Into::into).collect();
        Self {
            status,
            headers: vec![("content-type", content_type.into())],
            chunks,
            gate: None,
            breaks_off: false,
            gap: None,
        }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::raw(status, "application/json", [body.to_string()])
    }

    pub fn ok() -> Self {
        Self::json(200, json!({ "ok": true }))
    }

    /// Server-sent frames, with no end marker.
    pub fn frames(frames: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(200, "text/event-stream", frames.into_iter().map(|frame| format!("data: {frame}\n\n")))
    }

    pub fn delta(delta: Value) -> Value {
        json!({ "object": "chat.completion.chunk", "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] })
    }

    /// A whole chat completion. It costs 0.00044 USD at the prices in the shared settings.
    pub fn completion(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> Self {
        let finish = json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish_reason }] });
        let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": { "cached_tokens": 400 } });
        Self::frames(deltas.into_iter().map(Self::delta).chain([finish, json!({ "choices": [], "usage": usage })]))
            .done()
    }

    pub fn done(mut self) -> Self {
        self.chunks.push("data: [DONE]\n\n".into());
        self
    }

    /// A model's text, a word at a time.
    pub fn says(text: impl ToString) -> Self {
        Self::completion(text.to_string().split_inclusive(' ').map(|word| json!({ "content": word })), "stop")
    }

    /// A complete chat completion whose cost is unknown.
    pub fn says_without_usage(text: &str) -> Self {
        Self::frames([json!({ "choices": [{ "delta": { "content": text }, "finish_reason": "stop" }] })]).done()
    }

    /// A model's tool calls, with the ids `call_NAME`.
    pub fn calls(calls: &[(&str, &str)]) -> Self {
        let call = |(index, (name, arguments)): (usize, &(&str, &str))| {
            let function = json!({ "name": name, "arguments": arguments });
            json!({ "tool_calls": [{ "index": index, "id": format!("call_{name}"), "type": "function", "function": function }] })
        };
        Self::completion(calls.iter().enumerate().map(call), "tool_calls")
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn behind(self, gate: &Gate) -> Self {
        self.pausing_at(0, gate)
    }

    pub fn pausing_at(self, chunk: usize, gate: &Gate) -> Self {
        Self { gate: Some((chunk, gate.clone())), ..self }
    }

    pub fn never() -> Self {
        Self::ok().behind(&Gate::default())
    }

    /// Drops the connection after the chunks.
    pub fn breaking_off(self) -> Self {
        Self { breaks_off: true, ..self }
    }

    /// As a real model does, takes this long over each chunk.
    pub fn trickling(self, gap: std::time::Duration) -> Self {
        Self { gap: Some(gap), ..self }
    }

    pub fn byte_by_byte(self) -> Self {
        Self { chunks: self.chunks.concat().into_iter().map(|byte| vec![byte].into()).collect(), ..self }
    }
}

type Responder = Arc<dyn Fn(&Request, usize) -> Reply + Send + Sync>;

#[derive(Default)]
struct Records {
    requests: Vec<Request>,
    counts: HashMap<String, usize>,
    responders: HashMap<String, Responder>,
}

pub struct Mock {
    pub url: String,
    records: Arc<Mutex<Records>>,
}

impl Mock {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), records: Arc::default() };
        let router = axum::Router::new().fallback(respond).layer(axum::extract::DefaultBodyLimit::disable());
        let listener = axum::serve::ListenerExt::tap_io(listener, |connection| drop(connection.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router.with_state(mock.records.clone())).into_future());
        mock
    }

    /// `responder` also gets how many requests came to the path before.
    pub fn respond(&self, path: &str, responder: impl Fn(&Request, usize) -> Reply + Send + Sync + 'static) {
        self.records.lock().responders.insert(path.into(), Arc::new(responder));
    }

    /// Replies in order, from now on. The last is repeated.
    pub fn on(&self, path: &str, replies: impl Into<Vec<Reply>>) {
        let (replies, before) = (replies.into(), self.count(path));
        self.respond(path, move |_, seen| replies[(seen - before).min(replies.len() - 1)].clone());
    }

    pub fn model(&self, replies: impl Into<Vec<Reply>>) {
        self.on(MODEL, replies);
    }

    pub fn all(&self) -> Vec<Request> {
        self.records.lock().requests.clone()
    }

    pub fn requests(&self, path: &str) -> Vec<Request> {
        self.records.lock().requests.iter().filter(|request| request.uri.path() == path).cloned().collect()
    }

    pub fn bodies(&self, path: &str) -> Value {
        self.requests(path).into_iter().map(|request| request.body).collect()
    }

    pub fn model_requests(&self) -> Vec<Request> {
        self.requests(MODEL)
    }

    pub fn count(&self, path: &str) -> usize {
        self.records.lock().counts.get(path).copied().unwrap_or(0)
    }

    pub async fn received(&self, path: &str, count: usize) {
        wait_until(&format!("{count} requests to {path}"), async || self.count(path) >= count).await;
    }

    pub async fn model_received(&self, count: usize) {
        self.received(MODEL, count).await;
    }
}

async fn respond(
    State(records): State<Arc<Mutex<Records>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let (text, at) = (String::from_utf8_lossy(&bytes).into_owned(), std::time::Instant::now());
    let request =
        Request { method, uri, headers, body: serde_json::from_str(&text).unwrap_or_default(), text, bytes, at };
    let reply = {
        let mut records = records.lock();
        let count = records.counts.entry(request.uri.path().into()).or_default();
        let seen = std::mem::replace(count, *count + 1);
        let reply =
            records.responders.get(request.uri.path()).map_or_else(Reply::ok, |responder| responder(&request, seen));
        records.requests.push(request);
        reply
    };
    if let Some((0, gate)) = &reply.gate {
        gate.0.cancelled().await;
    }
    let chunks =
        reply.chunks.into_iter().map(Ok).chain(reply.breaks_off.then(|| Err(std::io::Error::other("broken off"))));
    let body = stream::iter(chunks.enumerate()).then(move |(index, chunk)| {
        let gate = reply.gate.clone().filter(|(at, _)| *at == index);
        async move {
            match (gate, reply.gap) {
                (Some((_, gate)), _) => gate.0.cancelled().await,
                (None, Some(gap)) => tokio::time::sleep(gap).await,
                // Lets each chunk leave in a packet of its own.
                (None, None) => tokio::task::yield_now().await,
            }
            chunk
        }
    });
    let response = reply
        .headers
        .iter()
        .fold(Response::builder().status(reply.status), |response, (name, value)| response.header(*name, value));
    response.body(Body::from_stream(body)).unwrap()
}
