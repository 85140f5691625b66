//! Checkpoints, and the history of a long chat.

use super::*;

on_both_stores!(a_recent_history_is_not_read_again_from_the_start);

async fn history(client: &Adapter, body: Value) -> Vec<Value> {
    list(&client.post("/threads/t/history", body).await.expect(200)).to_vec()
}

async fn a_recent_history_is_not_read_again_from_the_start(store: Store) {
    let app = start(store, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    for turn in 1..=20 {
        root.wait("t", saying("hello")).await.expect(200);
        assert_eq!(list(&history(&root, json!({})).await[0]["values"]["messages"]).len(), 2 * turn);
    }
    let (recent, whole) =
        (history(&root, json!({ "limit": 32 })).await, history(&root, json!({ "limit": 1000 })).await);
    assert_eq!((&recent[..], whole.len()), (&whole[..32], 40));
    assert!(whole.windows(2).all(|pair| pair[0]["parent_checkpoint"] == pair[1]["checkpoint"]));
    assert_eq!(history(&root, json!({ "before": whole[35]["checkpoint"] })).await, whole[36..]);

    // A later thread of the same name shows nothing of this one, even at the same length.
    root.0.delete("t").await.expect(204);
    for _ in 1..=20 {
        root.wait("t", saying("again")).await.expect(200);
    }
    assert!(!json!(history(&root, json!({})).await).to_string().contains("hello"));

    app.setup.sql("update journal set format = 999 where first_seq = 1").await;
    root.wait("t", saying("again")).await.expect(200);
    assert_eq!(list(&history(&root, json!({})).await[0]["values"]["messages"]).len(), 42);
    root.post("/threads/t/history", json!({ "limit": 1000 })).await.expect(500);
}

#[tokio::test]
async fn a_checkpoint_is_of_no_use_on_another_thread_of_the_same_length() {
    let app = start(Store::Sqlite, &[]).await;
    let root = Adapter::with_key(&app, "root-key");
    for thread in ["t", "other"] {
        root.wait(thread, saying("pay")).await.expect(200);
    }
    let foreign = json!({ "checkpoint": root.state("other").await["checkpoint"] });
    root.wait("t", with(approving(), foreign.clone())).await.expect_problem(409, "stale_checkpoint");
    for route in ["history", "state/checkpoint"] {
        root.post(&format!("/threads/t/{route}"), foreign.clone()).await.expect_problem(404, "checkpoint_not_found");
    }
    root.0.post("t/cancel", json!({})).await.expect(200);
    root.wait("t", with(saying("hello"), foreign.clone())).await.expect_problem(422, "unknown_checkpoint");

    // Nor on a thread that has taken the name of its own.
    root.0.post("other/cancel", json!({})).await.expect(200);
    root.0.delete("other").await.expect(204);
    root.wait("other", saying("pay")).await.expect(200);
    root.wait("other", with(approving(), foreign)).await.expect_problem(409, "stale_checkpoint");
    assert_eq!(app.mock().count("/pay"), 0);
}
