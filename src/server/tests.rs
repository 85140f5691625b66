//! Faults that cannot be injected from outside the process.

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::access::Caller;
use crate::engine::{Status, Thread};
use crate::journal::Event;
use crate::project::Files;
use crate::runtime::{self, Outbox};
use crate::service::Change;
use crate::store::{Delivery, ThreadName};
use crate::value::aside;
use crate::yaml::Environment;

/// Returns the project and a database URL.
fn create_project(directory: &TempDir) -> (Project, String) {
    let root = directory.path();
    std::fs::create_dir(root.join("workflows")).unwrap();
    std::fs::write(root.join("heddle.yaml"), "format: 1").unwrap();
    std::fs::write(root.join("workflows/w.yaml"), "format: 1\nname: w\nstart: a\nnodes: { a: {} }").unwrap();
    let project = Project::load(Files::in_folder(root), &Environment::default()).unwrap();
    (project, format!("sqlite://{}", root.join("test.db").display()))
}

#[tokio::test]
async fn a_panic_in_a_background_task_fails_readiness_and_stops_the_server() {
    let directory = tempfile::tempdir().unwrap();
    let (project, database_url) = create_project(&directory);
    let server = Server::start(project, "127.0.0.1:0", &database_url).await.unwrap();
    let runtime = server.parts.runtime.clone();
    runtime.check_ready().await.unwrap();

    runtime.spawn_supervised("faulty task", async { panic!("injected fault") });

    let failure = server.run(std::future::pending()).await.unwrap_err();
    assert_eq!(failure.to_string(), "the background task `faulty task` stopped unexpectedly");
    assert!(matches!(runtime.check_ready().await, Err(runtime::Error::NotReady(_))));
    assert!(runtime.draining.is_cancelled());
}

/// Blocks a turn before its commit for longer than the request timeout, as a long computation does.
struct SlowOutbox;

impl Outbox for SlowOutbox {
    fn deliveries(&self, _: &ThreadName, _: &Thread, _: &[Event]) -> Vec<Delivery> {
        aside(|| std::thread::sleep(runtime::REQUEST_TIMEOUT + Duration::from_secs(1)));
        Vec::new()
    }

    fn posted(&self, _: &str, _: &[Delivery]) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_first_turn_is_not_reported_as_a_database_outage() {
    let directory = tempfile::tempdir().unwrap();
    let (project, database_url) = create_project(&directory);
    let store = Store::open(&database_url).await.unwrap();
    let hooks = Hooks { outbox: Some(Arc::new(SlowOutbox)), observer: None };
    let runtime = Runtime::start(Arc::new(project), store, hooks).await.unwrap();
    let service = Service::new(runtime).await.unwrap();
    let caller = Caller::local();

    let request = Change::Run(serde_json::from_value(json!({ "workflow": "w" })).unwrap());
    let document = service.thread(&caller, "t").unwrap().change(request, None, Duration::ZERO).await.unwrap();

    assert_eq!(document.status, Status::Completed);
}
