//! The example systems in `examples/`, and the page about them.

use crate::support::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

/// Each workflow in the page's table, with its input.
fn documented() -> Vec<(String, Value)> {
    let row = |line: &str| {
        let mut code = line.strip_prefix("| `")?.split('`');
        Some((code.next()?.to_owned(), serde_json::from_str(code.nth(1)?).ok().filter(Value::is_object)?))
    };
    read("docs/patterns.md").lines().filter_map(row).collect()
}

/// `examples/` as it ships, with its model and tools at the mock unless `variables` say otherwise.
async fn serve(provider: &str, variables: Vec<(&'static str, String)>) -> App {
    let mut setup = Setup::of_folder(Store::Sqlite, "examples").await;
    let mock = setup.mock.url.clone();
    setup.variables = vec![
        ("MODEL_PROVIDER", provider.into()),
        ("OPENAI_BASE_URL", format!("{mock}/v1")),
        ("SEARCH_URL", mock.clone()),
        ("SEARCH_API_KEY", "search-key".into()),
        ("TOOLS_URL", mock),
    ];
    setup.variables.extend(variables);
    setup.start().await
}

fn tools_at(url: &str) -> Vec<(&'static str, String)> {
    vec![("SEARCH_URL", url.into()), ("TOOLS_URL", url.into())]
}

/// A real `heddle desk`, and its address.
async fn desk() -> (Process, String) {
    let process = Process::spawn(heddle(&["desk", "--listen", "127.0.0.1:0"]));
    let line = process.line_with("http://").await;
    (process, line.split([' ', ';']).find(|word| word.starts_with("http://")).unwrap().to_owned())
}

/// The replies of a node's model, in order. The last is repeated.
type Script<'a> = &'a [(&'static str, &'a [Reply])];

struct Example {
    app: App,
    workflow: &'static str,
    input: Value,
    /// Each agent node, with the first line of its system prompt, by which the mock tells who is calling.
    agents: Vec<(String, String)>,
    thread: String,
    earlier_calls: usize,
    status: Value,
}

fn caller<'a>(agents: &'a [(String, String)], body: &Value) -> &'a str {
    let system = body["messages"][0]["content"].as_str().unwrap();
    &agents.iter().find(|(_, opening)| system.starts_with(opening)).unwrap().0
}

impl Example {
    async fn start(workflow: &'static str) -> Self {
        let file: Value = serde_saphyr::from_str(&read(&format!("examples/workflows/{workflow}.yaml"))).unwrap();
        let agent = |(name, node): (&String, &Value)| {
            Some((name.clone(), node["agent"]["system"].as_str()?.lines().next()?.to_owned()))
        };
        Self {
            app: serve("openai", vec![]).await,
            workflow,
            input: documented().into_iter().find(|(name, _)| name == workflow).unwrap().1,
            agents: file["nodes"].as_object().unwrap().iter().filter_map(agent).collect(),
            thread: String::new(),
            earlier_calls: 0,
            status: Value::Null,
        }
    }

    /// Runs on a new thread.
    async fn run(&mut self, script: Script<'_>) -> &mut Self {
        self.thread = uuid::Uuid::new_v4().to_string();
        self.run_again(script).await
    }

    /// A node with no script says `<NODE>`.
    async fn run_again(&mut self, script: Script<'_>) -> &mut Self {
        let script: Vec<_> = script.iter().map(|(node, replies)| (*node, replies.to_vec())).collect();
        let (agents, script) = (self.agents.clone(), parking_lot::Mutex::new(script));
        self.app.mock().respond("/v1/chat/completions", move |request, _| {
            let node = caller(&agents, &request.body);
            match script.lock().iter_mut().find(|(name, _)| *name == node) {
                Some((_, replies)) if replies.len() > 1 => replies.remove(0),
                Some((_, replies)) => replies[0].clone(),
                None => Reply::says(format!("<{node}>")),
            }
        });
        self.earlier_calls = self.app.mock().model_requests().len();
        self.status = self.app.run(&self.thread, self.workflow, self.input.clone()).await;
        self
    }

    async fn decide(&mut self, decision: &str) {
        self.status = self.app.decide(&self.status, decision).await;
    }

    /// `route` has the last run's steps, with `+` between the nodes of one. `state` may be a part of the whole.
    async fn expect(&self, status: &str, route: &str, state: Value) {
        let path = format!("{}/checkpoints?run_id={}", self.thread, self.status["run_id"].as_str().unwrap());
        let checkpoints = self.app.get(&path).await.expect(200);
        let step = |at: &Value| list(&at["next"]).iter().flat_map(Value::as_str).collect::<Vec<_>>().join("+");
        let steps: Vec<_> = list(&checkpoints["items"]).iter().map(step).collect();
        assert_eq!((&self.status["status"], steps.join(" ").trim()), (&json!(status), route.trim()), "{}", self.status);
        for (field, value) in state.as_object().unwrap() {
            assert_eq!(&self.status["state"][field], value, "{field} after {route}");
        }
    }

    /// The last request that a node sent to its model.
    fn request(&self, node: &str) -> Value {
        let bodies = self.app.mock().model_requests().into_iter().skip(self.earlier_calls).map(|request| request.body);
        bodies.rev().find(|body| caller(&self.agents, body) == node).unwrap()
    }

    #[track_caller]
    fn assert_shown(&self, node: &str, shown: &[&str], hidden: &[&str]) {
        let text = self.request(node)["messages"].to_string();
        assert!(shown.iter().all(|part| text.contains(part)), "{node} should see {shown:?}: {text}");
        assert!(!hidden.iter().any(|part| text.contains(part)), "{node} should not see {hidden:?}: {text}");
    }

    fn tools(&self, node: &str) -> Value {
        let request = self.request(node);
        request["tools"].as_array().into_iter().flatten().map(|tool| tool["function"]["name"].clone()).collect()
    }

    fn messages(&self, key: &str) -> Value {
        pluck(list(&self.status["state"]["messages"]), key)
    }
}

macro_rules! says {
    ($($json:tt)+) => { Reply::says(json!({ $($json)+ })) };
}

#[tokio::test]
async fn triage_escalates_whatever_was_not_seen_to_work() {
    let mut it = Example::start("triage").await;
    it.input = json!({ "ticket": "The VPN shows error 809, and vpn is down for all." });
    it.app.mock().on("/services/mail", [Reply::json(404, json!({}))]);
    for (tool, name, decision, needs_person, status, restarts) in [
        ("none", "", None, false, "resolved", 0),
        ("none", "", None, true, "escalated", 0),
        ("check_service", "vpn", None, false, "resolved", 0),
        ("check_service", "mail", None, false, "escalated", 0),
        ("check_service", "", None, false, "escalated", 0),
        ("restart_service", "vpn", Some("reject"), false, "escalated", 0),
        ("restart_service", "vpn", Some("approve"), false, "resolved", 1),
    ] {
        it.run(&[
            ("intent", &[says!("intent": "outage")]),
            ("plan", &[says!("tool": tool, "name": name)]),
            ("review", &[says!("reply": "Hello", "needs_person": needs_person)]),
        ])
        .await;
        if let Some(decision) = decision {
            it.decide(decision).await;
        }
        let route = format!("intent extract plan {}check review", if tool == "none" { "" } else { "execute " });
        let facts = json!({ "services": ["vpn"], "error_codes": ["809"] });
        it.expect("completed", &route, json!({ "status": status, "facts": facts, "reply": "Hello" })).await;
        assert_eq!(it.app.mock().count("/services/vpn/restart"), restarts);
    }
}

#[tokio::test]
async fn support_asks_a_person_only_when_the_review_fails() {
    let mut it = Example::start("support").await;
    for (decision, status, route) in [
        (None, "completed", "classify draft proofread"),
        (Some("approve"), "completed", "classify draft proofread ask"),
        (Some("reject"), "rejected", "classify draft proofread ask"),
    ] {
        it.run(&[
            ("classify", &[says!("category": "billing", "tags": ["card", "card"])]),
            ("proofread", &[says!("reason": "Because", "approved": decision.is_none())]),
        ])
        .await;
        if let Some(decision) = decision {
            it.decide(decision).await;
        }
        it.expect(status, route, json!({ "category": "billing", "tags": ["card"], "reply": "<draft>" })).await;
    }
}

#[tokio::test]
async fn supervised_support_goes_on_whether_or_not_a_page_is_found() {
    let mut it = Example::start("support_supervised").await;
    let route = "supervisor understand supervisor retrieve supervisor generate supervisor summarise supervisor";
    for (intent, shown) in [("refund", "same card"), ("zebra", "<pages></pages>")] {
        it.run(&[("understand", &[Reply::says(intent)])]).await;
        it.expect("completed", route, json!({ "reply": "<generate>", "summary": "<summarise>" })).await;
        it.assert_shown("generate", &[shown], &["Parcels"]);
    }
}

#[tokio::test]
async fn the_team_keeps_its_fields_apart_and_reviews_large_changes_twice() {
    let mut it = Example::start("team").await;
    for (lines, reviews, comments) in [
        (499, "qa_engineer", json!(["<qa_engineer>"])),
        (500, "architect_review qa_engineer", json!(["<architect_review>", "<qa_engineer>"])),
    ] {
        it.run(&[
            ("product_manager", &[Reply::says(" "), Reply::says("<needs>")]),
            ("developer", &[Reply::says("<code>\n".repeat(lines))]),
        ])
        .await;
        let state =
            json!({ "requirements": "<needs>", "review_comments": comments, "current_assignee": "qa_engineer" });
        it.expect("completed", &format!("product_manager architect developer {reviews}"), state).await;
        it.assert_shown("developer", &["<needs>", "<architect>"], &[]);
        it.assert_shown("qa_engineer", &["<code>", "<architect>"], &["<needs>"]);
    }
}

#[tokio::test]
async fn the_first_marker_that_matches_picks_the_next_speaker() {
    let mut it = Example::start("team_handoff").await;
    for (message, speakers) in [
        ("A bug. [needs PM] [needs architect]", "architect route developer route"),
        ("A bug. [needs PM]", "product_manager route developer route"),
        ("A BUG. [done]", "qa_engineer route developer route"),
        ("Add a button.", "developer route"),
        ("[done]", ""),
    ] {
        it.input = json!({ "messages": [message] });
        it.run(&[("developer", &[Reply::says("[done]")])]).await;
        it.expect("completed", &format!("route {speakers}"), json!({})).await;
    }
    it.input = json!({ "messages": ["Add a button."] });
    for reply in ["Still at work.", "Another bug."] {
        it.run(&[("developer", &[Reply::says(reply)]), ("qa_engineer", &[Reply::says(reply)])]).await;
        let speaker = if reply.contains("bug") { " qa_engineer route" } else { " developer route" };
        it.expect("completed", &format!("route developer route{}", speaker.repeat(9)), json!({})).await;
        assert_eq!(list(&it.request("developer")["messages"]).last().unwrap()["role"], "user");
    }
}

#[tokio::test]
async fn a_broadcast_reaches_each_inbox_and_a_finding_the_expert() {
    let mut it = Example::start("team_review").await;
    for (finding, expert) in [(false, ""), (true, "security_expert")] {
        it.run(&[("qa_engineer", &[says!("comments": "<comments>", "security_finding": finding)])]).await;
        it.expect("completed", &format!("architect developer+test_plan qa_engineer {expert}"), json!({})).await;
        it.assert_shown("developer", &["Implement this: <architect>"], &["Plan the tests"]);
        it.assert_shown("test_plan", &["Plan the tests of this: <architect>"], &["Implement this"]);
        it.assert_shown("qa_engineer", &["<developer>", "<test_plan>"], &["Implement this"]);
    }
    it.assert_shown("security_expert", &["<developer>", "<comments>"], &[]);
    assert_eq!(it.messages("to"), json!(["developer", "qa_engineer", "qa_engineer", null, "developer", "developer"]));

    it.run_again(&[("qa_engineer", &[says!("comments": "", "security_finding": false)])]).await;
    it.assert_shown("developer", &["<comments>", "<security_expert>", "Implement this"], &["<developer>"]);
}

#[tokio::test]
async fn the_supervisor_hears_from_every_worker_and_has_none_of_their_tools() {
    let mut it = Example::start("supervisor").await;
    for workers in [&[][..], &["analyst"], &["researcher", "researcher", "analyst"]] {
        let numbered = || workers.iter().zip(["one", "two", "three"]);
        let tasks: Value = numbered().map(|(worker, task)| json!({ "worker": worker, "task": task })).collect();
        let reports: Value =
            numbered().map(|(worker, task)| json!({ "task": task, "report": format!("<{worker}>") })).collect();
        it.run(&[("supervisor", &[says!("tasks": tasks)])]).await;
        let state = json!({ "reports": reports, "answer": "<sum_up>" });
        it.expect("completed", "supervisor researcher+analyst sum_up", state).await;
    }
    it.assert_shown("sum_up", &["<researcher>", "<analyst>"], &[]);
    assert_eq!(
        ["supervisor", "sum_up", "researcher"].map(|node| it.tools(node)),
        [json!([]), json!([]), json!(["web_search"])]
    );
}

#[tokio::test]
async fn a_debate_ends_when_one_side_concedes_or_else_at_the_judge() {
    let mut it = Example::start("debate").await;
    for (concedes, rounds, last, winner) in [
        ([true, false], 1, "settle", "opposer"),
        ([false, true], 1, "settle", "proposer"),
        ([true, true], 2, "judge", "opposer"),
        ([false, false], 2, "judge", "opposer"),
    ] {
        it.run(&[
            ("proposer", &[says!("argument": "<for>", "concede": concedes[0])]),
            ("opposer", &[says!("argument": "<against>", "concede": concedes[1])]),
            ("judge", &[says!("reason": "Because", "winner": "opposer")]),
        ])
        .await;
        it.expect("completed", &("proposer+opposer chair ".repeat(rounds) + last), json!({ "rounds": rounds })).await;
        assert_eq!(it.status["state"]["verdict"]["winner"], winner);
    }
    it.assert_shown("proposer", &["[opposer]: <against>"], &[]);
    it.assert_shown("judge", &["proposer: <for>", "opposer: <against>"], &[]);
}

#[tokio::test]
async fn code_goes_back_to_the_coder_until_it_is_approved() {
    let mut it = Example::start("research_code").await;
    let review = |approved: bool| says!("comments": "<comments>", "approved": approved);
    let code = r#"{"code": "1"}"#;
    it.run(&[
        ("researcher", &[Reply::calls(&[("browse", r#"{"url": "page"}"#)]), Reply::says("<notes>")]),
        (
            "coder",
            &[Reply::calls(&[("lint", code), ("execute", code)]), Reply::says("<first>"), Reply::says("<second>")],
        ),
        ("reviewer", &[Reply::calls(&[("analyze", code)]), review(false), review(true)]),
    ])
    .await;
    assert_eq!(it.app.mock().count("/execute"), 0);
    it.decide("approve").await;
    let lap = " coder router reviewer router";
    let state = json!({ "task_status": "done", "results": { "research": "<notes>", "code": "<second>" } });
    it.expect("completed", &format!("researcher router{}", lap.repeat(2)), state).await;
    it.assert_shown("coder", &["<notes>", "<first>", "<comments>"], &[]);
    assert_eq!(["/browse", "/lint", "/execute", "/analyze"].map(|path| it.app.mock().count(path)), [1; 4]);

    it.run(&[("reviewer", &[review(false)])]).await;
    it.expect("failed", &format!("researcher router{} coder", lap.repeat(3)), json!({})).await;
    assert_eq!(it.status["error"]["code"], "max_steps");
}

#[tokio::test]
async fn an_article_is_revised_at_most_twice() {
    let mut it = Example::start("article").await;
    let edit = |decision: &str| says!("feedback": "<feedback text>", "decision": decision);
    for (decisions, revisions, status) in
        [(&["finish"][..], 0, "finish"), (&["revise", "finish"], 1, "finish"), (&["revise"], 2, "revise")]
    {
        it.run(&[("editor", &decisions.iter().copied().map(edit).collect::<Vec<_>>())]).await;
        let state = json!({ "research_results": "<researcher>", "revision_count": revisions, "status": status });
        it.expect("completed", &format!("researcher{}", " writer editor".repeat(revisions + 1)), state).await;
    }
    it.assert_shown("writer", &["<researcher>", "<writer>", "<feedback text>"], &[]);

    let pages: Value = (1..=6).map(|n| json!({ "title": format!("Page {n}"), "url": "u", "content": "c" })).collect();
    it.app.mock().on("/search", [Reply::json(200, json!({ "results": pages }))]);
    let search = Reply::calls(&[("web_search", r#"{"query": "tides"}"#)]);
    it.run(&[("researcher", &[search.clone(), search, Reply::says("<own words>")]), ("editor", &[edit("finish")])])
        .await;
    assert_eq!(it.app.mock().bodies("/search"), json!(vec![json!({ "query": "tides", "max_results": 5 }); 2]));
    assert_eq!(it.app.mock().requests("/search")[0].headers["authorization"], "Bearer search-key");
    let found: String = (1..=5).map(|n| format!("Page {n} (u): c\n")).collect();
    assert_eq!(it.status["state"]["research_results"], format!("{found}\n{found}"));
    it.assert_shown("writer", &["Page 1", "Page 5"], &["Page 6", "<own words>"]);
    assert_eq!(
        ["researcher", "writer", "editor"].map(|node| it.tools(node)),
        [json!(["web_search"]), json!([]), json!([])]
    );
    assert_eq!(it.messages("content"), json!(["The research is complete."]));
}

#[tokio::test]
async fn map_reduce_keeps_the_order_of_its_list() {
    let app = serve("openai", vec![]).await;
    app.mock().respond("/v1/chat/completions", |request, _| {
        Reply::says(format!("<{}>", request.body["messages"][1]["content"].as_str().unwrap()))
    });
    let done = app.run("t", "map_reduce", json!({ "documents": ["a", "b", "c"] })).await;
    assert_eq!(done["state"]["digest"], "<<a>\n<b>\n<c>>");
}

#[tokio::test]
async fn a_chat_is_cut_by_count_and_summarised_by_length() {
    let mut it = Example::start("chat").await;
    let turns = |count: usize, filler: &str| (1..=count).map(|n| format!("<{n}>{filler}")).collect::<Vec<_>>();
    for (count, oldest, cut) in [(50, "<1>", "<0>"), (51, "<22>", "<21>")] {
        it.input = json!({ "messages": turns(count, "") });
        it.run(&[]).await.expect("completed", "measure answer", json!({ "summary": null })).await;
        it.assert_shown("answer", &[oldest], &[cut]);
    }

    it.input = json!({ "messages": turns(7, &"x".repeat(1000)) });
    it.run(&[]).await.expect("completed", "measure compress answer", json!({ "summary": "<compress>" })).await;
    it.assert_shown("compress", &["<1>", "<3>"], &["<4>"]);
    it.input = json!({ "messages": ["<8>"] });
    it.run_again(&[]).await.expect("completed", "measure answer", json!({ "reply": "<answer>" })).await;
    it.assert_shown("answer", &["<compress>", "<4>", "<8>"], &["<3>"]);
    it.input = json!({ "messages": ["x".repeat(2000)] });
    it.run_again(&[]).await;
    it.assert_shown("compress", &["Summary: <compress>", "<4>"], &["<8>"]);
}

fn forecast(stored_at: Option<&str>) -> Reply {
    let body =
        json!({ "low_c": 1, "high_c": 9, "humidity": 40, "wind": "北风3级", "rain_chance": 5, "stored_at": stored_at });
    Reply::json(200, body)
}

#[tokio::test]
async fn the_stored_forecast_stands_in_for_one_that_is_slow_or_fails() {
    let mut it = Example::start("weather").await;
    let live = "北京未来24小时：气温1至9°C，湿度40%，北风3级，降水概率5%。";
    let stored = format!("{live}（06:00的缓存）");
    let fails = || Reply::json(500, json!({}));
    for (city, first, second, forecasts, requests) in [
        ("Beijing", forecast(None), fails(), json!([]), [0, 0]),
        ("北京", forecast(None), fails(), json!([live]), [1, 0]),
        ("北京", Reply::never(), forecast(Some("06:00")), json!([stored]), [2, 1]),
        ("北京", fails(), forecast(Some("06:00")), json!([stored]), [3, 2]),
        ("北京", fails(), fails(), json!([]), [4, 4]),
    ] {
        it.app.mock().on("/weather", [first]);
        it.app.mock().on("/weather/cached", [second]);
        let call = Reply::calls(&[("get_weather", &json!({ "city": city }).to_string())]);
        it.run(&[("forecaster", &[call, Reply::says("<answer>")])]).await;
        it.expect("completed", "forecaster", json!({ "forecasts": forecasts, "answer": "<answer>" })).await;
        assert_eq!(["/weather", "/weather/cached"].map(|path| it.app.mock().count(path)), requests);
    }
    assert_eq!(it.app.mock().requests("/weather/cached")[0].uri.query(), Some("city=%E5%8C%97%E4%BA%AC"));
}

#[tokio::test]
async fn a_customer_is_notified_only_once_that_is_approved() {
    let mut it = Example::start("shipping").await;
    it.app.mock().on("/weather", [forecast(None)]);
    let chain = [
        Reply::calls(&[("get_weather", r#"{"city": "杭州"}"#)]),
        Reply::calls(&[("estimate_delay", r#"{"order": "A-17", "weather": "rain"}"#)]),
        Reply::calls(&[("notify_customer", r#"{"order": "A-17", "text": "Late"}"#)]),
        Reply::says("<done>"),
    ];
    for (decision, requests) in [("reject", [1, 1, 0]), ("approve", [2, 2, 1])] {
        it.run(&[("dispatcher", &chain)]).await;
        assert_eq!(it.app.mock().count("/orders/A-17/notify"), 0);
        it.decide(decision).await;
        it.expect("completed", "dispatcher", json!({ "outcome": "<done>" })).await;
        assert_eq!(["/weather", "/delay", "/orders/A-17/notify"].map(|path| it.app.mock().count(path)), requests);
    }
}

#[tokio::test]
async fn a_sixth_round_of_calls_goes_to_a_person() {
    let mut it = Example::start("shipping").await;
    for (rounds, decision, status, route, requests) in [
        (5, None, "completed", "dispatcher", 5),
        (6, Some("approve"), "completed", "dispatcher human_review", 10),
        (6, Some("reject"), "rejected", "dispatcher human_review", 15),
    ] {
        let mut replies = vec![Reply::calls(&[("estimate_delay", r#"{"order": "A-17", "weather": "rain"}"#)]); rounds];
        replies.push(Reply::says("<done>"));
        it.run(&[("dispatcher", &replies)]).await;
        if let Some(decision) = decision {
            assert_mentions(&it.status["interrupts"][0]["details"], "after 5 rounds");
            it.decide(decision).await;
        }
        it.expect(status, route, json!({})).await;
        assert_eq!(it.app.mock().count("/delay"), requests);
    }
}

#[tokio::test]
async fn a_report_is_announced_only_after_it_was_emailed() {
    let mut it = Example::start("report").await;
    let paths = ["/reports", "/reports/R-9/email", "/channels/reports/post"];
    for (answers, decision, status, route, requests) in [
        ([400, 200], None, "failed", "build", [1, 0, 0]),
        ([200, 200], Some("reject"), "rejected", "build email", [2, 0, 0]),
        ([200, 400], Some("approve"), "failed", "build email", [3, 1, 0]),
        ([200, 200], Some("approve"), "completed", "build email announce", [4, 2, 1]),
    ] {
        for (path, code) in paths.into_iter().zip(answers) {
            it.app.mock().on(path, [Reply::json(code, json!({ "id": "R-9" }))]);
        }
        it.run(&[]).await;
        if let Some(decision) = decision {
            it.decide(decision).await;
        }
        it.expect(status, route, json!({})).await;
        assert_eq!(paths.map(|path| it.app.mock().count(path)), requests);
    }
    assert_eq!(it.app.mock().bodies(paths[2])[0]["text"], "Report R-9 has gone to sales@example.com.");
}

#[tokio::test]
async fn every_example_but_the_report_completes_with_no_key_and_no_other_server() {
    let (_reserved, port) = unused_port();
    let app = serve("", tools_at(&format!("http://127.0.0.1:{port}"))).await;
    assert_eq!(documented().len(), std::fs::read_dir(in_repository("examples/workflows")).unwrap().count());
    for (workflow, input) in documented() {
        let done = app.run(&workflow, &workflow, input).await;
        assert_eq!(done["status"], if workflow == "report" { "failed" } else { "completed" }, "{done}");
        assert_eq!(done.to_string().contains("You said"), workflow == "chat", "each node has its own reply: {done}");
    }
    assert_eq!(app.mock().all().len(), 0);
}

#[tokio::test]
async fn the_scripted_agents_call_their_tools_at_the_desk() {
    let (_desk, url) = desk().await;
    let app = serve("", tools_at(&url)).await;
    for (workflow, approvals, calls, shown) in [
        ("supervisor", 0, 1, "I have searched"),
        ("research_code", 1, 5, "def is_leap"),
        ("article", 0, 1, "A pretend page (https://example.com/): Canned text."),
        ("weather", 0, 1, "杭州未来24小时：气温18至23°C"),
        ("shipping", 1, 3, "the customer has been told"),
        ("report", 1, 3, "R-1"),
    ] {
        let input = documented().into_iter().find(|(name, _)| name == workflow).unwrap().1;
        let mut status = app.run(workflow, workflow, input).await;
        for _ in 0..approvals {
            status = app.decide(&status, "approve").await;
        }
        assert_eq!(status["status"], "completed", "{status}");
        assert!(status["state"].to_string().contains(shown), "{status}");
        let results = app.events_of_type(workflow, "tool.completed").await;
        assert_eq!(pluck(&results, "success"), json!(vec![true; calls]), "{results:?}");
    }
    let actions = Client::new(url).get("/actions").await.expect(200);
    assert_eq!(pluck(list(&actions), "action"), json!(["notify", "email", "post"]));
}

#[test]
fn the_examples_have_no_warnings_and_the_page_quotes_them_exactly() {
    let checked = check_project(&in_repository("examples"));
    let report = checked.out + &checked.err;
    assert!(report.starts_with("ok: ") && report.lines().count() == 1, "{report}");
    for block in read("docs/patterns.md").split("```yaml\n").skip(1) {
        let (file, excerpt) = block.split("```").next().unwrap().split_once('\n').unwrap();
        let source = read(&format!("examples/{}", file.strip_prefix("# ").unwrap()));
        assert!(source.contains(&format!("\n{excerpt}")), "{file} lacks:\n{excerpt}");
    }
}

#[tokio::test]
#[ignore = "needs a real model: set OPENAI_BASE_URL, and run scripts/test real_model"]
async fn real_model_settles_every_example() {
    assert!(std::env::var("OPENAI_BASE_URL").is_ok(), "OPENAI_BASE_URL names the model's server");
    let given = ["OPENAI_BASE_URL", "OPENAI_API_KEY", "MAX_OUTPUT_TOKENS"];
    let given = given.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let (_desk, url) = desk().await;
    let app = serve("openai", given.chain(tools_at(&url)).collect()).await;
    let mut failed = Vec::new();
    for (workflow, input) in documented() {
        app.submit(&workflow, &workflow, input).await;
        let status = crate::ticket::wait_for_real_model(&app, &workflow).await;
        println!("{workflow}: {} {}", status["status"], pluck(list(&status["interrupts"]), "kind"));
        // A weak model may leave a question for an operator, which is no failure.
        if status["status"] != "completed" && status["status"] != "interrupted" {
            failed.push((workflow, status["error"].clone()));
        }
    }
    assert_eq!(failed, []);
}
