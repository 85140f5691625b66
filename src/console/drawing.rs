//! A workflow's shape and a run's way through it, for `assets/graph.js` to draw.

use std::collections::BTreeSet;

use serde_json::json;

use crate::value::Json;
use crate::value::json::{items, text};
use crate::workflow::{END, Graph};

/// No node can have this name.
const START: &str = " start";

pub fn shape(graph: &Graph) -> Json {
    let nodes = graph.nodes.iter().map(|(name, node)| json!({ "name": name, "caption": node.caption() }));
    let ends = [START, END].map(|name| json!({ "name": name, "is_end": true }));
    let first = graph.start.0.iter().map(|to| json!({ "from": START, "to": to }));
    let arrows = graph.nodes.iter().flat_map(|(from, node)| {
        node.arrows().into_iter().map(
            move |arrow| json!({ "from": from, "to": arrow.to, "label": arrow.label, "is_detour": arrow.is_detour }),
        )
    });
    json!({ "nodes": nodes.chain(ends).collect::<Json>(), "arrows": first.chain(arrows).collect::<Json>() })
}

/// Each node's state, and the arrows taken. A child workflow's nodes are inside their parent's.
pub fn progress(status: &Json, events: &[Json]) -> Json {
    let (mut nodes, mut arrows) = (json!({ START: "done" }), BTreeSet::new());
    let (mut is_first_step, is_fork) =
        (true, events.first().is_some_and(|first| first["type"] != "run.queued" || !first["forked_from"].is_null()));
    for event in events.iter().filter(|event| event["path"] == event["node"]) {
        let (node, next) = (text(&event["node"]), names(&event["next"]));
        match text(&event["type"]) {
            "step.completed" if node.is_empty() => is_first_step = false,
            "node.started" if is_first_step && !is_fork => drop(arrows.insert((START, node))),
            kind @ ("node.completed" | "node.failed") => {
                let has_failed = kind == "node.failed";
                nodes[node] = if has_failed { "failed" } else { "done" }.into();
                arrows.extend(
                    (next.is_empty() && !has_failed).then_some(END).into_iter().chain(next).map(|to| (node, to)),
                );
            }
            _ => {}
        }
    }
    match status["status"].as_str() {
        Some("completed") => nodes[END] = "done".into(),
        Some("interrupted") => names(&status["next"]).into_iter().for_each(|node| nodes[node] = "waiting".into()),
        Some("running" | "sleeping") => names(&status["next"]).into_iter().for_each(|node| nodes[node] = "live".into()),
        _ => {}
    }
    json!({ "nodes": nodes, "arrows": arrows })
}

fn names(list: &Json) -> Vec<&str> {
    items(list).iter().filter_map(Json::as_str).collect()
}
