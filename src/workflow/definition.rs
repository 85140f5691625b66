//! A workflow as its file gives it. Runs are pinned to these types, serialised.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::retrieval::{MemoryRule, Recall, Remember, Search};
use super::route::{END, Next, Targets};
use super::{Field, InputRule, OutputFields, Retry, Risk, ToolSpec};
use crate::script::Script;
use crate::template::{Data, Template};
use crate::value::{Json, Name, Period, Schema, Usd};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    /// The version of the file format: 1.
    pub format: u32,
    /// What callers give as `workflow`.
    pub name: Name,
    pub description: Option<String>,
    /// End users whose token has no `workflows` may start it, and use their threads of it.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub public: bool,
    /// Only other workflows may start it. The workflow behind a tool of medium or high risk is always internal.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub internal: bool,
    /// Every field that the nodes share.
    #[serde(default)]
    pub state: IndexMap<Name, Field>,
    /// The node, or nodes, of the first step.
    pub start: Targets,
    #[serde(default)]
    pub limits: Limits,
    /// Refuses a LangGraph client's decision unless it names its interrupt or the latest checkpoint.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub strict_resume: bool,
    pub nodes: IndexMap<Name, Node>,
}

/// Limits for one run. A request can only lower them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How many steps a run may take, across pauses.
    pub max_steps: u32,
    /// No model call starts once a run has spent this much.
    pub max_cost_usd: Option<Usd>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_steps: 50, max_cost_usd: None }
    }
}

/// At most one action, which yields `result`; then writes; then a route.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub description: Option<String>,
    /// Asks a model.
    pub agent: Option<Agent>,
    /// Lets end users see what this node's agent, or its child's marked agents, say.
    pub output: bool,
    /// Calls a tool. The name may be a template if `allow` lists the choices.
    pub tool: Option<Template>,
    /// The tool's arguments: a map, or one expression.
    pub args: Option<Data>,
    /// The tools that a templated `tool` may name.
    pub allow: Vec<Name>,
    /// Whether a failed tool fails the node.
    pub on_failure: Option<OnFailure>,
    /// Waits for a person.
    pub approval: Option<Approval>,
    /// Searches a knowledge collection.
    pub search: Option<Search>,
    /// Stores a long-term memory of the run's user.
    pub remember: Option<Remember>,
    /// Searches that user's memories.
    pub recall: Option<Recall>,
    /// Runs another workflow as a child.
    pub workflow: Option<Name>,
    /// The child's input: a map, or one expression.
    pub input: Option<Data>,
    /// Computes in JavaScript.
    pub script: Option<Script>,
    /// Waits, holding no worker.
    pub sleep: Option<Period>,
    /// Runs the action and the writes once for each `item` of this list.
    pub for_each: Option<Data>,
    /// How many items run at once. With 1 they run in order, and stop at a failure.
    pub max_parallel: Option<NonZeroU32>,
    /// Tries a failed call again.
    pub retry: Option<Retry>,
    /// The longest that each of the node's calls may take.
    pub timeout: Option<Period>,
    /// Writes through each field's reducer.
    pub set: IndexMap<Name, Data>,
    /// Writes past each field's reducer.
    pub replace: IndexMap<Name, Data>,
    /// A node, a list of nodes, or a list of `{when, to}`.
    pub next: Next,
    /// Where a failure goes, instead of failing the run.
    pub on_error: Option<Name>,
    /// Where a refusal goes, instead of ending the run as rejected.
    pub on_reject: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Fail,
    Continue,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// An alias from the settings' `models`.
    pub model: Name,
    /// The sender of its messages; the node unless given. Nodes that share a name are one speaker.
    pub name: Option<Name>,
    /// The recipient of its answer.
    pub to: Option<Template>,
    pub system: Option<Template>,
    /// The conversation so far: an expression or a list.
    pub messages: Option<Data>,
    /// Follows `messages` as a user's turn.
    pub prompt: Option<Template>,
    /// The only tools that this agent is offered, and may call.
    #[serde(default)]
    pub tools: Vec<Name>,
    /// A JSON Schema for `result.output`.
    pub output: Option<Schema>,
    /// A short form of `output`: `{reason: string, tags: "string[]", winner: [pro, con]}`. All are required.
    pub fields: Option<OutputFields>,
    /// Take a reply that does not fit `output` as plain text, with a null `result.output`.
    #[serde(default)]
    pub output_optional: bool,
    /// How many rounds of tool calls run before an operator is asked.
    pub max_tool_rounds: Option<NonZeroU32>,
    /// Merges the session, the user's memories and knowledge into the prompt: `true`, or a map.
    #[serde(default)]
    pub memory: MemoryRule,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub title: Option<Template>,
    /// What the person needs to see: text, or any structure.
    pub details: Option<Data>,
    /// A JSON Schema for the `value` that an approval must carry.
    pub form: Option<Schema>,
    /// Only operators with one of these roles may decide.
    #[serde(default)]
    pub roles: Vec<Name>,
    /// No answer within this time counts as a refusal.
    pub expires_in: Option<Period>,
}

pub enum Action<'a> {
    Agent(&'a Agent),
    Tool(&'a Template),
    Approval(&'a Approval),
    Search(&'a Search),
    Remember(&'a Remember),
    Recall(&'a Recall),
    Workflow(&'a Name),
    Script(&'a Script),
    Sleep(Period),
}

impl Action<'_> {
    pub fn key(&self) -> &'static str {
        match self {
            Self::Agent(_) => "agent",
            Self::Tool(_) => "tool",
            Self::Approval(_) => "approval",
            Self::Search(_) => "search",
            Self::Remember(_) => "remember",
            Self::Recall(_) => "recall",
            Self::Workflow(_) => "workflow",
            Self::Script(_) => "script",
            Self::Sleep(_) => "sleep",
        }
    }
}

impl Workflow {
    /// Whether one of `tools` runs it after an approval.
    pub fn is_gated(&self, tools: &IndexMap<Name, ToolSpec>) -> bool {
        tools.values().any(|tool| tool.risk > Risk::Low && tool.workflow.as_ref() == Some(&self.name))
    }

    /// Its input fields, as the parameters of a tool.
    pub fn input_schema(&self) -> Schema {
        let inputs = || self.state.iter().filter(|(_, field)| field.input.is_some());
        let describe = |field: &Field| {
            let mut schema =
                field.schema.as_ref().map(|schema| schema.json().clone()).filter(Json::is_object).unwrap_or(json!({}));
            field.r#type.or(field.reduced_type()).into_iter().for_each(|kind| schema["type"] = json!(kind));
            field.description.iter().for_each(|description| schema["description"] = json!(description));
            schema
        };
        let required = inputs().filter(|(_, field)| field.input == Some(InputRule::Required)).map(|(name, _)| name);
        Schema::of_object(
            inputs().map(|(name, field)| (&**name, describe(field))).collect(),
            json!(required.collect::<Vec<_>>()),
        )
    }
}

impl Agent {
    /// The schema of `result.output`, from `output` or `fields`.
    pub fn output(&self) -> Option<&Schema> {
        self.output.as_ref().filter(|_| !self.is_marked()).or(self.fields.as_ref().map(|fields| &fields.schema))
    }

    /// `output: true` is a valid schema, but nobody who writes it means one.
    pub(super) fn is_marked(&self) -> bool {
        self.output.as_ref().is_some_and(|schema| *schema.json() == true)
    }
}

impl Node {
    /// In a checked workflow there is at most one.
    pub fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let all = [
            self.agent.as_ref().map(Action::Agent),
            self.tool.as_ref().map(Action::Tool),
            self.approval.as_ref().map(Action::Approval),
            self.search.as_ref().map(Action::Search),
            self.remember.as_ref().map(Action::Remember),
            self.recall.as_ref().map(Action::Recall),
            self.workflow.as_ref().map(Action::Workflow),
            self.script.as_ref().map(Action::Script),
            self.sleep.map(Action::Sleep),
        ];
        all.into_iter().flatten()
    }

    pub fn is_output(&self) -> bool {
        self.output || self.agent.as_ref().is_some_and(Agent::is_marked)
    }

    pub fn has_memory(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.memory.0.is_some())
    }

    /// The keys under which `result` contains a tool's return value.
    pub fn get_tool_result_path(&self) -> &'static [&'static str] {
        if self.agent.is_some() { &["tool_results", "result"] } else { &["result"] }
    }

    /// Every node that can follow this one.
    pub fn successors(&self) -> impl Iterator<Item = &Name> {
        self.next.targets().chain(&self.on_error).chain(&self.on_reject).filter(|name| &***name != END)
    }

    /// Every tool that this node can call.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        let offered = self.agent.iter().flat_map(|agent| &agent.tools).chain(&self.allow).map(|name| &**name);
        offered.chain(self.tool.as_ref().and_then(Template::as_literal))
    }

    /// Every template, with the keys that lead to it. The conditions of `next` are not among them.
    pub fn templates(&self) -> Vec<(Vec<&str>, &Template)> {
        let (agent, approval) = (self.agent.as_ref(), self.approval.as_ref());
        let texts = [
            (vec!["agent", "system"], agent.and_then(|agent| agent.system.as_ref())),
            (vec!["agent", "prompt"], agent.and_then(|agent| agent.prompt.as_ref())),
            (vec!["agent", "to"], agent.and_then(|agent| agent.to.as_ref())),
            (vec!["tool"], self.tool.as_ref()),
            (vec!["approval", "title"], approval.and_then(|approval| approval.title.as_ref())),
        ];
        let data = [
            (vec!["agent", "messages"], agent.and_then(|agent| agent.messages.as_ref())),
            (vec!["args"], self.args.as_ref()),
            (vec!["approval", "details"], approval.and_then(|approval| approval.details.as_ref())),
            (vec!["input"], self.input.as_ref()),
            (vec!["for_each"], self.for_each.as_ref()),
        ];
        let writes = self.writes().map(|(key, field, data)| (vec![key, &**field], Some(data)));
        let within_data = data.into_iter().chain(self.retrieval_data()).chain(writes).flat_map(|(keys, data)| {
            data.into_iter().flat_map(Data::templates).map(move |template| (keys.clone(), template))
        });
        texts.into_iter().filter_map(|(keys, template)| Some((keys, template?))).chain(within_data).collect()
    }

    /// Each write with its key, `replace` or `set`, in the order in which they apply.
    pub fn writes(&self) -> impl Iterator<Item = (&'static str, &Name, &Data)> {
        let replace = self.replace.iter().map(|(field, data)| ("replace", field, data));
        replace.chain(self.set.iter().map(|(field, data)| ("set", field, data)))
    }
}
