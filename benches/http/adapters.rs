//! `calls10` through each protocol, by the server's CPU for a run.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::mock::Mock;
use crate::server::Server;
use crate::workloads::percentile;

const CLIENTS: u64 = 32;
const RUNS_EACH: u64 = 40;
const WAYS: [&str; 6] =
    ["/v1, waiting", "/v1, streaming", "LangGraph, waiting", "LangGraph, streaming", "AG-UI", "MCP"];

/// The path, the body, what is accepted, and what the answer of a completed run holds.
fn request(way: usize) -> (String, Value, &'static str, &'static str) {
    let thread = Uuid::new_v4();
    let (own, langgraph) = (
        json!({ "workflow": "calls10" }),
        json!({ "assistant_id": "calls10", "input": {}, "if_not_exists": "create", "stream_mode": "updates" }),
    );
    let call =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "calls10", "arguments": {} } });
    match way {
        0 => (format!("/v1/threads/{thread}/run?wait=30"), own, "application/json", r#""completed""#),
        1 => (format!("/v1/threads/{thread}/run"), own, "text/event-stream", "run.completed"),
        2 => (format!("/langgraph/threads/{thread}/runs/wait"), langgraph, "*/*", r#""counter":10"#),
        3 => (format!("/langgraph/threads/{thread}/runs/stream"), langgraph, "*/*", r#""n9""#),
        4 => (
            "/ag-ui/calls10".into(),
            json!({ "threadId": thread, "runId": "r", "messages": [] }),
            "*/*",
            "RUN_FINISHED",
        ),
        _ => ("/mcp".into(), call, "application/json, text/event-stream", r#""completed""#),
    }
}

pub async fn run(server: &Server, mock: &Mock) -> Result<()> {
    let mut costs = WAYS.map(|_| Vec::new());
    // In turns, so that a change in the machine's speed falls on all alike.
    for way in (0..3).flat_map(|_| 0..WAYS.len()) {
        let (cpu, calls) = (server.cpu_ms()?, mock.tool_calls());
        let client = async |_| {
            for _ in 0..RUNS_EACH {
                let (path, body, accept, sign) = request(way);
                let answer = server.client.post(format!("{}{path}", server.url)).header("accept", accept).json(&body);
                let text = answer.send().await?.text().await?;
                ensure!(text.contains(sign), "wrong answer: {text}");
            }
            Ok(())
        };
        try_join_all((0..CLIENTS).map(client)).await?;
        ensure!(mock.tool_calls() - calls == CLIENTS * RUNS_EACH * 10, "a call was lost or repeated");
        costs[way].push((server.cpu_ms()? - cpu) / (CLIENTS * RUNS_EACH) as f64);
    }
    let costs = costs.map(|mut passes| percentile(&mut passes, 0.5));
    for (way, cost) in WAYS.iter().zip(costs) {
        println!(
            "adapters, {way}: {cost:.2} ms of CPU a run, {:.2} times /v1 waiting, {:.2} times /v1 streaming",
            cost / costs[0],
            cost / costs[1]
        );
    }
    Ok(())
}
