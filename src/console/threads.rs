//! The list of threads, and one thread's page.

use std::time::Duration;

use axum::http::StatusCode;
use minijinja::context;
use minijinja::value::merge_maps;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::answer::{Answer, redirect};
use super::render::shared;
use super::visit::{Fields, Post, Visit};
use super::{drawing, history, inbox, timeline};
use crate::api::Problem;
use crate::api::threads::ListQuery;
use crate::journal::EVENT_TYPES;
use crate::service::Change;
use crate::state::Reducer;
use crate::store::InboxFilter;
use crate::value::Json;
use crate::value::json::joined;

pub async fn list(visit: Visit) -> Answer {
    let page = visit.service().threads(&visit.caller, visit.query.read::<ListQuery>()?.filter()?, 50).await?;
    visit.page("threads.html", joined(json!(page), json!({ "workflows": visit.workflow_names() }))).await
}

#[derive(Deserialize)]
struct PageQuery {
    id: String,
    run: Option<Uuid>,
    #[serde(default)]
    tab: Tab,
    #[serde(default)]
    after: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    #[default]
    Timeline,
    Checkpoints,
    Runs,
}

pub async fn page(visit: Visit) -> Answer {
    thread(visit, &Fields(Vec::new())).await
}

pub async fn refresh(Post(visit, fields): Post) -> Answer {
    thread(visit, &fields).await
}

async fn thread(visit: Visit, fields: &Fields) -> Answer {
    const EVENTS: usize = 1000;
    let PageQuery { id, run, tab, after } = visit.query.read()?;
    let thread = visit.thread(&id)?;
    let mut status = thread.status(run, Duration::ZERO).await?;
    let (run, plan) = (status.run_id, thread.plan(&status.version).await?);
    let state = status.state.take();
    let (status, mut events) =
        (json!(status), thread.events(Some(run), if matches!(tab, Tab::Timeline) { after } else { 0 }, EVENTS).await?);
    events.items.iter_mut().for_each(timeline::shorten);
    let open =
        visit.service().inbox(&visit.caller, InboxFilter { thread_id: Some(&id), ..Default::default() }, 20).await?;
    let cards = inbox::cards(&visit, open.items, fields).await?;
    let combining_fields = plan.root().state.iter().filter(|(_, field)| field.reducer != Reducer::Replace);
    let reducers: Json = combining_fields.map(|(name, field)| (&**name, json!(field.reducer))).collect();
    let common = json!({ "reducers": reducers, "shape": drawing::shape(plan.root()), "progress": drawing::progress(&status, &events.items), "run": status, "cards": cards, "event_types": EVENT_TYPES });
    let (template, own) = match tab {
        Tab::Timeline => {
            let spans = shared(timeline::gather(&events.items));
            ("timeline.html", context! { spans, next => events.next, state => shared(state) })
        }
        Tab::Checkpoints => ("checkpoints.html", history::checkpoints(&thread, run, after).await?),
        Tab::Runs => ("runs.html", shared(thread.runs(None, after, 50).await?)),
    };
    visit.page(template, merge_maps([shared(common), own])).await
}

pub async fn prompt(visit: Visit) -> Answer {
    let prompt = visit.thread(visit.query.text("id"))?.prompt(visit.query.text("seq").parse().unwrap_or(0)).await?;
    visit.page("prompt.html", prompt).await
}

/// Names its run, so that a late click cannot cancel the next one.
pub async fn cancel(Post(visit, fields): Post) -> Answer {
    steer(&visit, fields.text("id"), Change::Cancel(Some(fields.text("run").parse().unwrap_or_default()))).await
}

pub async fn retry(Post(visit, fields): Post) -> Answer {
    if visit.thread(fields.text("id"))?.status(None, Duration::ZERO).await?.run_id.to_string() != fields.text("run") {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "run_not_failed",
            "the thread has had another run since; load the page again",
        )
        .into());
    }
    steer(&visit, fields.text("id"), Change::Retry).await
}

pub async fn steer(visit: &Visit, id: &str, change: Change) -> Answer {
    let status = visit.thread(id)?.change(change, None, Duration::ZERO).await?;
    Ok(redirect("/console/thread", &[("id", &status.thread_id)]))
}
