//! Accepts a received reply only if it is known to be complete and final.

use super::Exchange;
use super::dialect::Stop;
use super::markup::{find_called_tool, parse_tool_calls};
use super::output_schema::remove_placeholder_nulls;
use super::text_filter::remove_reasoning;
use super::tool_name::decode_call_names;
use crate::journal::{CallError, Fate, Reply};
use crate::state::{Message, Native, Role, ToolRequest};
use crate::value::json;

impl Exchange<'_> {
    /// `has_placeholder_nulls` is true if the request's schema made optional properties nullable.
    pub fn accept_reply(&mut self, native: Option<Native>, has_placeholder_nulls: bool) -> Result<Reply, CallError> {
        let is_truncated = self.check_stop_reason()?;
        let draft = &mut self.draft;
        let remainder = draft.filter.take_remainder(is_truncated);
        let text = draft.final_text.take().unwrap_or_else(|| draft.text.clone() + &remainder);
        let mut message = Message {
            native,
            tool_calls: std::mem::take(&mut draft.calls),
            ..Message::new(Role::Assistant, remove_reasoning(&text))
        };
        if self.capabilities.restricts_tool_names {
            decode_call_names(&mut message.tool_calls);
        }
        if message.tool_calls.is_empty() {
            self.recover_tool_calls(&mut message)?;
        }
        // The engine decides whether the node accepts a truncated reply.
        if message.tool_calls.is_empty() && !is_truncated {
            self.check_answer(&message.content)?;
        }
        assign_missing_ids(&mut message.tool_calls);
        self.correct_mcp_arguments(&mut message.tool_calls);
        if let Some(unsent) = message.content.strip_prefix(&self.draft.text) {
            self.draft.text.push_str(unsent);
        }
        if let Some(schema) = self.request.output.as_ref().filter(|_| has_placeholder_nulls)
            && let Ok(mut output) = json::parse(message.content.as_bytes())
            && remove_placeholder_nulls(&mut output, schema.json())
        {
            message.content = output.to_string();
        }
        Ok(Reply { message, truncated: is_truncated, model: self.draft.billing.model.clone() })
    }

    /// Returns whether the reply is truncated.
    fn check_stop_reason(&self) -> Result<bool, CallError> {
        let secrets = &self.actions.secrets;
        match &self.draft.stop {
            Some(Stop::Finished | Stop::ToolCalls) => Ok(false),
            Some(Stop::OutOfTokens) => Ok(true),
            Some(Stop::Filtered(reason)) => {
                let message = format!("the provider's content filter stopped {}: {}", self.who, secrets.quote(reason));
                Err(CallError::new(Fate::Refused, "content_filter", message))
            }
            Some(Stop::Aborted(reason)) => {
                let problem = format!("aborted its reply with the stop reason `{}`", secrets.quote(reason));
                Err(self.build_error(Fate::Faulted, &problem))
            }
            Some(Stop::Paused) => Err(self.build_error(Fate::Done, "was still paused after its last continuation")),
            None if self.model.requires_stop_reason == Some(false) => Ok(false),
            // A gateway also sends the end marker after its upstream connection has closed in the middle of a reply.
            None => {
                let problem = "sent a response without a stop reason, so it may be incomplete; \
                    set `requires_stop_reason: false` if its server never sends one";
                Err(self.build_error(Fate::Faulted, problem))
            }
        }
    }

    /// Converts text that consists of tool call markup into calls. Any other markup is an error.
    fn recover_tool_calls(&self, message: &mut Message) -> Result<(), CallError> {
        let tools = &self.request.tools;
        if tools.is_empty() {
            return Ok(());
        }
        if let Some(tool_calls) = parse_tool_calls(&message.content, tools) {
            *message = Message { tool_calls, ..Message::new(Role::Assistant, "") };
        } else if let Some(tool) = find_called_tool(&message.content, tools) {
            let problem = format!("wrote a call to `{tool}` as text; check the tool call parser of its server");
            return Err(self.build_error(Fate::Faulted, &problem));
        }
        Ok(())
    }

    /// The engine corrects arguments by a tool's pinned `parameters`. Those that an MCP server supplies are known
    /// only to this request.
    fn correct_mcp_arguments(&self, calls: &mut [ToolRequest]) {
        for call in calls {
            if let Some((_, tool)) = self.request.tools.iter().find(|(name, _)| **name == *call.name)
                && tool.is_described_by_server
                && let Some(corrected) = tool.correct_arguments(&call.arguments)
                && !json::parse(call.arguments.as_bytes()).is_ok_and(|written| written == corrected)
            {
                call.arguments = corrected.to_string();
            }
        }
    }

    /// For a reply without tool calls.
    fn check_answer(&self, text: &str) -> Result<(), CallError> {
        if text.trim().is_empty() {
            Err(self.build_error(Fate::Faulted, "sent a reply with neither text nor tool calls"))
        } else if self.draft.stop == Some(Stop::ToolCalls) {
            Err(self.build_error(Fate::Faulted, "stopped in order to call tools, but sent no call"))
        } else {
            Ok(())
        }
    }

    pub fn build_error(&self, fate: Fate, problem: &str) -> CallError {
        CallError::new(fate, "model_error", format!("{} {problem}", self.who))
    }
}

/// Some servers send no ids, or the same id for each call.
fn assign_missing_ids(calls: &mut [ToolRequest]) {
    for index in 0..calls.len() {
        let id = &calls[index].id;
        if id.is_empty() || calls[..index].iter().any(|earlier| earlier.id == *id) {
            calls[index].id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
    }
}
