//! Metrics and traces. Both are made from what has been committed, so neither shows what did not happen.

mod attributes;
mod metrics;
mod traces;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::time::Instant;

use crate::api::{Monitor, Shared};
use crate::engine::Effect;
use crate::journal::{Order, Trace};
use crate::project::Project;
use crate::runtime::{Commit, Observer, Runtime};
use metrics::Metrics;
use traces::Traces;

pub struct Telemetry {
    metrics: Metrics,
    traces: Option<Traces>,
}

impl Telemetry {
    pub fn new(project: Arc<Project>) -> anyhow::Result<Self> {
        Ok(Self { metrics: Metrics::default(), traces: Traces::from_environment(project)? })
    }

    pub fn routes(self: &Arc<Self>, runtime: &Arc<Runtime>) -> Router<Shared> {
        Router::new().route("/metrics", get(scrape)).layer(Extension((self.clone(), runtime.clone())))
    }

    pub fn measure(self: &Arc<Self>, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), time_request))
    }

    /// Sends the spans that are left, at a shutdown.
    pub async fn flush(self: Arc<Self>) {
        let _ = tokio::task::spawn_blocking(move || self.traces.iter().for_each(Traces::flush)).await;
    }
}

impl Observer for Telemetry {
    fn committed(&self, commit: &Commit) {
        self.metrics.count(commit);
        self.traces.iter().for_each(|traces| traces.export(commit));
    }

    /// A span that is never exported must not be named as a parent, so the caller's goes on unchanged.
    fn trace(&self, order: &Order, effect: &Effect) -> Option<Trace> {
        match &self.traces {
            Some(traces) => Some(traces.place(order, effect.run, effect.span)),
            None => order.trace.clone(),
        }
    }
}

async fn scrape(
    State(api): State<Shared>,
    Extension((telemetry, runtime)): Extension<(Arc<Telemetry>, Arc<Runtime>)>,
    _: Monitor,
) -> Response {
    let text = telemetry.metrics.render(&runtime, api.capacity.open_requests());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
}

async fn time_request(State(telemetry): State<Arc<Telemetry>>, request: Request, next: Next) -> Response {
    let (route, began) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let response = next.run(request).await;
    telemetry.metrics.count_request(
        route.as_ref().map_or("other", MatchedPath::as_str),
        response.status(),
        began.elapsed(),
    );
    response
}
