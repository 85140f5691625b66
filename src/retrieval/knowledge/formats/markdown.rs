//! Markdown: its front matter, and a section under each heading.

use std::ops::Range;
use std::sync::LazyLock;

use indexmap::IndexMap;
use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use regex::Regex;

use super::Content;
use super::outline::Outline;
use crate::value::Json;

pub fn read(text: &str) -> Result<Content, String> {
    static FRONT_MATTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)^[ \t\n]*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)").expect("a valid pattern")
    });
    let parts = FRONT_MATTER.captures(text).map(|found| (found.extract::<1>().1[0], &text[found[0].len()..]));
    // A rule at the top, with prose after it, is no front matter.
    let starts_with_key = |front: &str| {
        let mut lines = front.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.next().is_some_and(|line| line.contains(':'))
    };
    let Some((front, body)) = parts.filter(|(front, _)| starts_with_key(front)) else {
        return sections(&strip_comments(text));
    };
    let faulty = |error| format!("has front matter that is not a YAML map: {error}");
    let options = || serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false, budget: serde_saphyr::budget! { max_events: 5000 } };
    let mut metadata: IndexMap<String, Json> = serde_saphyr::from_str_with_options(front, options()).map_err(faulty)?;
    // As a number, version 1.10 would be 1.1.
    #[derive(serde::Deserialize)]
    struct AsWritten {
        version: Option<String>,
    }
    let AsWritten { version } = serde_saphyr::from_str_with_options(front, options()).map_err(faulty)?;
    metadata.extend(version.map(|version| ("version".into(), version.into())));
    Ok(Content { metadata: metadata.into_iter().collect(), ..sections(&strip_comments(body))? })
}

fn strip_comments(text: &str) -> String {
    remove_spans(text, 0..text.len(), &find_comments(text))
}

/// Returns `text[range]` without the parts that `spans` cover. `spans` must be sorted and disjoint.
pub fn remove_spans(text: &str, range: Range<usize>, spans: &[Range<usize>]) -> String {
    let first_index = spans.partition_point(|span| span.end <= range.start);
    let mut output = String::new();
    let mut copied_end = range.start;
    for span in spans[first_index..].iter().take_while(|span| span.start < range.end) {
        output += &text[copied_end..span.start.max(copied_end)];
        copied_end = span.end.min(range.end);
    }
    output + &text[copied_end..range.end]
}

/// Finds `<!-- HTML -->` and `[//]: # (link definition)` comments outside code. They are for the authors, and must
/// not reach a prompt. The source is scanned because a comment may span several of the parser's blocks.
pub fn find_comments(text: &str) -> Vec<Range<usize>> {
    static COMMENT_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)\\.|<!--|^ {0,3}\[[^\]\n]*\]:[ \t]*(?:#|<>)[ \t]+["'(].*$"#).expect("a valid pattern")
    });
    let mut code_spans = Vec::new();
    let mut html_spans = Vec::new();
    for (event, span) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => code_spans.push(span),
            Event::Start(Tag::HtmlBlock) => html_spans.push(span),
            _ => {}
        }
    }
    let last_terminator = text.rfind("-->");
    let mut comments: Vec<Range<usize>> = Vec::new();
    for found in COMMENT_START.find_iter(text) {
        let start = found.start();
        let is_in_comment = comments.last().is_some_and(|comment| start < comment.end);
        if is_in_comment || found.as_str().starts_with('\\') || contains_offset(&code_spans, start) {
            continue;
        }
        let end = match found.as_str() {
            "<!--" if last_terminator > Some(start) => {
                start + text[start..].find("-->").expect("a terminator follows") + "-->".len()
            }
            // A browser hides the rest of the page after an unterminated comment.
            "<!--" if contains_offset(&html_spans, start) => text.len(),
            "<!--" => continue,
            _ => found.end(),
        };
        comments.push(start..end);
    }
    comments
}

/// `spans` must be sorted and disjoint.
fn contains_offset(spans: &[Range<usize>], offset: usize) -> bool {
    spans.get(spans.partition_point(|span| span.end <= offset)).is_some_and(|span| span.contains(&offset))
}

pub fn sections(text: &str) -> Result<Content, String> {
    let (mut outline, mut taken, mut heading) = (Outline::default(), 0, None::<String>);
    for (event, span) in Parser::new(text).into_offset_iter() {
        match (event, &mut heading) {
            (Event::Start(Tag::Heading { .. }), _) => {
                outline.text(&text[taken..span.start]);
                (heading, taken) = (Some(String::new()), span.end);
            }
            (Event::Text(part) | Event::Code(part), Some(heading)) => *heading += &part,
            (Event::SoftBreak, Some(heading)) => heading.push(' '),
            (Event::End(TagEnd::Heading(level)), _) => {
                outline.heading(level as u8, &heading.take().unwrap_or_default())
            }
            _ => {}
        }
    }
    outline.text(&text[taken..]);
    outline.finish()
}

/// Formats `rows` as a Markdown table whose header is the first row, followed by a blank line.
pub fn format_table(rows: &[Vec<String>]) -> String {
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let format_row = |row: &Vec<String>| {
        let mut cells: Vec<_> = row.iter().map(|cell| cell.trim().replace('\n', " ").replace('|', "\\|")).collect();
        cells.resize(column_count, String::new());
        cells.join(" | ")
    };
    match rows {
        [] => String::new(),
        [row] => format!("{}\n\n", format_row(row)),
        [header, body @ ..] => {
            let body: String = body.iter().map(|row| format!("| {} |\n", format_row(row))).collect();
            format!("| {} |\n|{}\n{body}\n", format_row(header), " --- |".repeat(column_count))
        }
    }
}
