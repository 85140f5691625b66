//! How many event streams each end user has open, so that one cannot use up a replica's connections.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Denied;
use crate::value::Name;

const MOST_FOR_ONE_USER: usize = 100;

/// By tenant and user.
#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<HashMap<(Name, Name), usize>>>);

pub struct OpenStream(Streams, (Name, Name));

impl Streams {
    pub fn open(&self, user: (Name, Name)) -> Result<OpenStream, Denied> {
        let mut counts = self.0.lock();
        let count = counts.entry(user.clone()).or_default();
        if *count >= MOST_FOR_ONE_USER {
            return Err(Denied::TooManyStreams(MOST_FOR_ONE_USER));
        }
        *count += 1;
        Ok(OpenStream(self.clone(), user))
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        match self.0.0.lock().entry(self.1.clone()) {
            Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
            Entry::Occupied(last) => drop(last.remove()),
            Entry::Vacant(_) => {}
        }
    }
}
