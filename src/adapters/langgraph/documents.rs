//! Threads, runs and states, in LangGraph's words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cards;
use super::messages::Values;
use crate::api::Problem;
use crate::engine::Status;
use crate::service::{Listing, Mark, Scene};
use crate::value::Json;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

impl ThreadStatus {
    /// Of the thread's latest run.
    pub fn statuses(self) -> &'static [Status] {
        match self {
            Self::Idle => &[Status::Completed, Status::Rejected, Status::Cancelled],
            Self::Busy => &[Status::Queued, Status::Running, Status::Sleeping],
            Self::Interrupted => &[Status::Interrupted],
            Self::Error => &[Status::Failed],
        }
    }

    fn of(status: Status) -> Self {
        let mut others = [Self::Busy, Self::Interrupted, Self::Error].into_iter();
        others.find(|other| other.statuses().contains(&status)).unwrap_or(Self::Idle)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Pending,
    Running,
    Success,
    Error,
    Timeout,
    Interrupted,
}

impl From<Status> for RunStatus {
    /// In LangGraph a run that pauses has succeeded, and `interrupted` means cancelled.
    fn from(status: Status) -> Self {
        match status {
            Status::Queued => Self::Pending,
            Status::Running | Status::Sleeping => Self::Running,
            Status::Interrupted | Status::Completed | Status::Rejected => Self::Success,
            Status::Failed => Self::Error,
            Status::Cancelled => Self::Interrupted,
        }
    }
}

pub fn thread(Listing { thread_id, workflow, mut metadata, created_at, updated_at, scene }: Listing) -> Json {
    if let Some(workflow) = workflow {
        (metadata["graph_id"], metadata["assistant_id"]) = (json!(workflow), json!(workflow));
    }
    let tasks = scene.iter().flat_map(tasks).filter(|task| !task.interrupts.is_empty());
    json!({
        "thread_id": thread_id, "created_at": created_at, "metadata": metadata,
        "updated_at": scene.as_ref().map(|scene| scene.updated_at).max(updated_at),
        "status": scene.as_ref().map_or(ThreadStatus::Idle, |scene| ThreadStatus::of(scene.status)),
        "values": scene.as_ref().map(Values::of),
        "interrupts": tasks.map(|task| (task.id, task.interrupts)).collect::<Json>(),
    })
}

pub fn run(thread_id: &str, scene: &Scene) -> Json {
    json!({
        "run_id": scene.run, "thread_id": thread_id, "assistant_id": scene.workflow,
        "created_at": scene.created_at, "updated_at": scene.updated_at,
        "status": RunStatus::from(scene.status), "heddle_status": scene.status,
        "metadata": scene.metadata.clone().unwrap_or(json!({})), "multitask_strategy": "enqueue",
    })
}

/// Only a failure is an error: a run that was rejected or cancelled did as it was told.
pub fn error(scene: &Scene) -> Option<Json> {
    let error = scene.error.as_ref().filter(|_| scene.status == Status::Failed)?;
    Some(json!({ "error": error["code"], "message": error["message"] }))
}

#[derive(Serialize)]
struct Task {
    id: String,
    name: String,
    error: Option<String>,
    interrupts: Vec<Json>,
    checkpoint: (),
    state: (),
}

/// The hooks look for an error and for interrupts in the last task, so it has them all.
fn tasks(scene: &Scene) -> Vec<Task> {
    let task = |name: &str| Task {
        id: format!("{}:{}:{name}", scene.run, scene.step),
        name: name.into(),
        error: None,
        interrupts: Vec::new(),
        checkpoint: (),
        state: (),
    };
    let (mut tasks, error): (Vec<_>, _) = (scene.next.iter().map(|name| task(name)).collect(), error(scene));
    let first_question =
        scene.questions.iter().flat_map(|(_, questions)| questions).chain(&scene.closed_questions).next();
    let place = first_question
        .map(|question| &question["path"])
        .or(error.as_ref().and(scene.error.as_ref()).map(|error| &error["node"]));
    if let Some(place) = place {
        let name = place.as_str().and_then(|path| path.split(['/', '[', '#']).next()).unwrap_or("__start__");
        tasks.retain(|task| task.name != name);
        tasks.push(Task {
            error: error.map(|error| error.to_string()),
            interrupts: cards::interrupts(scene),
            ..task(name)
        });
    }
    tasks
}

#[derive(Serialize)]
pub struct State<'a> {
    values: Values<'a>,
    next: Json,
    tasks: Vec<Task>,
    interrupts: Vec<Json>,
    metadata: Json,
    created_at: Timestamp,
    checkpoint: Json,
    parent_checkpoint: Option<Json>,
}

pub fn state<'a>(thread_id: &str, scene: &'a Scene, parent: Option<Mark>) -> State<'a> {
    // The hooks order checkpoints by comparing their ids as text.
    let checkpoint = |Mark { seq, run }| json!({ "thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": format!("{seq:020}-{run}") });
    State {
        values: Values::of(scene),
        next: json!(scene.next),
        tasks: tasks(scene),
        interrupts: cards::interrupts(scene),
        metadata: json!({ "step": scene.step, "source": "loop", "run_id": scene.run, "graph_id": scene.workflow }),
        created_at: scene.updated_at,
        checkpoint: checkpoint(scene.mark),
        parent_checkpoint: parent.map(checkpoint),
    }
}

/// Of a thread that has had no run.
pub fn blank_state() -> Json {
    json!({
        "values": {}, "next": [], "tasks": [], "interrupts": [], "metadata": {},
        "created_at": null, "checkpoint": null, "parent_checkpoint": null,
    })
}

/// The scene that a checkpoint stands for, given as its id, as a checkpoint, or as a config that holds one.
pub fn checkpoint_mark(given: &Json) -> Result<Option<Mark>, Problem> {
    let read = |(seq, run): (&str, &str)| Some(Mark { seq: seq.parse().ok()?, run: run.parse().ok()? });
    match given {
        Json::Null => Ok(None),
        Json::String(id) => Ok(Some(id.split_once('-').and_then(read).ok_or_else(Mark::unknown)?)),
        Json::Object(map) => map.get("checkpoint_id").or(map.get("configurable")).map_or(Ok(None), checkpoint_mark),
        _ => Err(Mark::unknown().into()),
    }
}

/// Leaves only the keys that `select` names, if it is given.
pub fn selected(mut document: Json, select: &Option<Vec<String>>) -> Json {
    if let (Some(map), Some(keys)) = (document.as_object_mut(), select) {
        map.retain(|key, _| keys.contains(key));
    }
    document
}
