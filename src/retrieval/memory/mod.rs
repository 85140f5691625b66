//! Long-term memories, each of one user of one tenant.
//!
//! Storing one calls no model, so nothing can keep it from being stored. It is embedded by the user's next
//! recall, and so is one whose vector is of an earlier model.

mod note;
mod recall;
mod value;
mod when;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

pub use note::Note;
pub use recall::RecallRequest;

use super::{Asker, Error, Library};
use crate::store::StoredMemory;
use crate::value::Json;
use crate::value::json::joined;

struct Memory {
    stored: StoredMemory,
    note: Note,
}

impl Memory {
    fn all(stored: Vec<StoredMemory>) -> Result<Vec<Self>, Error> {
        stored.into_iter().map(|stored| Ok(Self { note: Note::decode(&stored.note)?, stored })).collect()
    }

    fn view(&self) -> Json {
        joined(self.note.view(self.stored.id), json!({ "accesses": self.stored.accesses }))
    }
}

impl Library {
    /// Stores all of `notes` or none. A repeat is merged onto the stored memory, in the order given.
    pub async fn remember(&self, asker: &Asker, mut notes: Vec<Note>) -> Result<Vec<Json>, Error> {
        let user_id = asker.user()?;
        let settings = &self.project.settings.memory;
        let now = Timestamp::now();
        notes.iter_mut().try_for_each(|note| note.settle(settings, asker.by.clone(), now))?;
        if notes.is_empty() {
            return Ok(Vec::new());
        }
        let mut updates = BTreeMap::<Uuid, Vec<&Note>>::new();
        for note in &notes {
            updates.entry(note.id()).or_default().push(note);
        }
        let apply_updates =
            |id: Uuid, stored: Note| updates[&id].iter().fold(stored, |previous, note| note.merge_onto(&previous));
        let mut rows = Vec::new();
        for (id, repeats) in &updates {
            let note = apply_updates(*id, repeats[0].clone());
            rows.push((*id, note.encode()?, note.digest()));
        }

        let mut views = BTreeMap::new();
        let mut merge = |id: Uuid, stored: &[u8]| {
            let note = apply_updates(id, Note::decode(stored)?);
            views.insert(id, note.view(id));
            note.encode()
        };
        let max_count = i64::from(settings.max_per_user.get());
        if !self.store.remember(&asker.tenant, user_id, &rows, max_count, &mut merge).await? {
            // End users have a separate quota, so that they cannot prevent a workflow from storing a memory.
            let all = Memory::all(self.store.memories(&asker.tenant, user_id, None).await?)?;
            let other_count = all.iter().filter(|memory| memory.note.is_by_end_user() != asker.is_end_user()).count();
            if !self.store.remember(&asker.tenant, user_id, &rows, max_count + other_count as i64, &mut merge).await? {
                let message = format!("a user has at most {max_count} memories (`memory.max_per_user`)");
                return Err(Error::invalid("too_many_memories", "user_id", message));
            }
        }
        Ok(notes.iter().map(|note| views[&note.id()].clone()).collect())
    }

    /// Loads the memories that the asker may access, with their vectors of `model`. What runs and backends stored
    /// about an end user is hidden from that user.
    async fn load_memories(&self, asker: &Asker, model: Option<&str>) -> Result<Vec<Memory>, Error> {
        let mut memories = Memory::all(self.store.memories(&asker.tenant, asker.user()?, model).await?)?;
        memories.retain(|memory| !asker.is_end_user() || memory.note.is_by_end_user());
        Ok(memories)
    }

    /// Newest first, each with its value.
    pub async fn memories(&self, asker: &Asker) -> Result<Vec<Json>, Error> {
        let mut memories = self.load_memories(asker, None).await?;
        memories.sort_by_key(|memory| std::cmp::Reverse((memory.note.at, memory.stored.id)));
        let values = value::of_each(&memories, &self.project.settings.memory, Timestamp::now());
        let view = |(memory, value): (&Memory, f64)| {
            joined(memory.view(), json!({ "value": super::ranking::shown(value as f32) }))
        };
        Ok(memories.iter().zip(values).map(view).collect())
    }

    /// Deletes one memory, or all that the asker may access. Returns the deleted count.
    pub async fn forget(&self, asker: &Asker, id: Option<Uuid>) -> Result<u64, Error> {
        let user_id = asker.user()?;
        if !asker.is_end_user() {
            return Ok(self.store.forget(&asker.tenant, user_id, id, None).await?);
        }
        let mut deleted_count = 0;
        for Memory { stored, .. } in self.load_memories(asker, None).await? {
            if id.is_none_or(|id| id == stored.id) {
                deleted_count += self.store.forget(&asker.tenant, user_id, Some(stored.id), None).await?;
            }
        }
        Ok(deleted_count)
    }

    pub(super) async fn most_used_memories(&self, tenant: &str, limit: i64) -> Result<Vec<Json>, Error> {
        let view = |memory: &Memory| joined(memory.view(), json!({ "user_id": memory.stored.user_id }));
        Ok(Memory::all(self.store.most_used_memories(tenant, limit).await?)?.iter().map(view).collect())
    }

    /// Also logs each tenant's most used memories.
    pub(super) async fn forget_the_worthless(&self) -> Result<(), Error> {
        let (settings, mut user, mut forgotten) =
            (&self.project.settings.memory, Default::default(), BTreeMap::<String, u64>::new());
        while let Some(next) = self.store.next_user(&user).await? {
            user = next;
            let (memories, count) = (
                Memory::all(self.store.memories(&user.0, &user.1, None).await?)?,
                forgotten.entry(user.0.clone()).or_default(),
            );
            let values = value::of_each(&memories, settings, Timestamp::now());
            for (Memory { stored, note }, value) in memories.iter().zip(values) {
                if value < settings.forget_below && !note.is_pinned() {
                    *count += self.store.forget(&user.0, &user.1, Some(stored.id), Some(stored)).await?;
                }
            }
        }
        for (tenant, forgotten) in forgotten {
            let most_used: Json = self
                .store
                .most_used_memories(&tenant, 10)
                .await?
                .iter()
                .map(|memory| json!([memory.id, memory.accesses]))
                .collect();
            tracing::info!(tenant, forgotten, %most_used, "swept the memories");
        }
        Ok(())
    }
}
