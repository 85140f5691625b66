//! An operator at a terminal, and a running server.

use super::*;

const PAYMENT: &str = r#"
name: payment
state: { why: { input: optional } }
start: think
nodes:
  think: { agent: { model: m, prompt: Go. }, next: pay }
  pay: { tool: pay, args: { amount: 5 } }
"#;
const QUESTIONS: &str = r#"
name: questions
state: { text: { input: optional }, size: {} }
start: [one, two]
nodes:
  one: { approval: { title: "{{ state.text }}", details: "{{ state.text }}" } }
  two: { approval: { form: { type: integer } }, set: { size: "{{ result.value }}" } }
"#;

async fn app_with(settings: &str) -> App {
    let app = App::with_settings(Store::Sqlite, settings, &[PAYMENT, QUESTIONS]).await;
    app.mock().respond(MODEL, |_, _| Reply::says("Paying \x1b[2Jnow."));
    app
}

#[tokio::test]
async fn an_operator_sees_the_inbox_and_decides_with_their_key() {
    let app = app_with(&format!("{SETTINGS}{KEYS}")).await;
    let (thread, desk) = ("a/b ?#%2F 票", app.with_key("desk-key"));
    let id = desk.run(&encoded(thread), "payment", json!({})).await["interrupts"][0]["id"].as_str().unwrap().to_owned();
    let as_dana = async |args: &[&str], typed| {
        let mut command = against(&app, args);
        command.env("HEDDLE_API_KEY", "dana-key");
        finish(command, typed).await
    };
    ask(&app, &["inbox"]).await.expect(1, &["unauthenticated", "HEDDLE_API_KEY"]);
    as_dana(&["inbox"], "").await.expect(0, &[thread, &id[..8], r#"pay {"amount":5}"#]);

    ask(&app, &["approve", thread, &id, "--key", "desk-key"]).await.expect(1, &["forbidden"]);
    as_dana(&["approve", thread], "").await.expect(1, &["nothing was decided", "--yes"]);
    as_dana(&["approve", thread], "n\n").await.expect(1, &[r#"pay {"amount":5}"#, "nothing was decided"]);
    as_dana(&["approve", thread, &id[..2]], "").await.expect(1, &["at least the first 8 characters"]);
    as_dana(&["approve", thread, "zzzzzzzz"], "").await.expect(1, &["no open interrupt's id starts with `zzzzzzzz`"]);
    as_dana(&["approve", thread, &id, "--args", "amount=4"], "").await.expect(2, &["this is not JSON"]);
    assert_eq!(app.mock().count("/pay"), 0);

    as_dana(&["approve", thread, &id[..8], "--args", r#"{"amount": 4}"#], "").await.expect(0, &["completed\ncost: $"]);
    as_dana(&["reject", thread, &id], "").await.expect(1, &["`dana` already decided"]);
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 4 }]));

    desk.run("other", "payment", json!({})).await;
    let rejected = as_dana(&["reject", "other", "--comment", "Too much.", "--json"], "y\n").await.json();
    assert_eq!(rejected["error"]["message"], "rejected by `dana`: Too much.");
    assert_eq!(app.mock().count("/pay"), 1);

    let total =
        app.with_key("dana-key").get("/v1/costs").await.expect(200)["total"]["usd"].as_str().unwrap().to_owned();
    as_dana(&["costs", "--by", "model,node"], "").await.expect(0, &["MODEL", "mock-1  think  2", &total]);
    assert_eq!(pluck(list(&as_dana(&["costs", thread, "--json"], "").await.json()["items"]), "node"), json!(["think"]));
    as_dana(&["costs", thread], "").await.expect(0, &["think", "total"]);
}

#[tokio::test]
async fn forms_and_calls_in_doubt_take_their_own_answers() {
    let app = app_with(SETTINGS).await;
    let form = app.run("q", "questions", json!({})).await["interrupts"][1]["id"].as_str().unwrap().to_owned();
    ask(&app, &["approve", "q", "--yes"]).await.expect(1, &["several open interrupts", &form[..8]]);
    let status = ask(&app, &["approve", "q", &form, "--value", "-3", "--json"]).await.json();
    assert_eq!((&status["status"], &status["state"]["size"]), (&json!("interrupted"), &json!(-3)));

    app.mock().on("/pay", [Reply::json(504, json!({}))]);
    app.run("p", "payment", json!({})).await;
    ask(&app, &["approve", "p", "--yes"]).await.expect(0, &["interrupted", "may or may not"]);
    ask(&app, &["approve", "p", "--yes"]).await.expect(1, &["--as repeat"]);
    ask(&app, &["approve", "p", "--yes", "--as", "done"]).await.expect(0, &["completed"]);
    assert_eq!(app.mock().count("/pay"), 1);
}

#[tokio::test]
async fn a_run_is_looked_at_and_cancelled() {
    let app = app_with(SETTINGS).await;
    let paused = app.run("t", "payment", json!({})).await;
    let id = paused["interrupts"][0]["id"].as_str().unwrap();
    ask(&app, &["status", "t"]).await.expect(0, &["interrupted\ncost: $", r#"pay {"amount":5}"#, &id[..8]]);
    assert_eq!(ask(&app, &["status", "t", "--json"]).await.json(), paused);

    let queued = app.post("t/run", json!({ "workflow": "payment", "if_busy": "enqueue" })).await.expect(202);
    ask(&app, &["cancel", "t", "--run-id", queued["run_id"].as_str().unwrap()]).await.expect(0, &["cancelled"]);
    assert_eq!(app.status("t").await["status"], "interrupted");
    ask(&app, &["cancel", "t"]).await.expect(0, &["cancelled by `local`"]);
    assert_eq!(ask(&app, &["inbox", "t", "--json"]).await.json()["items"], json!([]));
}

#[tokio::test]
async fn lists_come_in_pages() {
    let app = app_with(SETTINGS).await;
    for thread in ["a", "b", "c"] {
        app.run(thread, "questions", json!({})).await;
    }
    let ids = |page: &Value| pluck(list(&page["items"]), "thread_id");
    let first = ask(&app, &["threads", "--limit", "2", "--json"]).await.json();
    let next = first["next"].as_str().unwrap();
    assert_eq!(ids(&first), json!(["c", "b"]));
    assert_eq!(ids(&ask(&app, &["threads", "--after", next, "--json"]).await.json()), json!(["a"]));
    let table = ask(&app, &["threads", "--limit", "2"]).await.expect(0, &["c       questions  interrupted", next]);
    assert_eq!(table.out.lines().count(), 3);
    assert_eq!(ids(&ask(&app, &["threads", "--status", "failed", "--json"]).await.json()), json!([]));

    // More than the largest page that the server gives.
    let crowd = "format: 1\nname: crowd\nstart: a\nnodes: { a: { for_each: '{{ range(1001) }}', max_parallel: 1001, approval: {} } }";
    app.setup.project.write("workflows/crowd.yaml", crowd);
    app.server.process.line_with("reloaded the workflows").await;
    app.run("crowd", "crowd", json!({})).await;
    assert_eq!(ask(&app, &["inbox", "crowd", "--all"]).await.expect(0, &["a[1000]"]).out.lines().count(), 1002);
}

#[tokio::test]
async fn a_repeated_approve_command_does_not_approve_the_next_call() {
    let workflow = "name: w\nstart: a\nnodes: { a: { tool: pay, args: { amount: 1 }, next: b }, b: { tool: pay, args: { amount: 9 } } }";
    let app = App::start(Store::Sqlite, &[workflow]).await;
    for run_count in 1..=2 {
        app.run("t", "w", json!({})).await;
        ask(&app, &["approve", "t", "--yes"]).await.expect(0, &["interrupted"]);
        let id = app.status("t").await["interrupts"][0]["id"].as_str().unwrap().to_owned();
        ask(&app, &["approve", "t", "--yes"]).await.expect(1, &["may be a repeat", &id[..8], r#"pay {"amount":9}"#]);
        assert_eq!(app.mock().count("/pay"), 2 * run_count - 1);
        ask(&app, &["approve", "t", &id[..8], "--yes"]).await.expect(0, &["completed"]);
    }
}

#[tokio::test]
async fn invisible_characters_in_an_interrupt_are_escaped() {
    let app = app_with(SETTINGS).await;
    let text = "vpn\u{e0041}\u{200d}\u{3164}\u{2066}";
    app.run("t", "questions", json!({ "text": text })).await;
    for args in [&["status", "t"][..], &["inbox"], &["status", "t", "--json"]] {
        let output = ask(&app, args).await.expect(0, &[r"vpn\udb40\udc41\u200d\u3164\u2066"]);
        assert!(!output.out.contains(['\u{e0041}', '\u{200d}', '\u{3164}', '\u{2066}']), "{args:?}");
    }
    assert_eq!(ask(&app, &["status", "t", "--json"]).await.json()["interrupts"][0]["title"], text);
}

#[tokio::test]
async fn foreign_text_cannot_drive_the_terminal() {
    let (app, text) = (app_with(SETTINGS).await, "x\x1b]0;title\x07\u{9b}2J\r\u{202e}\ny");
    app.run_for(text, &encoded(text), "questions", json!({ "text": text })).await;
    app.post(&format!("{}/cancel", encoded(text)), json!({})).await.expect(200);
    app.run("open", "questions", json!({ "text": text })).await;
    app.run("said", "payment", json!({})).await;
    let commands = [
        &["threads"][..],
        &["threads", "--json"],
        &["inbox"],
        &["inbox", "--json"],
        &["follow", text],
        &["follow", text, "--json"],
        &["reject", "said", "--yes", "--comment", text],
        &["costs", "--by", text],
    ];
    for args in commands {
        let Ended { out, err, .. } = ask(&app, args).await;
        let all = out + &err;
        assert!(
            all.contains("title") && !all.contains(['\x1b', '\x07', '\u{9b}', '\r', '\u{202e}']),
            "{args:?}: {all:?}"
        );
    }
    assert_eq!(ask(&app, &["threads"]).await.out.lines().count(), 4);
    assert_eq!(ask(&app, &["threads", "--json"]).await.json()["items"][2]["thread_id"], text);
}

#[tokio::test]
async fn following_goes_on_across_a_restart_and_repeats_nothing() {
    let mut app = app_with(SETTINGS).await;
    let paused = app.run("t", "payment", json!({})).await;
    let [mut lines, mut events] =
        [&["follow", "t"][..], &["follow", "t", "--json"]].map(|args| Process::spawn(against(&app, args)));
    lines.line_with("heddle approve|reject t ").await;
    events.line_with("run.interrupted").await;

    app.server.process.kill();
    lines.line_with("The connection is lost").await;
    let mut serve =
        heddle(&["serve", "--listen", &app.url["http://".len()..], "--database-url", &app.setup.database_url]);
    serve.current_dir(&app.setup.config).envs(app.setup.variables.clone());
    app.server = Server::of(Process::spawn(serve)).await;
    app.decide(&paused, "approve").await;

    assert!(lines.exit().await.success() && events.exit().await.success());
    assert_eq!((lines.output().matches("▸ pay").count(), lines.output().matches("\ncompleted\n").count()), (1, 1));
    let seen: Vec<Value> = events.output().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(seen, app.journal("t").await);
}

#[tokio::test]
async fn following_ends_when_its_reader_has_gone() {
    let app = app_with(SETTINGS).await;
    app.run("t", "payment", json!({})).await;
    for args in [&["follow", "t"][..], &["follow", "t", "--json"], &["threads"]] {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let mut child = against(&app, args).stdout(closed).spawn().unwrap();
        assert!(eventually("the command to end", async || child.try_wait().unwrap()).await.success());
    }
}

#[tokio::test]
async fn a_wrong_address_or_thread_is_named() {
    let (app, (_held, port)) = (app_with(SETTINGS).await, unused_port());
    let nobody = format!("http://127.0.0.1:{port}");
    ask(&app, &["follow", "t", "--url", &nobody]).await.expect(1, &[&nobody, "cannot be reached", "heddle serve"]);
    ask(&app, &["threads", "--url", "localhost:1"]).await.expect(1, &["must be a URL"]);
    app.mock().on("/v1/threads", [Reply::raw(200, "text/html", ["<html>"])]);
    ask(&app, &["threads", "--url", &app.mock().url]).await.expect(1, &["does not answer as Heddle does"]);
    ask(&app, &["follow", "--", "-x"]).await.expect(1, &["thread_not_found"]);
    for command in ["inbox", "status", "cancel"] {
        ask(&app, &[command, "nowhere"]).await.expect(1, &["thread_not_found"]);
    }
    let astray = ask(&app, &["threads", "--url", &format!("{}/v1", app.url)]).await.expect(1, &["check --url"]);
    assert!(!astray.err.contains("%2F"));
    assert_mentions(&app.get("a/b/status").await.expect_problem(404, "no_such_route")["detail"], "%2F");
    ask(&app, &["costs", ".."]).await.expect(1, &["cannot be addressed"]);
    ask(&app, &["threads", "--status", "waiting"]).await.expect(1, &["interrupted"]);
}
