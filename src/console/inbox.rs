//! The inbox: a card for each interrupt, oldest first. New cards come at the end and decided ones stay
//! where they are, so that nothing moves under an operator's pointer.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::answer::Answer;
use super::form;
use super::visit::{Fields, Post, Visit};
use crate::api::inbox::InboxQuery;
use crate::engine::Refusal::{AlreadyDecided, Expired, KeyReused, NotOpen};
use crate::runtime::Error::Refused;
use crate::service::{Change, Error};
use crate::value::json::joined;
use crate::value::{Json, listed, short_digest};

const CARDS: usize = 20;

pub async fn page(visit: Visit) -> Answer {
    inbox(&visit, &Fields(Vec::new())).await
}

/// The same page, with the fate of the cards that are `shown` and no longer open.
pub async fn refresh(Post(visit, fields): Post) -> Answer {
    inbox(&visit, &fields).await
}

async fn inbox(visit: &Visit, fields: &Fields) -> Answer {
    let page = visit.service().inbox(&visit.caller, visit.query.read::<InboxQuery>()?.filter(), CARDS).await?;
    let cards = cards(visit, page.items, fields).await?;
    visit.page("inbox.html", json!({ "cards": cards, "next": page.next, "workflows": visit.workflow_names() })).await
}

/// The open interrupts, and those that a page has `shown` as open.
pub async fn cards(visit: &Visit, mut items: Vec<Json>, fields: &Fields) -> Answer<Vec<Json>> {
    for (id, thread_id) in fields.all("shown").filter_map(|shown| shown.split_once(' ')).take(2 * CARDS) {
        if !items.iter().any(|item| item["id"] == id) {
            items.push(look_up(visit, thread_id, id).await?);
        }
    }
    Ok(items.into_iter().map(|item| card(visit, item)).collect())
}

async fn look_up(visit: &Visit, thread_id: &str, id: &str) -> Answer<Json> {
    let item = visit.service().interrupt(&visit.caller, thread_id, id.parse().unwrap_or_default()).await?;
    Ok(item.unwrap_or_else(|| json!({ "id": id, "thread_id": thread_id, "decision": "withdrawn" })))
}

/// An inbox item, with its tool's description and the controls of its form.
fn card(visit: &Visit, item: Json) -> Json {
    let tool = item["tool"].as_str().and_then(|name| visit.service().tool(&visit.caller, name));
    let controls = match item["kind"].as_str() {
        Some("tool") => form::controls(get_parameters(visit, &item), &item["args"]),
        Some("in_doubt") => {
            let help = match describe_result_fields(&item) {
                Some(fields) => format!("The workflow reads {fields}."),
                None => "JSON, or plain text.".into(),
            };
            vec![json!({ "name": "whole.any.", "label": "Its result, if it did happen", "help": help })]
        }
        _ if item["form"].is_null() => Vec::new(),
        _ => form::controls(&item["form"], &Json::Null),
    };
    joined(item, json!({ "controls": controls, "about_tool": tool.map(|tool| &tool.description) }))
}

/// The schema of the arguments of an item's tool, or null.
fn get_parameters<'a>(visit: &'a Visit, item: &Json) -> &'a Json {
    let tool = item["tool"].as_str().and_then(|name| visit.service().tool(&visit.caller, name));
    tool.and_then(|tool| tool.parameters.as_ref()).map_or(&Json::Null, |schema| schema.json())
}

/// The shape that the node expects of the result of a call in doubt, if it reads the result.
fn describe_result_fields(item: &Json) -> Option<String> {
    let names = listed(item["details"]["result_fields"].as_array()?.iter().filter_map(Json::as_str));
    Some(if names.is_empty() {
        "the result: JSON, plain text, or `null` for none".into()
    } else {
        format!("a JSON object with {names}")
    })
}

/// The body of a `resume` request for the form of an `item`'s card.
fn build_request(visit: &Visit, fields: &Fields, item: &Json) -> Result<Json, Error> {
    let id = fields.text("interrupt_id");
    let decision = fields.text("decision");
    let mut request = json!({ "interrupt_id": id, "decision": decision, "comment": fields.given("comment") });
    match (item["kind"].as_str(), decision) {
        _ if !item["decision"].is_null() => {}
        // A browser can restore another card's values into a closed editor, so only an opened one names its card.
        (Some("tool"), "approve") if fields.text("edited_interrupt_id") == id => {
            let args = form::apply_edits(fields, get_parameters(visit, item), Some(&item["args"]))?;
            request["args"] = args.filter(|args| *args != item["args"]).into();
        }
        (Some("tool"), _) => {}
        (Some("budget"), "approve") => request["max_cost_usd"] = fields.given("max_cost_usd").map(str::trim).into(),
        (_, "approve" | "done") => {
            let value = form::value(fields)?;
            if let Some(shape) = describe_result_fields(item).filter(|_| decision == "done" && value.is_none()) {
                let message = format!("the result is blank, but the workflow reads {shape}");
                return Err(Error::invalid("invalid_decision", "value", message));
            }
            if let Some(value) = value {
                request["value"] = value;
            }
        }
        _ => {}
    }
    Ok(request)
}

/// The same for each submission of one form by one operator, so that a second click after a lost response is a repeat.
fn derive_idempotency_key(visit: &Visit, fields: &Fields) -> String {
    let mut submission = fields.clone();
    submission.0.retain(|(name, _)| name != "form_token");
    format!("console:{}", short_digest(format!("{} {}", submission.encoded(), visit.caller.name), 16))
}

/// Answers with the card as it then stands, whoever has decided it.
pub async fn decide(Post(visit, fields): Post) -> Answer {
    let thread_id = fields.text("thread_id");
    let id = fields.text("interrupt_id");
    let request = form::request(build_request(&visit, &fields, &look_up(&visit, thread_id, id).await?)?)?;
    let key = derive_idempotency_key(&visit, &fields);
    let is_late = match visit.thread(thread_id)?.change(Change::Resume(request), Some(&key), Duration::ZERO).await {
        // The request for a decided card lacks the edits, but its key shows that this very form decided it.
        Ok(_) | Err(Error::Runtime(Refused(KeyReused))) => false,
        Err(Error::Runtime(Refused(AlreadyDecided { .. } | Expired(_) | NotOpen))) => true,
        Err(error) => return Err(error.into()),
    };
    let mut item = joined(look_up(&visit, thread_id, id).await?, json!({ "is_late": is_late }));
    if item["decision"].is_null() {
        // Its deadline has passed, and no worker has recorded that yet.
        item["decision"] = "expire".into();
    }
    let mut page = visit.page("decided.html", json!({ "card": card(&visit, item) })).await?;
    *page.status_mut() = if is_late { axum::http::StatusCode::CONFLICT } else { axum::http::StatusCode::OK };
    Ok(page)
}

#[derive(Deserialize)]
struct ConversationQuery {
    id: String,
    interrupt: Uuid,
    seq: u64,
}

/// The last things that were said and done before an interrupt.
pub async fn conversation(visit: Visit) -> Answer {
    const EVENTS: u64 = 300;
    const TURNS: usize = 8;
    let ConversationQuery { id, interrupt, seq } = visit.query.read()?;
    let events =
        visit.thread(&id)?.events(None, seq.saturating_sub(EVENTS), seq.clamp(1, EVENTS) as usize).await?.items;
    let is_turn = |event: &&Json| match event["type"].as_str() {
        Some("run.queued" | "tool.completed" | "interrupt.resolved") => true,
        Some("model.completed") => event["success"] == true,
        _ => false,
    };
    let mut turns: Vec<_> = events.iter().filter(is_turn).collect();
    // The request that began the run is why all the rest happened, so it is kept too.
    let opening = turns.iter().rposition(|turn| turn["type"] == "run.queued");
    let first = turns.len().saturating_sub(TURNS);
    let opening = opening.filter(|at| *at < first).map(|at| turns[at]);
    turns.splice(..first, opening);
    visit
        .page(
            "conversation.html",
            json!({ "turns": turns, "interrupt": interrupt, "is_cut": first > 0 || seq > EVENTS }),
        )
        .await
}
