//! What the engine asks its caller to do, once the events that announce it are committed.

use std::sync::Arc;

use uuid::Uuid;

use crate::journal::{Retrieval, Site, ToolCall, Usage};
use crate::script::Script;
use crate::state::Message;
use crate::template::Value;
use crate::value::{Json, Name, Period, Schema, Usd};
use crate::workflow::ToolSpec;

#[derive(Debug)]
pub struct Effect {
    pub run: Uuid,
    pub site: Site,
    /// The node's limit, which can only shorten the model's or tool's own.
    pub timeout: Option<Period>,
    pub work: Work,
    /// The id of the call's span.
    pub span: u64,
    /// The most that the call may spend on embeddings, if the run has a budget.
    pub max_embedding_usd: Option<Usd>,
}

#[derive(Debug)]
pub enum Work {
    /// With the hold that covers it, if any.
    Model(ModelRequest, Option<Uuid>),
    /// Waits until this model has room for a call.
    Slot(Name),
    Reserve(Reservation),
    Tool {
        call: ToolCall,
        /// The same for every repeat of this call with these arguments, and for no other call.
        idempotency_key: Uuid,
        /// What the tool's templates see as `run`.
        run: Value,
    },
    /// With its arguments.
    Retrieve(Retrieval, Arc<Json>),
    Script {
        script: Script,
        variables: Value,
    },
}

/// Asks the user's and the tenant's budgets to hold a call's worst case.
#[derive(Debug)]
pub struct Reservation {
    pub id: Uuid,
    pub amount: Usd,
    /// A budget that an operator has raised, and its new limit.
    pub raise: Option<(String, Usd)>,
}

#[derive(Debug)]
pub struct ModelRequest {
    pub alias: Name,
    pub node: Name,
    /// The whole conversation, the system prompt first.
    pub messages: Vec<Message>,
    pub tools: Vec<(Name, ToolSpec)>,
    pub output: Option<Schema>,
    pub output_optional: bool,
    pub is_budgeted: bool,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<u32>,
}

impl ModelRequest {
    /// With no tools and no schema.
    pub fn plain(alias: &Name, node: &Name, messages: Vec<Message>) -> Self {
        let (alias, node) = (alias.clone(), node.clone());
        Self {
            alias,
            node,
            messages,
            tools: Vec::new(),
            output: None,
            output_optional: false,
            is_budgeted: false,
            temperature: None,
            max_output_tokens: None,
        }
    }

    /// The bytes that a worst case allows for what an MCP server says of one tool.
    pub const SERVER_DESCRIPTION: usize = 8000;

    /// The most that a call can use. No token is shorter than a byte.
    pub fn most_usage(&self) -> Usage {
        const FRAMING: usize = 64;
        const IMAGE: usize = 5000;
        let tools: Vec<_> = self.tools.iter().map(|(name, tool)| (name, &tool.description, &tool.parameters)).collect();
        let text = serde_json::to_vec(&(&self.messages, tools, &self.output)).map_or(0, |bytes| bytes.len()) + FRAMING;
        let text =
            text + self.tools.iter().filter(|(_, tool)| tool.is_described_by_server).count() * Self::SERVER_DESCRIPTION;
        // An image is billed by its pixels, however long its URL is.
        let images = self.messages.iter().flat_map(|message| &message.images);
        let input = images.fold(text, |tokens, url| tokens - url.len() + IMAGE);
        Usage {
            input_tokens: input as u64,
            output_tokens: self.max_output_tokens.map_or(0, Into::into),
            ..Usage::default()
        }
    }
}
