//! `heddle follow`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use console::Term;
use futures_util::StreamExt;

use super::client::{Address, of_thread};
use super::{short_id, show_status};
use crate::cli::output::{note, offer, plain, say, shell_word};
use crate::cli::progress::{Progress, question};
use crate::value::Json;
use crate::value::invisible::escape_invisible_in_json;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Options {
    thread: String,
    /// Start after the event with this number
    #[arg(long, value_name = "SEQ", default_value = "0")]
    after: u64,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

/// Exits as `heddle run` does: with 0 if the last run completed.
pub async fn run(Options { thread, mut after, json, address }: Options) -> anyhow::Result<ExitCode> {
    let (client, path) = (address.client()?, of_thread(&thread, "events")?);
    let mut progress = Progress::new(Term::stdout());
    // A server that is not there at first is more likely a wrong URL than a restart.
    let mut stream = client.stream(&path, after).await?;
    while let Some(response) = stream {
        let mut frames = std::pin::pin!(sse_stream::SseByteStream::new(response.bytes_stream()));
        while let Some(Ok(frame)) = frames.next().await {
            let Some(event) = frame.data.and_then(|data| serde_json::from_str::<Json>(&data).ok()) else { continue };
            after = event["seq"].as_u64().unwrap_or(after);
            let is_read = if json {
                offer(&(escape_invisible_in_json(&event.to_string()) + "\n"))?
            } else {
                show(&mut progress, &thread, &event)
            };
            if !is_read {
                return Ok(ExitCode::SUCCESS);
            }
        }
        progress.end_line();
        // However a stream ends, only the server can say that nothing more will come.
        let mut pause = SHORTEST_PAUSE;
        stream = loop {
            tokio::time::sleep(pause).await;
            match client.stream(&path, after).await {
                Err(failure) if failure.may_pass && pause == SHORTEST_PAUSE => {
                    note!("The connection is lost. Trying again…")
                }
                Err(failure) if failure.may_pass => {}
                answer => break answer?,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        };
    }
    let status = client.get(&of_thread(&thread, "status")?, &[]).await?;
    if !json {
        say!("");
        show_status(&status);
    }
    Ok(if status["status"] == "completed" { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether the reader is still there.
fn show(progress: &mut Progress, thread: &str, event: &Json) -> bool {
    progress.show(event);
    if event["type"] == "run.interrupted" {
        let interrupt = &event["interrupt"];
        progress.line(question(interrupt));
        progress.line(plain(&format!(
            "    to decide: heddle approve|reject {}{} {}",
            // A thread's id must not be read as an option, such as one that sends the key elsewhere.
            if thread.starts_with('-') { "-- " } else { "" },
            shell_word(thread),
            short_id(interrupt)
        )));
    }
    progress.is_read()
}
