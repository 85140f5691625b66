//! Every route, crossed with every kind of caller.

use std::collections::BTreeSet;

use reqwest::Method;

use crate::support::*;

/// Each cell has a thread of its own, which is alice's of the tenant `acme`, and waits for her to confirm a mail.
/// A row is a route, the status for each of `callers` in order, and what is sent, in which `…` is the thread's id.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str)] = &[
    ("POST /v1/threads/{thread_id}/run",         "401 401 401 202 202 404 202 403 202 202 401 401", r#"{"workflow":"w","if_busy":"enqueue"}"#),
    ("POST /v1/threads/{thread_id}/resume",      "401 401 401 202 202 404 202 202 202 404 401 401", r#"{"interrupt_id":"INTERRUPT","decision":"approve"}"#),
    ("POST /v1/threads/{thread_id}/retry",       "401 401 401 409 409 404 409 409 409 404 401 401", ""),
    ("POST /v1/threads/{thread_id}/cancel",      "401 401 401 200 200 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/status",       "401 401 401 200 200 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/events",       "401 401 401 200 200 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/runs",         "401 401 401 200 200 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/costs",        "401 401 401 403 403 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/checkpoints",  "401 401 401 403 403 404 200 200 200 404 401 401", ""),
    ("GET /v1/threads/{thread_id}/prompt",       "401 401 401 403 403 404 200 200 200 404 401 401", "seq=4"),
    ("POST /v1/threads/{thread_id}/fork",        "401 401 401 403 403 404 403 202 202 404 401 401", r#"{"checkpoint":2,"thread_id":"…-fork"}"#),
    ("DELETE /v1/threads/{thread_id}",           "401 401 401 403 403 404 403 403 409 404 401 401", ""),
    ("GET /v1/threads",                          "401 401 401 200 200 200 200 200 200 200 401 401", ""),
    ("GET /v1/interrupts",                       "401 401 401 200 200 200 200 200 200 200 401 401", ""),
    ("GET /v1/decisions",                        "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("POST /v1/tokens",                          "401 401 401 403 403 403 200 403 200 200 401 401", r#"{"user_id":"carol"}"#),
    ("GET /v1/webhooks",                         "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("GET /v1/webhooks/deliveries",              "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("POST /v1/webhooks/deliveries/{id}/resend", "401 401 401 403 403 403 403 202 202 404 401 401", ""),
    ("DELETE /v1/users/{user_id}",               "401 401 401 403 403 403 403 403 200 200 401 401", ""),
    ("GET /v1/users/{user_id}/memories",         "401 401 401 200 200 403 200 200 200 200 401 401", ""),
    ("POST /v1/users/{user_id}/memories",        "401 401 401 200 200 403 200 403 200 200 401 401", r#"{"text":"Hi"}"#),
    ("DELETE /v1/users/{user_id}/memories",      "401 401 401 204 204 403 204 204 204 204 401 401", ""),
    ("POST /v1/users/{user_id}/memories/search", "401 401 401 200 200 403 200 200 200 200 401 401", r#"{"query":"tea"}"#),
    ("DELETE /v1/users/{user_id}/memories/{id}", "401 401 401 404 404 403 204 204 204 404 401 401", ""),
    ("GET /v1/knowledge",                        "401 401 401 403 403 403 200 200 200 200 401 401", ""),
    ("GET /v1/knowledge/{collection}/documents", "401 401 401 403 403 403 200 200 200 200 401 401", ""),
    ("POST /v1/knowledge/{collection}/documents","401 401 401 403 403 403 200 200 200 200 401 401", r#"{"source":"b","text":"Hi"}"#),
    ("GET /v1/knowledge/{collection}/documents/{id}","401 401 401 403 403 403 200 200 200 404 401 401", ""),
    ("DELETE /v1/knowledge/{collection}/documents/{id}","401 401 401 403 403 403 204 204 204 404 401 401", ""),
    ("POST /v1/knowledge/{collection}/search",   "401 401 401 403 403 403 200 200 200 200 401 401", r#"{"query":"tea"}"#),
    ("GET /v1/retrieval",                        "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("GET /v1/costs",                            "401 401 401 403 403 403 403 200 200 200 401 401", "group_by=user"),
    ("GET /v1/budgets",                          "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("GET /v1/schedules",                        "401 401 401 403 403 403 403 200 200 200 401 401", ""),
    ("GET /metrics",                             "401 401 401 403 403 403 403 403 403 403 401 401", ""),
    ("GET /v1/workflows",                        "401 401 401 200 200 200 200 200 200 200 401 401", ""),
    ("GET /v1/workflows/{name}/graph",           "401 401 401 403 403 403 200 200 200 200 401 401", ""),
    ("GET /healthz",                                                                        ANYONE, ""),
    ("GET /readyz",                                                                         ANYONE, ""),
    ("GET /openapi.json",                                                                   ANYONE, ""),
    ("GET /docs",                                                                           ANYONE, ""),
    ("GET /docs/{file}",                                                                    ANYONE, ""),
    ("GET /console/assets/{*path}",                                                         ANYONE, ""),
    ("GET /",                                                                            "200 200", ""),
    ("POST /console/inbox",                                                              "200 200", "shown=INTERRUPT+…"),
    ("GET /console/conversation",                                                        "200 404", "id=…&interrupt=INTERRUPT&seq=9"),
    ("POST /console/decide",                                                             "200 404", "thread_id=…&interrupt_id=INTERRUPT&decision=approve"),
    ("GET /console/threads",                                                             "200 200", ""),
    ("GET /console/thread",                                                              "200 404", "id=…"),
    ("POST /console/thread",                                                             "200 404", "id=…"),
    ("GET /console/events",                                                              "200 404", "id=…"),
    ("GET /console/prompt",                                                              "200 404", "id=…&seq=4"),
    ("POST /console/cancel",                                                             "303 404", "id=…&run=RUN"),
    ("POST /console/retry",                                                              "409 404", "id=…&run=RUN"),
    ("POST /console/fork",                                                               "303 404", "id=…&checkpoint=2&thread_id=…-fork"),
    ("GET /console/workflows",                                                           "200 200", ""),
    ("GET /console/workflow",                                                            "200 200", "name=w"),
    ("POST /console/run",                                                                "403 303", "workflow=w&thread_id=…"),
    ("GET /console/costs",                                                               "200 200", ""),
    ("GET /console/costs.csv",                                                           "200 200", ""),
    ("GET /console/decisions",                                                           "200 200", ""),
    ("GET /console/decisions.csv",                                                       "200 200", ""),
    ("GET /console/webhooks",                                                            "200 200", ""),
    ("POST /console/resend",                                                             "303 404", "id=DELIVERY"),
    ("GET /console/memory",                                                              "200 200", "user_id=ann"),
    ("POST /console/forget",                                                             "303 404", "user_id=alice&id=MEMORY"),
    ("POST /console/erase",                                                              "403 303", "user_id=alice"),
    ("GET /console/knowledge",                                                           "200 200", "collection=kb&query=tea"),
    ("POST /console/discard",                                                            "303 404", "collection=kb&id=DOCUMENT"),
    ("POST /console/sign-in",                    "403 403 403 403 403 403 403 403 403 403 403 403", "key=desk-key"),
    ("POST /console/sign-out",                                                           "303 303", ""),
];
const ANYONE: &str = "200 200 200 200 200 200 200 200 200 200 200 200";
/// A row of two codes is for the two sessions. To all before them, the console says 401.
const NO_SESSION: &str = "401 401 401 401 401 401 401 401 401 401";

on_both_stores!(every_caller_gets_what_the_table_says);

#[tokio::test]
async fn every_route_has_a_row() {
    let route =
        regex::Regex::new(r#"\.route\(\s*"([^"]+)",\s*(get|post|put|delete)\((?:[a-z_:]+|async [^\n]*)\)\s*,?\s*\)"#)
            .unwrap();
    let mut routes = BTreeSet::new();
    // The demo's pretend service desk is a server of its own, and each adapter's tests have a table.
    for file in walkdir::WalkDir::new(in_repository("src")).into_iter().flatten().filter(|file| {
        !file.path().ends_with("demo/desk.rs") && !file.path().starts_with(in_repository("src/adapters"))
    }) {
        let source = std::fs::read_to_string(file.path()).unwrap_or_default();
        // The routes of the API's own table are read from the OpenAPI document below.
        let source = source.replace(".route(route.path, route.handler)", "");
        let ways_in =
            [".route(", ".route_service(", ".nest(", ".nest_service("].map(|call| source.matches(call).count());
        assert_eq!(
            route.find_iter(&source).count(),
            ways_in.iter().sum::<usize>(),
            "{file:?} has a route that this test cannot read"
        );
        routes.extend(route.captures_iter(&source).map(|found| format!("{} {}", found[2].to_uppercase(), &found[1])));
    }
    assert!(!routes.iter().any(|route| route.contains(" /v1")), "a route under /v1 belongs in src/api/routes.rs");
    let app = App::start(Store::Sqlite, &[crate::approvals::PAYMENT]).await;
    let document = app.get("/openapi.json").await.expect(200);
    routes.extend(crate::openapi::operations(&document).into_iter().map(|(route, _)| route));
    assert_eq!(routes, TABLE.iter().map(|(route, ..)| route.to_string()).collect());
}

async fn every_caller_gets_what_the_table_says(store: Store) {
    let more = r#"  oidc: [{ issuer: "${MOCK}", audience: heddle, tenant: acme }]
webhooks: [{ url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.interrupted], tenant: acme }]"#;
    let workflow = "name: w\npublic: true\nstart: say\nnodes: { say: { agent: { model: m, prompt: Hello }, next: mail }, mail: { tool: mail } }";
    let app = App::with_settings(store, &format!("{SETTINGS}{KEYS}{more}"), &[workflow]).await;
    app.mock().model([Reply::says("Hi")]);
    let (issuer, root) = (Issuer::new(app.mock(), "one"), app.with_key("root-key"));
    issuer.publish(app.mock());

    for (row, (route, codes, content)) in TABLE.iter().enumerate() {
        let codes = if codes.len() == 7 { format!("{NO_SESSION} {codes}") } else { codes.to_string() };
        let callers = callers(&app, &issuer).await;
        assert_eq!(codes.split(' ').count(), callers.len());
        for ((name, caller, form_token), code) in callers.into_iter().zip(codes.split(' ')) {
            let thread = format!("t{row}-{name}");
            let paused = root
                .post(&format!("{thread}/run?wait=30"), json!({ "workflow": "w", "user_id": "alice" }))
                .await
                .expect(200);
            let delivery = root.get(&format!("/v1/webhooks/deliveries?thread_id={thread}")).await.expect(200);
            let memory = root.post("/v1/users/alice/memories", json!({ "text": "alice likes tea" })).await.expect(200);
            let document = root
                .post("/v1/knowledge/kb/documents", json!({ "source": "a", "text": "alice sells tea" }))
                .await
                .expect(200);
            let ids = [
                ("MEMORY", &memory["id"]),
                ("DOCUMENT", &document["id"]),
                ("INTERRUPT", &paused["interrupts"][0]["id"]),
                ("RUN", &paused["run_id"]),
                ("DELIVERY", &delivery["items"][0]["id"]),
            ];
            let fill = |text: &str| {
                ids.iter()
                    .fold(text.replace('…', &thread), |text, (mark, id)| text.replace(mark, id.as_str().unwrap()))
            };
            let (method, path) = route.split_once(' ').unwrap();
            let path = path
                .replace("{thread_id}", "…")
                .replace("memories/{id}", "memories/MEMORY")
                .replace("documents/{id}", "documents/DOCUMENT")
                .replace("{id}", "DELIVERY")
                .replace("{user_id}", "alice")
                .replace("{collection}", "kb")
                .replace("{name}", "w")
                .replace("{file}", "start.js")
                .replace("{*path}", "console.css");
            let (query, body) = match (content.starts_with('{'), *route) {
                (true, _) => (String::new(), fill(content)),
                (_, "POST /console/inbox") => (String::new(), format!("{}&form_token={form_token}", fill(content))),
                _ => (fill(content), format!("{}&form_token={form_token}", fill(content))),
            };
            let request =
                caller.request(Method::from_bytes(method.as_bytes()).unwrap(), &format!("{}?{query}", fill(&path)));
            let request = request.header("accept", "application/json");
            let answer = Client::send(if method == "POST" { request.body(body) } else { request }).await;
            assert_eq!(answer.code.to_string(), code, "{route} for {name}: {}", answer.body);
            let text = answer.body.to_string();
            assert!(!text.contains("could not be rendered"), "{route}");
            if ["bob", "rival", "rival-session"].contains(&name) {
                assert!(
                    !text.contains("alice") && !text.contains("-operator") && !text.contains(&fill("RUN")),
                    "{route} for {name}: {text}"
                );
                assert_mentions(&root.get("/v1/users/alice/memories").await.to_string().into(), "likes tea");
                assert_eq!(root.status(&thread).await["seq"], paused["seq"], "{route} for {name}");
            }
        }
    }
}

/// Each with its name, and the token of its forms.
async fn callers(app: &App, issuer: &Issuer) -> Vec<(&'static str, Client, String)> {
    let desk = app.with_key("desk-key");
    let keys = [
        ("none", Client::clone(app)),
        ("forged", app.with_key(&Issuer::new(app.mock(), "one").token(json!({})))),
        ("stale", app.with_key(&issuer.token(json!({ "exp": jiff::Timestamp::now().as_second() - 20 })))),
        ("alice", desk.for_user("alice").await),
        ("oidc", app.with_key(&issuer.token(json!({})))),
        ("bob", desk.for_user("bob").await),
        ("client", desk),
        ("operator", app.with_key("dana-key")),
        ("admin", app.with_key("root-key")),
        ("rival", app.with_key("rival-key")),
    ];
    let sessions = [("session", app.sign_in("dana-key").await), ("rival-session", app.sign_in("rival-key").await)];
    let keys = keys.into_iter().map(|(name, client)| (name, client, String::new()));
    keys.chain(sessions.map(|(name, (client, token))| (name, client, token))).collect()
}
