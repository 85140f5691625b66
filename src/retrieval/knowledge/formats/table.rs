//! CSV: a section for each row, with each cell under its column's name.

use csv::StringRecord;

use super::{Content, MOST_BYTES, MOST_SECTIONS, Section};
use crate::value::excerpt;

/// How many rows the separator and the header are told from.
const SAMPLE: usize = 50;

pub fn read(text: &str) -> Result<Content, String> {
    let text = strip_code_fence(text).unwrap_or(text);
    // Excel may name its separator in a first line.
    let named = text.strip_prefix("sep=").and_then(|rest| Some((*rest.as_bytes().first()?, rest.split_once('\n')?.1)));
    let (separator, text) = named.unwrap_or_else(|| (separator(text), text));
    // A title above the header, or a row that groups its columns, fills at most half of the cells.
    // The first cell of a header is often empty, above the rows' labels.
    let count_filled = |row: StringRecord| {
        let count = row.iter().filter(|cell| !cell.is_empty()).count();
        if count + 1 == row.len() && row[0].is_empty() { row.len() } else { count }
    };
    let filled: Vec<_> = rows(text, separator).take(SAMPLE).map(count_filled).collect();
    let top = filled.iter().position(|count| count * 2 > filled.iter().copied().max().unwrap_or(0)).unwrap_or(0);
    let mut rows = rows(text, separator).skip(top).peekable();
    let (header, mut sections, mut size) = (rows.next().unwrap_or_default(), Vec::new(), 0);
    while let Some(row) = rows.next() {
        if rows.peek().is_none()
            && row.iter().next_back().is_some_and(|last| last.contains('\n'))
            && !text.trim_end().ends_with('"')
        {
            return Err(format!(
                "has a quote that is never closed, in the row at line {}",
                row.position().map_or(0, csv::Position::line)
            ));
        }
        let mut lines = Vec::new();
        for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let line = header
                .get(column)
                .filter(|name| !name.is_empty())
                .map_or(cell.into(), |name| format!("{}: {cell}", excerpt(name, 100)));
            size += line.len();
            if size > 4 * MOST_BYTES || sections.len() == MOST_SECTIONS {
                return Err(format!(
                    "has more than {MOST_SECTIONS} rows, or comes to more than {} MiB with its columns' names",
                    (4 * MOST_BYTES) >> 20
                ));
            }
            lines.push(line);
        }
        sections.push(Section { heading: format!("#{}", sections.len() + 1), text: lines.join("\n") });
    }
    Ok(Content { sections, ..Content::default() })
}

/// Returns the content of a Markdown code fence that encloses all of `text`, as in a table copied from a chat.
fn strip_code_fence(text: &str) -> Option<&str> {
    let (opening_line, rest) = text.trim().split_once('\n')?;
    let (content, closing_line) = rest.rsplit_once('\n')?;
    let fence = closing_line.trim();
    let is_fence = fence.len() >= 3 && ['`', '~'].into_iter().any(|marker| fence.trim_matches(marker).is_empty());
    (is_fence && opening_line.starts_with(fence)).then_some(content)
}

/// Without the blank ones. Reading text in rows of any length cannot fail.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    reader.into_records().flatten().filter(|row| row.iter().any(|cell| !cell.is_empty()))
}

/// The one that cuts the most rows into the same number of cells. A comma loses a tie, as it is also common within
/// cells. If none does so to half of them, there is
/// one column, and the separator is a byte that no text holds.
fn separator(text: &str) -> u8 {
    let fit = |separator: u8| {
        let widths: Vec<_> = rows(text, separator).take(SAMPLE).map(|row| row.len()).collect();
        let alike = widths
            .iter()
            .filter(|width| **width > 1)
            .map(|width| widths.iter().filter(|other| *other == width).count());
        Some((alike.max().filter(|count| *count > 1 && (count * 2 >= widths.len() || widths.len() < 8))?, separator))
    };
    b",|;\t".iter().copied().filter_map(fit).max_by_key(|(fit, _)| *fit).map_or(0, |(_, separator)| separator)
}
