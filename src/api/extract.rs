//! Extractors that refuse with a problem document naming the field at fault.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use futures_util::StreamExt;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::capacity::Share;
use super::{Api, Problem, Shared};
use crate::journal::Trace;
use crate::value::{excerpt, json};

/// The name in a route's path, or a tuple of its names.
pub struct PathId<T = String>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Shared> for PathId<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, api).await;
        let refuse = |_| Problem::new(StatusCode::BAD_REQUEST, "invalid_id", "the path is not percent-encoded UTF-8");
        path.map(|Path(id)| Self(id)).map_err(refuse)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Shared> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Problem> {
        Self::parse(parts.uri.query().unwrap_or_default())
    }
}

impl<T: DeserializeOwned> Query<T> {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let pairs = url::form_urlencoded::parse(text.as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        query.map(Self).map_err(|error| at_fault(StatusCode::BAD_REQUEST, "invalid_query", &error))
    }
}

/// A JSON body, whatever its `Content-Type` says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Shared> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Shared) -> Result<Self, Problem> {
        let malformed = |cause: String| {
            Problem::new(StatusCode::BAD_REQUEST, "malformed_json", format!("the body is not valid JSON: {cause}"))
        };
        let bytes = read(request, api).await?;
        let value = json::parse(&bytes).map_err(|error| malformed(error.to_string()))?;
        if !value.is_object() {
            let detail = format!("the body must be a JSON object, but is {}", json::describe(&value));
            return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_request", detail));
        }
        Self::of(value)
    }
}

impl<T: DeserializeOwned> Body<T> {
    pub fn of(value: json::Json) -> Result<Self, Problem> {
        serde_path_to_error::deserialize(value)
            .map(Self)
            .map_err(|error| at_fault(StatusCode::UNPROCESSABLE_ENTITY, "invalid_request", &error))
    }
}

pub async fn read(request: Request, api: &Api) -> Result<Vec<u8>, Problem> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let limit = api.max_request_bytes;
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("the body is larger than the limit of {limit} bytes"),
        )
    };
    let unreadable =
        |cause: &str| Problem::new(StatusCode::BAD_REQUEST, "unreadable_body", format!("the body {cause}"));
    let declared = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    if declared > limit && request.headers().contains_key(header::EXPECT) {
        return Err(too_large());
    }
    let share = request.extensions().get::<Arc<Share>>().cloned();
    let (mut chunks, mut bytes, mut refusal) = (request.into_body().into_data_stream(), Vec::new(), too_large());
    while declared.max(bytes.len()) <= limit {
        match tokio::time::timeout(PATIENCE, chunks.next()).await.map_err(|_| unreadable("stopped arriving"))? {
            Some(chunk) => bytes.extend_from_slice(&chunk.map_err(|_| unreadable("was cut off"))?),
            None => return Ok(bytes),
        }
        if let Some(Err(no_room)) = share.as_ref().map(|share| share.hold_body(bytes.len())) {
            refusal = no_room;
            break;
        }
    }
    drop(bytes);
    // Most clients read no answer until they have sent everything, and would see only a reset.
    let _ = tokio::time::timeout(Duration::from_secs(1), chunks.all(async |chunk| chunk.is_ok())).await;
    Err(refusal)
}

fn at_fault<E: std::fmt::Display>(
    status: StatusCode,
    code: &'static str,
    error: &serde_path_to_error::Error<E>,
) -> Problem {
    let cause = excerpt(&error.inner().to_string(), 400);
    let field = match error.path().iter().next() {
        Some(_) => excerpt(&error.path().to_string(), 100),
        // A missing field has no path, but serde's message names it.
        None => cause.split('`').nth(1).unwrap_or_default().to_owned(),
    };
    Problem::new(status, code, if error.path().iter().next().is_some() { format!("`{field}`: {cause}") } else { cause })
        .at(field)
}

/// How many seconds to wait for the run to pause or end.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("type" = "number", "minimum" = 0, "maximum" = 3600))]
pub struct Wait(pub Duration);

impl TryFrom<String> for Wait {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let seconds = text.parse().unwrap_or(f64::NAN);
        (0.0..=3600.0)
            .contains(&seconds)
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("give a number of seconds from 0 to 3600, with no unit")
    }
}

/// How many items a page holds: 100 unless given.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "usize")]
#[schemars(inline, extend("minimum" = 1, "maximum" = 1000))]
pub struct Limit(pub usize);

impl Limit {
    pub fn or(given: Option<Self>, default: usize) -> usize {
        given.map_or(default, |limit| limit.0)
    }
}

impl TryFrom<usize> for Limit {
    type Error = &'static str;

    fn try_from(items: usize) -> Result<Self, Self::Error> {
        (1..=1000).contains(&items).then_some(Self(items)).ok_or("give 1 to 1000")
    }
}

/// Names with commas between. Leaves out the state's other fields, such as a history that the caller has already.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Fields(String);

impl Fields {
    pub fn narrow(given: &Option<Self>, state: &mut crate::state::State) {
        if let Some(Self(names)) = given {
            state.retain(|field| names.split(',').any(|name| name.trim() == field));
        }
    }
}

/// `csv` gives all rows, as `Accept: text/csv` does.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Csv,
}

impl Format {
    pub fn is_csv(given: Option<Self>, headers: &HeaderMap) -> bool {
        given.map_or_else(|| accepts(headers, "text/csv"), |format| format == Self::Csv)
    }

    pub fn csv_headers(name: &str) -> [(HeaderName, String); 2] {
        [
            (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
        ]
    }
}

/// `?from=&to=`: the start of the first day and the end of the last, in UTC.
pub fn days(first: Option<Date>, last: Option<Date>) -> [Option<Timestamp>; 2] {
    [first, last.and_then(|day| day.tomorrow().ok())].map(|day| Offset::UTC.to_timestamp(day?.into()).ok())
}

pub fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    headers.get_all(header::ACCEPT).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(media_type)))
}

pub fn text_header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Problem> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "invalid_header", format!("`{name}` is not UTF-8")).at(name))
}

pub fn trace(headers: &HeaderMap) -> Option<Trace> {
    let text = |name| headers.get(name)?.to_str().ok();
    Trace::parse(text("traceparent")?, text("tracestate"))
}
