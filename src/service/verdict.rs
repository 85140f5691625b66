//! Decisions as approval cards send them: several at once, by position, and with edits typed as text.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::Choice;
use super::turn::NOTHING_WAITS;
use crate::access::Caller;
use crate::engine::Refusal;
use crate::journal::{Answer, Interrupt, InterruptKind};
use crate::value::json::{self, one_or_many};
use crate::value::{Json, JsonMap, counted, excerpt};
use crate::workflow::Plan;

#[derive(Clone, Serialize)]
pub struct Verdict {
    pub choice: Choice,
    pub comment: Option<String>,
    pub value: Option<Json>,
    pub edit: Option<Edit>,
}

/// A call's arguments, a form's fields, or a budget's `max_cost_usd`.
#[derive(Clone, Serialize)]
pub struct Edit {
    /// The tool that its sender takes it to be for, or else the node.
    pub name: String,
    pub fields: JsonMap,
}

#[derive(Clone, Serialize)]
pub enum Verdicts {
    /// One for each of a scene's questions.
    InOrder(Vec<Verdict>),
    /// Under the id of all the questions, or of one.
    ById(Vec<(String, Vec<Verdict>)>),
}

/// What determines whether decisions that name no interrupt are unambiguous.
#[derive(Clone, Copy)]
pub(super) struct DecisionContext {
    /// The request names the thread's latest checkpoint.
    pub has_checkpoint: bool,
    /// An interrupt was resolved after the run was queued, so the request may be a late or repeated one for that.
    pub has_earlier_decision: bool,
}

impl DecisionContext {
    fn check_unnamed(self, action_count: usize, plan: Option<&Plan>) -> Result<(), Refusal> {
        let cause = if self.has_checkpoint {
            return Ok(());
        } else if action_count > 1 {
            "several actions wait"
        } else if plan.is_some_and(|plan| plan.root().strict_resume) {
            "the workflow has `strict_resume`"
        } else if self.has_earlier_decision {
            "an earlier interrupt was decided during this run"
        } else {
            return Ok(());
        };
        Err(invalid(format!(
            "{cause}, so name what you decide: give the decisions under the interrupt's `id`, or send the thread's \
            latest `checkpoint`"
        )))
    }
}

/// An end user is shown only the interrupts that they may decide.
pub(super) fn is_put_to(caller: &Caller, interrupt: &Interrupt) -> bool {
    caller.user().is_none() || caller.may_decide(interrupt)
}

/// It changes with any of them, so it answers nothing that its holder has not seen.
pub(super) fn id_of_all(ids: impl Iterator<Item = Uuid>) -> Option<Uuid> {
    ids.reduce(|all, next| Uuid::new_v5(&all, next.as_bytes()))
}

/// A form as a schema of named fields. One that takes no map has the one field `value`.
pub fn form_fields(form: &Json) -> Json {
    if takes_map(form) {
        return form.clone();
    }
    json!({ "type": "object", "properties": { "value": form }, "required": ["value"] })
}

fn takes_map(form: &Json) -> bool {
    form["type"] == "object" || form["properties"].is_object()
}

impl Verdicts {
    pub(super) fn have_edits(&self) -> bool {
        let any = |verdicts: &Vec<Verdict>| verdicts.iter().any(|verdict| verdict.edit.is_some());
        match self {
            Self::InOrder(verdicts) => any(verdicts),
            Self::ById(lots) => lots.iter().any(|(_, verdicts)| any(verdicts)),
        }
    }

    /// Pairs them with the `open` interrupts.
    pub(super) fn answers(
        &self,
        caller: &Caller,
        open: &[Arc<Interrupt>],
        plan: Option<&Plan>,
        context: DecisionContext,
    ) -> Result<Vec<(Uuid, Arc<Answer>)>, Refusal> {
        let asked: Vec<_> = open.iter().filter(|open| is_put_to(caller, open)).map(|open| open.id).collect();
        let lots = match self {
            Self::InOrder(_) if open.is_empty() => return Err(NOTHING_WAITS),
            Self::InOrder(_) if !open.iter().any(|open| caller.may_decide(open)) => {
                return Err(Refusal::NotAllowed(String::new()));
            }
            Self::InOrder(verdicts) => {
                context.check_unnamed(asked.len(), plan)?;
                vec![(asked, verdicts)]
            }
            Self::ById(lots) => {
                let all = id_of_all(asked.iter().copied());
                // An id that is not even a UUID is one more id that is not open.
                let ids = |id: Uuid| if Some(id) == all { asked.clone() } else { vec![id] };
                lots.iter().map(|(id, verdicts)| (ids(id.parse().unwrap_or_default()), verdicts)).collect()
            }
        };
        let mut answers = Vec::new();
        for (ids, verdicts) in lots {
            let find = |id| open.iter().find(|open| open.id == id);
            if ids.len() != verdicts.len() && find(ids[0]).is_some() {
                let (wanted, given) = (counted(ids.len(), "decision"), verdicts.len());
                return Err(invalid(format!("this interrupt takes {wanted}, one for each action, but got {given}")));
            }
            for (id, verdict) in ids.into_iter().zip(verdicts) {
                let mut answer = Answer::new(verdict.choice.into(), caller.name.clone());
                (answer.comment, answer.value) = (verdict.comment.clone(), verdict.value.clone());
                // The engine refuses the others, and says why.
                let decidable = find(id).filter(|open| caller.may_decide(open));
                if let (Some(edit), Some(interrupt), Some(plan)) = (&verdict.edit, decidable, plan) {
                    edit.fill(&mut answer, interrupt, plan)?;
                }
                answers.push((id, Arc::new(answer)));
            }
        }
        if answers.is_empty() { Err(invalid("there is no decision in this")) } else { Ok(answers) }
    }
}

impl Edit {
    fn fill(&self, answer: &mut Answer, interrupt: &Interrupt, plan: &Plan) -> Result<(), Refusal> {
        let name = interrupt.call.as_ref().map_or(interrupt.site.path.node(), |call| &call.tool);
        if self.name != name {
            let other = excerpt(&self.name, 100);
            return Err(invalid(format!("an edit cannot change the action: this one is `{name}`, not `{other}`")));
        }
        match (interrupt.kind, &interrupt.call, &interrupt.form) {
            (InterruptKind::Tool, Some(call), _) => {
                let schema = plan.tools[&call.tool].parameters.as_ref().map_or(&Json::Null, |schema| schema.json());
                answer.args = Some(Arc::new(self.typed(schema, &call.args).into()));
            }
            (InterruptKind::Budget, ..) => {
                let limit = serde_json::from_value(self.fields.get("max_cost_usd").cloned().unwrap_or_default());
                answer.max_cost_usd = Some(limit.map_err(|error| invalid(format!("`max_cost_usd`: {error}")))?);
            }
            (_, _, Some(form)) => {
                let mut fields = self.typed(&form_fields(form), &Json::Null);
                // A card sends the fields that were left blank too.
                fields.retain(|_, value| value != "");
                answer.value = if takes_map(form) { Some(fields.into()) } else { fields.remove("value") };
            }
            _ => return Err(invalid("this interrupt has nothing to edit")),
        }
        Ok(())
    }

    /// Reads as JSON each text that stands where the schema, or else the proposal, has no text. One that
    /// cannot be read stays, for the schema to refuse.
    fn typed(&self, schema: &Json, proposed: &Json) -> JsonMap {
        let typed = |(key, value): (&String, &Json)| {
            let was = proposed.get(key).filter(|was| !was.is_string());
            let read = value.as_str().and_then(|text| json::parse(text.as_bytes()).ok());
            let is_meant = |read: &Json| match &schema["properties"][key]["type"] {
                Json::Null => was.is_some(),
                types => was == Some(read) || one_or_many(types).iter().all(|kind| kind != "string"),
            };
            (key.clone(), read.filter(is_meant).unwrap_or_else(|| value.clone()))
        };
        self.fields.iter().map(typed).collect()
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::bad_decision("decisions", message)
}
