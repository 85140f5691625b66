//! What each case does with its size.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use uuid::Uuid;

use super::inputs::{prose, records, remark};
use super::interfaces::{self, LAST_WORD, READS, READS_OF_MANY_RUNS};
use super::trial::{Trial, ensure_holds, ensure_state, order, text, within_limit};
use crate::server::project_folder;
use crate::{corpus, retrieval};

/// The default of `limits.max_concurrent_runs`.
const PLACES: usize = 1024;

async fn side_by_side(count: usize, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|index| act(index)).buffer_unordered(64).try_collect().await
}

pub async fn state_of_text(trial: &mut Trial<'_>) -> Result<()> {
    let rest = prose(trial.size) + LAST_WORD;
    let data = format!(".{rest}");
    state(trial, json!(data), rest.into()).await?;
    let tools = json!({ "tool": vec![json!({ "result": {} }); 4] });
    let test = json!({ "input": { "data": data }, "tools": tools, "expect": { "state": { "counter": 10 } } });
    interfaces::test(trial, "carry", test).await
}

/// Without `heddle test`, as a test file may hold only 500,000 values.
pub async fn state_of_records(trial: &mut Trial<'_>) -> Result<()> {
    let mut data = records(trial.size);
    data.push(json!({ "note": LAST_WORD }));
    let rest = data[1..].into();
    state(trial, data.into(), rest).await
}

/// `rest` is `data` without its first item, which is how the workflow leaves it.
async fn state(trial: &mut Trial<'_>, data: Value, rest: Value) -> Result<()> {
    *trial.mock.document.lock() = data.to_string().into();
    let input = Value::from_iter([("data", data)]);
    let thread = trial.sample_runs("carry", input, Value::from_iter([("counter", json!(10)), ("data", rest)])).await;
    interfaces::read(trial, thread, READS).await?;
    trial.sample_offline("heddle run", &["run", "carry"], &project_folder("project"), LAST_WORD).await;
    Ok(())
}

pub async fn fan_out(trial: &Trial<'_>, workflow: &str) -> Result<()> {
    let items = records(trial.size);
    trial.sample_runs(workflow, json!({ "items": items }), json!({ "results": items })).await;
    Ok(())
}

pub async fn children(trial: &Trial<'_>) -> Result<()> {
    let text = prose(10_000);
    let expected = json!({ "text": text.clone() + &".".repeat(trial.size) });
    trial.sample_runs("nest", json!({ "depth": trial.size, "text": text }), expected).await;
    Ok(())
}

pub async fn agent(trial: &Trial<'_>) -> Result<()> {
    trial.sample_runs("rounds", json!({ "rounds": trial.size }), json!({ "results": trial.size })).await;
    Ok(())
}

fn script_input_and_total(count: usize) -> (Value, Value) {
    (json!({ "records": records(count) }), json!({ "total": (0..count).sum::<usize>() }))
}

pub async fn script_state(trial: &Trial<'_>) -> Result<()> {
    let (input, total) = script_input_and_total(trial.size);
    trial.sample_runs("script", input, total).await;
    Ok(())
}

pub async fn script_runs(trial: &Trial<'_>) -> Result<()> {
    let run = async |_| {
        let (input, total) = script_input_and_total(fastrand::usize(1..10));
        ensure_state(&trial.server.post(Uuid::new_v4(), "run?wait=60", &order("script", input)).await?, &total)
    };
    trial.once("all runs", async || side_by_side(trial.size, &run).await).await
}

/// Builds a thread of `earlier` turns, and times the next ones.
async fn converse(trial: &mut Trial<'_>, earlier: impl Fn() -> String) -> Result<Uuid> {
    let (thread, mut messages) = (Uuid::new_v4(), 0);
    let mut turn = async |trial: &Trial<'_>, said: String, wants_reply: bool| {
        let body = order("chat", json!({ "messages": [said], "wants_reply": wants_reply }));
        let expected = json!({ "counter": messages + 1 });
        messages += 1 + usize::from(wants_reply);
        ensure_state(&trial.server.post(thread, "run?wait=60&fields=counter", &body).await?, &expected)
    };
    let talk = async {
        for _ in 0..trial.size {
            turn(trial, earlier(), false).await?;
        }
        Ok(())
    };
    within_limit(talk).await?;
    // A fixed number of turns, as a time's worth would lengthen the smaller thread by half.
    for (part, wants_reply) in [("10 late turns", false), ("10 late turns with a model", true)] {
        let late_turns = async || {
            for _ in 0..10 {
                turn(trial, remark(), wants_reply).await?;
            }
            Ok(())
        };
        trial.once(part, late_turns).await?;
    }
    trial.server.restart().await?;
    trial.once("cold resume", async || turn(trial, LAST_WORD.into(), false).await).await?;
    Ok(thread)
}

/// The larger one is past what the server keeps of threads between their turns.
pub async fn thread_of_documents(trial: &mut Trial<'_>) -> Result<()> {
    converse(trial, || prose(fastrand::usize(..200_000))).await.map(drop)
}

pub async fn thread(trial: &mut Trial<'_>) -> Result<()> {
    let thread = converse(trial, remark).await?;
    interfaces::read(trial, thread, READS).await?;
    interfaces::read(trial, thread, READS_OF_MANY_RUNS).await?;

    let tested_turn =
        |count: usize| json!({ "input": { "messages": [remark()] }, "expect": { "state": { "counter": count } } });
    let mut test = tested_turn(1);
    test["then"] = (2..=trial.size).map(tested_turn).collect();
    interfaces::test(trial, "chat", test).await
}

pub async fn subscribers(trial: &Trial<'_>) -> Result<()> {
    const CALLS: usize = 50;
    let (thread, gate) = (Uuid::new_v4(), trial.mock.gate.write().await);
    text(trial.server.request(thread, "run", &order("relay", json!({ "items": records(CALLS) })))).await?;
    let (mut streams, mut gate, mut bodies) = (Vec::new(), Some(gate), Vec::new());
    let subscribe = |_| trial.server.get(&format!("/v1/threads/{thread}/events")).send();
    let join = async || {
        streams = try_join_all((0..trial.size).map(subscribe)).await?;
        Ok(())
    };
    trial.once("joining", join).await?;
    let follow = async || {
        gate.take();
        bodies = try_join_all(streams.drain(..).map(reqwest::Response::text)).await?;
        Ok(())
    };
    trial.once("following", follow).await?;
    ensure!(bodies[0].matches("event: tool.completed").count() == CALLS, "a stream lacks events");
    ensure!(bodies.iter().all(|body| *body == bodies[0]), "the streams differ");
    ensure_holds(&bodies[0], "run.completed")
}

pub async fn backlog(trial: &Trial<'_>) -> Result<()> {
    let server = &trial.server;
    let start = async |workflow| {
        text(server.request(Uuid::new_v4(), "run", &order(workflow, json!({ "items": [remark()] })))).await
    };
    let mut gate = Some(trial.mock.gate.write().await);
    side_by_side(PLACES, async |_| start("relay").await.map(drop)).await?;
    let enqueue = async |_| ensure_holds(&start("fan-out").await?, r#""queued""#);
    trial.once("accepting", async || side_by_side(trial.size, &enqueue).await).await?;
    let drain = async || {
        gate.take();
        for status in ["queued", "running"] {
            while text(server.get(&format!("/v1/threads?status={status}&limit=1"))).await?.contains("thread_id") {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    };
    trial.once("draining", drain).await?;
    let has_all = |printed: String| {
        ensure!(printed.lines().count() == 1 + PLACES + trial.size, "not every run completed");
        Ok(())
    };
    let list = async || trial.command(&["threads", "--all", "--status", "completed"]).await;
    trial.sample("heddle threads --all", list, has_all).await;
    Ok(())
}

pub async fn indexing(trial: &Trial<'_>) -> Result<()> {
    let (server, documents) = (&trial.server, trial.size as u64);
    // The mock makes its vectors at their first use.
    corpus::embed("w0");
    let index = async || {
        retrieval::store_documents(server, documents, 1).await?;
        retrieval::await_embeddings(server, documents).await
    };
    trial.once("storing and embedding", index).await?;
    let search = async || {
        let sought = retrieval::passage(fastrand::u64(..documents));
        let found = retrieval::post(server, "knowledge/manuals/search", json!({ "query": sought })).await?;
        ensure_holds(&found["items"][0]["text"].to_string(), &sought)
    };
    trial.once("first search", &search).await?;
    trial.sample("a later search", &search, Ok).await;
    Ok(())
}
