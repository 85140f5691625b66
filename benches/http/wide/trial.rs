//! One case at one size, on a server and a database of its own, and how its parts are timed.

use std::cell::{Cell, RefCell};
use std::io::{Read, Seek};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::mock::Mock;
use crate::server::{KEY, Server, binary, peak_mib};
use crate::workloads::{ms, percentile};

/// So that a part which grows with the square of its size is cut off rather than waited for.
const LIMIT: Duration = Duration::from_secs(60);
/// A part is repeated so often, and for so long, at least. Thrice, so that the median is a warm one at both sizes.
const SAMPLING: (usize, Duration) = (3, Duration::from_millis(200));

pub struct Figure {
    pub ms: f64,
    /// The server's alone, which tells its share from that of the clients and the mock.
    pub cpu_ms: f64,
    /// The server's, or a command's if that is higher.
    pub peak_mib: f64,
}

pub type Part = (&'static str, Result<Figure>);

pub struct Trial<'a> {
    pub server: Server,
    pub mock: &'a Mock,
    pub size: usize,
    pub parts: RefCell<Vec<Part>>,
    command_peak_mib: Cell<f64>,
}

impl<'a> Trial<'a> {
    pub fn new(server: Server, mock: &'a Mock, size: usize) -> Self {
        Self { server, mock, size, parts: RefCell::default(), command_peak_mib: Cell::default() }
    }

    /// Notes the median time of `act`, or why there is none. `check` is not timed.
    pub async fn sample<T>(
        &self,
        part: &'static str,
        act: impl AsyncFnMut() -> Result<T>,
        check: impl Fn(T) -> Result<()>,
    ) {
        let figure = self.measure(SAMPLING, act, check).await;
        self.parts.borrow_mut().push((part, figure));
    }

    /// For what cannot be repeated, and what the later parts depend on.
    pub async fn once(&self, part: &'static str, act: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let figure = self.measure((1, Duration::ZERO), act, Ok).await.context(part)?;
        self.parts.borrow_mut().push((part, Ok(figure)));
        Ok(())
    }

    async fn measure<T>(
        &self,
        (least, sampling): (usize, Duration),
        mut act: impl AsyncFnMut() -> Result<T>,
        check: impl Fn(T) -> Result<()>,
    ) -> Result<Figure> {
        let (mut times, cpu, end) = (Vec::new(), self.server.cpu_ms()?, Instant::now() + sampling);
        self.command_peak_mib.set(0.0);
        while times.len() < least || Instant::now() < end {
            let began = Instant::now();
            let answer = within_limit(act()).await?;
            times.push(ms(began.elapsed()));
            check(answer)?;
        }
        Ok(Figure {
            cpu_ms: (self.server.cpu_ms()? - cpu) / times.len() as f64,
            ms: percentile(&mut times, 0.5),
            peak_mib: self.server.peak_mib()?.max(self.command_peak_mib.get()),
        })
    }

    /// Times runs on new threads, each of which must end with `expected` in its state. Gives the last one's thread.
    pub async fn sample_runs(&self, workflow: &str, input: Value, expected: Value) -> Uuid {
        let (body, thread) = (bytes::Bytes::from(order(workflow, input).to_string()), Cell::default());
        let run = async || {
            thread.set(Uuid::new_v4());
            let url = format!("{}/v1/threads/{}/run?wait=3600", self.server.url, thread.get());
            text(self.server.client.post(url).body(body.clone())).await
        };
        self.sample("a run", run, |status| ensure_state(&serde_json::from_str(&status)?, &expected)).await;
        thread.get()
    }

    /// Times a command that needs no server. The store is nothing to it, so it is left out beside Postgres.
    pub async fn sample_offline(&self, part: &'static str, arguments: &[&str], project: &Path, sign: &str) {
        if self.server.database_url.starts_with("sqlite") {
            let run = async || self.command(&[arguments, &["--config", &project.to_string_lossy()]].concat()).await;
            self.sample(part, run, |printed| ensure_holds(&printed, sign)).await;
        }
    }

    /// What a `heddle` command prints, if it succeeds.
    pub async fn command(&self, arguments: &[&str]) -> Result<String> {
        let mut output = tempfile::tempfile()?;
        let mut child = tokio::process::Command::new(binary())
            .args(arguments)
            .env_clear()
            .envs([("MOCK_URL", &*self.mock.url), ("HEDDLE_URL", &self.server.url), ("HEDDLE_API_KEY", KEY)])
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .kill_on_drop(true)
            .spawn()?;
        // A process that has ended no longer tells its peak.
        let exit = loop {
            let peak = child.id().and_then(|process| peak_mib(process).ok());
            self.command_peak_mib.update(|before| before.max(peak.unwrap_or(0.0)));
            if let Ok(exit) = tokio::time::timeout(Duration::from_millis(10), child.wait()).await {
                break exit?;
            }
        };
        let mut printed = String::new();
        output.rewind()?;
        output.read_to_string(&mut printed)?;
        ensure!(exit.success(), "{exit}: {printed:.300}");
        Ok(printed)
    }
}

pub async fn within_limit<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(LIMIT, work).await.with_context(|| format!("cut off after {LIMIT:?}"))?
}

pub fn order(workflow: &str, input: Value) -> Value {
    Value::from_iter([("workflow", json!(workflow)), ("input", input)])
}

pub async fn text(request: reqwest::RequestBuilder) -> Result<String> {
    let answer = request.send().await?;
    let (status, text) = (answer.status(), String::from_utf8(answer.bytes().await?.into())?);
    ensure!(status.is_success(), "{status}: {text:.300}");
    Ok(text)
}

pub fn ensure_state(status: &Value, expected: &Value) -> Result<()> {
    let fits = expected.as_object().into_iter().flatten().all(|(field, value)| status["state"][field] == *value);
    ensure!(status["status"] == "completed" && fits, "wrong answer: {} {}", status["status"], status["error"]);
    Ok(())
}

pub fn ensure_holds(answer: &str, sign: &str) -> Result<()> {
    // From the end, where the sign usually is.
    ensure!(answer.rfind(sign).is_some(), "no `{sign}` in {answer:.300}");
    Ok(())
}
