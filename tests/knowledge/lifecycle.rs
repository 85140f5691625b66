//! Withdrawn and outdated documents.

use super::{DECLARED, DOCUMENTS, FIND, all_embedded, search, sources, upload};
use crate::support::*;

on_both_stores!(
    emptied_unreadable_and_removed_files_are_not_served,
    newest_version_outranks_a_closer_match_in_an_older_one,
    edit_that_keeps_the_text_keeps_the_vectors,
    comments_stored_by_an_earlier_parser_are_removed_at_start,
);

async fn emptied_unreadable_and_removed_files_are_not_served(store: Store) {
    let replacements: [(&str, &[u8]); 4] =
        [("a.md", b""), ("b.md", b"<!-- coupon -->"), ("c.txt", b"caf\xe9"), ("d.md", b"---\nkey: [\n---\nNone.")];
    let project = Project::new(&format!("{SETTINGS}{DECLARED}"), &[FIND]);
    for name in replacements.map(|(name, _)| name).into_iter().chain(["kept.md"]) {
        project.write(&format!("knowledge/kb/{name}"), "Use the coupon.");
    }
    project.write("volume/linked.md", "Use the coupon.");
    let root = project.path().to_owned();
    std::os::unix::fs::symlink(root.join("volume"), root.join("knowledge/kb/manuals")).unwrap();
    let app = Setup::new(store, project).await.start().await;
    assert_eq!(list(&search(&app, json!({ "query": "coupon", "limit": 10 })).await).len(), 6);

    for (name, content) in replacements {
        app.setup.project.write(&format!("knowledge/kb/{name}"), content);
    }
    std::fs::remove_dir_all(root.join("volume")).unwrap();
    wait_until("only kept.md", async || sources(&app, "coupon", json!({})).await == json!(["kept.md"])).await;

    std::fs::remove_dir_all(root.join("knowledge")).unwrap();
    wait_until("an empty index", async || sources(&app, "coupon", json!({})).await == json!([])).await;
}

#[test]
fn check_fails_on_a_dangling_link_at_any_depth() {
    for path in ["knowledge", "knowledge/kb", "knowledge/kb/manuals", "knowledge/kb/guide.md"] {
        let project = Project::new(&format!("{SETTINGS}{DECLARED}"), &[FIND]);
        let link = project.path().join(path);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(project.path().join("missing"), link).unwrap();
        let result = check_project(project.path());
        assert_eq!(result.code, 1, "{path}");
        assert!(result.err.contains(path) && result.err.contains("cannot be read"), "{}", result.err);
    }
}

async fn newest_version_outranks_a_closer_match_in_an_older_one(store: Store) {
    const OLD: &str = "Refund period: the refund period is 30 days.";
    let new = format!("A refund takes 14 days. {}", "Keep your receipt and packaging. ".repeat(8));
    let app = App::with_settings(store, &format!("{SETTINGS}{DECLARED}"), &[FIND]).await;
    let layouts = [("terms.md", "terms.md"), ("v9/terms.md", "v10/terms.md"), ("policy-v9.md", "policy-v10.md")];
    for (old_source, new_source) in layouts {
        upload(&app, &format!("source={old_source}&version=9&set={old_source}"), OLD).await.expect(200);
        upload(&app, &format!("source={new_source}&version=10&set={old_source}"), &*new).await.expect(200);
        let found = search(&app, json!({ "query": "refund period", "filter": { "set": old_source } })).await;
        assert_eq!(pluck(list(&found), "version"), json!(["10", "9"]), "{old_source}");
    }

    // The version numbers of other documents do not lower a document's score.
    upload(&app, "source=b.md&version=1", "Descale monthly.").await.expect(200);
    upload(&app, "source=c.md&version=11", "Descale monthly.").await.expect(200);
    let found = search(&app, json!({ "query": "descale" })).await;
    assert_eq!(pluck(list(&found), "source"), json!(["b.md", "c.md"]));
    assert_eq!(found[0]["score"], found[1]["score"]);
}

async fn edit_that_keeps_the_text_keeps_the_vectors(store: Store) {
    let setup = Setup::new(store, Project::new(&(embeddings::settings("one") + DECLARED), &[FIND])).await;
    embeddings::serve(&setup.mock);
    let app = setup.start().await;
    upload(&app, "source=a.md", "Refunds take a week.").await.expect(200);
    all_embedded(&app).await;
    let document = upload(&app, "source=a.md", "Refunds take a week.<!-- reviewed -->").await.expect(200);
    assert_eq!(document["embedded"], true);
    assert_eq!(app.mock().count(embeddings::PATH), 1);
}

async fn comments_stored_by_an_earlier_parser_are_removed_at_start(store: Store) {
    let mut app = App::with_settings(store, &format!("{SETTINGS}{DECLARED}"), &[FIND]).await;
    let markdown = "# A\n\nRefund OPEN secret\n\n# B\n\nsecret\n\n# C\n\nsecret CLOSE `OPEN code CLOSE`";
    let document = upload(&app, "source=a.md", markdown).await.expect(200);
    upload(&app, "source=b.txt", "OPEN secret CLOSE").await.expect(200);
    upload(&app, "source=c&format=md", "OPEN secret CLOSE").await.expect(200);
    app.setup.sql("update passages set text = replace(replace(text, 'OPEN', '<!--'), 'CLOSE', '-->')").await;
    app.setup.sql("delete from marks where name = 'markdown_comments'").await;

    app.crash_and_restart().await;
    let migrated = app.get(&format!("{DOCUMENTS}/{}", document["id"].as_str().unwrap())).await.expect(200);
    assert_eq!(pluck(list(&migrated["content"]), "text"), json!(["Refund", "`<!-- code -->`"]));
    assert_eq!(sources(&app, "secret", json!({})).await, json!(["b.txt"]));
}

#[tokio::test]
async fn default_sweep_splits_no_passage() {
    let mut app = App::with_settings(Store::Sqlite, &format!("{SETTINGS}{DECLARED}"), &[FIND]).await;
    upload(&app, "source=disk.md", "To free the disk:\n\n1. Delete the cache.").await.expect(200);
    crate::memory::remember(&app, "u", json!({ "text": "Makes each sweep log a line." })).await;
    for _ in 0..101 {
        search(&app, json!({ "query": "free" })).await;
    }
    assert_eq!(app.get("/v1/retrieval").await["knowledge"]["most_used"][0]["uses"], 101);

    app.setup.project.write("heddle.yaml", format!("{SETTINGS}{DECLARED}memory: {{ sweep_every: 200ms }}"));
    app.crash_and_restart().await;
    wait_until("a second sweep", async || app.server.process.output().matches("swept the memories").count() > 1).await;
    assert_eq!(app.get(DOCUMENTS).await["items"][0]["passages"], 1);
}
