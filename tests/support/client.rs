//! A client of the HTTP API.

use std::ops::Deref;

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder};

use super::{PATIENCE, Value, eventually, json, list, pluck};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    http: reqwest::Client,
    headers: HeaderMap,
}

pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Deref for Answer {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.body
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn expect_problem(self, status: u16, code: &str) -> Value {
        assert_eq!((self.code, &self.body["code"]), (status, &json!(code)), "{}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], status);
        self.body
    }
}

impl Client {
    pub fn new(url: String) -> Self {
        // Loading the system's certificates would take longer than most tests.
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(Policy::none())
            .timeout(PATIENCE)
            .build()
            .unwrap();
        Self { url, http, headers: HeaderMap::new() }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(header, value.parse().unwrap());
        client
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with("authorization", &format!("Bearer {key}"))
    }

    /// The same server, for an end user whose token names every workflow.
    pub async fn for_user(&self, user_id: &str) -> Self {
        let workflows = pluck(list(&self.get("/v1/workflows").await.expect(200)["items"]), "name");
        self.with_token(json!({ "user_id": user_id, "workflows": workflows })).await
    }

    /// The same server, with a token that this client mints from `request`.
    pub async fn with_token(&self, request: Value) -> Self {
        self.with_key(self.post("/v1/tokens", request).await.expect(200)["token"].as_str().unwrap())
    }

    /// A console session, and the token of its forms.
    pub async fn sign_in(&self, key: &str) -> (Self, String) {
        let answer = self.post_form("/console/sign-in", &[("key", key)]).await;
        let session = self.with("cookie", answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap());
        let page = session.get("/").await.expect(200);
        let token =
            page.as_str().unwrap().split(r#"name="form_token" value=""#).nth(1).unwrap().split('"').next().unwrap();
        (session, token.into())
    }

    pub async fn post_form(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        Self::send(self.request(Method::POST, path).body(serde_urlencoded::to_string(fields).unwrap())).await
    }

    /// A path that does not start with `/` is below `/v1/threads/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = if path.starts_with('/') { "" } else { "/v1/threads/" };
        self.http.request(method, format!("{}{base}{path}", self.url)).headers(self.headers.clone())
    }

    pub async fn send(request: RequestBuilder) -> Answer {
        let response = request.send().await.unwrap();
        let (code, headers, text) =
            (response.status().as_u16(), response.headers().clone(), response.text().await.unwrap());
        Answer { code, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }

    pub async fn get(&self, path: &str) -> Answer {
        Self::send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        Self::send(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        Self::send(self.request(Method::DELETE, path)).await
    }

    /// Runs for a user until the first pause, or the end.
    pub async fn run_for(&self, user_id: &str, thread: &str, workflow: &str, input: Value) -> Value {
        self.post(&format!("{thread}/run?wait=30"), json!({ "workflow": workflow, "user_id": user_id, "input": input }))
            .await
            .expect(200)
    }

    /// Starts a run, and does not wait for it.
    pub async fn submit(&self, thread: &str, workflow: &str, input: Value) -> Value {
        self.post(&format!("{thread}/run"), json!({ "workflow": workflow, "input": input })).await.expect(202)
    }

    /// Runs until the first pause, or the end.
    pub async fn run(&self, thread: &str, workflow: &str, input: Value) -> Value {
        self.post(&format!("{thread}/run?wait=30"), json!({ "workflow": workflow, "input": input })).await.expect(200)
    }

    /// Answers one interrupt, and waits for the next pause or the end.
    pub async fn answer(&self, thread: &str, interrupt: &Value, mut body: Value) -> Answer {
        body["interrupt_id"] = interrupt["id"].clone();
        self.post(&format!("{thread}/resume?wait=30"), body).await
    }

    /// Decides the first interrupt of a status document.
    pub async fn decide(&self, status: &Value, decision: &str) -> Value {
        self.answer(status["thread_id"].as_str().unwrap(), &status["interrupts"][0], json!({ "decision": decision }))
            .await
            .expect(200)
    }

    pub async fn status(&self, thread: &str) -> Value {
        self.get(&format!("{thread}/status")).await.expect(200)
    }

    pub async fn until(&self, thread: &str, status: &str) -> Value {
        let has_come =
            async || Some(self.get(&format!("{thread}/status")).await.body).filter(|now| now["status"] == status);
        eventually(&format!("{thread} to be {status}"), has_come).await
    }

    /// The thread's events so far.
    pub async fn journal(&self, thread: &str) -> Vec<Value> {
        list(&self.with("accept", "application/json").get(&format!("{thread}/events")).await.expect(200)["items"])
            .to_vec()
    }

    pub async fn events_of_type(&self, thread: &str, kind: &str) -> Vec<Value> {
        self.journal(thread).await.into_iter().filter(|event| event["type"] == kind).collect()
    }

    /// The value of one line of `/metrics`, or 0 if there is none.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").await.expect(200);
        let value = text.as_str().unwrap().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn follow(&self, path: &str) -> Events {
        Events::open(self.request(Method::GET, path)).await
    }

    pub async fn stream(&self, path: &str, body: Value) -> Events {
        Events::open(self.request(Method::POST, path).header("accept", "text/event-stream").json(&body)).await
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Frame {
    pub id: String,
    pub event: String,
    pub data: Value,
}

/// An event stream, read by the letter of the SSE format.
pub struct Events {
    pub response: reqwest::Response,
    unread: Vec<u8>,
    pub heartbeats: usize,
}

impl Events {
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new(), heartbeats: 0 }
    }

    pub async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = String::from_utf8(self.unread.drain(..=end).collect()).unwrap();
                self.heartbeats += usize::from(line.starts_with(':'));
                return Some(line.trim_end().to_owned());
            }
            self.unread.extend(self.response.chunk().await.unwrap()?);
        }
    }

    pub async fn frame(&mut self) -> Option<Frame> {
        let mut frame = Frame::default();
        loop {
            match self.line().await?.split_once(": ") {
                Some(("id", id)) => frame.id = id.into(),
                Some(("event", event)) => frame.event = event.into(),
                Some(("data", data)) => frame.data = serde_json::from_str(data).unwrap(),
                Some(_) => {}
                None => return Some(frame),
            }
        }
    }

    /// One of the API's own events, whose frame must repeat its number and type.
    pub async fn next(&mut self) -> Option<Value> {
        let Frame { id, event, data } = self.frame().await?;
        assert_eq!((id, &json!(event)), (data.get("seq").map_or_default(Value::to_string), &data["type"]));
        Some(data)
    }

    /// Up to and including the first event of a type.
    pub async fn through(&mut self, kind: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while events.last().is_none_or(|last: &Value| last["type"] != kind) {
            events.push(self.next().await.unwrap_or_else(|| panic!("the stream ended before {kind}")));
        }
        events
    }

    /// Until the server closes the stream.
    pub async fn text_up_to(&mut self, expected: &str) {
        let mut text = String::new();
        while text != expected {
            text += self.through("token").await.last().unwrap()["text"].as_str().unwrap();
            assert!(expected.starts_with(&text), "{text}");
        }
    }

    pub async fn rest(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}
