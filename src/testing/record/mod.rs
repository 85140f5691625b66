//! Makes a test of a real thread. It reads only what the API shows, so what is masked there stays masked.

mod expect;
mod script;

use indexmap::IndexMap;
use serde_json::json;

use super::compare::{fits, yaml};
use super::rehearsal::Rehearsal;
use super::{Coverage, Suite};
use crate::project::{Project, find_plan};
use crate::value::Json;
use crate::value::json::joined;
use crate::workflow::Graph;
use crate::yaml::{Faults, Source};

/// A thread, in the API's documents.
pub struct Transcript {
    pub events: Vec<Json>,
    /// The status of each run, with its state, by `run_id`.
    pub statuses: IndexMap<String, Json>,
    /// The first, if the thread is a fork.
    pub checkpoint: Json,
}

pub struct Recording {
    pub text: String,
    /// Why the test does not pass, if it does not.
    pub problems: Vec<String>,
}

/// A run from its start, or from a retry, to where it stopped.
struct Stretch<'a> {
    events: Vec<&'a Json>,
    status: &'a Json,
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// What a person would have written.
    Plain,
    /// Also ids, times, tokens and what scripts returned, for a workflow that depends on them.
    Exact,
}

pub fn record(transcript: &Transcript, name: &str, path: &str, project: &Project) -> Result<Recording, String> {
    let stretches = stretches(transcript);
    let last = stretches.last().ok_or("the thread has no run that has started")?.status;
    if let Some(status @ ("queued" | "running" | "sleeping")) = last["status"].as_str() {
        return Err(format!("the thread's run is {status}; record it once it has paused or ended"));
    }
    let plan = find_plan(&project.plans, last["workflow"].as_str().unwrap_or_default())?;
    let attempt = |detail| {
        let runs = stretches.iter().enumerate().map(|(index, stretch)| {
            let beginning = beginning(stretch, (index == 0).then_some(&transcript.checkpoint), plan.root(), detail);
            let script = script::of(stretch, project, detail);
            joined(joined(beginning, script), json!({ "expect": expect::of(stretch) }))
        });
        let mut runs: Vec<_> = runs.collect();
        let write = |runs: &[Json]| {
            let test = joined(runs[0].clone(), given(json!({ "then": runs[1..] })));
            yaml(&json!({ "format": 1, "workflow": plan.root().name, "tests": { name: test } }))
        };
        if let Ok(suite) = read(&write(&runs), path, project) {
            follow_replay(&mut runs, &suite, project);
        }
        let text = write(&runs);
        let problems = match read(&text, path, project) {
            Ok(suite) => suite.run(name, project, &mut Coverage::default()).problems,
            Err(faults) => vec![faults.to_string()],
        };
        Recording { text, problems }
    };
    let mut recording = Some(attempt(Detail::Plain))
        .filter(|plain| plain.problems.is_empty())
        .unwrap_or_else(|| attempt(Detail::Exact));
    if !recording.problems.is_empty() && stretches.iter().any(|stretch| stretch.status["version"] != *plan.version) {
        recording.problems.push("the thread ran on another version of the workflow than this project has".into());
    }
    Ok(recording)
}

fn read(text: &str, path: &str, project: &Project) -> Result<Suite, Faults> {
    let mut faults = Faults::default();
    let suite = Suite::read(Source { path: path.into(), text: text.into() }, Some(project), &mut faults);
    suite.filter(|_| !faults.has_errors()).ok_or(faults)
}

/// In the order in which they ran. A run that never left the line has none.
fn stretches(transcript: &Transcript) -> Vec<Stretch<'_>> {
    let mut stretches = Vec::new();
    for (run, status) in &transcript.statuses {
        let events: Vec<_> = transcript.events.iter().filter(|event| event["run_id"] == **run).collect();
        if events.iter().any(|event| event["type"] == "run.started") {
            let parts = events.chunk_by(|_, next| next["type"] != "run.retried");
            stretches.extend(parts.map(|events| Stretch { events: events.to_vec(), status }));
        }
    }
    stretches
}

impl<'a> Stretch<'a> {
    fn all(&self, kind: &str) -> impl Iterator<Item = &'a Json> {
        self.events.iter().copied().filter(move |event| event["type"] == kind)
    }

    fn after(&self, event: &Json) -> impl Iterator<Item = &'a Json> + use<'a, '_> {
        let start = self.events.partition_point(|other| other["seq"].as_u64() <= event["seq"].as_u64());
        self.events[start..].iter().copied()
    }
}

/// `checkpoint` is given for the thread's first run.
fn beginning(stretch: &Stretch, checkpoint: Option<&Json>, graph: &Graph, detail: Detail) -> Json {
    let (Some(queued), Some(started)) = (stretch.all("run.queued").next(), stretch.all("run.started").next()) else {
        return json!({ "retry": true });
    };
    let status = stretch.status;
    let mut keys = match checkpoint.filter(|_| !queued["forked_from"].is_null()) {
        Some(checkpoint) => json!({ "start": checkpoint["next"], "state": checkpoint["state"] }),
        None => json!({ "input": queued["input"] }),
    };
    keys["user_id"] = json!(checkpoint.map(|_| &status["user_id"]));
    keys["metadata"] = status["metadata"].clone();
    if queued["max_cost_usd"] != json!(graph.limits.max_cost_usd) {
        keys["max_cost_usd"] = queued["max_cost_usd"].clone();
    }
    if detail == Detail::Exact {
        let thread_id = checkpoint.map(|_| &status["thread_id"]);
        keys = joined(keys, json!({ "thread_id": thread_id, "run_id": status["run_id"], "started_at": started["at"] }));
    }
    given(keys)
}

/// What ran side by side came in an order of chance. The test has it in the order of its own runs.
fn follow_replay(runs: &mut [Json], suite: &Suite, project: &Project) {
    let test = &suite.file.tests[0];
    let mut rehearsal = Rehearsal::new(project, &suite.file.workflow, test);
    for (written, run) in runs.iter_mut().zip(test.runs()) {
        let Ok(played) = rehearsal.play(run) else { return };
        for key in ["calls", "interrupts"] {
            let Some(Json::Array(expected)) = written["expect"].get_mut(key) else { continue };
            let mut rest = std::mem::take(expected);
            for actual in played.observed[key].as_array().into_iter().flatten() {
                expected.extend(rest.iter().position(|item| fits(actual, item)).map(|place| rest.remove(place)));
            }
            expected.append(&mut rest);
        }
    }
}

/// A map without the keys that say nothing.
fn given(mut map: Json) -> Json {
    let blanks = [Json::Null, json!(false), json!([]), json!({})];
    map.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !blanks.contains(value)));
    map
}
