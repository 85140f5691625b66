//! `${NAME}` and `${NAME:-default}`. They are filled in on parsed values, never on the file's text,
//! so that a variable can neither add keys nor move positions.

use std::collections::HashMap;

use super::Fault;
use super::tree::{Kind, Node};

#[derive(Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    /// Leave a value unchecked when its variable is unset, so that checking needs no secrets.
    pub allow_unset: bool,
    /// The same, only below these keys of the file's top level.
    pub unused_sections: &'static [&'static str],
    /// Whether another program loads the project as a library.
    pub is_embedded: bool,
}

enum Gap<'a> {
    Unset(&'a str),
    /// `$KEY`, which would otherwise become the key itself.
    Bare(&'a str),
    Malformed,
}

impl Gap<'_> {
    fn fault(self, span: std::ops::Range<usize>) -> Fault {
        let (message, hint) = match self {
            Self::Unset(name) => (
                format!("the environment variable `{name}` is not set"),
                format!("set it, or give a default: ${{{name}:-value}}"),
            ),
            Self::Bare(name) => (
                format!("`${name}` has no braces, so it would be taken as it stands"),
                format!("write ${{{name}}} for the variable, or $${name} for these very characters"),
            ),
            Self::Malformed => (
                "this `${` names no environment variable".into(),
                "write ${NAME} or ${NAME:-default}, or $${ for the characters themselves".into(),
            ),
        };
        Fault::new(span, message, hint)
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self { variables: std::env::vars_os().filter_map(text).collect(), ..Self::default() }
    }

    /// As in a shell's `:-`, an empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Text that reads back as it is.
    pub fn escape(text: &str) -> String {
        let mut pieces = text.split('$');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |all, piece| {
            all + if piece.starts_with('{') || bare_name(piece).is_some() { "$$" } else { "$" } + piece
        })
    }

    pub(super) fn substitute(&self, root: &mut Node, faults: &mut Vec<Fault>, used: &mut Vec<(String, String)>) {
        let Kind::Map(sections) = &mut root.kind else { return };
        for (name, section) in sections {
            let allow_unset = self.allow_unset || self.unused_sections.contains(&name.as_str());
            self.substitute_in(&mut section.value, allow_unset, faults, used);
        }
    }

    fn substitute_in(
        &self,
        node: &mut Node,
        allow_unset: bool,
        faults: &mut Vec<Fault>,
        used: &mut Vec<(String, String)>,
    ) {
        match &mut node.kind {
            Kind::List(items) => items.iter_mut().for_each(|item| self.substitute_in(item, allow_unset, faults, used)),
            Kind::Map(entries) => {
                entries.values_mut().for_each(|entry| self.substitute_in(&mut entry.value, allow_unset, faults, used))
            }
            Kind::Scalar { text, .. } if text.contains('$') => {
                let span = node.span.clone();
                let kind = match self.fill(text, used) {
                    Ok(text) if text.is_empty() => Kind::Null,
                    Ok(text) => Kind::Scalar { value: text.as_str().into(), text },
                    Err(Gap::Unset(_)) if allow_unset => Kind::Blank,
                    Err(gap) => {
                        faults.push(gap.fault(span.clone()));
                        Kind::Blank
                    }
                };
                *node = Node::new(span, kind);
            }
            _ => {}
        }
    }

    fn fill<'a>(&self, mut text: &'a str, used: &mut Vec<(String, String)>) -> Result<String, Gap<'a>> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once('$') {
            filled += before;
            text = if let Some(reference) = after.strip_prefix('{') {
                let (inside, rest) = reference.split_once('}').ok_or(Gap::Malformed)?;
                let (name, default) =
                    inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                    return Err(Gap::Malformed);
                }
                used.extend(self.get(name).map(|value| (name.into(), value.into())));
                filled += self.get(name).or(default).ok_or(Gap::Unset(name))?;
                rest
            } else if let Some(name) = bare_name(after) {
                return Err(Gap::Bare(name));
            } else {
                filled.push('$');
                after
                    .strip_prefix('$')
                    .filter(|rest| rest.starts_with('{') || bare_name(rest).is_some())
                    .unwrap_or(after)
            };
        }
        Ok(filled + text)
    }
}

/// The word that a text starts with, if it is written as variables are.
fn bare_name(text: &str) -> Option<&str> {
    let word = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    (word.len() >= 3
        && word.starts_with(|c: char| c.is_ascii_uppercase())
        && !word.contains(|c: char| c.is_ascii_lowercase()))
    .then_some(word)
}
