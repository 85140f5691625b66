use futures_util::{FutureExt, StreamExt, stream};

use super::dialect::{Dialect, Draft};
use super::text_filter::remove_reasoning;
use super::{anthropic, chat_completions, gemini, responses};
use crate::value::json;

/// Reads the bytes as each provider's stream, and gives each one's text and number of tool calls.
pub fn read_stream(bytes: &[u8]) -> [(String, usize); 4] {
    let chunks = stream::iter(bytes.chunks(1 + bytes.len() % 61).map(Ok::<_, !>));
    let events = sse_stream::SseByteStream::new(chunks).take_while(|event| std::future::ready(event.is_ok()));
    let events: Vec<_> = events.collect().now_or_never().expect("all the bytes are there");
    let frames: Vec<_> = events.into_iter().filter_map(|event| event.ok()?.data).collect();
    [
        read(chat_completions::ChatCompletions::default(), &frames),
        read(responses::Responses::default(), &frames),
        read(anthropic::Anthropic::default(), &frames),
        read(gemini::Gemini::default(), &frames),
    ]
}

fn read<D: Dialect>(mut dialect: D, frames: &[String]) -> (String, usize) {
    let mut draft = Draft::default();
    for frame in frames {
        std::hint::black_box(D::only_text(frame.as_bytes()));
        json::parse(frame.as_bytes()).into_iter().for_each(|frame| drop(dialect.absorb(frame, &mut draft)));
    }
    dialect.finish(&mut draft);
    let text = draft.final_text.unwrap_or(draft.text);
    (remove_reasoning(&text), draft.calls.len())
}
