//! A cache of threads, which weighs each by the stored size of what it was folded from.

use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::Loaded;
use crate::store::ThreadName;

const BYTES: u64 = 32 << 20;
/// What the smallest takes in memory.
const LIGHTEST: u64 = 8 << 10;
/// A larger thread counts as this much. Left out, it would be loaded again for each request.
const HEAVIEST: u64 = BYTES * 3 / 4;

/// Each thread with something that goes with it.
pub type Recent<T> = Cache<ThreadName, (Loaded, T), BySize>;

#[derive(Clone)]
pub struct BySize;

impl<T> Weighter<ThreadName, (Loaded, T)> for BySize {
    fn weight(&self, _: &ThreadName, (loaded, _): &(Loaded, T)) -> u64 {
        HEAVIEST.min(LIGHTEST + loaded.bulk.total() as u64)
    }
}

pub fn recent<T>() -> Recent<T> {
    Cache::with_weighter(BYTES, BySize)
}
