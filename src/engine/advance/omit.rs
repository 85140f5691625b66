//! Reduces an agent's history after a model has rejected it, so that one message cannot fail every later turn.
//!
//! A provider does not say which message it rejects. So each rejection selects the next candidate set of omissions,
//! from the smallest to the largest, and only the set that the model accepts is kept for later runs. Messages of the
//! current run and system messages are never omitted, and the state is never changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::{Advance, Frame, history};
use crate::engine::fold::{Inheritance, Rejection};
use crate::journal::{CallError, Failure, MessagePart, Omission};
use crate::state::{Message, Role};
use crate::value::{Name, json};

const OMITTED_IMAGES: &str = "[An image was omitted here, because the model rejected it.]";
const OMITTED_CONTENT: &str = "[Omitted, because the model rejected it or it did not fit the context window.]";
const OMITTED_MESSAGES: &str = "[Earlier messages were omitted, because they did not fit the context window.]";

/// A smaller message is unlikely to be the cause of an overflow.
const MIN_OVERSIZED_BYTES: usize = 2000;
/// Omitting a smaller tool result saves too little to be worth what it reports.
const MIN_OMITTED_RESULT_BYTES: usize = 300;
/// What an image adds to the size of a message. It is billed by its pixels, not by the length of its URL.
const IMAGE_BYTES: usize = 5000;

/// The parts to omit, by message index.
type Selection = BTreeMap<usize, MessagePart>;

impl Advance<'_, '_> {
    /// The agent's conversation with a notice for each part that a model rejected in an earlier run, or `None` if
    /// there is none. It has the same length as the whole conversation.
    pub(super) fn read_accepted_conversation(&self, frame: &Frame) -> Result<Option<Vec<Message>>, Failure> {
        let by_alias = &self.run().inheritance.rejections.omissions;
        let Some(agent) = frame.node.agent.as_ref().filter(|_| !by_alias.is_empty()) else { return Ok(None) };
        // Whole messages were omitted for their age, not for their content.
        let mut omissions: Vec<_> = by_alias
            .values()
            .flat_map(|by_id| by_id.values())
            .filter(|omission| omission.part != MessagePart::Whole)
            .collect();
        omissions.sort_by_key(|omission| (omission.part, omission.digest));
        let context = frame.context();
        let accepted = ReducibleHistory::new(history::read_history(agent, &context)?, omissions.into_iter());
        let speaker = agent.name.as_ref().unwrap_or(frame.name);
        history::build_conversation(agent, speaker, &context, accepted.into_messages(false)).map(Some)
    }
}

pub struct ReducibleHistory {
    messages: Vec<Message>,
    /// What was omitted before this call.
    known: Selection,
    /// What the rejections of this call add.
    added: Selection,
}

impl ReducibleHistory {
    /// Of several `omissions` for one message, the last applies.
    pub fn new<'a>(messages: Vec<Message>, omissions: impl Iterator<Item = &'a Omission>) -> Self {
        let by_id: HashMap<_, _> = omissions.map(|omission| (&omission.message_id, omission)).collect();
        let known = messages.iter().enumerate().filter_map(|(index, message)| {
            let omission = by_id.get(message.id.as_ref()?)?;
            (omission.digest == compute_digest(message)).then_some((index, omission.part))
        });
        let known = known.collect();
        Self { messages, known, added: Selection::new() }
    }

    /// Selects the omissions to try after `rejections`. Returns `None` if every candidate has been tried.
    pub fn reduce(&mut self, rejections: &[Arc<CallError>], inheritance: &Inheritance, has_prompt: bool) -> Option<()> {
        let earlier = self.list_earlier_messages(inheritance, has_prompt);
        let suspects: Vec<_> = earlier.iter().copied().filter(|index| self.is_suspect(*index, inheritance)).collect();
        for kind in [Rejection::Overflow, Rejection::Content] {
            let rejection_count = rejections.iter().filter(|error| Rejection::classify(error) == Some(kind)).count();
            let Some(candidate_index) = rejection_count.checked_sub(1) else { continue };
            let candidates = match kind {
                Rejection::Overflow => self.list_overflow_candidates(&earlier, &suspects),
                Rejection::Content => self.list_content_candidates(&earlier, &suspects),
            };
            let mut distinct = Vec::new();
            for mut candidate in candidates {
                candidate.retain(|index, part| self.has_effect(*index, *part));
                if !candidate.is_empty() && !distinct.contains(&candidate) {
                    distinct.push(candidate);
                }
            }
            for (index, part) in distinct.into_iter().nth(candidate_index)? {
                self.added.entry(index).and_modify(|added| *added = part.max(*added)).or_insert(part);
            }
        }
        Some(())
    }

    pub fn list_new_omissions(&self, alias: &Name) -> Vec<Omission> {
        let omissions = self.added.iter().filter_map(|(index, part)| {
            let message = &self.messages[*index];
            Some(Omission {
                alias: alias.clone(),
                message_id: message.id.clone()?,
                digest: compute_digest(message),
                part: *part,
            })
        });
        omissions.collect()
    }

    /// The history with a notice for each omitted part. With `may_remove`, one notice replaces all whole messages.
    pub fn into_messages(self, may_remove: bool) -> Vec<Message> {
        let Self { messages, known: mut selection, added } = self;
        selection.extend(added);
        if selection.is_empty() {
            return messages;
        }
        let mut notice = Some(Message::new(Role::User, OMITTED_MESSAGES));
        let reduced = messages.into_iter().enumerate().filter_map(|(index, message)| match selection.get(&index) {
            Some(MessagePart::Whole) if may_remove => notice.take(),
            Some(part) => Some(omit_part(message, *part)),
            None => Some(message),
        });
        reduced.collect()
    }

    /// The indexes of the messages that may be omitted. The question that the agent answers is not among them.
    fn list_earlier_messages(&self, inheritance: &Inheritance, has_prompt: bool) -> Vec<usize> {
        let question = self.messages.iter().rposition(|message| message.role == Role::User).filter(|_| !has_prompt);
        let is_earlier = |index: &usize| {
            let message = &self.messages[*index];
            message.role != Role::System && message.id.as_ref().is_some_and(|id| inheritance.state.has_message(id))
        };
        (0..question.unwrap_or(self.messages.len())).filter(is_earlier).collect()
    }

    /// Whether no model is known to have accepted the message.
    fn is_suspect(&self, index: usize, inheritance: &Inheritance) -> bool {
        let message = &self.messages[index];
        let mut later_roles = self.messages[index + 1..].iter().map(|later| later.role);
        // A fork has no record of rejections, so any message without a direct answer counts.
        let is_answered = if inheritance.is_fork {
            later_roles.find(|role| *role != Role::Tool) == Some(Role::Assistant)
        } else {
            later_roles.any(|role| role == Role::Assistant)
        };
        let is_from_rejected_run =
            message.id.as_ref().is_some_and(|id| inheritance.rejections.suspect_ids.contains(id));
        message.role != Role::Assistant && (is_from_rejected_run || !is_answered)
    }

    /// The suspects of the latest turn, then all suspects: their images, their tool results, their content. Then
    /// every earlier image, since the URL of one that was accepted may have expired. Then the latest replies.
    fn list_content_candidates(&self, earlier: &[usize], suspects: &[usize]) -> Vec<Selection> {
        let latest_turn = suspects.iter().rposition(|index| self.messages[*index].role == Role::User).unwrap_or(0);
        let mut candidates = Vec::new();
        for group in [&suspects[latest_turn..], suspects] {
            let results = group.iter().filter(|index| self.messages[**index].role == Role::Tool);
            candidates.push(select(group, MessagePart::Images).collect());
            candidates.push(select(results, MessagePart::Content).collect());
            candidates.push(select(group, MessagePart::Content).collect());
        }
        candidates.push(select(earlier, MessagePart::Images).collect());
        candidates.push(select(earlier, MessagePart::Images).chain(select(suspects, MessagePart::Content)).collect());
        candidates.extend(self.list_reply_candidates(earlier, suspects));
        candidates
    }

    /// A provider can reject as input what its own model wrote. After turns that were rejected or never answered: the
    /// replies within those turns, then also those of the turn before them, then also the suspects.
    fn list_reply_candidates(&self, earlier: &[usize], suspects: &[usize]) -> Vec<Selection> {
        let is_suspect = |index: &usize| suspects.binary_search(index).is_ok();
        let is_accepted_question = |index: &usize| self.messages[*index].role == Role::User && !is_suspect(index);
        let unconfirmed = &earlier[earlier.iter().rposition(is_accepted_question).unwrap_or(0)..];
        let Some(first_suspect) = unconfirmed.iter().position(is_suspect) else { return Vec::new() };
        let select_replies = |indexes: &[usize]| -> Selection {
            let replies = indexes.iter().filter(|index| self.messages[**index].role == Role::Assistant);
            select(replies, MessagePart::ContentAndArguments).collect()
        };
        let all_replies = select_replies(unconfirmed);
        let with_suspects = select(suspects, MessagePart::Content).chain(all_replies.clone()).collect();
        vec![select_replies(&unconfirmed[first_suspect..]), all_replies, with_suspects]
    }

    /// The oversized suspects, then also the oldest turns, halving the rest each time. Tool calls remain until the
    /// last candidate, so that the model does not repeat them.
    fn list_overflow_candidates(&self, earlier: &[usize], suspects: &[usize]) -> Vec<Selection> {
        let oversized = suspects.iter().filter(|index| self.measure(**index) >= MIN_OVERSIZED_BYTES);
        let oversized: Selection = select(oversized, MessagePart::Content).collect();
        let remaining: Vec<_> = earlier.iter().copied().filter(|index| !oversized.contains_key(index)).collect();
        let total_bytes: usize = remaining.iter().map(|index| self.measure(*index)).sum();
        let mut candidates = vec![oversized.clone()];
        for kept_bytes in [total_bytes / 2, total_bytes / 4, total_bytes / 8, 0] {
            let mut candidate = oversized.clone();
            let mut remaining_bytes = total_bytes;
            for &index in &remaining {
                let message = &self.messages[index];
                if remaining_bytes <= kept_bytes && message.role == Role::User {
                    break;
                }
                remaining_bytes -= self.measure(index);
                if message.role != Role::Tool && message.tool_calls.is_empty() {
                    candidate.insert(index, MessagePart::Whole);
                } else if message.content.len() >= MIN_OMITTED_RESULT_BYTES {
                    candidate.insert(index, MessagePart::Content);
                }
            }
            candidates.push(candidate);
        }
        if earlier.iter().any(|index| self.messages[*index].role == Role::Tool) {
            candidates.push(select(earlier, MessagePart::Whole).collect());
        }
        candidates
    }

    fn has_effect(&self, index: usize, part: MessagePart) -> bool {
        let has_part = part != MessagePart::Images || !self.messages[index].images.is_empty();
        has_part && self.known.get(&index).is_none_or(|known| *known < part)
    }

    /// The size in bytes of what can still be omitted from a message.
    fn measure(&self, index: usize) -> usize {
        let message = &self.messages[index];
        match self.known.get(&index) {
            None => message.content.len() + message.images.len() * IMAGE_BYTES,
            Some(MessagePart::Images) => message.content.len(),
            Some(MessagePart::Content | MessagePart::ContentAndArguments | MessagePart::Whole) => 0,
        }
    }
}

fn select<'a>(
    indexes: impl IntoIterator<Item = &'a usize>,
    part: MessagePart,
) -> impl Iterator<Item = (usize, MessagePart)> {
    indexes.into_iter().map(move |index| (*index, part))
}

fn compute_digest(message: &Message) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), &json::bytes(&(&message.content, &message.images)))
}

fn omit_part(mut message: Message, part: MessagePart) -> Message {
    message.content = match (part, message.role) {
        // An empty turn stays empty, so that the conversation keeps its length.
        (_, Role::Assistant) if message.content.is_empty() => String::new(),
        (MessagePart::Images, _) => format!("{}\n{OMITTED_IMAGES}", message.content),
        (_, Role::Tool) => {
            let result = json::parse(message.content.as_bytes()).unwrap_or_default();
            json!({ "success": result["success"], "result": OMITTED_CONTENT }).to_string()
        }
        _ => OMITTED_CONTENT.into(),
    };
    if part >= MessagePart::ContentAndArguments {
        for call in &mut message.tool_calls {
            call.arguments = "{}".into();
        }
    }
    // The provider's own form of the message holds the omitted part too.
    Message { images: Vec::new(), native: None, ..message }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Fate;
    use crate::state::{Reducer, ToolRequest, Write};

    fn generate_messages(random: &mut fastrand::Rng, id_prefix: &str) -> Vec<Message> {
        let generate = |index| {
            let role = [Role::System, Role::User, Role::Assistant, Role::Tool][random.usize(..4)];
            let call_count = usize::from(role == Role::Assistant && random.bool());
            Message {
                id: Some(format!("{id_prefix}{index}")),
                images: vec!["https://example.com/a.png".into(); usize::from(role == Role::User && random.bool())],
                tool_calls: vec![ToolRequest::default(); call_count],
                ..Message::new(role, "x".repeat([1, 500, 5000][random.usize(..3)]))
            }
        };
        (0..12).map(generate).collect()
    }

    #[test]
    fn reductions_end_and_never_change_system_messages_or_the_current_run() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let earlier = generate_messages(&mut random, "earlier");
            let current = generate_messages(&mut random, "current");
            let mut inheritance = Inheritance { is_fork: random.bool(), ..Inheritance::default() };
            let write = Write {
                field: "messages".into(),
                reducer: Reducer::Messages,
                reset: false,
                window: None,
                value: json!(earlier),
            };
            inheritance.state.apply([&write]);
            inheritance.rejections.suspect_ids.insert(format!("earlier{}", random.usize(..12)));
            let messages = [earlier.as_slice(), current.as_slice()].concat();

            let mut rejections = Vec::new();
            loop {
                let code = if random.bool() { "context_overflow" } else { "content_filter" };
                rejections.push(Arc::new(CallError::new(Fate::Refused, code, "rejected")));
                let mut history = ReducibleHistory::new(messages.clone(), std::iter::empty());
                if history.reduce(&rejections, &inheritance, random.bool()).is_none() {
                    break;
                }
                assert!(rejections.len() <= 17, "seed {seed}");
                let omissions = history.list_new_omissions(&"model".into());
                let reduced = history.into_messages(true);
                assert!(reduced != messages && reduced.ends_with(&current), "seed {seed}");
                let mut system_messages = earlier.iter().filter(|message| message.role == Role::System);
                assert!(system_messages.all(|message| reduced.contains(message)), "seed {seed}");

                let next_run = ReducibleHistory::new(messages.clone(), omissions.iter());
                assert!(next_run.into_messages(true) == reduced, "seed {seed}");
            }
        }
    }
}
