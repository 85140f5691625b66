//! The form in which a model sees an MCP tool's result. The journal and templates get the whole result.

use super::json::{self, Json};

/// Removes `text` if it only repeats `structured`, and replaces base64 data, which a model cannot read, with a
/// placeholder. A value that is not of the form `{text, structured, content?}` is left unchanged.
pub fn condense_for_model(result: &mut Json) {
    let Some(fields) = result.as_object_mut() else { return };
    let (Some(Json::String(text)), Some(structured)) = (fields.get("text"), fields.get("structured")) else { return };
    if !structured.is_null() && repeats_structured_content(text, structured) {
        fields.shift_remove("text");
    }
    for block in fields.get_mut("content").and_then(Json::as_array_mut).into_iter().flatten() {
        let pointer = match json::text(&block["type"]) {
            "image" | "audio" => "/data",
            "resource" => "/resource/blob",
            _ => continue,
        };
        if let Some(Json::String(base64)) = block.pointer_mut(pointer) {
            let byte_count = base64.trim_end_matches('=').len() * 3 / 4;
            *base64 = format!("[{byte_count} bytes of binary data, not shown]");
        }
    }
}

fn repeats_structured_content(text: &str, structured: &Json) -> bool {
    let is_repeated = |value: &Json| json::parse(text.as_bytes()).is_ok_and(|parsed| parsed == *value);
    // The Python SDK wraps a value that is not an object in `result`, and writes one text block for each list item.
    let is_wrapped_value_repeated = |value: &Json| {
        let join_items = |format_item: fn(&Json) -> String| {
            let format_block = |item: &Json| item.as_str().map_or_else(|| format_item(item), String::from);
            json::one_or_many(value).iter().map(format_block).collect::<Vec<_>>().join("\n")
        };
        is_repeated(value) || join_items(Json::to_string) == text || join_items(|item| format!("{item:#}")) == text
    };
    is_repeated(structured) || structured.get("result").is_some_and(is_wrapped_value_repeated)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_removed_only_if_it_repeats_the_structured_content() {
        for (text, structured, is_kept) in [
            (r#"{ "b": 2, "a": 1 }"#, json!({ "a": 1, "b": 2 }), false),
            ("sunny", json!({ "result": "sunny" }), false),
            ("{\n  \"a\": 1\n}\n7", json!({ "result": [{ "a": 1 }, 7] }), false),
            ("{\"a\":1}\n{\"a\":2}", json!({ "result": [{ "a": 1 }, { "a": 2 }] }), false),
            (r#"Stale data: {"a":1}"#, json!({ "a": 1 }), true),
            (r#"{"a":2}"#, json!({ "a": 1 }), true),
            ("null", Json::Null, true),
        ] {
            let mut result = json!({ "text": text, "structured": structured });
            condense_for_model(&mut result);
            assert_eq!(result.get("text").is_some(), is_kept, "{text}");
            assert_eq!(result["structured"], structured);
        }
    }
}
