//! A shared conversation, as one agent is shown it.

use std::collections::HashSet;

use crate::journal::Failure;
use crate::state::{Entry, Message, Role};
use crate::template::{Template, Value};
use crate::value::{Json, json};
use crate::workflow::Agent;

/// The history, and then the prompt.
pub fn conversation(agent: &Agent, own_name: &str, context: &Value) -> Result<Vec<Message>, Failure> {
    build_conversation(agent, own_name, context, read_history(agent, context)?)
}

/// The agent's `messages`, as the state holds them.
pub fn read_history(agent: &Agent, context: &Value) -> Result<Vec<Message>, Failure> {
    let history = agent.messages.as_ref().map(|messages| messages.value(context)).transpose()?.unwrap_or_default();
    let history = Entry::list(history).map_err(|cause| Failure::new("template_error", cause))?;
    Ok(history.into_iter().filter_map(Entry::into_message).collect())
}

pub fn build_conversation(
    agent: &Agent,
    own_name: &str,
    context: &Value,
    history: Vec<Message>,
) -> Result<Vec<Message>, Failure> {
    let mut turns = as_seen_by(own_name, history);
    turns.extend(turn(Role::User, &agent.prompt, context)?);
    Ok(turns)
}

pub fn turn(role: Role, template: &Option<Template>, context: &Value) -> Result<Option<Message>, Failure> {
    Ok(template.as_ref().map(|template| template.text(context).map(|text| Message::new(role, text))).transpose()?)
}

/// Other agents' turns become labelled user turns. Their tool calls are listed only if no answer followed, since
/// nothing else then reports them. Of the agent's own calls, those that a slice has cut off from their results are
/// left out, as providers refuse them.
fn as_seen_by(own_name: &str, history: Vec<Message>) -> Vec<Message> {
    let mut seen = Vec::with_capacity(history.len());
    let unanswered = find_unanswered_calls(&history);
    let mut history = history.into_iter().enumerate().peekable();
    while let Some((index, mut message)) = history.next() {
        let results = std::iter::from_fn(|| history.next_if(|(_, next)| next.role == Role::Tool));
        let mut results: Vec<_> = results.map(|(_, result)| result).collect();
        match (message.role, &message.name) {
            (Role::Tool, _) => continue,
            (Role::Assistant, Some(name)) if &**name != own_name && unanswered.contains(&index) => {
                message = Message::new(Role::User, format!("[{name}]: {}", describe_calls(&message, &results)));
            }
            (Role::Assistant, Some(name)) if &**name != own_name && !message.content.is_empty() => {
                message = Message::new(Role::User, format!("[{name}]: {}", message.content));
            }
            (Role::Assistant, Some(name)) if &**name != own_name => continue,
            _ => {}
        }
        let answered: HashSet<_> = results.iter().filter_map(|result| result.tool_call_id.clone()).collect();
        if message.tool_calls.iter().any(|call| !answered.contains(&call.id)) {
            message.tool_calls.retain(|call| answered.contains(&call.id));
            // The provider's own form still holds every call.
            message.native = None;
        }
        results.retain(|result| message.tool_calls.iter().any(|call| Some(&call.id) == result.tool_call_id.as_ref()));
        if message.role != Role::Assistant || !message.content.is_empty() || !message.tool_calls.is_empty() {
            seen.push(message);
            seen.append(&mut results);
        }
    }
    seen
}

/// The indexes of the messages with tool calls after which their agent failed or was cancelled before it answered.
fn find_unanswered_calls(history: &[Message]) -> HashSet<usize> {
    let mut unanswered = HashSet::new();
    // The latest answer, while only calls of the same agent lie between it and the current message.
    let mut answer: Option<&Message> = None;
    for (index, message) in history.iter().enumerate().rev().filter(|(_, message)| message.role != Role::Tool) {
        if message.tool_calls.is_empty() {
            answer = (message.role == Role::Assistant).then_some(message);
        } else if answer.is_none_or(|answer| answer.name != message.name) {
            answer = None;
            unanswered.insert(index);
        }
    }
    unanswered
}

/// Omits what the tools returned, which is foreign text and must not become a user turn.
fn describe_calls(message: &Message, results: &[Message]) -> String {
    let calls = message.tool_calls.iter().map(|call| {
        let result = results.iter().find(|result| result.tool_call_id.as_ref() == Some(&call.id));
        let result: Json = result.and_then(|result| json::parse(result.content.as_bytes()).ok()).unwrap_or_default();
        let arguments = result.get("arguments_as_edited_by_operator").map_or(call.arguments.clone(), Json::to_string);
        let outcome =
            if result["success"] == true { "succeeded" } else { "was not confirmed, and may have taken effect" };
        format!("(The call of `{}` with {arguments} {outcome}.)", call.name)
    });
    let text = Some(message.content.clone()).filter(|content| !content.is_empty());
    text.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
}
