//! Seeded random sequences of run, resume, fork, retry and reply, by operators with and without the required role.

use std::collections::{HashMap, HashSet};

use crate::support::*;

on_both_stores!(no_sequence_of_requests_sends_a_call_without_its_own_approval);

const SEED_COUNT: u64 = 20;
const REQUESTS_PER_SEED: usize = 25;
/// The workflow `routed` pays up to this amount without an approval.
const APPROVAL_THRESHOLD: u64 = 100;

const TOOLS: &str = r#"
  wire: { risk: high, approval: { roles: [finance] }, http: { url: "${MOCK}/wire" } }
  book: { risk: low, http: { url: "${MOCK}/book" } }
"#;
const ASK: &str = "approval: { details: { amount: '{{ state.amount }}' }, roles: [finance] }";
const BOOK: &str = "tool: book, args: { amount: '{{ state.amount }}' }";

/// Returns each workflow's name and nodes. The last is only run as a child.
fn list_workflows() -> [(&'static str, String); 6] {
    let route = format!("next: [{{ when: state.amount > {APPROVAL_THRESHOLD}, to: ask }}, {{ to: pay }}]");
    [
        ("node", format!("a: {{ {ASK}, next: b }}, b: {{ next: pay }}, pay: {{ {BOOK} }}")),
        ("routed", format!("a: {{ {route} }}, ask: {{ {ASK}, next: pay }}, pay: {{ {BOOK} }}")),
        (
            "parent",
            format!(
                "a: {{ workflow: sign, input: {{ amount: '{{{{ state.amount }}}}' }}, next: pay }}, pay: {{ {BOOK} }}"
            ),
        ),
        ("tool", "a: { next: pay }, pay: { tool: wire, args: { amount: '{{ state.amount }}' } }".into()),
        ("agent", "a: { agent: { model: m, prompt: 'Pay {{ state.amount }}', tools: [wire] } }".into()),
        ("sign", format!("a: {{ {ASK} }}")),
    ]
}

async fn start_app(store: Store) -> App {
    let workflows = list_workflows().map(|(name, nodes)| {
        format!("name: {name}\nstate: {{ amount: {{ input: required }} }}\nstart: a\nnodes: {{ {nodes} }}")
    });
    let settings = format!("{SETTINGS}{TOOLS}{KEYS}");
    let app = App::with_settings(store, &settings, &workflows.each_ref().map(String::as_str)).await;
    for path in ["/wire", "/book"] {
        app.mock().respond(path, |_, count| if count % 3 == 0 { Reply::json(500, json!({})) } else { Reply::ok() });
    }
    app.mock().respond(MODEL, |request, _| match list(&request.body["messages"]) {
        [prompt] => {
            let amount = prompt["content"].as_str().unwrap().trim_start_matches("Pay ");
            Reply::calls(&[("wire", &format!(r#"{{"amount":{amount}}}"#))])
        }
        _ => Reply::says("Done."),
    });
    app
}

struct Scenario<'a> {
    app: &'a App,
    random: fastrand::Rng,
    workflow: &'static str,
    seed: u64,
    threads: Vec<String>,
    /// Every interrupt seen so far, decided ones included, with its thread.
    interrupts: Vec<(String, Value)>,
    /// How many times `finance` approved each amount.
    approvals: &'a mut HashMap<u64, usize>,
}

impl Scenario<'_> {
    fn generate_amount(&mut self) -> u64 {
        let may_skip_approval = self.workflow == "routed" && self.random.bool();
        if may_skip_approval { APPROVAL_THRESHOLD } else { self.random.u64(1_000..1_000_000_000) }
    }

    fn choose_operator(&mut self) -> (Client, bool) {
        let has_role = self.random.u8(..4) > 0;
        (self.app.with_key(if has_role { "omar-key" } else { "dana-key" }), has_role)
    }

    async fn send_random_request(&mut self) {
        let thread = self.random.choice(&self.threads).unwrap().clone();
        match self.random.u8(..10) {
            0 => self.start_run(&thread, "reject").await,
            1 => self.start_run(&thread, "reply").await,
            2 | 3 => self.fork_thread(&thread).await,
            4 | 5 => {
                let response = self.app.with_key("desk-key").post(&format!("{thread}/retry?wait=30"), json!({})).await;
                self.record_response(&thread, &response);
            }
            _ => self.resume_thread().await,
        }
    }

    async fn start_run(&mut self, thread: &str, if_busy: &str) {
        let amount = self.generate_amount();
        let request = json!({ "workflow": self.workflow, "input": { "amount": amount }, "if_busy": if_busy });
        let response = self.app.with_key("desk-key").post(&format!("{thread}/run?wait=30"), request).await;
        self.record_response(thread, &response);
    }

    async fn fork_thread(&mut self, source: &str) {
        let (operator, _) = self.choose_operator();
        let checkpoints = operator.get(&format!("{source}/checkpoints")).await.expect(200);
        let checkpoint = &self.random.choice(list(&checkpoints["items"])).unwrap()["seq"];
        let edits = if self.random.bool() { json!({ "amount": self.generate_amount() }) } else { json!({}) };
        let thread = format!("{}-{}", self.seed, self.threads.len());
        let request = json!({ "checkpoint": checkpoint, "thread_id": thread, "state": edits });
        let response = operator.post(&format!("{source}/fork?wait=30"), request).await;
        self.record_response(&thread, &response);
        self.threads.push(thread);
    }

    /// Decides one of the latest interrupts, which may already have been decided.
    async fn resume_thread(&mut self) {
        let latest = &self.interrupts[self.interrupts.len().saturating_sub(3)..];
        let Some((thread, interrupt)) = self.random.choice(latest).cloned() else { return };
        let mut decision = json!({ "decision": if self.random.u8(..5) == 0 { "reject" } else { "approve" } });
        if interrupt["kind"] == "tool" && decision["decision"] == "approve" && self.random.bool() {
            decision["args"] = json!({ "amount": self.generate_amount() });
        }
        let (operator, has_role) = self.choose_operator();
        let response = operator.answer(&thread, &interrupt, decision.clone()).await;
        if has_role && response.code == 200 && decision["decision"] == "approve" {
            let shown =
                [&decision["args"], &interrupt["args"], &interrupt["details"], &interrupt["details"]["details"]];
            let amount = shown.into_iter().find_map(|values| values["amount"].as_u64()).unwrap();
            *self.approvals.entry(amount).or_default() += 1;
        }
        self.record_response(&thread, &response);
    }

    fn record_response(&mut self, thread: &str, response: &Answer) {
        assert!(matches!(response.code, 200 | 403 | 409), "seed {}: {}", self.seed, response.body);
        let interrupts = response["interrupts"].as_array().into_iter().flatten();
        self.interrupts.extend(interrupts.map(|interrupt| (thread.to_owned(), interrupt.clone())));
    }
}

/// Counts the calls that needed an approval, by amount. Each request to the risky tool counts. For the low-risk tool, a
/// retry after its failure is the same call, with the same idempotency key.
fn count_gated_calls(mock: &Mock) -> HashMap<u64, usize> {
    let mut keys = HashSet::new();
    let mut bookings = mock.requests("/book");
    bookings.retain(|request| keys.insert(request.headers["idempotency-key"].clone()));
    let mut counts = HashMap::new();
    for request in mock.requests("/wire").into_iter().chain(bookings) {
        *counts.entry(request.body["amount"].as_u64().unwrap()).or_default() += 1;
    }
    counts.remove(&APPROVAL_THRESHOLD);
    counts
}

async fn no_sequence_of_requests_sends_a_call_without_its_own_approval(store: Store) {
    let app = start_app(store).await;
    let mut approvals = HashMap::new();
    for seed in 0..SEED_COUNT {
        let workflow = list_workflows()[seed as usize % 5].0;
        let thread = format!("{seed}-0");
        let mut scenario = Scenario {
            app: &app,
            random: fastrand::Rng::with_seed(seed),
            workflow,
            seed,
            threads: vec![thread.clone()],
            interrupts: Vec::new(),
            approvals: &mut approvals,
        };
        scenario.start_run(&thread, "reject").await;
        for index in 0..REQUESTS_PER_SEED {
            scenario.send_random_request().await;
            for (amount, call_count) in count_gated_calls(app.mock()) {
                let approval_count = scenario.approvals.get(&amount).copied().unwrap_or(0);
                assert!(
                    call_count <= approval_count,
                    "seed {seed}, `{workflow}`, request {index}: {amount} has {call_count} calls and {approval_count} approvals"
                );
            }
        }
    }
    let call_count: usize = count_gated_calls(app.mock()).values().sum();
    assert!(call_count >= SEED_COUNT as usize, "only {call_count} gated calls were sent, which shows little");
}
