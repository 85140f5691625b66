//! The stored form of the events of one append: a JSON list, kept as bytes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Event, Fact};

/// The version of the stored form of events and plans. A release reads every format up to its own.
///
/// A new field also needs a new version if a replica that ignored it would act wrongly, as with a fork's confirmations.
pub const FORMAT: i32 = 2;

/// Events of one run at one time, which is usually the whole append.
#[derive(Serialize, Deserialize)]
struct Group<F> {
    run: Uuid,
    at: Timestamp,
    facts: Vec<F>,
}

pub fn encode(events: &[Event]) -> Vec<u8> {
    let groups = events.chunk_by(|a, b| (a.run, a.at) == (b.run, b.at)).map(|events| Group {
        run: events[0].run,
        at: events[0].at,
        facts: events.iter().map(|event| &event.fact).collect(),
    });
    let mut bytes = Vec::with_capacity(2048);
    serde_json::to_writer(&mut bytes, &groups.collect::<Vec<_>>()).expect("events are plain data");
    bytes
}

pub fn decode(first_seq: u64, bytes: &[u8]) -> Result<impl Iterator<Item = Event> + use<>, serde_json::Error> {
    let groups: Vec<Group<Fact>> = serde_json::from_slice(bytes)?;
    let facts =
        groups.into_iter().flat_map(|Group { run, at, facts }| facts.into_iter().map(move |fact| (run, at, fact)));
    Ok(facts.zip(first_seq..).map(|((run, at, fact), seq)| Event { seq, at, run, fact }))
}
