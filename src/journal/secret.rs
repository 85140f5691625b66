use serde::{Deserialize, Serialize};

use crate::template::percent_encode;
use crate::value::{Json, Name, is_default};

/// A value of a `sensitive` argument, and the key that it stood under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Secret {
    pub key: Name,
    pub text: Name,
    /// It is masked only under `key`. Set for a short number inside a sensitive map, such as a card's expiry year.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_key_bound: bool,
}

impl Secret {
    /// What is shown in its place.
    pub const MASK: &str = "***";
    /// A shorter value would match unrelated data everywhere.
    pub(super) const MIN_DISTINCTIVE_BYTES: usize = 4;
    /// A shorter value can occur by chance inside a longer word or number.
    pub(super) const MIN_UNIQUE_BYTES: usize = 8;

    /// Whether it is masked under any key, and inside text.
    pub(super) fn is_distinctive(&self) -> bool {
        !self.is_key_bound && self.text.len() >= Self::MIN_DISTINCTIVE_BYTES && !matches!(&*self.text, "true" | "false")
    }

    /// Adds every scalar of a sensitive `value` to `secrets`. `is_member` if `value` is part of a sensitive map.
    pub fn collect_from(key: &str, value: &Json, is_member: bool, secrets: &mut Vec<Self>) {
        match value {
            Json::Null => {}
            Json::Array(items) => {
                for item in items {
                    Self::collect_from(key, item, is_member, secrets);
                }
            }
            Json::Object(members) => {
                for (member_key, member) in members {
                    if !is_field_name(member_key) {
                        Self::collect_text(key, member_key, true, secrets);
                    }
                    Self::collect_from(member_key, member, true, secrets);
                }
            }
            Json::String(text) => Self::collect_text(key, text, is_member, secrets),
            Json::Bool(_) | Json::Number(_) => Self::collect_text(key, &value.to_string(), is_member, secrets),
        }
    }

    fn collect_text(key: &str, text: &str, is_member: bool, secrets: &mut Vec<Self>) {
        if text.is_empty() || text == Self::MASK {
            return;
        }
        let is_key_bound = is_member && text.len() < Self::MIN_UNIQUE_BYTES && !text.contains(char::is_alphabetic);
        secrets.extend(list_encodings(text).map(|text| Self { key: key.into(), text: text.into(), is_key_bound }));
    }
}

/// Tells the keys of a record, such as `address_line_1`, from keys that are data, such as an account number.
fn is_field_name(key: &str) -> bool {
    const MAX_DIGITS: usize = 2;
    key.chars().all(|character| character.is_alphanumeric() || matches!(character, '_' | '-' | ' '))
        && key.chars().filter(char::is_ascii_digit).count() <= MAX_DIGITS
}

/// `text`, and the forms in which a server may echo it from a URL, from JSON, or from JSON inside JSON.
fn list_encodings(text: &str) -> [String; 7] {
    let escape_json = |text: &str| {
        let quoted = Json::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let json = escape_json(text);
    let ascii_json: String = json
        .encode_utf16()
        .map(|unit| if unit < 0x80 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") })
        .collect();
    let query = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    [
        text.into(),
        escape_json(&json),
        escape_json(&ascii_json),
        json,
        ascii_json,
        query,
        percent_encode(text).to_string(),
    ]
}
