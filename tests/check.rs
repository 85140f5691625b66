//! Faulty projects, and projects as people really save them.

mod schemas;

use crate::support::*;

/// Each fault as `file:line:column message | hint`.
pub fn faults(project: &Project) -> Vec<String> {
    let Ended { code, err: report, .. } = check_project(project.path());
    let after = |fault: &str, mark: &str| fault.split_once(mark).unwrap().1.lines().next().unwrap().to_owned();
    let faults = report.split("\n\n").filter(|part| part.contains("--> "));
    let faults: Vec<_> = faults
        .map(|fault| {
            format!(
                "{} {} | {}",
                after(fault, "--> ./"),
                fault.lines().next().unwrap().trim_start_matches("error: "),
                after(fault, "help: ")
            )
        })
        .collect();
    assert_eq!(code, i32::from(faults.iter().any(|fault| !fault.contains(" warning: "))), "{report}");
    faults
}

#[track_caller]
pub fn assert_faults(project: &Project, expected: &[&str]) {
    let found = faults(project);
    let is_match = found.len() == expected.len()
        && found.iter().zip(expected).all(|(found, expected)| found.starts_with(expected));
    assert!(is_match, "found:\n{}", found.join("\n"));
}

#[tokio::test]
async fn every_fault_is_reported_at_once_and_nothing_is_served() {
    let settings = r#"format: 1
models:
  fast: { provider: opneai, model: x, timeout: 30 }
tools:
  wipe:
    http: { url: "http://{{ args.host }}/x", risk: high }
limits: { max_concurrent_runs: 0 }
"#;
    let workflow = r#"name: w
state:
  version: { type: string, default: 1.10 }
  flag: { keep: no }
start: one
nodes:
  one:
    agent: { model: fsat, prompt: "{{ state.verison[-3:] | lenght }}" }
    requires_approval: true
    next: [{ when: state.flag ==, to: two }, { to: tow }]
  two: { tool: wpie, set: { flag: 1, flag: 2 } }
  two: {}
  island: { workflow: nothing }
  探す: { search: { collection: kb, query: "{{ stat.flag }}" } }
"#;
    let project = Project::new(
        settings,
        &[workflow, "name: x\nnodes:\n  a:\n    set:\n      y: {{ state.y }}", "name: y\nnodes: {}"],
    );
    assert_faults(
        &project,
        &[
            "heddle.yaml:3:21 unknown value `opneai` | did you mean `openai`?",
            "heddle.yaml:3:48 `30` is not a length of time",
            "heddle.yaml:5:3 `risk` is missing",
            "heddle.yaml:6:18 a tool's scheme, host and port cannot be templated",
            "heddle.yaml:6:46 unknown key `risk`",
            "heddle.yaml:7:32 integer `0` is not allowed here | write a whole number above 0",
            "workflows/0.yaml:4:37 `version` takes a string, but got a number | put it in quotes",
            "workflows/0.yaml:5:17 expected a boolean, found `no`",
            "workflows/0.yaml:9:21 unknown model `fsat` | did you mean `fast`?",
            "workflows/0.yaml:9:35 unknown field `verison` | did you mean `version`?",
            "workflows/0.yaml:9:35 unknown filter `lenght`",
            "workflows/0.yaml:10:5 unknown key `requires_approval`",
            "workflows/0.yaml:11:20 this is not valid Jinja",
            "workflows/0.yaml:11:52 unknown node `tow` | did you mean `two`?",
            "workflows/0.yaml:12:16 unknown tool `wpie` | did you mean `wipe`?",
            "workflows/0.yaml:12:38 `flag` appears twice",
            "workflows/0.yaml:13:3 `two` appears twice",
            "workflows/0.yaml:14:3 the node `island` is unreachable",
            "workflows/0.yaml:14:23 unknown workflow `nothing`",
            "workflows/0.yaml:15:3 the node `探す` is unreachable",
            "workflows/0.yaml:15:31 unknown collection `kb`",
            "workflows/0.yaml:15:42 there is no `stat` here | did you mean `state`?",
            "workflows/1.yaml:6:11 this is not valid YAML: expected string scalar | put quotes around a template",
            "workflows/2.yaml:1:1 `start` is missing",
        ],
    );
    let setup = Setup::new(Store::Sqlite, project).await;
    let mut server = Process::spawn(setup.command());
    assert_eq!(server.exit().await.code(), Some(1));
    assert!(server.output().ends_with("found 24 faults\n"));
}

#[tokio::test]
async fn unquoted_words_and_numbers_stay_as_written() {
    let workflow = r#"
name: w
state: { a: {}, b: {}, c: {}, d: { type: string, default: off } }
start: no
nodes:
  no: { agent: { model: m, system: 007, prompt: 1.10 }, set: { a: no, b: on, c: 007 } }
"#;
    let app = App::with_settings(Store::Sqlite, &SETTINGS.replace("mock-1", "4.10"), &[workflow]).await;
    app.mock().model([Reply::says("ok")]);
    assert_eq!(app.run("t", "w", json!({})).await["state"], json!({ "a": "no", "b": "on", "c": "007", "d": "off" }));
    let request = &app.mock().model_requests()[0].body;
    assert_eq!(
        (&request["model"], pluck(list(&request["messages"]), "content")),
        (&json!("4.10"), json!(["007", "1.10"]))
    );
}

#[tokio::test]
async fn checking_needs_no_secrets_but_serving_does() {
    let settings = r#"format: 1
models: { m: { provider: openai, model: x, api_key: "${KEY}", base_url: "${URL}/v1", price: { input: "${PRICE}", output: 1 } } }
tools: { t: { risk: low, timeout: "${LIMIT}", http: { url: "${URL}/t" } } }
auth: { keys: [{ name: a, key: "${A}", roles: [admin] }, { name: b, key: "${B}", roles: [client] }] }
"#;
    let project = Project::new(
        settings,
        &["name: w\nstart: a\nnodes: { a: { tool: t, next: b }, b: { agent: { model: m, prompt: hi } } }"],
    );
    assert_faults(&project, &[]);
    let setup = Setup::new(Store::Sqlite, project).await;
    let mut server = Process::spawn(setup.command());
    assert_eq!(server.exit().await.code(), Some(1));
    assert!(
        server.output().contains("the environment variable `KEY` is not set")
            && server.output().ends_with("found 7 faults\n"),
        "{}",
        server.output()
    );
}

#[tokio::test]
async fn a_file_saved_on_windows_gives_the_same_workflow() {
    let text =
        "format: 1\nname: w\nstate: { t: {} }\nstart: a\nnodes:\n  a:\n    set:\n      t: |\n        één\n        二\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let mut outcomes = Vec::new();
    for bytes in
        [text.into(), windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let project = Project::new("format: 1", &[]);
        project.write("workflows/W.YML", bytes);
        let done = Setup::new(Store::Sqlite, project).await.start().await.run("t", "w", json!({})).await;
        assert_eq!(done["state"]["t"], "één\n二\n");
        outcomes.push(done["version"].clone());
    }
    assert!(outcomes.iter().all(|version| *version == outcomes[0]));

    let project = Project::new("format: 1", &[]);
    project.write("workflows/w.yaml", b"name: caf\xe9");
    assert_faults(
        &project,
        &["workflows/w.yaml:1:1 this file is not UTF-8 text: line 1 has a byte of another encoding | save it as UTF-8"],
    );
}

#[test]
fn a_file_that_expands_without_end_is_refused() {
    let levels =
        (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", ")));
    let found = faults(&Project::new("format: 1", &[&format!("a0: &a0 x\n{}", levels.collect::<String>())]));
    assert!(found.len() == 1 && found[0].contains("after its aliases are expanded"), "{found:?}");
}

#[test]
fn what_would_go_wrong_only_in_mid_run_is_found_before() {
    let settings = r#"format: 1
models: { m: { provider: openai, model: x, api_key: $OPENAI_API_KEY } }
tools:
  pay:
    risk: high
    description: Costs $5, or $$USD 5.
    parameters: { type: object, properties: { amount: {} }, required: [amount], additionalProperties: false }
    approval: { title: "{{ args.amout }}" }
    http: { url: "http://127.0.0.1:1/pay" }
"#;
    let workflow = r#"name: w
state:
  x: {}
  y: {}
  secret: { readers: [a], writers: [a] }
start: [a, b]
nodes:
  a: { set: { x: 1 }, next: c }
  b: { set: { x: 2, secret: "{{ state['secret'] }}" }, next: d }
  c: { tool: pay, args: { amuont: "{{ state.x }}" }, set: { y: "{{ result.body }}" }, next: e }
  d: { script: "return (", set: { y: "{{ run.user }}" }, next: f }
  e: { agent: { model: m, prompt: hi, output: { type: object, requried: [a] } }, next: e }
  f: { for_each: "{{ state.x }}", set: { y: "{{ item }}" }, on_reject: end }
"#;
    assert_faults(
        &Project::new(settings, &[workflow]),
        &[
            "heddle.yaml:2:53 `$OPENAI_API_KEY` has no braces",
            "heddle.yaml:8:24 the schema of `args` has no `amout` | did you mean `amount`?",
            "workflows/0.yaml:10:15 `a` and `b` both overwrite `x` in one step",
            "workflows/0.yaml:10:21 `b` may not write `secret`",
            "workflows/0.yaml:10:29 `b` may not read `secret`",
            "workflows/0.yaml:11:19 the argument `amount` is missing",
            "workflows/0.yaml:11:64 `result` has no `body`",
            "workflows/0.yaml:12:16 this is not valid JavaScript: SyntaxError",
            "workflows/0.yaml:12:35 `c` and `d` both overwrite `y` in one step",
            "workflows/0.yaml:12:38 `run` has no `user`",
            "workflows/0.yaml:13:3 warning: the loop through `e` has no exit",
            "workflows/0.yaml:13:39 `requried` is not a keyword of JSON Schema | did you mean `required`?",
            "workflows/0.yaml:14:42 warning: each item overwrites `y`",
            "workflows/0.yaml:14:61 `on_reject` has no effect",
        ],
    );
}

#[test]
fn overwrites_that_a_join_or_a_route_keeps_apart_are_no_fault() {
    let workflow = "name: w\nstate: { x: {} }\nstart: [a, b]\nnodes:\n  a: { set: { x: 1 }, next: b }\n  \
        b: { set: { x: 2 }, next: [{ when: state.x > 5, to: c }, { to: d }] }\n  c: { set: { x: 3 } }\n  d: { set: { x: 4 } }";
    assert_faults(&Project::new("format: 1", &[workflow]), &[]);
    assert_faults(
        &Project::new("format: 1", &["name: w\nstart: a\nnodes: { a: { next: a } }"]),
        &["workflows/0.yaml:4:10 warning: the loop"],
    );
}

#[test]
fn the_schemas_are_current_and_take_every_file_that_ships() {
    for (kind, folder) in [("settings", ""), ("workflow", "workflows")] {
        let printed = Ended::of(&mut heddle(&["schema", kind]), "").out;
        let stored = std::fs::read_to_string(in_repository(&format!("schemas/{kind}.json"))).unwrap();
        assert!(printed == stored, "run: cargo run -- schema {kind} > schemas/{kind}.json");
        let schema = jsonschema::validator_for(&serde_json::from_str(&printed).unwrap()).unwrap();
        let files = ["config", "examples", "benches/project"]
            .into_iter()
            .flat_map(|project| in_repository(project).join(folder).read_dir().unwrap());
        for path in files
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
        {
            let mut file: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
            assert_eq!(
                schema
                    .iter_errors(&file)
                    .map(|error| format!("{}: {error}", error.instance_path()))
                    .collect::<Vec<_>>(),
                [""; 0],
                "{path:?}"
            );
            file["limits"] = json!({ "max_stpes": 1 });
            assert!(!schema.is_valid(&file));
        }
    }
}

#[test]
fn a_link_to_nowhere_is_a_fault_unless_it_is_an_editors_lock() {
    let project = Project::new("format: 1", &["name: w\nstart: a\nnodes: { a: {} }"]);
    let link = |name| std::os::unix::fs::symlink("nowhere", project.path().join("workflows").join(name)).unwrap();
    link(".#w.yaml");
    assert_faults(&project, &[]);
    link("gone.yaml");
    let Ended { code, err, .. } = check_project(project.path());
    assert!(code == 1 && err.contains("gone.yaml") && err.contains("No such file"), "{err}");
}
