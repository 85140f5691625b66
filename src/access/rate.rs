//! Limits on requests. A caller may use a minute's allowance at once, and then regains it evenly.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use super::Denied;
use crate::value::Name;

const MINUTE: Duration = Duration::from_secs(60);
/// Past this many, those who call least are forgotten, and so start with a full allowance.
const MOST_CALLERS: usize = 100_000;

/// By tenant and caller: when its allowance will be whole again.
#[derive(Default)]
pub struct Rates(Mutex<Option<Cache<(Name, Name), Instant>>>);

impl Rates {
    pub fn take(&self, caller: (Name, Name), limit: NonZeroU32) -> Result<(), Denied> {
        let (mut rates, now) = (self.0.lock(), Instant::now());
        let rates = rates.get_or_insert_with(|| Cache::new(MOST_CALLERS));
        let whole_at = rates.get(&caller).map_or(now, |at| now.max(*at)) + MINUTE / limit.get();
        if whole_at > now + MINUTE {
            return Err(Denied::TooFast { limit: limit.get(), wait: whole_at - (now + MINUTE) });
        }
        rates.insert(caller, whole_at);
        Ok(())
    }
}
