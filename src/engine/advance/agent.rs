//! The agent loop: ask the model, run the tools that it asks for, and go round until it answers.

use std::sync::Arc;
use std::task::{Poll, ready};

use serde_json::json;

use super::model::convert_rejection;
use super::omit::ReducibleHistory;
use super::output::extract_output;
use super::round::{build_round, propose_call};
use super::task::list_result_usages;
use super::{Advance, Frame, Progress, history, memory};
use crate::engine::ModelRequest;
use crate::engine::fold::Inheritance;
use crate::journal::{Briefing, CallError, Failure, Interrupt, InterruptKind, Omission, Reply, Site};
use crate::state::{Message, Role};
use crate::value::{Json, Name, Schema};
use crate::workflow::{Agent, Plan};

const TOOL_ROUNDS: u32 = 5;

/// The loop's place: the turns that it has added, and the next site that it will wait at.
struct Conversation<'a> {
    frame: &'a Frame<'a>,
    agent: &'a Agent,
    briefing: Option<Arc<Briefing>>,
    inheritance: Arc<Inheritance>,
    /// What this visit had to omit from the history before a model accepted it.
    omissions: Vec<Omission>,
    turns: Vec<Message>,
    tool_results: Vec<Json>,
    sites: usize,
}

impl Conversation<'_> {
    fn next_site(&mut self) -> Site {
        self.sites += 1;
        self.frame.site(self.sites - 1)
    }

    fn name(&self) -> &Name {
        self.agent.name.as_ref().unwrap_or(self.frame.name)
    }

    fn add(&mut self, message: Message) {
        self.turns.push(Message { name: Some(self.name().clone()), ..message });
    }

    /// The history for the model `alias`, reduced once more for each of `rejections`. Fails with the last
    /// rejection if nothing is left to omit.
    fn reduce_history(&self, alias: &Name, rejections: &[Arc<CallError>]) -> Result<ReducibleHistory, Failure> {
        let messages = history::read_history(self.agent, &self.frame.context())?;
        let inherited = self.inheritance.rejections.omissions.get(alias).into_iter().flat_map(|by_id| by_id.values());
        let of_visit = self.omissions.iter().filter(|omission| omission.alias == *alias);
        let mut history = ReducibleHistory::new(messages, inherited.chain(of_visit));
        if let Some(last) = rejections.last() {
            history
                .reduce(rejections, &self.inheritance, self.agent.prompt.is_some())
                .ok_or_else(|| convert_rejection(last))?;
        }
        Ok(history)
    }

    /// `aside` follows the turns in this request only.
    fn request(
        &self,
        plan: &Plan,
        alias: &Name,
        rejections: &[Arc<CallError>],
        aside: &[Message],
    ) -> Result<ModelRequest, Failure> {
        let Self { frame, agent, .. } = self;
        // A briefing refers to messages by index, so none may be removed before it is applied.
        let history = self.reduce_history(alias, rejections)?.into_messages(self.briefing.is_none());
        let mut messages = history::build_conversation(agent, self.name(), &frame.context(), history)?;
        self.briefing.iter().for_each(|briefing| memory::apply(briefing, &mut messages));
        messages.splice(..0, history::turn(Role::System, &agent.system, &frame.context())?);
        if messages.last().is_some_and(|last| last.role == Role::Assistant) {
            // Providers refuse a conversation that ends with the model's own turn, or go on with its sentence.
            messages.push(Message::new(Role::User, "Continue."));
        }
        messages.extend(self.turns.iter().chain(aside).cloned());
        Ok(ModelRequest {
            tools: agent.tools.iter().map(|name| (name.clone(), plan.tools[name].clone())).collect(),
            output: agent.output().cloned(),
            output_optional: agent.output_optional,
            temperature: agent.temperature,
            max_output_tokens: agent.max_output_tokens.map(Into::into),
            ..ModelRequest::plain(&agent.model, frame.name, messages)
        })
    }
}

impl Advance<'_, '_> {
    pub(super) fn agent(&mut self, frame: &Frame, agent: &Agent, omitted: &mut Vec<Omission>) -> Progress<Json> {
        let briefing = match &agent.memory.0 {
            Some(memory) => Some(ready!(self.brief(frame, agent, memory))?),
            None => None,
        };
        let mut conversation = Conversation {
            frame,
            agent,
            sites: briefing.as_deref().map_or(0, Briefing::count_sites),
            briefing,
            inheritance: self.run().inheritance.clone(),
            omissions: Vec::new(),
            turns: Vec::new(),
            tool_results: Vec::new(),
        };
        let allowance = agent.max_tool_rounds.map_or(TOOL_ROUNDS, Into::into);
        let mut rounds = 0;
        let mut reply = ready!(self.next_reply(&mut conversation, &[]))?;
        while !reply.message.tool_calls.is_empty() {
            if rounds > 0 && rounds % allowance == 0 {
                let trouble =
                    Failure::new("tool_loop", format!("`{}` still wants tools after {rounds} rounds", frame.name));
                let details = json!({ "tool_calls": reply.message.tool_calls });
                let site = conversation.next_site();
                ready!(
                    self.escalate(frame, site, InterruptKind::ToolLoop, trouble, |blank| Interrupt {
                        details,
                        ..blank
                    })
                )?;
            }
            ready!(self.tool_round(&mut conversation, &reply));
            rounds += 1;
            reply = ready!(self.next_reply(&mut conversation, &[]))?;
        }
        self.check_complete(&conversation, &reply)?;
        let output = match agent.output() {
            Some(schema) => ready!(self.structured_output(&mut conversation, schema, &mut reply))?,
            None => Json::Null,
        };
        let to = agent.to.as_ref().map(|to| to.text(&frame.context())).transpose()?.filter(|to| !to.is_empty());
        let native = reply.message.native.clone().filter(|_| reply.message.tool_calls.is_empty());
        conversation.add(Message { tool_calls: Vec::new(), native, to: to.map(Into::into), ..reply.message.clone() });
        omitted.append(&mut conversation.omissions);
        let cost = self.run().tasks[&frame.path].cost;
        Poll::Ready(Ok(json!({
            "text": reply.message.content,
            "output": output,
            "messages": conversation.turns,
            "tool_results": conversation.tool_results,
            "memory": conversation.briefing.as_deref().map(Briefing::view),
            "truncated": reply.truncated,
            "usage": {
                "input_tokens": cost.input_tokens,
                "output_tokens": cost.output_tokens,
                "cost_usd": (cost.unpriced_calls == 0).then(|| cost.usd.approximate()),
            },
        })))
    }

    fn next_reply(&mut self, conversation: &mut Conversation, aside: &[Message]) -> Progress<Arc<Reply>> {
        let plan = self.plan;
        let site = conversation.next_site();
        let build_request =
            |alias: &Name, rejections: &[Arc<CallError>]| conversation.request(plan, alias, rejections, aside);
        let reply =
            ready!(self.call_model(conversation.frame, site.clone(), &conversation.agent.model, build_request))?;
        let call = &self.run().tasks[&site.path].calls[site.call];
        if let Some(alias) = call.model.as_ref().filter(|_| !call.rejections.is_empty()) {
            let omissions = conversation.reduce_history(alias, &call.rejections)?.list_new_omissions(alias);
            conversation.omissions.extend(omissions);
        }
        Poll::Ready(Ok(reply))
    }

    /// Whether the journal has a record beyond the next `site_count` sites. The decisions before that record stand,
    /// even if an earlier release made them by other rules.
    fn has_advanced_past(&self, conversation: &Conversation, site_count: usize) -> bool {
        self.run().tasks[&conversation.frame.path].calls.len() > conversation.sites + site_count
    }

    /// Fails on a truncated answer, unless it has text and the node reads `result.truncated`.
    fn check_complete(&self, conversation: &Conversation, reply: &Reply) -> Result<(), Failure> {
        if !reply.truncated || self.has_advanced_past(conversation, 0) {
            return Ok(());
        }
        let mut usages = list_result_usages(conversation.frame.node);
        let cause = if reply.message.content.trim().is_empty() {
            "before it wrote any text; raise `max_output_tokens`, which also counts reasoning"
        } else if usages.any(|usage| usage.keys_of(&["result"]).any(|key| key == "truncated")) {
            return Ok(());
        } else {
            "in the middle of its reply; raise `max_output_tokens`, or read `result.truncated` in the node to accept a partial reply"
        };
        let message = format!("the model `{}` reached its limit on output tokens {cause}", conversation.agent.model);
        Err(Failure::new(Failure::TRUNCATED, message))
    }

    /// Runs a reply's calls side by side. Each gets exactly one result, whatever became of it.
    fn tool_round(&mut self, conversation: &mut Conversation, reply: &Reply) -> Poll<()> {
        let plan = self.plan;
        let requests = &reply.message.tool_calls;
        // Once the model has been told that a call was invalid, no correction may send it after all.
        let may_correct = !self.has_advanced_past(conversation, requests.len());
        let mut outcomes = Vec::new();
        for request in requests {
            let site = conversation.next_site();
            let propose = || propose_call(plan, request, reply.truncated, may_correct);
            if let Poll::Ready(outcome) = self.tool(conversation.frame, site.clone(), propose) {
                outcomes.push((self.call(&site), outcome));
            }
        }
        if outcomes.len() < requests.len() {
            return Poll::Pending;
        }
        let round = build_round(plan, conversation.name(), reply, outcomes);
        conversation.turns.extend(round.messages);
        conversation.tool_results.extend(round.results);
        Poll::Ready(())
    }

    fn read_output(&self, conversation: &Conversation, schema: &Schema, reply: &Reply) -> Result<Json, String> {
        let output = extract_output(reply, schema)?;
        if self.has_advanced_past(conversation, 0) {
            Err("it is not valid JSON for the schema".into())
        } else {
            Ok(output)
        }
    }

    /// Climbs: a tolerant parse, then one repair by the model, then a person.
    fn structured_output(
        &mut self,
        conversation: &mut Conversation,
        schema: &Schema,
        reply: &mut Arc<Reply>,
    ) -> Progress<Json> {
        let cause = match self.read_output(conversation, schema, reply) {
            Ok(output) => return Poll::Ready(Ok(output)),
            Err(_) if conversation.agent.output_optional => return Poll::Ready(Ok(Json::Null)),
            Err(cause) => cause,
        };
        let correction = format!(
            "That reply cannot be used: {cause}. Answer with only JSON that fits this schema: {}",
            schema.json()
        );
        let attempt =
            Some(Message::new(Role::Assistant, &reply.message.content)).filter(|attempt| !attempt.content.is_empty());
        let aside: Vec<_> = attempt.into_iter().chain([Message::new(Role::User, correction)]).collect();
        *reply = ready!(self.next_reply(conversation, &aside))?;
        self.check_complete(conversation, reply)?;
        let cause = match self.read_output(conversation, schema, reply) {
            Ok(output) => return Poll::Ready(Ok(output)),
            Err(cause) => cause,
        };
        let trouble = Failure::new("invalid_output", format!("the model's reply does not fit `output`: {cause}"));
        let fill = |blank| Interrupt {
            details: json!({ "text": reply.message.content }),
            form: Some(schema.json().clone()),
            ..blank
        };
        let site = conversation.next_site();
        let answer = ready!(self.escalate(conversation.frame, site, InterruptKind::Output, trouble, fill))?;
        Poll::Ready(Ok(answer.value.clone().unwrap_or_default()))
    }
}
