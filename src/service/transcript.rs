//! Chat clients that send their whole transcript with each request. A thread's history cannot be rewritten, so a
//! message that the thread has is ignored, and an edited one is rejected: as a new message, it could repeat an action.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use super::{Error, RunRequest, Subscription, ThreadHandle, request};
use crate::engine::{Command, IfBusy, Refusal, Source, Thread, World};
use crate::journal::Receipt;
use crate::runtime::{self, Subject, Until};
use crate::state::{Entry, Message, Reducer};
use crate::template::to_json;
use crate::value::{Json, JsonMap, Name};

/// The engine puts this before the id of each message from an end user.
const USER_ID_PREFIX: &str = "user:";

/// The stored id of a client's message. It covers the content, so that no other content can replace the message.
#[derive(Clone, Copy, PartialEq)]
pub struct MessageId<'a> {
    pub client_id: &'a str,
    pub content_digest: &'a str,
}

impl<'a> MessageId<'a> {
    pub fn parse(stored_id: &'a str) -> Option<Self> {
        let (client_id, content_digest) = stored_id.strip_prefix(USER_ID_PREFIX)?.rsplit_once('~')?;
        Some(Self { client_id, content_digest })
    }
}

impl std::fmt::Display for MessageId<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{USER_ID_PREFIX}{}~{}", self.client_id, self.content_digest)
    }
}

/// What a client has of a thread when it sends a message.
pub struct ClientTranscript {
    /// The field that stores the messages, if the workflow has one.
    pub conversation: Option<Name>,
    /// The client's id of the message that starts the run.
    pub trigger_id: String,
    /// The client's ids of all its messages.
    pub client_ids: HashSet<String>,
    /// The [`MessageId`] of each message in the run's input.
    pub input_ids: Vec<String>,
}

pub const MESSAGE_EDITED: Refusal = Refusal::Conflict {
    code: "message_edited",
    message: "the thread has a message with this `id` and different `content`. An edit could repeat an action, so \
        restore the message or reload the chat, and send the correction as a new message",
};

const STALE_TRANSCRIPT: Refusal = Refusal::Conflict {
    code: "stale_transcript",
    message: "`messages` has earlier messages of the thread, but not its latest user message, which cannot be \
        replaced; reload the chat, and send the message again",
};

impl ClientTranscript {
    fn check(&self, thread: &Thread, receipt: &Receipt) -> Result<(), Refusal> {
        if thread.run_of_key(&receipt.key).is_some() {
            return Ok(());
        }
        // The receipts also cover a workflow that stores no messages, and those that a `window` has dropped.
        if thread.has_request_digest(&receipt.digest) {
            return Err(MESSAGE_EDITED);
        }
        let stored_ids = self.list_stored_ids(thread);
        let from_clients: Vec<_> = stored_ids.iter().filter_map(|id| MessageId::parse(id)).collect();
        let is_edited = |sent: MessageId| {
            !from_clients.contains(&sent) && from_clients.iter().any(|stored| stored.client_id == sent.client_id)
        };
        if self.input_ids.iter().filter_map(|id| MessageId::parse(id)).any(is_edited) {
            return Err(MESSAGE_EDITED);
        }
        // Some frontends edit by truncating the transcript, and giving the message a new id.
        let is_known = |stored: &MessageId| self.client_ids.contains(stored.client_id);
        match from_clients.split_last() {
            Some((latest, earlier)) if !is_known(latest) && earlier.iter().any(is_known) => Err(STALE_TRANSCRIPT),
            _ => Ok(()),
        }
    }

    fn list_stored_ids(&self, thread: &Thread) -> Vec<String> {
        let report = thread.latest().and_then(|run| thread.report(run.id));
        let messages = report.zip(self.conversation.as_ref()).and_then(|(report, field)| report.state.get(field));
        let messages = messages.iter().flat_map(|messages| messages.try_iter()).flatten();
        messages.filter_map(|message| Some(message.get_attr("id").ok()?.as_str()?.to_owned())).collect()
    }
}

impl ThreadHandle<'_> {
    /// Starts the run of a client's message, and follows it until it pauses or ends. `idempotency_key` must cover the
    /// message's id and content.
    pub async fn send_message_and_follow(
        &self,
        request: RunRequest,
        transcript: ClientTranscript,
        idempotency_key: &str,
    ) -> Result<Subscription, Error> {
        // With only the id in the digest, a known digest under a new key is an edit.
        let receipt = request::receipt(idempotency_key, &transcript.trigger_id)?;
        let run = Uuid::now_v7();
        let order = self.order(run, request, Source::Caller, Some(receipt.clone()))?;
        self.reserve_thread_id(&order.opening.workflow).await?;
        let choose = move |thread: &Thread, _: &dyn World| {
            transcript.check(thread, &receipt)?;
            Ok(Command::Start { run, order: order.clone(), if_busy: IfBusy::Reject })
        };
        self.subscribe(&self.name, Subject::Command(Command::Chosen(Box::new(choose))), Until::RunSettles, None).await
    }

    /// Removes from `input` the messages that the thread has already. They are compared with the caller's view, which
    /// is what the caller sends back, and which reveals nothing that is masked.
    pub(super) async fn remove_stored_messages(&self, workflow: &str, input: &mut JsonMap) -> Result<(), Error> {
        let Some(plan) = self.runtime.catalog.current().get(workflow).cloned() else { return Ok(()) };
        let conversations = plan.root().state.iter().filter(|(_, field)| field.reducer == Reducer::Messages);
        for (name, field) in conversations.filter(|(_, field)| field.is_kept()) {
            let Some(Json::Array(messages)) = input.get_mut(&**name) else { continue };
            if messages.len() < 2 {
                continue;
            }
            let report = match self.latest_report().await {
                Err(Error::Runtime(runtime::Error::Refused(Refusal::UnknownThread))) => return Ok(()),
                report => report?,
            };
            let stored = self.scene_of(report).await?.state.get(name).as_ref().map_or_default(to_json);
            retain_new_messages(messages, stored, field.window.is_some());
        }
        Ok(())
    }
}

fn parse_messages(messages: Json) -> impl Iterator<Item = Message> {
    Entry::list(messages).into_iter().flatten().filter_map(Entry::into_message)
}

fn retain_new_messages(messages: &mut Vec<Json>, stored: Json, has_window: bool) {
    let stored: HashMap<_, _> =
        parse_messages(stored).filter_map(|message| Some((message.id.clone()?, message))).collect();
    let is_stored = |message: &Json| {
        parse_messages(vec![message.clone()].into()).any(|sent| {
            let ids = sent.id.iter().flat_map(|id| [id.clone(), format!("{USER_ID_PREFIX}{id}")]);
            ids.filter_map(|id| stored.get(&id))
                .any(|own| own.role == sent.role && own.content == sent.content && own.images == sent.images)
        })
    };
    let last = messages.last().cloned();
    if has_window && let Some(first_stored) = messages.iter().position(is_stored) {
        messages.drain(..first_stored);
    }
    messages.retain(|message| !is_stored(message));
    // A request with nothing new is a repeat. Its last message makes it fail, instead of running the agent again.
    if messages.is_empty() {
        messages.extend(last);
    }
}
