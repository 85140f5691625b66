//! Numbers that neither a 64-bit integer nor a double can hold. They are read as strings, which keep every digit.

use std::borrow::Cow;
use std::io::Cursor;

use serde::de::IgnoredAny;

use super::Json;

/// A double holds every decimal number of this many digits.
const MAX_ALWAYS_EXACT_DIGITS: usize = 15;
/// The longest shortest form, such as `-2.2250738585072014e-308`, has 24 characters.
const MAX_DOUBLE_LENGTH: usize = 32;

/// Whether the decimal `literal` keeps its value when it is parsed as a JSON number and printed again.
pub fn is_exact(literal: &str) -> bool {
    let has_exponent = literal.contains(['e', 'E']);
    if !has_exponent && literal.len() <= MAX_ALWAYS_EXACT_DIGITS {
        return true;
    }
    if !has_exponent && !literal.contains('.') {
        return literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok();
    }
    let Some(double) = literal.parse::<f64>().ok().filter(|double| double.is_finite()) else { return false };
    // Most doubles arrive in their shortest form, which this recognises without an allocation.
    let mut buffer = Cursor::new([0; MAX_DOUBLE_LENGTH]);
    serde_json::to_writer(&mut buffer, &double).expect("the buffer holds any double");
    if buffer.get_ref()[..buffer.position() as usize] == *literal.as_bytes() {
        return true;
    }
    let digits = get_significant_digits(literal);
    let has_same_digits = |printed: String| digits == get_significant_digits(&printed);
    // If two shortest forms are equally close, `serde_json`, Python and JavaScript print the even one, and Rust's
    // formatter the larger one. C's `%.17g` prints the double 0.1 as 0.10000000000000001.
    has_same_digits(Json::from(double).to_string())
        || has_same_digits(format!("{double:e}"))
        || has_same_digits(format!("{double:.16e}"))
}

fn get_significant_digits(literal: &str) -> String {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
}

/// Whether `text` is a JSON number that [`quote_inexact`] turns into a string.
pub fn is_inexact(text: &str) -> bool {
    text.bytes().all(is_number_byte) && !is_exact(text) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn is_number_byte(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
}

/// Puts quotes around each number in a JSON document that parsing would round.
pub fn quote_inexact(document: &[u8]) -> Cow<'_, [u8]> {
    let mut output = Vec::new();
    let mut copied_length = 0;
    let mut index = 0;
    while let Some(&byte) = document.get(index) {
        let start = index;
        index += 1;
        if byte == b'"' {
            index = skip_string(document, index);
        } else if byte == b'-' || byte.is_ascii_digit() {
            index += document[index..].iter().take_while(|&&byte| is_number_byte(byte)).count();
            let literal = &document[start..index];
            if str::from_utf8(literal).is_ok_and(is_inexact) {
                output.extend_from_slice(&document[copied_length..start]);
                output.push(b'"');
                output.extend_from_slice(literal);
                output.push(b'"');
                copied_length = index;
            }
        }
    }
    if output.is_empty() {
        return Cow::Borrowed(document);
    }
    output.extend_from_slice(&document[copied_length..]);
    Cow::Owned(output)
}

/// Returns the index after the closing quote of the string whose content starts at `index`.
fn skip_string(document: &[u8], mut index: usize) -> usize {
    while let Some(&byte) = document.get(index) {
        index += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    index
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::value::json::parse;

    #[test]
    fn exact_numbers_stay_numbers() {
        for literal in [
            "0",
            "-0.0",
            "1.10",
            "1E3",
            "0e999",
            "18446744073709551615",
            "-9223372036854775808",
            "0.30000000000000004",
            "0.10000000000000001",
            "0.5000076293945312",
            "0.5000076293945313",
            "12.500000000000000000000",
            "1.7976931348623157e308",
            "5e-324",
        ] {
            assert_eq!(parse(literal.as_bytes()).unwrap(), serde_json::from_str::<serde_json::Value>(literal).unwrap());
        }
    }

    #[test]
    fn inexact_numbers_become_strings() {
        for literal in [
            "18446744073709551616",
            "-9223372036854775809",
            "9007199254740993.0",
            "90071992547409.93",
            "0.123456789012345678",
            "1e999",
            "1e-999",
        ] {
            let document = format!(r#"{{"a\\":[{literal}],"b":"\" {literal}"}}"#);
            assert_eq!(parse(document.as_bytes()).unwrap(), json!({ "a\\": [literal], "b": format!("\" {literal}") }));
        }
    }

    #[test]
    fn malformed_numbers_stay_errors() {
        for document in ["012345678901234567890123", "1234567890123456789.1.2", "[1e]", "-", "\"\\"] {
            assert!(parse(document.as_bytes()).is_err(), "{document}");
        }
    }

    #[test]
    fn random_integers_and_doubles_survive_parsing() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let integer = (random.i128(..) >> random.u32(..127)).to_string();
            assert_eq!(parse(integer.as_bytes()).unwrap().to_string().trim_matches('"'), integer);
            let double = json!(f64::from_bits(random.u64(..)));
            assert_eq!(parse(double.to_string().as_bytes()).unwrap(), double);
            // A widened `f32` is often halfway between two shortest forms.
            let widened = json!(f64::from(random.f32() * 100.0));
            assert_eq!(parse(widened.to_string().as_bytes()).unwrap(), widened);
        }
    }
}
