//! Recent results of tools that have `cache`. Each replica keeps its own, in memory.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::journal::ToolCall;
use crate::settings::Tool;
use crate::template::Value;
use crate::value::json::weigh;
use crate::value::{Json, Period};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    owner: [u8; 32],
    call: [u8; 32],
}

type Entry = (Arc<Json>, Instant, Period);

pub struct Cache(Mutex<quick_cache::unsync::Cache<Key, Entry, BySize>>);

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Key, Entry> for BySize {
    fn weight(&self, _: &Key, (value, ..): &Entry) -> u64 {
        weigh(value) as u64 + 128
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self(Mutex::new(quick_cache::unsync::Cache::with_weighter(64 << 20, BySize)))
    }
}

/// Runs without a user may be anybody's, so they share results only within their thread.
pub fn key(tenant: &str, tool: &Tool, call: &ToolCall, run: &Value) -> Key {
    let of_run = |name| run.get_attr(name).unwrap_or_default();
    let thread = of_run("user_id").is_none().then(|| of_run("thread_id"));
    let templates = tool.http.iter().flat_map(|http| http.templates()).map(|template| template.usage());
    let read: Vec<_> = templates
        .filter(|usage| usage.variables.iter().any(|name| name == "run"))
        .map(|usage| usage.read_from("run", run))
        .collect();
    let mut identity = json!([tenant, of_run("user_id"), thread, call.tool, call.args, read]);
    identity.sort_all_objects();
    Key { owner: hash_owner(tenant, of_run("user_id").as_str()), call: Sha256::digest(identity.to_string()).into() }
}

fn hash_owner(tenant: &str, user_id: Option<&str>) -> [u8; 32] {
    Sha256::digest(json!([tenant, user_id]).to_string()).into()
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<Arc<Json>> {
        self.0
            .lock()
            .get(key)
            .filter(|(_, stored_at, lifetime)| stored_at.elapsed() < lifetime.0)
            .map(|(value, ..)| value.clone())
    }

    pub fn remove_user(&self, tenant: &str, user_id: &str) {
        let owner = hash_owner(tenant, Some(user_id));
        self.0.lock().retain(|key, _| key.owner != owner);
    }

    pub fn put(&self, key: Key, value: Arc<Json>, lifetime: Period) {
        self.0.lock().insert(key, (value, Instant::now(), lifetime));
    }
}
