//! Finds an agent's structured output in the text of a reply.

use std::mem::discriminant;

use crate::journal::Reply;
use crate::value::lenient::{Fragment, find_fragments};
use crate::value::{Json, Schema};

/// The one JSON value in the reply that fits `schema`, whether it is bare, fenced or in prose. A value that another
/// follows may be a draft, so the reply is then ambiguous. The error is a clause that starts with "it".
pub fn extract_output(reply: &Reply, schema: &Schema) -> Result<Json, String> {
    if !reply.message.tool_calls.is_empty() {
        return Err("it calls a tool instead of answering".into());
    }
    let mut output: Option<Json> = None;
    let mut cause = None;
    for fragment in find_fragments(&reply.message.content) {
        let is_revision = match fragment {
            Fragment::Valid(value) => match schema.correct(value.clone()) {
                Some(corrected) => *output.get_or_insert_with(|| corrected.clone()) != corrected,
                None => {
                    cause = cause.or_else(|| schema.validate(&value).err());
                    // A value of another type, such as the citation `[1]` after an object, revises nothing.
                    output.as_ref().is_some_and(|output| discriminant(output) == discriminant(&value))
                }
            },
            Fragment::Malformed => {
                cause.get_or_insert_with(|| "it holds JSON that is unfinished or has a syntax error".into());
                output.is_some()
            }
        };
        if is_revision {
            return Err("it holds several different JSON values, so the answer is ambiguous".into());
        }
    }
    output.ok_or_else(|| cause.unwrap_or_else(|| "it holds no JSON".into()))
}
