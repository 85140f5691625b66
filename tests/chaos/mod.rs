//! Many runs with approvals on three replicas, while the replicas, their links and Postgres are broken at
//! random. `scripts/chaos` runs it.

mod audit;
mod clients;
mod faults;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::support::*;

/// Each call names its thread, so that the mock's log can be audited.
const WORKFLOW: &str = r#"
name: order
start: think
nodes:
  think: { agent: { model: m, prompt: "{{ run.thread_id }}", tools: [again] }, next: [reserve, check] }
  reserve: { tool: look, args: { thread: "{{ run.thread_id }}" }, next: charge }
  check: { tool: again, args: { thread: "{{ run.thread_id }}" }, next: charge }
  charge: { tool: pay, args: { amount: 1, thread: "{{ run.thread_id }}" } }
"#;
const BETWEEN_FAULTS: Duration = Duration::from_millis(1500);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Answers take up to 300 ms, so that most faults find calls in flight.
fn play(mock: &Mock, seed: u64) {
    let late = move |reply: Reply, seen: usize| {
        reply.behind(&Gate::opening_in(Duration::from_millis(fastrand::Rng::with_seed(seed + seen as u64).u64(..300))))
    };
    for tool in ["/look", "/again", "/pay"] {
        mock.respond(tool, move |_, seen| late(Reply::ok(), seen));
    }
    mock.respond(MODEL, move |request, seen| {
        let is_first = list(&request.body["messages"]).len() == 1;
        late(if is_first { Reply::calls(&[("again", "{}")]) } else { Reply::says("All is in order.") }, seen)
    });
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute and the whole machine: run scripts/chaos"]
async fn nothing_is_lost_or_repeated() {
    let (runs, fault_count, seed) = (setting("CHAOS_RUNS", 600), setting("CHAOS_FAULTS", 30), setting("CHAOS_SEED", 1));
    // So that a client can tell a run that waits from a replica that is frozen.
    let settings = format!("{SETTINGS}server: {{ heartbeat: 1s }}");
    let (setup, cluster) =
        tokio::join!(Setup::new(Store::Sqlite, Project::new(&settings, &[WORKFLOW])), Cluster::start());
    let mut setup = Setup { database_url: cluster.url.clone(), ..setup };
    setup.variables.push(("RUST_LOG", "warn,heddle::cli=info".into()));
    play(&setup.mock, seed);
    let (setup, began) = (Arc::new(setup), Instant::now());
    let fleet = faults::Fleet::start(setup.clone(), cluster).await;

    // The runs arrive evenly over the time that the faults take.
    let gap = BETWEEN_FAULTS * fault_count as u32 / runs as u32;
    let stories = (0..runs).map(|n| {
        let (addresses, random) = (fleet.addresses(), fastrand::Rng::with_seed(seed << 32 | n));
        tokio::spawn(async move {
            tokio::time::sleep(gap * n as u32).await;
            clients::Customer { thread: format!("t{n}"), user: format!("u{}", n % 97), addresses, random }.order().await
        })
    });
    let stories: Vec<_> = stories.collect();
    let struck = fleet.strike(fault_count, seed).await;
    let mut told = Vec::new();
    let deadline = tokio::time::Instant::now() + Duration::from_secs(90);
    for story in stories {
        told.push(tokio::time::timeout_at(deadline, story).await.ok().map(Result::unwrap));
    }

    let (figures, breaches) = audit::audit(&setup, &fleet.addresses(), told).await;
    println!("{runs} runs in {:.0?}, seed {seed}\nfaults: {struck:?}\n{figures:?}", began.elapsed());
    assert!(struck.values().sum::<usize>() * 10 >= fault_count as usize * 8, "too few faults struck");
    let counts: Vec<_> = breaches
        .iter()
        .map(|(what, threads)| format!("{what}: {} threads, such as {}", threads.len(), threads[0]))
        .collect();
    assert!(breaches.is_empty(), "broken guarantees:\n{}", counts.join("\n"));
}
