//! A run's progress, as the events of a stream.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::str::FromStr;

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::messages::{self, Values};
use super::modes::{MessageFormat, Modes};
use super::{cards, documents};
use crate::engine::Status;
use crate::journal::Path;
use crate::service::{Beat, Progress, Scene};
use crate::value::json::{joined, one_or_many, text};
use crate::value::{Json, Name};

/// An event's id: the number in the journal that it comes of, and its place among those that do.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Position(u64, u32);

impl FromStr for Position {
    type Err = std::num::ParseIntError;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        let (seq, place) = id.split_once('.').unwrap_or((id, ""));
        Ok(Self(seq.parse()?, place.parse()?))
    }
}

/// A model's reply on its way.
struct Draft {
    id: Uuid,
    step: u32,
    /// The text that the client has of it. `None` once a token may have been missed.
    sent: Option<String>,
    /// The client may have some of it, from this stream or from the one before.
    is_known: bool,
}

pub struct Frames {
    modes: Modes,
    run: Uuid,
    joined_at: u64,
    /// The client has had all up to here.
    had: Position,
    position: Position,
    drafts: HashMap<Path, Draft>,
    /// For each task under way, the ids of its replies so far.
    replies: HashMap<Path, HashSet<Uuid>>,
    /// The ids of the messages whose `messages/metadata` this stream has sent.
    described_ids: HashSet<String>,
    out: Vec<u8>,
}

impl Frames {
    /// For the turn that was just taken. All that the journal held before it counts as had, unless it is a repeat.
    pub fn opening(modes: Modes, progress: &Progress) -> Self {
        let had = if progress.is_retold { Position::default() } else { Position(progress.joined_at, u32::MAX) };
        Self::new(modes, progress, had).announced()
    }

    /// The run is announced only once, as a hook takes a second time for a retry, and rewinds.
    pub fn rejoining(modes: Modes, progress: &Progress, had: Option<Position>) -> Self {
        let frames = Self::new(modes, progress, had.unwrap_or_default());
        if had.is_none() { frames.announced() } else { frames }
    }

    fn new(modes: Modes, &Progress { run, joined_at, .. }: &Progress, had: Position) -> Self {
        let (position, drafts, replies, out) = Default::default();
        Self { modes, run, joined_at, had, position, drafts, replies, described_ids: HashSet::new(), out }
    }

    fn announced(mut self) -> Self {
        self.write("metadata", &json!({ "run_id": self.run, "attempt": 1 }));
        self
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.out)
    }

    /// `seq` is that of the beat's event, which a token does not have.
    pub fn add(&mut self, seq: Option<u64>, beat: Beat) {
        if let Some(seq) = seq.filter(|seq| *seq > self.position.0) {
            self.position = Position(seq, 0);
        }
        match beat {
            Beat::Step(scene) if self.modes.values && self.is_new() => self.write("values", &Values::of(&scene())),
            Beat::ReplyBegan { path, message_id, step } if self.modes.messages.is_some() && self.covers(path) => {
                self.begin_reply(path, message_id, step)
            }
            Beat::Token { path, text } => self.token(path, text),
            Beat::ReplyEnded { path, event } => self.end_reply(path, event),
            Beat::Wrote { path, step, writes, conversations, extended } if self.covers(path) => {
                self.wrote(path, step, || messages::written(writes(), conversations), extended)
            }
            Beat::Settled(scene) => self.settle(&scene),
            _ => {}
        }
    }

    /// Ends a stream that the client should not come back to.
    pub fn fail(&mut self, code: &str, message: &str) {
        self.write("error", &json!({ "error": code, "message": message }));
    }

    fn covers(&self, path: &Path) -> bool {
        self.modes.subgraphs || path.scope().is_root()
    }

    fn begin_reply(&mut self, path: &Path, id: Uuid, step: u32) {
        let is_live = self.position.0 > self.joined_at;
        let is_known = is_live || self.position.0 <= self.had.0;
        let draft = Draft { id, step, sent: is_live.then(String::new), is_known };
        // A second try, or a repair, takes the place of the reply before it.
        if !self.replies.entry(path.clone()).or_default().insert(id) && self.position > self.had {
            self.retract(path, &draft);
        }
        self.drafts.insert(path.clone(), draft);
    }

    fn token(&mut self, path: &Path, text: Option<&str>) {
        let Some(text) = text else {
            let lost = self.drafts.iter_mut().filter(|(own, _)| path.is_root() || *own == path);
            return lost.for_each(|(_, draft)| draft.sent = None);
        };
        if let Some(Draft { id, step, sent: Some(sent), .. }) = self.drafts.get_mut(path) {
            sent.push_str(text);
            let step = *step;
            if self.modes.messages == Some(MessageFormat::Cumulative) {
                let partial = json!(Chunk { r#type: "ai", id: *id, content: sent });
                self.write_cumulative("messages/partial", path, step, &partial);
            } else {
                let chunk = Chunk { r#type: "AIMessageChunk", id: *id, content: text };
                self.message(path, step, &chunk);
            }
        }
    }

    /// Clients join the chunks of one id, so this sends only what they lack, or else has them start again.
    fn end_reply(&mut self, path: &Path, event: &dyn Fn() -> Json) {
        let Some(draft) = self.drafts.remove(path) else { return };
        if self.position.0 < self.had.0 {
            return;
        }
        let event = event();
        let text = event["text"].as_str().unwrap_or_default();
        let rest = draft.sent.as_ref().and_then(|sent| text.strip_prefix(sent.as_str()));
        if rest.is_none() && draft.is_known && self.position >= self.had {
            self.retract(path, &draft);
        }
        let calls = event["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
        if (text.is_empty() && calls.is_empty()) || !self.is_new() {
            return;
        }
        let tool_calls: Json = calls.iter().map(messages::tool_call).collect();
        if self.modes.messages == Some(MessageFormat::Cumulative) {
            let reply = json!({ "type": "ai", "id": draft.id, "content": text, "tool_calls": tool_calls });
            return self.write_cumulative("messages/complete", path, draft.step, &reply);
        }
        let piece = |(index, call): (usize, &Json)| json!({ "type": "tool_call_chunk", "index": index, "id": call["id"], "name": call["name"], "args": call["arguments"] });
        let calls = json!({
            "tool_calls": tool_calls,
            "tool_call_chunks": calls.iter().enumerate().map(piece).collect::<Json>(),
            "chunk_position": "last",
        });
        let chunk = Chunk { r#type: "AIMessageChunk", id: draft.id, content: rest.unwrap_or(text) };
        self.message(path, draft.step, &joined(json!(chunk), calls));
    }

    fn retract(&mut self, path: &Path, draft: &Draft) {
        if self.modes.messages == Some(MessageFormat::Cumulative) {
            let empty = json!(Chunk { r#type: "ai", id: draft.id, content: "" });
            self.write_cumulative("messages/partial", path, draft.step, &empty);
        } else {
            self.message(path, draft.step, &Chunk { r#type: "remove", id: draft.id, content: "" });
        }
    }

    fn wrote(&mut self, path: &Path, step: u32, writes: impl FnOnce() -> Json, extended: &[Name]) {
        let has_replied = self.replies.remove(path).is_some();
        let has_messages = self.modes.messages.is_some() && !extended.is_empty();
        if !(has_messages || self.modes.updates) || self.position.0 < self.had.0 {
            return;
        }
        let writes = writes();
        let added =
            extended.iter().filter(|_| has_messages).filter_map(|field| writes.get(&**field)).flat_map(one_or_many);
        // A model's replies have gone already, as chunks.
        for message in added.filter(|message| !(has_replied && message["type"] == "ai")) {
            if !self.is_new() {
                continue;
            }
            if self.modes.messages == Some(MessageFormat::Cumulative) {
                self.write_cumulative("messages/complete", path, step, message);
            } else {
                self.message(path, step, message);
            }
        }
        if self.modes.updates && self.is_new() {
            let writes = Some(&writes).filter(|writes| writes.as_object().is_some_and(|fields| !fields.is_empty()));
            self.write(&namespaced("updates", path), &json!({ path.node(): writes }));
        }
    }

    fn settle(&mut self, scene: &Scene) {
        // A step that was cut short has not shown its writes.
        if self.modes.values && scene.status != Status::Completed && self.is_new() {
            self.write("values", &Values::of(scene));
        }
        let interrupts = cards::interrupts(scene);
        for (event, is_wanted) in [("updates", self.modes.updates), ("values", self.modes.values)] {
            if is_wanted && !interrupts.is_empty() && self.is_new() {
                self.write(event, &json!({ "__interrupt__": interrupts }));
            }
        }
        if let Some(error) = documents::error(scene)
            && self.is_new()
        {
            self.write("error", &error);
        }
    }

    /// Takes the next position, and says whether the client has yet to get what stands there.
    fn is_new(&mut self) -> bool {
        self.position.1 += 1;
        self.position > self.had
    }

    fn message(&mut self, path: &Path, step: u32, message: &impl Serialize) {
        self.write(&namespaced("messages", path), &(message, Origin::new(path, step, self.run)));
    }

    /// The mode `messages` has no namespaces, and sends a message's origin once, before the message.
    fn write_cumulative(&mut self, event: &str, path: &Path, step: u32, message: &Json) {
        let id = text(&message["id"]);
        if self.described_ids.insert(id.into()) {
            // It has no event id, so a client that reconnects right after it still gets the message.
            self.write_data("messages/metadata", &json!({ id: { "metadata": Origin::new(path, step, self.run) } }));
            self.out.push(b'\n');
        }
        self.write(event, &[message]);
    }

    /// What cannot be replayed, such as a token, has the id of what came before it.
    fn write(&mut self, event: &str, data: &impl Serialize) {
        let Position(seq, place) = if self.position > self.had { self.position } else { self.had };
        self.write_data(event, data);
        let _ = write!(self.out, "id: {seq}.{place}\n\n");
    }

    fn write_data(&mut self, event: &str, data: &impl Serialize) {
        let _ = write!(self.out, "event: {event}\ndata: ");
        serde_json::to_writer(&mut self.out, data).expect("an event is plain data");
        self.out.push(b'\n');
    }
}

#[derive(Serialize)]
struct Chunk<'a> {
    r#type: &'static str,
    id: Uuid,
    content: &'a str,
}

#[derive(Serialize)]
struct Origin<'a> {
    langgraph_node: &'a str,
    langgraph_step: u32,
    langgraph_checkpoint_ns: &'a Path,
    run_id: Uuid,
}

impl<'a> Origin<'a> {
    fn new(path: &'a Path, step: u32, run_id: Uuid) -> Self {
        Self { langgraph_node: path.node(), langgraph_step: step, langgraph_checkpoint_ns: path, run_id }
    }
}

fn namespaced(event: &str, path: &Path) -> String {
    let scope = path.scope();
    if scope.is_root() { event.into() } else { format!("{event}|{}", scope.as_str().replace('/', "|")) }
}
