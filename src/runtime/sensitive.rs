//! Masks what a run stores as a long-term memory. A memory outlives its thread, whose sensitive values are
//! unknown to whoever reads it later, so it is masked before it is stored.

use std::sync::Arc;

use uuid::Uuid;

use super::Runtime;
use crate::engine::Work;
use crate::journal::{Retrieval, Secrets, mask_json};
use crate::store::StoreError;
use crate::value::{Json, short_digest};

/// The arguments that identify a memory: one replaces another with the same values.
const IDENTITY_POINTERS: [&str; 2] = ["/key", "/entity/id"];
const CONTENT_POINTERS: [&str; 3] = ["/text", "/action", "/metadata"];

impl Runtime {
    /// Changes `work` only if it stores a memory.
    pub(super) async fn mask_memory(&self, work: &mut Work, secrets: &Secrets) -> Result<(), StoreError> {
        let is_remember_tool =
            |name: &str| self.project().settings.tools.get(name).is_some_and(|tool| tool.remember.is_some());
        let args = match work {
            Work::Retrieve(Retrieval::Remember, args) => Arc::make_mut(args),
            Work::Tool { call, .. } if is_remember_tool(&call.tool) => Arc::make_mut(&mut call.args),
            _ => return Ok(()),
        };
        for pointer in CONTENT_POINTERS {
            mask_argument(args, pointer, secrets);
        }
        for pointer in IDENTITY_POINTERS {
            if let Some(original) = mask_argument(args, pointer, secrets)
                && let Some(Json::String(masked)) = args.pointer_mut(pointer)
            {
                // The digest keeps different identities apart. Its key prevents guessing the value from it.
                let digest_key = self.store.secret("memory identity", Uuid::new_v4().as_bytes()).await?;
                let digest = short_digest([digest_key, original.to_string().into_bytes()].concat(), 8);
                *masked = format!("{masked} {digest}");
            }
        }
        Ok(())
    }
}

/// Returns the original value if masking changed it.
fn mask_argument(args: &mut Json, pointer: &str, secrets: &Secrets) -> Option<Json> {
    let value = args.pointer_mut(pointer)?;
    let original = value.clone();
    mask_json(secrets, pointer.rsplit('/').next().unwrap_or_default(), value);
    (*value != original).then_some(original)
}
