//! Every feature at its usual size and at ten times that, to show what grows faster than its job.

mod cases;
pub mod inputs;
mod interfaces;
mod trial;

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use sqlx::{Connection, PgConnection};

use crate::mock::Mock;
use crate::server::{Server, postgres_url};
use trial::{Figure, Part, Trial};

pub struct Case {
    name: &'static str,
    usual_size: usize,
    project: &'static str,
    run: Run,
}

type Run = for<'a> fn(&'a mut Trial<'_>) -> LocalBoxFuture<'a, Result<()>>;

const fn case(name: &'static str, usual_size: usize, run: Run) -> Case {
    Case { name, usual_size, project: "project", run }
}

static CASES: [Case; 13] = [
    case("state-text", 1_000_000, |trial| Box::pin(cases::state_of_text(trial))),
    case("state-records", 10_000, |trial| Box::pin(cases::state_of_records(trial))),
    case("fan-out", 1_000, |trial| Box::pin(cases::fan_out(trial, "fan-out"))),
    case("fan-out-calls", 1_000, |trial| Box::pin(cases::fan_out(trial, "fan-out-calls"))),
    case("children", 1, |trial| Box::pin(cases::children(trial))),
    case("thread", 1_000, |trial| Box::pin(cases::thread(trial))),
    case("thread-of-documents", 40, |trial| Box::pin(cases::thread_of_documents(trial))),
    case("subscribers", 100, |trial| Box::pin(cases::subscribers(trial))),
    case("backlog", 10_000, |trial| Box::pin(cases::backlog(trial))),
    case("script-runs", 200, |trial| Box::pin(cases::script_runs(trial))),
    case("script-state", 10_000, |trial| Box::pin(cases::script_state(trial))),
    case("agent", 10, |trial| Box::pin(cases::agent(trial))),
    Case { project: "retrieval", ..case("indexing", 1_000, |trial| Box::pin(cases::indexing(trial))) },
];

pub fn names() -> Vec<String> {
    ["wide".into()].into_iter().chain(CASES.iter().map(|case| format!("wide/{}", case.name))).collect()
}

/// None, if the workload is not one of `names`.
pub fn cases(workload: &str) -> Vec<&'static Case> {
    CASES.iter().filter(|case| workload == "wide" || workload.strip_prefix("wide/") == Some(case.name)).collect()
}

/// Goes on past a failure, as the other rows are still of use, and fails at the end.
pub async fn run(cases: &[&Case], mock: &Mock) -> Result<()> {
    println!("| Case | N | Store | At N, ms | At 10 N, ms | Ratio | Server CPU, ms | Peak, MiB |");
    println!("{}|", "| --- ".repeat(8));
    let (postgres, mut failures) = (postgres_url(), 0);
    let stores = postgres.as_deref().map(|url| ("Postgres", Some(url))).into_iter().chain([("SQLite", None)]);
    for case in cases {
        for (store, postgres) in stores.clone() {
            let (usual, usual_end) = attempt(case, case.usual_size, postgres, mock).await?;
            let (tenfold, tenfold_end) = attempt(case, case.usual_size * 10, postgres, mock).await?;
            for ((part, usual), (_, tenfold)) in usual.iter().zip(&tenfold) {
                failures += usize::from(usual.is_err() || tenfold.is_err());
                println!("| {}: {part} | {} | {store} | {} |", case.name, case.usual_size, cells(usual, tenfold));
            }
            for failure in [usual_end, tenfold_end].into_iter().filter_map(Result::err) {
                failures += 1;
                eprintln!("On {store}, {failure:#}");
            }
        }
    }
    ensure!(failures == 0, "{failures} parts failed or were cut off");
    Ok(())
}

/// The parts that were timed, and whether the case came to its end.
async fn attempt(case: &Case, size: usize, postgres: Option<&str>, mock: &Mock) -> Result<(Vec<Part>, Result<()>)> {
    let database = match postgres {
        Some(url) => Some(empty_database(url).await?),
        None => None,
    };
    let mut trial = Trial::new(Server::start_on(database, case.project, &mock.url).await?, mock, size);
    let outcome = (case.run)(&mut trial).await;
    Ok((trial.parts.take(), outcome.with_context(|| format!("{} at {size}", case.name))))
}

async fn empty_database(postgres: &str) -> Result<String> {
    let mut connection = PgConnection::connect(postgres).await?;
    for statement in ["drop database if exists heddle_wide with (force)", "create database heddle_wide"] {
        sqlx::raw_sql(statement).execute(&mut connection).await?;
    }
    let mut url = url::Url::parse(postgres)?;
    url.set_path("heddle_wide");
    Ok(url.into())
}

fn cells(usual: &Result<Figure>, tenfold: &Result<Figure>) -> String {
    let time = |figure: &Result<Figure>| match figure {
        Ok(figure) => format!("{:.1}", figure.ms),
        Err(failure) => format!("{failure:#}").replace(['\n', '|'], " "),
    };
    let comparison = match (usual, tenfold) {
        (Ok(usual), Ok(tenfold)) => format!(
            "{:.1} | {:.1}, {:.1} | {:.0}, {:.0}",
            tenfold.ms / usual.ms,
            usual.cpu_ms,
            tenfold.cpu_ms,
            usual.peak_mib,
            tenfold.peak_mib
        ),
        _ => "| |".into(),
    };
    format!("{} | {} | {comparison}", time(usual), time(tenfold))
}
