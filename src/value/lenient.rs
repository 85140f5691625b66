//! Parses the JSON that models write. It accepts only defects that leave one possible reading.

use std::fmt::Write;

use super::{Json, json};

/// Each start that turns out to be prose can read to the end of the text, so their number is limited.
const MAX_FALSE_STARTS: usize = 100;

/// An array or an object in a text.
#[derive(Debug, PartialEq)]
pub enum Fragment {
    Valid(Json),
    /// It starts like JSON, and is unfinished or has a syntax error.
    Malformed,
}

/// Like [`json::parse`], but also accepts raw control characters, such as newlines, in strings.
pub fn parse(text: &str) -> Result<Json, serde_json::Error> {
    json::parse(text.as_bytes()).or_else(|error| {
        let text = text.trim();
        match scan_value(text) {
            (escaped, Some(length)) if length == text.len() => json::parse(escaped.as_bytes()),
            _ => Err(error),
        }
    })
}

/// The text as one value if it is JSON, and otherwise the outermost arrays and objects in it, in order.
pub fn find_fragments(text: &str) -> Vec<Fragment> {
    if let Ok(value) = parse(text) {
        return vec![Fragment::Valid(value)];
    }
    let mut fragments = Vec::new();
    let mut rest = text;
    let mut false_start_count = 0;
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let (escaped, length) = scan_value(rest);
        match json::parse(escaped.as_bytes()) {
            Ok(value) => fragments.push(Fragment::Valid(value)),
            Err(_) if is_json_start(rest) => fragments.push(Fragment::Malformed),
            Err(_) if false_start_count == MAX_FALSE_STARTS => {
                fragments.push(Fragment::Malformed);
                break;
            }
            Err(_) => {
                false_start_count += 1;
                rest = &rest[1..];
                continue;
            }
        }
        rest = &rest[length.unwrap_or(rest.len())..];
    }
    fragments
}

/// Tells `{"a": …` and `[{"a": …` from brackets in prose.
fn is_json_start(text: &str) -> bool {
    text.trim_start_matches(|character: char| matches!(character, '{' | '[') || character.is_whitespace())
        .starts_with('"')
}

/// Copies the array, object or string at the start of `text`, with the control characters in its strings escaped.
/// Also returns its length in `text`, or `None` if it is not closed.
fn scan_value(text: &str) -> (String, Option<usize>) {
    let mut escaped = String::new();
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_after_backslash = false;
    for (offset, character) in text.char_indices() {
        match character {
            _ if is_after_backslash => is_after_backslash = false,
            '\\' if is_in_string => is_after_backslash = true,
            '\0'..' ' if is_in_string => {
                write!(escaped, "\\u{:04x}", u32::from(character)).expect("writing to a string cannot fail");
                continue;
            }
            '"' => is_in_string = !is_in_string,
            '{' | '[' if !is_in_string => depth += 1,
            '}' | ']' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped.push(character);
        if depth == 0 && !is_in_string {
            return (escaped, Some(offset + character.len_utf8()));
        }
    }
    (escaped, None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::Fragment::{Malformed, Valid};
    use super::*;

    #[test]
    fn raw_control_characters_are_accepted_only_in_strings() {
        assert_eq!(parse("{\n \"a\": \"x\n\ty\\\"\"\n}\n").unwrap(), json!({ "a": "x\n\ty\"" }));
        for invalid in ["{\"a\": \"x\ny\"} extra", "{\"a\": \"x\ny", "{\"a\": \"x\\\ny\"}", "1\n2", ""] {
            assert!(parse(invalid).is_err(), "{invalid:?}");
        }
    }

    #[test]
    fn fragments_are_the_outermost_values() {
        let cases = [
            ("7", vec![Valid(json!(7))]),
            (
                "A 5\" disk [see {below}]: {\"a\": \"}\n\"} or [1]",
                vec![Valid(json!({ "a": "}\n" })), Valid(json!([1]))],
            ),
            (r#":-[ sorry {"a": 1}"#, vec![Valid(json!({ "a": 1 }))]),
            // An element of an unfinished array is not the answer.
            (r#"Result: [ {"a": 1}"#, vec![Malformed]),
            (r#"{"outer": {"a": 1}, oops} {"a": 2}"#, vec![Malformed, Valid(json!({ "a": 2 }))]),
            (r#"{"a": 1} [{"a": 2}, {"a""#, vec![Valid(json!({ "a": 1 })), Malformed]),
        ];
        for (text, expected) in cases {
            assert_eq!(find_fragments(text), expected, "{text}");
        }
        assert_eq!(find_fragments(&format!("[1] {}", "{x} ".repeat(200))), [Valid(json!([1])), Malformed]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_value_in_prose_is_found_unchanged(prose in "[^\\[{]{0,20}", content in "[\\[\\]{}\"\\\\\n é]{0,20}") {
            let value = json!({ "text": content });
            let text = format!("Answer: {prose}{value:#}{prose}");
            prop_assert_eq!(find_fragments(&text), [Valid(value)]);
        }
    }
}
