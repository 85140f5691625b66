//! The commands for a running server. They use nothing but the routes that any other client has.

mod client;
mod decide;
mod follow;
mod lists;
mod record;
mod run;
mod table;

use std::process::ExitCode;

use clap::Subcommand;

use super::output::{one_line, plain, print_json, say};
use super::progress::{cost, question};
use crate::value::Json;
use crate::value::json::items;

#[derive(Subcommand)]
pub enum Command {
    /// List a server's threads, the newest first
    Threads(lists::Threads),
    /// Show how a thread's run stands, and what it waits for
    Status(run::Options),
    /// Show a thread's events, from its start until its last run has ended
    Follow(follow::Options),
    /// List the interrupts that wait for a decision, the oldest first
    Inbox(lists::Inbox),
    /// Approve an interrupt
    Approve(decide::Approve),
    /// Reject an interrupt
    Reject(decide::Target),
    /// Cancel a thread's run
    Cancel(run::Options),
    /// Show what has been spent, in all or by one thread
    Costs(lists::Costs),
    /// Write a thread of a server into the project, as a test
    Record(record::Options),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Threads(options) => lists::threads(options).await?,
        Command::Status(options) => run::status(options).await?,
        Command::Follow(options) => return follow::run(options).await,
        Command::Inbox(options) => lists::inbox(options).await?,
        Command::Approve(options) => decide::approve(options).await?,
        Command::Reject(target) => decide::reject(target).await?,
        Command::Cancel(options) => run::cancel(options).await?,
        Command::Costs(options) => lists::costs(options).await?,
        Command::Record(options) => record::run(options).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A string as it is, and anything else as JSON.
fn text(value: &Json) -> String {
    one_line(&value.as_str().map_or_else(|| value.to_string(), Into::into))
}

/// Enough of an interrupt's id to tell it from its thread's others.
fn short_id(interrupt: &Json) -> String {
    text(&interrupt["id"]).chars().take(8).collect()
}

/// The whole document, or else a few lines of it and the open interrupts.
fn print_status(status: &Json, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return Ok(print_json(status)?);
    }
    show_status(status);
    for open in items(&status["interrupts"]) {
        say!("{}\n    id: {}", question(open), short_id(open));
    }
    Ok(())
}

fn show_status(status: &Json) {
    let cause = status["error"]["message"].as_str().map_or_default(|message| format!(": {}", plain(message)));
    say!("{}{cause}", text(&status["status"]));
    if status["cost"].is_object() {
        say!("cost: {}", plain(&cost(&status["cost"])));
    }
}
