//! A project's own tests. They run on the real engine, with a script in place of the world outside,
//! and so need no store, clock or network.

mod answer;
mod check;
mod compare;
mod cues;
mod file;
mod junit;
mod masks;
mod observe;
mod record;
mod rehearsal;
mod routes;
mod world;

use std::path::Path;
use std::time::{Duration, Instant};

pub use file::TestFile;
pub use junit::junit;
pub use record::{Recording, Transcript, record};
pub use routes::Coverage;

use crate::project::{Files, Project};
use crate::yaml::{Document, Faults, Source};
use file::Test;
use rehearsal::Rehearsal;

/// A test file that has been checked against its project.
pub struct Suite {
    pub path: String,
    file: TestFile,
}

pub struct Verdict {
    pub path: String,
    pub name: String,
    /// Empty if the test has passed.
    pub problems: Vec<String>,
    pub took: Duration,
}

/// Reads a folder's tests, which must not be run if there are faults. Without a project, only their form is checked.
pub fn read(folder: &Path, project: Option<&Project>, faults: &mut Faults) -> Vec<Suite> {
    Files::tests_in(folder, faults).into_iter().filter_map(|source| Suite::read(source, project, faults)).collect()
}

impl Suite {
    pub fn read(source: Source, project: Option<&Project>, faults: &mut Faults) -> Option<Self> {
        let (path, mut document) = (source.path.clone(), Document::parse(source));
        let file: Option<TestFile> = document.read();
        file.iter().for_each(|file| check::check(file, document.root(), project));
        document.finish(faults);
        Some(Self { path, file: file? })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.file.tests.keys().map(String::as_str)
    }

    pub fn run(&self, name: &str, project: &Project, coverage: &mut Coverage) -> Verdict {
        let (began, test) = (Instant::now(), &self.file.tests[name]);
        let mut rehearsal = Rehearsal::new(project, &self.file.workflow, test);
        let mut problems = Vec::new();
        for (index, run) in test.runs().enumerate() {
            problems = judge(&mut rehearsal, run, coverage);
            if !problems.is_empty() {
                problems.splice(..0, (!test.then.is_empty()).then(|| format!("in run {} of the thread:", index + 1)));
                break;
            }
        }
        Verdict { path: self.path.clone(), name: name.into(), problems, took: began.elapsed() }
    }
}

fn judge(rehearsal: &mut Rehearsal, run: &Test, coverage: &mut Coverage) -> Vec<String> {
    match rehearsal.play(run) {
        Ok(played) => {
            coverage.note(&played.events);
            compare::differences(&run.expect, &played.observed).into_iter().chain(played.unused).collect()
        }
        Err(problem) => vec![problem],
    }
}
