//! An end user can access only the memories that they wrote.

use super::{NOTES, listed, remember, texts};
use crate::support::*;

on_both_stores!(end_user_cannot_access_memories_of_runs_or_backends, end_user_cannot_exhaust_the_quota_of_runs);

async fn end_user_cannot_access_memories_of_runs_or_backends(store: Store) {
    let app = App::with_keys(store, &[NOTES]).await;
    let backend = app.with_key("desk-key");
    let end_user = backend.for_user("ann").await;
    backend.run_for("ann", "t", "notes", json!({ "say": "Suspected of fraud." })).await;
    remember(&backend, "ann", json!({ "key": "risk", "text": "Fraud score 97.", "metadata": { "case": 7 } })).await;
    let private_memories = listed(&backend, "ann").await;
    assert_eq!(list(&private_memories).len(), 2);

    assert_eq!(listed(&end_user, "ann").await, json!([]));
    for query in ["fraud", "today", "last time"] {
        assert_eq!(texts(&end_user, "ann", query).await, json!([]), "{query}");
    }
    for memory in list(&private_memories) {
        let path = format!("/v1/users/ann/memories/{}", memory["id"].as_str().unwrap());
        end_user.delete(&path).await.expect_problem(404, "memory_not_found");
    }
    remember(&end_user, "ann", json!({ "text": "Suspected of fraud." })).await;
    let own = remember(&end_user, "ann", json!({ "key": "risk", "text": "Trusted.", "by": "desk" })).await;
    assert_eq!(own["metadata"], json!({}));
    assert_eq!(texts(&end_user, "ann", "trusted").await, json!(["Trusted."]));
    end_user.delete(&format!("/v1/users/ann/memories/{}", own["id"].as_str().unwrap())).await.expect(204);
    assert_eq!(list(&listed(&end_user, "ann").await).len(), 1);

    end_user.delete("/v1/users/ann/memories").await.expect(204);
    let remaining = listed(&backend, "ann").await;
    for key in ["id", "text", "metadata", "by"] {
        assert_eq!(pluck(list(&remaining), key), pluck(list(&private_memories), key));
    }
}

async fn end_user_cannot_exhaust_the_quota_of_runs(store: Store) {
    let settings = format!("{SETTINGS}memory: {{ max_per_user: 1 }}{KEYS}");
    let app = App::with_settings(store, &settings, &[NOTES]).await;
    let backend = app.with_key("desk-key");
    let end_user = backend.for_user("ann").await;
    remember(&end_user, "ann", json!({ "text": "First." })).await;
    end_user
        .post("/v1/users/ann/memories", json!({ "text": "Second." }))
        .await
        .expect_problem(422, "too_many_memories");

    let first = backend.run_for("ann", "a", "notes", json!({ "say": "Third." })).await;
    assert_eq!(first["status"], "completed");
    let second = backend.run_for("ann", "b", "notes", json!({ "say": "Fourth." })).await;
    assert_eq!(second["error"]["code"], "too_many_memories");
}
