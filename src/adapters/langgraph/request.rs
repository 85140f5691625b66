//! The body with which a run is started or resumed.

use axum::http::HeaderMap;
use serde::Deserialize;

use super::documents::checkpoint_mark;
use super::modes::Modes;
use super::refusals::{EDITED_STATE, unsupported};
use super::{cards, input};
use crate::adapters::idempotency_key;
use crate::api::Problem;
use crate::api::extract::text_header;
use crate::engine::IfBusy;
use crate::service::{Error, Move, Service, Turn};
use crate::value::json::one_or_many;
use crate::value::{Json, JsonMap};

/// Clients add keys with each release, so unknown ones are passed over. So are `context` and all of `config` but
/// its checkpoint: nothing in them reaches a run.
#[derive(Deserialize)]
pub struct RunBody {
    assistant_id: String,
    input: Option<JsonMap>,
    command: Option<Command>,
    metadata: Option<JsonMap>,
    multitask_strategy: Option<Multitask>,
    on_disconnect: Option<OnDisconnect>,
    if_not_exists: Option<IfNotExists>,
    stream_subgraphs: Option<bool>,
    after_seconds: Option<f64>,
    #[serde(flatten)]
    loose: Loose,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Loose {
    stream_mode: Json,
    config: Json,
    checkpoint: Json,
    checkpoint_id: Json,
    interrupt_before: Json,
    interrupt_after: Json,
    webhook: Json,
    on_completion: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Command {
    resume: Json,
    update: Json,
    goto: Json,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Multitask {
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OnDisconnect {
    Cancel,
    Continue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum IfNotExists {
    Create,
    Reject,
}

pub const NO_ROLLBACK: &str = "what a run has done cannot be undone; use `interrupt`";

/// The user that a backend acts for. The body cannot say, as LangGraph's has no place for it but the metadata.
pub fn user_id(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    text_header(headers, "Heddle-User-Id")
}

pub fn is_given(value: &Json) -> bool {
    !(value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(JsonMap::is_empty))
}

impl RunBody {
    pub fn parse_modes(&self) -> Result<Modes, Problem> {
        let has_subgraphs = self.stream_subgraphs == Some(true);
        if !is_given(&self.loose.stream_mode) {
            return Modes::parse(&["values"], has_subgraphs);
        }
        let to_name = |mode: &Json| mode.as_str().map_or_else(|| mode.to_string(), String::from);
        let names: Vec<_> = one_or_many(&self.loose.stream_mode).iter().map(to_name).collect();
        Modes::parse(&names, has_subgraphs)
    }

    /// `is_attended` if its client stays for the outcome.
    pub fn into_turn(
        self,
        service: &Service,
        headers: &HeaderMap,
        has_thread: bool,
        is_attended: bool,
    ) -> Result<Turn, Problem> {
        const BREAKPOINTS: &str = "where a run pauses is for its workflow to say; add an `approval` node";
        let (Command { resume, update, goto }, loose) = (self.command.unwrap_or_default(), self.loose);
        let is_dismissal = one_or_many(&goto) == ["__end__"];
        let refused = [
            ("command.update", is_given(&update), EDITED_STATE),
            ("command.goto", is_given(&goto) && !is_dismissal, "a jump could pass a gate; only `__end__` is taken"),
            ("interrupt_before", is_given(&loose.interrupt_before), BREAKPOINTS),
            ("interrupt_after", is_given(&loose.interrupt_after), BREAKPOINTS),
            (
                "webhook",
                is_given(&loose.webhook),
                "a request cannot choose where the server calls; declare `webhooks` in heddle.yaml",
            ),
            ("after_seconds", self.after_seconds.is_some_and(|wait| wait != 0.0), "use a `sleep` node, or a schedule"),
            (
                "on_completion",
                loose.on_completion == "delete",
                "a thread is kept until it is deleted, or `retention` ends",
            ),
            ("multitask_strategy", matches!(self.multitask_strategy, Some(Multitask::Rollback)), NO_ROLLBACK),
        ];
        if let Some((field, _, reason)) = refused.into_iter().find(|(_, is_asked, _)| *is_asked) {
            return Err(unsupported(field, reason));
        }
        let mut checkpoints = Vec::new();
        for given in [&loose.checkpoint, &loose.checkpoint_id, &loose.config] {
            checkpoints.extend(checkpoint_mark(given)?);
        }
        // A card's answer comes with `input: {}`.
        let has_input = self.input.as_ref().is_some_and(|input| !input.is_empty());
        let action = match (has_input, !resume.is_null(), is_dismissal) {
            (false, true, false) => Move::Decide(cards::verdicts(resume)?),
            (false, false, true) => Move::Dismiss,
            (_, false, false) => {
                let mut input = self.input;
                let mut may_be_edit = false;
                if let Some(input) = &mut input {
                    let conversations = service.conversations(&self.assistant_id);
                    input::translate(input, &conversations)?;
                    may_be_edit = input::has_message_without_id(input, &conversations);
                }
                Move::Start {
                    may_be_edit,
                    input,
                    user_id: user_id(headers)?.map(Into::into),
                    metadata: self.metadata,
                    if_busy: match self.multitask_strategy {
                        Some(Multitask::Reject) => IfBusy::Reject,
                        Some(Multitask::Interrupt) => IfBusy::Cancel,
                        _ => IfBusy::Enqueue,
                    },
                    may_create_thread: !has_thread || self.if_not_exists == Some(IfNotExists::Create),
                    is_tied_to_client: is_attended && self.on_disconnect == Some(OnDisconnect::Cancel),
                }
            }
            _ => {
                let message = "give only one of `input`, `command.resume` and `command.goto`";
                return Err(Error::invalid("invalid_request", "command", message).into());
            }
        };
        let seen = checkpoints.into_iter().min_by_key(|mark| mark.seq);
        Ok(Turn {
            workflow: self.assistant_id,
            seen,
            action,
            idempotency_key: idempotency_key(headers)?.map(Into::into),
        })
    }
}
