//! What a span says, in OpenTelemetry's conventions for generative AI.

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use serde_json::json;

use crate::engine::{Span, Status, Work};
use crate::journal::{Callee, Charge, Fact, Failure, Outcome, Retrieval};
use crate::runtime::Commit;
use crate::service::Mask;
use crate::settings::{Provider, Settings};
use crate::state::{Message, Role};
use crate::value::{Json, excerpt};

/// In characters. A collector refuses a batch that is too large, with all its spans.
const LONGEST_TEXT: usize = 16_000;
const MOST_MESSAGES: usize = 50;

pub struct Description {
    pub name: String,
    pub kind: SpanKind,
    pub attributes: Vec<KeyValue>,
    pub error: Option<String>,
}

impl Description {
    fn set(&mut self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.attributes.push(KeyValue::new(key, value));
    }

    /// Names the span for an operation and what it is done to.
    fn operation(&mut self, operation: &'static str, key: &'static str, object: &str) {
        self.name = format!("{operation} {object}");
        self.set("gen_ai.operation.name", operation);
        self.set(key, object.to_owned());
    }

    /// An error's message may quote anything, so it is content.
    fn fail(&mut self, code: &str, message: &str, mask: Option<&Mask>) {
        self.set("error.type", code.to_owned());
        self.error =
            Some(mask.map_or(code.into(), |mask| shown(message.into(), mask).as_str().unwrap_or_default().into()));
    }

    fn end_with(&mut self, failure: Option<&Failure>, mask: Option<&Mask>) {
        let fault = failure.filter(|failure| !failure.is_refusal() && &*failure.code != "cancelled");
        fault.into_iter().for_each(|fault| self.fail(&fault.code, &fault.message, mask));
    }

    fn charge(&mut self, Charge { usage, usd }: &Charge) {
        if let Some(usage) = usage {
            self.set("gen_ai.usage.input_tokens", usage.input_tokens as i64);
            self.set("gen_ai.usage.output_tokens", usage.output_tokens as i64);
            self.set("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens as i64);
            self.set("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens as i64);
            self.set("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens as i64);
        }
        // Not in the conventions, but Langfuse takes it in place of its own estimate.
        usd.iter().for_each(|usd| self.set("gen_ai.usage.cost", usd.approximate()));
    }
}

/// Content is added only with a mask. `None` for a wait that is no call.
pub fn describe(commit: &Commit, span: &Span, settings: &Settings, mask: Option<&Mask>) -> Option<Description> {
    let (end, mut it) = (
        commit.end_of(span),
        Description { name: String::new(), kind: SpanKind::Internal, attributes: Vec::new(), error: None },
    );
    match (&span.task, &end.fact) {
        (Some((path, is_agent)), fact) => {
            it.name = path.node().into();
            if *is_agent {
                it.operation("invoke_agent", "gen_ai.agent.name", path.node());
            }
            it.set("heddle.path", path.to_string());
            it.end_with(if let Fact::TaskEnded { end, .. } = fact { end.error.as_deref() } else { None }, mask);
        }
        (None, Fact::Ended { ending, error, .. }) => {
            it.operation("invoke_workflow", "gen_ai.agent.name", &span.order.opening.workflow);
            it.set("heddle.status", Status::from(*ending).as_str());
            it.set("heddle.version", span.order.version.clone());
            it.end_with(error.as_deref(), mask);
        }
        (None, Fact::Resolved { answer, .. }) => {
            it.name = "wait_for_decision".into();
            it.set("heddle.decision", answer.decision.as_str());
            it.set("heddle.decided_by", answer.by.clone());
        }
        (None, Fact::CallEnded { callee, outcome, charge, .. }) => {
            call(&mut it, callee, settings)?;
            charge.iter().for_each(|charge| it.charge(charge));
            if let Some(id) = &span.tool_call_id {
                it.set("gen_ai.tool.call.id", id.clone());
            }
            match (outcome, callee, mask) {
                (Outcome::Failed(error), ..) => it.fail(&error.code, &error.message, mask),
                (Outcome::Reply(reply), ..) => {
                    if let Some(model) = &reply.model {
                        it.set("gen_ai.response.model", model.clone());
                    }
                    let calls = !reply.message.tool_calls.is_empty();
                    let reason = if reply.truncated {
                        "length"
                    } else if calls {
                        "tool_call"
                    } else {
                        "stop"
                    };
                    it.set(
                        "gen_ai.response.finish_reasons",
                        opentelemetry::Value::Array(vec![opentelemetry::StringValue::from(reason)].into()),
                    );
                    if let Some(mask) = mask {
                        let mut message = message(&reply.message, mask);
                        message["finish_reason"] = reason.into();
                        it.set("gen_ai.output.messages", json!([message]).to_string());
                    }
                }
                (
                    Outcome::Value(result) | Outcome::Cached(result),
                    Callee::Tool(_) | Callee::Workflow(_),
                    Some(mask),
                ) => {
                    it.set(
                        "gen_ai.tool.call.result",
                        excerpt(&shown(Json::clone(result), mask).to_string(), LONGEST_TEXT),
                    );
                }
                _ => {}
            }
        }
        _ => return None,
    }
    it.set("gen_ai.conversation.id", commit.name.id.clone());
    it.set("session.id", commit.name.id.clone());
    it.set("heddle.run_id", end.run.to_string());
    commit.thread.user_id.iter().for_each(|user| it.set("user.id", user.clone()));
    if !commit.name.tenant.is_empty() {
        it.set("heddle.tenant", commit.name.tenant.clone());
    }
    Some(it)
}

fn call(it: &mut Description, callee: &Callee, settings: &Settings) -> Option<()> {
    match callee {
        Callee::Slot(_) | Callee::Budget { .. } => return None,
        Callee::Model { alias, model, .. } => {
            it.operation("chat", "gen_ai.request.model", model);
            it.kind = SpanKind::Client;
            settings
                .models
                .get(alias)
                .into_iter()
                .for_each(|model| it.set("gen_ai.provider.name", provider(model.provider)));
        }
        Callee::Tool(tool) | Callee::Workflow(tool) => it.operation("execute_tool", "gen_ai.tool.name", tool),
        Callee::Retrieval(Retrieval::Search(collection)) => {
            it.operation("retrieval", "gen_ai.data_source.id", collection)
        }
        Callee::Retrieval(Retrieval::Remember) => it.name = "remember".into(),
        Callee::Retrieval(Retrieval::Recall | Retrieval::Associate) => it.name = "recall".into(),
        Callee::Script => it.name = "script".into(),
    }
    Some(())
}

/// What a call is sent.
pub fn input(work: &Work, mask: &Mask) -> Option<KeyValue> {
    match work {
        Work::Model(request, _) => {
            // The first, which is the system prompt if there is one, and the latest.
            let (first, rest) = request.messages.split_first()?;
            let kept = [first].into_iter().chain(&rest[rest.len().saturating_sub(MOST_MESSAGES - 1)..]);
            Some(KeyValue::new(
                "gen_ai.input.messages",
                kept.map(|turn| message(turn, mask)).collect::<Json>().to_string(),
            ))
        }
        Work::Tool { call, .. } => Some(KeyValue::new(
            "gen_ai.tool.call.arguments",
            excerpt(&shown(Json::clone(&call.args), mask).to_string(), LONGEST_TEXT),
        )),
        _ => None,
    }
}

fn message(message: &Message, mask: &Mask) -> Json {
    let text = shown(message.content.as_str().into(), mask);
    let body = match message.role {
        Role::Tool => Some(json!({ "type": "tool_call_response", "id": message.tool_call_id, "response": text })),
        _ => (!message.content.is_empty()).then(|| json!({ "type": "text", "content": text })),
    };
    let calls = message.tool_calls.iter().map(|call| {
        json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": shown(call.arguments.as_str().into(), mask) })
    });
    json!({ "role": message.role, "parts": body.into_iter().chain(calls).collect::<Json>() })
}

/// Masked before it is cut, or a part of a secret could be left.
fn shown(mut value: Json, mask: &Mask) -> Json {
    mask.hide("", &mut value);
    value.as_str().map(|text| excerpt(text, LONGEST_TEXT).into()).unwrap_or(value)
}

fn provider(provider: Provider) -> &'static str {
    match provider {
        Provider::Scripted => "scripted",
        Provider::Openai | Provider::OpenaiResponses => "openai",
        Provider::Anthropic => "anthropic",
        Provider::Gemini => "gcp.gemini",
        Provider::Azure => "azure.ai.openai",
        Provider::Deepseek => "deepseek",
        Provider::Qwen => "qwen",
        Provider::Openrouter => "openrouter",
        Provider::Ollama => "ollama",
        Provider::Vllm => "vllm",
        Provider::Llamacpp => "llama.cpp",
    }
}
