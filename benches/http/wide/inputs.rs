//! Text and records that differ in every pass, so that nothing can be tuned to them.

use std::iter::repeat_with;
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

/// Some have letters of several bytes, or that JSON and HTML must escape.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let letter = || match fastrand::u8(..40) {
        0 => fastrand::choice(['é', 'ß', 'ж', '語', '🧵', '"', '\\', '\n', '<', '&', '{']).unwrap_or(' '),
        _ => fastrand::lowercase(),
    };
    repeat_with(|| repeat_with(letter).take(fastrand::usize(1..12)).collect()).take(20_000).collect()
});

fn word(among: usize) -> &'static str {
    &WORDS[fastrand::usize(..among)]
}

pub fn prose(bytes: usize) -> String {
    let mut text = String::new();
    while text.len() < bytes {
        text.extend([word(WORDS.len()), " "]);
    }
    text
}

pub fn remark() -> String {
    prose(fastrand::usize(20..600))
}

/// About 100 bytes each as JSON. Their `id`s count from 0, and their other keys vary.
pub fn records(count: usize) -> Vec<Value> {
    let value = || match fastrand::u8(..6) {
        0 => json!(fastrand::i32(..)),
        1 => json!(f64::from(fastrand::u16(..)) + 0.25),
        2 => json!(fastrand::bool().then_some(true)),
        3 => json!([prose(1), prose(1)]),
        4 => json!({ word(50): prose(1) }),
        _ => json!(prose(fastrand::usize(..40))),
    };
    let record = |id: usize| {
        let fields = repeat_with(|| (format!("_{}", word(50)), value())).take(fastrand::usize(1..7));
        Value::Object(Map::from_iter([("id".into(), json!(id))].into_iter().chain(fields)))
    };
    (0..count).map(record).collect()
}
