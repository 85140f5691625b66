//! This replica's counts, for Prometheus. Labels hold only names from the project, never a caller's text.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::engine::Status;
use crate::journal::{Callee, Charge, Fact, Outcome};
use crate::runtime::{Commit, Runtime};
use crate::value::Name;

type Labels<const N: usize> = [(&'static str, Label); N];
type Counts<const N: usize> = Family<Labels<N>, Counter>;
type Times<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

/// Cheap to make from a shared name or from fixed text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Label {
    Named(Name),
    Fixed(&'static str),
}

impl prometheus_client::encoding::EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut prometheus_client::encoding::LabelValueEncoder) -> std::fmt::Result {
        match self {
            Self::Named(name) => (&**name).encode(encoder),
            Self::Fixed(text) => text.encode(encoder),
        }
    }
}

pub struct Metrics {
    registry: Registry,
    runs_accepted: Counts<1>,
    runs_orphaned: Counter,
    runs: Times<2>,
    nodes: Counts<2>,
    model_calls: Times<2>,
    tokens: Counts<2>,
    usd: Family<Labels<1>, Counter<f64, AtomicU64>>,
    unpriced_calls: Counts<1>,
    tool_calls: Times<2>,
    interrupts: Counts<1>,
    commits: Histogram,
    requests: Times<2>,
}

fn histogram() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0])
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut all = Registry::with_prefix("heddle");
        let times = || Times::new_with_constructor(histogram);
        Self {
            runs_accepted: add(&mut all, "runs_accepted", "Runs that were asked for", Family::default()),
            runs_orphaned: add(
                &mut all,
                "runs_orphaned",
                "Runs taken over from a worker that was lost",
                Counter::default(),
            ),
            runs: add(&mut all, "run_duration_seconds", "From a run's request to its end, pauses included", times()),
            nodes: add(&mut all, "nodes", "Nodes and items that ended", Family::default()),
            model_calls: add(&mut all, "model_call_duration_seconds", "Calls to models", times()),
            tokens: add(&mut all, "tokens", "Tokens that runs were billed for", Family::default()),
            usd: add(&mut all, "cost_usd", "What runs spent, where the price is known", Family::default()),
            unpriced_calls: add(&mut all, "unpriced_calls", "Calls of unknown cost", Family::default()),
            tool_calls: add(&mut all, "tool_call_duration_seconds", "Calls to tools", times()),
            interrupts: add(&mut all, "interrupts", "Questions put to a person", Family::default()),
            commits: add(&mut all, "commit_duration_seconds", "How long a thread waited for its commit", histogram()),
            requests: add(&mut all, "http_request_duration_seconds", "Until the head of the answer", times()),
            registry: all,
        }
    }
}

impl Metrics {
    pub fn count(&self, commit: &Commit) {
        use Label::{Fixed, Named};
        self.commits.observe(commit.took.as_secs_f64());
        let workflow = || ("workflow", Named(commit.thread.workflow.clone().unwrap_or_default()));
        for event in commit.events {
            match &event.fact {
                Fact::Queued(_) => self.runs_accepted.get_or_create(&[workflow()]).inc(),
                Fact::Orphaned => self.runs_orphaned.inc(),
                Fact::Interrupted(interrupt) => {
                    self.interrupts.get_or_create(&[("kind", Fixed(interrupt.kind.as_str()))]).inc()
                }
                Fact::TaskEnded { end, .. } => {
                    let status = if end.error.is_some() { "failed" } else { "completed" };
                    self.nodes.get_or_create(&[workflow(), ("status", Fixed(status))]).inc()
                }
                Fact::CallEnded { callee: Callee::Model { alias, .. }, charge: Some(charge), .. } => {
                    self.charge(alias, charge)
                }
                Fact::CallEnded { embedder: Some(embedder), charge: Some(charge), .. } => {
                    self.charge(&embedder.alias, charge)
                }
                _ => continue,
            };
        }
        for span in commit.spans.iter().filter(|span| span.task.is_none()) {
            let end = commit.end_of(span);
            let (times, labels) = match &end.fact {
                Fact::Ended { ending, .. } => {
                    (&self.runs, [workflow(), ("status", Fixed(Status::from(*ending).as_str()))])
                }
                Fact::CallEnded { callee: Callee::Model { alias, .. }, outcome, .. } => {
                    (&self.model_calls, [("model", Named(alias.clone())), label(outcome)])
                }
                Fact::CallEnded { callee: Callee::Tool(tool) | Callee::Workflow(tool), outcome, .. } => {
                    (&self.tool_calls, [("tool", Named(tool.clone())), label(outcome)])
                }
                _ => continue,
            };
            times.get_or_create(&labels).observe(end.at.duration_since(span.start.at).as_secs_f64().max(0.0));
        }
    }

    fn charge(&self, alias: &Name, Charge { usage, usd }: &Charge) -> u64 {
        let model = || ("model", Label::Named(alias.clone()));
        let counts = usage.iter().flat_map(|usage| {
            [
                ("input", usage.input_tokens),
                ("cached_input", usage.cached_input_tokens),
                ("output", usage.output_tokens),
            ]
        });
        counts.for_each(|(kind, tokens)| {
            _ = self.tokens.get_or_create(&[model(), ("kind", Label::Fixed(kind))]).inc_by(tokens)
        });
        usd.iter().for_each(|usd| _ = self.usd.get_or_create(&[model()]).inc_by(usd.approximate()));
        self.unpriced_calls.get_or_create(&[model()]).inc_by(usd.is_none().into())
    }

    pub fn count_request(&self, route: &str, status: StatusCode, took: Duration) {
        let labels = [("route", Label::Named(route.into())), ("status", Label::Named(status.as_str().into()))];
        self.requests.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn render(&self, runtime: &Runtime, open_requests: usize) -> String {
        // An alert on a rise needs a zero to rise from.
        drop(self.interrupts.get_or_create(&[("kind", Label::Fixed("in_doubt"))]));
        for workflow in runtime.catalog.current().keys() {
            drop(
                self.runs
                    .get_or_create(&[("workflow", Label::Named(workflow.clone())), ("status", Label::Fixed("failed"))]),
            );
        }
        let (mut now, load) = (Registry::default(), runtime.load());
        let queued =
            add(&mut now, "heddle_runs_queued", "Runs in this replica's line", Family::<Labels<1>, Gauge>::default());
        for (reason, runs) in [("replica", load.waiting_for_replica), ("user", load.waiting_for_user)] {
            queued.get_or_create(&[("waiting_for", Label::Fixed(reason))]).set(runs as i64);
        }
        let reload_status = runtime.get_reload_status();
        let gauges = [
            ("heddle_runs_at_work", "Runs that count against `max_concurrent_runs`", Some(load.at_work)),
            ("heddle_open_requests", "Requests that are open, event streams included", Some(open_requests)),
            ("heddle_lease_held", "Whether this replica may start calls", Some(runtime.has_lease().into())),
            (
                "heddle_reload_rejected",
                "Whether the last edit of the workflows was rejected",
                Some(reload_status.rejected.is_some().into()),
            ),
            (
                "heddle_restart_required",
                "Whether heddle.yaml has changed since the start",
                Some(reload_status.restart_required.into()),
            ),
            (
                "heddle_knowledge_errors",
                "Files in knowledge/ that are not indexed",
                Some(reload_status.knowledge_errors.len()),
            ),
            ("process_resident_memory_bytes", "Resident memory", resident_bytes()),
        ];
        for (name, help, value) in gauges {
            value.into_iter().for_each(|value| now.register(name, help, ConstGauge::new(value as i64)));
        }
        let mut text = String::new();
        let written = encode_registry(&mut text, &self.registry).and_then(|()| encode_registry(&mut text, &now));
        written.and_then(|()| encode_eof(&mut text)).expect("a string takes any text");
        text
    }
}

fn label(outcome: &Outcome) -> (&'static str, Label) {
    let name = match outcome {
        Outcome::Failed(error) if error.fate.is_unknown() => "unknown",
        Outcome::Failed(_) => "failed",
        Outcome::Cached(_) => "cached",
        _ => "ok",
    };
    ("outcome", Label::Fixed(name))
}

/// Known only on Linux.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    kibibytes.parse::<usize>().ok().map(|kibibytes| kibibytes << 10)
}
