//! How a workflow's fields divide into the protocol's `messages` and `state`.

use serde_json::json;

use super::input::RunInput;
use super::message::{self, Message};
use crate::service::Error;
use crate::state::Reducer;
use crate::value::{Json, JsonMap, Name};
use crate::workflow::{Field, InputRule, Workflow};

pub struct Layout {
    pub workflow: Workflow,
    listener: Option<Listener>,
}

/// The field that the user's messages go to.
enum Listener {
    Conversation(Name),
    Text(Name),
}

impl Layout {
    pub fn new(workflow: Workflow, input: &RunInput) -> Self {
        let conversations = workflow.state.iter().filter(|(_, field)| is_conversation(field));
        let conversation = conversations.min_by_key(|(name, _)| &***name != "messages");
        let lacks_text = |(name, field): &(&Name, &Field)| {
            field.input == Some(InputRule::Required)
                && json!(field.r#type) == "string"
                && !input.given().any(|(given, _)| **given == ***name)
        };
        let listener = match conversation {
            Some((name, _)) => Some(Listener::Conversation(name.clone())),
            None => workflow.state.iter().find(lacks_text).map(|(name, _)| Listener::Text(name.clone())),
        };
        Self { workflow, listener }
    }

    pub fn takes_messages(&self) -> bool {
        self.listener.is_some()
    }

    /// Whether the request has a value that a new run would carry over anyway.
    pub fn gives_kept_field(&self, input: &RunInput) -> bool {
        input.given().any(|(name, _)| self.workflow.state.get(&**name).is_some_and(is_kept_input))
    }

    /// A client sends back the whole of its last snapshot. So these are left out: a conversation, a field that is no
    /// input, and a kept one that still has its value in `current`, which its reducer might add again.
    pub fn input(&self, input: &RunInput, current: &Json) -> Result<JsonMap, Error> {
        let mut fields = JsonMap::new();
        for (name, value) in input.given() {
            match self.workflow.state.get(&**name) {
                Some(field) if is_conversation(field) => {}
                Some(field) if field.input.is_none() || (field.is_kept() && current[name] == *value) => {}
                _ => drop(fields.insert(name.clone(), value.clone())),
            }
        }
        let said = input.unanswered();
        fields.extend(match (&self.listener, said.last()) {
            (Some(Listener::Conversation(name)), Some(_)) => {
                Some((name.to_string(), said.into_iter().map(Message::to_turn).collect::<Result<_, _>>()?))
            }
            (Some(Listener::Text(name)), Some(last)) => Some((name.to_string(), last.to_text()?)),
            _ => None,
        });
        Ok(fields)
    }

    /// The thread's own transcript, if it keeps one that the caller may see.
    pub fn conversation(&self, state: &Json) -> Option<Vec<Message>> {
        state[&**self.get_conversation_field()?].as_array().map(|turns| message::from_turns(turns))
    }

    pub fn get_conversation_field(&self) -> Option<&Name> {
        if let Some(Listener::Conversation(name)) = &self.listener { Some(name) } else { None }
    }

    /// Leaves out what comes from `messages`, or it would come back as input.
    pub fn snapshot(&self, mut state: Json) -> Json {
        let is_spoken = |name: &str| {
            matches!(&self.listener, Some(Listener::Text(text)) if **text == *name)
                || self.workflow.state.get(name).is_some_and(is_conversation)
        };
        state.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, _| !is_spoken(name)));
        state
    }

    /// Whether a write alone gives the field's new value, and a request that is sent again would not differ by it.
    pub fn is_live(&self, name: &str) -> bool {
        self.workflow
            .state
            .get(name)
            .is_some_and(|field| field.reducer == Reducer::Replace && field.window.is_none() && field.input.is_none())
    }
}

fn is_conversation(field: &Field) -> bool {
    field.input.is_some() && field.reducer == Reducer::Messages
}

fn is_kept_input(field: &Field) -> bool {
    field.input.is_some() && field.is_kept()
}
