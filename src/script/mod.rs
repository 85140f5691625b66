//! JavaScript function bodies, run by QuickJS. They can compute, and can reach nothing outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Exception, Function, Runtime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::template::Value;
use crate::value::json::{self, LARGEST_VALUE};
use crate::value::{Json, excerpt};

const MEMORY: usize = 256 << 20;
/// Of the 2 MiB that a thread has.
const STACK: usize = 1 << 20;

const HARNESS: &str = include_str!("harness.js");

/// A JavaScript function body. It is given `state`, `item`, `error` and `run`, and returns JSON data.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Script(Arc<str>);

pub enum Error {
    Thrown(String),
    Limit(String),
}

impl Script {
    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn check(&self) -> Result<(), String> {
        self.call(None, Arc::default()).map(drop).map_err(|(Error::Thrown(cause) | Error::Limit(cause))| cause)
    }

    /// Blocks until the script returns, or `stop` is set. `variables` is what a template would see.
    pub fn run(&self, variables: Value, stop: Arc<AtomicBool>) -> Result<Json, Error> {
        let text = self.call(Some(variables), stop)?.unwrap_or_else(|| "null".into());
        let too_large = || Error::Limit(format!("its result is past the limit of {} MiB", LARGEST_VALUE >> 20));
        let result = json::parse(text.as_bytes()).map_err(|error| Error::Limit(format!("its result is {error}")));
        result.and_then(|result| if json::weigh(&result) > LARGEST_VALUE { Err(too_large()) } else { Ok(result) })
    }

    fn call(&self, variables: Option<Value>, stop: Arc<AtomicBool>) -> Result<Option<String>, Error> {
        let unavailable = |error: rquickjs::Error| Error::Limit(error.to_string());
        let runtime = Runtime::new().map_err(unavailable)?;
        runtime.set_memory_limit(MEMORY);
        runtime.set_max_stack_size(STACK);
        runtime.set_interrupt_handler(Some(Box::new(move || stop.load(Ordering::Relaxed))));
        Context::full(&runtime)
            .map_err(unavailable)?
            .with(|js| self.call_in(&js, variables).catch(&js).map_err(explain))
    }

    fn call_in(&self, js: &Ctx, variables: Option<Value>) -> rquickjs::Result<Option<String>> {
        let state = variables.as_ref().and_then(|variables| variables.get_attr("state").ok());
        let fields = state
            .as_ref()
            .and_then(|state| state.try_iter().ok())
            .map(|names| names.map(|name| name.to_string()).collect::<Vec<_>>());
        let reader = |map: Option<Value>| {
            let read = move |name: String| {
                serde_json::json!(map.as_ref().and_then(|map| map.get_attr(&name).ok())).to_string()
            };
            Function::new(js.clone(), read)
        };
        let format = Function::new(js.clone(), format_in_time_zone)?;
        js.eval::<Function, _>(HARNESS)?.call((self.source(), fields, reader(state)?, reader(variables)?, format))
    }
}

/// Converts an RFC 3339 timestamp to the local time and offset of an IANA time zone.
fn format_in_time_zone(js: Ctx, timestamp: String, time_zone: String) -> rquickjs::Result<String> {
    let zoned = timestamp.parse::<Timestamp>().and_then(|timestamp| timestamp.in_tz(&time_zone));
    let zoned = zoned.map_err(|error| Exception::throw_range(&js, &error.to_string()))?;
    Ok(zoned.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z").to_string())
}

fn explain(error: CaughtError) -> Error {
    let text = match &error {
        CaughtError::Exception(exception) => {
            let kind = exception.get::<_, String>("name").unwrap_or_default();
            // The function's own head takes two lines.
            let line = exception.stack().and_then(|stack| {
                stack.split("<input>:").nth(1)?.split(':').next()?.parse::<u32>().ok()?.checked_sub(2)
            });
            format!(
                "{kind}: {}{}",
                exception.message().unwrap_or_default(),
                line.map_or_default(|line| format!(" (line {line})"))
            )
        }
        CaughtError::Value(value) if value.is_null() => "out of memory".into(),
        CaughtError::Value(value) => value.get::<rquickjs::Coerced<String>>().map_or_default(|text| text.0),
        CaughtError::Error(error) => error.to_string(),
    };
    if text.contains("out of memory") {
        Error::Limit(format!("it passed the memory limit of {} MiB", MEMORY >> 20))
    } else if text.contains("Maximum call stack size") {
        Error::Limit(format!("it passed the stack limit of {} MiB", STACK >> 20))
    } else {
        Error::Thrown(excerpt(&text, 1000))
    }
}
