//! Cuts a document into the passages that a search gives.

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag};
use text_splitter::MarkdownSplitter;
use uuid::Uuid;

use super::formats::{MOST_SECTIONS as MOST_PASSAGES, Section};
use crate::store::Passage;
use crate::value::excerpt;

/// A section is one passage, or if it is too long, as few as its paragraphs and then its sentences allow.
pub fn split(document: Uuid, sections: &[Section], most_chars: usize) -> Result<Vec<Passage>, String> {
    let pieces = sections
        .iter()
        .flat_map(|section| split_section(&section.text, most_chars).map(move |text| (&*section.heading, text)));
    match numbered(document, pieces.take(MOST_PASSAGES + 1)) {
        passages if passages.is_empty() => Err("holds no text".into()),
        passages if passages.len() > MOST_PASSAGES => Err(format!("has more than {MOST_PASSAGES} passages")),
        passages => Ok(passages),
    }
}

/// A passage that starts within a table repeats the table's header, without which its values have no meaning.
fn split_section(text: &str, max_chars: usize) -> impl Iterator<Item = String> {
    let mut tables = if text.len() > max_chars { find_tables(text) } else { Vec::new() };
    tables.retain(|table| table.header.chars().count() <= max_chars / 2);
    let header_chars = tables.iter().map(|table| table.header.chars().count()).max().unwrap_or(0);
    let splitter = MarkdownSplitter::new(max_chars - header_chars);
    let chunks: Vec<_> = splitter.chunk_indices(text).collect();
    chunks.into_iter().map(move |(offset, chunk)| {
        let table = tables.get(tables.partition_point(|table| table.body.end <= offset));
        let header = table.filter(|table| table.body.contains(&offset)).map_or("", |table| table.header);
        format!("{header}{chunk}")
    })
}

struct Table<'a> {
    /// The header row and the delimiter row, with their line ends.
    header: &'a str,
    body: Range<usize>,
}

fn find_tables(text: &str) -> Vec<Table<'_>> {
    let events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    let spans = events.filter(|(event, _)| matches!(event, Event::Start(Tag::Table(_)))).map(|(_, span)| span);
    spans
        .filter_map(|span| {
            let (header_length, _) = text[span.clone()].match_indices('\n').nth(1)?;
            let body_start = span.start + header_length + 1;
            Some(Table { header: &text[span.start..body_start], body: body_start..span.end })
        })
        .collect()
}

/// With the chosen passages in paragraphs. One with code in it stays whole, as that has blank lines of its own.
pub fn refine(passages: &[Passage], is_chosen: impl Fn(i32) -> bool) -> Vec<Passage> {
    let pieces = passages.iter().flat_map(|passage| {
        let most = if is_chosen(passage.place) && !passage.text.contains("```") { usize::MAX } else { 1 };
        passage
            .text
            .splitn(most, "\n\n")
            .map(|text| (&*passage.heading, text.trim()))
            .filter(|(_, text)| !text.is_empty())
    });
    numbered(passages.first().map_or_default(|first| first.document), pieces)
}

/// Postgres cannot hold NUL in a text column.
fn numbered<'a>(document: Uuid, pieces: impl Iterator<Item = (&'a str, impl AsRef<str>)>) -> Vec<Passage> {
    (0..)
        .zip(pieces)
        .map(|(index, (heading, text))| Passage {
            document,
            place: index,
            heading: excerpt(&heading.replace('\0', ""), 300),
            text: text.as_ref().replace('\0', ""),
        })
        .collect()
}
