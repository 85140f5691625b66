//! Finding and loading the project that a command is about.

use std::path::{Path, PathBuf};

use clap::Args;

use super::output::note;
use crate::project::{Files, Project};
use crate::testing::{self, Suite};
use crate::yaml::{Environment, Faults, Source};

#[derive(Args)]
pub struct Config {
    /// The project's folder [default: config, or the current folder if only that has a heddle.yaml]
    #[arg(long = "config", env = "HEDDLE_CONFIG", value_name = "DIR")]
    folder: Option<PathBuf>,
}

#[derive(PartialEq)]
pub enum Secrets {
    Needed,
    /// Only those of models and tools, as nobody calls in and nothing is sent out.
    NeededForRuns,
    NotNeeded,
}

impl Config {
    pub fn folder(&self) -> &Path {
        let is_project = |folder: &&Path| folder.join("heddle.yaml").exists();
        let usual = ["config", "."].map(Path::new);
        self.folder.as_deref().or_else(|| usual.into_iter().find(is_project)).unwrap_or(usual[0])
    }

    pub fn load(&self, secrets: Secrets) -> Result<Project, Faults> {
        let environment = Environment {
            allow_unset: secrets == Secrets::NotNeeded,
            unused_sections: if secrets == Secrets::NeededForRuns {
                &["auth", "cors_origins", "webhooks", "traces"]
            } else {
                &[]
            },
            ..Environment::of_process()
        };
        let project = Project::load(Files::in_folder(self.folder()), &environment)?;
        if !project.warnings.is_empty() {
            note!("{}", project.warnings);
        }
        Ok(project)
    }

    /// With the tests in one file, or else all of the project's. Their faults are listed along with its own.
    pub fn load_with_tests(&self, file: Option<Source>) -> Result<(Project, Vec<Suite>), Faults> {
        let (project, mut faults) = match self.load(Secrets::NotNeeded) {
            Ok(project) => (Some(project), Faults::default()),
            Err(faults) => (None, faults),
        };
        let suites = match file {
            Some(file) => Suite::read(file, project.as_ref(), &mut faults).into_iter().collect(),
            None => testing::read(self.folder(), project.as_ref(), &mut faults),
        };
        project.filter(|_| !faults.has_errors()).map(|project| (project, suites)).ok_or(faults)
    }
}
