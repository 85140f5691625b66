//! Interrupts as approval cards, and the decisions that come back from them.

use serde::Deserialize;
use serde_json::json;

use super::refusals::unsupported;
use crate::api::Problem;
use crate::api::extract::Body;
use crate::service::{Choice, Edit, Scene, Verdict, Verdicts, form_fields};
use crate::value::{Json, JsonMap};

/// All that the caller is asked is one interrupt with an action for each, as a card's answer names no interrupt.
pub fn interrupts(scene: &Scene) -> Vec<Json> {
    let card = scene.questions.iter().map(|(id, questions)| {
        let (actions, reviews): (Vec<_>, Vec<_>) =
            questions.iter().map(|question| action(question, scene.may_edit)).unzip();
        json!({ "id": id, "value": { "action_requests": actions, "review_configs": reviews } })
    });
    // A chat shows such a value as a table, whose first row should say what it is.
    let told =
        |closed: &Json| crate::value::json::joined(json!({ "message": "This waits for an operator." }), closed.clone());
    card.chain(scene.closed_questions.iter().map(|closed| json!({ "id": closed["id"], "value": told(closed) })))
        .collect()
}

fn action(question: &Json, may_edit: bool) -> (Json, Json) {
    const IN_DOUBT: &str = "To send it again, or to record that it happened, use Heddle's console.";
    let (details, name) = (&question["details"], question.get("tool").unwrap_or(&question["node"]));
    let form = Some(&question["form"]).filter(|form| !form.is_null()).map(form_fields);
    let (args, mut allowed, note) = match (question["kind"].as_str(), &form) {
        (Some("tool"), _) => (question["args"].clone(), vec!["approve", "edit", "reject"], None),
        // A card's `approve` does not say whether the call is to be repeated.
        (Some("in_doubt"), _) => (question["args"].clone(), vec!["reject"], Some(IN_DOUBT.to_owned())),
        (Some("budget"), _) => {
            (json!({ "max_cost_usd": details["max_cost_usd"] }), vec!["approve", "edit", "reject"], None)
        }
        (_, Some(form)) => {
            let fields = form["properties"].as_object().into_iter().flatten();
            let blanks = fields.map(|(name, field)| (name, field.get("default").cloned().unwrap_or("".into())));
            let note = details.as_str().map(Into::into).or((!details.is_null()).then(|| details.to_string()));
            (blanks.collect(), vec!["edit", "reject"], note)
        }
        _ if details.is_object() => (details.clone(), vec!["approve", "reject"], None),
        _ if details.is_null() => (json!({}), vec!["approve", "reject"], None),
        _ => (json!({ "details": details }), vec!["approve", "reject"], None),
    };
    allowed.retain(|decision| may_edit || *decision != "edit");
    let mut action = json!({ "name": name, "args": args, "id": question["id"], "kind": question["kind"] });
    let description: Vec<_> = question["title"].as_str().into_iter().chain(note.as_deref()).collect();
    if !description.is_empty() {
        action["description"] = description.join("\n\n").into();
    }
    let mut review = json!({ "action_name": name, "allowed_decisions": allowed });
    form.into_iter().for_each(|form| review["args_schema"] = form);
    (action, review)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `decisions`")]
struct Response {
    decisions: Vec<Decision>,
}

/// `repeat`, `done` and `value` are Heddle's own.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Decision {
    Approve {
        message: Option<String>,
        value: Option<Json>,
    },
    Edit {
        edited_action: Option<EditedAction>,
        /// The newer JavaScript clients send both spellings.
        #[serde(rename = "editedAction")]
        camel: Option<EditedAction>,
    },
    Reject {
        message: Option<String>,
    },
    Repeat {
        message: Option<String>,
    },
    Done {
        message: Option<String>,
        value: Option<Json>,
    },
}

#[derive(Deserialize)]
struct EditedAction {
    name: String,
    args: JsonMap,
}

/// Reads a command's `resume`.
pub fn verdicts(resume: Json) -> Result<Verdicts, Problem> {
    let is_response = |value: &Json| value.get("decisions").is_some();
    match resume {
        one if is_response(&one) => read(one).map(Verdicts::InOrder),
        Json::Object(by_id) if by_id.values().all(is_response) => {
            by_id.into_iter().map(|(id, one)| Ok((id, read(one)?))).collect::<Result<_, _>>().map(Verdicts::ById)
        }
        // Whether `false` or "no" is a refusal cannot be left to a guess.
        _ => Err(unsupported(
            "command.resume",
            r#"give it as {"decisions": [{"type": "approve"}]}, alone or under the interrupt's id, and not as a bare value"#,
        )),
    }
}

fn read(response: Json) -> Result<Vec<Verdict>, Problem> {
    let verdict = |choice, comment, value| Verdict { choice, comment, value, edit: None };
    let translate = |decision| match decision {
        Decision::Approve { message, value } => Ok(verdict(Choice::Approve, message, value)),
        Decision::Reject { message } => Ok(verdict(Choice::Reject, message, None)),
        Decision::Repeat { message } => Ok(verdict(Choice::Repeat, message, None)),
        Decision::Done { message, value } => Ok(verdict(Choice::Done, message, value)),
        Decision::Edit { edited_action, camel } => {
            let missing =
                || crate::service::Error::invalid("invalid_decision", "decisions", "an edit needs an `edited_action`");
            let EditedAction { name, args } = camel.or(edited_action).ok_or_else(missing)?;
            Ok(Verdict { edit: Some(Edit { name, fields: args }), ..verdict(Choice::Approve, None, None) })
        }
    };
    Body::<Response>::of(response)?.0.decisions.into_iter().map(translate).collect()
}
