//! A tool that is an HTTP request.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object};
use parking_lot::Mutex;
use url::Url;

use super::Labels;
use super::response::{ErrorResponse, parse_body};
use crate::actions::Actions;
use crate::journal::{CallError, Fate, ToolCall};
use crate::settings::Http;
use crate::template::{Data, Value, as_text, from_json};
use crate::transport::{self, Request};
use crate::value::json::one_or_many;
use crate::value::{Json, Period, json};

/// `args` in a tool's templates. It records which arguments they read, so that a GET can send the others.
#[derive(Debug)]
struct Arguments {
    values: Arc<Json>,
    read_names: Mutex<HashSet<String>>,
}

impl Arguments {
    fn iter(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.values.as_object().into_iter().flatten()
    }

    fn was_read(&self, name: &str) -> bool {
        self.read_names.lock().contains(name)
    }
}

impl Object for Arguments {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let value = self.values.get(name)?;
        self.read_names.lock().insert(name.to_owned());
        Some(from_json(value))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.iter().map(|(name, _)| name.as_str().into()).collect())
    }
}

impl Actions {
    pub(super) async fn call_http(
        &self,
        http: &Http,
        call: &ToolCall,
        labels: Labels<'_>,
        run: Value,
        limit: Period,
    ) -> Result<Json, CallError> {
        let who = ["the tool `", &call.tool, "`"].concat();
        let not_called = |cause| transport::not_called(&who, cause);
        let arguments = Arc::new(Arguments { values: call.args.clone(), read_names: Mutex::default() });
        let context = minijinja::context! { args => Value::from_dyn_object(arguments.clone()), run => run.clone() };
        let headers = render_headers(http, labels, &context).map_err(not_called)?;
        let body = render_body(http, call, &context).map_err(not_called)?;
        // The URL is last, because its default query is what the other templates have not read.
        let url = render_url(http, &arguments, &context).map_err(not_called)?;
        let mut request = Request::new(http.method.into(), &url, headers, body).map_err(not_called)?;
        if !self.project.tools[&call.tool].idempotent {
            request.max_idle_time = transport::MAX_IDLE_TIME_IF_NOT_IDEMPOTENT;
        }

        let exchange = async {
            let mut response = self.client.send(&who, request).await?;
            let bytes = response.body().await;
            let status = response.status();
            if !status.is_success() {
                let bytes = bytes.unwrap_or_default();
                let response = ErrorResponse::new(status, response.retry_after(), response.content_type(), &bytes);
                return Err(self.classify_error_response(call, labels.dispatch, &run, &response));
            }
            Ok((status.as_u16(), parse_body(&call.tool, response.content_type(), &bytes?)))
        };
        let (status, body) =
            tokio::time::timeout(limit.0, exchange).await.map_err(|_| transport::timed_out(&who, limit))??;

        let Some(result) = &http.result else { return body };
        let body = match body {
            Ok(body) => from_json(&body),
            Err(error) if reads_response_body(result) => return Err(error),
            Err(_) => Value::UNDEFINED,
        };
        let response = minijinja::context! { status, body };
        result.value(&minijinja::context! { response, ..context }).map_err(|error| {
            CallError::new(
                Fate::Done,
                "template_error",
                format!("{who} was carried out, but its `result` {}", self.secrets.quote(&error.message)),
            )
        })
    }
}

fn reads_response_body(result: &Data) -> bool {
    result.templates().iter().any(|template| template.usage().keys_of(&["response"]).any(|key| key == "body"))
}

/// These templates may hold secrets from the environment, so their own errors, which quote them, are dropped.
fn describe_render_error(part: &str) -> String {
    format!("its {part} cannot be built from these arguments")
}

fn render_url<'a>(http: &'a Http, arguments: &Arguments, context: &Value) -> Result<Cow<'a, Url>, String> {
    let mut url = http.url.render(context)?;
    if let Some(query) = &http.query {
        for (name, template) in query {
            let value = template.value(context).map_err(|_| describe_render_error("query"))?;
            append_query_parameter(&mut url, name, &value);
        }
    } else if http.is_get() {
        let configured_names: Vec<_> = url.query_pairs().map(|(name, _)| name.into_owned()).collect();
        for (name, value) in arguments.iter().filter(|(name, value)| !value.is_null() && !arguments.was_read(name)) {
            // Many servers use the last value, so a model could override a parameter such as `user={{ run.user_id }}`.
            if configured_names.iter().any(|configured| configured.eq_ignore_ascii_case(name)) {
                return Err(format!("the argument `{name}` would override a query parameter that its `url` sets"));
            }
            append_query_parameter(&mut url, name, value);
        }
    }
    Ok(url)
}

fn append_query_parameter(url: &mut Cow<Url>, name: &str, value: &Json) {
    for item in one_or_many(value).iter().filter(|item| !item.is_null()) {
        url.to_mut().query_pairs_mut().append_pair(name, &as_text(item.clone()));
    }
}

fn render_headers<'a>(http: &'a Http, labels: Labels, context: &Value) -> Result<Vec<(&'a str, String)>, String> {
    let mut headers = vec![("idempotency-key", labels.idempotency_key.to_string())];
    for (name, value) in labels.trace_headers() {
        headers.push((name, value));
    }
    for (name, template) in &http.headers {
        let value = template.value(context).map_err(|_| describe_render_error(&format!("header `{name}`")))?;
        if !value.is_null() {
            headers.push((name, as_text(value)));
        }
    }
    Ok(headers)
}

fn render_body(http: &Http, call: &ToolCall, context: &Value) -> Result<Option<Vec<u8>>, String> {
    let Some(template) = &http.body else { return Ok((!http.is_get()).then(|| json::bytes(&call.args))) };
    let body = template.value(context).map_err(|_| describe_render_error("body"))?;
    Ok((!body.is_null()).then(|| json::bytes(&body)))
}
