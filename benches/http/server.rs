//! The server under test, and what it uses. CPU and memory are read from `/proc`, so only on Linux.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;
use sqlx::{Connection, PgConnection};

pub const KEY: &str = "bench-key";

pub fn binary() -> OsString {
    std::env::var_os("HEDDLE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_heddle").into())
}

pub fn project_folder(project: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "benches", project].iter().collect()
}

pub fn postgres_url() -> Option<String> {
    std::env::var("BENCH_DATABASE_URL").ok()
}

pub fn peak_mib(process: u32) -> anyhow::Result<f64> {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: u32, key: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB"));
    Ok(size.with_context(|| format!("no {key}"))?.parse::<f64>()? / 1024.0)
}

fn cpu_ms(process: u32) -> anyhow::Result<f64> {
    const MS_PER_TICK: f64 = 10.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? * MS_PER_TICK)
}

#[derive(Default)]
pub struct DatabaseUse {
    pub cpu_ms: f64,
    /// Of all tables and indexes.
    pub bytes: f64,
}

fn client() -> anyhow::Result<reqwest::Client> {
    let key = [(reqwest::header::AUTHORIZATION, format!("Bearer {KEY}").parse()?)].into_iter().collect();
    Ok(reqwest::Client::builder()
        .no_proxy()
        .default_headers(key)
        .redirect(reqwest::redirect::Policy::none())
        .build()?)
}

pub struct Server {
    command: Command,
    child: Child,
    pub client: reqwest::Client,
    pub url: String,
    pub database_url: String,
    /// From spawning it to its first 200 on `/readyz`.
    pub ready_after: Duration,
    folder: tempfile::TempDir,
}

impl Server {
    /// Serves a folder of `benches/`, on `BENCH_DATABASE_URL`, or else on a new SQLite file.
    pub async fn start(project: &str, mock_url: &str) -> anyhow::Result<Self> {
        Self::start_on(postgres_url(), project, mock_url).await
    }

    pub async fn start_on(postgres_url: Option<String>, project: &str, mock_url: &str) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let database_url = postgres_url.unwrap_or(format!("sqlite://{}", folder.path().join("bench.db").display()));
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut command = Command::new(binary());
        command
            .args(["serve", "--listen", &address, "--config"])
            .arg(project_folder(project))
            .env_clear()
            .envs([("MOCK_URL", mock_url), ("DATABASE_URL", &database_url)])
            .stderr(File::create(folder.path().join("log"))?);
        let (client, url, began) = (client()?, format!("http://{address}"), Instant::now());
        let child = command.spawn()?;
        let mut server = Self { command, child, client, url, database_url, ready_after: Duration::ZERO, folder };
        server.await_readiness(began).await?;
        Ok(server)
    }

    /// A new process on the same database, and a client that holds no connection to the old one.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.stop();
        self.client = client()?;
        let began = Instant::now();
        self.child = self.command.spawn()?;
        self.await_readiness(began).await
    }

    async fn await_readiness(&mut self, began: Instant) -> anyhow::Result<()> {
        while !self.get("/readyz").send().await.is_ok_and(|answer| answer.status() == 200) {
            ensure!(
                self.child.try_wait()?.is_none(),
                "the server did not start:\n{}",
                std::fs::read_to_string(self.folder.path().join("log"))?
            );
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.ready_after = began.elapsed();
        Ok(())
    }

    fn stop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub async fn console_cookie(&self) -> anyhow::Result<String> {
        let answer =
            self.client.post(format!("{}/console/sign-in", self.url)).body(format!("key={KEY}")).send().await?;
        let cookie = answer.headers().get("set-cookie").context("no session")?.to_str()?;
        Ok(cookie.split(';').next().unwrap_or_default().into())
    }

    pub fn get(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    pub fn request(&self, thread: impl std::fmt::Display, route: &str, body: &Value) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/v1/threads/{thread}/{route}", self.url)).json(body)
    }

    pub async fn post(&self, thread: impl std::fmt::Display, route: &str, body: &Value) -> anyhow::Result<Value> {
        Ok(self.request(thread, route, body).send().await?.json().await?)
    }

    pub fn memory_mib(&self) -> anyhow::Result<f64> {
        status_mib(self.child.id(), "VmRSS:")
    }

    pub fn peak_mib(&self) -> anyhow::Result<f64> {
        peak_mib(self.child.id())
    }

    pub fn cpu_ms(&self) -> anyhow::Result<f64> {
        cpu_ms(self.child.id())
    }

    /// What Postgres has used so far. Nothing for SQLite, whose CPU is the server's.
    pub async fn database_use(&self) -> anyhow::Result<DatabaseUse> {
        const QUERY: &str = "select array(select pid from pg_stat_activity where pid <> pg_backend_pid()),
            (select sum(pg_total_relation_size(relid))::float8 from pg_stat_user_tables)";
        if !self.database_url.starts_with("postgres") {
            return Ok(DatabaseUse::default());
        }
        let mut connection = PgConnection::connect(&self.database_url).await?;
        let (processes, bytes): (Vec<i32>, f64) = sqlx::query_as(QUERY).fetch_one(&mut connection).await?;
        // A vacuum's process may have ended meanwhile.
        Ok(DatabaseUse { cpu_ms: processes.into_iter().filter_map(|id| cpu_ms(id as u32).ok()).sum(), bytes })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
