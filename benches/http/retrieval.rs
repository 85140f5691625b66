//! Searches of 100,000 passages in ten versions, and of 1,000,000 memories of 10,000 users.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::corpus::{embed, exact_top_ten, text};
use crate::server::Server;
use crate::workloads::{ms, percentile};

const DOCUMENTS: u64 = 10_000;
const SECTIONS: u64 = 10;
const USERS: u64 = 10_000;
const MEMORIES: u64 = 100;
const QUERIES: u64 = 200;

pub fn passage(number: u64) -> String {
    text(number, 80)
}

fn memory(user: u64, number: u64) -> String {
    text((1 << 32) + user * MEMORIES + number, 16)
}

fn query(number: u64) -> String {
    text((2 << 32) + number, 10)
}

fn version(number: u64) -> String {
    format!("v{}", number % 10)
}

pub async fn post(server: &Server, path: &str, body: Value) -> Result<Value> {
    Ok(server
        .client
        .post(format!("{}/v1/{path}", server.url))
        .json(&body)
        .send()
        .await?
        .error_for_status()?
        .json()
        .await?)
}

pub async fn run(server: &Server) -> Result<()> {
    fill(server).await?;
    let with_vector = |text: String| (text.clone(), embed(&text));
    let passages: Vec<_> = (0..DOCUMENTS * SECTIONS).map(passage).map(with_vector).collect();
    let search = |number: u64, version: Option<String>, mode: &str| json!({ "query": query(number), "limit": 10, "filter": { "version": version }, "mode": mode });
    let began = Instant::now();
    post(server, "knowledge/manuals/search", search(0, None, "hybrid")).await?;
    println!("  the first search, which loads the collection: {:.1} s", began.elapsed().as_secs_f64());

    for is_filtered in [false, true] {
        let (mut found, wanted) = (0, |number| is_filtered.then(|| version(number)));
        for number in 0..QUERIES {
            let among = (0..)
                .zip(&passages)
                .filter(|(place, _)| wanted(number).is_none_or(|wanted| wanted == version(place / SECTIONS)));
            let answer = post(server, "knowledge/manuals/search", search(number, wanted(number), "vectors")).await?;
            found += shared(&answer, exact_top_ten(&query(number), among.map(|(_, passage)| passage)));
        }
        println!(
            "  knowledge, {}: {:.1}% of the exact top ten",
            if is_filtered { "one version" } else { "no filter" },
            found as f64 * 10.0 / QUERIES as f64
        );
        for mode in ["keywords", "hybrid"] {
            time(mode, async |number| {
                post(server, "knowledge/manuals/search", search(number, wanted(number), mode)).await
            })
            .await?;
        }
        let start =
            |number| json!({ "workflow": "find", "input": { "query": query(number), "version": wanted(number) } });
        let in_run = async |number| {
            Ok(
                json!({ "items": server.post(uuid::Uuid::new_v4(), "run?wait=30", &start(number)).await?["state"]["found"] }),
            )
        };
        time("hybrid, as a whole run", in_run).await?;
    }

    // Each query is on the topics of one of that user's memories.
    let user = |number: u64| number * 37 % USERS;
    let asked = |number: u64| text((1 << 32) + user(number) * MEMORIES, 8);
    let recall = async |number: u64, mode: &str| {
        post(
            server,
            &format!("users/u{}/memories/search", user(number)),
            json!({ "query": asked(number), "limit": 10, "mode": mode }),
        )
        .await
    };
    let mut found = 0;
    for number in 0..QUERIES {
        let own: Vec<_> = (0..MEMORIES).map(|place| memory(user(number), place)).map(with_vector).collect();
        found += shared(&recall(number, "vectors").await?, exact_top_ten(&asked(number), own.iter()));
    }
    println!("  memories: {:.1}% of the exact top ten", found as f64 * 10.0 / QUERIES as f64);
    time("hybrid", async |number| recall(number, "hybrid").await).await?;
    println!("  {:.0} MiB", server.memory_mib()?);
    Ok(())
}

fn shared(answer: &Value, exact: Vec<&str>) -> usize {
    answer["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|item| exact.iter().any(|text| item["text"] == *text))
        .count()
}

/// On queries that have not been asked yet. The mock's time and the ledger's commit are included.
async fn time(what: &str, ask: impl AsyncFn(u64) -> Result<Value>) -> Result<()> {
    let (mut times, first) = (Vec::new(), fastrand::u64(QUERIES..1 << 20));
    for number in first..first + QUERIES {
        let began = Instant::now();
        let answer = ask(number).await?;
        times.push(ms(began.elapsed()));
        ensure!(answer["items"][0]["text"].is_string(), "wrong answer: {answer}");
    }
    println!("    {what}: p50 {:.1} ms, p95 {:.1} ms", percentile(&mut times, 0.5), percentile(&mut times, 0.95));
    Ok(())
}

pub async fn store_documents(server: &Server, documents: u64, sections: u64) -> Result<()> {
    let add = async |number: u64| {
        let text: String = (0..sections)
            .map(|place| format!("## Part {place}\n\n{}\n\n", passage(number * sections + place)))
            .collect();
        let document = json!({ "source": format!("{number}.md"), "version": version(number), "text": text });
        post(server, "knowledge/manuals/documents", document).await.map(drop)
    };
    stream::iter(0..documents).map(add).buffer_unordered(4).try_collect().await
}

/// The mock counts a token for each text.
pub async fn await_embeddings(server: &Server, passages: u64) -> Result<()> {
    loop {
        let costs: Value = server.get("/v1/costs?group_by=node").send().await?.json().await?;
        if costs["total"]["input_tokens"].as_u64() >= Some(passages) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn fill(server: &Server) -> Result<()> {
    let (began, at) = (Instant::now(), jiff::Timestamp::now());
    store_documents(server, DOCUMENTS, SECTIONS).await?;
    let stored = began.elapsed().as_secs_f64();
    await_embeddings(server, DOCUMENTS * SECTIONS).await?;
    println!(
        "retrieval: {DOCUMENTS} documents stored in {stored:.0} s, and embedded after {:.0} s",
        began.elapsed().as_secs_f64()
    );

    let began = Instant::now();
    let remember = async |user: u64| {
        let items: Value = (0..MEMORIES).map(|number| json!({ "text": memory(user, number), "at": at })).collect();
        post(server, &format!("users/u{user}/memories"), json!({ "items": items })).await?;
        // The first recall embeds them.
        post(server, &format!("users/u{user}/memories/search"), json!({ "query": query(user) })).await.map(drop)
    };
    stream::iter(0..USERS).map(remember).buffer_unordered(4).try_collect::<()>().await?;
    println!("  {} memories stored and embedded in {:.0} s", USERS * MEMORIES, began.elapsed().as_secs_f64());
    Ok(())
}
