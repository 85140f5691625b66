//! Calls to models, and what they cost. Each provider's API is a [`Dialect`]; all else is shared.

mod anthropic;
mod attachment;
mod chat_completions;
mod correction;
mod dialect;
mod error;
mod exchange;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod gemini;
mod markup;
mod output_schema;
mod parameters;
mod prompt;
mod reply;
mod responses;
mod scripted;
mod slots;
mod text_filter;
mod tool_name;
mod tool_schema;

use std::sync::Arc;

use dialect::{Dialect, Draft};
use exchange::Exchange;
pub use slots::{Slot, Slots};
use text_filter::TextFilter;

use super::{Actions, shorter};
use crate::engine::ModelRequest;
use crate::journal::{CallError, Charge, Outcome, Reply, Trace};
use crate::settings::{Api, ReasoningRequirement};
use crate::transport;
use crate::value::Period;

impl Actions {
    pub(super) async fn call_model(
        &self,
        mut request: ModelRequest,
        node_timeout: Option<Period>,
        trace: Option<&Trace>,
        on_token: &mut (dyn FnMut(&str) + Send),
    ) -> (Result<Outcome, CallError>, Option<Charge>) {
        if let Err(error) = self.describe_tools(&mut request).await {
            return (Err(error), None);
        }
        let (model, who) = (&self.project.settings.models[&request.alias], format!("the model `{}`", request.alias));
        let capabilities = model.get_capabilities();
        let mut exchange = Exchange {
            who,
            model,
            capabilities,
            request: &request,
            actions: self,
            trace,
            on_token,
            relayed: 0,
            draft: Draft { filter: TextFilter::new(capabilities.starts_in_reasoning), ..Draft::default() },
            accepted: false,
            paused_charge: None,
        };
        let limit = shorter(model.timeout, node_timeout, Period::seconds(600));
        let reply = tokio::time::timeout(limit.0, exchange.reply()).await;
        let reply = reply.unwrap_or_else(|_| Err(transport::timed_out(&exchange.who, limit)));

        // What subscribers see of a failed call should not depend on how its packets fell.
        exchange.relay();

        let charge = exchange.compute_charge(reply.as_ref().err());
        (reply.map(|reply| Outcome::Reply(Arc::new(reply))), charge)
    }
}

impl Exchange<'_> {
    async fn reply(&mut self) -> Result<Reply, CallError> {
        match self.capabilities.api {
            Api::Scripted => scripted::reply(self).await,
            Api::ChatCompletions => {
                let keeps_all_reasoning = !self.request.tools.is_empty()
                    && self.capabilities.reasoning_requirement == ReasoningRequirement::ReasoningContent;
                self.over_http(chat_completions::ChatCompletions::new(keeps_all_reasoning)).await
            }
            Api::Responses => self.over_http(responses::Responses::default()).await,
            Api::Anthropic => self.over_http(anthropic::Anthropic::default()).await,
            Api::Gemini => self.over_http(gemini::Gemini::default()).await,
        }
    }
}
