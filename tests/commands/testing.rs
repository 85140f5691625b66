//! `heddle test`.

use super::*;
use crate::check::assert_faults;

const ORDER: &str = r#"
name: order
state: { item: { input: required }, price: {}, log: { reducer: append } }
start: quote
nodes:
  quote:
    agent: { model: m, prompt: "Price {{ state.item }}", tools: [look], fields: { price: integer } }
    set: { price: "{{ result.output.price }}" }
    next: [{ when: state.price > 100, to: ask }, { to: pay }]
  ask: { approval: { title: Much?, expires_in: 2d }, next: cool_off, on_reject: sorry }
  cool_off: { sleep: 14d, next: pay }
  pay: { tool: pay, args: { amount: "{{ state.price }}" }, set: { log: ["{{ result.result }}"] }, on_error: sorry }
  sorry: { script: "return error.code.toUpperCase()", set: { log: ["{{ result }}"] } }
"#;

fn project(workflows: &[&str], workflow: &str, tests: &str) -> Project {
    let project = Project::new(SETTINGS, workflows);
    project.write("tests/t.yaml", format!("format: 1\nworkflow: {workflow}\ntests:{tests}"));
    project
}

#[tokio::test]
async fn tests_play_models_tools_people_and_time_and_call_nothing() {
    let tests = r#"
  dear:
    input: { item: sofa }
    replies:
      quote:
        - { error: busy, cause: server_error }
        - { tool_calls: [{ name: look, args: { q: sofa } }], prompt_contains: [Price sofa] }
        - { output: { price: 900 }, prompt_contains: [in stock] }
    tools: { look: [{ result: in stock }], pay: [{ error: no answer, cause: timeout }] }
    decisions:
      ask: [{ decision: approve }]
      pay: [{ decision: approve, args: { amount: 800 } }, { decision: done, value: paid }]
    expect:
      visited: [quote, ask, cool_off, pay]
      calls: [{ tool: look }, { tool: pay, args: { amount: 800.0 } }]
      state: { log: [paid] }
  nobody answers:
    start: [ask]
    decisions: { ask: [{ decision: expire }] }
    expect: { state: { log: [EXPIRED] } }
  waits:
    start: [ask]
    expect: { interrupts: [{ node: ask, kind: approval, title: Much? }] }
  alone:
    node: quote
    state: { item: pen }
    replies: { quote: [{ output: { price: 2 } }] }
    expect: { next: [pay], visited: [quote], state: { price: 2 } }
"#;
    let (project, mock) = (project(&[ORDER], "order", tests), Mock::start().await);
    let mut command = heddle(&["test"]);
    command.current_dir(project.path()).env("MOCK", &mock.url);
    let gaps = "took 7 of 8 routes. No test took:\n  order: pay → sorry (on_error)\n\n4 passed, 0 failed";
    finish(command, "").await.expect(0, &[gaps]);
    assert_eq!(mock.all().len(), 0);
    assert!(!project.path().join(".heddle").exists());

    let some = within(&project, &["test", "alone"]).expect(0, &["1 passed"]);
    assert!(!some.out.contains("route"));
    within(&project, &["test", "nothing"]).expect(1, &["no test has `nothing`"]);
    within(&Project::new(SETTINGS, &[ORDER]), &["test"]).expect(1, &["there are no tests"]);
}

#[test]
fn a_failing_test_says_what_differs_in_the_terminal_and_in_junit() {
    let tests = r#"
  wrong <state>:
    node: quote
    replies: { quote: [{ output: { price: 2 } }] }
    expect: { state: { price: 3 }, next: [ask] }
  unused:
    node: quote
    replies: { quote: [{ output: { price: 2 } }, { text: more }] }
    expect: { status: completed }
  unscripted:
    input: { item: pen }
    expect: { status: completed }
  other prompt:
    input: { item: pen }
    replies: { quote: [{ text: x, prompt_contains: [sofa] }] }
    expect: { status: completed }
  paused by surprise:
    start: [ask]
    expect: { calls: [] }
  failed by surprise:
    input: { item: pen }
    replies: { quote: [{ error: "no\e[2J" }] }
    expect: { calls: [] }
  bad decision:
    start: [pay]
    state: { price: 1 }
    decisions: { pay: [{ decision: approve, args: { amount: lots } }] }
    expect: { status: completed }
  fine: { node: cool_off, expect: { next: [pay] } }
"#;
    let project = project(&[ORDER], "order", tests);
    let expected = [
        "`state` differs (- expected, + actual):\n        - price: 3\n        + price: 2\n",
        "`next` differs",
        "`replies.quote` has 1 item that the run never used",
        "`quote` asked its model, but `replies` has nothing left for it",
        "the prompt of `quote` lacks \"sofa\"",
        "but it is `interrupted`: `ask` waits for a decision",
        "but it is `failed` at `quote`: no[2J",
        "was refused: the arguments do not fit `pay`",
        "1 passed, 7 failed",
    ];
    within(&project, &["test", "--junit", "out/junit.xml"]).expect(1, &expected);

    let xml = std::fs::read_to_string(project.path().join("out/junit.xml")).unwrap();
    let xml = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(["tests", "failures"].map(|key| xml.root_element().attribute(key)), [Some("8"), Some("7")]);
    let failure = xml.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.parent().unwrap().attribute("name"), Some("wrong <state>"));
    assert!(failure.text().unwrap().contains("+ price: 2"));
}

#[test]
fn faults_in_test_files_have_a_place_and_a_hint() {
    let tests = "
  a: { input: { item: x }, expect: {} }
  b: { input: { item: x }, expect: { stauts: completed } }
  c: { input: { itme: x }, expect: { state: { prise: 1 }, visited: [qoute] } }
  d: { node: pay, input: {}, replies: { pay: [{ text: x }] }, tools: { pya: [] }, expect: { calls: [] } }
  e: { start: [pay], tools: { pay: [{ result: 1, error: x }] }, replies: { quote: [{}] }, expect: { calls: [] } }
  f: { start: [pay] }
";
    let project = project(&[ORDER], "order", tests);
    let expected = [
        "tests/t.yaml:4:28 this test expects nothing",
        "tests/t.yaml:5:38 unknown key `stauts` | did you mean `status`?",
        "tests/t.yaml:6:17 the workflow `order` takes no input `itme`; did you mean `item`?",
        "tests/t.yaml:6:47 unknown field `prise` | did you mean `price`?",
        "tests/t.yaml:6:69 unknown node `qoute` | did you mean `quote`?",
        "tests/t.yaml:7:19 `input` does not go with",
        "tests/t.yaml:7:41 there is no node `pay` that asks a model",
        "tests/t.yaml:7:72 unknown tool `pya`",
        "tests/t.yaml:8:39 `result` does not go with `error`",
        "tests/t.yaml:8:84 this reply says nothing",
        "tests/t.yaml:9:3 `expect` is missing",
    ];
    assert_faults(&project, &expected);
    assert_eq!(within(&project, &["test"]).expect(1, &["found 11 faults"]).out, "");

    project.write("heddle.yaml", "format: 2");
    within(&project, &["check"]).expect(1, &["does not read format 2", "unknown key `stauts`"]);
}

#[test]
fn children_items_searches_and_memories_are_answered_by_path_or_name() {
    let parent = r#"
name: parent
state: { found: { reducer: append } }
start: dig
nodes:
  dig: { for_each: [a, b, c], workflow: child, input: { q: "{{ item }}" }, set: { found: "{{ result.hits }}" }, next: note }
  note: { remember: { text: Dug. }, next: think }
  think: { recall: { query: digging }, set: { found: "{{ result | map(attribute='text') }}" } }
"#;
    let child = r#"
name: child
state: { q: { input: required }, hits: {} }
start: find
nodes: { find: { search: { collection: kb, query: "{{ state.q }}" }, set: { hits: "{{ result | map(attribute='text') }}" } } }
"#;
    let tests = r#"
  for a user:
    user_id: ada
    searches:
      dig[2]/find: [{ result: [{ text: third }] }]
      find: [{ args: { query: b }, result: [{ text: second }] }, { result: [{ text: first }] }]
    recalls: { think: [{ result: [{ text: memory }] }] }
    expect: { state: { found: [first, second, third, memory] }, visited: [dig, note, think] }
  for nobody:
    start: [note]
    expect: { error: { code: no_user, node: note } }
"#;
    let project = project(&[parent, child], "parent", tests);
    project.write("knowledge/kb/a.md", "Text.");
    within(&project, &["test"]).expect(0, &["took 4 of 4 routes", "2 passed"]);
}

#[test]
fn a_file_is_run_by_itself_wherever_it_lies() {
    let project = project(&[ORDER], "order", " { broken: {} }");
    project.write(
        "drafts/one.yaml",
        "format: 1\nworkflow: order\ntests: { one: { node: cool_off, expect: { next: [pay] } } }",
    );
    let ended = within(&project, &["test", "drafts/one.yaml"]).expect(0, &["1 passed"]);
    assert!(!ended.out.contains("route"));
    within(&project, &["test", "./tests/t.yaml"]).expect(1, &["`expect` is missing"]);
}

#[test]
fn the_mask_fits_any_field_and_lets_nothing_else_through() {
    let workflow = r##"
name: w
state:
  given: { input: required }
  pin: { type: integer }
  card: { schema: { $defs: { n: { type: integer } }, properties: { number: { $ref: "#/$defs/n" }, year: { type: integer } } } }
start: a
nodes: { a: { set: { pin: "{{ state.given.pin }}", card: "{{ state.given.card }}" } } }
"##;
    let tests = r#"
  masked: { input: { given: { pin: "***", card: { number: "***", year: 1 } } }, expect: &masks { state: { pin: "***", card: { number: "***" } } } }
  wrong type: { input: { given: { pin: four, card: { number: 1 } } }, expect: *masks }
  wrong part: { input: { given: { pin: 4, card: { number: "***", year: soon } } }, expect: *masks }
"#;
    let expected = ["ok    masked", r#""four" is not of type "integer""#, "`year`", "1 passed, 2 failed"];
    within(&project(&[workflow], "w", tests), &["test"]).expect(1, &expected);
}
