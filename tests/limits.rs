//! Runs that run away.

use crate::support::*;

#[tokio::test]
async fn a_runaway_ends_its_own_run_and_names_the_node_and_the_limit() {
    let cases = [
        ("next: it", "max_steps", "50 steps"),
        (
            "set: { x: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}' }",
            "template_limit",
            "5000000 operations",
        ),
        ("set: { x: \"{{ ['x' * 1000000] * 99999 }}\" }", "template_limit", "64 MiB"),
        ("set: { x: [['{{ state.x }}']] }, next: it", "template_error", "64 levels"),
        (
            "for_each: '{{ range(9999) }}', script: 'for (;;) try { for (;;); } catch {}', timeout: 200ms",
            "script_limit",
            "time limit of 200ms",
        ),
        ("script: 'const all = []; for (;;) all.push(new ArrayBuffer(1e7))'", "script_limit", "memory limit"),
        ("script: 'const f = () => f() + 1; return f()'", "script_limit", "stack limit"),
        ("script: 'let v = []; for (let i = 0; i < 99; i++) v = [v]; return v'", "script_limit", "64 levels"),
        ("script: 'return 0 / 0'", "script_error", "NaN cannot be returned"),
        ("workflow: NAME", "too_deep", "limit of 32"),
        ("for_each: '{{ range(50001) | list * 2 }}'", "too_many_items", "limit of 100000"),
    ];
    let workflow = |(index, (node, ..)): (usize, &(&str, &str, &str))| {
        format!("name: NAME\nstate: {{ x: {{}} }}\nstart: it\nnodes: {{ it: {{ {node} }} }}")
            .replace("NAME", &format!("w{index}"))
    };
    let workflows: Vec<_> = cases.iter().enumerate().map(workflow).collect();
    let app = App::start(Store::Sqlite, &workflows.iter().map(String::as_str).collect::<Vec<_>>()).await;
    for (index, (_, code, limit)) in cases.into_iter().enumerate() {
        let error = app.run(&format!("w{index}"), &format!("w{index}"), json!({})).await["error"].clone();
        assert_eq!((&error["code"], &error["node"]), (&json!(code), &json!("it")), "{error}");
        assert_mentions(&error["message"], limit);
    }
}

#[tokio::test]
async fn runs_that_only_compute_hold_up_no_other_and_can_be_cancelled() {
    let heavy = "{% for a in range(300) %}{% for b in range(300) %}{% endfor %}{% endfor %}";
    let spin = format!(
        "name: spin\nlimits: {{ max_steps: 100000 }}\nstate: {{ x: {{}} }}\nstart: a\nnodes: {{ a: {{ set: {{ x: '{heavy}' }}, next: a }} }}"
    );
    let beside = spin
        .replace("name: spin", "name: beside")
        .replace("start: a\nnodes: {", "start: [a, b]\nnodes: { b: { script: 'for (;;);', timeout: 1h },")
        .replace(", next: a", ", for_each: '{{ range(99999) }}'")
        .replace("x: {}", "x: { reducer: append }")
        .replace(&format!("'{heavy}'"), &format!("['{heavy}']"));
    let script = "name: script\nstart: a\nnodes: { a: { script: 'for (;;);', timeout: 1h } }";
    let mut setup =
        Setup::new(Store::Sqlite, Project::new(SETTINGS, &[&spin, &beside, script, crate::approvals::PAYMENT])).await;
    // With one thread for all runs, any runaway that kept it would stop the rest for good.
    setup.variables.push(("TOKIO_WORKER_THREADS", "1".into()));
    let app = setup.start().await;
    for workflow in ["spin", "beside", "script"] {
        app.submit(workflow, workflow, json!({})).await;
    }
    assert_eq!(app.decide(&app.run("t", "payment", json!({})).await, "approve").await["status"], "completed");
    for thread in ["spin", "beside", "script"] {
        assert_eq!(app.post(&format!("{thread}/cancel"), json!({})).await["status"], "cancelled");
    }
}

#[tokio::test]
async fn a_state_that_keeps_doubling_is_stopped() {
    // The nap lets the request be answered before the work, which takes a debug build long.
    let workflow = "name: w\nstate: { all: { reducer: append } }\nstart: nap\nnodes: { nap: { sleep: 1ms, next: it }, it: { set: { all: \"{{ state.all or ['x' * 5000000] }}\" }, next: it } }";
    let app = App::start(Store::Sqlite, &[workflow]).await;
    let failed = app.post("t/run?wait=300&fields=", json!({ "workflow": "w" })).await.expect(200);
    assert_eq!((&failed["error"]["code"], &failed["error"]["node"]), (&json!("template_limit"), &json!("it")));
}
