//! What every command prints through: a closed pipe is no error, and foreign text stays text.

use std::io::{self, Write};

use crate::value::Json;
use crate::value::invisible::{escape_invisible_in_json, replace_invisible, write_json_escape};

/// A line on standard output, for which it does not matter whether anyone reads it.
macro_rules! say {
    ($($part:tt)*) => { drop($crate::cli::output::print(&(format!($($part)*) + "\n"))) };
}

/// The same on standard error.
macro_rules! note {
    ($($part:tt)*) => { drop(std::io::Write::write_all(&mut std::io::stderr(), (format!($($part)*) + "\n").as_bytes())) };
}

pub(super) use {note, say};

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    offer(text).map(drop)
}

/// Whether the reader is still there.
pub fn offer(text: &str) -> io::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

pub fn print_json(document: &Json) -> io::Result<()> {
    print(&(escape_invisible_in_json(&format!("{document:#}")) + "\n"))
}

/// Models' and users' text must not move the cursor or change what else is on the screen.
pub fn plain(text: &str) -> String {
    replace_invisible(text, |output, character| {
        if matches!(character, '\n' | '\t') {
            output.push(character);
        }
    })
}

/// For text that must keep to its line, and in which nothing may go unseen.
pub fn one_line(text: &str) -> String {
    replace_invisible(text, |output, character| match character {
        '\n' => output.push_str("\\n"),
        _ => write_json_escape(output, character),
    })
}

/// As one word of a POSIX shell's command.
pub fn shell_word(text: &str) -> String {
    let is_bare = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if is_bare { text.into() } else { format!("'{}'", one_line(text).replace('\'', r"'\''")) }
}

/// Creates a file, and never replaces one.
pub fn create(path: &std::path::Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    anyhow::Context::with_context(write(), || format!("{} cannot be written", path.display()))
}
