//! What a model was asked. Prompts are not journaled, as each repeats the history and storage would
//! grow with its square. The engine is pure, so it can be made to ask again.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::{ModelRequest, ModelSpec, Thread, Turn, Work, World};
use crate::journal::{Callee, Event, Fact, Usage};
use crate::value::{Name, Usd};
use crate::workflow::{Plan, Retry, ToolSpec};

/// `before` is the thread just ahead of `started`, and `plan` that of its run.
pub fn prompt(mut before: Thread, started: &Event, plan: Arc<Plan>, tenant: &Name) -> Option<ModelRequest> {
    let Fact::CallStarted { site, callee: Callee::Model { alias, model, .. }, .. } = &started.fact else { return None };
    let world = Hindsight { plan, tenant, alias, model };
    let mut turn = Turn::new(&mut before, &world, started.at, Some(started.run), &Default::default);
    turn.advance([site.path.clone()]);
    turn.effects.into_iter().find_map(|effect| match effect.work {
        Work::Model(request, _) if effect.site == *site => Some(request),
        _ => None,
    })
}

/// A world in which nothing holds up the call that is known to have been made.
struct Hindsight<'a> {
    plan: Arc<Plan>,
    tenant: &'a Name,
    alias: &'a Name,
    model: &'a Name,
}

impl World for Hindsight<'_> {
    fn get_tenant(&self) -> Name {
        self.tenant.clone()
    }

    fn plan(&self, _: &str) -> Arc<Plan> {
        self.plan.clone()
    }

    fn tool(&self, _: &str) -> Option<&ToolSpec> {
        None
    }

    fn model(&self, _: &str) -> Option<ModelSpec> {
        let retry = Retry { attempts: NonZeroU32::MIN, ..Retry::default() };
        Some(ModelSpec {
            model: self.model.clone(),
            retry,
            fallback: Some(self.alias.clone()),
            max_output_tokens: None,
        })
    }

    fn most_cost(&self, _: &str, _: Usage) -> Option<Usd> {
        Some(Usd::default())
    }

    fn has_budgets(&self, _: bool) -> bool {
        false
    }

    fn take_slot(&self, _: &str) -> bool {
        true
    }
}
