//! Calls to tools of every kind but `workflow`, which the engine runs itself.

mod cache;
mod function;
mod http;
mod mcp;
mod response;

use std::sync::Arc;

pub use cache::Cache;
pub use function::check_functions;
pub use mcp::Sessions;
use uuid::Uuid;

use super::{Actions, Dispatch, shorter};
use crate::journal::{CallError, Fate, Outcome, ToolCall, Trace};
use crate::retrieval::Asker;
use crate::settings::Tool;
use crate::template::Value;
use crate::value::{Json, Period};

/// What goes with a call besides its arguments.
#[derive(Clone, Copy)]
pub struct Labels<'a> {
    pub idempotency_key: Uuid,
    pub dispatch: Dispatch<'a>,
}

impl Labels<'_> {
    fn trace_headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.dispatch.trace.into_iter().flat_map(Trace::headers)
    }
}

impl Actions {
    pub(super) async fn call_tool(
        &self,
        asker: &mut Asker,
        call: &ToolCall,
        labels: Labels<'_>,
        run: Value,
        node_timeout: Option<Period>,
    ) -> Result<Outcome, CallError> {
        let gone = || {
            CallError::new(Fate::Refused, "unknown_tool", format!("the settings no longer have a tool `{}`", call.tool))
        };
        let tool = self.project.settings.tools.get(&call.tool).ok_or_else(gone)?;
        let entry = tool.cache.map(|lifetime| (cache::key(&asker.tenant, tool, call, &run), lifetime));
        if let Some(value) = entry.and_then(|(key, _)| self.cache.get(&key)) {
            return Ok(Outcome::Cached(value));
        }
        let limit = shorter(tool.timeout, node_timeout, Period::seconds(30));
        let mut value: Json = match tool {
            Tool { http: Some(http), .. } => self.call_http(http, call, labels, run, limit).await?,
            Tool { rust: Some(_), .. } => Box::pin(self.call_function(&asker.tenant, call, labels, run, limit)).await?,
            Tool { mcp: Some(mcp), .. } => Box::pin(self.call_mcp(mcp, call, labels, run, limit)).await?,
            _ => {
                let (kind, fixed) = tool.retrieval().ok_or_else(gone)?;
                let args = [&*call.args, &fixed]
                    .into_iter()
                    .filter_map(Json::as_object)
                    .flatten()
                    // Models fill in optional arguments, which must not unpin a memory that they repeat.
                    .filter(|(name, value)| *name != "pinned" || **value != false)
                    .map(|(name, value)| (name, value.clone()));
                Box::pin(self.library.perform(asker, &kind, args.collect(), limit)).await?
            }
        };
        self.secrets.scrub(&mut value);
        let value = Arc::new(value);
        entry.into_iter().for_each(|(key, lifetime)| self.cache.put(key, value.clone(), lifetime));
        Ok(Outcome::Value(value))
    }
}

fn check_depth(who: &str, answer: &Json) -> Result<(), CallError> {
    crate::value::json::check_depth(answer).map_err(|cause| {
        CallError::new(Fate::Done, "answer_too_large", format!("{who} was carried out, but its answer is {cause}"))
    })
}
