//! What a workflow knows of a tool. Where the tool lives, and its secrets, stay in the settings.

use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::template::Template;
use crate::value::{Json, Name, Period, Schema, lenient, nonzero};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub description: String,
    pub parameters: Option<Schema>,
    pub risk: Risk,
    pub idempotent: bool,
    pub retry: Option<Retry>,
    pub approval: ToolApproval,
    pub fallback: Option<Name>,
    #[serde(default)]
    pub sensitive: Vec<Name>,
    pub max_result_chars: Option<NonZeroU32>,
    /// Its parameters come from its MCP server, when a model is about to be told of it.
    #[serde(default)]
    pub is_described_by_server: bool,
    /// The workflow that the tool runs, if it is of that kind.
    pub workflow: Option<Name>,
    /// A call may be billed by the embedding model.
    #[serde(default)]
    pub embeds: bool,
}

/// Who must agree before a tool is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// Runs at once.
    Low,
    /// Waits until a client or an operator confirms it.
    Medium,
    /// Waits until an operator approves it.
    High,
}

/// How a risky call is put to a person.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolApproval {
    /// A template over `args` and `run`.
    pub title: Option<Template>,
    /// Only operators with one of these roles may decide.
    pub roles: Vec<Name>,
    /// No answer within this time counts as a refusal.
    pub expires_in: Option<Period>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// How many tries in all, the first included.
    pub attempts: NonZeroU32,
    /// The wait before the second try. Each later wait is half as long again, up to 5 minutes.
    pub backoff: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: nonzero(3), backoff: Period::seconds(1) }
    }
}

impl Retry {
    /// The wait before another try, if `tried` leaves room for one.
    pub fn wait_after(self, tried: u32) -> Option<Period> {
        let longest = self.backoff.0.max(Duration::from_secs(300));
        let seconds = self.backoff.0.as_secs_f64() * 1.5_f64.powi(tried.saturating_sub(1).min(100) as i32);
        (tried < self.attempts.get())
            .then(|| Period(Duration::from_millis((seconds.min(longest.as_secs_f64()) * 1e3) as u64)))
    }
}

impl ToolSpec {
    /// A tool and then its fallbacks. It ends even if they go round, as they may in a project that has faults.
    pub fn chain<'a>(
        tools: &'a IndexMap<Name, Self>,
        first: &str,
    ) -> impl Iterator<Item = (&'a Name, &'a Self)> + use<'a> {
        let next = |(_, spec): &(_, &Self)| tools.get_key_value(spec.fallback.as_ref()?);
        std::iter::successors(tools.get_key_value(first), next).take(tools.len())
    }

    /// Parses a model's arguments, and corrects those that have one possible reading. Returns `None` unless the
    /// result fits `parameters`.
    pub fn correct_arguments(&self, text: &str) -> Option<Json> {
        let parsed = lenient::parse(text).ok()?;
        let corrected = match &self.parameters {
            Some(parameters) => parameters.correct(parsed)?,
            None => parsed,
        };
        corrected.is_object().then_some(corrected)
    }

    pub fn admit(&self, args: &Json) -> Result<(), String> {
        match &self.parameters {
            _ if !args.is_object() => {
                Err(format!("they must be a map, but are {}", crate::value::json::describe(args)))
            }
            Some(parameters) if self.sensitive.is_empty() => parameters.validate(args),
            Some(parameters) => parameters.validate_discreetly(args),
            None => Ok(()),
        }
    }
}
