//! Reads a document in a process of its own. A file can make a parser of PDF or markup recurse, loop or swell
//! without end, which no thread could be saved from.

use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::{Content, MOST_BYTES};

const LONGEST: Duration = Duration::from_secs(60);
static AT_ONCE: Semaphore = Semaphore::const_new(4);

static IS_EMBEDDED: AtomicBool = AtomicBool::new(false);

/// Says that this process is not the `heddle` command, and so must not be started again to read a document.
pub fn read_with_installed_command() {
    IS_EMBEDDED.store(true, Ordering::Relaxed);
}

fn program() -> std::io::Result<PathBuf> {
    match IS_EMBEDDED.load(Ordering::Relaxed) {
        true => Ok("heddle".into()),
        // This still runs after a deploy has replaced the file.
        false if cfg!(target_os = "linux") => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    }
}

pub async fn read(format: &str, bytes: Vec<u8>) -> Result<Content, String> {
    let _turn = AT_ONCE.acquire().await;
    let attempt = async {
        let mut command = Command::new(program()?);
        command
            .args(["read-document", format])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdin.take().expect("it was piped").write_all(&bytes).await?;
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(LONGEST, attempt)
        .await
        .map_err(|_| format!("took more than {} seconds to read", LONGEST.as_secs()))?;
    let output = output.map_err(|error| format!("could not be read by the `heddle` command: {error}"))?.stdout;
    // A parser may print notes of its own first.
    let last_line = output.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(last_line)
        .unwrap_or_else(|_| Err("is damaged, or too deeply nested or too large to read".into()))
}

/// What that process does: the document on standard input, as a line of JSON.
pub fn read_here(format: &str) -> std::io::Result<String> {
    #[cfg(target_os = "linux")]
    for (resource, most) in [(rustix::process::Resource::Data, 4 << 30), (rustix::process::Resource::Core, 0)] {
        let _ =
            rustix::process::setrlimit(resource, rustix::process::Rlimit { current: Some(most), maximum: Some(most) });
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let content = super::parse(format, &bytes).and_then(|content| {
        match content.sections.iter().map(|section| section.text.len()).sum::<usize>() {
            size if size > MOST_BYTES => Err(format!("holds more than {} MiB of text", MOST_BYTES >> 20)),
            _ => Ok(content),
        }
    });
    Ok(format!("\n{}", serde_json::json!(content)))
}
