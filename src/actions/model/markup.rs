//! Tool calls that a model wrote in its text, because its server has no parser for them.

use serde::Deserialize;

use super::dialect::is_complete_json;
use crate::state::ToolRequest;
use crate::value::{JsonMap, Name, json};
use crate::workflow::ToolSpec;

/// What starts a tool call in the chat templates of the common model families.
pub const CALL_MARKERS: &[&str] = &[
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "<｜DSML｜",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCall {
    name: String,
    #[serde(alias = "parameters")]
    arguments: JsonMap,
}

/// The calls in `text`, if it consists only of `<tool_call>` elements with JSON calls to `tools`.
pub fn parse_tool_calls(text: &str, tools: &[(Name, ToolSpec)]) -> Option<Vec<ToolRequest>> {
    let mut calls = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (element, tail) = rest.strip_prefix("<tool_call>")?.split_once("</tool_call>")?;
        let WrittenCall { name, arguments } = json::parse(element.as_bytes()).and_then(serde_json::from_value).ok()?;
        tools.iter().find(|(offered, _)| **offered == *name)?;
        calls.push(ToolRequest { id: String::new(), name, arguments: serde_json::to_string(&arguments).ok()? });
        rest = tail.trim_start();
    }
    (!calls.is_empty()).then_some(calls)
}

/// The first of `tools` that `text` names after a call marker. A marker in Markdown code or in JSON is a quotation.
pub fn find_called_tool<'a>(text: &str, tools: &'a [(Name, ToolSpec)]) -> Option<&'a Name> {
    let is_outside_code = |index: &usize| text[..*index].matches('`').count().is_multiple_of(2);
    let marker_index = CALL_MARKERS.iter().filter_map(|marker| text.rfind(marker)).filter(is_outside_code).min()?;
    if is_complete_json(text) {
        return None;
    }
    tools.iter().map(|(name, _)| name).find(|name| text[marker_index..].contains(&***name))
}
