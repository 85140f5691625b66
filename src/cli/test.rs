//! `heddle test`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use console::style;

use super::config::Config;
use super::output::{one_line, plain, say};
use crate::project::Project;
use crate::testing::{Coverage, Verdict, junit};
use crate::value::{counted, decode};
use crate::yaml::Source;

#[derive(Args)]
pub struct Options {
    /// Only the tests in this file, or those whose name or whose file's path below tests/ holds this text
    #[arg(value_name = "FILE|TEXT")]
    filter: Option<String>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    config: Config,
}

pub fn run(Options { filter, junit: report, config }: Options) -> anyhow::Result<ExitCode> {
    let is_partial = filter.is_some();
    let (file, filter) = match filter {
        Some(path) if Path::new(&path).is_file() => (Some(source(path)?), None),
        filter => (None, filter),
    };
    let ((project, suites), folder) = (config.load_with_tests(file)?, config.folder().join("tests"));
    let (mut coverage, mut verdicts) = (Coverage::default(), Vec::new());
    for suite in &suites {
        let file = Path::new(&suite.path).strip_prefix(&folder).map_or_default(Path::to_string_lossy);
        let is_wanted = |name: &&str| filter.as_ref().is_none_or(|text| name.contains(text) || file.contains(text));
        for (index, name) in suite.names().filter(is_wanted).enumerate() {
            if index == 0 {
                say!("{}", style(one_line(&suite.path)).bold());
            }
            let verdict = suite.run(name, &project, &mut coverage);
            show(&verdict);
            verdicts.push(verdict);
        }
    }
    match &filter {
        _ if suites.is_empty() => {
            anyhow::bail!("there are no tests; put them in {}", folder.join("NAME.yaml").display())
        }
        Some(text) if verdicts.is_empty() => {
            anyhow::bail!(
                "no test has `{text}` in its name or its file's, and it is not a file. Leave it out to run all tests"
            )
        }
        // Of some tests only, the gaps would mislead.
        _ if is_partial => {}
        _ => show_routes(&coverage, &project),
    }
    let failed = verdicts.iter().filter(|verdict| !verdict.problems.is_empty()).count();
    say!("\n{} passed, {failed} failed", verdicts.len() - failed);
    if let Some(path) = report {
        let is_other = std::fs::read(&path).is_ok_and(|old| !old.is_empty() && !old.starts_with(b"<"));
        anyhow::ensure!(!is_other, "{} is not a report, so --junit does not replace it", path.display());
        let write = || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::write(&path, junit(&verdicts)?)
        };
        write().with_context(|| format!("{} cannot be written", path.display()))?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn source(path: String) -> anyhow::Result<Source> {
    let bytes = std::fs::read(&path).with_context(|| format!("{path} cannot be read"))?;
    let text = decode(&bytes).map_err(|cause| anyhow::anyhow!("{path} {cause}"))?;
    Ok(Source { path, text })
}

fn show(verdict: &Verdict) {
    let mark = if verdict.problems.is_empty() { style("ok  ").green() } else { style("FAIL").red() };
    say!("  {mark}  {}", one_line(&verdict.name));
    for line in plain(&verdict.problems.join("\n")).lines() {
        let line = match line.chars().next() {
            Some('-') => style(line).red(),
            Some('+') => style(line).green(),
            _ => style(line),
        };
        say!("        {line}");
    }
}

fn show_routes(coverage: &Coverage, project: &Project) {
    let tally = coverage.tally(&project.plans);
    let rest = if tally.gaps.is_empty() { "" } else { " No test took:" };
    say!("\nThe tests took {} of {}.{rest}", tally.taken, counted(tally.routes, "route"));
    tally.gaps.iter().for_each(|gap| say!("  {}", one_line(gap)));
}
