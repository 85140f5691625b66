//! `heddle init`, `heddle test`, and the commands for a running server.

mod recording;
mod remote;
mod starting;
mod testing;

use std::process::Command;

use crate::support::*;

fn within(project: &Project, args: &[&str]) -> Ended {
    Ended::of(heddle(args).current_dir(project.path()), "")
}

fn against(app: &App, args: &[&str]) -> Command {
    let mut command = heddle(args);
    command.current_dir(app.setup.project.path()).env("HEDDLE_URL", &app.url);
    command
}

/// Off the test's thread, which the mock needs for its answers.
async fn finish(mut command: Command, typed: &'static str) -> Ended {
    tokio::task::spawn_blocking(move || Ended::of(&mut command, typed)).await.unwrap()
}

async fn ask(app: &App, args: &[&str]) -> Ended {
    finish(against(app, args), "").await
}
