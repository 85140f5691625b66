//! LangGraph's API: driven by its own clients, and by hand where they would not go.

mod callers;
mod clients;
mod decisions;
mod history;
mod refusals;
mod repeats;
mod streams;
mod threads;
mod transcripts;

use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::Method;

use crate::support::*;

const CHAT: &str = r#"
name: chat
public: true
state:
  messages: { reducer: messages, input: required, output: true }
start: reply
nodes:
  reply:
    output: true
    agent: { model: m, messages: "{{ state.messages }}", tools: [look, mail, pay] }
    set: { messages: "{{ result.messages }}" }
"#;

/// A server with keys, whose model does what the last message says.
async fn start(store: Store, workflows: &[&str]) -> App {
    let app = App::with_keys(store, &[&[CHAT], workflows].concat()).await;
    let crashes = AtomicUsize::new(0);
    app.mock().respond(MODEL, move |request, _| {
        let last = list(&request.body["messages"]).last().unwrap();
        let (text, stalled) =
            (last["content"].as_str().unwrap(), Reply::says("Back again now").pausing_at(1, &Gate::default()));
        match text {
            _ if list(&request.body["messages"])
                .iter()
                .nth_back(2)
                .is_some_and(|asked| asked["content"] == "twice") =>
            {
                Reply::calls(&[("mail", r#"{"to":"bob"}"#)])
            }
            _ if last["role"] == "tool" => {
                Reply::says(if text.contains(r#""success":true"#) { "Paid" } else { "Not paid" })
            }
            "pay" => Reply::calls(&[("pay", r#"{"amount":40}"#)]),
            "mail" | "twice" => Reply::calls(&[("mail", r#"{"to":"ann"}"#)]),
            "both" => Reply::calls(&[("mail", r#"{"to":"ann"}"#), ("pay", r#"{"amount":40}"#)]),
            "fail" => Reply::json(400, json!({ "error": { "message": "private-cause" } })),
            "stall" => stalled,
            "crash" if crashes.fetch_add(1, Ordering::Relaxed).is_multiple_of(2) => stalled,
            "crash" => Reply::says("Back again now"),
            _ => Reply::says("Hello there, friend"),
        }
    });
    app
}

fn saying(text: &str) -> Value {
    let input = json!({ "messages": [{ "type": "human", "content": text }] });
    json!({ "assistant_id": "chat", "input": input, "if_not_exists": "create" })
}

fn deciding(decisions: Value) -> Value {
    json!({ "assistant_id": "chat", "command": { "resume": { "decisions": decisions } } })
}

fn approving() -> Value {
    deciding(json!([{ "type": "approve" }]))
}

/// A client whose paths are below `/langgraph`.
struct Adapter(Client);

impl Adapter {
    fn with_key(server: &Client, key: &str) -> Self {
        Self(server.with("x-api-key", key))
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.0.request(method, &format!("/langgraph{path}"))
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Answer {
        Client::send(self.request(method, path).json(body)).await
    }

    async fn get(&self, path: &str) -> Answer {
        Client::send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Answer {
        self.send(Method::POST, path, &body).await
    }

    async fn wait(&self, thread: &str, body: Value) -> Answer {
        self.post(&format!("/threads/{thread}/runs/wait"), body).await
    }

    /// Sends `decision` under the id of the thread's interrupt.
    async fn decide_by_id(&self, thread: &str, decision: Value) -> Answer {
        let state = self.state(thread).await;
        let resume = json!({ state["interrupts"][0]["id"].as_str().unwrap(): { "decisions": [decision] } });
        self.wait(thread, json!({ "assistant_id": "chat", "command": { "resume": resume } })).await
    }

    async fn state(&self, thread: &str) -> Value {
        self.get(&format!("/threads/{thread}/state")).await.expect(200)
    }
}
