//! The world as the engine sees it during one keeper's turn.

use std::cell::RefCell;
use std::sync::Arc;

use jiff::Timestamp;

use super::Runtime;
use crate::actions::Slot;
use crate::engine::{ModelSpec, Refusal, World};
use crate::journal::{Embedder, Usage};
use crate::value::{Name, Usd};
use crate::workflow::{Plan, ToolSpec};

/// A model call gets its slot before it is journaled. So a call that is recorded as started is sent
/// at once, and one that waits is charged nothing if the run is cancelled or the server dies.
pub struct Surroundings<'a> {
    pub runtime: &'a Runtime,
    pub tenant: &'a Name,
    pub slots: RefCell<&'a mut Slots>,
}

#[derive(Default)]
pub struct Slots {
    /// Those that were waited for, and have not been given to a call yet.
    pub spare: Vec<Slot>,
    pub taken: Vec<Slot>,
}

impl World for Surroundings<'_> {
    fn get_tenant(&self) -> Name {
        self.tenant.clone()
    }

    fn plan(&self, version: &str) -> Arc<Plan> {
        self.runtime.catalog.plan(version)
    }

    fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.runtime.catalog.project.tools.get(name)
    }

    fn model(&self, alias: &str) -> Option<ModelSpec> {
        self.runtime.project().settings.models.get(alias).map(Into::into)
    }

    fn most_cost(&self, alias: &str, usage: Usage) -> Option<Usd> {
        self.runtime.project().settings.models.get(alias)?.most_cost(usage)
    }

    fn embedder(&self) -> Option<Embedder> {
        self.runtime.library().biller()
    }

    fn has_budgets(&self, has_user: bool) -> bool {
        self.runtime.catalog.project.settings.budgets_for(self.tenant, has_user).next().is_some()
    }

    fn check_room(&self, user: Option<&Name>) -> Result<(), Refusal> {
        self.runtime.admission.check_room(self.tenant, user)
    }

    fn restored_at(&self) -> Option<Timestamp> {
        self.runtime.restored_at
    }

    fn take_slot(&self, alias: &str) -> bool {
        let mut slots = self.slots.borrow_mut();
        let slot = Slot::take(&mut slots.spare, alias).or_else(|| self.runtime.actions.slots.free(alias));
        slot.map(|slot| slots.taken.push(slot)).is_some()
    }
}
