//! Makes `<`, `<=`, `>` and `>=` refuse values of different kinds.
//!
//! The template engine orders everything, so that `null > 100` is false and `"5" > 100` is true, and
//! a run would quietly take the wrong route. It has no hook for operators, so each comparison is
//! rewritten as a call before it is compiled.

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::value::Rest;
use minijinja::{Error, ErrorKind, Value};

pub const FUNCTION: &str = "_ordered";

/// `a < b <= c` becomes `_ordered(a, "<", b, "<=", c)`. The source must be valid.
pub fn rewrite(source: &str, bare: bool) -> String {
    let tokens: Vec<_> = tokenize(source, bare, Default::default()).map_while(Result::ok).collect();
    let is_ordering = |at: usize| matches!(tokens[at].0, Token::Lt | Token::Lte | Token::Gt | Token::Gte);
    let mut edits = Vec::new();
    for at in (0..tokens.len()).filter(|&at| is_ordering(at)) {
        let (start, end) = (tokens[at].1.start_offset as usize, tokens[at].1.end_offset as usize);
        edits.push((start..end, format!(", \"{}\",", &source[start..end])));
        let (before, after) = (boundary(&tokens, (0..at).rev(), -1), boundary(&tokens, at + 1..tokens.len(), 1));
        if !before.is_some_and(is_ordering) {
            let first = tokens[before.map_or(0, |at| at + 1)].1.start_offset as usize;
            edits.push((first..first, format!(" {FUNCTION}(")));
        }
        if !after.is_some_and(is_ordering) {
            let last = tokens[after.unwrap_or(tokens.len()) - 1].1.end_offset as usize;
            edits.push((last..last, ")".into()));
        }
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse((range.start, range.end)));
    edits.into_iter().fold(source.to_owned(), |mut source, (range, text)| {
        source.replace_range(range, &text);
        source
    })
}

/// The first token along `way` that is not part of the operand.
fn boundary(tokens: &[(Token, Span)], mut way: impl Iterator<Item = usize>, direction: i32) -> Option<usize> {
    use Token::*;
    let mut depth = 0;
    way.find(|&at| {
        let follows = |wanted: fn(&Token) -> bool| at > 0 && wanted(&tokens[at - 1].0);
        match &tokens[at].0 {
            ParenOpen | BracketOpen | BraceOpen => depth += direction,
            ParenClose | BracketClose | BraceClose => depth -= direction,
            _ if depth > 0 => {}
            Ident(_) if follows(|token| matches!(token, Dot | Ident("is"))) => {}
            Ident("and" | "or" | "not" | "in" | "if" | "elif" | "else" | "recursive") => return true,
            Eq | Ne | Lt | Lte | Gt | Gte | Comma | Colon | Assign | VariableStart | VariableEnd | BlockStart
            | BlockEnd => return true,
            _ => {}
        }
        depth < 0
    })
}

pub fn ordered(first: Value, Rest(rest): Rest<Value>) -> Result<bool, Error> {
    let mut left = &first;
    for [operator, right] in rest.as_chunks().0 {
        if left.is_undefined() || right.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        if left.kind() != right.kind() || left.is_none() {
            let kind = |value: &Value| if value.is_none() { "null".into() } else { format!("a {}", value.kind()) };
            let detail =
                format!("{} cannot be compared with {}; use `| default(…)` or `| float`", kind(left), kind(right));
            return Err(Error::new(ErrorKind::InvalidOperation, detail));
        }
        let holds = match operator.as_str() {
            Some("<") => left < right,
            Some("<=") => left <= right,
            Some(">") => left > right,
            _ => left >= right,
        };
        if !holds {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}
