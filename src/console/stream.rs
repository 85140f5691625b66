//! A thread's event stream, which ends with the session that opened it.

use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::http::HeaderMap;
use futures_util::{StreamExt, stream};

use super::answer::Answer;
use super::visit::Visit;
use crate::access::Session;
use crate::api::Shared;
use crate::api::threads::events_of;

const SESSION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn follow_events(visit: Visit, headers: HeaderMap) -> Answer {
    let response = events_of(&visit.api, &visit.caller, visit.query.text("id"), visit.query.read()?, &headers).await?;
    Ok(match visit.session {
        Some(session) if response.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream") => {
            response.map(|body| end_with_session(body, visit.api, session))
        }
        _ => response,
    })
}

/// Any replica can end a session, so the store is read before each chunk is sent, and at intervals in between.
fn end_with_session(body: Body, api: Shared, session: Session) -> Body {
    let state = (body.into_data_stream(), api, session);
    Body::from_stream(stream::try_unfold(state, async |(mut chunks, api, session)| {
        loop {
            let next = tokio::time::timeout(SESSION_CHECK_INTERVAL, chunks.next()).await;
            if !api.service.gate.is_signed_in(&session).await? {
                return Ok::<_, BoxError>(None);
            }
            if let Ok(chunk) = next {
                return Ok(chunk.transpose()?.map(|chunk| (chunk, (chunks, api, session))));
            }
        }
    }))
}
