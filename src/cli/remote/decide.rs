//! `heddle approve` and `heddle reject`.

use std::io::IsTerminal;

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde_json::json;
use uuid::Uuid;

use super::client::{Address, Client, WAIT_SECONDS, of_thread};
use super::{print_status, short_id, text};
use crate::cli::output::{note, one_line};
use crate::cli::progress::question;
use crate::cli::prompt;
use crate::value::json::items;
use crate::value::{Json, Usd, json};

#[derive(Args)]
pub struct Target {
    thread: String,
    /// The interrupt's id, or its first 8 characters. Without it, the thread's one open interrupt
    id: Option<String>,
    /// For the record of decisions. The workflow sees it too
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    /// Decide without showing the interrupt and asking first. To repeat a decision within a run, give the id
    #[arg(long, short)]
    yes: bool,
    /// Print the run's status document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

#[derive(Args)]
pub struct Approve {
    /// Arguments to send in place of the proposed ones
    #[arg(long, value_name = "JSON", value_parser = parse)]
    args: Option<Json>,
    /// The answer to a form, or the result of a call that was done
    #[arg(long, value_name = "JSON", value_parser = parse, allow_negative_numbers = true)]
    value: Option<Json>,
    /// The new limit of a budget
    #[arg(long, value_name = "USD")]
    max_cost_usd: Option<Usd>,
    /// For a call in doubt: send it again, or say that it took place
    #[arg(long = "as", value_name = "DECISION", value_parser = ["repeat", "done"])]
    decision: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn parse(text: &str) -> Result<Json, String> {
    json::parse(text.as_bytes()).map_err(|error| format!("this is not JSON: {error}"))
}

pub async fn approve(Approve { args, value, max_cost_usd, decision, target }: Approve) -> anyhow::Result<()> {
    let mut body =
        json!({ "decision": decision.as_deref().unwrap_or("approve"), "args": args, "max_cost_usd": max_cost_usd });
    // Null is a value too, so it is sent only if it was given.
    value.into_iter().for_each(|value| body["value"] = value);
    decide(target, body).await
}

pub async fn reject(target: Target) -> anyhow::Result<()> {
    decide(target, json!({ "decision": "reject" })).await
}

async fn decide(target: Target, mut body: Json) -> anyhow::Result<()> {
    let client = target.address.client()?;
    body["interrupt_id"] = interrupt_id(&client, &target, &body).await?;
    body["comment"] = target.comment.into();
    let wait = WAIT_SECONDS.to_string();
    let status = client.post(&of_thread(&target.thread, "resume")?, &[("wait", Some(&wait))], &body).await?;
    print_status(&status, target.json)
}

/// A person is shown the interrupt first, as a list shows only part of it. A script names it, or says `--yes`.
async fn interrupt_id(client: &Client, target: &Target, body: &Json) -> anyhow::Result<Json> {
    let (start, decision) = (target.id.as_deref().unwrap_or_default(), text(&body["decision"]));
    ensure!(target.id.is_none() || start.len() >= 8, "give at least the first 8 characters of the interrupt's id");
    let asks = !target.yes && (start.is_empty() || std::io::stdin().is_terminal());
    // If it is no longer open, the server says who decided.
    if Uuid::try_parse(start).is_ok() && !asks {
        return Ok(start.into());
    }
    let status = client.get(&of_thread(&target.thread, "status")?, &[]).await?;
    let open = items(&status["interrupts"]);
    ensure!(!open.is_empty(), "the thread has no open interrupt; its run is {}", text(&status["status"]));
    let choices =
        || open.iter().map(|open| format!("\n  {}  {}", short_id(open), text(&open["path"]))).collect::<String>();
    let interrupt = match open.iter().filter(|open| text(&open["id"]).starts_with(start)).collect::<Vec<_>>()[..] {
        [one] => one,
        [] => bail!("no open interrupt's id starts with `{start}`; the thread has:{}", choices()),
        _ => bail!("the thread has several open interrupts; name one by its id:{}", choices()),
    };
    if interrupt["kind"] == "in_doubt" && decision == "approve" {
        bail!("this call may or may not have happened; add `--as repeat` to send it again, or `--as done` if it did");
    }
    if asks {
        note!("{}", question(interrupt));
        if !body["args"].is_null() {
            note!("    to be sent with these arguments instead: {}", one_line(&body["args"].to_string()));
        }
        let answer = prompt::line(&format!("Send `{decision}`? [y/n]")).await;
        let answer =
            answer.with_context(|| format!("nothing was decided; give the id {}, or --yes", short_id(interrupt)))?;
        ensure!(matches!(answer.to_lowercase().as_str(), "y" | "yes"), "nothing was decided");
    } else if start.is_empty() && has_same_decision(client, &target.thread, &status, &decision).await? {
        bail!(
            "the run already has the decision `{decision}`, so this may be a repeat of that command; to decide the \
            open interrupt, give its id {}:\n{}",
            short_id(interrupt),
            question(interrupt)
        );
    }
    Ok(interrupt["id"].clone())
}

/// Whether the thread has had `decision` since the run of `status` was queued. The events are read after the status,
/// so they hold every decision that came before its interrupts.
async fn has_same_decision(client: &Client, thread: &str, status: &Json, decision: &str) -> anyhow::Result<bool> {
    let path = of_thread(thread, "events")?;
    let first_event = client.list(&path, &[("run_id", status["run_id"].as_str())], None, 1).await?;
    let queued_seq = first_event["items"][0]["seq"].to_string();
    let events = client.list(&path, &[], Some(&queued_seq), usize::MAX).await?;
    let is_same = |event: &Json| event["type"] == "interrupt.resolved" && event["decision"] == decision;
    Ok(items(&events["items"]).iter().any(is_same))
}
