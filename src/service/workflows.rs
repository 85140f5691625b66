//! The workflows being served.

use std::sync::Arc;

use serde_json::json;

use super::view::Page;
use super::{Error, Service};
use crate::access::{Caller, Denied, Right};
use crate::project::find_plan;
use crate::value::{Json, Name};
use crate::workflow::{Field, Plan, ToolSpec, Workflow};

impl Service {
    /// By name.
    pub fn workflows(&self, caller: &Caller, after: &str, limit: usize) -> Page<Json> {
        let plans = self.runtime.catalog.current();
        let is_visible = |name: &str| caller.has(Right::Inspect) || caller.require_start(name, &plans).is_ok();
        let plans: Vec<_> = plans.iter().filter(|(name, _)| &***name > after && is_visible(name)).collect();
        let describe = |field: &Field| json!({ "type": field.r#type.or(field.reduced_type()), "input": field.input, "output": field.output, "description": field.description });
        Page::of(
            &plans,
            limit,
            |(name, _)| Name::clone(name),
            |(_, plan)| {
                let Workflow { name, description, public, internal, state, .. } = outline(plan, caller);
                let fields: Json = state.iter().map(|(name, field)| (&**name, describe(field))).collect();
                json!({ "name": name, "version": plan.version, "description": description, "public": public, "internal": internal, "state": fields })
            },
        )
    }

    /// The outline of each workflow that a model with the caller's credential may start, by name.
    pub fn outlines_for_model(&self, caller: &Caller) -> Vec<Workflow> {
        let plans = self.runtime.catalog.current();
        plans
            .iter()
            .filter(|(name, _)| caller.may_let_model_start(name, &plans))
            .map(|(_, plan)| outline(plan, caller))
            .collect()
    }

    pub fn outline_for_model(&self, caller: &Caller, name: &str) -> Result<Workflow, Error> {
        let outline = self.outline(caller, name)?;
        if !caller.may_let_model_start(name, &self.runtime.catalog.current()) {
            return Err(
                Denied::Forbidden("that workflow is run by another, and may stand behind its approval".into()).into()
            );
        }
        Ok(outline)
    }

    pub fn outline(&self, caller: &Caller, name: &str) -> Result<Workflow, Error> {
        let plans = self.runtime.catalog.current();
        caller.require_start(name, &plans)?;
        Ok(outline(find_plan(&plans, name).map_err(not_found)?, caller))
    }

    pub fn workflow(&self, caller: &Caller, name: &str) -> Result<Arc<Plan>, Error> {
        caller.require(Right::Inspect)?;
        find_plan(&self.runtime.catalog.current(), name).cloned().map_err(not_found)
    }

    /// As the settings describe it now.
    pub fn tool(&self, caller: &Caller, name: &str) -> Option<&ToolSpec> {
        self.runtime.project().tools.get(name).filter(|_| caller.has(Right::Inspect))
    }
}

/// A workflow without its nodes. An end user is told only of the fields that they can give or see, and not of
/// those fields' schemas.
fn outline(plan: &Plan, caller: &Caller) -> Workflow {
    let (graph, shows_all) = (plan.root(), caller.has(Right::Inspect));
    let shown = graph.state.iter().filter(|(_, field)| shows_all || field.output || field.input.is_some());
    let state = shown.map(|(name, field)| {
        (name.clone(), Field { schema: field.schema.clone().filter(|_| shows_all), ..field.clone() })
    });
    Workflow {
        format: graph.format,
        name: graph.name.clone(),
        description: graph.description.clone(),
        public: graph.public,
        internal: graph.internal,
        state: state.collect(),
        start: graph.start.clone(),
        limits: Default::default(),
        strict_resume: graph.strict_resume,
        nodes: Default::default(),
    }
}

fn not_found(message: String) -> Error {
    Error::unknown("workflow_not_found", message)
}
