//! The plans that new runs start on, and those that earlier runs are pinned to.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::project::{Plans, Project};
use crate::store::{Store, StoreError};
use crate::value::Name;
use crate::workflow::Plan;

pub struct Catalog {
    pub(super) project: Arc<Project>,
    current: RwLock<Arc<Plans>>,
    by_version: RwLock<HashMap<Name, Arc<Plan>>>,
}

impl Catalog {
    pub async fn new(project: Arc<Project>, store: &Store) -> Result<Self, StoreError> {
        let plans = project.plans.clone();
        let catalog = Self { project, current: RwLock::default(), by_version: RwLock::default() };
        catalog.replace(plans, store).await.map(|()| catalog)
    }

    /// Stores the plans first, so that no run can be pinned to one that is not there.
    pub async fn replace(&self, plans: Plans, store: &Store) -> Result<(), StoreError> {
        for plan in plans.values() {
            if !self.by_version.read().contains_key(&plan.version) {
                store.save_plan(plan).await?;
                self.by_version.write().insert(plan.version.clone(), plan.clone());
            }
        }
        *self.current.write() = Arc::new(plans);
        Ok(())
    }

    pub fn current(&self) -> Arc<Plans> {
        self.current.read().clone()
    }

    /// Also makes the version available to the engine.
    pub async fn fetch(&self, version: &Name, store: &Store) -> Result<Arc<Plan>, StoreError> {
        if !self.by_version.read().contains_key(version) {
            let plan = store.plan(version).await?;
            self.by_version.write().insert(version.clone(), Arc::new(plan));
        }
        Ok(self.plan(version))
    }

    /// A version that has been fetched.
    pub(super) fn plan(&self, version: &str) -> Arc<Plan> {
        self.by_version.read()[version].clone()
    }
}
