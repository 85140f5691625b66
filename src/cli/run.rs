//! `heddle run`: one run in the terminal, on a database that lasts as long as the command.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use console::Term;

use super::output::{note, plain, print_json};
use super::progress::{Progress, cost, question};
use super::prompt;
use crate::access::Caller;
use crate::engine::Status;
use crate::project::Project;
use crate::runtime::Runtime;
use crate::service::{Change, Error, RunRequest, Service, ThreadHandle};
use crate::store::Store;
use crate::value::{Json, json};

/// Progress goes to standard error, and the final status document to standard output.
pub async fn run(
    mut project: Project,
    workflow: String,
    input: &str,
    user_id: Option<String>,
) -> anyhow::Result<ExitCode> {
    let (bytes, fault) = match input.strip_prefix('@') {
        Some(file) => (
            std::fs::read(file).with_context(|| format!("cannot read {file}"))?,
            format!("{file} does not hold a JSON object"),
        ),
        None => (input.into(), "--input is not a JSON object, nor @ and the name of a file".into()),
    };
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(!is_damaged, "{fault}: save it as UTF-8");
    let input = json::parse(text.as_bytes()).and_then(serde_json::from_value).context(fault)?;
    // The database is new, so all knowledge would be embedded, and paid for, again.
    if !project.plans.get(&*workflow).is_some_and(|plan| plan.embeds()) {
        project.settings.embeddings = None;
    }
    // Its keys may be blank, and the one caller needs none.
    project.settings.auth = None;
    let stop = super::stop_signal()?;
    let scratch = tempfile::Builder::new().prefix("heddle-run-").tempdir()?;
    let store = Store::open(&format!("sqlite://{}", scratch.path().join("run.db").display())).await?;
    let runtime = Runtime::start(Arc::new(project), store, Default::default()).await?;
    runtime.library().embedded().await;
    let (service, caller) = (Service::new(runtime).await?, Caller::local());
    let thread = service.thread(&caller, "terminal")?;

    let request = RunRequest {
        workflow,
        input,
        user_id: user_id.map(Into::into),
        metadata: None,
        max_cost_usd: None,
        if_busy: None,
    };
    tokio::select! {
        result = attend(&thread, Change::Run(request)) => result?,
        () = stop => drop(thread.change(Change::Cancel(None), None, Duration::ZERO).await?),
    }

    let status = thread.status(None, Duration::ZERO).await?;
    let document = serde_json::to_value(&status)?;
    let cause = document["error"]["message"].as_str().map_or_default(|message| format!(": {}", plain(message)));
    note!("\n{}{cause}\ncost: {}", status.status, cost(&document["cost"]));
    print_json(&document)?;
    Ok(match status.status {
        Status::Completed => ExitCode::SUCCESS,
        Status::Interrupted => ExitCode::from(3),
        _ => ExitCode::FAILURE,
    })
}

/// Shows the run as it goes, and asks at each pause, until it ends or nobody answers.
async fn attend(thread: &ThreadHandle<'_>, start: Change) -> anyhow::Result<()> {
    let mut progress = Progress::new(Term::stderr());
    let mut subscription = thread.change_and_follow(start, None).await?;
    loop {
        while subscription.next(|document, _| progress.show(&document())).await? {}
        progress.end_line();
        subscription = loop {
            let status = serde_json::to_value(thread.status(None, Duration::ZERO).await?)?;
            let interrupt @ Json::Object(_) = &status["interrupts"][0] else { return Ok(()) };
            note!("{}", question(interrupt));
            let Some(decision) = prompt::decision(interrupt).await else { return Ok(()) };
            let resumed = async {
                let request = serde_json::from_value(decision)
                    .map_err(|error| Error::invalid("invalid_request", "", error.to_string()))?;
                thread.change_and_follow(Change::Resume(request), None).await
            };
            match resumed.await {
                Ok(subscription) => break subscription,
                Err(refusal) => note!("    {}", plain(&refusal.to_string())),
            }
        };
    }
}
