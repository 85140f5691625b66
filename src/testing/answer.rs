//! Answers the engine's calls from a test's script.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::cues::Cues;
use super::file::{CallResult, Cause, ModelReply};
use super::world::Offline;
use crate::actions::Scripts;
use crate::engine::{Effect, Finished, ModelRequest, Work};
use crate::journal::{CallError, Charge, Fate, Outcome, Path, Reply, Retrieval};
use crate::script::Script;
use crate::state::{Message, Role, ToolRequest};
use crate::template::Value;
use crate::value::json::joined;
use crate::value::{Json, Name, Period, aside, excerpt};

pub struct Answerer<'a, 'test> {
    pub cues: &'a mut Cues<'test>,
    pub world: &'a Offline<'a>,
    pub has_user: bool,
    pub now: Timestamp,
}

/// Why a call gets no answer, in words for the test's author.
pub enum Unanswered {
    NotScripted(String),
    WrongPrompt(String),
}

impl Answerer<'_, '_> {
    pub fn answer(&mut self, Effect { run, site, timeout, work, .. }: Effect) -> Result<Finished, Unanswered> {
        let (path, mut charge) = (&site.path, None);
        let outcome = match work {
            Work::Model(request, _) => {
                // Its last words may be a request to mend a reply, which says what was wrong with that.
                let last = request.messages.last().map_or_default(|message| excerpt(&message.content, 400));
                let missing =
                    || format!("`{path}` asked its model, but `replies` has nothing left for it. It said: {last:?}");
                let reply = self.cues.reply(path).ok_or_else(|| Unanswered::NotScripted(missing()))?;
                check_prompt(reply, &request, path)?;
                let usd = self.world.cost(&request.alias, reply.usage);
                charge = reply.error.is_none().then_some(Charge { usage: Some(reply.usage), usd });
                replied(reply, request.messages.len())
            }
            Work::Tool { call, .. } => {
                let result = self.cues.result("tools", Some(&call.tool), path, &call.args);
                resulted(
                    result
                        .ok_or_else(|| not_scripted(path, &format!("called `{}`", call.tool), &call.args, "tools"))?,
                )
            }
            Work::Retrieve(kind, args) => self.retrieve(&kind, &args, path)?,
            Work::Script { script, variables } => match self.cues.result("scripts", None, path, &Json::Null) {
                Some(result) => resulted(result),
                None => compute(script, variables, timeout.unwrap_or(Period::seconds(5))),
            },
            Work::Slot(_) | Work::Reserve(_) => unreachable!("a test has no lines and no shared budgets"),
        };
        Ok(Finished { run, site, outcome, charge })
    }

    fn retrieve(&mut self, kind: &Retrieval, args: &Json, path: &Path) -> Result<Outcome, Unanswered> {
        let (section, deed) = match kind {
            Retrieval::Search(_) => ("searches", "searched"),
            Retrieval::Remember => ("remembers", "remembered"),
            Retrieval::Recall | Retrieval::Associate => ("recalls", "recalled"),
        };
        let lacks_user = matches!(kind, Retrieval::Remember | Retrieval::Recall) && !self.has_user;
        if let Some(result) = (!lacks_user).then(|| self.cues.result(section, None, path, args)).flatten() {
            return Ok(resulted(result));
        }
        match kind {
            _ if lacks_user => {
                Ok(CallError::new(Fate::Refused, "no_user", "memories belong to a user, and this run has no `user_id`")
                    .into())
            }
            Retrieval::Remember => {
                let blank = json!({ "id": Uuid::nil(), "at": self.now, "key": null, "metadata": {} });
                Ok(Outcome::Value(Arc::new(joined(blank, args.clone()))))
            }
            Retrieval::Associate => Ok(Outcome::Value(Arc::new(json!([])))),
            Retrieval::Search(_) | Retrieval::Recall => Err(not_scripted(path, deed, args, section)),
        }
    }
}

fn not_scripted(path: &Path, deed: &str, args: &Json, section: &str) -> Unanswered {
    let args = excerpt(&args.to_string(), 500);
    Unanswered::NotScripted(format!("`{path}` {deed} with {args}, but `{section}` has nothing left that fits"))
}

fn check_prompt(reply: &ModelReply, request: &ModelRequest, path: &Path) -> Result<(), Unanswered> {
    let is_missing = |text: &&String| !request.messages.iter().any(|message| message.content.contains(*text));
    let Some(missing) = reply.prompt_contains.iter().find(is_missing) else { return Ok(()) };
    let turns = request.messages.iter().map(|message| format!("\n  {:?}: {:?}", message.role, message.content));
    Err(Unanswered::WrongPrompt(format!("the prompt of `{path}` lacks {missing:?}:{}", turns.collect::<String>())))
}

fn replied(reply: &ModelReply, turn: usize) -> Outcome {
    if let Some(message) = &reply.error {
        return failed(message, reply.cause, &reply.code, "model_error");
    }
    let output = reply.output.as_ref().map(Json::to_string);
    let mut message = Message::new(Role::Assistant, reply.text.iter().chain(&output).cloned().collect::<String>());
    for (index, call) in reply.tool_calls.iter().enumerate() {
        let arguments = match &call.args {
            None => "{}".into(),
            Some(Json::String(raw)) => raw.clone(),
            Some(args) => args.to_string(),
        };
        message.tool_calls.push(ToolRequest { id: format!("call_{turn}_{index}"), name: call.name.clone(), arguments });
    }
    Outcome::Reply(Arc::new(Reply { message, truncated: reply.truncated, model: None }))
}

fn resulted(result: &CallResult) -> Outcome {
    match &result.error {
        Some(message) => failed(message, result.cause, &result.code, "tool_error"),
        None if result.cached => Outcome::Cached(Arc::new(result.result.clone())),
        None => Outcome::Value(Arc::new(result.result.clone())),
    }
}

/// `reported` is the code of an error that the other end gave.
fn failed(message: &str, cause: Option<Cause>, code: &Option<Name>, reported: &str) -> Outcome {
    let (fate, usual_code) = match cause.unwrap_or_default() {
        Cause::Refused => (Fate::Refused, reported),
        Cause::Unreachable => (Fate::NotTaken, "unreachable"),
        Cause::ServerError => (Fate::Faulted, reported),
        Cause::Timeout => (Fate::Unknown, "timeout"),
        Cause::Crash => (Fate::Lost, "unknown_outcome"),
        Cause::Unusable => (Fate::Done, reported),
    };
    CallError::new(fate, code.as_deref().unwrap_or(usual_code), message).into()
}

/// A script reaches nothing outside, so a test can run it.
fn compute(script: Script, variables: Value, limit: Period) -> Outcome {
    let result = aside(|| Handle::current().block_on(Scripts::default().run(script, variables, limit)));
    result.map_or_else(Outcome::from, |value| Outcome::Value(Arc::new(value)))
}
