use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use crate::value::Name;
use crate::workflow::Risk;
use crate::yaml::Place;

/// A server of the Model Context Protocol: a `command` to start, or a `url`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// The program and its arguments, for a server on standard input and output.
    pub command: Option<Vec<String>>,
    /// The program gets these, `PATH` and `HOME`, and none of Heddle's other variables.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub env: IndexMap<String, SecretString>,
    /// For a server on streamable HTTP.
    pub url: Option<String>,
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The risk of those of its tools that give none.
    pub risk: Option<Risk>,
}

/// One tool of a server.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpTool {
    pub server: Name,
    /// The server's name for it, if that differs.
    pub tool: Option<String>,
}

impl McpServer {
    pub(super) fn check(&self, place: Place) {
        match (&self.command, &self.url) {
            (Some(command), None) if !command.is_empty() => {}
            (None, Some(url)) => super::check_url(url, place.at("url")),
            _ if place.is_damaged() => {}
            _ => place.fault(
                "an MCP server has either a `command` or a `url`",
                "write `command: [program, argument]`, or `url: https://…`",
            ),
        }
        super::check_header_names(self.headers.keys(), place.at("headers"));
    }
}
