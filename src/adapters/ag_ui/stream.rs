//! The answer to a request: server-sent events, from `RUN_STARTED` to `RUN_FINISHED` or `RUN_ERROR`.

use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;

use super::open::Opened;
use super::translate::Translator;
use super::watch::Watch;
use crate::api::Problem;
use crate::api::sse::kept_open;

pub fn respond(mut translator: Translator, opened: Result<Opened, Problem>, heartbeat: Duration) -> Response {
    let mut following = None;
    match opened {
        Ok(Opened::Following(watch, before)) => {
            translator.pick_up(&before);
            following = Some(watch);
        }
        Ok(Opened::Dismissed) => translator.dismiss(),
        Err(problem) => translator.fail(problem.code, &problem.detail),
    }
    let chunks = stream::unfold((translator, following), async |(mut translator, mut following)| {
        let chunk = next_chunk(&mut translator, &mut following).await?;
        Some((Ok(chunk), (translator, following)))
    });
    kept_open("text/event-stream", chunks, heartbeat, b": heartbeat\n\n")
}

async fn next_chunk(translator: &mut Translator, following: &mut Option<Box<Watch>>) -> Option<Bytes> {
    loop {
        if let Some(chunk) = translator.take_output() {
            return Some(chunk);
        }
        match following.as_mut()?.next(|document| translator.hear(document)).await {
            Ok(None) => continue,
            Ok(Some(status)) => translator.finish(&status),
            // A client takes a stream that merely stops for a run that went well.
            Err(problem) => translator.fail(problem.code, &problem.detail),
        }
        *following = None;
    }
}
