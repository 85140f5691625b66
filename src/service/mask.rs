//! The one filter between a thread and whoever looks at it.

use super::outputs::Outputs;
use super::view;
use crate::access::Caller;
use crate::journal::{Event, Fact, Failure, Interrupt, Secrets, mask_json};
use crate::state::State;
use crate::value::Json;

/// The parts of an event that hold users', models' or tools' data.
const DATA: [&str; 13] = [
    "input",
    "writes",
    "args",
    "result",
    "text",
    "tool_calls",
    "message",
    "title",
    "details",
    "value",
    "comment",
    "metadata",
    "messages",
];

/// What a thread's secrets, and the rules for end users, let one caller see of it.
pub struct Mask<'a> {
    /// None for a webhook's receiver.
    pub caller: Option<&'a Caller>,
    pub secrets: &'a Secrets,
    /// Set for an end user.
    pub outputs: Option<&'a Outputs>,
}

impl Mask<'_> {
    pub fn event(&self, event: &Event) -> Json {
        let whole = view::event(event);
        let mut document = self.document(match self.outputs {
            Some(outputs) => outputs.event(event, whole),
            None => whole,
        });
        if let Fact::Interrupted(interrupt) = &event.fact {
            document["interrupt"] = self.interrupt(interrupt);
        }
        document
    }

    /// A caller who may decide an interrupt sees all of it, unmasked.
    pub fn interrupt(&self, interrupt: &Interrupt) -> Json {
        let document = view::interrupt(interrupt);
        match self.caller.is_some_and(|caller| caller.may_decide(interrupt)) {
            true => document,
            false if self.outputs.is_some() => Outputs::interrupt(document),
            _ if self.secrets.is_empty() => document,
            _ => {
                let mut masked = self.document(document.clone());
                if masked != document {
                    masked["is_masked"] = true.into();
                }
                masked
            }
        }
    }

    pub fn failure(&self, failure: &Failure) -> Json {
        let document = view::failure(failure);
        if self.outputs.is_some() { Outputs::failure(&document) } else { self.document(document) }
    }

    pub fn document(&self, mut document: Json) -> Json {
        for (key, value) in document.as_object_mut().filter(|_| !self.secrets.is_empty()).into_iter().flatten() {
            if DATA.contains(&key.as_str()) {
                self.hide(key, value);
            } else {
                *value = self.document(value.take());
            }
        }
        document
    }

    pub fn state(&self, state: State) -> State {
        let state = match self.outputs {
            Some(outputs) => outputs.state(state),
            None => state,
        };
        if self.secrets.is_empty() { state } else { state.edited(|field, value| self.hide(field, value)) }
    }

    pub fn hide(&self, key: &str, value: &mut Json) {
        if !self.secrets.is_empty() {
            mask_json(self.secrets, key, value);
        }
    }
}
