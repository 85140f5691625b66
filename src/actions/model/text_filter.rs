//! Separates a model's answer from the reasoning and tool call markup that a server left in its text.

use super::markup::CALL_MARKERS;

const THINK_END_TAG: &str = "</think>";
const REASONING_TAGS: [(&str, &str); 4] = [
    ("<think>", THINK_END_TAG),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
];

/// Removes leading reasoning blocks from streamed text. A tag later in the answer is ordinary text.
#[derive(Default)]
pub struct TextFilter {
    state: State,
    /// Text that is not yet known to be part of the answer.
    pending: String,
    /// The length of the part of `pending` that was searched for an end tag.
    searched_length: usize,
    has_removed_reasoning: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Reasoning {
        end_tag: &'static str,
    },
    /// The chat template opened a block, unless the server has parsed it.
    PresumedReasoning,
    /// The text starts like a tool call, so it is withheld until it is complete.
    Markup,
    Answer,
}

impl TextFilter {
    pub fn new(starts_in_reasoning: bool) -> Self {
        Self { state: if starts_in_reasoning { State::PresumedReasoning } else { State::Start }, ..Self::default() }
    }

    /// The server sends reasoning in a field of its own, so the text does not start with any.
    pub fn expect_answer(&mut self) {
        if self.state == State::PresumedReasoning {
            self.state = State::Start;
        }
    }

    /// Appends to `answer` the text that `chunk` shows to be part of it.
    pub fn push_chunk(&mut self, chunk: &str, answer: &mut String) {
        if self.state == State::Answer {
            answer.push_str(chunk);
            return;
        }
        self.pending.push_str(chunk);
        loop {
            let has_progressed = match self.state {
                State::Start => self.classify_start(answer),
                State::Reasoning { end_tag } => self.skip_past(end_tag),
                State::PresumedReasoning => self.skip_past(THINK_END_TAG),
                State::Markup | State::Answer => false,
            };
            if !has_progressed {
                return;
            }
        }
    }

    /// At the end of the text: the withheld part that is not reasoning.
    pub fn take_remainder(&mut self, is_truncated: bool) -> String {
        match self.state {
            State::Reasoning { .. } => String::new(),
            State::PresumedReasoning if is_truncated => String::new(),
            _ => std::mem::take(&mut self.pending),
        }
    }

    /// Returns false while `pending` can still become a tag.
    fn classify_start(&mut self, answer: &mut String) -> bool {
        let text = self.pending.trim_start();
        let mut start_tags = REASONING_TAGS.iter().map(|(start_tag, _)| start_tag).chain(CALL_MARKERS);
        if let Some(&(_, end_tag)) = REASONING_TAGS.iter().find(|(start_tag, _)| text.starts_with(start_tag)) {
            self.state = State::Reasoning { end_tag };
        } else if CALL_MARKERS.iter().any(|marker| text.starts_with(marker)) {
            self.state = State::Markup;
        } else if start_tags.any(|tag| tag.starts_with(text)) {
            return false;
        } else {
            answer.push_str(if self.has_removed_reasoning { text } else { &self.pending });
            self.pending = String::new();
            self.state = State::Answer;
        }
        true
    }

    /// Returns false if `end_tag` has not arrived.
    fn skip_past(&mut self, end_tag: &str) -> bool {
        let search_start = self.pending.floor_char_boundary(self.searched_length.saturating_sub(end_tag.len()));
        let Some(offset) = self.pending[search_start..].find(end_tag) else {
            self.searched_length = self.pending.len();
            return false;
        };
        self.pending.drain(..search_start + offset + end_tag.len());
        self.searched_length = 0;
        self.has_removed_reasoning = true;
        self.state = State::Start;
        true
    }
}

/// A complete `text` without its reasoning.
pub fn remove_reasoning(text: &str) -> String {
    // A chat template that writes `<think>` itself leaves only the end tag, at the start or the end of a line.
    let has_unopened_block = text.split_once(THINK_END_TAG).is_some_and(|(before, after)| {
        !before.contains("<think>") && !before.contains("```") && (before.ends_with('\n') || after.starts_with('\n'))
    });
    let mut filter = TextFilter::new(has_unopened_block);
    let mut answer = String::new();
    filter.push_chunk(text, &mut answer);
    answer + &filter.take_remainder(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn result_does_not_depend_on_chunk_boundaries() {
        let cases = [
            ("<think>限度 is 40%.</think>\n\nWe offer 10%.", "We offer 10%."),
            ("\n<think></think><think>a</think> b", "b"),
            ("[THINK]a[/THINK][1]", "[1]"),
            ("<think>never closed", ""),
            ("Write <think>a</think> first.", "Write <think>a</think> first."),
            ("  <table>", "  <table>"),
            ("<thi", "<thi"),
            ("<tool_call>{}", "<tool_call>{}"),
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for (text, expected) in cases {
            for _ in 0..100 {
                let mut filter = TextFilter::default();
                let mut answer = String::new();
                let mut rest = text;
                while !rest.is_empty() {
                    let (chunk, tail) = rest.split_at(rest.floor_char_boundary(random.usize(..12)));
                    filter.push_chunk(chunk, &mut answer);
                    rest = tail;
                }
                assert_eq!(answer + &filter.take_remainder(false), expected);
            }
        }
    }

    #[test]
    fn unopened_block_is_removed_but_a_quoted_end_tag_is_not() {
        assert_eq!(remove_reasoning("The limit is 40%.\n</think>\n\nWe offer 10%."), "We offer 10%.");
        for text in ["The tag `</think>` ends a block.", r#"{"tag": "</think>"}"#, "```\n</think>\n```"] {
            assert_eq!(remove_reasoning(text), text);
        }
    }
}
