//! Knowledge collections.

mod embedding_limits;
mod extraction;
mod lifecycle;

use reqwest::Method;

use crate::support::*;

on_every_store!(
    words_and_meaning_rank_together_under_versions_and_filters,
    only_changed_files_are_indexed_again_and_a_new_model_does_all,
    a_large_collection_finds_the_nearest_within_a_filter,
    short_documents_share_a_call_that_their_own_tenant_pays_for,
);

const FIND: &str = r#"
name: find
state: { q: { input: required }, filter: { input: optional }, hits: {} }
start: look
nodes: { look: { search: { collection: kb, query: "{{ state.q }}", filter: "{{ state.filter }}" }, set: { hits: "{{ result }}" } } }
"#;
const DECLARED: &str = "knowledge: { collections: { kb: {} } }\n";
const DOCUMENTS: &str = "/v1/knowledge/kb/documents";

async fn search(app: &Client, request: Value) -> Value {
    app.post("/v1/knowledge/kb/search", request).await.expect(200)["items"].take()
}

async fn sources(app: &Client, query: &str, filter: Value) -> Value {
    pluck(list(&search(app, json!({ "query": query, "filter": filter })).await), "source")
}

async fn upload(app: &Client, query: &str, bytes: impl Into<Vec<u8>>) -> Answer {
    Client::send(app.request(Method::POST, &format!("{DOCUMENTS}?{query}")).body(bytes.into())).await
}

async fn all_embedded(app: &Client) {
    wait_until("the documents to be embedded", async || {
        list(&app.get(DOCUMENTS).await["items"]).iter().all(|document| document["embedded"] == true)
    })
    .await;
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(in_repository(&format!("tests/documents/{name}"))).unwrap()
}

async fn words_and_meaning_rank_together_under_versions_and_filters(store: Store) {
    let project = Project::new(&format!("{}{KEYS}", embeddings::settings("one")), &[FIND]);
    project.write("knowledge/kb/v9/refunds.md", "# Refunds\n\nWithin 14 days.");
    project.write("knowledge/kb/v10/refunds.md", "# Refunds\n\nWithin 30 days.");
    project.write(
        "knowledge/kb/parcels.md",
        "--- \nregion: [eu, uk]\n--- \n# Parcels\n\n<!-- zebra -->\n\nA parcel has a code such as ZX81.",
    );
    let setup = Setup::new(store, project).await;
    embeddings::serve(&setup.mock);
    let app = setup.start().await;
    let (desk, rival) = (app.with_key("desk-key"), app.with_key("rival-key"));
    let own = desk
        .post(DOCUMENTS, json!({ "source": "care", "text": "Boil vinegar in it.", "metadata": { "region": "us" } }))
        .await
        .expect(200);
    all_embedded(&desk).await;

    let cases = [
        ("money back", json!({}), json!(["v10/refunds.md", "v9/refunds.md"])),
        ("money back", json!({ "version": "9.0" }), json!(["v9/refunds.md"])),
        ("shipping", json!({ "version": "v9" }), json!(["parcels.md"])),
        ("zx81", json!({}), json!(["parcels.md"])),
        ("shipping kettle vinegar", json!({}), json!(["care", "parcels.md"])),
        ("shipping kettle", json!({ "region": "uk" }), json!(["parcels.md"])),
        ("shipping kettle", json!({ "region": ["us", "jp"] }), json!(["care"])),
        ("zebra", json!({}), json!([])),
    ];
    for (query, filter, expected) in cases {
        assert_eq!(sources(&desk, query, filter.clone()).await, expected, "{query} {filter}");
        let done = desk.run("t", "find", json!({ "q": query, "filter": filter })).await;
        assert_eq!(
            (pluck(list(&done["state"]["hits"]), "source"), &done["cost"]["usd"]),
            (expected, &json!("0.000002"))
        );
    }
    assert_eq!(
        desk.run("t", "find", json!({ "q": "kettle", "filter": { "region": null } })).await["error"]["code"],
        "invalid_arguments"
    );
    assert_eq!(desk.run("t", "find", json!({ "q": "kettle" })).await["error"]["code"], "invalid_arguments");
    let by_node = app.with_key("dana-key").get("/v1/costs?group_by=node").await;
    assert_eq!(
        (pluck(list(&by_node["items"]), "node"), pluck(list(&by_node["items"]), "calls")),
        (json!(["indexing", "look", "search"]), json!([1, 8, 8]))
    );

    // The project's files are everyone's, and an upload is its tenant's.
    assert_eq!(sources(&rival, "shipping kettle vinegar", json!({})).await, json!(["parcels.md"]));
    let path = format!("{DOCUMENTS}/{}", own["id"].as_str().unwrap());
    rival.delete(&path).await.expect_problem(404, "document_not_found");
    let file = format!("{DOCUMENTS}/{}", rival.get(DOCUMENTS).await["items"][0]["id"].as_str().unwrap());
    rival.delete(&file).await.expect_problem(422, "project_document");
    let (mut seen, mut page) = (Vec::new(), desk.get(&format!("{DOCUMENTS}?limit=1")).await);
    while let (Some(next), ()) = (page["next"].as_str(), seen.push(page["items"][0]["source"].clone())) {
        page = desk.get(&format!("{DOCUMENTS}?limit=1&after={next}")).await;
    }
    assert_eq!(seen, ["parcels.md", "v10/refunds.md", "v9/refunds.md", "care"]);
    desk.delete(&path).await.expect(204);
    assert_eq!(sources(&desk, "kettle vinegar", json!({})).await, json!([]));
}

async fn only_changed_files_are_indexed_again_and_a_new_model_does_all(store: Store) {
    let project = Project::new(&embeddings::settings("one"), &[FIND]);
    for (name, text) in [("a", "Refunds take a week."), ("b", "Kettles whistle."), ("c", "Parcels are tracked.")] {
        project.write(&format!("knowledge/kb/{name}.txt"), text);
    }
    let setup = Setup::new(store, project).await;
    setup.mock.on(embeddings::PATH, [Reply::json(503, json!({}))]);
    let mut app = setup.start().await;
    app.server.process.line_with("could not be embedded").await;
    assert_eq!(sources(&app, "refund", json!({})).await, json!(["a.txt"]));
    embeddings::serve(app.mock());
    all_embedded(&app).await;

    let before = embeddings::texts(app.mock()).len();
    app.crash_and_restart().await;
    app.setup.project.write("knowledge/kb/a.txt", "Refunds take a day.");
    std::fs::remove_file(app.setup.project.path().join("knowledge/kb/c.txt")).unwrap();
    app.server.process.line_with(r#""removed":1"#).await;
    all_embedded(&app).await;
    assert_eq!(embeddings::texts(app.mock())[before..], ["a\nRefunds take a day."]);
    assert_eq!(
        pluck(list(&search(&app, json!({ "query": "cancel parcels" })).await), "text"),
        json!(["Refunds take a day."])
    );

    // Until the new model has been through them, the old vectors are not used: they would give the kettles.
    let gate = Gate::default();
    embeddings::serve_holding_documents(app.mock(), &gate);
    app.setup.project.write("heddle.yaml", embeddings::settings("two"));
    app.crash_and_restart().await;
    assert_eq!(sources(&app, "cancel", json!({})).await, json!([]));
    gate.open();
    all_embedded(&app).await;
    assert_eq!(sources(&app, "cancel", json!({})).await, json!(["a.txt"]));
}

async fn a_large_collection_finds_the_nearest_within_a_filter(store: Store) {
    let setup = Setup::new(store, Project::new(&(embeddings::settings("one") + DECLARED), &[FIND])).await;
    embeddings::serve(&setup.mock);
    let app = setup.start().await;
    // More passages than pgvector's index is spared for, and nearer ones that the filter leaves out.
    let rows = |count, text: &str| (0..count).map(|index| format!("{text} {index}\n")).collect::<String>();
    upload(&app, "source=old.csv&version=1", format!("note\n{}", rows(150, "refund"))).await.expect(200);
    upload(&app, "source=new.csv&version=2", format!("note\n{}{}", rows(2000, "filler"), rows(3, "refund by parcel")))
        .await
        .expect(200);
    all_embedded(&app).await;
    let found = search(&app, json!({ "query": "money back", "filter": { "version": "2" } })).await;
    let mut texts = list(&pluck(list(&found), "text")).to_vec();
    texts.sort_by_key(Value::to_string);
    assert_eq!(texts, [0, 1, 2].map(|index| format!("note: refund by parcel {index}")));

    if store != Store::Sqlite {
        let mut database = <sqlx::PgConnection as sqlx::Connection>::connect(&app.setup.database_url).await.unwrap();
        let available = "select count(*), (select count(*) from pg_available_extensions where name = 'vector') from pg_indexes where indexdef like '%hnsw%'";
        let (indexes, has_extension): (i64, i64) = sqlx::query_as(available).fetch_one(&mut database).await.unwrap();
        assert!(indexes == has_extension && (store != Store::Pgvector || indexes == 1));
    }
}

#[tokio::test]
async fn each_format_is_split_by_its_headings_and_bad_files_are_refused_by_name() {
    let project = Project::new(SETTINGS, &[FIND]);
    let utf16: Vec<u8> = "\u{feff}Prices;;\r\n\r\nitem;price;note\r\nEgg cup;1,50;\"a; b\"\r\n;;\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let good = [
        (
            "guide.md",
            b"# Guide\r\n\r\n## Setup\r\n\r\n```\r\n# no heading\r\n```\r\nPlug it in.".to_vec(),
            "plug",
            "Guide › Setup",
            "```\n# no heading\n```\nPlug it in.",
        ),
        (
            "page.HTML",
            b"<title>Q &amp; A</title><script>plug()</script><h2>Lids</h2><p>Twist <b>gently</b>.".to_vec(),
            "twist",
            "Lids",
            "Twist **gently**.",
        ),
        ("warranty.pdf", fixture("warranty.pdf"), "limescale", "p. 2", "Limescale is not covered."),
        ("toaster.docx", fixture("toaster.docx"), "crumb", "Toaster guide › Cleaning", "Empty the crumb tray weekly."),
        ("one.csv", b"question\nHow, exactly?\nWhy\nWhen\n".to_vec(), "exactly", "#1", "question: How, exactly?"),
        ("prices.csv", utf16, "egg", "#1", "item: Egg cup\nprice: 1,50\nnote: a; b"),
    ];
    let bad = [
        ("locked.pdf", fixture("locked.pdf"), "is encrypted"),
        ("cut.pdf", fixture("warranty.pdf")[..300].to_vec(), "is not a readable PDF"),
        ("cut.docx", fixture("toaster.docx")[..300].to_vec(), "is not a readable Word file"),
        ("latin.txt", b"caf\xe9".to_vec(), "is not UTF-8"),
        ("open.csv", b"a,b\n1,\"open\n2,x\n".to_vec(), "never closed"),
        ("empty.md", Vec::new(), "holds no text"),
        ("deep.html", "<b>".repeat(200_000).into_bytes(), ""),
        ("huge.txt", vec![b'a'; 17 << 20], "larger than"),
    ];
    for (name, bytes) in good.iter().map(|file| (file.0, &file.1)).chain(bad.iter().map(|file| (file.0, &file.1))) {
        project.write(&format!("knowledge/kb/{name}"), bytes);
    }
    let checked = check_project(project.path());
    let app = Setup::new(Store::Sqlite, project).await.start().await;
    for (name, _, query, heading, text) in good {
        let found = search(&app, json!({ "query": query })).await;
        assert_eq!(
            (list(&found).len(), ["source", "heading", "text"].map(|key| found[0][key].as_str().unwrap())),
            (1, [name, heading, text])
        );
    }
    assert_eq!(search(&app, json!({ "query": "bagel" })).await[0]["text"], "Bagel | level 4");
    assert_eq!(search(&app, json!({ "query": "lids" })).await[0]["title"], "Q & A");
    assert_eq!(checked.code, 1);
    for (name, bytes, cause) in bad {
        assert!(checked.err.contains(name) && app.server.process.line_with(name).await.contains(cause), "{name}");
        let refused = upload(&app, &format!("source={name}"), bytes).await;
        assert!([413, 422].contains(&refused.code), "{name}");
        [name, cause].iter().for_each(|part| assert_mentions(&refused["detail"], part));
    }
}

#[tokio::test]
async fn a_section_that_is_found_often_is_split_into_its_paragraphs() {
    let settings = format!(
        "{SETTINGS}memory: {{ sweep_every: 200ms }}\nknowledge: {{ collections: {{ kb: {{ version: v2 }} }}, split_after_uses: 3 }}"
    );
    let app = App::with_settings(Store::Sqlite, &settings, &[FIND]).await;
    let text = "# Care\n\nDescale monthly.\n\nWipe the base.\n\n# Other\n\nOne.\n\nTwo.";
    let stored = upload(&app, "source=care.md&version=v2", text).await.expect(200);
    upload(&app, "source=care.md&version=v3", "Descale weekly.").await.expect(200);
    assert_eq!(
        pluck(list(&search(&app, json!({ "query": "descale" })).await), "text"),
        json!(["Descale monthly.\n\nWipe the base."])
    );
    wait_until("the split", async || {
        search(&app, json!({ "query": "descale" })).await[0]["text"] == "Descale monthly."
    })
    .await;
    assert_eq!(app.get(&format!("{DOCUMENTS}/{}", stored["id"].as_str().unwrap())).await["passages"], 3);
}

#[cfg(feature = "local-embeddings")]
#[tokio::test]
#[ignore = "downloads a model of 90 MB from Hugging Face: run scripts/test"]
async fn a_model_in_the_process_finds_a_paraphrase_from_the_hub_and_from_a_folder() {
    const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
    let models = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("models");
    let mut setup = Setup::new(
        Store::Sqlite,
        Project::new(&format!("{SETTINGS}{DECLARED}embeddings: {{ local: {MODEL} }}"), &[FIND]),
    )
    .await;
    let network = ["HF_ENDPOINT", "HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var(name).ok()?)));
    setup.variables.extend(network.chain([("HEDDLE_MODELS", models.display().to_string())]));
    let process = Process::spawn(setup.command());
    // A download may take longer than any other wait.
    while !process.output().contains("listening on") && !process.output().contains("error:") {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let mut app = App { server: Server::of(process).await, setup };
    for text in ["The customer asked for a refund of their purchase.", "The VPN gateway was down."] {
        crate::memory::remember(&app, "u", json!({ "text": text })).await;
        app.post(DOCUMENTS, json!({ "source": text, "title": "", "text": text })).await.expect(200);
    }
    all_embedded(&app).await;

    app.setup.project.write(
        "heddle.yaml",
        format!("{SETTINGS}{DECLARED}embeddings: {{ local: '{}' }}", models.join(MODEL).display()),
    );
    app.crash_and_restart().await;
    let query = json!({ "query": "cancel order" });
    for found in
        [search(&app, query.clone()).await, app.post("/v1/users/u/memories/search", query).await["items"].clone()]
    {
        assert_eq!(pluck(list(&found), "text"), json!(["The customer asked for a refund of their purchase."]));
    }
    assert_eq!(app.get("/v1/costs").await["total"]["calls"], 0);
}

#[tokio::test]
async fn a_text_that_the_model_refuses_holds_up_no_other() {
    let setup = Setup::new(Store::Sqlite, Project::new(&(embeddings::settings("one") + DECLARED), &[FIND])).await;
    embeddings::serve(&setup.mock);
    let (app, long) = (setup.start().await, format!("Parcels. {}", "So it goes. ".repeat(100)));
    for text in ["REFUSED", &long, "Refunds take a week."] {
        upload(&app, &format!("source={}.txt", text.len()), text).await.expect(200);
        crate::memory::remember(&app, "u", json!({ "text": text })).await;
    }
    for path in ["/v1/knowledge/kb/search", "/v1/users/u/memories/search"] {
        for (query, start) in [("money back", "Refunds"), ("shipping", "Parcels")] {
            let find = async || {
                app.post(path, json!({ "query": query })).await["items"][0]["text"]
                    .as_str()?
                    .starts_with(start)
                    .then_some(())
            };
            eventually(query, find).await;
        }
    }
    app.post("/v1/knowledge/typo/search", json!({ "query": "x" })).await.expect_problem(404, "collection_not_found");
}

#[cfg(feature = "local-embeddings")]
#[tokio::test]
async fn a_model_is_not_kept_without_its_pooling_because_the_hub_was_busy() {
    let project = Project::new(&format!("{SETTINGS}{DECLARED}embeddings: {{ local: a/b }}"), &[FIND]);
    let mut setup = Setup::new(Store::Sqlite, project).await;
    let models = setup.project.path().join("models");
    setup.variables.extend([("HF_ENDPOINT", setup.mock.url.clone()), ("HEDDLE_MODELS", models.display().to_string())]);
    setup.mock.on("/a/b/resolve/main/1_Pooling/config.json", [Reply::json(503, json!({}))]);

    Process::spawn(setup.command()).line_with("cannot download its 1_Pooling/config.json").await;
    assert!(!models.join("a/b/model.safetensors").exists());
}

async fn short_documents_share_a_call_that_their_own_tenant_pays_for(store: Store) {
    let mut app = App::with_settings(store, &format!("{SETTINGS}{DECLARED}{KEYS}"), &[FIND]).await;
    for number in 0..60 {
        let (key, text) = match number {
            20 => ("root-key", "REFUSED"),
            _ if number % 3 == 0 => ("rival-key", "Theirs."),
            _ => ("root-key", "Ours."),
        };
        upload(&app.with_key(key), &format!("source={number}.txt"), text).await.expect(200);
    }
    app.setup.project.write("heddle.yaml", embeddings::settings("one") + DECLARED + KEYS);
    embeddings::serve(app.mock());
    app.crash_and_restart().await;
    app.setup.until_sql("select source from documents where embed_at is not null", &["20.txt"]).await;

    for (key, documents) in [("root-key", 39), ("rival-key", 20)] {
        let total = app.with_key(key).get("/v1/costs").await.expect(200)["total"].take();
        assert_eq!(total["input_tokens"], 100 * documents);
        assert!(total["calls"].as_u64().unwrap() < documents, "{total}");
    }
}

#[tokio::test]
async fn a_document_that_breaks_the_model_is_parted_from_its_batch() {
    let project = Project::new(&embeddings::settings("one"), &[FIND]);
    for number in 0..8 {
        project.write(&format!("knowledge/kb/{number}.txt"), if number == 3 { "BREAKS" } else { "Fine." });
    }
    let setup = Setup::new(Store::Sqlite, project).await;
    setup.mock.respond(embeddings::PATH, |request, _| {
        let data: Value = list(&request.body["input"]).iter().map(|_| json!({ "embedding": [1, 0] })).collect();
        Reply::json(if request.text.contains("BREAKS") { 500 } else { 200 }, json!({ "data": data }))
    });
    let app = setup.start().await;
    app.setup.until_sql("select source from documents where embed_at is not null", &["3.txt"]).await;
}
