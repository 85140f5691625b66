//! Normalises a request through the capabilities of the model that receives it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::correction::Corrections;
use super::output_schema::build_strict_schema;
use super::tool_name::{encode_call_names, encode_tool_name};
use super::tool_schema::normalize_parameters;
use crate::engine::ModelRequest;
use crate::settings::{Api, Capabilities, Model, OutputMode, SchemaSubset};
use crate::state::{Message, Role};
use crate::value::json::items;
use crate::value::{Json, json, short_digest};

/// OpenAI's limit. Anthropic's is higher.
const MAX_CALL_ID_LENGTH: usize = 40;
const MAX_TOOL_NAME_LENGTH: usize = 64;
const INVALID_TOOL_NAME: &str = "invalid_tool_name";

/// A request, made ready for one model.
pub struct Prompt<'a> {
    pub model: &'a Model,
    pub request: &'a ModelRequest,
    pub capabilities: Capabilities,
    pub system: Option<String>,
    /// It has a system message only if the model accepts one within the conversation.
    pub turns: Vec<Turn<'a>>,
    pub output: OutputFormat<'a>,
    /// The digest of this request, if the model binds its reasoning to it.
    pub digest: Option<String>,
}

pub struct Turn<'a> {
    pub message: Cow<'a, Message>,
    /// The reasoning and signatures of the message, if this model accepts them.
    pub native: Option<&'a Json>,
}

/// What the provider enforces of a reply.
pub enum OutputFormat<'a> {
    Text,
    Json,
    Schema { schema: Cow<'a, Json>, is_strict: bool },
}

impl Turn<'_> {
    fn from_user(text: &str) -> Self {
        Self { message: Cow::Owned(Message::new(Role::User, text)), native: None }
    }

    /// The native parts, or else those that `build_parts` makes of the message.
    pub fn list_parts(&self, build_parts: impl FnOnce(&Message) -> Vec<Json>) -> Vec<Json> {
        self.native.map_or_else(|| build_parts(&self.message), |parts| items(parts).to_vec())
    }

    fn is_blank(&self) -> bool {
        let message = &self.message;
        !message.involves_tools() && message.images.is_empty() && message.content.trim().is_empty()
    }
}

impl<'a> Prompt<'a> {
    pub fn new(
        model: &'a Model,
        request: &'a ModelRequest,
        mut capabilities: Capabilities,
        api_name: &str,
        corrections: &Corrections,
    ) -> Self {
        capabilities.token_limit_field = corrections.token_limit_field.unwrap_or(capabilities.token_limit_field);
        let output = select_output_format(request, &capabilities);
        let needs_plain_dialogue = capabilities.api != Api::ChatCompletions || capabilities.has_strict_template;

        let mut system_texts = Vec::new();
        let mut turns = Vec::with_capacity(request.messages.len());
        for (index, message) in request.messages.iter().enumerate() {
            if message.role == Role::System && (index == 0 || needs_plain_dialogue) {
                system_texts.push(message.content.clone());
                continue;
            }
            // A model rejects the reasoning of any other.
            let native = message.native.as_ref().filter(|native| {
                !corrections.omits_reasoning && *native.api == *api_name && native.model == model.name()
            });
            turns.push(Turn { message: Cow::Borrowed(message), native: native.map(|native| &native.parts) });
        }
        if !matches!(output, OutputFormat::Schema { .. }) {
            system_texts.extend(describe_output(request));
        }
        let system = Some(system_texts.join("\n\n")).filter(|text| !text.trim().is_empty());

        if needs_plain_dialogue {
            add_missing_user_turns(&mut turns);
        }
        if capabilities.has_strict_template {
            turns = merge_adjacent_turns(turns);
        }
        replace_invalid_call_names(&mut turns, request);
        if capabilities.restricts_tool_names {
            turns.iter_mut().for_each(|turn| encode_call_names(&mut turn.message));
        }
        let mut prompt = Self { model, request, capabilities, system, turns, output, digest: None };
        if capabilities.binds_reasoning_to_prefix {
            prompt.digest = Some(prompt.drop_stale_reasoning());
        }
        if capabilities.restricts_call_ids {
            replace_invalid_call_ids(&mut prompt.turns);
        }
        prompt
    }

    /// The schema, where the provider is to enforce it.
    pub fn enforced(&self) -> Option<&Json> {
        if let OutputFormat::Schema { schema, .. } = &self.output { Some(schema) } else { None }
    }

    /// Each tool as `describe` writes its name, description and parameters. Null if there are none.
    pub fn tools(&self, describe: impl Fn(&str, &str, Json) -> Json) -> Json {
        if self.request.tools.is_empty() {
            return Json::Null;
        }
        let tools = self.request.tools.iter().map(|(name, tool)| {
            let name =
                if self.capabilities.restricts_tool_names { encode_tool_name(name) } else { Cow::Borrowed(&**name) };
            let (parameters, constraints) = normalize_parameters(tool.parameters.as_ref().map(|schema| schema.json()));
            match constraints {
                Some(constraints) => {
                    let description = format!("{}\n\nThe arguments must also match: {constraints}", tool.description);
                    describe(&name, description.trim_start(), parameters)
                }
                None => describe(&name, &tool.description, parameters),
            }
        });
        tools.collect()
    }

    /// Drops the native parts that were produced after another prefix, and returns the digest of the whole request.
    fn drop_stale_reasoning(&mut self) -> String {
        let encode_digest = |hasher: &Sha256| hex::encode(&hasher.clone().finalize()[..12]);
        let tools = self.tools(|name, description, parameters| json!([name, description, parameters]));
        let mut hasher = Sha256::new();
        hasher.update(json::bytes(&(&self.system, tools, self.enforced(), &self.model.options)));
        for turn in &mut self.turns {
            let message = &turn.message;
            let stored_digest = message.native.as_ref().and_then(|native| native.prefix_digest.as_ref());
            turn.native = turn.native.filter(|_| stored_digest == Some(&encode_digest(&hasher)));
            let content = (message.role, &message.content, &message.images, &message.tool_calls, &message.tool_call_id);
            hasher.update(json::bytes(&(content, turn.native.is_some())));
        }
        encode_digest(&hasher)
    }
}

fn select_output_format<'a>(request: &'a ModelRequest, capabilities: &Capabilities) -> OutputFormat<'a> {
    let Some(schema) = request.output.as_ref().map(|schema| schema.json()) else { return OutputFormat::Text };
    let blocks_tools = !request.tools.is_empty() && !capabilities.enforces_output_with_tools;
    if request.output_optional || schema["type"] != "object" || blocks_tools {
        return OutputFormat::Text;
    }
    match (capabilities.output_mode, capabilities.schema_subset) {
        (OutputMode::Prompt, _) => OutputFormat::Text,
        (OutputMode::Json, _) => OutputFormat::Json,
        (OutputMode::Schema, SchemaSubset::Unrestricted) => {
            OutputFormat::Schema { schema: Cow::Borrowed(schema), is_strict: true }
        }
        (OutputMode::Schema, subset) => match build_strict_schema(schema, subset) {
            Some(strict_schema) => OutputFormat::Schema { schema: Cow::Owned(strict_schema), is_strict: true },
            // Anthropic has no mode that accepts a schema without enforcing it.
            None if subset == SchemaSubset::Anthropic || capabilities.api == Api::Anthropic => OutputFormat::Text,
            None => OutputFormat::Schema { schema: Cow::Borrowed(schema), is_strict: false },
        },
    }
}

/// The instruction for a schema that the provider does not enforce.
fn describe_output(request: &ModelRequest) -> Option<String> {
    let schema = request.output.as_ref()?.json();
    let lead = if request.output_optional {
        "When you give a structured answer, write it as"
    } else {
        "Give your final answer as"
    };
    Some(format!("{lead} JSON that fits this schema: {schema}"))
}

/// Removes blank turns, and makes the conversation start with a user turn and not end with an assistant turn.
fn add_missing_user_turns(turns: &mut Vec<Turn>) {
    turns.retain(|turn| !turn.is_blank());
    if turns.first().is_none_or(|turn| turn.message.role != Role::User) {
        turns.insert(0, Turn::from_user("Begin."));
    }
    if turns.last().is_some_and(|turn| turn.message.role == Role::Assistant) {
        turns.push(Turn::from_user("Continue."));
    }
}

fn merge_adjacent_turns(turns: Vec<Turn<'_>>) -> Vec<Turn<'_>> {
    let mut merged: Vec<Turn> = Vec::with_capacity(turns.len());
    for turn in turns {
        let role = turn.message.role;
        let Some(last) = merged.last_mut().filter(|last| {
            last.message.role == role
                && role != Role::Tool
                && last.message.tool_calls.is_empty()
                && turn.native.is_none()
        }) else {
            merged.push(turn);
            continue;
        };
        last.native = None;
        let message = last.message.to_mut();
        if !message.content.is_empty() && !turn.message.content.is_empty() {
            message.content.push_str("\n\n");
        }
        message.content.push_str(&turn.message.content);
        message.images.extend_from_slice(&turn.message.images);
        message.tool_calls.clone_from(&turn.message.tool_calls);
    }
    merged
}

fn is_identifier(text: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A model can invent a name, such as `multi_tool_use.parallel`, that its provider rejects in every later request.
fn replace_invalid_call_names(turns: &mut [Turn], request: &ModelRequest) {
    let is_invalid = |name: &str| {
        !is_identifier(name, MAX_TOOL_NAME_LENGTH) && request.tools.iter().all(|(offered, _)| **offered != *name)
    };
    for turn in turns.iter_mut().filter(|turn| turn.message.tool_calls.iter().any(|call| is_invalid(&call.name))) {
        // The native parts contain the name too.
        turn.native = None;
        for call in turn.message.to_mut().tool_calls.iter_mut().filter(|call| is_invalid(&call.name)) {
            call.name = INVALID_TOOL_NAME.into();
        }
    }
}

/// Other models' ids can be too long, contain other characters, or repeat in each round.
fn replace_invalid_call_ids(turns: &mut [Turn]) {
    let mut used_ids = HashSet::new();
    let mut replacements: HashMap<String, String> = HashMap::new();
    for (turn_index, turn) in turns.iter_mut().enumerate() {
        if let Some(new_id) = turn.message.tool_call_id.as_ref().and_then(|id| replacements.remove(id)) {
            turn.message.to_mut().tool_call_id = Some(new_id);
        }
        for call_index in 0..turn.message.tool_calls.len() {
            let id = turn.message.tool_calls[call_index].id.clone();
            let is_unique = used_ids.insert(id.clone());
            // Native parts contain the model's own ids, and are sent unchanged.
            if turn.native.is_none() && !(is_unique && is_identifier(&id, MAX_CALL_ID_LENGTH)) {
                let new_id = format!("call_{}", short_digest(format!("{turn_index} {id}"), 12));
                turn.message.to_mut().tool_calls[call_index].id.clone_from(&new_id);
                replacements.insert(id, new_id);
            }
        }
    }
}
