//! The HTTP client of the MCP SDK's streamable HTTP transport.
//!
//! The SDK's own client rounds long numbers, and discards the status of many error responses. So POST requests, which
//! carry the tool calls, are sent here.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStream, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};

use super::preserve_numbers;
use crate::actions::tool::response::ErrorResponse;
use crate::transport;

pub type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
/// The SDK uses an older `sse_stream`, and does not export its event type.
type Event = <BoxedSseResponse as TryStream>::Ok;

#[derive(Clone)]
pub struct HttpClient(reqwest::Client);

impl HttpClient {
    /// The client follows the same rules as `transport`.
    pub fn new(url: &str) -> reqwest::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .user_agent(transport::USER_AGENT)
            .redirect(Policy::custom(follow_trailing_slash))
            .retry(reqwest::retry::never())
            .connect_timeout(transport::CONNECT_WITHIN)
            .pool_idle_timeout(transport::MAX_IDLE_TIME_IF_NOT_IDEMPOTENT);
        if url.parse().is_ok_and(|uri| transport::select_proxy(&uri).is_none()) {
            builder = builder.no_proxy();
        }
        builder.build().map(Self)
    }
}

/// Starlette redirects `/mcp` to `/mcp/`. No other redirect is followed, because the headers hold credentials.
fn follow_trailing_slash(attempt: Attempt) -> Action {
    let keeps_method = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let target = attempt.url();
    let is_same_endpoint = matches!(attempt.previous(), [original]
        if original.origin() == target.origin()
            && original.path().trim_end_matches('/') == target.path().trim_end_matches('/'));
    if keeps_method && is_same_endpoint { attempt.follow() } else { attempt.stop() }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        _bearer_token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let mut request = self
            .0
            .post(&*uri)
            .json(&message)
            .header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"))
            .headers(HeaderMap::from_iter(headers));
        if let Some(session_id) = &session_id {
            request = request.header(HEADER_SESSION_ID, &**session_id);
        }
        let response = request.send().await?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && session_id.is_some() {
            return Err(HttpError::SessionExpired);
        }
        let request_id = if let ClientJsonRpcMessage::Request(request) = message { Some(request.id) } else { None };
        if !status.is_success() {
            return read_error_response(response, request_id).await;
        }
        if request_id.is_none() || matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let session_id = get_header(&response, HEADER_SESSION_ID);
        let content_type = get_header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
        if content_type.to_ascii_lowercase().starts_with(EVENT_STREAM_MIME_TYPE) {
            return Ok(StreamableHttpPostResponse::Sse(stream_events(response), session_id));
        }
        let body = read_body(response).await?;
        Ok(StreamableHttpPostResponse::Json(serde_json::from_slice(&preserve_numbers(&body))?, session_id))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        bearer_token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session_id, bearer_token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        bearer_token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, HttpError> {
        let events = self.0.get_stream(uri, session_id, last_event_id, bearer_token, headers).await?;
        // A resumed stream carries the result of a call.
        Ok(events.map_ok(preserve_event_numbers).boxed())
    }
}

fn get_header(response: &Response, name: &str) -> Option<String> {
    response.headers().get(name)?.to_str().ok().map(String::from)
}

async fn read_error_response(
    response: Response,
    request_id: Option<RequestId>,
) -> Result<StreamableHttpPostResponse, HttpError> {
    let status = response.status();
    let retry_after = transport::parse_retry_after(response.headers());
    let content_type = get_header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
    let body = read_body(response).await.unwrap_or_default();
    // The protocol sends its own errors, such as an unsupported version, with these statuses.
    if matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)
        && let Ok(ServerJsonRpcMessage::Error(mut error)) = serde_json::from_slice(&body)
    {
        // Python's SDK sends the id `server-error`. The request would match no response, and time out.
        error.id = request_id;
        return Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(error), None));
    }
    Err(HttpError::Io(std::io::Error::other(ErrorResponse::new(status, retry_after, &content_type, &body))))
}

fn stream_body(response: Response) -> impl Stream<Item = Result<bytes::Bytes, HttpError>> {
    let mut byte_count = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk?;
        byte_count += chunk.len();
        if byte_count > transport::LARGEST_ANSWER {
            return Err(HttpError::ResponseBodyTooLarge { max_size: transport::LARGEST_ANSWER });
        }
        Ok(chunk)
    })
}

async fn read_body(response: Response) -> Result<Vec<u8>, HttpError> {
    Ok(stream_body(response).try_collect::<Vec<_>>().await?.concat())
}

fn stream_events(response: Response) -> BoxedSseResponse {
    sse_stream::SseByteStream::new(stream_body(response))
        .map_ok(convert_event)
        .map_ok(preserve_event_numbers)
        .map_err(|error| SseError::Body(error.into()))
        .boxed()
}

#[allow(clippy::field_reassign_with_default, reason = "a struct literal cannot name this type alias")]
fn convert_event(source: sse_stream::Sse) -> Event {
    let mut event = Event::default();
    event.event = source.event;
    event.data = source.data;
    event.id = source.id;
    event.retry = source.retry;
    event
}

fn preserve_event_numbers(mut event: Event) -> Event {
    event.data = event.data.map(|data| String::from_utf8_lossy(&preserve_numbers(data.as_bytes())).into_owned());
    event
}
