//! A run's events, gathered into an entry for each visit of a node, with its calls and questions inside.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::value::Json;

/// Something that began, and may have ended. One of the two events can lie on another page.
#[derive(Serialize)]
pub struct Span<'a> {
    first: &'a Json,
    last: Option<&'a Json>,
    duration_ms: Option<u64>,
    parts: Vec<Span<'a>>,
    /// Changes whenever anything in it does.
    version: u64,
}

impl<'a> Span<'a> {
    fn new(first: &'a Json) -> Self {
        Self { first, last: None, duration_ms: None, parts: Vec::new(), version: 0 }
    }

    fn end(&mut self, last: &'a Json) {
        let at = |event: &Json| event["at"].as_str()?.parse::<Timestamp>().ok();
        self.duration_ms =
            at(self.first).zip(at(last)).map(|(from, to)| to.duration_since(from).as_millis().max(0) as u64);
        self.last = Some(last);
    }

    /// The part that an event ends.
    fn awaiting(&mut self, event: &Json) -> Option<&mut Self> {
        let ends = |first: &Json| first["call"] == event["call"] && first["interrupt"]["id"] == event["interrupt_id"];
        self.parts.iter_mut().rev().find(|part| part.last.is_none() && ends(part.first))
    }
}

/// Drops what lies beyond the excerpts that `timeline.html` shows: one for a value, or for each entry of a map.
pub fn shorten(event: &mut Json) {
    const EXCERPT_CHARS: usize = 4000;
    // A value takes at least one character.
    let cut = |value| keep_first(value, &mut { EXCERPT_CHARS });
    for part in event.as_object_mut().into_iter().flat_map(|event| event.values_mut()) {
        match part {
            Json::Object(map) => map.values_mut().for_each(cut),
            other => cut(other),
        }
    }
}

/// Keeps so many of the values within, at any depth.
fn keep_first(value: &mut Json, count: &mut usize) {
    let mut stays = |item: &mut Json| {
        let Some(fewer) = count.checked_sub(1) else { return false };
        *count = fewer;
        keep_first(item, count);
        true
    };
    match value {
        Json::Array(items) => items.retain_mut(stays),
        Json::Object(map) => map.retain(|_, item| stays(item)),
        _ => {}
    }
}

pub fn gather(events: &[Json]) -> Vec<Span<'_>> {
    let (mut spans, mut open) = (Vec::new(), HashMap::new());
    for event in events {
        let (kind, path) = (event["type"].as_str().unwrap_or_default(), event["path"].as_str());
        let Some(path) = path.filter(|_| !matches!(kind, "step.completed" | "child.started")) else {
            if matches!(
                kind,
                "run.queued" | "run.retried" | "run.completed" | "run.rejected" | "run.failed" | "run.cancelled"
            ) {
                spans.push(Span::new(event));
            }
            continue;
        };
        let place = *open.entry(path).or_insert_with(|| {
            spans.push(Span::new(event));
            spans.len() - 1
        });
        let span = &mut spans[place];
        span.version = event["seq"].as_u64().unwrap_or(0);
        match kind.split_once('.').unwrap_or_default() {
            ("node", "completed" | "failed") => {
                span.end(event);
                open.remove(path);
            }
            ("node" | "budget", _) | ("model", "queued" | "dequeued") => {}
            ("memory", _) => span.parts.push(Span { last: Some(event), ..Span::new(event) }),
            (_, "started" | "set" | "interrupted") => span.parts.push(Span::new(event)),
            _ => match span.awaiting(event) {
                Some(part) => part.end(event),
                None => span.parts.push(Span { last: Some(event), ..Span::new(event) }),
            },
        }
    }
    spans
}
