//! The console, in a real browser.

mod decisions;

use crate::approvals::PAYMENT;
use crate::support::*;

async fn signed_in(app: &App, key: &str) -> Browser {
    let browser = Browser::start().await;
    browser.open(&app.url).await;
    browser.fill("[name=key]", &format!("{key}{}", Browser::ENTER)).await;
    browser.see("h1", "Inbox").await;
    browser
}

const REFUND: &str = r#"
name: refund
state: { question: { type: string, input: required }, answer: {} }
start: clerk
nodes:
  clerk: { agent: { model: m, prompt: "{{ state.question }}", tools: [pay] }, set: { answer: "{{ result.text }}" } }
"#;

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn one_operator_edits_and_approves_and_the_other_is_told_who_was_first() {
    let settings = SETTINGS.replace("{ type: integer }", "{ type: integer }, days: { enum: [7, 30] }");
    let app = App::with_settings(Store::Postgres, &format!("{settings}{KEYS}"), &[REFUND]).await;
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":400,"note":"a\r\nb","days":30.0}"#)]), Reply::says("Paid")]);
    let (dana, omar) = (signed_in(&app, "dana-key").await, Browser::start().await);
    omar.open(&app.url).await;
    omar.fill("[name=key]", &format!("wrong{}", Browser::ENTER)).await;
    omar.see("output", "not a valid key").await;
    omar.fill("[name=key]", &format!("omar-key{}", Browser::ENTER)).await;
    omar.see(".empty", "Nothing is waiting").await;
    assert_eq!(dana.evaluate("document.cookie").await, "");

    app.with_key("desk-key").run("order-7", "refund", json!({ "question": "My kettle came broken." })).await;
    for browser in [&dana, &omar] {
        browser.see(".ask", "Pays an amount.").await;
        browser.see(".context", "My kettle came broken.").await;
    }
    omar.hold_back(&["*/console/inbox*"]).await;
    omar.see("#offline", "cannot be reached").await;

    dana.click(".edit summary").await;
    dana.fill("[name='part.json.amount']", "40.5").await;
    dana.click("[value=approve]").await;
    dana.see("output", "integer").await;
    // Enter in a field approves nothing. The button is the next stop after the comment.
    dana.fill("[name='part.json.amount']", &format!("40{}", Browser::ENTER)).await;
    dana.fill("[name=comment]", "One kettle, not ten").await;
    assert_eq!(app.mock().count("/pay"), 0);
    dana.press(Browser::TAB).await;
    dana.press(Browser::ENTER).await;
    dana.see(".verdict", "with edits").await;
    app.with_key("desk-key").until("order-7", "completed").await;

    omar.click("[value=reject]").await;
    omar.see(".verdict", "Too late").await;
    omar.see(".verdict", "by dana").await;
    omar.photograph("too-late").await;
    assert_eq!(app.mock().bodies("/pay"), json!([{ "amount": 40, "note": "a\r\nb", "days": 30 }]));
    assert_eq!(app.with_key("dana-key").get("/v1/decisions").await["items"][0]["comment"], "One kettle, not ten");

    // A card that someone else decides says so by itself.
    app.mock().model([Reply::calls(&[("pay", r#"{"amount":1}"#)]), Reply::says("Not paid")]);
    let paused = app.with_key("desk-key").run("order-8", "refund", json!({ "question": "Again" })).await;
    dana.see(".ask", "order-8").await;
    app.with_key("omar-key").decide(&paused, "reject").await;
    dana.see(".verdict", "by omar").await;
    assert_eq!(dana.errors().await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn a_run_is_started_watched_answered_retried_forked_and_cancelled() {
    let workflow = r#"
name: w
state: { topic: { type: string, input: required }, count: { type: integer, input: optional }, verdict: {} }
start: write
nodes:
  write: { agent: { model: m, prompt: "Write on {{ state.topic }}" }, next: review }
  review:
    approval:
      title: Publish it?
      form: { type: object, properties: { grade: { enum: [good, poor] }, urgent: { type: boolean }, note: { type: string } }, required: [grade, urgent] }
    set: { verdict: "{{ result.value }}" }
    next: publish
  publish: { tool: look }
"#;
    let (app, gate) = (App::start(Store::Sqlite, &[workflow]).await, Gate::default());
    let (first, middle) = (Gate::default(), "Once upon a time");
    app.mock().model([Reply::says(middle).behind(&first)]);
    app.mock().on("/look", [Reply::json(400, json!("closed")), Reply::ok().behind(&gate)]);
    let browser = Browser::start().await;
    browser.open(&format!("{}/console/workflow?name=w", app.url)).await;
    browser.fill("[name='part.text.topic']", "looms").await;
    browser.fill("[name='part.json.count']", "3").await;
    browser.fill("[name=thread_id]", "..").await;
    browser.click(".start button").await;
    browser.see("[data-state=live]", "write").await;
    first.open();

    browser.see("[data-state=waiting]", "review").await;
    browser.click("[name='part.json.grade'] :last-child").await;
    browser.click("[name='part.json.urgent'] [value=false]").await;
    browser.click("[value=approve]").await;
    browser.see("[data-state=failed]", "publish").await;
    browser.click(".node summary").await;
    browser.see(".turns", "Write on looms").await;
    browser.see(".inside", middle).await;
    browser.photograph("thread-failed").await;
    browser.click("#summary button").await;
    browser.see("[data-state=live]", "publish").await;
    gate.open();
    browser.see("h1", "completed").await;
    browser.see("[data-state=done]", "end").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('.arrow.taken').length").await, 4);
    let state = browser.evaluate("JSON.parse(document.querySelector('#state dd:last-child').textContent)").await;
    assert_eq!(state, json!({ "grade": "poor", "urgent": false }));

    browser.click(".tabs a:nth-child(2)").await;
    browser.see(".changes", "verdict.grade").await;
    browser.click("#checkpoints li:nth-child(2) details:last-child summary").await;
    browser.fill("#checkpoints li:nth-child(2) [name=thread_id]", "again").await;
    browser.fill("#checkpoints li:nth-child(2) [name=state]", r#"{"topic": "spindles"}"#).await;
    browser.click("#checkpoints li:nth-child(2) button").await;
    browser.see(".ask", "Publish it?").await;
    browser.click("#summary button").await;
    browser.confirm().await;
    browser.see("h1", "cancelled").await;
    assert_eq!(app.status("again").await["state"], json!({ "topic": "spindles", "count": 3, "verdict": null }));
    assert_eq!((app.mock().count("/look"), app.mock().model_requests().len()), (2, 1));
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn a_reply_is_shown_as_it_streams() {
    let slow =
        "format: 1\nmodels: { m: { provider: scripted, replies: [{ pace: 200ms, text: \"{{ 'word ' * 500 }}\" }] } }";
    let app = App::with_settings(
        Store::Sqlite,
        slow,
        &["name: w\nstart: a\nnodes: { a: { agent: { model: m, prompt: x } } }"],
    )
    .await;
    let browser = Browser::start().await;
    app.submit("t", "w", json!({})).await;
    browser.open(&format!("{}/console/thread?id=t", app.url)).await;
    browser.see(".tokens", "word word").await;
}

const PAGES: [&str; 9] = [
    "/",
    "/console/threads",
    "/console/workflows",
    "/console/workflow?name=ticket",
    "/console/costs",
    "/console/memory",
    "/console/knowledge",
    "/console/decisions",
    "/console/webhooks",
];

/// Opens each page on a desk in the light and on a phone in the dark.
async fn tour(app: &App, browser: &Browser, label: &str, pages: &[&str]) {
    for (width, height, scheme) in [(1280, 800, "light"), (390, 844, "dark")] {
        browser.be(width, height, scheme).await;
        for page in pages {
            browser.open(&format!("{}{page}", app.url)).await;
            let is_whole = "document.querySelector('h1') && !document.querySelector('#graph:empty, .ask:first-of-type [data-load]')";
            wait_until(page, async || browser.evaluate(is_whole).await == true).await;
            let overflow = browser.evaluate("document.documentElement.scrollWidth - innerWidth").await;
            assert!(overflow.as_i64().unwrap() <= 0, "{page} is wider than {width}");
            assert_eq!(browser.evaluate("document.querySelectorAll('.injected, [onerror]').length").await, 0, "{page}");
            let name: String =
                page.trim_start_matches("/console").chars().filter(char::is_ascii_alphanumeric).take(40).collect();
            browser.photograph(&format!("{label}-{scheme}-{name}")).await;
        }
    }
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}

/// The ticket assistant, with keys, a budget, a webhook, and the mock as its desk and as another site.
async fn ticket_assistant() -> App {
    let more = r#"
budgets: [{ per: tenant, period: day, max_cost_usd: 0.06 }, { per: tenant, period: month, max_cost_usd: 0.5 }]
cors_origins: ["${MOCK}"]
webhooks: [{ name: chat, url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3, events: [run.interrupted, run.completed], tenant: acme }]"#;
    let project = Project::new("", &[]);
    for file in
        walkdir::WalkDir::new(in_repository("config")).into_iter().flatten().filter(|file| file.file_type().is_file())
    {
        let (path, text) =
            (file.path().strip_prefix(in_repository("config")).unwrap(), std::fs::read_to_string(file.path()).unwrap());
        project.write(
            path.to_str().unwrap(),
            if path.ends_with("heddle.yaml") { format!("{text}{KEYS}{more}") } else { text },
        );
    }
    let mut setup = Setup::new(Store::Sqlite, project).await;
    setup.variables.push(("DESK_URL", setup.mock.url.clone()));
    setup.start().await
}

const OUTAGE: &str = "Nobody in the office can connect to the VPN since 9:00. It says the gateway is not responding.";

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn every_page_fits_its_screen_empty_and_full_and_markup_stays_text() {
    let app = ticket_assistant().await;
    let (browser, root) = (signed_in(&app, "root-key").await, app.with_key("root-key"));
    tour(&app, &browser, "empty", &PAGES).await;

    let ask = async |thread: &str, user: &str, question: &str| {
        root.post(
            &format!("{thread}/run?wait=30"),
            json!({ "workflow": "ticket", "user_id": user, "input": { "question": question } }),
        )
        .await
        .expect(200)
    };
    let approved = ask("ticket-0998", "u-204", "The VPN gateway refuses all of us.").await;
    app.with_key("dana-key")
        .answer(
            "ticket-0998",
            &approved["interrupts"][0],
            json!({ "decision": "approve", "comment": "Confirmed on the dashboard." }),
        )
        .await
        .expect(200);
    ask("ticket-0999", "u-311", "Is the mail server down?").await;
    ask("ticket-1000", "u-204", "Thank you, it works again.").await;
    let notes = json!([
        { "text": "Works from the Lisbon office, on a Mac.", "importance": 5 },
        { "text": "Had the VPN client reinstalled.", "action": "repair", "entity": { "type": "laptop", "id": "L-2291" } },
    ]);
    crate::memory::remember(&root, "u-127", json!({ "items": notes })).await;
    root.post("/v1/users/u-127/memories/search", json!({ "query": "VPN" })).await.expect(200);
    root.post(
        "/v1/knowledge/it/documents",
        json!({ "source": "guests.md", "text": "# Guests\n\nAsk at reception.", "version": "v2" }),
    )
    .await
    .expect(200);
    ask("ticket-1001", "u-127", OUTAGE).await;
    ask("ticket-1002", "u-452", "My VPN client says that the gateway timed out, and so does my whole team's.").await;
    let thread = ["", "&tab=checkpoints", "&tab=runs"].map(|tab| format!("/console/thread?id=ticket-1001{tab}"));
    let pages: Vec<_> = PAGES
        .into_iter()
        .chain(thread.iter().map(String::as_str))
        .chain([
            "/console/thread?id=ticket-0998",
            "/console/thread?id=none",
            "/console/memory?user_id=u-127",
            "/console/knowledge?query=vpn+gateway",
        ])
        .collect();
    tour(&app, &browser, "full", &pages).await;

    for (page, gone) in [("/console/memory?user_id=u-127&query=lisbon", "Lisbon"), ("/console/knowledge", "guests.md")]
    {
        browser.open(&format!("{}{page}", app.url)).await;
        browser.see("td", gone).await;
        browser.click("td button").await;
        browser.confirm().await;
        let is_gone =
            format!("document.querySelector('table') && !document.querySelector('table').innerText.includes('{gone}')");
        wait_until(gone, async || browser.evaluate(&is_gone).await == true).await;
    }

    let markup = r#""'></textarea><img class=injected src=x onerror=alert(1)>gateway"#;
    let id = encoded(markup);
    let paused = ask(&id, markup, markup).await;
    let pages = [
        format!("/?user_id={id}"),
        format!("/console/thread?id={id}"),
        format!("/console/thread?id={id}&tab=checkpoints"),
        format!("/console/threads?prefix={id}"),
    ];
    tour(&app, &browser, "markup", &pages.each_ref().map(String::as_str)).await;
    browser.see("td", markup).await;
    root.answer(&id, &paused["interrupts"][0], json!({ "decision": "reject", "comment": markup })).await.expect(200);
    tour(&app, &browser, "markup", &["/console/decisions", &pages[1]]).await;

    browser.click(".me button").await;
    browser.see("button", "Sign in").await;
    browser.photograph("sign-in").await;
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn the_example_frontend_streams_a_ticket_from_another_site() {
    let (app, browser) = (ticket_assistant().await, Browser::start().await);
    app.mock()
        .on("/app", [Reply::raw(200, "text/html", [std::fs::read(in_repository("examples/frontend.html")).unwrap()])]);
    let token = app.with_key("desk-key").post("/v1/tokens", json!({ "user_id": "alice" })).await.expect(200);
    browser
        .open(&format!("{}/app#server={}&token={}", app.mock().url, app.url, token["token"].as_str().unwrap()))
        .await;
    browser.fill("#question", OUTAGE).await;
    browser.click("#ask button").await;
    browser.see("#log", "I have asked the on-call operator").await;
    browser.see("#log", "Waiting for an operator").await;

    let dana = app.with_key("dana-key");
    let item = dana.get("/v1/interrupts?user_id=alice").await["items"][0].clone();
    dana.answer(item["thread_id"].as_str().unwrap(), &item, json!({ "decision": "approve" })).await.expect(200);
    browser.see("#log", "Done.").await;
    browser.photograph("frontend").await;
    assert_eq!(browser.errors().await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_session_takes_only_its_own_forms_and_ends_at_sign_out() {
    let app = App::with_keys(Store::Sqlite, &[PAYMENT]).await;
    let paused = app.with_key("desk-key").run("t", "payment", json!({})).await;
    let secure = app.with("origin", "https://heddle.example").with("sec-fetch-site", "same-origin");
    let cookie = secure.post_form("/console/sign-in", &[("key", "dana-key")]).await.headers["set-cookie"]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        ["HttpOnly", "SameSite=Lax", "Secure"].iter().all(|flag| cookie.contains(flag)) && !cookie.contains("dana"),
        "{cookie}"
    );
    app.with("origin", "https://evil.example").post_form("/console/sign-in", &[("key", "dana-key")]).await.expect(403);

    let ((session, token), (_, others)) = (app.sign_in("dana-key").await, app.sign_in("dana-key").await);
    let approve = async |client: &Client, token: &str| {
        let id = paused["interrupts"][0]["id"].as_str().unwrap();
        client
            .post_form(
                "/console/decide",
                &[("thread_id", "t"), ("interrupt_id", id), ("decision", "approve"), ("form_token", token)],
            )
            .await
    };
    for (client, token) in
        [(session.clone(), ""), (session.clone(), &others), (session.with("sec-fetch-site", "same-site"), &token)]
    {
        approve(&client, token).await.expect(403);
    }
    let policy = session.get("/").await.headers["content-security-policy"].to_str().unwrap().to_owned();
    assert!(
        policy.contains("default-src 'none'")
            && policy.contains("frame-ancestors 'none'")
            && !policy.contains("unsafe")
    );
    session.post_form("/console/sign-out", &[("form_token", &token)]).await.expect(303);
    approve(&session, &token).await.expect(401);
    assert_eq!(app.with_key("desk-key").status("t").await["status"], "interrupted");
}

#[tokio::test]
async fn a_large_state_is_shown_in_masked_excerpts_with_only_what_changed() {
    let workflow = r#"
name: w
state: { records: { input: required }, pin: { input: required }, log: { reducer: append }, flags: { default: { on_call: [1] } } }
start: a
nodes:
  a: { tool: unlock, args: { pin: "{{ state.pin }}" }, set: { log: "{{ range(1500) | list }}" }, next: b }
  b: { set: { log: [last], flags: { on_call: [true] } } }
"#;
    let unlock = "  unlock: { risk: low, sensitive: [pin], http: { url: '${MOCK}/look' } }\n";
    let app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}{unlock}{KEYS}"), &[workflow]).await;
    let records: Value = (0..5000).map(|id| json!({ "name": format!("é-{id}-"), "pin": "open-sesame" })).collect();
    let done = app.with_key("desk-key").run("t", "w", json!({ "records": records, "pin": "open-sesame" })).await;
    assert_eq!(done["status"], "completed");

    let (session, _) = app.sign_in("dana-key").await;
    let page = async |tab: &str| {
        let request = session.request(reqwest::Method::GET, &format!("/console/thread?id=t&tab={tab}"));
        request.send().await.unwrap().text().await.unwrap()
    };
    let (timeline, checkpoints) = (page("timeline").await, page("checkpoints").await);
    for (page, excerpts) in [(&timeline, 2), (&checkpoints, 4)] {
        assert_eq!(page.matches("é-0-").count(), excerpts);
        assert!(page.contains('…') && !page.contains("é-4999-") && !page.contains("sesame"));
    }
    let changes: Vec<_> =
        checkpoints.split("pairs changes").skip(1).map(|rest| rest.split_once("</dl>").unwrap().0).collect();
    assert!(changes[1].contains("<ins>199</ins><small>and 1,300 more") && !changes[1].contains("records"));
    assert!(changes[2].contains("<dd><ins>last</ins></dd>") && changes[2].contains("<dt>flags.on_call</dt>"));
}
