//! The code of a provider's error, and whether and when the call is sent again.

use super::*;

on_both_stores!(errors_get_their_own_code_and_attempt_count, retry_delay_is_read_from_each_hint);

async fn errors_get_their_own_code_and_attempt_count(store: Store) {
    let build_error = |status, error: Value| Reply::json(status, json!({ "error": error }));
    let upstream_error = json!({ "message": "Provider returned error", "metadata": { "raw": "at most 2 images" } });
    let cases = [
        (build_error(400, json!({ "code": "context_length_exceeded", "message": "a" })), "context_overflow", ": a", 1),
        (build_error(400, json!({ "message": "prompt is too long: 9 > 8" })), "context_overflow", "9 > 8", 1),
        (Reply::raw(413, "text/html", ["Too large"]), "context_overflow", "Too large", 1),
        (build_error(429, json!({ "message": "input token count per minute" })), "model_error", "per minute", 3),
        (build_error(400, upstream_error), "model_error", "at most 2 images", 1),
        (build_error(409, json!("locked")), "model_error", "locked", 3),
        (build_error(400, json!("again")).header("x-should-retry", "true"), "model_error", "again", 3),
        (build_error(500, json!("final")).header("x-should-retry", "false"), "model_error", "final", 1),
        (
            Reply::frames([json!({ "error": { "code": "bio_policy", "message": "b" } })]),
            "content_filter",
            "bio_policy",
            1,
        ),
        (Reply::completion([json!({ "refusal": "I cannot help." })], "stop"), "content_filter", "I cannot help.", 1),
    ];
    let app = start_talk(store, "", "tools: []").await;
    for (index, (reply, expected_code, expected_text, expected_count)) in cases.into_iter().enumerate() {
        let earlier_count = app.mock().count(CHAT);
        app.mock().model([reply]);
        let error = &app.run(&format!("t{index}"), "talk", hello()).await["error"];
        assert_eq!(error["code"], expected_code, "{error}");
        assert_mentions(&error["message"], expected_text);
        assert_eq!(app.mock().count(CHAT) - earlier_count, expected_count, "{error}");
    }
}

async fn retry_delay_is_read_from_each_hint(store: Store) {
    let retry_info = json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "90.5s" });
    let replies = [
        Reply::json(429, json!({})).header("retry-after", "5").header("retry-after-ms", "90500"),
        Reply::json(429, json!({ "error": { "code": 429, "details": [retry_info] } })),
    ];
    let app = start_talk(store, "provider: gemini", "tools: []").await;
    for (thread, reply) in ["header", "body"].into_iter().zip(replies) {
        app.mock().on(GEMINI, [reply]);
        app.submit(thread, "talk", hello()).await;
        app.until(thread, "sleeping").await;
        let timer = &app.events_of_type(thread, "timer.set").await[0];
        let parse_time = |key: &str| timer[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(parse_time("until").duration_since(parse_time("at")).as_secs(), 90, "{thread}");
    }
}
