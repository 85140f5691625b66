//! The commands that work on a whole database.

use std::path::Path;

use super::print;
use crate::store::Store;
use crate::value::counted;

pub async fn back_up(url: &str, file: &Path) -> anyhow::Result<()> {
    Store::back_up(url, file).await?;
    Ok(print(&format!("wrote {}\n", file.display()))?)
}

pub async fn mark_restored(url: &str) -> anyhow::Result<()> {
    Store::open_existing(url).await?.mark_restored().await?;
    Ok(print("marked; the next server fails the runs that were under way, for you to check and retry\n")?)
}

pub async fn transfer(from: &str, to: &str) -> anyhow::Result<()> {
    for (table, rows) in Store::transfer(from, to).await?.into_iter().filter(|(_, rows)| *rows > 0) {
        print(&format!("{table}: {}\n", counted(rows as usize, "row")))?;
    }
    Ok(print("moved; serve from Postgres now. Serving the SQLite file again would repeat its unfinished runs\n")?)
}
