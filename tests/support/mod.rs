//! A project, a database, a mock for its models and tools, and the real server on top.

mod browser;
mod client;
mod cluster;
pub mod embeddings;
pub mod hosted;
mod issuer;
mod mock;
mod process;
mod proxy;
mod tls;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use client::{Answer, Client, Events, Frame};
pub use cluster::{Bouncer, Cluster};
pub use issuer::Issuer;
pub use mock::{Gate, MODEL, Mock, Reply};
pub use process::{Driver, Ended, Process, check_project, heddle};
pub use proxy::Proxy;
pub use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
pub use tls::create_tls_acceptor;

/// How long any condition may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
    Pgvector,
}

/// What most stories need: the model `m`, and a tool of each kind of risk.
pub const SETTINGS: &str = r#"
format: 1
models:
  m:
    provider: openai
    model: mock-1
    base_url: ${MOCK}/v1
    api_key: sk-test-secret
    price: { input: 0.40, cached_input: 0.10, output: 1.60 }
    retry: { attempts: 3, backoff: 10ms }
tools:
  look: { risk: low, http: { url: "${MOCK}/look" } }
  again: { risk: low, idempotent: true, http: { url: "${MOCK}/again" } }
  mail: { risk: medium, http: { url: "${MOCK}/mail" } }
  pay:
    description: Pays an amount.
    risk: high
    parameters: { type: object, properties: { amount: { type: integer } }, required: [amount] }
    http: { url: "${MOCK}/pay" }
"#;

/// Goes after `SETTINGS`. Each key is its name and `-key`.
pub const KEYS: &str = r#"
auth:
  keys:
    - { name: desk, key: desk-key, tenant: acme, roles: [client] }
    - { name: dana, key: dana-key, tenant: acme, roles: [operator] }
    - { name: omar, key: omar-key, tenant: acme, roles: [operator, finance] }
    - { name: root, key: root-key, tenant: acme, roles: [admin] }
    - { name: rival, key: rival-key, tenant: other, roles: [admin] }
"#;

pub struct Project(tempfile::TempDir);

impl Project {
    /// Each workflow is given without its `format`.
    pub fn new(settings: &str, workflows: &[&str]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("heddle.yaml", settings);
        for (index, workflow) in workflows.iter().enumerate() {
            project.write(&format!("workflows/{index}.yaml"), format!("format: 1\n{workflow}"));
        }
        project
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Everything but the server, so that servers can come and go.
pub struct Setup {
    pub project: Project,
    pub config: PathBuf,
    pub database_url: String,
    pub mock: Mock,
    pub variables: Vec<(&'static str, String)>,
}

impl Setup {
    pub async fn new(store: Store, project: Project) -> Self {
        let database_url = match store {
            Store::Sqlite => format!("sqlite://{}", project.path().join("data/test.db").display()),
            Store::Postgres => new_postgres_database("HEDDLE_TEST_POSTGRES").await,
            Store::Pgvector => new_postgres_database("HEDDLE_TEST_PGVECTOR").await,
        };
        let mock = Mock::start().await;
        Self { config: project.path().into(), project, database_url, variables: vec![("MOCK", mock.url.clone())], mock }
    }

    /// Serves a project of the repository in place of the test's own.
    pub async fn of_folder(store: Store, folder: &str) -> Self {
        Self { config: in_repository(folder), ..Self::new(store, Project::new("", &[])).await }
    }

    pub fn command(&self) -> std::process::Command {
        self.command_on(&self.database_url)
    }

    pub fn command_on(&self, database_url: &str) -> std::process::Command {
        self.command_at("127.0.0.1:0", database_url)
    }

    fn command_at(&self, address: &str, database_url: &str) -> std::process::Command {
        let mut command = heddle(&["serve", "--listen", address, "--database-url", database_url]);
        command.env("HEDDLE_CONFIG", &self.config).envs(self.variables.clone());
        command
    }

    pub async fn serve(&self) -> Server {
        Server::of(Process::spawn(self.command())).await
    }

    /// Another server, whose link to Postgres can be cut.
    pub async fn serve_through_proxy(&self) -> (Server, Proxy) {
        let mut url = self.database_url.clone();
        let proxy = Proxy::before(&mut url).await;
        (Server::of(Process::spawn(self.command_on(&url))).await, proxy)
    }

    /// The first column of each row, as text.
    pub async fn sql(&self, query: &str) -> Vec<String> {
        let query = AssertSqlSafe(query.to_owned());
        if self.database_url.starts_with("sqlite") {
            sqlx::query_scalar(query)
                .fetch_all(&mut SqliteConnection::connect(&self.database_url).await.unwrap())
                .await
                .unwrap()
        } else {
            sqlx::query_scalar(query)
                .fetch_all(&mut PgConnection::connect(&self.database_url).await.unwrap())
                .await
                .unwrap()
        }
    }

    pub async fn until_sql(&self, query: &str, expected: &[&str]) {
        wait_until(&format!("{query} to give {expected:?}"), async || self.sql(query).await == expected).await;
    }

    pub async fn start(self) -> App {
        App { server: self.serve().await, setup: self }
    }
}

pub async fn new_postgres_database(variable: &str) -> String {
    let admin =
        std::env::var(variable).unwrap_or_else(|_| panic!("{variable} names a Postgres; scripts/test starts one"));
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let mut connection = PgConnection::connect(&admin).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("create database {name}"))).execute(&mut connection).await.unwrap();
    let mut url = url::Url::parse(&admin).unwrap();
    url.set_path(&name);
    url.into()
}

pub struct Server {
    pub process: Process,
    client: Client,
}

impl Server {
    pub async fn of(process: Process) -> Self {
        let line = process.line_with("listening on ").await;
        let port = line.split("listening on ").nth(1).unwrap().split('"').next().unwrap().rsplit(':').next().unwrap();
        Self { client: Client::new(format!("http://127.0.0.1:{port}")), process }
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub struct App {
    pub server: Server,
    pub setup: Setup,
}

impl App {
    pub async fn start(store: Store, workflows: &[&str]) -> Self {
        Self::with_settings(store, SETTINGS, workflows).await
    }

    pub async fn with_keys(store: Store, workflows: &[&str]) -> Self {
        Self::with_settings(store, &format!("{SETTINGS}{KEYS}"), workflows).await
    }

    pub async fn with_settings(store: Store, settings: &str, workflows: &[&str]) -> Self {
        Setup::new(store, Project::new(settings, workflows)).await.start().await
    }

    pub fn mock(&self) -> &Mock {
        &self.setup.mock
    }

    /// `kill -9`, and a new server on the same database.
    pub async fn crash_and_restart(&mut self) {
        self.server.process.kill();
        self.server = self.setup.serve().await;
    }

    /// The same at the same address, for a client that knows no other.
    pub async fn crash_and_restart_in_place(&mut self) {
        let command = self.setup.command_at(&self.url.replace("http://", ""), &self.setup.database_url);
        self.server.process.kill();
        self.server = Server::of(Process::spawn(command)).await;
    }
}

impl Deref for App {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.server
    }
}

/// Waits until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await
}

/// One key of each item in a list.
pub fn pluck<'a>(items: impl IntoIterator<Item = &'a Value>, key: &str) -> Value {
    items.into_iter().map(|item| item[key].clone()).collect()
}

/// One map with the keys of another, which win.
pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// A thread's id as a part of a path.
pub fn encoded(thread: &str) -> String {
    percent_encoding::utf8_percent_encode(thread, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

#[track_caller]
pub fn assert_mentions(text: &Value, expected: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(expected)), "{text} does not mention {expected:?}");
}

/// A port that refuses connections for as long as the socket is held.
pub fn unused_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
