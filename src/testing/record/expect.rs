//! What came of a real run, as a test's `expect`.

use serde_json::json;

use super::{Stretch, given};
use crate::value::Json;
use crate::value::json::joined;

pub fn of(stretch: &Stretch) -> Json {
    let own_nodes = stretch.all("node.started").filter(|event| event["path"] == event["node"]);
    let calls = stretch.all("tool.started").map(|event| json!({ "tool": event["tool"], "args": event["args"] }));
    let course = json!({
        "visited": own_nodes.map(|event| event["node"].clone()).collect::<Json>(),
        "calls": calls.collect::<Json>(),
    });
    // A run that was retried has the status of its last try.
    let last = stretch.events.last().filter(|last| last["seq"].as_u64() < stretch.status["seq"].as_u64());
    if let Some(failed) = last.filter(|last| last["type"] == "run.failed") {
        return joined(json!({ "status": "failed", "error": error(&failed["error"]) }), course);
    }
    let status = stretch.status;
    // Whoever may decide a call is shown its sensitive values, so its arguments and title are left out.
    let open = status["interrupts"].as_array().into_iter().flatten();
    let open = open.map(|open| given(json!({ "node": open["node"], "kind": open["kind"], "tool": open["tool"] })));
    let end =
        json!({ "status": status["status"], "error": error(&status["error"]), "interrupts": open.collect::<Json>() });
    let mut state = status["state"].clone();
    loosen_messages(&mut state);
    joined(joined(given(end), course), given(json!({ "state": state })))
}

fn error(error: &Json) -> Json {
    given(json!({ "code": error["code"], "node": error["node"] }))
}

/// The ids of messages and of their tool calls are made anew in each run.
fn loosen_messages(value: &mut Json) {
    match value {
        Json::Object(map) if map.contains_key("role") && map.contains_key("content") => {
            map.retain(|key, _| !matches!(key.as_str(), "id" | "tool_calls" | "tool_call_id" | "native"));
        }
        Json::Object(map) => map.values_mut().for_each(loosen_messages),
        Json::Array(items) => items.iter_mut().for_each(loosen_messages),
        _ => {}
    }
}
