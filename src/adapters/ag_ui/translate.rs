//! Turns the documents that a caller may see of a run into the protocol's events.

use std::collections::HashMap;

use bytes::Bytes;
use indexmap::IndexSet;
use serde_json::json;

use super::calls::Calls;
use super::input::RunInput;
use super::interrupt;
use super::layout::Layout;
use super::transcript::Transcript;
use super::watch::Thread;
use crate::engine::Status;
use crate::service::view::StatusDocument;
use crate::value::Json;
use crate::value::json::joined;
use crate::value::json::{items, text};

const PROTOCOL_VERSION: &str = "1.0";

pub struct Translator {
    thread: Thread,
    layout: Layout,
    /// The client's name for this stream. One of Heddle's runs takes another for each pause.
    run_id: String,
    /// Whether the client has a state that a patch can apply to.
    has_state: bool,
    transcript: Transcript,
    calls: Calls,
    /// The paths of the open steps.
    steps: IndexSet<String>,
    /// By path: the id of the message that its model is writing.
    replies: HashMap<String, String>,
}

impl Translator {
    pub fn new(thread: Thread, layout: Layout, input: RunInput) -> Self {
        let has_state = input.state.is_some();
        let (mut transcript, run_id) = (Transcript::new(input.messages), input.run_id);
        transcript.send(
            json!({ "type": "RUN_STARTED", "threadId": thread.id, "runId": run_id, "protocolVersion": PROTOCOL_VERSION }),
        );
        let (calls, steps, replies) = Default::default();
        Self { thread, layout, run_id, has_state, transcript, calls, steps, replies }
    }

    pub fn take_output(&mut self) -> Option<Bytes> {
        self.transcript.take_output()
    }

    /// Goes on from a status document, if there is one.
    pub fn pick_up(&mut self, status: &Json) {
        if status.is_null() {
            return;
        }
        self.calls = Calls::left_open(status, &self.transcript);
        // A page that was loaded afresh gets what came before the run. The run itself is about to be told again.
        if self.transcript.messages.is_empty()
            && let Some(mut earlier) = self.layout.conversation(&status["state"])
        {
            earlier.truncate(earlier.iter().rposition(|message| message.role == "user").map_or(0, |last| last + 1));
            self.transcript.messages = earlier;
            self.transcript.send_snapshot();
        }
    }

    pub fn hear(&mut self, event: &Json) {
        let (run, path, node) = (text(&event["run_id"]), text(&event["path"]), text(&event["node"]));
        let id = || format!("{run}:{}", event["seq"]);
        match text(&event["type"]) {
            "token" => {
                if let Some(id) = self.replies.get(path) {
                    self.transcript.add_text(id, node, text(&event["text"]));
                }
            }
            "token.reset" => {
                let lost = self.replies.iter().filter(|(own, _)| path.is_empty() || *own == path);
                lost.for_each(|(_, id)| self.transcript.retract_text(id));
            }
            // If the run is being told again, the client would add to what it has of it.
            "run.queued" => {
                self.transcript.remove(|id| id.starts_with(run));
                self.calls = Calls::default();
            }
            "node.started" => self.open_step(path),
            "node.completed" | "node.failed" => self.end_node(event),
            "model.started" => {
                self.replies.insert(path.into(), id()).iter().for_each(|lost| self.transcript.retract_text(lost))
            }
            "model.completed" => {
                let id = self.replies.remove(path).unwrap_or_else(id);
                self.transcript.complete_text(&id, node, text(&event["text"]));
            }
            "tool.started" => self.calls.start(id(), event, &mut self.transcript),
            "tool.completed" => self.calls.complete(event, &mut self.transcript),
            "run.interrupted" => self.calls.propose(run, &event["interrupt"], &mut self.transcript),
            "interrupt.resolved" => {
                self.open_step(path);
                self.calls.decide(event, self.thread.caller.user().is_none(), &mut self.transcript);
            }
            _ => {}
        }
    }

    /// Steps are named by their paths, as two that are open at once must differ.
    fn open_step(&mut self, path: &str) {
        if self.steps.insert(path.into()) {
            self.transcript.send(json!({ "type": "STEP_STARTED", "stepName": path }));
        }
    }

    fn end_node(&mut self, event: &Json) {
        let path = text(&event["path"]);
        let is_shared = self.has_state && !path.contains('/');
        let writes = event["writes"].as_object().filter(|_| is_shared).into_iter().flatten();
        let patch: Vec<_> = writes
            .filter(|(field, _)| self.layout.is_live(field))
            .map(|(field, value)| json!({ "op": "add", "path": format!("/{field}"), "value": value }))
            .collect();
        if !patch.is_empty() {
            self.transcript.send(json!({ "type": "STATE_DELTA", "delta": patch }));
        }
        if self.steps.swap_remove(path) {
            self.transcript.send(json!({ "type": "STEP_FINISHED", "stepName": path }));
        }
    }

    /// `status` is of a run that has paused or ended.
    pub fn finish(&mut self, status: &StatusDocument) {
        let (ending, mut status) = (status.status, json!(status));
        self.close_all();
        if ending.has_ended() {
            self.calls.end_run(&mut self.transcript);
        }
        // A paused agent has not written its turns yet, so until the end the client knows more than the thread.
        let stored = ending.has_ended().then(|| self.layout.conversation(&status["state"])).flatten();
        let snapshot = self.layout.snapshot(status["state"].take());
        self.transcript.send(json!({ "type": "STATE_SNAPSHOT", "snapshot": snapshot }));
        if stored.is_some() || ending == Status::Interrupted {
            stored.into_iter().for_each(|stored| self.transcript.messages = stored);
            self.transcript.send_snapshot();
        }
        match ending {
            Status::Failed => self.fail(text(&status["error"]["code"]), text(&status["error"]["message"])),
            Status::Cancelled => self.dismiss(),
            Status::Interrupted => {
                let describe = |open| interrupt::describe(&self.thread, text(&status["run_id"]), open);
                let interrupts: Vec<_> = items(&status["interrupts"]).iter().map(describe).collect();
                self.end(json!({ "outcome": { "type": "interrupt", "interrupts": interrupts } }));
            }
            _ => self.end(
                json!({ "outcome": { "type": "success" }, "result": { "status": ending, "error": status["error"] } }),
            ),
        }
    }

    pub fn dismiss(&mut self) {
        self.end(json!({ "outcome": { "type": "cancelled" } }));
    }

    pub fn fail(&mut self, code: &str, message: &str) {
        self.close_all();
        self.transcript.send(json!({ "type": "RUN_ERROR", "message": message, "code": code }));
    }

    fn end(&mut self, how: Json) {
        let event = json!({ "type": "RUN_FINISHED", "threadId": self.thread.id, "runId": self.run_id });
        self.transcript.send(joined(event, how));
    }

    fn close_all(&mut self) {
        self.replies.drain().for_each(|(_, id)| self.transcript.retract_text(&id));
        for path in self.steps.drain(..).rev() {
            self.transcript.send(json!({ "type": "STEP_FINISHED", "stepName": path }));
        }
    }
}
