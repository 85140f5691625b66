//! The plain values that every other module shares.

mod aside;
pub mod invisible;
pub mod json;
pub mod lenient;
mod money;
pub mod number;
mod period;
mod schema;
pub mod tool_result;

pub use aside::{aside, result_of};
pub use json::{Json, JsonMap};
pub use money::Usd;
pub use period::Period;
pub use schema::Schema;

/// The name of a workflow, node, field, model or tool. Shared, since events repeat them.
pub type Name = std::sync::Arc<str>;

/// What is wrong with one field of a request, or one argument of a call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    pub code: &'static str,
    pub field: String,
    pub message: String,
}

/// Whether a caller's text can name a thread or a user. Postgres cannot hold NUL in a text column.
pub fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().count() <= 200 && !text.contains('\0')
}

/// The first bytes of a SHA-256 digest, in hexadecimal.
pub fn short_digest(data: impl AsRef<[u8]>, bytes: usize) -> String {
    hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(data)[..bytes])
}

/// For a default that is written in the code.
pub fn nonzero(count: u32) -> std::num::NonZeroU32 {
    count.try_into().expect("no default is 0")
}

/// Lets `skip_serializing_if` leave defaults out of stored documents.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Lists names for a message: `` `a`, `b` ``.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    quoted.join(", ")
}

/// The known name that an unknown one is probably a misspelling of.
pub fn closest<T: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let unknown = excerpt(unknown, 100).to_lowercase();
    let rate = |name: T| (strsim::normalized_damerau_levenshtein(&unknown, &name.as_ref().to_lowercase()), name);
    let best = known.into_iter().map(rate).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness >= 0.6).map(|(_, name)| name)
}

/// What to say about an unknown name: the closest known one, or else the choices.
pub fn suggest(unknown: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST_LISTED: usize = 25;
    let known: Vec<_> = known.into_iter().collect();
    match closest(unknown, &known) {
        Some(name) => format!("did you mean `{}`?", name.as_ref()),
        None if known.is_empty() => "none is defined".into(),
        None if known.len() > MOST_LISTED => format!("expected one of {}, …", listed(&known[..MOST_LISTED])),
        None => format!("expected one of {}", listed(&known)),
    }
}

/// The start of a text that may be long, for a message.
pub fn excerpt(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 tool`, `2 tools`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A file's text, from UTF-8 or from UTF-16 with its mark. The error completes a sentence that starts with the file's name.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    if is_garbled || text.contains('\0') {
        let line = text.split(['\0', '\u{fffd}']).next().unwrap_or_default().split('\n').count();
        return Err(format!(
            "is not UTF-8 text: line {line} has {}",
            if is_garbled { "a byte of another encoding" } else { "a NUL" }
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
