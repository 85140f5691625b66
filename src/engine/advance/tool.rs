//! The gate. Every tool call passes here, whoever asked for it, and none is sent twice unless that
//! is known to be safe.

use std::sync::Arc;
use std::task::{Poll, ready};

use minijinja::value::Serde;
use serde::Serialize;

use super::task::map_of;
use super::wait::consent;
use super::{Advance, Frame, Progress};
use crate::engine::Work;
use crate::engine::conceal::find_masked_argument;
use crate::engine::fold::{Call, Stage};
use crate::journal::{
    CallError, Callee, Decision, Fact, Failure, Fate, Interrupt, InterruptKind, Outcome, Secret, Site, ToolCall,
};
use crate::template::{Template, Value, from_json, to_json};
use crate::value::{Json, Name, excerpt, suggest};
use crate::workflow::{OnFailure, Retry, Risk};

pub struct ToolResult {
    pub value: Arc<Json>,
    pub cached: bool,
}

/// How a tool is treated. Of what was pinned and what holds now, the stricter counts.
struct Policy<'a> {
    risk: Risk,
    idempotent: bool,
    roles: &'a [Name],
}

impl<'a> Advance<'a, '_> {
    pub(super) fn tool_node(&mut self, frame: &Frame, tool: &Template) -> Progress<Value> {
        let outcome = ready!(self.tool(frame, frame.site(0), || Ok((
            tool.text(&frame.context())?,
            map_of(frame, frame.node.args.as_ref(), "args")?.into()
        ))));
        Poll::Ready(match outcome {
            Err(failure) if failure.is_refusal() || frame.node.on_failure != Some(OnFailure::Continue) => Err(failure),
            outcome => Ok(Serde(tool_result(&outcome)).into()),
        })
    }

    /// `propose` gives the tool's name and arguments. It is asked only until they are journaled.
    pub(super) fn tool(
        &mut self,
        frame: &Frame,
        site: Site,
        propose: impl FnOnce() -> Result<(String, Json), Failure>,
    ) -> Progress<ToolResult> {
        if self.run().scopes.contains_key(&site.scope()) {
            ready!(self.tool_workflow(&site));
        }
        let mut record = self.call(&site);
        let mut call = match (&record.stage, &record.outcome, &record.tool) {
            (Stage::Busy, ..) => return Poll::Pending,
            (_, Some(Outcome::Value(value)), _) => {
                return Poll::Ready(Ok(ToolResult { value: value.clone(), cached: false }));
            }
            (_, Some(Outcome::Cached(value)), _) => {
                return Poll::Ready(Ok(ToolResult { value: value.clone(), cached: true }));
            }
            (Stage::Answered(_, answer), ..) if answer.decision == Decision::Done => {
                return Poll::Ready(Ok(ToolResult {
                    value: Arc::new(answer.value.clone().unwrap_or_default()),
                    cached: false,
                }));
            }
            (_, _, Some(call)) => call.clone(),
            (_, _, None) => self.admit(frame, propose()?)?,
        };
        if let Some(fallback) = ready!(self.review(frame, &site, &record, &call))? {
            // A call of its own: nothing that was approved or tried so far counts for it.
            (call, record) = (fallback, Call::default());
        }

        let pinned = &self.plan.tools[&call.tool];
        if let Some(roles) = self.find_required_roles(&call.tool, &record) {
            let context = minijinja::context! { args => from_json(&call.args), run => frame.run_variables() };
            let title = pinned.approval.title.as_ref().map(|title| title.text(&context)).transpose()?;
            let expires_at = pinned.approval.expires_in.map(|period| period.after(self.turn.now));
            return self.raise(Interrupt {
                title,
                expires_at,
                roles,
                ..self.about_call(site, InterruptKind::Tool, call)
            });
        }
        if let Some(workflow) = &pinned.workflow {
            let opening =
                self.open_child(&site.scope(), workflow, call.args.as_object().cloned().unwrap_or_default())?;
            self.emit(Fact::CallStarted {
                site: site.clone(),
                callee: Callee::Workflow(call.tool),
                args: Some(call.args),
            });
            self.emit(Fact::ChildStarted { path: site.scope(), opening });
            self.pending.push_back(site.path);
            return Poll::Pending;
        }
        let idempotency_key = self.run().derive_idempotency_key(&site, &call);
        let (callee, args) = (Callee::Tool(call.tool.clone()), Some(call.args.clone()));
        self.send(frame, site, callee, args, Work::Tool { call, idempotency_key, run: frame.run_variables() })
    }

    /// Returns the roles to ask if the call may not be sent yet. An approval from a restored backup authorises nothing,
    /// since it may have been used after the backup was made.
    fn find_required_roles(&self, tool: &str, record: &Call) -> Option<Vec<Name>> {
        let policy = self.policy(tool);
        let restored_at = self.turn.find_restore_time();
        let approved_risk = record.cleared.filter(|_| restored_at.is_none_or(|at| record.start.at >= at));
        if policy.risk > approved_risk.unwrap_or(Risk::Low) {
            return Some(policy.roles.to_vec());
        }
        let restored_at = restored_at.filter(|_| approved_risk.is_none() && !policy.idempotent)?;
        let (gate, approved_at) = self.run().approvals.iter().max_by_key(|(_, approved_at)| **approved_at)?;
        (*approved_at < restored_at).then(|| gate.roles.clone())
    }

    /// Looks at what became of the call so far. Ready when it is to be sent, or with a fallback to send instead.
    fn review(&mut self, frame: &Frame, site: &Site, record: &Call, call: &ToolCall) -> Progress<Option<ToolCall>> {
        let (pinned, idempotent) = (&self.plan.tools[&call.tool], self.policy(&call.tool).idempotent);
        match (&record.stage, &record.outcome) {
            (Stage::Answered(kind, answer), _) => consent(answer).map_err(|mut refusal| {
                if *kind == InterruptKind::InDoubt {
                    refusal.message += &format!(" (`{}` had been called, and may have taken effect)", call.tool);
                }
                refusal
            })?,
            (_, Some(Outcome::Failed(error))) if error.fate.is_unknown() && !idempotent => {
                let title = format!("`{}` may or may not have been carried out: {}", call.tool, error.message);
                return self.raise_in_doubt(site.clone(), call.clone(), title);
            }
            (_, Some(Outcome::Failed(error))) => {
                if let Err(failure) = ready!(self.back_off(
                    site,
                    record,
                    error,
                    retry_policy(error, idempotent, frame.node.retry, pinned.retry)
                )) {
                    let fallback = pinned.fallback.clone().filter(|_| error.fate != Fate::Done).ok_or(failure)?;
                    return Poll::Ready(self.fitting(fallback, call.args.clone()).map(Some));
                }
            }
            _ => {}
        }
        Poll::Ready(Ok(None))
    }

    pub(super) fn raise_in_doubt<T>(&mut self, site: Site, call: ToolCall, title: String) -> Poll<T> {
        self.raise(Interrupt { title: Some(title), ..self.about_call(site, InterruptKind::InDoubt, call) })
    }

    fn policy(&self, tool: &str) -> Policy<'a> {
        let pinned = &self.plan.tools[tool];
        let current = self.turn.world.tool(tool).unwrap_or(pinned);
        let roles = if current.approval.roles.is_empty() { &pinned.approval.roles } else { &current.approval.roles };
        Policy { risk: pinned.risk.max(current.risk), idempotent: pinned.idempotent && current.idempotent, roles }
    }

    fn about_call(&self, site: Site, kind: InterruptKind, call: ToolCall) -> Interrupt {
        let Policy { risk, roles, .. } = self.policy(&call.tool);
        Interrupt { call: Some(call), risk: Some(risk), roles: roles.to_vec(), ..self.interrupt(site, kind) }
    }

    /// A node may call only its own tools.
    fn admit(&mut self, frame: &Frame, (name, args): (String, Json)) -> Result<ToolCall, Failure> {
        if !frame.node.tools().any(|own| own == name) {
            let message = format!(
                "`{}` is not one of this node's tools; {}",
                excerpt(&name, 100),
                suggest(&name, frame.node.tools())
            );
            return Err(Failure::new("unknown_tool", message));
        }
        self.turn.conceal(self.run().id, &name, &args);
        self.fitting(name.into(), Arc::new(args))
    }

    fn fitting(&self, tool: Name, args: Arc<Json>) -> Result<ToolCall, Failure> {
        let unfit = |cause| Failure::new("invalid_arguments", format!("the arguments do not fit `{tool}`: {cause}"));
        let spec = &self.plan.tools[&tool];
        // The value was copied from a masked view or from a memory.
        if let Some(name) = find_masked_argument(spec, &args) {
            return Err(unfit(format!("`{name}` is the mask `{}`, not the real value", Secret::MASK)));
        }
        spec.admit(&args).map_err(unfit)?;
        Ok(ToolCall { tool, args })
    }

    /// Moves on the workflow that a tool runs, and ends the call when that has ended.
    fn tool_workflow(&mut self, site: &Site) -> Poll<()> {
        let outcome = match ready!(self.poll_scope(&site.scope())) {
            Ok(()) => {
                let scope = &self.run().scopes[&site.scope()];
                let fields = &self.plan.graphs[&scope.workflow].state;
                let is_shown =
                    |field: &crate::workflow::Field| field.output || !fields.values().any(|other| other.output);
                let shown = fields
                    .iter()
                    .filter(|(_, field)| is_shown(field))
                    .filter_map(|(name, _)| Some((&**name, to_json(&scope.state.get(name)?))));
                Outcome::Value(Arc::new(shown.collect()))
            }
            // Some of its nodes may have had their effects, so it is never run again.
            Err(failure) => {
                CallError::new(Fate::Done, &failure.code, self.describe_child_failure(&site.scope(), &failure)).into()
            }
        };
        let callee = Callee::Workflow(self.call(site).tool.expect("the call was started").tool);
        self.emit(Fact::CallEnded { site: site.clone(), callee, outcome, charge: None, embedder: None });
        Poll::Ready(())
    }
}

/// Unasked, only what cannot have had an effect is repeated. A `retry` that someone wrote goes
/// further: a tool's covers its server's faults, and a node's any reported failure.
fn retry_policy(error: &CallError, idempotent: bool, of_node: Option<Retry>, of_tool: Option<Retry>) -> Option<Retry> {
    let unasked = Retry { attempts: 2.try_into().expect("2 is not 0"), ..Retry::default() };
    match error.fate {
        Fate::Done => None,
        Fate::Refused => of_node,
        Fate::Faulted if !idempotent => of_node.or(of_tool),
        Fate::NotTaken | Fate::Faulted | Fate::Unknown | Fate::Lost => of_node.or(of_tool).or(Some(unasked)),
    }
}

/// What a node's `result`, or a model, is told of a call.
#[derive(Serialize)]
pub struct Told<'a> {
    success: bool,
    result: Option<&'a Json>,
    error: Option<&'a str>,
    cached: bool,
}

pub fn tool_result(outcome: &Result<ToolResult, Failure>) -> Told<'_> {
    match outcome {
        Ok(ToolResult { value, cached }) => Told { success: true, result: Some(value), error: None, cached: *cached },
        Err(failure) => {
            Told { success: false, result: failure.result.as_deref(), error: Some(&failure.message), cached: false }
        }
    }
}
