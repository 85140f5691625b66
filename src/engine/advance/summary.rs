//! The rolling summary of an agent's session. A message is dropped from the prompt or truncated only after the
//! summary model has read all of it.

use std::ops::Range;
use std::task::{Poll, ready};

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::allowance::{split_at_tokens, tokens};
use super::{Advance, Frame, Progress};
use crate::engine::ModelRequest;
use crate::journal::{Briefing, Summary};
use crate::state::{Message, Role};
use crate::value::{Name, excerpt};
use crate::workflow::AgentMemory;

/// The input of one summary call. It fits a context window of 8,192 tokens with the instructions and the reply.
const MAX_CHUNK_TOKENS: usize = 6000;
/// The JSON around one message.
const FRAMING_TOKENS: usize = 10;
const MAX_QUESTION_CHARS: usize = 500;

const INSTRUCTIONS: &str = "Merge the summary so far and the turns after it into one summary of at most 150 words, in \
    the conversation's language. Keep names, numbers, facts and decisions, above all those that the next question needs, \
    and end with what the user wants now. Answer with the summary alone.";

/// The input of one summary call.
#[derive(Default)]
struct Chunk {
    fragments: Vec<Fragment>,
    token_count: usize,
    /// The index of the last message that ends in this chunk, if any does.
    last_complete_index: Option<usize>,
}

/// A message, or a part of a long one.
#[derive(Serialize)]
struct Fragment {
    role: Role,
    content: String,
}

impl Advance<'_, '_> {
    /// Sets the summary fields of `briefing`. The summary is extended first if the messages after it exceed
    /// `memory.max_turns` or `session_tokens`. The calls use the first sites of the task.
    pub(super) fn update_summary(
        &mut self,
        frame: &Frame,
        alias: &Name,
        memory: &AgentMemory,
        session_tokens: usize,
        messages: &[Message],
        briefing: &mut Briefing,
    ) -> Progress<()> {
        let digests = compute_digests(messages);
        let mut summarized_count = 0;
        // If the summary's last message is gone, the conversation has been restarted.
        if let Some(summaries) = &self.run().tasks[&frame.path].summaries
            && let Some(summary) = summaries.get(&briefing.speaker)
            && let Some(index) = digests.iter().position(|digest| *digest == summary.through)
        {
            briefing.summary = Some(summary.clone());
            summarized_count = index + 1;
        }

        let starts = find_turn_starts(messages);
        let question_start = starts.last().copied().unwrap_or(0);
        let recent_start = starts.iter().rev().nth(memory.turns).copied().unwrap_or(0);
        let pending = messages.get(summarized_count..question_start).unwrap_or_default();
        let pending_turn_count =
            starts.iter().filter(|start| (summarized_count..question_start).contains(*start)).count();
        let end = if measure_summary(briefing) + measure_messages(pending).sum::<usize>() > session_tokens {
            question_start
        } else if pending_turn_count > memory.max_turns {
            recent_start
        } else {
            summarized_count
        };

        let mut text = briefing.summary.as_ref().map(|summary| summary.text.clone());
        // A message that a model has rejected would fail every summary call too.
        let accepted = self.read_accepted_conversation(frame)?;
        let messages = accepted.as_deref().unwrap_or(messages);
        for (index, chunk) in split_into_chunks(messages, summarized_count..end).into_iter().enumerate() {
            briefing.summary_call_count = index + 1;
            let request = || {
                let question = excerpt(&messages[question_start].content, MAX_QUESTION_CHARS);
                let input = json!({ "summary_so_far": text, "turns": chunk.fragments, "next_question": question });
                let prompt =
                    vec![Message::new(Role::System, INSTRUCTIONS), Message::new(Role::User, input.to_string())];
                Ok(ModelRequest::plain(alias, frame.name, prompt))
            };
            let reply = match ready!(self.model(frame, frame.site(index), alias, request)) {
                Ok(reply) if !reply.truncated && !reply.message.content.trim().is_empty() => reply,
                Err(failure) if failure.is_refusal() || matches!(&*failure.code, "budget" | "unpriced_model") => {
                    return Poll::Ready(Err(failure));
                }
                // The remaining messages are sent whole, and the next turn summarises them.
                _ => break,
            };
            text = Some(reply.message.content.clone());
            if let Some(last_index) = chunk.last_complete_index {
                briefing.summary = Some(Summary { text: reply.message.content.clone(), through: digests[last_index] });
                summarized_count = last_index + 1;
            }
        }
        briefing.skipped = summarized_count.min(recent_start);
        briefing.summarized_count = Some(summarized_count.min(question_start));
        Poll::Ready(Ok(()))
    }
}

pub fn measure_summary(briefing: &Briefing) -> usize {
    briefing.summary.as_ref().map_or(0, |summary| tokens(&summary.text))
}

/// Returns the token count of each message that counts against `max_tokens`.
pub fn measure_messages(messages: &[Message]) -> impl Iterator<Item = usize> {
    messages.iter().filter(|message| message.role != Role::System).map(|message| tokens(&message.content))
}

/// A turn is what a user says, and all that follows until they speak again.
pub fn find_turn_starts(messages: &[Message]) -> Vec<usize> {
    let is_user = |index: usize| messages[index].role == Role::User;
    (0..messages.len()).filter(|&index| is_user(index) && (index == 0 || !is_user(index - 1))).collect()
}

/// The digest of a message without an id includes all earlier messages, so that equal texts are distinguished.
fn compute_digests(messages: &[Message]) -> Vec<Uuid> {
    let next = |previous: &mut Uuid, message: &Message| {
        *previous = Uuid::new_v5(
            &if message.id.is_some() { Uuid::nil() } else { *previous },
            json!([message.id, message.content]).to_string().as_bytes(),
        );
        Some(*previous)
    };
    messages.iter().scan(Uuid::nil(), next).collect()
}

/// A message is split only if it exceeds a chunk by itself.
fn split_into_chunks(messages: &[Message], range: Range<usize>) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    for index in range {
        let message = &messages[index];
        let calls = message.tool_calls.iter().map(|call| format!(" {}({})", call.name, call.arguments));
        let text: String = [message.content.clone()].into_iter().chain(calls).collect();
        let mut remainder = text.as_str();
        loop {
            let (content, tail) = split_at_tokens(remainder, MAX_CHUNK_TOKENS - FRAMING_TOKENS);
            let token_count = tokens(content) + FRAMING_TOKENS;
            if chunks.last().is_none_or(|chunk| chunk.token_count + token_count > MAX_CHUNK_TOKENS) {
                chunks.push(Chunk::default());
            }
            let chunk = chunks.last_mut().expect("a chunk was pushed if there was none");
            chunk.fragments.push(Fragment { role: message.role, content: content.into() });
            chunk.token_count += token_count;
            if tail.is_empty() {
                chunk.last_complete_index = Some(index);
                break;
            }
            remainder = tail;
        }
    }
    chunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_bounded_and_contain_every_character_in_order() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut messages = Vec::new();
            for _ in 0..random.usize(1..8) {
                let length = [0, 50, 5000, 40_000][random.usize(..4)];
                let content: String = (0..length).map(|_| ['a', 'b', ' ', '茶'][random.usize(..4)]).collect();
                messages.push(Message::new(Role::User, content));
            }
            let chunks = split_into_chunks(&messages, 0..messages.len());
            let fragments = chunks.iter().flat_map(|chunk| &chunk.fragments);
            let actual: String = fragments.map(|fragment| fragment.content.as_str()).collect();
            let expected: String = messages.iter().map(|message| message.content.as_str()).collect();
            assert!(actual == expected, "seed {seed}");
            assert!(chunks.iter().all(|chunk| chunk.token_count <= MAX_CHUNK_TOKENS), "seed {seed}");
            assert_eq!(chunks.last().unwrap().last_complete_index, Some(messages.len() - 1), "seed {seed}");
        }
    }
}
