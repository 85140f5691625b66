//! Lists as tables.

use comfy_table::{Table, presets};

use super::text;
use crate::value::Json;

pub fn render(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| name.to_uppercase())).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

pub fn cell(value: &Json) -> String {
    if value.is_null() { "-".into() } else { text(value) }
}

/// In UTC, to the second.
pub fn time(value: &Json) -> String {
    let at = value.as_str().and_then(|at| at.parse::<jiff::Timestamp>().ok());
    at.map_or_else(|| cell(value), |at| format!("{at:.0}"))
}
