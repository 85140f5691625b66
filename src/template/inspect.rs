//! What a template refers to, found without running it.

use std::collections::HashSet;

use minijinja::ErrorKind;
use minijinja::machinery::{Token, tokenize};

use super::dialect::QUICK;

#[derive(Default)]
pub struct Usage {
    /// The variables that it expects from its context.
    pub variables: Vec<String>,
    /// Each use of one, with the keys that follow it: `state.a['b']` is `state`, `a`, `b`.
    paths: Vec<Vec<String>>,
    pub unknown_filters: Vec<String>,
}

impl Usage {
    pub(super) fn of(source: &str, bare: bool, variables: HashSet<String>) -> Self {
        let is_global = |name: &String| QUICK.text.globals().any(|(global, _)| global == name);
        let mut usage =
            Self { variables: variables.into_iter().filter(|name| !is_global(name)).collect(), ..Self::default() };
        // The engine's own analysis misses slices and filter arguments, so read the tokens.
        let tokens: Vec<_> =
            tokenize(source, bare, Default::default()).map_while(Result::ok).map(|(token, _)| token).collect();
        for at in 0..tokens.len() {
            match &tokens[at..] {
                _ if at > 0 && matches!(tokens[at - 1], Token::Dot) => {}
                [Token::Ident(name), rest @ ..]
                    if *name == "state" || usage.variables.iter().any(|known| known == name) =>
                {
                    usage.paths.push([name.to_string()].into_iter().chain(keys(rest)).collect());
                }
                [Token::Pipe, Token::Ident(filter), ..] if !is_filter(filter) => {
                    usage.unknown_filters.push(filter.to_string())
                }
                _ => {}
            }
        }
        usage
    }

    /// The parts of a variable's value that it reads.
    pub fn read_from(&self, variable: &str, value: &super::Value) -> Vec<super::Value> {
        let uses = self.paths.iter().filter(|path| path[0] == variable);
        uses.map(|path| path[1..].iter().fold(value.clone(), |value, key| value.get_attr(key).unwrap_or_default()))
            .collect()
    }

    /// The keys that are read from the value at a path, such as `["state"]`.
    pub fn keys_of<'a>(&'a self, path: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.paths
            .iter()
            .filter(|used| used.len() > path.len() && used[..path.len()] == *path)
            .map(|used| used[path.len()].as_str())
    }
}

fn keys(mut tokens: &[Token]) -> Vec<String> {
    let mut keys = Vec::new();
    loop {
        match tokens {
            // A method, such as `.items()`.
            [Token::Dot, Token::Ident(_), Token::ParenOpen, ..] => return keys,
            [Token::Dot, Token::Ident(key), rest @ ..]
            | [Token::BracketOpen, Token::Str(key), Token::BracketClose, rest @ ..] => {
                keys.push(key.to_string());
                tokens = rest;
            }
            _ => return keys,
        }
    }
}

fn is_filter(name: &str) -> bool {
    !QUICK.text.empty_state().apply_filter(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
}
