//! The tools that an MCP server lists.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::json;

use crate::journal::{CallError, Fate};
use crate::settings::McpTool;
use crate::value::{Json, Schema, suggest};

/// The bounds on a server's `ttlMs`. Without that hint, the upper one applies.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(60);

pub struct Catalog {
    tools: HashMap<String, ListedTool>,
    pub ttl: Duration,
    /// When the request for this list was sent.
    pub requested_at: Instant,
}

pub struct ListedTool {
    pub name: String,
    pub description: String,
    /// The error says why the server's `inputSchema` is invalid.
    pub parameters: Result<Schema, String>,
}

impl Catalog {
    pub async fn fetch(server: &Peer<RoleClient>) -> Result<Self, ServiceError> {
        let requested_at = Instant::now();
        let list = server.list_all_tools_with_cache_hint().await?;
        let tools = list.items.into_iter().map(|tool| {
            let listed = ListedTool {
                name: tool.name.into(),
                description: tool.description.unwrap_or_default().into(),
                parameters: compile_schema(json!(tool.input_schema)),
            };
            (listed.name.clone(), listed)
        });
        let ttl = list.ttl_ms.map_or(MAX_TTL, Duration::from_millis).clamp(MIN_TTL, MAX_TTL);
        Ok(Self { tools: tools.collect(), ttl, requested_at })
    }

    /// `configured_name` is the tool's name in the settings.
    pub fn get_tool(&self, mcp: &McpTool, configured_name: &str) -> Result<&ListedTool, CallError> {
        let name = mcp.tool.as_deref().unwrap_or(configured_name);
        self.tools.get(name).ok_or_else(|| {
            let hint = suggest(name, self.tools.keys());
            let message = format!("the MCP server `{}` has no tool `{name}`; {hint}", mcp.server);
            CallError::new(Fate::Refused, "unknown_tool", message)
        })
    }
}

/// Servers often omit the definitions that their schemas refer to. Such a property then accepts any value.
fn compile_schema(schema: Json) -> Result<Schema, String> {
    Schema::try_from(schema.clone()).or_else(|_| {
        let mut repaired = schema.clone();
        remove_unresolved_references(&mut repaired, &schema);
        Schema::try_from(repaired).map_err(|error| error.replace('\n', ": "))
    })
}

fn remove_unresolved_references(schema: &mut Json, root: &Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(|item| remove_unresolved_references(item, root)),
        Json::Object(keywords) => {
            let is_unresolved =
                |reference: &str| reference.strip_prefix('#').and_then(|path| root.pointer(path)).is_none();
            if keywords.get("$ref").and_then(Json::as_str).is_some_and(is_unresolved) {
                keywords.shift_remove("$ref");
            }
            keywords.values_mut().for_each(|value| remove_unresolved_references(value, root));
        }
        _ => {}
    }
}
