//! A model's files: in a folder, or fetched once from Hugging Face.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::journal::Fate;
use crate::project::Files;
use crate::transport;

const NEEDED: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
pub const POOLING: &str = "1_Pooling/config.json";

/// A folder's path is from the project's own.
pub async fn folder(name: &str, project: &Files) -> anyhow::Result<PathBuf> {
    let own = PathBuf::from(project.shown(name));
    if own.is_dir() {
        return Ok(own);
    }
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(
        name.split('/').count() == 2 && name.split('/').all(is_plain),
        "there is no such folder, and a model on Hugging Face is named OWNER/MODEL"
    );
    let variable =
        |name, default: &str| std::env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.into());
    let folder = Path::new(&variable("HEDDLE_MODELS", ".heddle/models")).join(name);
    if !NEEDED.iter().all(|file| folder.join(file).exists()) {
        let base =
            format!("{}/{name}/resolve/main", variable("HF_ENDPOINT", "https://huggingface.co").trim_end_matches('/'));
        tracing::info!(model = name, folder = %folder.display(), "downloading the embedding model");
        // Unlike the server's own client, this one follows the hub's redirects to its storage.
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(300))
            .build()?;
        for file in [POOLING].into_iter().chain(NEEDED) {
            match download(&client, &format!("{base}/{file}"), &folder.join(file)).await {
                Err(error) if file == POOLING && is_absent(&error) => {}
                result => result.with_context(|| format!("cannot download its {file}"))?,
            }
        }
    }
    Ok(folder)
}

/// A hub that is busy or broken says nothing of what it holds.
fn is_absent(error: &anyhow::Error) -> bool {
    let status = error.downcast_ref::<reqwest::Error>().and_then(reqwest::Error::status);
    status.is_some_and(|status| transport::fate(status) == Fate::Refused)
}

/// A file appears only once it is whole.
async fn download(client: &reqwest::Client, url: &str, path: &Path) -> anyhow::Result<()> {
    let mut response = client.get(url).send().await?.error_for_status()?;
    let folder = path.parent().expect("it is in the model's folder");
    std::fs::create_dir_all(folder)?;
    let (mut file, bar) =
        (tempfile::NamedTempFile::new_in(folder)?, indicatif::ProgressBar::new(response.content_length().unwrap_or(0)));
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    bar.finish_and_clear();
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
