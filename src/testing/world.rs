//! The project as the engine sees it in a test: with no shared budgets, and no waiting for a model.

use std::sync::Arc;

use super::file::Test;
use super::masks;
use crate::engine::{ModelSpec, World};
use crate::journal::Usage;
use crate::project::Project;
use crate::value::{Name, Usd};
use crate::workflow::{Plan, ToolSpec};

pub struct Offline<'a> {
    project: &'a Project,
    tenant: Name,
    pub plan: Arc<Plan>,
}

impl<'a> Offline<'a> {
    pub fn new(project: &'a Project, workflow: &str, test: &Test) -> Self {
        let plan = &project.plans[workflow];
        let mut tools = plan.tools.clone();
        for (name, tool) in &mut tools {
            masks::admit_in_arguments(tool);
            // A tool that is a workflow runs for real, unless the test answers for it.
            tool.workflow.take_if(|_| test.runs().any(|run| run.tools.contains_key(&**name)));
        }
        let graphs = plan.graphs.iter().map(|(name, graph)| (name.clone(), masks::admit_in_fields(graph, test)));
        let tenant = test.tenant.clone().unwrap_or_default();
        Self { project, tenant, plan: Arc::new(Plan::new(plan.version.clone(), graphs.collect(), tools)) }
    }

    pub fn cost(&self, alias: &str, usage: Usage) -> Option<Usd> {
        self.project.settings.models.get(alias)?.cost(usage)
    }
}

impl World for Offline<'_> {
    fn get_tenant(&self) -> Name {
        self.tenant.clone()
    }

    fn plan(&self, _: &str) -> Arc<Plan> {
        self.plan.clone()
    }

    fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.plan.tools.get(name)
    }

    fn model(&self, alias: &str) -> Option<ModelSpec> {
        self.project.settings.models.get(alias).map(Into::into)
    }

    fn most_cost(&self, alias: &str, usage: Usage) -> Option<Usd> {
        self.project.settings.models.get(alias)?.most_cost(usage)
    }

    fn has_budgets(&self, _: bool) -> bool {
        false
    }

    fn take_slot(&self, _: &str) -> bool {
        true
    }
}
