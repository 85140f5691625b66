//! A thread's events, as a stream or as a page.

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, NoContent, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::access::Caller;
use crate::api::answer::{Answer, Either, Shaped};
use crate::api::caller::Listener;
use crate::api::extract::{Limit, PathId, Query, accepts, text_header};
use crate::api::openapi::{Input, Operation};
use crate::api::sse::EventStream;
use crate::api::{Api, Problem, Shared};
use crate::service::view::{Page, shapes};

const LAST_SEEN: &str = "Last-Event-ID";

type Events = Answer<Either<Shaped<Page<shapes::Event>>, Either<EventStream, NoContent>>>;

/// Takes other parameters too, as `EventSource` polyfills add their own.
#[derive(Deserialize, JsonSchema)]
pub struct PageQuery {
    /// Only this run's events.
    run_id: Option<Uuid>,
    /// The `seq` of the last event that was seen.
    #[serde(default)]
    after: u64,
    /// How many events a page holds: 1000 unless given.
    limit: Option<Limit>,
}

pub struct EventHeaders {
    last_seen: Option<u64>,
    wants_page: bool,
}

impl EventHeaders {
    fn of(headers: &HeaderMap) -> Answer<Self> {
        let not_a_number = |_| {
            Problem::new(StatusCode::BAD_REQUEST, "invalid_header", format!("`{LAST_SEEN}` must be an event's `seq`"))
                .at(LAST_SEEN)
        };
        let last_seen = text_header(headers, LAST_SEEN)?.filter(|id| !id.is_empty()).map(str::parse);
        let wants_page = accepts(headers, "application/json") && !accepts(headers, "text/event-stream");
        Ok(Self { last_seen: last_seen.transpose().map_err(not_a_number)?, wants_page })
    }
}

impl FromRequestParts<Shared> for EventHeaders {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Answer<Self> {
        Self::of(&parts.headers)
    }
}

impl Input for EventHeaders {
    fn describe(operation: &mut Operation) {
        let schema = json!({ "description": "As `after`, which it overrules.", "type": "integer", "minimum": 0 });
        operation.parameter("header", LAST_SEEN, false, schema);
    }
}

pub async fn events(
    State(api): State<Shared>,
    Listener(caller): Listener,
    PathId(id): PathId,
    Query(query): Query<PageQuery>,
    headers: EventHeaders,
) -> Events {
    answer(&api, &caller, &id, query, headers).await
}

pub async fn events_of(
    api: &Api,
    caller: &Caller,
    id: &str,
    query: PageQuery,
    headers: &HeaderMap,
) -> Answer<Response> {
    Ok(answer(api, caller, id, query, EventHeaders::of(headers)?).await?.into_response())
}

async fn answer(api: &Api, caller: &Caller, id: &str, query: PageQuery, headers: EventHeaders) -> Events {
    let (thread, after) = (api.service.thread(caller, id)?, headers.last_seen.unwrap_or(query.after));
    if headers.wants_page {
        return Ok(Either::First(Shaped::of(thread.events(query.run_id, after, Limit::or(query.limit, 1000)).await?)));
    }
    let subscription = thread.follow(query.run_id, after).await?;
    // A browser's `EventSource` reconnects to a stream that has ended, until it is told 204.
    Ok(Either::Second(if subscription.is_spent() {
        Either::Second(NoContent)
    } else {
        Either::First(EventStream(subscription, api.heartbeat))
    }))
}
