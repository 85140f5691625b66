//! Exports each span as its end is committed, over OTLP. The standard `OTEL_*` variables configure it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanExporter,
    SpanProcessor,
};
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::attributes::{self, Description};
use crate::journal::{Order, Trace};
use crate::project::Project;
use crate::runtime::Commit;
use crate::service::Mask;

/// Of what calls in flight were sent, kept until their spans end.
const MOST_INPUT_BYTES: u64 = 64 << 20;

pub struct Traces {
    project: Arc<Project>,
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
    scope: InstrumentationScope,
    /// By span.
    inputs: Cache<u64, KeyValue, BySize>,
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<u64, KeyValue> for BySize {
    fn weight(&self, _: &u64, input: &KeyValue) -> u64 {
        input.value.as_str().len() as u64 + 64
    }
}

/// Logs when exports begin and cease to fail, as with a wrong key.
#[derive(Debug)]
struct Reporting {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::error!(%error, "spans cannot be exported, and are dropped"),
            (Ok(()), true) => tracing::info!("spans are exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl Traces {
    /// `None` unless an endpoint is named.
    pub fn from_environment(project: Arc<Project>) -> anyhow::Result<Option<Self>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
        let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
        let Some(endpoint) = endpoint.filter(|_| !is_off) else { return Ok(None) };
        // The exporter would fall back on localhost.
        let is_http = url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        anyhow::ensure!(
            is_http,
            "the OTLP endpoint is not an HTTP URL; write it in full, such as http://127.0.0.1:4318"
        );
        let protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        anyhow::ensure!(
            protocol.is_none_or(|protocol| protocol == "http/protobuf"),
            "the only OTLP protocol that Heddle speaks is http/protobuf"
        );

        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().build().context("cannot export traces")?;
        let batches = BatchConfigBuilder::default();
        // The SDK's 2,048 is less than one wide fan-out.
        let batches =
            if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_some() { batches } else { batches.with_max_queue_size(32_768) };
        let mut processor = BatchSpanProcessor::builder(Reporting { exporter, is_failing: AtomicBool::new(false) })
            .with_batch_config(batches.build())
            .build();
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("heddle") };
        processor.set_resource(&resource.build());
        let scope = InstrumentationScope::builder("heddle").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Some(Self {
            project,
            processor,
            sampler: Config::default().sampler,
            scope,
            inputs: Cache::with_weighter(1024, MOST_INPUT_BYTES, BySize),
        }))
    }

    /// A span's place in its run's trace. A run that was given no trace has its own id for one.
    pub fn place(&self, order: &Order, run: Uuid, span: u64) -> Trace {
        let (id, state) = order.trace.as_ref().map_or((run, None), |trace| (trace.id, trace.state.clone()));
        let parent = order.trace.as_ref().map(|trace| Context::new().with_remote_span_context(context(trace)));
        // Samplers take the end of an id to be random, and a UUID has its variant there.
        let random =
            TraceId::from(if order.trace.is_some() { id.as_u128() } else { id.as_u128().swap_bytes().rotate_left(64) });
        let verdict = self.sampler.should_sample(parent.as_ref(), random, "", &SpanKind::Internal, &[], &[]);
        Trace { id, span, is_sampled: verdict.decision == SamplingDecision::RecordAndSample, state }
    }

    pub fn export(&self, commit: &Commit) {
        let mask = Mask { caller: None, secrets: &commit.thread.secrets, outputs: None };
        let mask = self.project.settings.traces.content.then_some(&mask);
        for span in commit.spans {
            let (end, input) = (commit.end_of(span), self.inputs.remove(&span.start.id));
            let place = self.place(&span.order, end.run, span.start.id);
            let Some(Description { name, kind, mut attributes, error }) =
                place.is_sampled.then(|| attributes::describe(commit, span, &self.project.settings, mask)).flatten()
            else {
                continue;
            };
            attributes.extend(input.map(|(_, input)| input));
            let remote_parent = span.order.trace.as_ref().map(|trace| trace.span).filter(|_| span.parent.is_none());
            self.processor.on_end(SpanData {
                span_context: context(&place),
                parent_span_id: span.parent.or(remote_parent).map_or(SpanId::INVALID, SpanId::from),
                parent_span_is_remote: remote_parent.is_some(),
                span_kind: kind,
                name: name.into(),
                start_time: system_time(span.start.at),
                end_time: system_time(end.at.max(span.start.at)),
                attributes,
                dropped_attributes_count: 0,
                events: Default::default(),
                links: Default::default(),
                status: error.map_or(Status::Unset, Status::error),
                instrumentation_scope: self.scope.clone(),
            });
        }
        for (effect, mask) in commit.effects.iter().filter_map(|effect| Some((effect, mask?))) {
            attributes::input(&effect.work, mask).into_iter().for_each(|input| self.inputs.insert(effect.span, input));
        }
    }

    pub fn flush(&self) {
        let _ = self.processor.shutdown_with_timeout(Duration::from_secs(3));
    }
}

fn system_time(at: jiff::Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(at.as_microsecond().unsigned_abs())
}

fn context(trace: &Trace) -> SpanContext {
    let state = trace.state.as_ref().and_then(|state| state.parse().ok()).unwrap_or_default();
    SpanContext::new(
        trace.id.as_u128().into(),
        trace.span.into(),
        TraceFlags::default().with_sampled(trace.is_sampled),
        false,
        state,
    )
}
