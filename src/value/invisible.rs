//! Characters that a reader cannot see, or that change how other text is displayed. Whoever approves a value
//! must be shown all of it.

use std::fmt::Write;

use icu_properties::props::{
    BinaryProperty, CanonicalCombiningClass, DefaultIgnorableCodePoint, EmojiModifier, EnumeratedProperty,
    ExtendedPictographic, GeneralCategory, JoiningType,
};

const ZERO_WIDTH_NON_JOINER: char = '\u{200c}';
const ZERO_WIDTH_JOINER: char = '\u{200d}';
const TEXT_SELECTOR: char = '\u{fe0e}';
const EMOJI_SELECTOR: char = '\u{fe0f}';
const BLANK_BRAILLE_PATTERN: char = '\u{2800}';

/// Copies `text`, and calls `write_replacement` in place of each invisible character. Those include all control
/// characters, so the caller decides what becomes of a line break.
pub fn replace_invisible(text: &str, mut write_replacement: impl FnMut(&mut String, char)) -> String {
    let mut output = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    let mut previous = ' ';
    while let Some(character) = characters.next() {
        let next = characters.peek().copied().unwrap_or(' ');
        if has_no_glyph(character) && !shapes_neighbours(previous, character, next) {
            write_replacement(&mut output, character);
        } else {
            output.push(character);
        }
        previous = character;
    }
    output
}

/// The same JSON value, with each invisible character as an escape. Line breaks between tokens stay.
pub fn escape_invisible_in_json(json: &str) -> String {
    replace_invisible(json, |output, character| match character {
        '\n' => output.push(character),
        _ => write_json_escape(output, character),
    })
}

/// JSON has four hexadecimal digits in an escape, so a character above U+FFFF takes a surrogate pair.
pub fn write_json_escape(output: &mut String, character: char) {
    for code_unit in character.encode_utf16(&mut [0; 2]) {
        write!(output, "\\u{code_unit:04x}").expect("writing to a String cannot fail");
    }
}

fn has_no_glyph(character: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    matches!(GeneralCategory::for_char(character), Control | Format | LineSeparator | ParagraphSeparator)
        || DefaultIgnorableCodePoint::for_char(character)
        || character == BLANK_BRAILLE_PATTERN
}

/// Emoji, and Arabic and Indic scripts, are spelt with joiners and selectors, which are visible there by their
/// effect. Anywhere else, or repeated, the same characters can carry hidden data.
fn shapes_neighbours(previous: char, character: char, next: char) -> bool {
    let follows_virama = CanonicalCombiningClass::for_char(previous) == CanonicalCombiningClass::Virama;
    let follows_pictograph = ExtendedPictographic::for_char(previous);
    match character {
        TEXT_SELECTOR | EMOJI_SELECTOR => follows_pictograph,
        ZERO_WIDTH_JOINER => {
            let follows_emoji = follows_pictograph || EmojiModifier::for_char(previous) || previous == EMOJI_SELECTOR;
            follows_virama || (follows_emoji && ExtendedPictographic::for_char(next))
        }
        ZERO_WIDTH_NON_JOINER => {
            let breaks_join = JoiningType::for_char(previous) == JoiningType::DualJoining
                && matches!(JoiningType::for_char(next), JoiningType::DualJoining | JoiningType::RightJoining);
            follows_virama || breaks_join
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark_invisible(text: &str) -> String {
        replace_invisible(text, |output, _| output.push('?'))
    }

    #[test]
    fn each_class_of_invisible_character_is_replaced() {
        let invisible = "\0\u{1b}\u{85}\u{ad}\u{34f}\u{61c}\u{115f}\u{180e}\u{200b}\u{200c}\u{200d}\u{2028}\u{202e}\
            \u{2060}\u{2064}\u{2066}\u{2800}\u{3164}\u{fe00}\u{fe0f}\u{feff}\u{fff9}\u{1d173}\u{e0041}\u{e0100}";
        for character in invisible.chars() {
            assert_eq!(mark_invisible(&format!("a{character}b")), "a?b", "{character:?}");
        }
    }

    #[test]
    fn joiners_stay_only_where_they_have_a_visible_effect() {
        for text in ["é 汉字 שלום", "⚠\u{fe0f}", "👩🏽\u{200d}💻", "❤\u{fe0f}\u{200d}🔥", "می\u{200c}خواهم", "क्\u{200d}ष"]
        {
            assert_eq!(mark_invisible(text), text);
        }
        assert_eq!(mark_invisible("⚠\u{fe0f}\u{fe0f}\u{fe0e}"), "⚠\u{fe0f}??");
        assert_eq!(mark_invisible("👩\u{200d}\u{200d}💻é\u{200c}é"), "👩??💻é?é");
    }

    #[test]
    fn escaped_json_parses_to_the_same_value() {
        let every_character: String = ('\0'..=char::MAX).collect();
        let value = serde_json::json!({ "text": every_character });
        let escaped = escape_invisible_in_json(&format!("{value:#}"));
        assert!(serde_json::from_str::<serde_json::Value>(&escaped).unwrap() == value);
        assert!(!escaped.contains(['\u{202e}', '\u{e0041}']));
    }
}
