//! A large thread or state, through every interface.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use uuid::Uuid;

use super::trial::{Trial, ensure_holds, text};
use crate::server::project_folder;

/// The last thing in a large state, so an answer that holds it was not cut short.
pub const LAST_WORD: &str = "TheLastWord";

pub enum Way {
    Get(&'static str),
    Post(&'static str, &'static str),
    Command(&'static str),
}
use Way::{Command, Get, Post};

const MCP_STATUS: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call",
    "params": {"name": "heddle_status", "arguments": {"thread_id": "THREAD"}}}"#;

/// A name, a way to ask, and what the answer must hold. `RUN` is the last run, and `RECENT` lies just before its end.
type Read = (&'static str, Way, &'static str);

pub const READS: &[Read] = &[
    ("status", Get("/v1/threads/THREAD/status"), LAST_WORD),
    ("status, one field", Get("/v1/threads/THREAD/status?fields=counter"), "completed"),
    ("last checkpoints", Get("/v1/threads/THREAD/checkpoints?after=RECENT"), LAST_WORD),
    ("SSE replay", Get("/v1/threads/THREAD/events"), LAST_WORD),
    ("LangGraph state", Get("/langgraph/threads/THREAD/state"), LAST_WORD),
    ("LangGraph history", Post("/langgraph/threads/THREAD/history", "{}"), LAST_WORD),
    ("LangGraph stream, last run", Get("/langgraph/threads/THREAD/runs/RUN/stream"), LAST_WORD),
    ("AG-UI rejoin", Post("/ag-ui/WORKFLOW", r#"{"threadId": "THREAD", "runId": "r", "messages": []}"#), LAST_WORD),
    ("MCP status", Post("/mcp", MCP_STATUS), LAST_WORD),
    ("console timeline", Get("/console/thread?id=THREAD"), "The state now"),
    ("console checkpoints", Get("/console/thread?id=THREAD&tab=checkpoints"), "After step 1"),
    ("heddle follow", Command("follow THREAD"), "completed"),
];
/// On a thread of one run, these would only repeat the others.
pub const READS_OF_MANY_RUNS: &[Read] = &[
    ("runs, first page", Get("/v1/threads/THREAD/runs"), "completed"),
    ("checkpoints, last run", Get("/v1/threads/THREAD/checkpoints?run_id=RUN"), LAST_WORD),
    ("SSE replay, last run", Get("/v1/threads/THREAD/events?run_id=RUN"), LAST_WORD),
    ("LangGraph runs", Get("/langgraph/threads/THREAD/runs"), "RUN"),
    ("heddle threads", Command("threads"), "THREAD"),
];
/// Few, as a page of large checkpoints ends early.
const RECENT_EVENTS: u64 = 4;

/// Each on a new process, so that its peak is its own, and with the thread loaded, so that its time is.
pub async fn read(trial: &mut Trial<'_>, thread: Uuid, reads: &[Read]) -> Result<()> {
    for (part, way, sign) in reads {
        trial.server.restart().await?;
        let (server, cookie) = (&trial.server, trial.server.console_cookie().await?);
        let status: Value =
            server.get(&format!("/v1/threads/{thread}/status?fields=counter")).send().await?.json().await?;
        let recent = status["seq"].as_u64().context("no such thread")?.saturating_sub(RECENT_EVENTS);
        let fill = |pattern: &str| {
            pattern
                .replace("THREAD", &thread.to_string())
                .replace("RUN", status["run_id"].as_str().unwrap_or_default())
                .replace("WORKFLOW", status["workflow"].as_str().unwrap_or_default())
                .replace("RECENT", &recent.to_string())
        };
        let ask = async || match way {
            Get(path) => text(server.get(&fill(path)).header("cookie", &cookie)).await,
            Post(path, body) => {
                let request = server.client.post(format!("{}{}", server.url, fill(path))).body(fill(body));
                let request = request.header("content-type", "application/json");
                text(request.header("accept", "application/json, text/event-stream")).await
            }
            Command(line) => trial.command(&Vec::from_iter(fill(line).split(' '))).await,
        };
        trial.sample(part, ask, |answer| ensure_holds(&answer, &fill(sign))).await;
    }
    Ok(())
}

/// `heddle test`, on a project with one workflow and this test of it.
pub async fn test(trial: &Trial<'_>, workflow: &str, test: Value) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for name in ["workflows", "tests"] {
        std::fs::create_dir(folder.path().join(name))?;
    }
    for file in ["heddle.yaml", &format!("workflows/{workflow}.yaml")] {
        std::fs::copy(project_folder("project").join(file), folder.path().join(file))?;
    }
    let file = json!({ "format": 1, "workflow": workflow, "tests": { "large": test } });
    std::fs::write(folder.path().join("tests/large.yaml"), file.to_string())?;
    trial.sample_offline("heddle test", &["test"], folder.path(), "1 passed").await;
    Ok(())
}
