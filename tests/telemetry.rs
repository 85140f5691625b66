//! Metrics and traces.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use prost::Message;

use crate::support::*;

const CLERK: &str = "name: clerk\nstate: { ask: { input: optional } }\nstart: work\n\
    nodes: { work: { agent: { model: m, system: Be brief., prompt: '{{ state.ask }}', tools: [look, card] } } }";
const CARD: &str = "  card: { risk: high, sensitive: [number], http: { url: '${MOCK}/card' } }\n";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

async fn clerk(store: Store, more: &str, exports: bool) -> App {
    let mut setup = Setup::new(store, Project::new(&format!("{SETTINGS}{CARD}{more}"), &[CLERK])).await;
    let exporter = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", setup.mock.url.clone()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a2V5".into()),
        ("OTEL_BSP_SCHEDULE_DELAY", "50".into()),
    ];
    setup.variables.extend(exporter.into_iter().filter(|_| exports));
    setup.mock.on("/v1/traces", [Reply::raw(200, "application/x-protobuf", [""])]);
    setup.mock.on("/look", [Reply::json(200, json!("private result"))]);
    setup.mock.model([
        Reply::calls(&[("look", "{}"), ("card", r#"{"number":"4111111111111111"}"#)]),
        Reply::says("private reply"),
    ]);
    setup.start().await
}

async fn spans(mock: &Mock, count: usize) -> Vec<Value> {
    let all = || {
        let requests = mock
            .requests("/v1/traces")
            .into_iter()
            .map(|request| ExportTraceServiceRequest::decode(request.bytes).unwrap());
        let spans =
            requests.flat_map(|request| request.resource_spans).flat_map(|of| of.scope_spans).flat_map(|of| of.spans);
        spans.map(|span| {
            let mut shown = json!({
                "name": span.name, "trace": hex::encode(span.trace_id), "id": hex::encode(span.span_id), "parent": hex::encode(span.parent_span_id),
                "start": span.start_time_unix_nano, "end": span.end_time_unix_nano, "error": span.status.map(|status| status.message),
            });
            for attribute in span.attributes {
                shown[attribute.key] = match attribute.value.unwrap().value.unwrap() {
                    Any::StringValue(text) => text.into(),
                    Any::IntValue(number) => number.into(),
                    Any::DoubleValue(number) => number.into(),
                    other => format!("{other:?}").into(),
                };
            }
            shown
        })
    };
    eventually(&format!("{count} spans"), async || Some(all().collect::<Vec<_>>()).filter(|spans| spans.len() >= count))
        .await
}

fn named<'a>(spans: &'a [Value], name: &str) -> &'a Value {
    spans.iter().find(|span| span["name"] == name).unwrap_or_else(|| panic!("no {name} in {spans:?}"))
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn a_run_is_one_trace_across_its_pause_and_two_replicas() {
    let app = clerk(Store::Postgres, "", true).await;
    let other = app.setup.serve().await;
    let caller = app.with("traceparent", PARENT).with("tracestate", "vendor=1");
    other.decide(&caller.run_for("ann", "t", "clerk", json!({ "ask": "private prompt" })).await, "approve").await;

    let spans = spans(app.mock(), 7).await;
    let (run, agent) = (named(&spans, "invoke_workflow clerk"), named(&spans, "invoke_agent work"));
    assert_eq!((&run["parent"], &agent["parent"]), (&json!("00f067aa0ba902b7"), &run["id"]));
    for name in ["chat mock-1", "execute_tool look", "wait_for_decision", "execute_tool card"] {
        let span = named(&spans, name);
        assert!(
            span["parent"] == agent["id"]
                && span["start"].as_u64() >= agent["start"].as_u64()
                && span["end"].as_u64() <= agent["end"].as_u64()
        );
    }
    assert!(
        spans
            .iter()
            .all(|span| span["trace"] == TRACE && span["gen_ai.conversation.id"] == "t" && span["user.id"] == "ann")
    );
    let chat = named(&spans, "chat mock-1");
    let told = [
        "operation.name",
        "provider.name",
        "usage.input_tokens",
        "usage.cache_read.input_tokens",
        "usage.output_tokens",
        "usage.cost",
    ];
    assert_eq!(
        json!(told.map(|key| &chat[format!("gen_ai.{key}")])),
        json!(["chat", "openai", 1000, 400, 100, 0.00044])
    );
    assert_eq!(chat["gen_ai.usage.cache_write.input_tokens"], 0);
    assert_eq!(chat["gen_ai.usage.reasoning.output_tokens"], 0);
    for tool in ["look", "card"] {
        assert_eq!(named(&spans, &format!("execute_tool {tool}"))["gen_ai.tool.call.id"], format!("call_{tool}"));
    }
    let sent = &app.mock().requests("/card")[0].headers;
    assert_eq!(
        sent["traceparent"],
        format!("00-{TRACE}-{}-01", named(&spans, "execute_tool card")["id"].as_str().unwrap())
    );
    assert_eq!(sent["tracestate"], "vendor=1");
    assert_eq!(app.mock().requests("/v1/traces")[0].headers["authorization"], "Basic a2V5");
    let everything = format!("{spans:?}{}{}", app.server.process.output(), other.process.output());
    assert!(!everything.contains("private") && !everything.contains("41111111"), "{everything}");
}

#[tokio::test]
async fn content_is_traced_when_asked_for_and_sensitive_values_never() {
    let mut app = clerk(Store::Sqlite, "traces: { content: true }", true).await;
    let done = app.decide(&app.run("t", "clerk", json!({ "ask": "private prompt" })).await, "approve").await;
    app.server.process.signal("TERM");
    app.server.process.exit().await;
    let spans = spans(app.mock(), 7).await;
    assert_eq!(spans[0]["trace"], done["run_id"].as_str().unwrap().replace('-', ""));
    let chat = spans.iter().rfind(|span| span["name"] == "chat mock-1").unwrap();
    let messages = |key: &str| serde_json::from_str::<Value>(chat[key].as_str().unwrap()).unwrap();
    assert_eq!(
        messages("gen_ai.input.messages")[1],
        json!({ "role": "user", "parts": [{ "type": "text", "content": "private prompt" }] })
    );
    assert_eq!(messages("gen_ai.output.messages")[0]["parts"][0]["content"], "private reply");
    assert_eq!(named(&spans, "execute_tool look")["gen_ai.tool.call.result"], "\"private result\"");
    assert_eq!(named(&spans, "execute_tool card")["gen_ai.tool.call.arguments"], r#"{"number":"***"}"#);
    assert!(!format!("{spans:?}").contains("41111111"));
}

#[tokio::test]
async fn a_trace_that_its_caller_did_not_sample_is_passed_on_and_not_exported() {
    let app = clerk(Store::Sqlite, "", true).await;
    app.with("traceparent", &PARENT.replace("-01", "-00")).run("quiet", "clerk", json!({ "ask": "Hi" })).await;
    assert!(app.mock().requests("/look")[0].headers["traceparent"].to_str().unwrap().ends_with("-00"));
    app.mock().model([Reply::json(400, json!({ "error": { "message": "private complaint" } }))]);
    app.with("traceparent", "00-not-valid-01").run("loud", "clerk", json!({ "ask": "Hi" })).await;
    let spans = spans(app.mock(), 3).await;
    assert!(
        spans.iter().all(|span| span["session.id"] == "loud"
            && span["error"] == span["error.type"]
            && span["error"].is_string()),
        "{spans:?}"
    );
}

#[tokio::test]
async fn a_receiver_that_refuses_the_spans_is_logged_and_stops_no_run() {
    let app = clerk(Store::Sqlite, "", true).await;
    app.mock().on("/v1/traces", [Reply::json(401, json!({}))]);
    assert_eq!(app.run("t", "clerk", json!({ "ask": "Hi" })).await["status"], "interrupted");
    assert!(!app.server.process.line_with("spans cannot be exported").await.contains("a2V5"));
}

#[tokio::test]
async fn with_no_exporter_the_callers_traceparent_reaches_tools_unchanged() {
    let app = clerk(Store::Sqlite, "", false).await;
    app.with("traceparent", PARENT).run("t", "clerk", json!({ "ask": "Hi" })).await;
    assert_eq!(app.mock().requests("/look")[0].headers["traceparent"], PARENT);
}

#[tokio::test]
async fn metrics_count_what_happened_and_are_for_a_monitor() {
    let app =
        clerk(Store::Sqlite, &format!("{KEYS}    - {{ name: prometheus, key: scrape-key, roles: [monitor] }}"), false)
            .await;
    let (root, monitor) = (app.with_key("root-key"), app.with_key("scrape-key"));
    root.decide(&root.run("secret-id", "clerk", json!({ "ask": "Hi" })).await, "approve").await;
    root.get("/secret-path").await.expect(404);
    for (series, value) in [
        (r#"runs_accepted_total{workflow="clerk"}"#, 1.0),
        (r#"run_duration_seconds_count{workflow="clerk",status="completed"}"#, 1.0),
        (r#"model_call_duration_seconds_count{model="m",outcome="ok"}"#, 2.0),
        (r#"tool_call_duration_seconds_count{tool="card",outcome="ok"}"#, 1.0),
        (r#"tokens_total{model="m",kind="cached_input"}"#, 800.0),
        (r#"cost_usd_total{model="m"}"#, 0.00088),
        (r#"interrupts_total{kind="tool"}"#, 1.0),
        (r#"http_request_duration_seconds_count{route="/v1/threads/{thread_id}/run",status="200"}"#, 1.0),
        ("lease_held", 1.0),
    ] {
        assert_eq!(monitor.metric(&format!("heddle_{series}")).await, value, "{series}");
    }
    let text = monitor.get("/metrics").await.expect(200);
    assert!(!text.as_str().unwrap().contains("secret") && !text.as_str().unwrap().contains("acme"));
    monitor.get("secret-id/status").await.expect(403);
    monitor.get("/v1/threads").await.expect(403);

    // The manual names every metric, and the manifests only ones that exist.
    let [manual, manifest] = ["docs/monitoring.md", "deploy/kubernetes/autoscaler.yaml"]
        .map(|file| std::fs::read_to_string(in_repository(file)).unwrap());
    let names: Vec<_> =
        text.as_str().unwrap().lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.iter().all(|name| manual.contains(&format!("`{name}"))), "{names:?}");
    let mut used = manifest.split([' ', '\n']).filter(|word| word.starts_with("heddle_")).peekable();
    assert!(used.peek().is_some() && used.all(|name| names.contains(&name)));
}
