//! A pretend service desk, for the tools of the ticket assistant and of the examples to call.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::cli::output::say;
use crate::server::{bind, resolve};

/// Every action that was carried out, so that one can see that none was done twice.
type Done = Arc<Mutex<Vec<Value>>>;

pub fn spawn(address: SocketAddr) -> anyhow::Result<SocketAddr> {
    let router = canned()
        .route(
            "/services/{name}",
            get(async |Path(name): Path<String>| Json(json!({ "service": name, "state": "up" }))),
        )
        .route("/{kind}/{name}/{action}", post(act))
        .route("/actions", get(async |State(done): State<Done>| Json(done.lock().clone())))
        .with_state(Done::default());
    let listener = bind(address)?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

/// Fixed answers for the tools in `examples/`. Nothing is searched, fetched or run.
fn canned() -> Router<Done> {
    let answer = |body: Value| move || std::future::ready(Json(body.clone()));
    let page = json!({ "title": "A pretend page", "url": "https://example.com/", "content": "Canned text." });
    let weather = json!({ "low_c": 18, "high_c": 23, "humidity": 90, "wind": "东风4级", "rain_chance": 85 });
    let mut stored = weather.clone();
    stored["stored_at"] = "06:00".into();
    Router::new()
        .route("/search", post(answer(json!({ "results": [page] }))))
        .route("/browse", get(answer(page)))
        .route("/execute", post(answer(json!({ "exit_code": 0, "output": "Nothing was run." }))))
        .route("/lint", post(answer(json!({ "faults": [] }))))
        .route("/analyze", post(answer(json!({ "faults": [] }))))
        .route("/weather", get(answer(weather)))
        .route("/weather/cached", get(answer(stored)))
        .route("/orders/{id}", get(answer(json!({ "state": "shipped" }))))
        .route("/delay", get(answer(json!({ "hours": 24 }))))
        .route("/reports", post(answer(json!({ "id": "R-1" }))))
}

async fn act(State(done): State<Done>, Path((_, target, action)): Path<(String, String, String)>) -> Json<Value> {
    let mut done = done.lock();
    let change = json!({ "change": format!("CHG-{}", 1001 + done.len()), "action": action, "target": target });
    done.push(change.clone());
    Json(change)
}

pub async fn serve_alone(listen: &str) -> anyhow::Result<()> {
    let stop = crate::cli::stop_signal()?;
    let address = spawn(resolve(listen).await?)?;
    say!("The pretend service desk is at http://{address}; GET /actions lists what it has done.");
    stop.await;
    Ok(())
}
