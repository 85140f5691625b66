//! Properties of the engine over random graphs, in a simulated world.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use uuid::Uuid;

use super::{Command, Effect, Finished, IfBusy, ModelSpec, Source, Status, Thread, Turn, Work, World, open};
use crate::journal::{self, Answer, CallError, Decision, Event, Fate, InterruptKind, Order, Outcome, Reply};
use crate::state::{Message, Role, ToolRequest};
use crate::value::Json;
use crate::workflow::{Plan, ToolSpec};

const RUN: Uuid = Uuid::from_u128(1);

/// Any nodes, with any edges: loops, tangles, joins and dead ends all come up.
fn workflows(name: &'static str, has_child: bool) -> impl Strategy<Value = Json> {
    let actions = [
        json!({}),
        json!({ "tool": "safe", "args": { "seen": "{{ state.log | length }}" } }),
        json!({ "tool": "risky", "args": { "seen": "{{ state.log | length }}" } }),
        json!({ "tool": "safe", "args": { "fails": true } }),
        json!({ "agent": { "model": "m", "prompt": "{{ state.log | length }}", "tools": ["safe", "risky"] } }),
        json!({ "approval": {} }),
        if has_child { json!({ "tool": "nested", "on_failure": "continue" }) } else { json!({}) },
        json!({ "sleep": "1s" }),
        if has_child { json!({ "workflow": "child" }) } else { json!({}) },
    ];
    (2..8_usize).prop_flat_map(move |count| {
        let targets = || prop::collection::vec((0..count).prop_map(|index| format!("n{index}")), 0..3);
        let node = (prop::sample::select(actions.to_vec()), prop::option::weighted(0.2, 0..4), targets(), targets(), 2..5);
        (prop::collection::vec(node, count), targets()).prop_map(move |(nodes, start)| {
            let nodes = nodes.into_iter().enumerate().map(|(index, (mut node, items, early, late, turn))| {
                node["set"] = json!({ "log": [format!("n{index} {{{{ item | default }}}} {{{{ (result | string)[:40] }}}}")] });
                node["next"] = json!([{ "when": format!("run.step < {turn}"), "to": early }, { "when": "run.step < 6", "to": late }]);
                node["for_each"] = json!(items.map(|count| Vec::from_iter(0..count)));
                node["on_error"] = json!(late.first());
                (format!("n{index}"), node)
            });
            let start = [vec!["n0".into()], start].concat();
            json!({ "format": 1, "name": name, "state": { "log": { "reducer": "append" } }, "start": start, "nodes": nodes.collect::<Json>() })
        })
    })
}

fn plans() -> impl Strategy<Value = Json> {
    let tool = |risk, idempotent| json!({ "description": "", "risk": risk, "idempotent": idempotent, "approval": {} });
    (workflows("root", true), workflows("child", false)).prop_map(move |(root, child)| {
        let mut nested = tool("low", false);
        nested["workflow"] = "child".into();
        json!({ "version": "v", "graphs": { "root": root, "child": child }, "tools": { "safe": tool("low", true), "risky": tool("high", false), "nested": nested } })
    })
}

struct Fixed(Arc<Plan>);

impl World for Fixed {
    fn plan(&self, _: &str) -> Arc<Plan> {
        self.0.clone()
    }

    fn tool(&self, _: &str) -> Option<&ToolSpec> {
        None
    }

    fn model(&self, _: &str) -> Option<ModelSpec> {
        Some(ModelSpec { model: "m".into(), retry: Default::default(), fallback: None, max_output_tokens: None })
    }

    fn most_cost(&self, _: &str, _: journal::Usage) -> Option<crate::value::Usd> {
        None
    }

    fn has_budgets(&self, _: bool) -> bool {
        false
    }

    fn take_slot(&self, _: &str) -> bool {
        true
    }
}

/// What goes wrong between turns.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    /// The thread is dropped, and folded again from its stored form.
    Refold,
    /// Now and then the worker dies with its calls in flight.
    Crashes,
    /// Every turn runs out of time at once.
    Slowness,
}

struct Simulation {
    world: Fixed,
    thread: Thread,
    journal: Vec<Event>,
    in_flight: Vec<Effect>,
    now: Timestamp,
    trouble: Trouble,
    has_work_left: bool,
    risky_calls: HashMap<Uuid, u32>,
}

impl Simulation {
    /// Runs a plan to its end, with `seed` choosing what happens next whenever there is a choice.
    fn run(plan: &Json, seed: u64, trouble: Trouble) -> Self {
        let world = Fixed(Arc::new(serde_json::from_value(plan.clone()).unwrap()));
        let opening = open(world.0.root(), Default::default(), RUN, Source::Caller).unwrap();
        let order = Order { version: "v".into(), opening, ..Order::default() };
        let (journal, in_flight, risky_calls) = Default::default();
        let mut simulation = Self {
            world,
            thread: Thread::default(),
            journal,
            in_flight,
            now: Timestamp::UNIX_EPOCH,
            trouble,
            has_work_left: false,
            risky_calls,
        };
        simulation.turn(|turn| {
            drop(turn.obey(&Command::Start { run: RUN, order: Arc::new(order), if_busy: IfBusy::Reject }))
        });
        let (mut random, mut crashes) = (fastrand::Rng::with_seed(seed), 0);
        while let Some(run) = simulation.thread.current() {
            let crashes_now = trouble == Trouble::Crashes && crashes < 8 && random.u8(..4) == 0;
            if run.status() == Status::Queued || crashes_now {
                crashes += u32::from(crashes_now);
                simulation.in_flight.clear();
                simulation.turn(|turn| turn.claim(Uuid::nil()));
                continue;
            }
            if simulation.has_work_left {
                simulation.turn(|turn| turn.wake());
                continue;
            }
            let (calls, open) = (simulation.in_flight.len(), run.interrupts.len());
            let choices = calls + open + usize::from(run.wake_at().is_some());
            assert!(choices > 0, "the run is stuck");
            match random.usize(..choices) {
                choice if choice < calls => simulation.finish(choice),
                choice if choice < calls + open => simulation.decide(choice - calls),
                _ => {
                    simulation.now = run.wake_at().unwrap();
                    simulation.turn(|turn| turn.wake());
                }
            }
        }
        simulation
    }

    fn turn(&mut self, act: impl FnOnce(&mut Turn)) {
        let elapsed = if self.trouble == Trouble::Slowness { || Duration::MAX } else { || Duration::ZERO };
        let mut turn = Turn::new(&mut self.thread, &self.world, self.now, Some(RUN), &elapsed);
        act(&mut turn);
        let Turn { events, effects, has_yielded, .. } = turn;
        self.has_work_left = has_yielded;
        for effect in &effects {
            if let Work::Tool { call, idempotency_key, .. } = &effect.work
                && &*call.tool == "risky"
            {
                *self.risky_calls.entry(*idempotency_key).or_default() += 1;
            }
        }
        self.in_flight.extend(effects);
        self.journal.extend(events);
        if self.trouble == Trouble::Refold {
            self.thread = Thread::default();
            journal::decode(1, &journal::encode(&self.journal)).unwrap().for_each(|event| self.thread.apply(&event));
            let mut turn = Turn::new(&mut self.thread, &self.world, self.now, Some(RUN), &elapsed);
            turn.wake();
            assert!(turn.events.is_empty(), "a folded thread found more to do: {:?}", turn.events);
        }
    }

    /// Each outcome depends on its request alone.
    fn finish(&mut self, index: usize) {
        let Effect { run, site, work, .. } = self.in_flight.swap_remove(index);
        let outcome = match work {
            Work::Tool { call, .. } if call.args["fails"] == true => {
                CallError::new(Fate::Faulted, "tool_error", "no").into()
            }
            Work::Tool { call, .. } => Outcome::Value(call.args),
            Work::Model(request, _) => {
                let mut message = Message::new(Role::Assistant, &request.messages[0].content);
                let call = |name: &str| ToolRequest { id: name.into(), name: name.into(), arguments: "{}".into() };
                message.tool_calls =
                    if request.messages.len() == 1 { vec![call("safe"), call("risky")] } else { Vec::new() };
                Outcome::Reply(Arc::new(Reply { message, ..Reply::default() }))
            }
            other => unreachable!("{other:?}"),
        };
        self.turn(|turn| turn.finish(&Finished { run, site, outcome, charge: None }));
    }

    fn decide(&mut self, index: usize) {
        let interrupt = self.thread.current().unwrap().interrupts[index].clone();
        let answer = match (&interrupt.call, interrupt.kind) {
            (Some(call), InterruptKind::InDoubt) => {
                Answer { value: Some(Json::clone(&call.args)), ..Answer::new(Decision::Done, "op".into()) }
            }
            _ => Answer::new(Decision::Approve, "op".into()),
        };
        let command = Command::decide(interrupt.id, answer);
        self.turn(|turn| assert!(turn.obey(&command).is_ok()));
    }

    fn end(&self) -> Json {
        let report = self.thread.report(RUN).unwrap();
        json!([report.status, report.state, report.error.map(|error| (error.code.clone(), error.node.clone()))])
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_graph_ends_and_ends_alike_in_whatever_order_its_effects_finish(plan in plans(), one: u64, other: u64) {
        prop_assert_eq!(Simulation::run(&plan, one, Trouble::None).end(), Simulation::run(&plan, other, Trouble::None).end());
    }

    #[test]
    fn folding_again_after_any_commit_changes_nothing(plan in plans(), seed: u64) {
        let straight = Simulation::run(&plan, seed, Trouble::None);
        prop_assume!(straight.journal.len() < 250);
        prop_assert!(journal::encode(&straight.journal) == journal::encode(&Simulation::run(&plan, seed, Trouble::Refold).journal));
    }

    #[test]
    fn stopping_after_any_event_and_folding_again_gives_the_same_thread(plan in plans(), seed: u64) {
        let whole = Simulation::run(&plan, seed, Trouble::None);
        let (mut live, mut stored) = (Thread::default(), Thread::default());
        for event in &whole.journal {
            live.apply(event);
            journal::decode(event.seq, &journal::encode(std::slice::from_ref(event))).unwrap().for_each(|event| stored.apply(&event));
            let [live, stored] = [&live, &stored].map(|thread| thread.report(RUN).map(|report| json!([report.status, report.next, report.state.get("log").map(|log| log.len())])));
            prop_assert_eq!(live, stored);
        }
        prop_assert_eq!(Simulation { thread: stored, ..Simulation::run(&plan, seed, Trouble::None) }.end(), whole.end());
    }

    #[test]
    fn crashes_change_no_result_and_repeat_no_risky_call(plan in plans(), seed: u64) {
        let (calm, crashed) = (Simulation::run(&plan, seed, Trouble::None), Simulation::run(&plan, seed, Trouble::Crashes));
        prop_assert_eq!(calm.end(), crashed.end());
        prop_assert!(crashed.risky_calls.values().all(|sent| *sent == 1));
        prop_assert_eq!(calm.risky_calls, crashed.risky_calls);
    }

    #[test]
    fn a_worker_that_keeps_running_out_of_time_gets_to_the_same_end(plan in plans(), seed: u64) {
        prop_assert_eq!(Simulation::run(&plan, seed, Trouble::None).end(), Simulation::run(&plan, seed, Trouble::Slowness).end());
    }
}
