//! Rows as CSV.

use crate::template::as_text;
use crate::value::Json;

/// The named columns of each row, with no header.
pub fn rows<'a>(columns: &[&str], rows: impl IntoIterator<Item = &'a Json>) -> Vec<u8> {
    write(rows.into_iter().map(|row| columns.iter().map(|column| cell(&row[column])).collect()))
}

pub fn header(columns: &[&str]) -> Vec<u8> {
    write([columns.iter().map(|column| column.to_string()).collect()])
}

fn write(records: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut file = csv::Writer::from_writer(Vec::new());
    records.into_iter().for_each(|record| file.write_record(record).expect("writing to memory cannot fail"));
    file.into_inner().expect("writing to memory cannot fail")
}

fn cell(value: &Json) -> String {
    match value {
        // A spreadsheet would run it as a formula, in full-width form too.
        Json::String(text)
            if text.starts_with(['\t', '\r'])
                || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) =>
        {
            format!("'{text}")
        }
        other => as_text(other.clone()),
    }
}
