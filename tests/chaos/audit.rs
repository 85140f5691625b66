//! Holds what Heddle says against what its clients were told and what the mock received.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use futures_util::{StreamExt, stream};

use super::clients::{Addresses, Story, insist};
use crate::support::*;

/// Counts of what happened, and for each guarantee that was broken, the threads that show it.
pub async fn audit(
    setup: &Setup,
    addresses: &Addresses,
    stories: Vec<Option<Story>>,
) -> (BTreeMap<String, usize>, BTreeMap<&'static str, Vec<String>>) {
    let mut received: HashMap<(String, String), Vec<Instant>> = HashMap::new();
    let mut keys: HashMap<String, HashSet<_>> = HashMap::new();
    for request in setup.mock.all() {
        let thread = request.body["thread"].as_str().or(request.body["messages"][0]["content"].as_str());
        if request.uri.path() == "/again" {
            keys.entry(thread.unwrap_or_default().into())
                .or_default()
                .insert(request.headers["idempotency-key"].clone());
        }
        received.entry((thread.unwrap_or_default().into(), request.uri.path().into())).or_default().push(request.at);
    }
    let (mut figures, mut breaches) = (BTreeMap::<String, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    let records = stream::iter(stories.into_iter().zip(0..)).map(async |(story, n)| {
        let get = async |route| {
            insist(addresses, fastrand::Rng::new(), &format!("t{n}/{route}"), None).await.1["items"]
                .as_array()
                .cloned()
                .unwrap_or_default()
        };
        (
            story.unwrap_or(Story { thread: format!("t{n}"), is_lost: true, ..Story::default() }),
            get("events").await,
            get("costs").await,
        )
    });
    for (story, journal, ledger) in records.buffered(16).collect::<Vec<_>>().await {
        let calls = |path: &str| received.get(&(story.thread.clone(), path.into())).map_or(&[][..], Vec::as_slice);
        let count = |kind: &str| journal.iter().filter(|event| event["type"] == kind).count();
        let doubts = |tool: &str| {
            journal
                .iter()
                .filter(|event| event["interrupt"]["kind"] == "in_doubt" && event["interrupt"]["tool"] == tool)
                .count()
        };
        let (is_completed, priced) =
            (count("run.completed") == 1, ledger.iter().filter(|record| record["usd"].is_string()).count());
        let guarantees = [
            (
                "an accepted run did not end well, or not once",
                !story.is_lost && count("run.queued") == 1 && count("run.completed") + count("run.rejected") == 1,
            ),
            (
                "a call was sent unapproved",
                calls("/pay").iter().all(|at| story.approved_at.is_some_and(|approved| approved < *at)),
            ),
            ("a call that is not idempotent was sent twice", calls("/pay").len() <= 1 && calls("/look").len() <= 1),
            (
                "an idempotent call was not sent, or under two keys",
                keys.get(&story.thread).is_some_and(|keys| keys.len() == 1),
            ),
            (
                "a call was neither sent nor put to an operator",
                !is_completed || ["pay", "look"].iter().all(|tool| calls(&format!("/{tool}")).len() + doubts(tool) > 0),
            ),
            (
                "not exactly one decision won, or the run went against it",
                story.winners == 1 && is_completed == story.approved_at.is_some(),
            ),
            (
                "an event stream was not whole",
                story.events == journal && journal.iter().zip(1..).all(|(event, seq)| event["seq"] == seq),
            ),
            (
                "a model call is not in the ledger, or is there twice",
                priced <= calls(MODEL).len() && calls(MODEL).len() <= ledger.len(),
            ),
        ];
        for (breach, _) in guarantees.into_iter().filter(|(_, holds)| !holds) {
            breaches.entry(breach).or_default().push(story.thread.clone());
        }
        let counts = [
            ("completed", count("run.completed")),
            ("rejected", count("run.rejected")),
            ("orphaned", count("run.orphaned")),
            ("handed back", count("run.released")),
            ("calls in doubt", doubts("pay") + doubts("look")),
            ("payments", calls("/pay").len()),
            ("model calls", calls(MODEL).len()),
            ("cost records", ledger.len()),
            ("of unknown cost", ledger.len() - priced),
            ("events", journal.len()),
        ];
        counts.into_iter().for_each(|(what, count)| *figures.entry(what.into()).or_default() += count);
    }
    (figures, breaches)
}
