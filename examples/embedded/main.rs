// BACKEND_KEY=choose-a-key cargo run --example embedded

use heddle::{Call, Decision, Heddle, Run, ToolError};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Refund {
    order: String,
    cents: u64,
}

async fn refund(call: Call<Refund>) -> Result<String, ToolError> {
    if !call.args.order.starts_with("A-") {
        return Err(ToolError::refused("there is no such order"));
    }
    Ok(format!("paid {} cents for {}", call.args.cents, call.args.order))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let project = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/embedded");
    let heddle = Heddle::builder(project).tool("refund", refund).start("sqlite://.heddle/embedded.db").await?;

    // The tool's risk is high, so the run pauses before the function is called.
    let paused = heddle.run("order-17", Run::new("refund", json!({ "order": "A-17" }))).await?;
    let done = heddle.decide("order-17", &paused.interrupts[0].id, Decision::Approve, None).await?;
    println!("{:?}: {}", done.progress, done.state["receipt"]);

    let app = axum::Router::new().nest("/heddle", heddle.router()?);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        result = axum::serve(listener, app) => result?,
        result = tokio::signal::ctrl_c() => result?,
    }
    heddle.shutdown().await;
    Ok(())
}
