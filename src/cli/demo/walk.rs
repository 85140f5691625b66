//! The demo's client. It uses nothing but the routes that any other client has.

use std::io::IsTerminal;

use console::style;
use futures_util::StreamExt;
use serde_json::json;

use crate::cli::output::{plain, say};
use crate::cli::progress::{Progress, cost, question};
use crate::cli::prompt;
use crate::value::Json;

const QUESTION: &str = "Nobody in the office can connect to the VPN since 9:00. It says the gateway is not responding.";

pub async fn ticket(url: &str, desk: &str) -> anyhow::Result<()> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let thread = format!("{url}/v1/threads/ticket-1001");
    let post = async |route: &str, body: &Json| client.post(format!("{thread}/{route}")).json(body).send().await;
    let start = json!({ "workflow": "ticket", "input": { "question": QUESTION } });
    say!("{} {QUESTION}\n", style("ticket-1001").bold());
    post("run", &start).await?.error_for_status()?;

    let status = async || client.get(format!("{thread}/status")).send().await?.error_for_status()?.json::<Json>().await;
    let events = client.get(format!("{thread}/events")).send().await?.error_for_status()?;
    let mut events = std::pin::pin!(sse_stream::SseByteStream::new(events.bytes_stream()));
    let (mut progress, mut has_advised) = (Progress::new(console::Term::stdout()), false);
    while let Some(event) = events.next().await {
        let Some(data) = event?.data else { continue };
        let event: Json = serde_json::from_str(&data)?;
        progress.show(&event);
        if event["type"] != "run.interrupted" {
            continue;
        }
        let interrupt = &event["interrupt"];
        say!("{}", question(interrupt));
        let decide = |decision| json!({ "interrupt_id": interrupt["id"], "decision": decision });
        let is_yes_or_no = interrupt["form"].is_null() && interrupt["decisions"][0] == "approve";
        let typed = if std::io::stdin().is_terminal() { prompt::decision(interrupt).await } else { None };
        // If someone has decided over HTTP meanwhile, this is refused, and the events show theirs.
        if let Some(body) = typed
            && post("resume", &body).await?.status() != 422
        {
            continue;
        } else {
            let (verb, decision) = if is_yes_or_no { ("approve", "approve") } else { ("give up on", "reject") };
            say!(
                "\nThe run is paused, having cost {}. To {verb} this, open {url}/ or run:\n",
                cost(&status().await?["cost"])
            );
            say!("  curl '{thread}/resume?wait=30' -H 'Content-Type: application/json' -d '{}'", decide(decision));
            advise(url, desk, &start);
            has_advised = true;
            say!("\nWaiting for the decision. Press Ctrl-C to stop.");
        }
    }
    progress.end_line();

    let status = status().await?;
    let text = |value: &Json| plain(value.as_str().unwrap_or("none"));
    say!("\n{} {}", style("Status:").bold(), text(&status["status"]));
    say!("{}  {}", style("Reply:").bold(), text(&status["state"]["context"]["reply"]));
    say!("{}   {}", style("Cost:").bold(), cost(&status["cost"]));
    if !has_advised {
        advise(url, desk, &start);
    }
    Ok(())
}

fn advise(url: &str, desk: &str, start: &Json) {
    let threads = format!("{url}/v1/threads");
    say!(
        "\nTry it yourself:\n
  curl {threads}/ticket-1001/status
  curl {threads}/ticket-1001/costs
  curl -N {threads}/ticket-1001/events
  curl {desk}/actions    # what the service desk has carried out
  curl -N {threads}/ticket-1002/run -H 'Accept: text/event-stream' -H 'Content-Type: application/json' \\
    -d '{start}'"
    );
}
