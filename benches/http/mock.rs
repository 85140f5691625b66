//! The tool and the model that the workloads call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio::time::Instant;

const ROUNDS: usize = 10;
pub const TOKENS: u32 = 200;
pub const TOKEN_GAP: Duration = Duration::from_millis(20);
const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];

pub struct Mock {
    pub url: String,
    /// Each token is the time since this at which it was sent, in microseconds.
    pub epoch: Instant,
    /// Calls of `echo` wait while this is locked for writing.
    pub gate: Arc<RwLock<()>>,
    /// The JSON that the tool `document` gives.
    pub document: Arc<Mutex<Bytes>>,
    tool_calls: Arc<AtomicU64>,
}

impl Mock {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let mock = Self {
            url: format!("http://{}", listener.local_addr()?),
            epoch: Instant::now(),
            gate: Arc::default(),
            document: Arc::default(),
            tool_calls: Arc::default(),
        };
        let (calls, epoch) = (mock.tool_calls.clone(), mock.epoch);
        let answer = Bytes::from(json!({ "message": "m".repeat(200) }).to_string());
        let tool = move |_: Bytes| async move {
            calls.fetch_add(1, Ordering::Relaxed);
            (JSON, answer)
        };
        let (calls, gate, document) = (mock.tool_calls.clone(), mock.gate.clone(), mock.document.clone());
        let echo = move |body: Bytes| async move {
            calls.fetch_add(1, Ordering::Relaxed);
            drop(gate.read().await);
            (JSON, body)
        };
        let model = move |_: Bytes| async move { (EVENTS, tokens(epoch)) };
        let router = Router::new()
            .route("/tool", post(tool))
            .route("/echo", post(echo))
            .route("/document", get(move || async move { (JSON, document.lock().clone()) }))
            .route("/talker/chat/completions", post(talking_model))
            .route("/v1/chat/completions", post(model))
            .route("/v1/embeddings", post(embeddings))
            .route("/instant/chat/completions", post(instant_model))
            .layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router.with_state(())).into_future());
        Ok(mock)
    }

    pub fn tool_calls(&self) -> u64 {
        self.tool_calls.load(Ordering::Relaxed)
    }
}

fn tokens(epoch: Instant) -> Body {
    let start = Instant::now();
    let chunks = stream::iter(1..=TOKENS).then(move |index| async move {
        tokio::time::sleep_until(start + TOKEN_GAP * index).await;
        format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{} \"}}}}]}}\n\n", epoch.elapsed().as_micros())
    });
    let end = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
    Body::from_stream(chunks.chain(stream::iter([end.into()])).map(Ok::<_, !>))
}

/// Counts a token for each text.
async fn embeddings(axum::Json(request): axum::Json<Value>) -> String {
    let texts = request["input"].as_array().map_or(&[][..], Vec::as_slice);
    let data: Vec<_> = texts
        .iter()
        .map(|text| format!(r#"{{"embedding":{:?}}}"#, crate::corpus::embed(text.as_str().unwrap_or_default())))
        .collect();
    format!(r#"{{"data":[{}],"usage":{{"prompt_tokens":{}}}}}"#, data.join(","), texts.len())
}

/// Asks for the tool until it has had `ROUNDS` results.
async fn instant_model(request: String) -> impl axum::response::IntoResponse {
    reply(&request, ROUNDS, "tool", json!({}))
}

/// Asks for `echo` with random text, as often as its prompt says with `rounds=N;`.
async fn talking_model(request: String) -> impl axum::response::IntoResponse {
    let rounds = request.split_once("rounds=").and_then(|(_, rest)| rest.split_once(';')?.0.parse().ok());
    reply(&request, rounds.unwrap_or(0), "echo", json!({ "text": crate::wide::inputs::remark() }))
}

fn reply(request: &str, rounds: usize, tool: &str, arguments: Value) -> impl axum::response::IntoResponse + use<> {
    let round = request.matches("tool_call_id").count();
    let call = json!({ "index": 0, "id": format!("call_{round}"), "function": { "name": tool, "arguments": arguments.to_string() } });
    let delta = if round < rounds { json!({ "tool_calls": [call] }) } else { json!({ "content": "done" }) };
    let chunk = json!({ "choices": [{ "delta": delta, "finish_reason": "stop" }], "usage": { "prompt_tokens": 100, "completion_tokens": 10 } });
    (EVENTS, format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}
