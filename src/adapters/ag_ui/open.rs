//! What a request asks of its thread: a new run, decisions, or to rejoin the latest run.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;

use super::input::RunInput;
use super::interrupt::Entry;
use super::layout::Layout;
use super::message::{Message, digest};
use super::watch::{Thread, Watch};
use crate::api::Problem;
use crate::engine::Status;
use crate::journal::Secret;
use crate::service::view::StatusDocument;
use crate::service::{ClientTranscript, Error, MESSAGE_EDITED, Move, ResumeRequest, RunRequest, Turn};
use crate::value::json::{items, text};
use crate::value::{Json, listed};

pub enum Opened {
    /// With the status document from before the request, if that was read.
    Following(Box<Watch>, Json),
    /// The client has let go of the interrupts of a run that has failed since.
    Dismissed,
}

pub async fn open(thread: &Thread, layout: &Layout, input: &RunInput) -> Result<Opened, Problem> {
    if !input.entries().is_empty() {
        return Box::pin(resume(thread, layout, input)).await;
    }
    if layout.takes_messages()
        && input.unanswered().is_empty()
        && let Some(status) = latest(thread, layout).await?
    {
        if has_edited_stored_message(layout, input, &status) {
            return Err(Error::from(MESSAGE_EDITED).into());
        }
        return Box::pin(rejoin(thread, status)).await;
    }
    start(thread, layout, input).await
}

/// A message starts one run however often it is sent, and where there is none, so does a key or a `runId`.
async fn start(thread: &Thread, layout: &Layout, input: &RunInput) -> Result<Opened, Problem> {
    let message = input.unanswered().pop().filter(|_| layout.takes_messages());
    let key = match (message, &input.idempotency_key) {
        (Some(message), _) => key(&message.stored_id()),
        (None, Some(given)) => given.clone(),
        (None, None) => key(&format!("run:{}", input.run_id)),
    };
    let current = if layout.gives_kept_field(input) { latest(thread, layout).await? } else { None };
    let request = RunRequest {
        workflow: layout.workflow.name.to_string(),
        input: Some(layout.input(input, &json!(current.map(|status| status.state)))?),
        user_id: None,
        metadata: None,
        max_cost_usd: None,
        if_busy: None,
    };
    let transcript = message.map(|message| ClientTranscript {
        conversation: layout.get_conversation_field().cloned(),
        trigger_id: message.id.clone(),
        client_ids: input.messages.iter().map(|message| message.id.clone()).collect(),
        input_ids: input.unanswered().into_iter().map(Message::stored_id).collect(),
    });
    match Watch::start_run(thread, request, transcript, &key).await.map_err(Problem::from) {
        Ok(watch) => Ok(Opened::Following(watch.into(), Json::Null)),
        Err(problem) => Err(match problem.code {
            // The key covers the message, so this is a repeat. Its stored digest may be of the whole request.
            "idempotency_key_reused" if message.is_some() => {
                return Box::pin(rejoin(thread, existing(thread, layout).await?)).await;
            }
            "idempotency_key_reused" => {
                conflict(problem.code, "this `runId` or Idempotency-Key was used for a different request")
            }
            "thread_busy" => busy(),
            _ => problem,
        }),
    }
}

/// Whether the transcript ends in a message from a snapshot, whose content the client has changed. A mask can change
/// the content too, as more values become known to be sensitive.
fn has_edited_stored_message(layout: &Layout, input: &RunInput, status: &StatusDocument) -> bool {
    let Some(sent) = input.messages.last().filter(|message| message.is_foreign()) else { return false };
    let stored = layout.conversation(&json!(status.state)).unwrap_or_default();
    let original = stored.iter().find(|stored| stored.id == sent.id);
    original.is_some_and(|original| {
        original.content != sent.content && !original.content.to_string().contains(Secret::MASK)
    })
}

async fn rejoin(thread: &Thread, status: StatusDocument) -> Result<Opened, Problem> {
    let watch = Watch::of_run(thread, status.run_id, status.first_seq - 1).await?;
    Ok(Opened::Following(watch.into(), json!(status)))
}

async fn resume(thread: &Thread, layout: &Layout, input: &RunInput) -> Result<Opened, Problem> {
    const MOST_ENTRIES: usize = 1000;
    let (status, entries) = (existing(thread, layout).await?, input.entries());
    if entries.len() > MOST_ENTRIES {
        return Err(conflict("invalid_decision", format!("`resume` takes at most {MOST_ENTRIES} entries")));
    }
    let (before, lets_go) = (json!(status), entries.iter().all(Entry::is_cancelled));
    match (has_new_message(layout, input, &before), lets_go && status.status.has_ended()) {
        (true, true) => return start(thread, layout, input).await,
        (true, false) if !status.status.has_ended() => return Err(busy()),
        // A client forgets its interrupts only when a run finishes, and a failure is no finish.
        (false, true) if status.status == Status::Failed => return Ok(Opened::Dismissed),
        _ => {}
    }

    let open: Vec<_> = items(&before["interrupts"]).iter().map(|interrupt| text(&interrupt["id"])).collect();
    let is_behind = entries.iter().any(|entry| !open.contains(&&*entry.interrupt_id));
    let missed: Vec<_> = open.iter().filter(|id| !entries.iter().any(|entry| entry.interrupt_id == **id)).collect();
    // A client with stale entries is behind, and cannot know of the interrupts that were raised since.
    if !is_behind && !missed.is_empty() {
        let detail = format!("`resume` must answer every open interrupt, and leaves out {}", listed(missed));
        return Err(conflict("resume_incomplete", detail));
    }
    // The client must name every interrupt to go on, so it cancels even one that is over or is not its to decide.
    let (if_possible, decisions) = (requests(entries, true)?, requests(entries, false)?);
    // The same answers from the same caller are harmless, and any others are left to be refused as second ones.
    let idempotency_key = Some(key(&json!([thread.caller.name, decisions, if_possible]).to_string()));
    let action = Move::Resume { decisions, if_possible };
    let turn = Turn { workflow: layout.workflow.name.to_string(), seen: None, action, idempotency_key };
    let watch = Watch::of_run(thread, status.run_id, if is_behind { status.first_seq - 1 } else { status.seq }).await?;
    match thread.handle()?.take_turn(turn, Duration::ZERO).await.map_err(Problem::from) {
        Err(Problem { status: StatusCode::CONFLICT, .. }) if lets_go => {}
        taken => drop(taken?),
    }
    Ok(Opened::Following(watch.into(), before))
}

/// Of the entries that are cancelled, or of those that are not.
fn requests(entries: &[Entry], are_cancelled: bool) -> Result<Vec<ResumeRequest>, Problem> {
    let entries = entries.iter().filter(|entry| entry.is_cancelled() == are_cancelled);
    Ok(entries.map(Entry::to_request).collect::<Result<_, _>>()?)
}

/// Whether the client's transcript goes on past the last message that the thread has from its user.
fn has_new_message(layout: &Layout, input: &RunInput, status: &Json) -> bool {
    let stored = layout.conversation(&status["state"]).unwrap_or_default();
    let last_stored = stored.iter().rfind(|message| message.role == "user");
    let place = |sought: Option<&Message>| {
        input.messages.iter().position(|message| Some(&message.id) == sought.map(|sought| &sought.id))
    };
    place(last_stored).zip(place(input.unanswered().pop())).is_some_and(|(stored, said)| stored < said)
}

async fn existing(thread: &Thread, layout: &Layout) -> Result<StatusDocument, Problem> {
    let status = thread.status().await?;
    if status.workflow != layout.workflow.name {
        return Err(conflict("thread_mismatch", format!("this thread is of the workflow `{}`", status.workflow)));
    }
    Ok(status)
}

async fn latest(thread: &Thread, layout: &Layout) -> Result<Option<StatusDocument>, Problem> {
    match existing(thread, layout).await {
        Err(problem) if problem.code == "thread_not_found" => Ok(None),
        status => status.map(Some),
    }
}

fn key(meaning: &str) -> String {
    format!("ag-ui:{}", digest(meaning))
}

fn busy() -> Problem {
    let detail = "the thread has an unfinished run, and takes no new input: wait for it, answer its interrupts with `resume`, or cancel it";
    conflict("thread_busy", detail)
}

fn conflict(code: &'static str, detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::CONFLICT, code, detail)
}
