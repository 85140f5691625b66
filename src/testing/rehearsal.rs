//! Plays a test's runs on one thread. Calls are answered in the order in which they were made, then
//! interrupts are decided, and only when nothing else can move does the clock jump to the next timer.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::answer::{Answerer, Unanswered};
use super::cues::Cues;
use super::file::{Choice, GivenError, Ruling, Test};
use super::observe::{observe, visited};
use super::world::Offline;
use crate::engine::{BadInput, Command, Effect, IfBusy, Report, Source, Status, Thread, Turn, open, stage};
use crate::journal::{Answer, Decision, Event, Fact, Failure, Interrupt, Opening, Order};
use crate::project::Project;
use crate::value::{Json, listed};
use crate::workflow::Graph;

const TESTER: &str = "tester";
/// 2030-01-01T00:00:00Z.
const DAWN: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub struct Rehearsal<'a> {
    world: Offline<'a>,
    thread: Thread,
    now: Timestamp,
    run: Uuid,
    /// Those of the run that is being played.
    events: Vec<Event>,
    calls: VecDeque<Effect>,
    /// The interrupts that the test lets expire.
    ignored: Vec<Uuid>,
}

pub struct Played {
    pub events: Vec<Event>,
    /// With the keys of `expect`.
    pub observed: Json,
    pub unused: Vec<String>,
}

pub fn opening(graph: &Graph, test: &Test, seed: Uuid) -> Result<Opening, BadInput> {
    if !test.is_staged() {
        return open(graph, test.input.clone().unwrap_or_default(), seed, Source::Caller);
    }
    let nodes = test.node.as_ref().map(std::slice::from_ref).or(test.start.as_deref()).unwrap_or(&graph.start.0);
    let error = test.error.as_ref().map(|GivenError { code, message, node, by, comment }| {
        Arc::new(Failure {
            node: node.clone(),
            by: by.clone(),
            comment: comment.clone(),
            ..Failure::new(code, message)
        })
    });
    stage(graph, nodes, test.state.clone().unwrap_or_default(), error, seed)
}

impl<'a> Rehearsal<'a> {
    pub fn new(project: &'a Project, workflow: &str, test: &Test) -> Self {
        Self {
            world: Offline::new(project, workflow, test),
            thread: Thread::new(test.thread_id.clone().unwrap_or_else(|| "test".into())),
            now: DAWN,
            run: Uuid::nil(),
            events: Vec::new(),
            calls: VecDeque::new(),
            ignored: Vec::new(),
        }
    }

    /// The error says why the run could not be played to a pause or its end.
    pub fn play(&mut self, test: &Test) -> Result<Played, String> {
        let mut cues = Cues::of(test);
        self.begin(test)?;
        let lone_step = loop {
            let lone_step = test.node.as_ref().and_then(|_| self.events.iter().position(ends_a_step));
            if lone_step.is_some() {
                break lone_step;
            }
            match self.move_on(test, &mut cues) {
                Ok(true) => {}
                Ok(false) => break None,
                Err(problem) => return Err(format!("{problem}\nvisited so far: {}", listed(visited(&self.events)))),
            }
        };
        let mut events = std::mem::take(&mut self.events);
        let mut report = match lone_step {
            // The engine has gone on past the node, so the thread is folded again up to there.
            Some(end) => {
                events.truncate(end + 1);
                self.thread = Thread::default();
                events.iter().for_each(|event| self.thread.apply(event));
                Report { status: Status::Completed, ..self.report() }
            }
            None => self.report(),
        };
        // Copying all of it after each run would make a long conversation quadratic.
        report.state.retain(|field| test.expect.state.as_ref().is_some_and(|state| state.contains_key(field)));
        Ok(Played { observed: observe(&report, &events), events, unused: cues.unused() })
    }

    fn begin(&mut self, test: &Test) -> Result<(), String> {
        let command = if test.retry {
            Command::Retry { by: TESTER.into(), receipt: None }
        } else {
            self.run = test.run_id.unwrap_or(Uuid::from_u128(u128::from(self.thread.runs) + 1));
            self.now = test.started_at.unwrap_or(self.now);
            let (plan, graph) = (&self.world.plan, self.world.plan.root());
            let order = Order {
                version: plan.version.clone(),
                opening: opening(graph, test, self.run).map_err(|bad| bad.message)?,
                by: TESTER.into(),
                user_id: test.user_id.clone(),
                metadata: test.metadata.clone(),
                max_cost_usd: test.max_cost_usd.into_iter().chain(graph.limits.max_cost_usd).min(),
                ..Order::default()
            };
            Command::Start { run: self.run, order: Arc::new(order), if_busy: IfBusy::Reject }
        };
        self.obey(&command).map_err(|refusal| format!("the run cannot begin: {refusal}"))
    }

    /// Does one thing, if anything can be done.
    fn move_on(&mut self, test: &Test, cues: &mut Cues) -> Result<bool, String> {
        let Some((status, wake_at)) = self.thread.current().map(|run| (run.status(), run.wake_at())) else {
            return Ok(false);
        };
        if status == Status::Queued {
            self.turn(|turn| turn.claim(Uuid::nil()));
        } else if let Some(call) = self.calls.pop_front() {
            self.answer(call, test, cues)?;
        } else {
            let (ignored, open): (Vec<_>, Vec<_>) =
                self.report().interrupts.into_iter().partition(|open| self.ignored.contains(&open.id));
            if let Some((interrupt, ruling)) =
                open.iter().find_map(|open| Some((open, cues.decision(&open.site.path)?)))
            {
                self.decide(interrupt, ruling)?;
            } else if test.cancel && ignored.is_empty() && cues.unused().is_empty() {
                self.obey(&Command::Cancel { run: None, by: TESTER.into() })?;
            } else if let Some(at) = wake_at.filter(|_| status != Status::Interrupted || !ignored.is_empty()) {
                self.now = at;
                self.turn(|turn| turn.wake());
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn answer(&mut self, call: Effect, test: &Test, cues: &mut Cues) -> Result<(), String> {
        if self.thread.awaited(call.run, &call.site).is_none() {
            return Ok(());
        }
        let mut answerer =
            Answerer { cues, world: &self.world, has_user: self.thread.user_id.is_some(), now: self.now };
        match answerer.answer(call) {
            Ok(finished) => self.turn(|turn| turn.finish(&finished)),
            // It stays in flight, for the cancel to cut off.
            Err(Unanswered::NotScripted(_)) if test.cancel => {}
            Err(Unanswered::NotScripted(problem) | Unanswered::WrongPrompt(problem)) => return Err(problem),
        }
        Ok(())
    }

    fn decide(&mut self, interrupt: &Interrupt, ruling: &Ruling) -> Result<(), String> {
        let path = &interrupt.site.path;
        let decision = match ruling.decision {
            Choice::Approve => Decision::Approve,
            Choice::Reject => Decision::Reject,
            Choice::Repeat => Decision::Repeat,
            Choice::Done => Decision::Done,
            Choice::Expire => {
                self.ignored.push(interrupt.id);
                let never = || format!("the interrupt of `{path}` cannot expire, as it has no `expires_in`");
                return interrupt.expires_at.map(drop).ok_or_else(never);
            }
        };
        let answer = Answer {
            comment: ruling.comment.clone(),
            args: ruling.args.clone().map(|args| Arc::new(args.into())),
            value: ruling.value.clone(),
            max_cost_usd: ruling.max_cost_usd,
            ..Answer::new(decision, ruling.by.clone().unwrap_or_else(|| TESTER.into()))
        };
        self.obey(&Command::decide(interrupt.id, answer)).map_err(|refusal| {
            format!("the decision on the `{}` interrupt of `{path}` was refused: {refusal}", interrupt.kind.as_str())
        })
    }

    fn obey(&mut self, command: &Command) -> Result<(), String> {
        self.turn(|turn| turn.obey(command)).map(drop).map_err(|refusal| refusal.to_string())
    }

    fn turn<T>(&mut self, act: impl FnOnce(&mut Turn) -> T) -> T {
        let mut turn = Turn::new(&mut self.thread, &self.world, self.now, Some(self.run), &Default::default);
        let result = act(&mut turn);
        self.calls.extend(turn.effects);
        self.events.extend(turn.events);
        result
    }

    fn report(&self) -> Report {
        self.thread.report(self.run).expect("the run is the thread's latest")
    }
}

fn ends_a_step(event: &Event) -> bool {
    matches!(&event.fact, Fact::StepEnded { scope, .. } if scope.is_root())
}
