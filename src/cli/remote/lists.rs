//! `heddle threads`, `inbox` and `costs`.

use std::num::NonZeroUsize;

use clap::Args;

use super::client::{Address, Query, of_thread};
use super::table::{cell, render, time};
use super::{short_id, text};
use crate::cli::output::{note, print, print_json, shell_word};
use crate::value::json::items;
use crate::value::{Json, excerpt};

#[derive(Args)]
pub struct Threads {
    /// Such as interrupted, completed or failed
    #[arg(long)]
    status: Option<String>,
    /// Only those whose id starts so, in the order of their ids
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
pub struct Inbox {
    /// Only this thread's
    thread: Option<String>,
    /// Such as tool, approval or in_doubt
    #[arg(long)]
    kind: Option<String>,
    /// Only those that name this role
    #[arg(long)]
    role: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
pub struct Costs {
    /// List this thread's calls, instead of adding up all
    #[arg(conflicts_with_all = ["by", "from", "to", "workflow", "user_id"])]
    thread: Option<String>,
    /// Any of workflow, node, model, user, tenant and day, with commas between
    #[arg(long, value_name = "GROUPS", default_value = "workflow")]
    by: String,
    /// The first day, such as 2027-01-04, in UTC
    #[arg(long, value_name = "DAY")]
    from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    to: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
struct Listing {
    /// Only this workflow's
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only this user's
    #[arg(long, value_name = "ID")]
    user_id: Option<String>,
    /// The most rows
    #[arg(long, value_name = "N", default_value = "100")]
    limit: NonZeroUsize,
    /// Every row
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on where an earlier list stopped
    #[arg(long, value_name = "NEXT", allow_hyphen_values = true)]
    after: Option<String>,
    /// Print the API's {items, next} instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    address: Address,
}

impl Listing {
    async fn show(&self, path: &str, query: &Query<'_>, table: impl FnOnce(&Json) -> String) -> anyhow::Result<()> {
        let query = [query, &[("workflow", self.workflow.as_deref()), ("user_id", self.user_id.as_deref())]].concat();
        let most = if self.all { usize::MAX } else { self.limit.get() };
        let page = self.address.client()?.list(path, &query, self.after.as_deref(), most).await?;
        if self.json {
            return Ok(print_json(&page)?);
        }
        print(&table(&page))?;
        if let Some(next) = page["next"].as_str() {
            note!("There are more: add --all, or --after {}", shell_word(next));
        }
        Ok(())
    }
}

pub async fn threads(Threads { status, prefix, listing }: Threads) -> anyhow::Result<()> {
    let row = |thread: &Json| {
        let cells = ["thread_id", "workflow", "status", "user_id"].map(|key| cell(&thread[key]));
        cells.into_iter().chain([time(&thread["updated_at"])]).collect()
    };
    let table = |page: &Json| {
        render(&["thread", "workflow", "status", "user", "updated"], items(&page["items"]).iter().map(row))
    };
    listing.show("threads", &[("status", status.as_deref()), ("prefix", prefix.as_deref())], table).await
}

pub async fn inbox(Inbox { thread, kind, role, listing }: Inbox) -> anyhow::Result<()> {
    // To the list, a thread that is not there is one with nothing to decide.
    if let Some(thread) = &thread {
        listing.address.client()?.get(&of_thread(thread, "status")?, &[("fields", Some(""))]).await?;
    }
    let row = |open: &Json| {
        let asks = match (&open["title"], &open["tool"]) {
            (Json::Null, Json::String(_)) => format!("{} {}", text(&open["tool"]), text(&open["args"])),
            (title, _) => cell(title),
        };
        let [thread, kind, node] = ["thread_id", "kind", "path"].map(|key| cell(&open[key]));
        vec![thread, short_id(open), kind, node, time(&open["at"]), excerpt(&asks, 100)]
    };
    let table =
        |page: &Json| render(&["thread", "id", "kind", "node", "since", "asks"], items(&page["items"]).iter().map(row));
    let query = [("thread_id", thread.as_deref()), ("kind", kind.as_deref()), ("role", role.as_deref())];
    listing.show("interrupts", &query, table).await
}

pub async fn costs(Costs { thread, by, from, to, listing }: Costs) -> anyhow::Result<()> {
    match thread {
        Some(thread) => {
            let table = |page: &Json| ledger(page, &["path", "model"], &["input_tokens", "output_tokens", "usd"]);
            listing.show(&of_thread(&thread, "costs")?, &[], table).await
        }
        None => {
            let table = |page: &Json| {
                // The server names the groups: they are the keys that the total lacks.
                let keys = page["items"][0].as_object().into_iter().flat_map(|row| row.keys());
                let groups: Vec<_> = keys.filter(|key| page["total"].get(key).is_none()).map(String::as_str).collect();
                ledger(page, &groups, &["calls", "input_tokens", "output_tokens", "usd"])
            };
            listing
                .show("costs", &[("group_by", Some(&by)), ("from", from.as_deref()), ("to", to.as_deref())], table)
                .await
        }
    }
}

/// The rows, and the total over all pages.
fn ledger(page: &Json, labels: &[&str], figures: &[&str]) -> String {
    let columns = [if labels.is_empty() { &[""] } else { labels }, figures].concat();
    let cells = |row: &Json| columns.iter().map(|key| cell(&row[key])).collect::<Vec<_>>();
    let mut total = cells(&page["total"]);
    total[..labels.len()].fill(String::new());
    total[0] = "total".into();
    let table = render(&columns, items(&page["items"]).iter().map(cells).chain([total]));
    match page["total"]["unpriced_calls"].as_u64() {
        Some(0) | None => table,
        Some(unpriced) => format!("{table}Calls of unknown cost, which USD leaves out: {unpriced}\n"),
    }
}
