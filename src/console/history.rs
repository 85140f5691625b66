//! A run's checkpoints, what changed at each, and forks from them.

use minijinja::tests::is_sameas;
use minijinja::value::{ValueKind, merge_maps};
use minijinja::{Value, context};
use serde_json::json;
use uuid::Uuid;

use super::answer::Answer;
use super::form;
use super::render::shared;
use super::threads::steer;
use super::visit::Post;
use crate::service::{Change, ThreadHandle};

pub async fn checkpoints(thread: &ThreadHandle<'_>, run: Uuid, after: u64) -> Answer<Value> {
    // A later page starts with the last checkpoint of the one before, to compare its first with.
    let page = thread.checkpoints(Some(run), after.saturating_sub(1), 20, |_| true).await?;
    let (mut items, mut before) = (Vec::new(), Value::from(()));
    for checkpoint in page.items.iter().map(shared) {
        let (state, mut changes) = (entry(&checkpoint, &"state".into()), Vec::new());
        compare("", &before, &state, &mut changes);
        before = state;
        if entry(&checkpoint, &"seq".into()) != Value::from(after) {
            items.push(merge_maps([checkpoint, context! { changes }]));
        }
    }
    Ok(context! { items, next => page.next })
}

/// Maps are compared key by key, and a list that has only grown shows what was added.
fn compare(path: &str, before: &Value, after: &Value, changes: &mut Vec<Value>) {
    match (before.kind(), after.kind()) {
        _ if is_equal(before, after) => {}
        (ValueKind::Map | ValueKind::None, ValueKind::Map) => {
            let gone = members(before).filter(|key| after.get_item(key).is_ok_and(|item| item.is_undefined()));
            for key in members(after).chain(gone) {
                let path = format!("{path}.{key}");
                compare(path.trim_start_matches('.'), &entry(before, &key), &entry(after, &key), changes);
            }
        }
        (ValueKind::Seq, ValueKind::Seq) if starts_with(after, before) => {
            let added: Value = members(after).skip(before.len().unwrap_or(0)).collect();
            changes.push(context! { path, added })
        }
        _ => changes.push(context! { path, before => before.clone(), after => after.clone() }),
    }
}

/// Immediate for what two checkpoints share. `==` would take `true` for `1`.
fn is_equal(one: &Value, other: &Value) -> bool {
    match (one.kind(), other.kind()) {
        _ if is_sameas(one, other) => true,
        _ if one.len() != other.len() => false,
        (ValueKind::Seq, ValueKind::Seq) => starts_with(one, other),
        (ValueKind::Map, ValueKind::Map) => {
            members(one).all(|key| other.get_item(&key).is_ok_and(|item| is_equal(&entry(one, &key), &item)))
        }
        _ => false,
    }
}

fn starts_with(list: &Value, start: &Value) -> bool {
    list.len() >= start.len() && members(list).zip(members(start)).all(|(one, other)| is_equal(&one, &other))
}

/// A list's items, or a map's keys.
fn members(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

/// Null if it is missing.
fn entry(map: &Value, key: &Value) -> Value {
    map.get_item(key).ok().filter(|item| !item.is_undefined()).unwrap_or(Value::from(()))
}

pub async fn fork(Post(visit, fields): Post) -> Answer {
    let state = fields
        .given("state")
        .filter(|text| !text.trim().is_empty())
        .map(|text| form::parse("state", text))
        .transpose()?;
    let edits_key = if fields.text("mode") == "replace" { "replace" } else { "state" };
    let request = json!({
        "checkpoint": form::parse("checkpoint", fields.text("checkpoint"))?,
        "thread_id": fields.get_typed_id("thread_id").unwrap_or_default(),
        edits_key: state,
    });
    steer(&visit, fields.text("id"), Change::Fork(form::request(request)?)).await
}
