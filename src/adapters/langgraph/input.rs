//! Messages as LangChain's clients write them, put in Heddle's form. Which of them may be sent is the service's matter.

use serde_json::json;

use super::messages::PLACEHOLDER_ID_PREFIX;
use crate::api::Problem;
use crate::service::Error;
use crate::value::json::{items, one_or_many, text};
use crate::value::{Json, JsonMap, Name};

pub fn translate(input: &mut JsonMap, conversations: &[Name]) -> Result<(), Problem> {
    for field in conversations {
        if let Some(messages) = input.get_mut(&**field).filter(|messages| !messages.is_null()) {
            let translated: Result<Json, _> =
                one_or_many(messages).iter().filter(|given| !is_placeholder(given)).map(message).collect();
            let refuse =
                |cause| Error::invalid("invalid_input", format!("input.{field}"), format!("`{field}` {cause}"));
            *messages = translated.map_err(refuse)?;
        }
    }
    Ok(())
}

/// Whether translated `input` has a message with no id. Agent Chat UI gives each new message an id, and none to an
/// edited one. After a run that was stopped or failed, nothing else tells the two requests apart.
pub fn has_message_without_id(input: &JsonMap, conversations: &[Name]) -> bool {
    let mut messages = conversations.iter().filter_map(|field| input.get(&**field)).flat_map(items);
    messages.any(|message| message["id"].is_null())
}

/// Clients that send their history include the placeholder, which is not stored.
fn is_placeholder(message: &Json) -> bool {
    text(&message["id"]).starts_with(PLACEHOLDER_ID_PREFIX) && message["type"] == "ai" && message["content"] == ""
}

fn message(given: &Json) -> Result<Json, String> {
    let (kind, fields) = match given {
        Json::Array(pair) if pair.len() == 2 => return message(&json!({ "role": pair[0], "content": pair[1] })),
        // An instance of one of LangChain's classes, named by the last part of `id`.
        Json::Object(_) if given["type"] == "constructor" => (one_or_many(&given["id"]).last(), &given["kwargs"]),
        Json::Object(map) => (map.get("role").or(map.get("type")), given),
        other => return Ok(other.clone()),
    };
    let role = match kind.and_then(Json::as_str) {
        Some("human" | "user" | "HumanMessage") => "user",
        Some("ai" | "assistant" | "AIMessage") => "assistant",
        Some("system" | "developer" | "SystemMessage") => "system",
        Some("tool" | "ToolMessage") => "tool",
        Some("remove" | "RemoveMessage") => return Err("cannot take a removal as input".into()),
        _ => return Err("holds messages, and each needs a `type` such as `human`".into()),
    };
    let content = match &fields["content"] {
        Json::Array(blocks) => blocks.iter().map(block).collect::<Result<_, _>>()?,
        other => other.clone(),
    };
    Ok(json!({ "role": role, "content": content, "id": fields["id"], "name": fields["name"] }))
}

fn block(block: &Json) -> Result<Json, String> {
    let first = |keys: [&str; 2]| keys.into_iter().find_map(|key| block[key].as_str());
    let inline = || Some(format!("data:{};base64,{}", first(["mime_type", "mimeType"])?, first(["data", "base64"])?));
    match block["type"].as_str() {
        None if block.is_string() => Ok(json!({ "text": block })),
        Some("text" | "image_url") => Ok(block.clone()),
        Some("image") => match block["url"].as_str().map(Into::into).or_else(inline) {
            Some(url) => Ok(json!({ "image_url": url })),
            None => Err("has an image with neither a `url`, nor `data` and a `mime_type`".into()),
        },
        _ => Err("takes only text and images in a message, and no files".into()),
    }
}
