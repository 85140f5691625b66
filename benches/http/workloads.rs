//! Each workload prints its own lines of figures.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::mock::{Mock, TOKEN_GAP, TOKENS};
use crate::server::{Server, binary};

const PASSES: usize = 3;

pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub async fn start(first: Server, mock_url: &str) -> Result<()> {
    let with_migration = ms(first.ready_after);
    tokio::time::sleep(Duration::from_secs(2)).await;
    let idle = first.memory_mib()?;
    drop(first);
    let mut again = Vec::new();
    for _ in 0..5 {
        again.push(ms(Server::start("project", mock_url).await?.ready_after));
    }
    println!(
        "start: ready in {:.0} ms ({with_migration:.0} ms on an empty database), {idle:.1} MiB idle",
        percentile(&mut again, 0.5)
    );
    Ok(())
}

/// Each client starts a run on a new thread, waits for its end, and starts the next.
pub async fn closed_loop(server: &Server, mock: &Mock, workload: &str) -> Result<()> {
    let calls_per_run = if matches!(workload, "calls10" | "agent") { 10 } else { 0 };
    pass(server, workload, 64, Duration::from_secs(2)).await?;
    for (clients, seconds) in [(64, 8), (1, 2)] {
        let mut passes = Vec::new();
        for _ in 0..PASSES {
            let before = server.database_use().await?;
            let (began, cpu, calls) = (Instant::now(), server.cpu_ms()?, mock.tool_calls());
            let mut times = pass(server, workload, clients, Duration::from_secs(seconds)).await?;
            let (runs, took, after) = (times.len() as f64, began.elapsed(), server.database_use().await?);
            ensure!(mock.tool_calls() - calls == times.len() as u64 * calls_per_run, "a call was lost or repeated");
            let rest = format!(
                "p50 {:.2} ms, p99 {:.2} ms; for a run, {:.3} ms of CPU here, {:.3} in Postgres, and {:.1} KiB stored",
                percentile(&mut times, 0.5),
                percentile(&mut times, 0.99),
                (server.cpu_ms()? - cpu) / runs,
                (after.cpu_ms - before.cpu_ms) / runs,
                (after.bytes - before.bytes) / runs / 1024.0,
            );
            passes.push((runs / took.as_secs_f64(), rest));
        }
        passes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (rate, rest) = &passes[PASSES / 2];
        println!("{workload}, {clients} at once: {rate:.0} runs/s, {rest}; {:.0} MiB", server.memory_mib()?);
    }
    Ok(())
}

/// `calls10` without a break, on a database that keeps growing.
pub async fn soak(server: &Server, mock: &Mock) -> Result<()> {
    let mut first = None;
    for minute in 1..=20 {
        let (began, calls) = (Instant::now(), mock.tool_calls());
        let mut times = pass(server, "calls10", 64, Duration::from_secs(60)).await?;
        ensure!(mock.tool_calls() - calls == times.len() as u64 * 10, "a call was lost or repeated");
        let rate = times.len() as f64 / began.elapsed().as_secs_f64();
        let (share, p99) = (100.0 * rate / *first.get_or_insert(rate), percentile(&mut times, 0.99));
        println!(
            "soak, minute {minute}: {rate:.0} runs/s, {share:.0}% of the first, p99 {p99:.0} ms, {:.1} MiB",
            server.memory_mib()?
        );
    }
    Ok(())
}

async fn pass(server: &Server, workload: &str, clients: usize, length: Duration) -> Result<Vec<f64>> {
    let (end, start) = (Instant::now() + length, json!({ "workflow": workload }));
    let client = async |_| {
        let mut times = Vec::new();
        while Instant::now() < end {
            let (thread, began) = (Uuid::new_v4(), Instant::now());
            let mut status = server.post(thread, "run?wait=30", &start).await?;
            let mut steps = 10;
            if workload == "approval" {
                let decision = json!({ "interrupt_id": status["interrupts"][0]["id"], "decision": "approve" });
                (status, steps) = (server.post(thread, "resume?wait=30", &decision).await?, 3);
            }
            times.push(ms(began.elapsed()));
            let messages = status["state"]["messages"].as_array().into_iter().flatten();
            let whole = messages.filter(|message| message.as_str().is_some_and(|text| text.len() == 200)).count();
            let is_right = match workload {
                "agent" => status["state"]["answer"] == "done",
                _ => status["state"]["counter"] == steps && whole == steps,
            };
            ensure!(status["status"] == "completed" && is_right, "wrong answer: {status}");
        }
        Ok(times)
    };
    Ok(try_join_all((0..clients).map(client)).await?.concat())
}

pub async fn long_thread(server: &Server) -> Result<()> {
    let (thread, empty) = (Uuid::new_v4(), server.database_use().await?.bytes);
    let (mut times, mut sizes) = (Vec::new(), Vec::new());
    for turn in 1..=1000 {
        // Random, so that compression cannot hide growth.
        let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(1024).collect();
        let (body, began) = (json!({ "workflow": "long-thread", "input": { "messages": [text] } }), Instant::now());
        let status = server.post(thread, "run?wait=30&fields=counter,message_bytes", &body).await?;
        times.push(ms(began.elapsed()));
        ensure!(status["state"] == json!({ "counter": turn, "message_bytes": turn * 1024 }), "wrong answer: {status}");
        if turn % 500 == 0 {
            let stored = (server.database_use().await?.bytes - empty) / f64::from(1 << 20);
            sizes.push(format!(", {stored:.1} MiB stored at turn {turn}"));
        }
    }
    let (early, late) = (percentile(&mut times[5..55], 0.5), percentile(&mut times[950..], 0.5));
    println!("long-thread: p50 {early:.2} ms for turns 6 to 55, {late:.2} ms for the last 50{}", sizes.concat());
    Ok(())
}

pub async fn stream(server: &Server, mock: &Mock) -> Result<()> {
    for streams in [10, 50, 500, 1000] {
        let client = async |index: u32| {
            tokio::time::sleep(TOKEN_GAP * TOKENS * index / streams).await;
            Ok::<_, anyhow::Error>([one_stream(server, mock).await?, one_stream(server, mock).await?].concat())
        };
        let cpu = server.cpu_ms()?;
        let mut delays = try_join_all((0..streams).map(client)).await?.concat();
        let (p50, p99, cpu) = (
            percentile(&mut delays, 0.5),
            percentile(&mut delays, 0.99),
            (server.cpu_ms()? - cpu) / f64::from(streams * 2),
        );
        println!(
            "stream, {streams} at once: added delay p50 {p50:.1} ms, p99 {p99:.1} ms, {cpu:.1} ms of CPU a stream, {:.0} MiB",
            server.memory_mib()?
        );
    }
    Ok(())
}

/// For each token, the time from the mock to this client.
async fn one_stream(server: &Server, mock: &Mock) -> Result<Vec<f64>> {
    let began = Instant::now();
    let request =
        server.request(Uuid::new_v4(), "run", &json!({ "workflow": "stream" })).header("accept", "text/event-stream");
    let mut events = std::pin::pin!(sse_stream::SseByteStream::new(request.send().await?.bytes_stream()));
    let (mut delays, mut last) = (Vec::new(), None);
    while let Some(event) = events.next().await.transpose()? {
        if event.event.as_deref() == Some("token") {
            let token: Value = serde_json::from_str(&event.data.unwrap_or_default())?;
            for sent in token["text"].as_str().unwrap_or_default().split_whitespace() {
                delays.push(ms(mock.epoch.elapsed() - Duration::from_micros(sent.parse()?)));
            }
        }
        last = event.event;
    }
    ensure!(delays.len() == TOKENS as usize && last.as_deref() == Some("run.completed"), "a stream was not whole");
    ensure!(began.elapsed() < TOKEN_GAP * TOKENS + Duration::from_secs(1), "a stream had to wait for its turn");
    Ok(delays)
}

/// The whole command, on agents with schemas, templates and routes that loop.
pub fn check() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir(folder.path().join("workflows"))?;
    std::fs::write(folder.path().join("heddle.yaml"), "format: 1\nmodels: { m: { provider: openai, model: x } }")?;
    for count in [500, 5000] {
        let node = |index: usize| {
            let (back, next) = (
                index.saturating_sub(index % 7),
                if index + 1 < count { format!("n{}", index + 1) } else { "end".into() },
            );
            format!(
                "  n{index}:\n    agent: {{ model: m, prompt: 'Step {index}: {{{{ state.log | newest(3) }}}}', \
                 output: {{ type: object, properties: {{ again: {{ type: boolean }} }} }} }}\n    \
                 set: {{ log: ['{{{{ result.text }}}}'] }}\n    \
                 next: [{{ when: result.output.again and run.step < 40, to: n{back} }}, {{ to: {next} }}]\n"
            )
        };
        let nodes: String = (0..count).map(node).collect();
        std::fs::write(
            folder.path().join("workflows/w.yaml"),
            format!("format: 1\nname: w\nstate: {{ log: {{ reducer: append }} }}\nstart: n0\nnodes:\n{nodes}"),
        )?;
        let mut times = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            let output =
                std::process::Command::new(binary()).args(["check", "--config"]).arg(folder.path()).output()?;
            times.push(ms(began.elapsed()));
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        println!("check: {:.0} ms for {count} nodes", percentile(&mut times, 0.5));
    }
    Ok(())
}
