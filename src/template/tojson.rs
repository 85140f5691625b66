//! The `tojson` filter. Jinja's own escapes `<`, `>`, `&` and `'` for HTML, which changes a prompt's text.

use std::io::{self, Write};

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::convert::within;
use crate::value::Json;
use crate::value::json::LARGEST_VALUE;

const MAX_INDENT: usize = 16;

pub fn serialize_to_json(value: &Value, indent: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let indent = indent.or(options.get("indent")?);
    options.assert_all_used()?;
    let json = within(value, LARGEST_VALUE)?;
    let width = match indent.map(|indent| (bool::try_from(indent.clone()), indent)) {
        None | Some((Ok(false), _)) => return Ok(format_json(&json, SingleLineFormatter)),
        Some((Ok(true), _)) => 2,
        Some((Err(_), indent)) => usize::try_from(indent)?,
    };
    let spaces = [b' '; MAX_INDENT];
    let indentation = spaces.get(..width).ok_or_else(|| {
        Error::new(ErrorKind::InvalidOperation, format!("`indent` must be at most {MAX_INDENT}, got {width}"))
    })?;
    Ok(format_json(&json, PrettyFormatter::with_indent(indentation)))
}

fn format_json(json: &Json, formatter: impl Formatter) -> String {
    let mut serializer = Serializer::with_formatter(Vec::new(), formatter);
    json.serialize(&mut serializer).expect("writing JSON to memory cannot fail");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8")
}

/// Writes a space after each comma and colon, as Jinja does.
struct SingleLineFormatter;

impl Formatter for SingleLineFormatter {
    fn begin_array_value<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        if is_first { Ok(()) } else { writer.write_all(b", ") }
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
