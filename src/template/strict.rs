//! Makes a missing key an error in an expression that tests it.
//!
//! The template engine treats a missing key as false, so `not result.output.need_review` would silently choose a
//! route. Its strict mode would also reject `{% if optional.key %}`, and still accept `missing.key is none`. So each
//! key lookup in such an expression gets a filter appended before it is compiled.

use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::{Error, ErrorKind, Value};

use crate::value::{Json, excerpt};

pub const FILTER: &str = "_require_key";

/// A message omits these when they are empty, so their absence is no typo.
pub const OPTIONAL_MESSAGE_KEYS: [&str; 6] = ["id", "images", "name", "to", "tool_calls", "tool_call_id"];

/// Starts the part of an error message that is advice for the workflow's author.
const HINT_PREFIX: &str = ". If that is no typo, ";

/// The cause of an error about a key that does not exist.
#[derive(Debug, thiserror::Error)]
pub enum MissingKey {
    #[error("`{0}` does not exist{hint}use `is defined` or `| default(…)`", hint = HINT_PREFIX)]
    Lookup(String),
    #[error(
        "`{path}` does not exist in the item at index {index}{hint}use `selectattr('{path}', 'defined')` first",
        hint = HINT_PREFIX
    )]
    Attribute { path: String, index: usize },
    #[error("a key that it reads does not exist{hint}use `is defined` or `| default(…)`", hint = HINT_PREFIX)]
    Unknown,
}

impl MissingKey {
    pub fn into_error(self) -> Error {
        Error::from(ErrorKind::UndefinedError).with_source(self)
    }
}

/// For a reader who supplied the data, and cannot change the template.
pub fn remove_author_hint(message: &str) -> &str {
    message.rsplit_once(HINT_PREFIX).map_or(message, |(problem, _)| problem)
}

pub fn is_message_role(role: &Value) -> bool {
    matches!(role.as_str(), Some("system" | "user" | "assistant" | "tool"))
}

/// `parent_role` is given for one of [`OPTIONAL_MESSAGE_KEYS`]: it is the `role` of the value that holds the key.
pub fn require_key(value: Value, lookup: &str, parent_role: Option<Value>) -> Result<Value, Error> {
    if value.is_undefined() && !parent_role.as_ref().is_some_and(is_message_role) {
        return Err(MissingKey::Lookup(excerpt(lookup, 120)).into_error());
    }
    Ok(value)
}

/// `not a.b` becomes `not a.b|_require_key("a.b")`. Statements (`{% … %}`) are left as they are. `source` must be valid.
pub fn guard_lookups(source: &str, is_expression: bool) -> String {
    let tokens: Vec<_> = tokenize(source, is_expression, Default::default()).map_while(Result::ok).collect();
    let tags = tokens
        .split_inclusive(|(token, _)| matches!(token, Token::VariableEnd | Token::BlockEnd | Token::TemplateData(_)));
    let tested_expressions = tags
        .filter(|tag| is_expression || matches!(tag[0].0, Token::VariableStart))
        .filter(|tag| tag.iter().any(|(token, _)| is_test_operator(token)));
    let lookups: Vec<_> = tested_expressions.flat_map(|tag| find_required_lookups(source, tag)).collect();
    let mut code = source.to_owned();
    for lookup in lookups.into_iter().rev() {
        let text = &source[lookup.clone()];
        let parent_role = strip_optional_message_key(text).map_or_default(|parent| format!(", {parent}.role"));
        code.insert_str(lookup.end, &format!("|{FILTER}({}{parent_role})", Json::from(text)));
    }
    code
}

/// Returns the rest of `lookup`, if its last key is one of [`OPTIONAL_MESSAGE_KEYS`].
fn strip_optional_message_key(lookup: &str) -> Option<&str> {
    let build_suffixes = |key: &&str| [format!(".{key}"), format!("['{key}']"), format!("[\"{key}\"]")];
    let parent = OPTIONAL_MESSAGE_KEYS.iter().flat_map(build_suffixes).find_map(|suffix| lookup.strip_suffix(&*suffix));
    // A list literal such as `['name']` has no parent.
    parent.filter(|parent| !parent.is_empty())
}

fn is_test_operator(token: &Token) -> bool {
    is_keyword(token)
        || matches!(
            token,
            Token::Eq | Token::Ne | Token::Lt | Token::Lte | Token::Gt | Token::Gte | Token::Ident("bool")
        )
}

fn is_keyword(token: &Token) -> bool {
    matches!(token, Token::Ident("if" | "else" | "not" | "and" | "or" | "is" | "in"))
}

/// Returns the byte range of each lookup in one expression that must find its key, in the order of their ends.
fn find_required_lookups(source: &str, tokens: &[(Token, Span)]) -> Vec<Range<usize>> {
    let mut lookups: Vec<Range<usize>> = Vec::new();
    // The index of the current operand's first token, and the same for the operand around each open bracket.
    let mut operand_start = 0;
    let mut enclosing_starts = Vec::new();
    let mut follows_operand = false;
    for (index, (token, span)) in tokens.iter().enumerate() {
        let is_attribute = index > 0 && matches!(tokens[index - 1].0, Token::Dot);
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                enclosing_starts.push(if follows_operand { operand_start } else { index });
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                operand_start = enclosing_starts.pop().unwrap_or_default();
            }
            Token::Dot => {}
            _ if is_attribute => {}
            _ => operand_start = index,
        }
        follows_operand = match token {
            Token::ParenClose | Token::BracketClose | Token::BraceClose | Token::Str(_) | Token::String(_) => true,
            Token::Ident(_) | Token::Int(_) => is_attribute || !is_keyword(token),
            _ => false,
        };

        let range = tokens[operand_start].1.start_offset as usize..span.end_offset as usize;
        let rest = &tokens[index + 1..];
        if allows_missing_key(rest) {
            // This covers a whole group too, as in `(a.b or a.c) | default(0)`.
            lookups.retain(|lookup| lookup.start < range.start);
        } else if (is_attribute || matches!(token, Token::BracketClose))
            && !matches!(rest, [(Token::Dot | Token::BracketOpen | Token::ParenOpen, _), ..])
            && !is_state_field(&tokens[operand_start..=index])
            && !guards_itself(source, &tokens[..operand_start], &range, &lookups)
        {
            lookups.push(range);
        }
    }
    lookups
}

/// Whether the tokens after an operand say that it is optional.
fn allows_missing_key(rest: &[(Token, Span)]) -> bool {
    matches!(
        rest,
        [(Token::Pipe, _), (Token::Ident("default" | "d"), _), ..]
            | [(Token::Ident("is"), _), (Token::Ident("defined" | "undefined"), _), ..]
            | [(Token::Ident("is"), _), (Token::Ident("not"), _), (Token::Ident("defined" | "undefined"), _), ..]
    )
}

/// `heddle check` verifies `state.FIELD`, and a filter's fuel cost grows with the size of the value.
fn is_state_field(operand: &[(Token, Span)]) -> bool {
    matches!(operand, [(Token::Ident("state"), _), (Token::Dot, _), _])
}

/// Whether `lookup` is the condition of `a.b if a.b`, which is another way to write a default.
fn guards_itself(source: &str, before: &[(Token, Span)], lookup: &Range<usize>, earlier: &[Range<usize>]) -> bool {
    matches!(before.last(), Some((Token::Ident("if"), _)))
        && earlier.iter().any(|other| source[other.clone()] == source[lookup.clone()])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::template::{Condition, Template, Value, from_json};

    fn build_context() -> Value {
        from_json(&json!({ "a": { "yes": true, "if": 1, "nothing": null, "items": [{ "n": 1 }], "text": "x" } }))
    }

    #[test]
    fn missing_key_fails_every_kind_of_condition() {
        for (source, lookup) in [
            ("not a.typo", "a.typo"),
            ("a.typo != 1", "a.typo"),
            ("a.typo or a.yes", "a.typo"),
            ("a.typo and a.yes", "a.typo"),
            ("a.typo is none", "a.typo"),
            ("a.typo is not true", "a.typo"),
            ("a.typo | bool", "a.typo"),
            ("1 in [a.typo]", "a.typo"),
            ("false if a.typo else true", "a.typo"),
            ("not a['ty\"po']", "a['ty\"po']"),
            ("not a.items[0].typo", "a.items[0].typo"),
            ("not a.items[1]", "a.items[1]"),
            ("not (a.items | first).typo", "(a.items | first).typo"),
            ("not a.nothing.key", "a.nothing.key"),
            ("a.other is defined or not a.typo", "a.typo"),
            ("not a.typo and a.other | default(true)", "a.typo"),
        ] {
            let error = Condition::try_from(source.to_owned()).unwrap().holds(&build_context()).unwrap_err();
            assert!(error.message.contains(&format!("`{lookup}` does not exist")), "{source}: {error}");
        }
    }

    #[test]
    fn missing_key_fails_an_inline_if_in_text() {
        let template = Template::try_from("é {{ a.text }} {{ 'low' if not a.typo else 'high' }}".to_owned()).unwrap();
        assert!(template.value(&build_context()).unwrap_err().message.contains("`a.typo` does not exist"));
    }

    #[test]
    fn optional_and_present_keys_evaluate() {
        for (source, expected) in [
            ("{{ a.other is defined and a.other }}", json!(false)),
            ("{{ a.other is not defined }}", json!(true)),
            ("{{ not a.other | default(false) }}", json!(true)),
            ("{{ (a.other or a.more) | default(3) }}", json!(3)),
            ("{{ not a.get('other') }}", json!(true)),
            ("{{ 'other' in a }}", json!(false)),
            ("{{ a['other'] | join(',') if a['other'] }}", json!(null)),
            ("{{ 1 if a.nothing }}", json!(null)),
            ("{% if a.other %}1{% elif not a.more %}2{% endif %}", json!("2")),
            ("{% for item in a.items if item.other %}1{% endfor %}", json!("")),
            ("{% raw %}{{ not a.other }}{% endraw %}", json!("{{ not a.other }}")),
            ("{{ -a.if < a.items[0].n <= a.items.0.n }}", json!(true)),
            ("{{ a.text.upper() if a.text[:1] in ['x'] }}", json!("X")),
            ("{{ {'k': a.yes}['k'] is true }}", json!(true)),
        ] {
            let template = Template::try_from(source.to_owned()).unwrap();
            assert_eq!(template.value(&build_context()).unwrap(), expected, "{source}");
        }
    }
}
