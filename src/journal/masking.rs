//! Replaces sensitive values in JSON and in text, and leaves all other data unchanged.

use std::ops::Range;

use super::{Secret, Secrets};
use crate::value::{Json, JsonMap, json};

/// The keys of messages and tool results. Masking one would break a client's parser and hide nothing.
const STRUCTURAL_KEYS: [&str; 10] =
    ["role", "content", "name", "images", "tool_calls", "tool_call_id", "arguments", "success", "result", "error"];
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];
/// `value::excerpt` ends a truncated text with this.
const ELLIPSIS: char = '…';

/// `key` is the key under which `value` is stored.
pub fn mask_json(secrets: &Secrets, key: &str, value: &mut Json) {
    let is_secret =
        |text: &str| secrets.find_equal(text).iter().any(|secret| *secret.key == *key || secret.is_distinctive());
    match value {
        Json::Null => {}
        Json::Array(items) => {
            for item in items {
                mask_json(secrets, key, item);
            }
        }
        Json::Object(members) => {
            for (key, member) in members.iter_mut() {
                mask_json(secrets, key, member);
            }
            mask_keys(secrets, members);
        }
        Json::String(text) if key == "role" && ROLES.contains(&text.as_str()) => {}
        Json::String(text) if is_secret(text) => *text = Secret::MASK.into(),
        Json::String(text) => {
            mask_encoded_json(secrets, key, text);
            if let Some(masked) = mask_text(secrets, text) {
                *text = masked;
            }
        }
        Json::Bool(_) | Json::Number(_) => {
            if is_secret(&value.to_string()) {
                *value = Secret::MASK.into();
            }
        }
    }
}

/// A call's arguments and result are JSON inside a string, with their own keys and escapes.
fn mask_encoded_json(secrets: &Secrets, key: &str, text: &mut String) {
    if text.trim_start().starts_with(['{', '['])
        && let Ok(decoded) = json::parse(text.as_bytes())
    {
        let mut masked = decoded.clone();
        mask_json(secrets, key, &mut masked);
        if masked != decoded {
            *text = masked.to_string();
        }
    }
}

/// Keys that become equal are numbered, so that no member is lost.
fn mask_keys(secrets: &Secrets, members: &mut JsonMap) {
    let mask_key = |key: &str| {
        let masked = mask_text(secrets, key)?;
        let is_argument_name = secrets.find_equal(key).iter().any(|secret| *secret.key == *key);
        (!is_argument_name && !STRUCTURAL_KEYS.contains(&key)).then_some(masked)
    };
    if !members.keys().any(|key| mask_key(key).is_some()) {
        return;
    }
    let mut duplicate_count = 1;
    for (key, member) in std::mem::take(members) {
        let base = mask_key(&key).unwrap_or(key);
        let mut unique_key = base.clone();
        while members.contains_key(&unique_key) {
            duplicate_count += 1;
            unique_key = format!("{base} ({duplicate_count})");
        }
        members.insert(unique_key, member);
    }
}

/// `None` if `text` contains no sensitive value.
pub fn mask_text(secrets: &Secrets, text: &str) -> Option<String> {
    let mut ranges = secrets.find_occurrences(text);
    for (truncation_offset, _) in text.match_indices(ELLIPSIS) {
        let secret_texts = secrets.list_distinctive_texts().iter();
        ranges.extend(secret_texts.filter_map(|secret_text| find_prefix(secret_text, &text[..truncation_offset])));
    }
    ranges.retain(|range| is_delimited(text, range));
    if ranges.is_empty() {
        return None;
    }
    ranges.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut copied_end = 0;
    for range in ranges {
        // Overlapping matches share one mask, or a part of the second would remain.
        if range.start >= copied_end {
            masked += &text[copied_end..range.start];
            masked += Secret::MASK;
        }
        copied_end = copied_end.max(range.end);
    }
    Some(masked + &text[copied_end..])
}

/// The range of the longest prefix of `secret` with which `text` ends.
fn find_prefix(secret: &str, text: &str) -> Option<Range<usize>> {
    let mut lengths = (Secret::MIN_DISTINCTIVE_BYTES..secret.len()).rev();
    let length = lengths.find(|length| secret.get(..*length).is_some_and(|prefix| text.ends_with(prefix)))?;
    Some(text.len() - length..text.len())
}

/// Whether the match at `range` is the value itself, and not part of another number, date, word or id.
fn is_delimited(text: &str, range: &Range<usize>) -> bool {
    let (before, rest) = text.as_bytes().split_at(range.start);
    let (found, after) = rest.split_at(range.len());
    let is_long = found.len() >= Secret::MIN_UNIQUE_BYTES;
    if is_long && !found.iter().all(u8::is_ascii_digit) {
        return true;
    }
    let is_continued = |edge: u8, next: Option<&u8>, second_next: Option<&u8>| match next {
        None => false,
        Some(next) if is_long => next.is_ascii_digit(),
        Some(b'-' | b'.') => edge.is_ascii_digit() && second_next.is_some_and(u8::is_ascii_digit),
        Some(b'_') => edge.is_ascii_alphabetic(),
        Some(next) => edge.is_ascii_alphanumeric() && next.is_ascii_alphanumeric(),
    };
    let follows_escape = match before {
        [.., b'\\', b'n' | b'r' | b't'] => true,
        [.., b'%', high, low] => high.is_ascii_hexdigit() && low.is_ascii_hexdigit(),
        _ => false,
    };
    (follows_escape || !is_continued(found[0], before.last(), before.iter().nth_back(1)))
        && !is_continued(found[found.len() - 1], after.first(), after.get(1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mask_with(arguments: &Json, mut value: Json) -> Json {
        let mut secrets = Vec::new();
        for (key, argument) in arguments.as_object().unwrap() {
            Secret::collect_from(key, argument, false, &mut secrets);
        }
        mask_json(&secrets.into_iter().collect(), "", &mut value);
        value
    }

    #[test]
    fn short_value_is_masked_only_as_a_whole_token() {
        let arguments = json!({ "pin": 2027, "word": "user" });
        let unrelated = json!({
            "role": "user", "order": "A-120275", "date": "2027-02-01", "price": "2027.50", "user_id": "username",
        });
        assert_eq!(mask_with(&arguments, unrelated.clone()), unrelated);
        assert_eq!(
            mask_with(&arguments, json!([2027, "PIN:2027.", "密码是2027", "/a%202027", "a\\n2027"])),
            json!(["***", "PIN:***.", "密码是***", "/a%20***", "a\\n***"])
        );
    }

    #[test]
    fn short_number_in_a_sensitive_map_is_masked_only_under_its_key() {
        let arguments = json!({ "card": { "number": "4242424242424242", "year": 2027, "is_debit": true } });
        let value = json!({ "year": 2027, "total": 2027, "text": "true in 2027: 4242424242424242", "is_paid": true });
        assert_eq!(
            mask_with(&arguments, value),
            json!({ "year": "***", "total": 2027, "text": "true in 2027: ***", "is_paid": true })
        );
    }

    #[test]
    fn masked_keys_keep_every_member() {
        let arguments = json!({ "limits": { "DE89370400440532013000": 1, "GB29NWBK60161331926819": 2, "total": 3 } });
        let value = json!({ "DE89370400440532013000": "a", "GB29NWBK60161331926819": "b", "total": "c" });
        assert_eq!(mask_with(&arguments, value), json!({ "***": "a", "*** (2)": "b", "total": "c" }));
    }

    #[test]
    fn long_number_beside_a_masked_value_keeps_its_digits() {
        let arguments = r#"{"pin": 42, "id": 123456789012345678901234567890}"#;
        assert_eq!(
            mask_with(&json!({ "pin": 42 }), json!(arguments)),
            r#"{"pin":"***","id":"123456789012345678901234567890"}"#
        );
    }

    #[test]
    fn overlapping_and_truncated_values_leave_no_part() {
        let arguments = json!({ "first": "correct-horse", "second": "horse-battery" });
        assert_eq!(
            mask_with(&arguments, json!(["a correct-horse-battery b", "got horse-batt…", "and so on…"])),
            json!(["a *** b", "got ***…", "and so on…"])
        );
    }
}
