//! A model that answers from its settings. The reply depends on the request alone, so it is the
//! same after a restart and on any replica.

use minijinja::value::Serde;

use super::Exchange;
use crate::journal::{CallError, Fate, Reply, Usage};
use crate::settings::ScriptedReply;
use crate::state::{Message, Role, ToolRequest};
use crate::template::Value;
use crate::value::Json;

pub async fn reply(exchange: &mut Exchange<'_>) -> Result<Reply, CallError> {
    let (model, request) = (exchange.model, exchange.request);
    let messages = &request.messages;
    let asked = messages.iter().rposition(|message| message.role == Role::User);
    let context = minijinja::context! {
        node => &*request.node,
        prompt => asked.map_or("", |at| &messages[at].content),
        round => messages[asked.unwrap_or(0)..].iter().filter(|message| message.role == Role::Assistant).count(),
        messages => Value::from(Serde(messages)),
    };
    let (script, message) = choose(&model.replies, &context, messages.len()).map_err(|cause| {
        CallError::new(Fate::Refused, "model_error", format!("{} is scripted, and {cause}", exchange.who))
    })?;
    exchange.accepted = true;
    for word in message.content.split_inclusive(' ') {
        if let Some(pace) = script.pace {
            tokio::time::sleep(pace.0).await;
        }
        exchange.draft.text += word;
        exchange.relay();
        tokio::task::coop::consume_budget().await;
    }
    let tokens = |message: &Message| message.content.len().div_ceil(4) as u64;
    let estimate =
        Usage { input_tokens: messages.iter().map(tokens).sum(), output_tokens: tokens(&message), ..Usage::default() };
    exchange.draft.usage = Some(script.usage.unwrap_or(estimate));
    Ok(Reply { message, ..Reply::default() })
}

fn choose<'a>(
    scripts: &'a [ScriptedReply],
    context: &Value,
    turn: usize,
) -> Result<(&'a ScriptedReply, Message), String> {
    for script in scripts {
        if !script.when.as_ref().map_or(Ok(true), |when| when.holds(context))? {
            continue;
        }
        let mut message =
            Message::new(Role::Assistant, script.text.as_ref().map_or(Ok(String::new()), |text| text.text(context))?);
        if let Some(output) = &script.output {
            message.content += &output.value(context)?.to_string();
        }
        for (index, call) in script.tool_calls.iter().enumerate() {
            let args = call.args.as_ref().map_or(Ok(Json::Object(Default::default())), |args| args.value(context))?;
            message.tool_calls.push(ToolRequest {
                id: format!("call_{turn}_{index}"),
                name: call.name.clone(),
                arguments: args.to_string(),
            });
        }
        return Ok((script, message));
    }
    Err("none of its `replies` matches this request".into())
}
