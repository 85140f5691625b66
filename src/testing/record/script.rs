//! What the world answered in a real run, as the sections of a test.

use serde_json::json;

use super::{Detail, Stretch, given};
use crate::project::Project;
use crate::value::json::{self, joined};
use crate::value::{Json, JsonMap};

pub fn of(stretch: &Stretch, project: &Project, detail: Detail) -> Json {
    let is_cancelled = stretch.all("run.cancelled").next().is_some();
    let mut script = Json::Object(JsonMap::new());
    let mut add = |section: &str, key: &Json, entry: Json| match &mut script[section][key.as_str().unwrap_or_default()]
    {
        Json::Array(entries) => entries.push(entry),
        none => *none = json!([entry]),
    };
    for started in &stretch.events {
        let Some(kind) = started["type"].as_str().and_then(|kind| kind.strip_suffix(".started")) else { continue };
        let section = match kind {
            "model" => "replies",
            "tool" if !is_workflow(project, &started["tool"]) => "tools",
            "search" => "searches",
            "recall" => "recalls",
            "remember" if detail == Detail::Exact => "remembers",
            "script" if detail == Detail::Exact => "scripts",
            _ => continue,
        };
        let completed = format!("{kind}.completed");
        let Some(ended) =
            stretch.after(started).find(|event| event["type"] == completed && is_same_call(event, started))
        else {
            continue;
        };
        let outcome = match (ended["success"] == true, kind) {
            (false, _) if is_cancelled && is_cut_off(stretch, ended) => continue,
            (false, _) => {
                json!({ "error": ended["error"]["message"], "cause": ended["cause"], "code": ended["error"]["code"] })
            }
            (true, "model") => reply(ended, detail),
            (true, _) => joined(json!({ "result": ended["result"] }), given(json!({ "cached": ended["cached"] }))),
        };
        match kind {
            "tool" => add(section, &started["tool"], joined(distinction(stretch, started), outcome)),
            _ => add(section, &started["path"], outcome),
        }
    }
    for raised in stretch.all("run.interrupted") {
        if let Some(resolved) = stretch.after(raised).find(|event| event["interrupt_id"] == raised["interrupt"]["id"]) {
            add("decisions", &raised["path"], decision(resolved, &raised["interrupt"]));
        }
    }
    joined(script, given(json!({ "cancel": is_cancelled })))
}

fn is_workflow(project: &Project, tool: &Json) -> bool {
    tool.as_str().and_then(|tool| project.tools.get(tool)).is_some_and(|tool| tool.workflow.is_some())
}

fn is_same_call(one: &Json, other: &Json) -> bool {
    one["path"] == other["path"] && one["call"] == other["call"]
}

/// A cancel closes the calls in flight in the very commit that ends the run.
fn is_cut_off(stretch: &Stretch, ended: &Json) -> bool {
    ended["error"]["code"] == "unknown_outcome"
        && stretch.all("run.cancelled").any(|cancel| cancel["at"] == ended["at"])
}

/// What tells a call from the tool's others, which a test may make in another order.
fn distinction(stretch: &Stretch, started: &Json) -> Json {
    let others = || stretch.all("tool.started").filter(|other| other["tool"] == started["tool"]);
    let node = others().any(|other| other["path"] != started["path"]).then_some(&started["path"]);
    let differs = others().any(|other| other["path"] == started["path"] && other["args"] != started["args"]);
    given(json!({ "node": node, "args": differs.then_some(&started["args"]) }))
}

fn reply(ended: &Json, detail: Detail) -> Json {
    let calls = ended["tool_calls"].as_array().into_iter().flatten().map(|call| {
        let args = json::parse(call["arguments"].as_str().unwrap_or_default().as_bytes()).ok().filter(Json::is_object);
        json!({ "name": call["name"], "args": args.as_ref().unwrap_or(&call["arguments"]) })
    });
    let (text, calls) = (ended["text"].as_str().unwrap_or_default(), calls.collect::<Vec<_>>());
    let said = match json::parse(text.as_bytes()) {
        Ok(output @ Json::Object(_)) if detail == Detail::Plain => json!({ "output": output }),
        _ if text.is_empty() && !calls.is_empty() => json!({}),
        _ => json!({ "text": text }),
    };
    let counts = [
        "input_tokens",
        "cached_input_tokens",
        "cache_write_tokens",
        "long_cache_write_tokens",
        "output_tokens",
        "reasoning_tokens",
        "web_searches",
    ]
    .into_iter();
    let is_counted = |key: &&str| detail == Detail::Exact && ended[key].as_u64().is_some_and(|count| count > 0);
    let usage: Json = counts.filter(is_counted).map(|key| (key, ended[key].clone())).collect();
    joined(said, given(json!({ "tool_calls": calls, "truncated": ended["truncated"], "usage": usage })))
}

fn decision(resolved: &Json, interrupt: &Json) -> Json {
    if resolved["decision"] == "expire" {
        return json!({ "decision": "expire" });
    }
    // Empty arguments and a false value are answers too.
    let is_given = |key: &&str| {
        !resolved[key].is_null()
            || (*key == "value" && resolved["decision"] == "approve" && !interrupt["form"].is_null())
    };
    let keys = ["decision", "by", "comment", "args", "value", "max_cost_usd"].into_iter();
    keys.filter(is_given).map(|key| (key, resolved[key].clone())).collect()
}
