//! What a memory is worth keeping for: being used, being fresh for its importance, and having company.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Memory;
use crate::settings;

/// For all of one user's memories, in their order.
pub fn of_each(memories: &[Memory], settings: &settings::Memory, now: Timestamp) -> Vec<f64> {
    let age = |memory: &Memory| now.duration_since(memory.note.at.unwrap_or(now)).unsigned_abs();
    // For each entity: how many memories it has, and whether it was completed long ago.
    let mut entities = HashMap::<_, (u32, bool)>::new();
    for (memory, entity) in memories.iter().filter_map(|memory| Some((memory, memory.note.entity.as_ref()?))) {
        let (count, has_faded) = entities.entry(entity).or_default();
        (*count, *has_faded) =
            (*count + 1, *has_faded || (memory.note.completed && age(memory) >= settings.fade_after.0));
    }
    let parts = &settings.value;
    let value = |memory: &Memory| {
        let (count, has_faded) = memory.note.entity.as_ref().map_or((1, false), |entity| entities[entity]);
        let importance = if has_faded { 1 } else { memory.note.get_importance() };
        parts.use_weight * (memory.stored.accesses as f64 / f64::from(parts.full_uses.get())).min(1.0)
            + parts.age_weight * 0.5_f64.powf(age(memory).as_secs_f64() / 86_400.0 / f64::from(importance))
            + parts.link_weight * (f64::from(count - 1) / f64::from(parts.full_links.get())).min(1.0)
    };
    memories.iter().map(value).collect()
}
