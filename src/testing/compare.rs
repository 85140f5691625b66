//! Holds what came of a run against what its test expects.

use serde_json::json;
use similar::TextDiff;

use super::file::Expect;
use crate::journal::Secret;
use crate::value::{Json, JsonMap};

/// What a test has stated, by key.
pub fn expectations(expect: &Expect) -> JsonMap {
    let Json::Object(mut stated) = json!(expect) else { unreachable!("`expect` is a map") };
    stated.retain(|_, value| !value.is_null() && *value != json!({}));
    // In the state a null is a value. In these it is a key that was left out.
    for (_, value) in stated.iter_mut().filter(|(key, _)| *key != "state") {
        let items = match value {
            Json::Array(items) => items.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        items.iter_mut().filter_map(Json::as_object_mut).for_each(|item| item.retain(|_, value| !value.is_null()));
    }
    stated
}

/// One text for each expectation that was not met.
pub fn differences(expect: &Expect, observed: &Json) -> Vec<String> {
    let mut expected = expectations(expect);
    let is_pause_expected = expect.interrupts.as_ref().is_some_and(|open| !open.is_empty());
    if expect.status.is_none() && expect.error.is_none() && !is_pause_expected {
        expected.shift_insert(0, "status".into(), "completed".into());
    }
    let part = expect.error.as_ref().and_then(|error| error.message.as_deref());
    if let Some((part, whole)) = part.zip(observed["error"]["message"].as_str())
        && whole.contains(part)
    {
        expected["error"]["message"] = whole.into();
    }
    let unmet = expected.iter().filter(|(key, wanted)| !fits(&observed[key], wanted));
    unmet
        .map(|(key, wanted)| match key.as_str() {
            "status" => wrong_status(wanted, observed),
            _ => diff(key, wanted, &narrowed(&observed[key], wanted)),
        })
        .collect()
}

pub fn fits(actual: &Json, expected: &Json) -> bool {
    narrowed(actual, expected) == *expected
}

/// As much of a value as an expectation speaks of, so that a diff shows only what matters.
fn narrowed(actual: &Json, expected: &Json) -> Json {
    match (actual, expected) {
        (_, Json::String(text)) if text == Secret::MASK && !actual.is_null() => expected.clone(),
        (Json::Object(_), Json::Object(wanted)) if !wanted.is_empty() => {
            wanted.iter().map(|(key, wanted)| (key.as_str(), narrowed(&actual[key], wanted))).collect()
        }
        (Json::Array(items), Json::Array(wanted)) => {
            let narrow =
                |(index, item)| wanted.get(index).map_or_else(|| Json::clone(item), |wanted| narrowed(item, wanted));
            items.iter().enumerate().map(narrow).collect()
        }
        // 2 is 2.0. Whole numbers are compared as they are, as a float would blur large ones.
        (Json::Number(one), Json::Number(other))
            if (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64() =>
        {
            expected.clone()
        }
        _ => actual.clone(),
    }
}

fn wrong_status(expected: &Json, observed: &Json) -> String {
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let reason = match (&observed["error"], &observed["interrupts"][0]) {
        (error @ Json::Object(_), _) if error["node"].is_null() => format!(": {}", text(&error["message"])),
        (error @ Json::Object(_), _) => format!(" at `{}`: {}", text(&error["node"]), text(&error["message"])),
        (_, open @ Json::Object(_)) => {
            format!(
                ": `{}` waits for a decision ({}), and `decisions` has none left",
                text(&open["node"]),
                text(&open["kind"])
            )
        }
        _ => String::new(),
    };
    format!("expected the status `{}`, but it is `{}`{reason}", text(expected), text(&observed["status"]))
}

fn diff(key: &str, expected: &Json, actual: &Json) -> String {
    let [expected, actual] = [expected, actual].map(yaml);
    let diff = TextDiff::from_lines(&expected, &actual);
    let mut text = format!("`{key}` differs (- expected, + actual):");
    for (index, group) in diff.grouped_ops(4).iter().enumerate() {
        text += if index > 0 { "\n  …" } else { "" };
        for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            text += &format!("\n{} {}", change.tag(), change.value().trim_end_matches('\n'));
        }
    }
    text
}

pub fn yaml(value: &Json) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}
