//! The `heddle` command.

mod config;
mod data;
mod demo;
mod init;
mod key;
mod logging;
mod openapi;
mod output;
mod progress;
mod prompt;
mod remote;
mod run;
mod schema;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::project::{Files, find_plan};
use crate::retrieval;
use crate::server::Server;
use crate::settings::Key;
use crate::testing::Suite;
use crate::value::counted;
use crate::yaml::{Environment, Faults};
use config::{Config, Secrets};
use output::{note, plain, print, say};

/// Durable multi-agent LLM workflows over HTTP.
#[derive(Parser)]
#[command(name = "heddle", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the bundled ticket assistant, and walk one ticket through it
    Demo {
        #[command(flatten)]
        listen: Listen,
    },
    /// Write a small working project, with tests, to start from
    Init {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Serve a project's workflows
    Serve {
        #[command(flatten)]
        config: Config,
        #[command(flatten)]
        listen: Listen,
        #[command(flatten)]
        database: Database,
    },
    /// Report every fault of a project, offline and without its secrets
    Check {
        #[command(flatten)]
        config: Config,
    },
    /// Run the project's tests, offline and without its secrets
    Test(test::Options),
    /// Run one workflow in the terminal, and ask there for its approvals
    Run {
        workflow: String,
        /// The input fields, or @FILE for a file that holds them
        #[arg(long, value_name = "JSON", default_value = "{}")]
        input: String,
        /// The user on whose behalf it runs
        #[arg(long, value_name = "ID")]
        user_id: Option<String>,
        #[command(flatten)]
        config: Config,
    },
    /// Print a workflow as a Mermaid flowchart
    Graph {
        workflow: String,
        #[command(flatten)]
        config: Config,
    },
    #[command(flatten)]
    Remote(Box<remote::Command>),
    /// Copy a SQLite database to a new file, also while a server is using it
    Backup {
        file: PathBuf,
        #[command(flatten)]
        database: Database,
    },
    /// Say that the database has been restored from a backup, so that no run repeats what it did after that
    MarkRestored {
        #[command(flatten)]
        database: Database,
    },
    /// Copy everything from a SQLite database into an empty Postgres one. Stop the server first
    MoveData {
        /// sqlite://PATH
        #[arg(long, value_name = "URL", default_value = DEFAULT_DATABASE)]
        from: String,
        /// postgres://…
        #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
        to: String,
    },
    /// Make an API key, and print the entry for heddle.yaml that holds only its digest
    Key {
        /// Make a webhook's secret instead
        #[arg(long)]
        webhook: bool,
    },
    /// Print the JSON Schema of a workflow file, a test file or heddle.yaml, for an editor
    Schema { file: schema::File },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the operations of an OpenAPI 3 document as tools for heddle.yaml
    ImportOpenapi {
        file: PathBuf,
        /// In place of the document's first server. May be a variable, such as '${SHOP_URL}'
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
        /// Only these operations, by operationId
        #[arg(long, value_name = "IDS", value_delimiter = ',')]
        only: Vec<String>,
    },
    /// Print the text of the document on standard input. The server runs this, so that no file can bring it down
    #[command(hide = true)]
    ReadDocument { format: String },
    /// Serve only the pretend service desk that the ticket assistant calls
    Desk {
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
        listen: String,
    },
}

#[derive(Args)]
struct Listen {
    /// The address to serve on
    #[arg(long = "listen", env = "HEDDLE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7420")]
    address: String,
}

const DEFAULT_DATABASE: &str = "sqlite://.heddle/heddle.db";

#[derive(Args)]
struct Database {
    /// postgres://… or sqlite://PATH
    #[arg(long = "database-url", env = "DATABASE_URL", hide_env_values = true, value_name = "URL", default_value = DEFAULT_DATABASE)]
    url: String,
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // The library would let CLICOLOR_FORCE overrule it.
    if Environment::of_process().get("NO_COLOR").is_some() {
        console::set_colors_enabled(false);
    }
    let log = logging::start(if matches!(command, Command::Serve { .. }) { "info" } else { "warn" });
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|tokio| {
        let result = tokio.block_on(run(command));
        // A prompt that still waits for a key must not hold up the exit.
        tokio.shutdown_background();
        result
    });
    drop(log);
    match result {
        Ok(code) => return code,
        Err(error) if error.is::<Faults>() => note!("{}", plain(&error.to_string())),
        Err(error) => note!("error: {}", plain(&format!("{error:#}"))),
    }
    ExitCode::FAILURE
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo { listen } => demo::run(&listen.address).await?,
        Command::Init { folder } => init::run(&folder)?,
        Command::Test(options) => return test::run(options),
        Command::Remote(command) => return remote::run(*command).await,
        Command::Completions { shell } => print(&completions(shell))?,
        Command::Serve { config, listen, database } => serve(config, &listen.address, &database.url).await?,
        Command::Backup { file, database } => data::back_up(&database.url, &file).await?,
        Command::MarkRestored { database } => data::mark_restored(&database.url).await?,
        Command::MoveData { from, to } => data::transfer(&from, &to).await?,
        Command::Check { config } => check(&config).await?,
        Command::ReadDocument { format } => print(&retrieval::read_here(&format)?)?,
        Command::Run { workflow, input, user_id, config } => {
            return run::run(config.load(Secrets::NeededForRuns)?, workflow, &input, user_id).await;
        }
        Command::Graph { workflow, config } => {
            print(
                &find_plan(&config.load(Secrets::NotNeeded)?.plans, &workflow)
                    .map_err(anyhow::Error::msg)?
                    .root()
                    .mermaid(),
            )?;
        }
        Command::ImportOpenapi { file, base_url, only } => print(&openapi::import(&file, base_url.as_deref(), &only)?)?,
        Command::Key { webhook } => print(&if webhook { key::for_webhook() } else { key::for_caller() })?,
        Command::Schema { file } => print(&schema::of(file))?,
        Command::Desk { listen } => demo::desk::serve_alone(&listen).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve(config: Config, listen: &str, database_url: &str) -> anyhow::Result<()> {
    let (environment, fingerprint) = (Environment::of_process(), Files::fingerprint(config.folder()));
    let mut project = config.load(Secrets::Needed)?;
    if let Some(key) = environment.get("HEDDLE_API_KEY") {
        let admin = Key::admin(key.trim());
        anyhow::ensure!(
            admin.digest().is_some(),
            "HEDDLE_API_KEY must be ASCII with no spaces, such as `heddle key` gives"
        );
        project.settings.auth.get_or_insert_default().keys.push(admin);
    }
    raise_file_limit();
    let workflows = project.plans.len();
    let stop = stop_signal()?;
    let server = Server::start(project, listen, database_url).await?;
    server.reload_from(config.folder().into(), fingerprint);
    tracing::info!(workflows, "listening on http://{}", server.address);
    Ok(server.run(stop).await?)
}

async fn check(config: &Config) -> anyhow::Result<()> {
    let (project, suites) = config.load_with_tests(None)?;
    let refused = retrieval::check_folder(&project).await;
    anyhow::ensure!(!refused.has_errors(), refused);
    let counts = [
        (project.plans.len(), "workflow"),
        (project.settings.models.len(), "model"),
        (project.tools.len(), "tool"),
        (project.files.articles().count(), "knowledge file"),
        (suites.iter().flat_map(Suite::names).count(), "test"),
    ];
    say!("ok: {}", counts.map(|(count, what)| counted(count, what)).join(", "));
    Ok(())
}

fn completions(shell: clap_complete::Shell) -> String {
    // Into memory first, as the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "heddle", &mut script);
    String::from_utf8_lossy_owned(script)
}

/// Each stream and each call is an open file, and the usual soft limit is 1,024.
fn raise_file_limit() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}

/// Listens from the moment it is called, not from the first poll.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
