//! Stops the real runtime at every boundary of every example workflow: before each commit, after it, and before
//! each call. Each boundary has a thread of its own, which dies there. Then the process ends, another finishes
//! them all, and the guarantees are checked against what the tools' server received.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use uuid::Uuid;

use crate::access::Caller;
use crate::engine::{Effect, Thread, Work};
use crate::journal::{Event, Order, Trace};
use crate::project::{Files, Project};
use crate::runtime::{self, Commit, Hooks, Observer, Outbox, Runtime};
use crate::service::{Change, Error, Service};
use crate::store::{Delivery, Store, StoreError, ThreadName};
use crate::value::Json;
use crate::workflow::Risk;
use crate::yaml::Environment;

#[derive(Default)]
struct Story {
    workflow: String,
    input: Json,
    /// Decides what the operator answers.
    seed: u64,
    stop_at: Option<usize>,
    boundaries: usize,
    is_stopped: bool,
    is_accepted: bool,
    /// The numbers and types of the events that were published.
    seen: Vec<(u64, &'static str)>,
    model_calls: usize,
    /// By interrupt, the tools and arguments that an operator has approved.
    approved: HashMap<String, (String, Json)>,
    /// By `Idempotency-Key`, each call's tool and arguments.
    calls: HashMap<String, (String, Json)>,
    /// The keys of the requests that reached the tools' server.
    received: Vec<String>,
    status: Json,
}

/// A thread's name is its place here, and its trace's id is one more.
#[derive(Default)]
struct World {
    stories: Mutex<Vec<Story>>,
    committing: Mutex<Option<usize>>,
}

impl World {
    fn with<T>(&self, place: usize, work: impl FnOnce(&mut Story) -> T) -> T {
        work(&mut self.stories.lock()[place])
    }

    fn boundary(&self, place: usize) {
        let stops = |story: &mut Story| {
            story.is_stopped |= story.stop_at == Some(story.boundaries);
            story.boundaries += 1;
            story.is_stopped
        };
        if self.with(place, stops) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

impl Outbox for World {
    fn deliveries(&self, name: &ThreadName, _: &Thread, _: &[Event]) -> Vec<Delivery> {
        self.boundary(name.id.parse().unwrap());
        Vec::new()
    }

    fn posted(&self, _: &str, _: &[Delivery]) {}
}

impl Observer for World {
    fn committed(&self, commit: &Commit) {
        let place = commit.name.id.parse().unwrap();
        self.boundary(place);
        self.with(place, |story| story.seen.extend(commit.events.iter().map(|event| (event.seq, event.fact.kind()))));
        *self.committing.lock() = Some(place);
    }

    fn trace(&self, _: &Order, effect: &Effect) -> Option<Trace> {
        // There is one thread of the system, and a keeper starts its calls straight after its commit.
        let place = self.committing.lock().unwrap();
        self.boundary(place);
        self.with(place, |story| match &effect.work {
            Work::Model(..) => story.model_calls += 1,
            Work::Tool { call, idempotency_key, .. } => {
                drop(story.calls.insert(idempotency_key.to_string(), (call.tool.to_string(), Json::clone(&call.args))))
            }
            _ => {}
        });
        Some(Trace { id: Uuid::from_u128(place as u128 + 1), span: 1, is_sampled: false, state: None })
    }
}

/// Plays every tool, and outlives each process. Returns its address.
fn serve_tools(world: Arc<World>, on: &tokio::runtime::Runtime) -> String {
    let answer = async move |headers: HeaderMap| {
        let text = |name: &str| headers[name].to_str().unwrap().to_owned();
        let place = Trace::parse(&text("traceparent"), None).unwrap().id.as_u128() as usize - 1;
        world.with(place, |story| story.received.push(text("idempotency-key")));
        let page = json!({ "title": "A page", "url": "https://example.com/", "content": "Text." });
        axum::Json(json!({
            "results": [page], "id": "R-1", "change": "CHG-1", "state": "up", "hours": 24,
            "low_c": 18, "high_c": 23, "humidity": 90, "wind": "calm", "rain_chance": 85, "stored_at": null,
        }))
    };
    let listener = on.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    on.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    url
}

/// Takes a thread to its end, or to where it stops. Like any client, it asks again if the store was too slow.
async fn attend(world: &World, service: &Service, place: usize) {
    while let Err(error) = try_to_attend(world, service, place).await
        && !world.with(place, |story| story.is_stopped)
    {
        let is_timeout = match &error {
            Error::Runtime(runtime::Error::Store(StoreError::Unavailable(cause))) => {
                matches!(**cause, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut)
            }
            other => matches!(other, Error::Runtime(runtime::Error::Store(StoreError::Overloaded))),
        };
        assert!(is_timeout, "{error}");
    }
}

async fn try_to_attend(world: &World, service: &Service, place: usize) -> Result<(), Error> {
    let (caller, id) = (Caller::local(), place.to_string());
    let thread = service.thread(&caller, &id).unwrap();
    let start = world.with(place, |story| json!({ "workflow": story.workflow, "input": story.input, "user_id": id }));
    if !world.with(place, |story| story.is_accepted) {
        thread.change(Change::Run(serde_json::from_value(start).unwrap()), Some("start"), Duration::ZERO).await?;
        world.with(place, |story| story.is_accepted = true);
    }
    while !world.with(place, |story| story.is_stopped) {
        let status = json!(thread.status(None, Duration::from_millis(500)).await?);
        let Json::Object(interrupt) = &status["interrupts"][0] else {
            if matches!(status["status"].as_str(), Some("queued" | "running" | "sleeping")) {
                continue;
            }
            let (events, costs) =
                (json!(thread.events(None, 0, 1000).await?), json!(thread.costs(None, 0, 1000).await?));
            world.with(place, |story| story.status = json!([status["status"], events["items"], costs["items"]]));
            break;
        };
        let decision = world.with(place, |story| decide(story, interrupt));
        thread.change(Change::Resume(serde_json::from_value(decision).unwrap()), None, Duration::ZERO).await?;
    }
    Ok(())
}

/// An operator who is in doubt looks at the tool's own log.
fn decide(story: &mut Story, interrupt: &serde_json::Map<String, Json>) -> Json {
    let (id, tool) = (&interrupt["id"], interrupt.get("tool").and_then(Json::as_str).unwrap_or_default());
    if interrupt["kind"] == "in_doubt" {
        let calls = story.calls.iter().filter(|(_, (name, _))| name == tool);
        let has_arrived = calls.clone().count() > 0 && calls.clone().all(|(key, _)| story.received.contains(key));
        let value = json!({ "id": "R-1", "change": "CHG-1", "state": "up" });
        return if has_arrived {
            json!({ "interrupt_id": id, "decision": "done", "value": value })
        } else {
            json!({ "interrupt_id": id, "decision": "repeat" })
        };
    }
    let approves = fastrand::Rng::with_seed(story.seed + tool.len() as u64).u8(..4) > 0;
    let call = (tool.to_owned(), interrupt.get("args").cloned().unwrap_or_default());
    story.approved.extend(approves.then(|| (id.to_string(), call)));
    json!({ "interrupt_id": id, "decision": if approves { "approve" } else { "reject" } })
}

/// One process, from its start until each of these threads has ended or stopped. Nothing is drained.
fn live(world: &Arc<World>, project: &Arc<Project>, database: &str, places: std::ops::Range<usize>) {
    let process = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    process.block_on(async {
        let hooks = Hooks { outbox: Some(world.clone()), observer: Some(world.clone()) };
        let runtime = Runtime::start(project.clone(), Store::open(database).await.unwrap(), hooks).await.unwrap();
        let service = Service::new(runtime).await.unwrap();
        let all = join_all(places.map(|place| attend(world, &service, place)));
        tokio::time::timeout(Duration::from_secs(120), all).await.expect("a run never ended");
    });
}

/// Returns how many boundaries there were.
fn simulate(folder: &str, cases: &[(String, Json)], seed: u64) -> usize {
    let (world, outside, scratch) =
        (Arc::<World>::default(), tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let url = serve_tools(world.clone(), &outside);
    let variables = ["TOOLS_URL", "SEARCH_URL", "DESK_URL"].map(|name| (name.to_owned(), url.clone())).into();
    let files = Files::in_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let project = Arc::new(Project::load(files, &Environment { variables, ..Default::default() }).unwrap());
    let database = format!("sqlite://{}", scratch.path().join("simulation.db").display());
    let story = |case: usize, stop_at| Story {
        workflow: cases[case].0.clone(),
        input: cases[case].1.clone(),
        seed: seed + case as u64,
        stop_at,
        ..Story::default()
    };

    *world.stories.lock() = (0..cases.len()).map(|case| story(case, None)).collect();
    live(&world, &project, &database, 0..cases.len());
    let counts: Vec<_> = world.stories.lock().iter().map(|calm| calm.boundaries).collect();
    let stops: Vec<_> =
        counts.into_iter().enumerate().flat_map(|(case, count)| (0..count).map(move |at| (case, at))).collect();
    world.stories.lock().extend(stops.iter().map(|&(case, at)| story(case, Some(at))));
    let places = cases.len()..cases.len() + stops.len();
    live(&world, &project, &database, places.clone());
    let stopped = world.stories.lock().iter().filter(|story| story.is_stopped).count();
    // Parallel calls that happen to finish together share a commit, so a run may have a few boundaries fewer.
    assert!(stopped * 10 > stops.len() * 9, "only {stopped} of {} threads were stopped", stops.len());
    world.stories.lock().iter_mut().for_each(|story| (story.stop_at, story.is_stopped) = (None, false));
    live(&world, &project, &database, places.clone());

    let stories = world.stories.lock();
    places.zip(&stops).for_each(|(place, (case, at))| {
        check(&project, &stories[place], &stories[*case], &format!("{}, seed {seed}, boundary {at}", cases[*case].0))
    });
    stopped
}

fn check(project: &Project, story: &Story, calm: &Story, about: &str) {
    let [status, events, costs] = [0, 1, 2].map(|part| &story.status[part]);
    assert!(
        status.is_string() && *status == calm.status[0] && *status != "failed",
        "{about}: it ended {status}, and not {}",
        calm.status[0]
    );

    let (events, costs) = (events.as_array().unwrap(), costs.as_array().unwrap());
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{about}: the journal has a gap");
    assert!(story.seen.is_sorted_by(|a, b| a.0 < b.0), "{about}: an event was published twice");
    assert!(
        story.seen.iter().all(|(seq, kind)| events[*seq as usize - 1]["type"] == *kind),
        "{about}: an event changed"
    );
    assert!(costs.len() >= story.model_calls, "{about}: a model call is not in the ledger");

    let unsafe_calls = |story: &Story| {
        let mut tools: Vec<_> = story
            .received
            .iter()
            .map(|key| story.calls[key].0.clone())
            .filter(|tool| !project.tools[&**tool].idempotent)
            .collect();
        tools.sort();
        tools
    };
    assert_eq!(unsafe_calls(story), unsafe_calls(calm), "{about}: a call was lost or repeated");
    let mut approved: Vec<_> = story.approved.values().cloned().collect();
    for call in story.received.iter().collect::<HashSet<_>>().into_iter().map(|key| &story.calls[key]) {
        if project.tools[&*call.0].risk > Risk::Low {
            approved.swap_remove(
                approved
                    .iter()
                    .position(|own| own == call)
                    .unwrap_or_else(|| panic!("{about}: {call:?} was not approved")),
            );
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    let first = std::env::var("SIMULATION_SEED").map_or(1, |seed| seed.parse().unwrap());
    first..first + 2
}

#[test]
fn every_example_survives_a_stop_at_every_boundary() {
    let row = |line: &str| {
        let mut code = line.strip_prefix("| `")?.split('`');
        Some((code.next()?.to_owned(), serde_json::from_str(code.nth(1)?).ok().filter(Json::is_object)?))
    };
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/patterns.md")).unwrap();
    let mut cases: Vec<_> = page.lines().filter_map(row).collect();
    cases.push(("customer_service".into(), json!({ "messages": ["Where is order A-17"] })));
    let boundaries: usize = seeds().map(|seed| simulate("examples", &cases, seed)).sum();
    println!("stopped at {boundaries} boundaries");
    assert!(cases.len() >= 16 && boundaries > 500, "{} examples, {boundaries} boundaries", cases.len());
}

#[test]
fn the_ticket_assistant_survives_a_stop_at_every_boundary() {
    let cases = ["The VPN gateway is not responding.", "Mail is down.", "Thank you."]
        .map(|question| ("ticket".to_owned(), json!({ "question": question })));
    let boundaries: usize = seeds().map(|seed| simulate("config", &cases, seed)).sum();
    println!("stopped at {boundaries} boundaries");
    assert!(boundaries > 50, "{boundaries} boundaries");
}
