//! Drives the real server over HTTP, and checks every answer. `scripts/bench` runs it on Postgres;
//! `docs/performance.md` describes the workloads.

mod adapters;
mod corpus;
mod lists;
mod mock;
mod retrieval;
mod server;
mod wide;
mod workloads;

use server::Server;

const WORKLOADS: [&str; 9] =
    ["start", "calls10", "chain10", "approval", "long-thread", "stream", "agent", "adapters", "check"];
/// Runs only when it is named, as it takes twenty minutes.
const SOAK: &str = "soak";
/// Each fills a large database, has a project of its own, and runs only when it is named.
const LARGE: [&str; 2] = ["lists", "retrieval"];

// One thread, to leave as much of the machine as possible to what is measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = asked.iter().find(|name| {
        !WORKLOADS.contains(&name.as_str())
            && !LARGE.contains(&name.as_str())
            && *name != SOAK
            && wide::cases(name).is_empty()
    }) {
        anyhow::bail!(
            "there is no workload `{unknown}`; there are {WORKLOADS:?}, {LARGE:?}, {SOAK} and {:?}",
            wide::names()
        );
    }
    let mock = mock::Mock::start().await?;
    for workload in
        if asked.is_empty() { WORKLOADS.into() } else { asked.iter().map(String::as_str).collect::<Vec<_>>() }
    {
        let cases = wide::cases(workload);
        if !cases.is_empty() {
            wide::run(&cases, &mock).await?;
            continue;
        }
        let server = Server::start(if LARGE.contains(&workload) { workload } else { "project" }, &mock.url).await?;
        match workload {
            "start" => workloads::start(server, &mock.url).await?,
            "long-thread" => workloads::long_thread(&server).await?,
            SOAK => workloads::soak(&server, &mock).await?,
            "adapters" => adapters::run(&server, &mock).await?,
            "lists" => lists::run(&server).await?,
            "retrieval" => retrieval::run(&server).await?,
            "check" => workloads::check()?,
            "stream" => workloads::stream(&server, &mock).await?,
            _ => workloads::closed_loop(&server, &mock, workload).await?,
        }
    }
    Ok(())
}
