//! A project folder, read and checked as a whole.

mod files;
mod schedules;
mod tenants;
mod workflows;

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use secrecy::SecretString;

pub use files::{Article, Files, Fingerprint};
pub use workflows::{Plans, find_plan};

use crate::journal::CallError;
use crate::settings::Settings;
use crate::value::{Json, Name};
use crate::workflow::{Surroundings, ToolSpec};
use crate::yaml::{Document, Environment, Faults};

/// Takes a call as one document: `args`, `idempotency_key`, `traceparent`, `tenant` and `run`.
pub type Function = Box<dyn Fn(Json) -> BoxFuture<'static, Result<Json, CallError>> + Send + Sync>;

pub struct Project {
    pub settings: Settings,
    /// The variables that the settings took from the environment.
    pub variables: Vec<(String, SecretString)>,
    pub tools: IndexMap<Name, ToolSpec>,
    pub plans: Plans,
    /// For the tools of the kind `rust`.
    pub functions: HashMap<Name, Function>,
    pub warnings: Faults,
    /// As they were listed at the start.
    pub files: Files,
}

impl Project {
    pub fn load(files: Files, environment: &Environment) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        let (settings, variables) = read_settings(&files, environment, &mut faults).unzip();
        let tools = settings
            .iter()
            .flat_map(|all| all.tools.iter().map(|(name, tool)| (name.clone(), tool.spec(all))))
            .collect();
        let plans = read_plans(&files, settings.as_ref(), &tools, &mut faults);
        match settings.zip(plans) {
            Some((settings, plans)) => Ok(Self {
                settings,
                variables: variables.unwrap_or_default(),
                tools,
                plans,
                files,
                functions: HashMap::new(),
                warnings: faults,
            }),
            None => Err(faults),
        }
    }

    /// Reads other workflows against this project's settings.
    pub fn read_workflows(&self, files: &Files) -> (Option<Plans>, Faults) {
        let mut faults = Faults::default();
        (read_plans(files, Some(&self.settings), &self.tools, &mut faults), faults)
    }
}

/// Gives no plans if there are faults, here or found before.
fn read_plans(
    files: &Files,
    settings: Option<&Settings>,
    tools: &IndexMap<Name, ToolSpec>,
    faults: &mut Faults,
) -> Option<Plans> {
    let surroundings = Surroundings {
        models: settings.map(|settings| settings.models.keys().cloned().collect()),
        tools: settings.map(|_| tools),
        collections: collections(files, settings),
        workflows: IndexMap::new(),
    };
    let plans = workflows::read(files, surroundings, faults)?;
    schedules::check(files, settings?, &plans, faults);
    (!faults.has_errors()).then_some(plans)
}

/// Those with a folder, and those that the settings declare.
fn collections(files: &Files, settings: Option<&Settings>) -> Vec<Name> {
    let declared = settings.into_iter().flat_map(|settings| settings.knowledge.collections.keys().cloned());
    files
        .articles()
        .map(|article| article.collection.into())
        .chain(declared)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn read_settings(
    files: &Files,
    environment: &Environment,
    faults: &mut Faults,
) -> Option<(Settings, Vec<(String, SecretString)>)> {
    let mut document = Document::parse(files.source("heddle.yaml", faults)?);
    let variables = document.substitute(environment).into_iter().map(|(name, value)| (name, value.into())).collect();
    let settings: Option<Settings> = document.read();
    if let Some(settings) = &settings {
        settings.check(document.root(), &collections(files, Some(settings)));
        tenants::check_tenants(settings, environment, document.root());
    }
    document.finish(faults);
    settings.zip(Some(variables))
}
