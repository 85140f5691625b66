//! Each model's cap on calls in flight.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::{Model, Settings};
use crate::value::Name;

pub struct Slots(HashMap<Name, Arc<Semaphore>>);

/// Room for one call to a model.
pub struct Slot {
    alias: Name,
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    pub fn take(slots: &mut Vec<Self>, alias: &str) -> Option<Self> {
        slots.iter().position(|slot| &*slot.alias == alias).map(|at| slots.swap_remove(at))
    }
}

impl Slots {
    pub fn new(settings: &Settings) -> Self {
        let slots =
            |model: &Model| Arc::new(Semaphore::new(model.max_concurrent.map_or(1024, |most| most.get() as usize)));
        Self(settings.models.iter().map(|(alias, model)| (alias.clone(), slots(model))).collect())
    }

    pub fn free(&self, alias: &str) -> Option<Slot> {
        let (alias, slots) = self.0.get_key_value(alias)?;
        Some(Slot { alias: alias.clone(), _permit: slots.clone().try_acquire_owned().ok()? })
    }

    pub async fn next(&self, alias: Name) -> Option<Slot> {
        Some(Slot { _permit: self.0[&alias].clone().acquire_owned().await.ok()?, alias })
    }
}
