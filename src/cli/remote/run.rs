//! `heddle status` and `heddle cancel`.

use clap::Args;
use serde_json::json;

use super::client::{Address, of_thread};
use super::print_status;

#[derive(Args)]
pub struct Options {
    thread: String,
    /// This run, in place of the thread's current one or its last
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Print the run's status document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

pub async fn status(Options { thread, run_id, json, address }: Options) -> anyhow::Result<()> {
    let query = [("run_id", run_id.as_deref())];
    print_status(&address.client()?.get(&of_thread(&thread, "status")?, &query).await?, json)
}

pub async fn cancel(Options { thread, run_id, json, address }: Options) -> anyhow::Result<()> {
    let query = [("run_id", run_id.as_deref())];
    print_status(&address.client()?.post(&of_thread(&thread, "cancel")?, &query, &json!({})).await?, json)
}
