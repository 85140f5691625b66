//! Serves a project's workflows and knowledge anew when their files change. A faulty edit changes nothing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::project::{Files, Fingerprint, Project};
use crate::retrieval;
use crate::runtime::{RejectedReload, Runtime};
use crate::store::StoreError;
use crate::value::{aside, result_of};

/// Polled, since change notifications do not cross container mounts and network folders.
const LOOK_EVERY: Duration = Duration::from_millis(300);

/// `loaded` is the fingerprint from just before the project was read.
pub async fn watch(folder: PathBuf, mut loaded: Fingerprint, project: Arc<Project>, runtime: Arc<Runtime>) {
    let initial_settings = loaded.settings;
    let mut previous = loaded;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let directory = folder.clone();
        let current = result_of(tokio::task::spawn_blocking(move || Files::fingerprint(&directory))).await;
        // A file that is being written can be valid and incomplete, so it must be unchanged for one interval.
        if std::mem::replace(&mut previous, current) != current || current == loaded {
            continue;
        }
        let restart_required = current.settings != initial_settings;
        if restart_required && current.settings != loaded.settings {
            tracing::warn!("heddle.yaml has changed; restart the server to use it");
        }
        runtime.reload_status.lock().restart_required = restart_required;
        // A transient error is retried at the next poll. The outage itself is logged elsewhere.
        if let Ok(rejected) = reload_workflows(folder.clone(), project.clone(), &runtime).await {
            runtime.reload_status.lock().rejected = rejected;
            loaded = current;
        }
    }
}

/// Returns why the workflows were rejected, if they were. Fails only with a transient error.
async fn reload_workflows(
    directory: PathBuf,
    project: Arc<Project>,
    runtime: &Runtime,
) -> Result<Option<RejectedReload>, StoreError> {
    let reject = |errors| Ok(Some(RejectedReload { at: Timestamp::now(), errors }));
    let read = tokio::task::spawn_blocking(move || project.read_workflows(&Files::in_folder(&directory)));
    // A file that makes the loader panic must not stop the server, which could not start again with that file.
    let Ok((plans, faults)) = read.await else {
        return reject(vec!["the workflow loader panicked; the server's log has the cause".into()]);
    };
    let Some(plans) = plans else {
        tracing::error!("the edited workflows have faults, so the last good ones keep serving\n{faults}");
        return reject(faults.list_errors().to_vec());
    };
    match runtime.catalog.replace(plans, &runtime.store).await {
        Ok(()) if faults.is_empty() => tracing::info!("reloaded the workflows"),
        Ok(()) => tracing::warn!("reloaded the workflows\n{faults}"),
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => {
            tracing::error!(%error, "the edited workflows cannot be stored, so the last good ones keep serving");
            return reject(vec!["the database rejected the workflows; the server's log has the cause".into()]);
        }
    }
    Ok(None)
}

pub async fn watch_knowledge(folder: PathBuf, runtime: Arc<Runtime>) {
    let (mut before, mut indexed) = (None, Some(runtime.project().files.knowledge_listed));
    while !runtime.draining.is_cancelled() {
        let began = std::time::Instant::now();
        let now = Some(aside(|| Files::knowledge_fingerprint(&folder)));
        // A large folder is looked at less often.
        let pause = (began.elapsed() * 50).max(3 * LOOK_EVERY);
        if now == before && now != indexed {
            match runtime.library().index_folder(&aside(|| Files::in_folder(&folder))).await {
                Ok(()) => indexed = now,
                Err(retrieval::Error::Store(error)) if error.is_transient() => {}
                Err(error) => {
                    tracing::error!(%error, "the edited knowledge cannot be indexed until it changes again");
                    let message = "the knowledge directory cannot be indexed; the server's log has the cause";
                    *runtime.library().indexing_errors.lock() = vec![message.into()];
                    indexed = now;
                }
            }
        }
        before = now;
        tokio::time::sleep(pause).await;
    }
}
