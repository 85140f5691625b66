//! `heddle record`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use indexmap::IndexMap;

use super::client::{Address, Client, of_thread};
use super::text;
use crate::cli::config::{Config, Secrets};
use crate::cli::output::{create, say};
use crate::testing::{Recording, Transcript, record};
use crate::value::Json;
use crate::value::json::items;

#[derive(Args)]
pub struct Options {
    thread: String,
    /// The test's name [default: the thread's id]
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The file to create [default: one in the project's tests/, named after the test]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    address: Address,
}

pub async fn run(Options { thread, name, output, config, address }: Options) -> anyhow::Result<()> {
    let (project, name) = (config.load(Secrets::NotNeeded)?, name.as_ref().unwrap_or(&thread));
    let path = output.unwrap_or_else(|| config.folder().join("tests").join(file_name(name)));
    let shown = path.display().to_string();
    ensure!(path.symlink_metadata().is_err(), "{shown} exists; give another --name or --output");
    let transcript = transcript(&address.client()?, &thread).await?;
    let Recording { text, problems } = record(&transcript, name, &shown, &project).map_err(anyhow::Error::msg)?;
    create(&path, &text)?;
    ensure!(problems.is_empty(), "wrote {shown}, but the test does not pass:\n{}", problems.join("\n"));
    say!("wrote {shown}, which passes");
    Ok(())
}

fn file_name(test: &str) -> String {
    let words: Vec<_> = test.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    // At four bytes each, this many characters fit every file system.
    let stem: String = words.join("-").to_lowercase().chars().take(60).collect();
    format!("{}.yaml", if stem.is_empty() { "thread" } else { &stem })
}

async fn transcript(client: &Client, thread: &str) -> anyhow::Result<Transcript> {
    let mut statuses = IndexMap::new();
    for run in items(&client.list(&of_thread(thread, "runs")?, &[], None, usize::MAX).await?["items"]) {
        let run = text(&run["run_id"]);
        statuses.insert(run.clone(), client.get(&of_thread(thread, "status")?, &[("run_id", Some(&run))]).await?);
    }
    let page = client.list(&of_thread(thread, "events")?, &[], None, usize::MAX).await?;
    // What happened while the statuses were being read is left out.
    let is_covered = |event: &&Json| {
        statuses.get(&text(&event["run_id"])).is_some_and(|status| event["seq"].as_u64() <= status["seq"].as_u64())
    };
    let mut events: Vec<_> = items(&page["items"]).iter().filter(is_covered).cloned().collect();
    let mut checkpoint = Json::Null;
    if events.first().is_some_and(|queued| !queued["forked_from"].is_null()) {
        let index = usize::from(remove_fork_confirmations(&mut events)?);
        checkpoint = client.list(&of_thread(thread, "checkpoints")?, &[], None, 2).await?["items"][index].clone();
    }
    Ok(Transcript { events, statuses, checkpoint })
}

/// A test starts at a fork's nodes, so it leaves out a first step that only confirms the fork. Returns whether there was one.
fn remove_fork_confirmations(events: &mut Vec<Json>) -> anyhow::Result<bool> {
    let first_interrupt = events.iter().find(|event| event["type"] == "run.interrupted");
    if first_interrupt.is_none_or(|event| event["interrupt"]["details"]["forked_from"].is_null()) {
        return Ok(false);
    }
    let step_end = events.iter().find(|event| event["type"] == "step.completed").map(|event| event["seq"].as_u64());
    let step_end = step_end.context("the fork has not been approved, so none of its nodes has run")?;
    events.retain(|event| {
        event["seq"].as_u64() > step_end || event["type"] == "run.queued" || event["type"] == "run.started"
    });
    Ok(true)
}
