//! Starts runs at their times. Every replica tries, with the same thread and the same idempotency key, so
//! one append wins. The schedule's mark moves on only after that, so a crash in between loses nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::access::{Caller, random};
use crate::engine::Refusal;
use crate::runtime::{self, Runtime};
use crate::service::{Change, Error, RunRequest, Service};
use crate::settings::Schedule;
use crate::store::StoreError;
use crate::value::{Name, short_digest};

/// Each wait is cut into these, in case the clock is set meanwhile.
const LONGEST_NAP: Duration = Duration::from_secs(30);
/// A run that starts on time is still slightly late, so a smaller `catch_up` would skip every run.
const MIN_CATCH_UP: Duration = Duration::from_secs(5);
/// Each attempt on a database that needs a repair logs an error.
const REJECTED_RETRY_DELAY: Duration = Duration::from_secs(5);

pub async fn start(runtime: &Arc<Runtime>, service: &Service) -> Result<(), Error> {
    for (name, schedule) in &runtime.project().settings.schedules {
        register_schedule(runtime, name, schedule).await?;
        let (name, service) = (name.clone(), service.clone());
        runtime.repeat("starting a scheduled run", Duration::from_millis(100), move |runtime| {
            attend(runtime, service.clone(), name.clone())
        });
    }
    Ok(())
}

/// A schedule that returns to an earlier expression finds that expression's old mark. The occurrences since then were
/// not missed, so the mark is moved past them.
async fn register_schedule(runtime: &Runtime, name: &str, schedule: &Schedule) -> Result<(), Error> {
    let store = &runtime.store;
    let (key, ..) = mark(runtime, name, schedule).await?;
    let active_key_mark = format!("active schedule {name}");
    if store.get_mark_value(&active_key_mark).await?.is_some_and(|active_key| active_key != key) {
        store.advance_mark(&key, Timestamp::now()).await?;
    }
    Ok(store.set_mark_value(&active_key_mark, &key).await?)
}

/// The mark's name, its secret, and the time up to which all is done. Other times make it another schedule,
/// which begins now.
async fn mark(runtime: &Runtime, name: &str, schedule: &Schedule) -> Result<(String, String, Timestamp), Error> {
    let key = format!("schedule {name} {} {}", schedule.cron.1, schedule.time_zone.name());
    let (secret, done_until) = runtime.store.mark(&key, &hex::encode(random()), Timestamp::now()).await?;
    Ok((key, secret, done_until))
}

/// Starts the run that is due, or waits for the next.
async fn attend(runtime: Arc<Runtime>, service: Service, name: Name) -> Result<(), Error> {
    let schedule = &runtime.project().settings.schedules[&name];
    let ((key, secret, done_until), now) = (mark(&runtime, &name, schedule).await?, Timestamp::now());
    let Some(due) = schedule.find_last_occurrence(done_until, now).filter(|_| !runtime.draining.is_cancelled()) else {
        let next = schedule.next_after(now).unwrap_or(Timestamp::MAX);
        let wait = Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default();
        tokio::time::sleep(wait.min(LONGEST_NAP)).await;
        return Ok(());
    };
    if let Some(reason) = find_skip_reason(&runtime, schedule, due, now) {
        tracing::warn!(schedule = &*name, %due, reason, "a scheduled run was left out");
        return Ok(runtime.store.advance_mark(&key, due).await?);
    }
    if schedule.next_after(done_until) != Some(due) {
        tracing::warn!(schedule = &*name, since = %done_until, "scheduled runs were missed, and only the last is made up for");
    }
    match fire(&service, &name, schedule, &secret, due).await {
        Err(error) if is_retryable(&error) => return Err(error),
        // No run exists that could be retried after the repair, so the occurrence stays due.
        Err(error @ Error::Runtime(runtime::Error::Store(StoreError::Rejected(_)))) => {
            tokio::time::sleep(REJECTED_RETRY_DELAY).await;
            return Err(error);
        }
        // Another replica, with other settings, was first.
        Ok(()) | Err(Error::Runtime(runtime::Error::Refused(Refusal::KeyReused))) => {}
        Err(error) => tracing::warn!(schedule = &*name, %due, %error, "a scheduled run was left out"),
    }
    Ok(runtime.store.advance_mark(&key, due).await?)
}

fn find_skip_reason(runtime: &Runtime, schedule: &Schedule, due: Timestamp, now: Timestamp) -> Option<&'static str> {
    if runtime.restored_at.is_some_and(|restored_at| due < restored_at) {
        Some("the database was restored from a backup, and the run may have happened after that backup")
    } else if schedule.catch_up.is_some_and(|limit| now.duration_since(due).unsigned_abs() > limit.0.max(MIN_CATCH_UP))
    {
        Some("it is later than `catch_up` allows")
    } else {
        None
    }
}

fn is_retryable(error: &Error) -> bool {
    match error {
        Error::Runtime(runtime::Error::Store(error)) => error.is_transient(),
        Error::Runtime(runtime::Error::Refused(refusal)) => {
            matches!(refusal, Refusal::Overloaded(_) | Refusal::UserBacklog(_))
        }
        _ => false,
    }
}

async fn fire(service: &Service, name: &str, schedule: &Schedule, secret: &str, due: Timestamp) -> Result<(), Error> {
    // Nobody can take an id first that they cannot guess.
    let unguessable = short_digest(format!("{secret}{due}"), 6);
    let id = format!("{name}-{}-{unguessable}", due.strftime("%Y%m%dT%H%M%SZ"));
    let request = RunRequest {
        workflow: schedule.workflow.to_string(),
        input: Some(schedule.input.clone()),
        user_id: schedule.user_id.clone(),
        metadata: Some(
            [("schedule".into(), name.into()), ("scheduled_at".into(), due.to_string().into())].into_iter().collect(),
        ),
        max_cost_usd: schedule.max_cost_usd,
        if_busy: schedule.if_busy,
    };
    let caller = Caller::trusted(format!("schedule:{name}").into(), schedule.tenant.clone().unwrap_or_default());
    let thread = service.thread(&caller, schedule.thread_id.as_deref().unwrap_or(&id))?;
    thread.change(Change::Run(request), Some(&id), Duration::ZERO).await.map(drop)
}
