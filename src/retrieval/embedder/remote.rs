//! OpenAI's `/embeddings`, which many other servers speak too.

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout_at;

use crate::journal::{Charge, Usage};
use crate::retrieval::terms::Side;
use crate::settings::Model;
use crate::transport;
use crate::value::Period;
use crate::value::json::{self, joined};

const WHO: &str = "the embedding model";

#[derive(Deserialize)]
struct Answer {
    data: Vec<Item>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

pub async fn embed(
    client: &transport::Client,
    model: &Model,
    side: Side,
    texts: &[String],
    bill: &mut Option<Charge>,
) -> anyhow::Result<Vec<Vec<f32>>> {
    let mut url = url::Url::parse(model.base_url())?;
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("embeddings");
    let body = joined(json!({ "model": model.name(), "input": texts }), model.options.clone());
    // Somebody waits for a query, and keywords will do.
    let limit = model.timeout.unwrap_or(Period::seconds(if side == Side::Query { 5 } else { 60 }));
    let headers = model.credentials(("authorization", "Bearer "));
    let request = transport::Request::new(hyper::Method::POST, &url, headers, Some(json::bytes(&body)));
    let request = request.map_err(|cause| transport::not_called(WHO, cause))?;
    let (deadline, late) = (tokio::time::Instant::now() + limit.0, |_| transport::timed_out(WHO, limit));

    // Until the answer says otherwise, the call may have been billed.
    *bill = Some(Charge::default());
    let response = timeout_at(deadline, client.send(WHO, request)).await.map_err(late).flatten();
    let fate = response.as_ref().map_or_else(
        |error| Some(error.fate),
        |answer| (!answer.status().is_success()).then(|| transport::fate(answer.status())),
    );
    if fate.is_some_and(|fate| !fate.is_unknown()) {
        *bill = None;
    }
    let mut response = response?;
    ensure!(!matches!(response.status().as_u16(), 400 | 413 | 422), super::Refused(response.status()));
    if let Some(delay) = response.retry_after().filter(|_| !response.status().is_success()) {
        return Err(super::Throttled { status: response.status(), delay: delay.0 }.into());
    }
    // Its body could quote the key or the text.
    ensure!(response.status().is_success(), "{WHO} answered {}", response.status());
    let answer = serde_json::from_slice(&timeout_at(deadline, response.body()).await.map_err(late)??).ok();
    let Answer { mut data, usage } = answer.context("the embedding model's answer is not a list of vectors")?;

    let tokens = usage.and_then(|usage| usage.prompt_tokens.or(usage.total_tokens));
    let usage = tokens.map(|input_tokens| Usage { input_tokens, ..Usage::default() });
    *bill = Some(Charge { usage, usd: usage.and_then(|usage| model.cost(usage)) });
    data.sort_by_key(|item| item.index);
    Ok(data.into_iter().map(|item| item.embedding).collect())
}
