//! A reversible encoding of tool names, for models that require a letter or `_` as the first character.

use std::borrow::Cow;

use crate::state::{Message, ToolRequest};

/// `_2fa` is prefixed too, so that it stays distinct from the encoding of `2fa`.
fn needs_prefix(name: &str) -> bool {
    name.trim_start_matches('_').starts_with(|first: char| first.is_ascii_digit() || first == '-')
}

pub fn encode_tool_name(name: &str) -> Cow<'_, str> {
    if needs_prefix(name) { Cow::Owned(format!("_{name}")) } else { Cow::Borrowed(name) }
}

/// Copies a borrowed `message` only if a name changes.
pub fn encode_call_names(message: &mut Cow<'_, Message>) {
    if message.tool_calls.iter().any(|call| needs_prefix(&call.name)) {
        for call in &mut message.to_mut().tool_calls {
            call.name = encode_tool_name(&call.name).into_owned();
        }
    }
}

pub fn decode_call_names(calls: &mut [ToolRequest]) {
    for call in calls {
        if call.name.strip_prefix('_').is_some_and(needs_prefix) {
            call.name.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_restores_each_encoded_name() {
        for (name, expected) in
            [("look", "look"), ("_look", "_look"), ("2fa", "_2fa"), ("_2fa", "__2fa"), ("-a", "_-a")]
        {
            let mut calls = [ToolRequest { name: encode_tool_name(name).into_owned(), ..ToolRequest::default() }];
            assert_eq!(calls[0].name, expected);
            decode_call_names(&mut calls);
            assert_eq!(calls[0].name, name);
        }
    }
}
