//! Reading `workflows/`, which happens again whenever its files change.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Files;
use crate::value::{Name, excerpt, suggest};
use crate::workflow::{self, Graph, Plan, Surroundings, Workflow};
use crate::yaml::{Document, Faults};

/// By workflow name.
pub type Plans = IndexMap<Name, Arc<Plan>>;

pub fn find_plan<'a>(plans: &'a Plans, workflow: &str) -> Result<&'a Arc<Plan>, String> {
    plans.get(workflow).ok_or_else(|| {
        format!("there is no workflow `{}`; {}", excerpt(workflow, 100), suggest(workflow, plans.keys()))
    })
}

/// Gives no plans if there are faults, here or found before.
pub fn read(files: &Files, surroundings: Surroundings, faults: &mut Faults) -> Option<Plans> {
    let sources = files.within("workflows", &["yaml", "yml"]).filter_map(|path| files.source(path, faults));
    let mut documents: Vec<_> = sources.map(Document::parse).collect();
    if documents.is_empty() && !faults.has_errors() {
        faults.add_file(
            &files.shown("workflows"),
            "the project has no workflows",
            "put each in a file workflows/NAME.yaml",
        );
    }
    let workflows: Vec<Option<Workflow>> = documents.iter_mut().map(Document::read).collect();
    let by_name = workflows.iter().flatten().map(|workflow| (workflow.name.clone(), workflow));
    let surroundings = Surroundings { workflows: by_name.collect(), ..surroundings };
    let mut graphs = IndexMap::new();
    for (document, workflow) in documents.into_iter().zip(&workflows) {
        if let Some(workflow) = workflow {
            workflow::check(workflow, document.root(), &surroundings);
            if graphs.insert(workflow.name.clone(), Graph::from(workflow.clone())).is_some() {
                document
                    .root()
                    .at("name")
                    .fault(format!("another file also defines `{}`", workflow.name), "rename one of them");
            }
        }
        document.finish(faults);
    }
    let tools = surroundings.tools.filter(|_| !faults.has_errors())?;
    graphs.sort_keys();
    Some(graphs.keys().map(|name| (name.clone(), Arc::new(Plan::gather(name, &graphs, tools)))).collect())
}
