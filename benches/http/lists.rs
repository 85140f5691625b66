//! Every list and console page, on a database that the server itself has filled.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::server::Server;
use crate::workloads::{ms, percentile};

const THREADS: usize = 1_000_000;
const OPEN: usize = 100_000;
const DECIDED: usize = 20_000;
const USERS: usize = 10_000;

/// Each filter is tried with a value that almost nothing has, which is the worst case.
const PAGES: &[&str] = &[
    "/v1/threads",
    "/v1/threads?status=interrupted",
    "/v1/threads?status=completed",
    "/v1/threads?status=failed",
    "/v1/threads?workflow=rare",
    "/v1/threads?workflow=answer&status=interrupted",
    "/v1/threads?workflow=rare&status=completed",
    "/v1/threads?user_id=u7",
    "/v1/threads?prefix=t-5",
    "/v1/threads?prefix=t-&status=failed",
    "/v1/threads?prefix=t-&workflow=rare",
    "/v1/interrupts",
    "/v1/interrupts?workflow=rare",
    "/v1/interrupts?kind=budget",
    "/v1/interrupts?user_id=u7",
    "/v1/interrupts?role=finance",
    "/v1/interrupts?thread_id=t-999999",
    "/v1/interrupts?workflow=pay&kind=approval",
    "/v1/decisions",
    "/v1/decisions?by=nobody",
    "/v1/decisions?workflow=rare",
    "/v1/decisions?to=2020-01-01",
    "/v1/webhooks/deliveries",
    "/v1/webhooks/deliveries?status=failed",
    "/v1/webhooks/deliveries?thread_id=t-999999",
    "/v1/costs?group_by=day,workflow,node,model",
    "/v1/costs?user_id=u7&group_by=day",
    "/v1/costs?group_by=user",
    "/v1/budgets",
    "/v1/workflows",
    "/",
    "/?workflow=rare",
    "/console/threads",
    "/console/threads?prefix=t-5",
    "/console/thread?id=t-999999",
    "/console/thread?id=t-500000&tab=checkpoints",
    "/console/thread?id=t-500000&tab=runs",
    "/console/workflows",
    "/console/workflow?name=pay",
    "/console/costs",
    "/console/costs?user_id=u7",
    "/console/decisions",
    "/console/webhooks",
];

pub async fn run(server: &Server) -> Result<()> {
    let began = Instant::now();
    fill(server, "rare", 0..10).await?;
    fill(server, "pay", 10..DECIDED + 10).await?;
    fill(server, "answer", DECIDED + 10..THREADS - OPEN + 10).await?;
    let before = settled_memory(server).await?;
    fill(server, "pay", THREADS - OPEN + 10..THREADS).await?;
    let after = settled_memory(server).await?;
    println!(
        "lists: filled in {:.0} s; {before:.0} MiB before {OPEN} runs paused, {after:.0} MiB after",
        began.elapsed().as_secs_f64()
    );

    let cookie = server.console_cookie().await?;
    for page in PAGES {
        let mut times = Vec::new();
        for _ in 0..21 {
            let began = Instant::now();
            server
                .client
                .get(format!("{}{page}", server.url))
                .header("cookie", &cookie)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?;
            times.push(ms(began.elapsed()));
        }
        println!("  p50 {:6.1} ms, worst {:6.1} ms  {page}", percentile(&mut times, 0.5), percentile(&mut times, 1.0));
    }
    Ok(())
}

async fn fill(server: &Server, workflow: &str, threads: Range<usize>) -> Result<()> {
    let start = async |index: usize| {
        let body = json!({ "workflow": workflow, "user_id": format!("u{}", index % USERS), "input": { "question": "The printer is on fire." } });
        let mut status: Value = server.post(format!("t-{index}"), "run?wait=30", &body).await?;
        let is_decided = workflow == "pay" && index < DECIDED + 10;
        if is_decided {
            let decision = json!({ "interrupt_id": status["interrupts"][0]["id"], "decision": "approve" });
            status = server.post(format!("t-{index}"), "resume?wait=30", &decision).await?;
        }
        ensure!(
            status["status"] == if is_decided || workflow == "answer" { "completed" } else { "interrupted" },
            "wrong answer: {status}"
        );
        Ok(())
    };
    stream::iter(threads).map(start).buffer_unordered(128).try_collect().await
}

/// Once the webhooks have gone out.
async fn settled_memory(server: &Server) -> Result<f64> {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let pending: Value = server
            .client
            .get(format!("{}/v1/webhooks/deliveries?status=pending", server.url))
            .send()
            .await?
            .json()
            .await?;
        if pending["items"] == json!([]) {
            return server.memory_mib();
        }
    }
}
