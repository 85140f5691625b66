//! Steps, joins, fan-outs, children, scripts and failure.

use crate::support::*;

on_both_stores!(parallel_pauses_are_answered_one_by_one_across_a_crash, a_sleep_outlives_its_server);

/// A workflow `w` whose nodes each add their name to `log`. A node is `name: the rest of its keys`.
fn logging(start: &str, nodes: &[&str]) -> String {
    let node = |node: &&str| {
        let (name, rest) = node.split_once(':').unwrap_or((node, ""));
        format!("  {name}: {{ set: {{ log: [{name}] }}, {rest} }}\n")
    };
    format!(
        "name: w\nstate: {{ log: {{ reducer: append }} }}\nstart: {start}\nnodes:\n{}",
        nodes.iter().map(node).collect::<String>()
    )
}

fn log_of(status: &Value) -> String {
    list(&status["state"]["log"]).iter().map(|name| name.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_join_runs_once_for_the_branches_that_can_still_come() {
    let twice = |node: &str, to: &str| {
        format!(r#"{node}: next: [{{ when: "state.log | select('eq', '{node}') | list | length % 2 == 1", to: {to} }}"#)
    };
    let (boss, judge) = (twice("boss", "[quick, slow1]") + "]", twice("judge", "[pro, con]") + "]");
    let (inner, outer) = (twice("j", "fork") + ", { to: z }]", twice("z", "top") + "]");
    let cases: [(&str, &[&str], &str); 9] = [
        (
            "[pro, con]",
            &["pro: next: judge", &(twice("con", "con") + ", { to: judge }]"), &judge],
            "pro con con judge pro con con judge",
        ),
        ("[a, b1]", &["a: next: j", "b1: next: b2", "b2: next: b3", "b3: next: j", "j"], "a b1 b2 b3 j"),
        ("r", &["r: next: [{ when: 1 == 1, to: a }, { to: b }]", "a: next: j", "b: next: j", "j"], "r a j"),
        ("[a, b]", &["a: next: j", "b: next: [{ when: 1 == 2, to: j }]", "j"], "a b j"),
        ("[a, far1]", &["a: next: j", "far1: next: far2", "far2: next: far3", "j", "far3"], "a far1 far2 j far3"),
        ("r", &["z", "r: next: [a, z, a, end]", "a"], "r z a"),
        (
            "boss",
            &[&boss, "quick: next: boss", "slow1: next: slow2", "slow2: next: boss"],
            "boss quick slow1 slow2 boss",
        ),
        ("[pro, con]", &["pro: next: judge", "con: next: judge", &judge], "pro con judge pro con judge"),
        (
            "top",
            &[
                "top: next: [fork, side]",
                "fork: next: [a, b1]",
                "a: next: j",
                "b1: next: b2",
                "b2: next: j",
                &inner,
                "side: next: z",
                &outer,
            ],
            "top fork side a b1 b2 j fork a b1 b2 j z top fork side a b1 b2 j fork a b1 b2 j z",
        ),
    ];
    let workflows = cases
        .iter()
        .enumerate()
        .map(|(index, (start, nodes, _))| logging(start, nodes).replace("name: w", &format!("name: w{index}")));
    let app =
        App::start(Store::Sqlite, &workflows.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>()).await;
    for (index, (.., expected)) in cases.iter().enumerate() {
        let name = format!("w{index}");
        let done = app.run(&name, &name, json!({})).await;
        assert_eq!((&done["status"], log_of(&done).as_str()), (&json!("completed"), *expected));
    }
}

#[tokio::test]
async fn a_step_reads_one_state_and_writes_in_the_files_order() {
    let workflow = r#"
name: w
state: { x: { default: 0 }, log: { reducer: append } }
start: [fast, slow]
nodes:
  slow: { tool: look, set: { log: ["slow saw {{ state.x }}"] }, next: [{ when: state.x == 1, to: wrong }] }
  fast: { set: { x: 1, log: [fast] }, next: [{ when: state.x == 1, to: after }] }
  after: { set: { log: ["after saw {{ state.x }} and {{ state.log | length }}"] } }
  wrong: { set: { log: [wrong] } }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    assert_eq!(app.run("t", "w", json!({})).await["state"]["log"], json!(["slow saw 0", "fast", "after saw 1 and 2"]));
}

#[tokio::test]
async fn each_reducer_does_its_part_and_only_kept_fields_reach_the_next_run() {
    let workflow = r#"
name: w
state:
  plain: { default: { a: 1 } }
  list: { reducer: append, default: [1], keep: true, input: optional }
  set: { reducer: union, keep: true }
  map: { reducer: merge, default: { a: 1, b: 1 } }
  sum: { reducer: add, default: 1 }
  gone: { default: here }
  fresh: { reducer: append, default: [old] }
start: a
nodes:
  a:
    set: { plain: { b: 2 }, list: [2], set: [{ x: 1, y: 2 }, 3, { y: 2, x: 1 }], map: { b: 2, c: 3 }, sum: 0.5, gone: null, fresh: [added] }
    replace: { fresh: [new] }
"#;
    let app = App::start(Store::Sqlite, &[workflow]).await;
    let mut expected = json!({
        "plain": { "b": 2 }, "list": [1, 2], "set": [{ "x": 1, "y": 2 }, 3], "map": { "a": 1, "b": 2, "c": 3 },
        "sum": 1.5, "gone": null, "fresh": ["new", "added"],
    });
    assert_eq!(app.run("t", "w", json!({})).await["state"], expected);
    expected["list"] = json!([1, 2, "in", 2]);
    assert_eq!(app.run("t", "w", json!({ "list": ["in"] })).await["state"], expected);
}

#[tokio::test]
async fn expressions_keep_types_and_do_not_guess() {
    let values = [
        ("{{ 1 < 2 <= 2 and not 3 > 4 + 1 }}", json!(true)),
        ("{{ [1 > 2, ('b' > 'a') if -1 < 0.5 else 0, {'k': 2 >= 2}] }}", json!([false, true, { "k": true }])),
        (
            "{% for n in [1, 5] if n > 2 %}{{ n }}{% endfor %}{% set big = (1 + 1) * 2 > 3 %} {% if big and state.v.n > 1 %}yes{% endif %}",
            json!("5 yes"),
        ),
        (
            "{{ state.nothing }}|{{ [1, true] }}|{{ state.nothing | default('d') }}|{{ [1, null, false] | join(',') }}",
            json!("|[1,true]|d|1,,false"),
        ),
        ("{{ 'A b'.lower().split() }}", json!(["a", "b"])),
        ("{{ 1 if state.nothing }}", json!(null)),
        ("{{ state }}", json!({ "v": { "n": 2, "s": "5" }, "nothing": null, "got": null })),
    ];
    let failures = [
        "state.nothing > 100",
        "state.v.s > 100",
        "state.nothing is gt(100)",
        "state.v.typo",
        "[state.v.typo]",
        "state['sec' ~ 'ret']",
    ];
    let sources =
        values.iter().map(|(source, _)| source.to_string()).chain(failures.map(|source| format!("{{{{ {source} }}}}")));
    let state = "{ v: { default: { n: 2, s: '5' } }, nothing: {}, got: {}, secret: { default: 1, readers: [] } }";
    let workflow = |(index, source)| {
        format!("name: w{index}\nstate: {state}\nstart: a\nnodes: {{ a: {{ set: {{ got: {} }} }} }}", json!(source))
    };
    let app = App::start(
        Store::Sqlite,
        &sources.enumerate().map(workflow).collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;
    for index in 0..values.len() + failures.len() {
        let status = app.run(&format!("w{index}"), &format!("w{index}"), json!({})).await;
        match values.get(index) {
            Some((_, expected)) => assert_eq!((&status["error"], &status["state"]["got"]), (&Value::Null, expected)),
            None => assert_eq!(status["error"]["code"], "template_error", "{status}"),
        }
    }
}

#[tokio::test]
async fn two_overwrites_that_only_a_run_can_reveal_fail_it_by_name() {
    let workflow = "name: w\nstate: { x: {} }\nstart: [a, b]\nnodes:\n  a: { next: [{ when: 1 == 1, to: c }] }\n  b: { next: d }\n  \
        c: { set: { x: 1 } }\n  d: { set: { x: 1 } }";
    let failed = App::start(Store::Sqlite, &[workflow]).await.run("t", "w", json!({})).await;
    assert_eq!(failed["error"]["code"], "write_conflict");
    assert_mentions(&failed["error"]["message"], "`c` and `d` both overwrite `x`");
}

async fn parallel_pauses_are_answered_one_by_one_across_a_crash(store: Store) {
    let nodes = [
        "a: approval: {}, next: j",
        "b: tool: mail, next: j",
        "c: workflow: child, next: j",
        "ok: tool: look, next: j",
        "j",
    ];
    let child = "name: child\nstart: call\nnodes: { call: { tool: again, next: ask }, ask: { approval: {} } }";
    let mut app = App::start(store, &[&logging("[a, b, c, ok]", &nodes), child]).await;
    let paused = app.run("t", "w", json!({})).await;
    let open = list(&paused["interrupts"]);
    assert_eq!(
        (pluck(open, "path"), &paused["next"], log_of(&paused)),
        (json!(["a", "b", "c/ask"]), &json!(["a", "b", "c"]), "ok".into())
    );

    let approve = json!({ "decision": "approve" });
    let still_paused = app.answer("t", &open[2], approve.clone()).await.expect(200);
    app.crash_and_restart().await;
    assert_eq!((list(&still_paused["interrupts"]), &app.status("t").await), (&open[..2], &still_paused));
    app.answer("t", &open[1], approve.clone()).await.expect(200);
    assert_eq!(log_of(&app.answer("t", &open[0], approve).await.body), "a b c ok j");
    assert_eq!(["/look", "/again", "/mail"].map(|path| app.mock().count(path)), [1, 1, 1]);
}

#[tokio::test]
async fn a_failed_branch_lets_the_others_finish_and_a_retry_repeats_none_of_them() {
    let (app, gate) = (
        App::start(Store::Sqlite, &[&logging("[bad, ok]", &["bad: tool: look", "ok: tool: again, next: ok2", "ok2"])])
            .await,
        Gate::default(),
    );
    app.mock().on("/look", [Reply::json(500, json!({})), Reply::ok()]);
    app.mock().on("/again", [Reply::ok().behind(&gate)]);
    app.stream("t/run", json!({ "workflow": "w" })).await.through("node.failed").await;
    gate.open();
    let failed = app.until("t", "failed").await;
    assert_eq!((log_of(&failed).as_str(), &failed["next"]), ("ok", &json!(["bad"])));
    assert_eq!(log_of(&app.post("t/retry?wait=30", json!({})).await.body), "bad ok ok2");
    assert_eq!((app.mock().count("/look"), app.mock().count("/again")), (2, 1));
}

#[tokio::test]
async fn failures_and_refusals_take_their_own_routes() {
    let workflow = r#"
name: w
state: { log: { reducer: append } }
start: flaky
nodes:
  flaky: { tool: look, retry: { attempts: 3, backoff: 1ms }, next: slow }
  slow: { tool: again, timeout: 100ms, retry: { attempts: 1 }, on_error: mend }
  mend: { set: { log: ["{{ error.node }} {{ error.code }}"] }, next: inner }
  inner: { workflow: child, on_error: end, on_reject: note }
  note: { set: { log: ["{{ error.node }} {{ error.by }} {{ error.comment }}"] } }
"#;
    let app = App::start(Store::Sqlite, &[workflow, "name: child\nstart: ask\nnodes: { ask: { approval: {} } }"]).await;
    app.mock().on("/look", [Reply::json(500, json!({})), Reply::json(404, json!({})), Reply::ok()]);
    app.mock().on("/again", [Reply::never()]);
    let paused = app.run("t", "w", json!({})).await;
    let done = app.answer("t", &paused["interrupts"][0], json!({ "decision": "reject", "comment": "no" })).await;
    assert_eq!(
        (&done["status"], &done["state"]["log"]),
        (&json!("completed"), &json!(["slow timeout", "ask local no"]))
    );
    assert_eq!(app.mock().count("/look"), 3);
}

const EACH: &str = r#"
name: each
state: { items: { input: required }, log: { reducer: append } }
start: each
nodes:
  each: { for_each: "{{ state.items }}", tool: look, args: { n: "{{ item }}" }, set: { log: ["{{ item }}"] }, next: after }
  after: { set: { log: [after] } }
"#;

#[tokio::test]
async fn items_run_together_and_reduce_in_list_order() {
    let (app, gate) = (App::start(Store::Sqlite, &[EACH]).await, Gate::default());
    let first_is_last = gate.clone();
    app.mock().respond(
        "/look",
        move |request, _| if request.body["n"] == 0 { Reply::ok().behind(&first_is_last) } else { Reply::ok() },
    );
    let items: Vec<_> = (0..12).chain([3]).collect();
    app.submit("t", "each", json!({ "items": items })).await;
    app.mock().received("/look", 13).await;
    gate.open();
    assert_eq!(
        app.until("t", "completed").await["state"]["log"],
        json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 3, "after"])
    );
    assert_eq!(app.run("t", "each", json!({ "items": [] })).await["state"]["log"], json!(["after"]));
}

#[tokio::test]
async fn a_failed_item_keeps_the_others_writes_and_is_retried_alone() {
    let in_order = EACH.replace("name: each", "name: serial").replace("tool: look", "max_parallel: 1, tool: look");
    let app = App::start(Store::Sqlite, &[EACH, &in_order]).await;
    for (workflow, kept) in [("each", json!([1, 3])), ("serial", json!([1]))] {
        let before = app.mock().count("/look");
        app.mock()
            .respond("/look", |request, _| Reply::json(if request.body["n"] == 2 { 400 } else { 200 }, json!({})));
        assert_eq!(app.run(workflow, workflow, json!({ "items": [1, 2, 3] })).await["state"]["log"], kept);
        app.mock().on("/look", [Reply::ok()]);
        assert_eq!(
            app.post(&format!("{workflow}/retry?wait=30"), json!({})).await["state"]["log"],
            json!([1, 2, 3, "after"])
        );
        assert_eq!(app.mock().count("/look"), before + 4);
    }
}

#[tokio::test]
async fn a_child_gives_back_only_what_its_node_writes_at_any_depth() {
    let tree = r#"
name: tree
state: { depth: { input: required }, log: { reducer: append, default: [a] }, own: {} }
start: mark
nodes:
  mark: { set: { own: "{{ state.depth }}" }, next: [{ when: state.depth > 0, to: down }, { to: leaf }] }
  down: { for_each: [1], workflow: tree, input: { depth: "{{ state.depth - 1 }}" }, set: { log: "{{ result.log[1:] }}" } }
  leaf: { agent: { model: m, prompt: hi }, set: { log: [b] } }
"#;
    let app = App::start(Store::Sqlite, &[tree]).await;
    app.mock().model([Reply::says("hi")]);
    let done = app.run("t", "tree", json!({ "depth": 3 })).await;
    assert_eq!(
        (&done["state"], &done["cost"]["usd"]),
        (&json!({ "depth": 3, "log": ["a", "b"], "own": 3 }), &json!("0.00044"))
    );
    let ends = app.events_of_type("t", "node.completed").await;
    assert_eq!(ends.iter().find(|end| end["path"] == "down[0]").unwrap()["writes"], json!({ "log": ["b"] }));
    assert_eq!(app.get("t/costs").await["items"][0]["path"], "down[0]/down[0]/down[0]/leaf");
}

#[tokio::test]
async fn steps_are_counted_exactly_and_across_pauses() {
    let limited = |steps| {
        logging("a", &["a: next: b", "b: approval: {}, next: c", "c"])
            .replace("name: w", &format!("name: w{steps}\nlimits: {{ max_steps: {steps} }}"))
    };
    let app = App::start(Store::Sqlite, &[&limited(3), &limited(2)]).await;
    assert_eq!(app.decide(&app.run("w3", "w3", json!({})).await, "approve").await["status"], "completed");
    let stopped = app.decide(&app.run("w2", "w2", json!({})).await, "approve").await;
    assert_eq!(
        json!([stopped["error"]["code"], stopped["error"]["node"], log_of(&stopped)]),
        json!(["max_steps", "c", "a b"])
    );
    assert_eq!(log_of(&app.post("w2/retry?wait=30", json!({})).await.body), "a b c");
}

async fn a_sleep_outlives_its_server(store: Store) {
    let mut app = App::start(store, &[&logging("nap", &["nap: sleep: 1s, next: call", "call: tool: look"])]).await;
    assert_eq!(app.submit("t", "w", json!({})).await["status"], "sleeping");
    app.crash_and_restart().await;
    app.mock().received("/look", 1).await;
    let time = async |kind, key: &str| {
        app.events_of_type("t", kind).await[0][key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(time("timer.set", "until").await <= time("tool.started", "at").await);
}

#[tokio::test]
async fn a_script_computes_with_what_it_may_read_and_reaches_nothing_else() {
    let workflow = r#"
name: w
state: { prices: { default: [3, 1, 2] }, secret: { default: 1, readers: [] }, got: { reducer: append }, why: {} }
start: sort
nodes:
  sort:
    for_each: [10]
    script: |
      const outside = ["fetch", "require", "process", "std", "os", "setTimeout"].filter((name) => name in globalThis);
      return { sorted: state.prices.sort().map((price) => price * item), fields: Object.keys(state), thread: run.thread_id, outside };
    set: { got: ["{{ result }}"] }
    next: trip
  trip: { script: "const a = 1;\nreturn state.secret.length", on_error: note }
  note: { set: { why: "{{ error.code }} {{ error.message }}" } }
"#;
    let state = App::start(Store::Sqlite, &[workflow]).await.run("t", "w", json!({})).await["state"].clone();
    assert_eq!(
        state["got"],
        json!([{ "sorted": [10, 20, 30], "fields": ["prices", "got", "why"], "thread": "t", "outside": [] }])
    );
    assert_eq!(state["prices"], json!([3, 1, 2]));
    assert_mentions(&state["why"], "script_error the script failed: TypeError");
    assert_mentions(&state["why"], "(line 2)");
}

#[tokio::test]
async fn a_script_reads_many_records_whose_keys_all_differ() {
    let workflow = r#"
name: w
state: { records: { input: required }, total: {} }
start: add
nodes:
  add:
    script: "return state.records.reduce((sum, record, id) => sum + record['key' + id], 0)"
    timeout: 30s
    set: { total: "{{ result }}" }
"#;
    let records: Value = (0..20_000).map(|id| json!({ format!("key{id}"): 2 })).collect();
    let app = App::start(Store::Sqlite, &[workflow]).await;
    assert_eq!(app.run("t", "w", json!({ "records": records })).await["state"]["total"], 40_000);
}
