//! What every store must do. Each case runs on SQLite and on Postgres.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use uuid::Uuid;

use super::{Append, Holder, Owner, Presence, Store, Summary, ThreadName};
use crate::journal::{Callee, Charge, Event, Fact, Outcome, Site, Usage};
use crate::value::Json;

macro_rules! on_both_stores {
    ($($case:ident),+ $(,)?) => {
        $(mod $case {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}", folder.path().join("test.db").display());
                super::$case(&super::Store::open(&url).await.unwrap()).await
            }

            #[tokio::test]
            #[ignore = "needs Postgres: run scripts/test"]
            async fn postgres() {
                super::$case(&super::empty_postgres().await).await
            }
        })+
    };
}

on_both_stores!(
    events_come_back_whole_and_in_order_from_any_point,
    of_appends_at_one_head_one_wins_and_the_losers_leave_nothing,
    of_threads_born_under_one_name_one_exists,
    an_append_sent_again_is_recognised_and_stored_once,
    money_is_exact_and_unknown_is_not_zero,
    threads_of_dead_workers_and_due_timers_are_adopted_once_and_in_order,
);

async fn empty_postgres() -> Store {
    let mut url = url::Url::parse(&std::env::var("HEDDLE_TEST_POSTGRES").unwrap()).unwrap();
    let name = format!("test_{}", Uuid::new_v4().simple());
    let mut admin = PgConnection::connect(url.as_str()).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("create database {name}"))).execute(&mut admin).await.unwrap();
    url.set_path(&name);
    Store::open(url.as_str()).await.unwrap()
}

const IDLE: Summary = Summary { status: "completed", worker: None, due_at: None };

struct Subject {
    name: ThreadName,
    key: Uuid,
}

impl Subject {
    fn new(id: &str) -> Self {
        Self { name: ThreadName { tenant: "acme".into(), id: id.into() }, key: Uuid::now_v7() }
    }

    /// An append of charged events, each holding `note`.
    fn append(
        &self,
        seqs: std::ops::RangeInclusive<u64>,
        note: &str,
        usd: Option<&str>,
        summary: Summary,
    ) -> Arc<Append> {
        let owner = Owner { name: self.name.clone(), workflow: "w".into(), user_id: None };
        let fact = Fact::CallEnded {
            site: Site { path: "node".into(), call: 0 },
            callee: Callee::Model {
                alias: "m".into(),
                model: "m-1".into(),
                reserved: None,
                hold: None,
                is_summary: false,
            },
            outcome: Outcome::Value(Arc::new(note.into())),
            embedder: None,
            charge: Some(Charge { usage: usd.map(|_| Usage::default()), usd: usd.map(|usd| usd.parse().unwrap()) }),
        };
        let events: Vec<_> =
            seqs.map(|seq| Event { seq, at: Timestamp::now(), run: Uuid::nil(), fact: fact.clone() }).collect();
        Arc::new(Append::new(self.key, &events, owner, Some(summary)))
    }

    async fn notes_after(&self, store: &Store, mut after: u64) -> Vec<(u64, Json)> {
        let mut notes = Vec::new();
        loop {
            let page = store.read(&self.name, after).await.unwrap().unwrap();
            for event in page.events {
                let Fact::CallEnded { outcome: Outcome::Value(note), .. } = event.fact else { panic!() };
                after = event.seq;
                notes.push((event.seq, Json::clone(&note)));
            }
            if !page.has_more {
                return notes;
            }
        }
    }
}

async fn events_come_back_whole_and_in_order_from_any_point(store: &Store) {
    let (thread, note) = (Subject::new("t"), "a\0b \\u0000 😀");
    assert!(store.read(&thread.name, 0).await.unwrap().is_none());
    for first in (1..900).step_by(3) {
        assert!(store.append(&thread.append(first..=first + 2, note, None, IDLE)).await.unwrap());
    }
    for after in [0, 1, 2, 3, 500, 899, 900, u64::MAX] {
        let expected: Vec<_> = (after.saturating_add(1)..=900).map(|seq| (seq, note.into())).collect();
        assert_eq!(thread.notes_after(store, after).await, expected);
    }
    let other_tenant = ThreadName { tenant: "other".into(), ..thread.name.clone() };
    assert_eq!(store.heads(&[other_tenant, thread.name]).await.unwrap(), [0, 900]);
}

async fn of_appends_at_one_head_one_wins_and_the_losers_leave_nothing(store: &Store) {
    let thread = Subject::new("t");
    assert!(store.append(&thread.append(1..=1, "first", None, IDLE)).await.unwrap());
    let workers: Vec<_> = (0..20).map(|_| Uuid::new_v4()).collect();
    let rival = |(length, worker): (u64, &Uuid)| {
        let summary = Summary { status: "running", worker: Some(*worker), due_at: Some(Timestamp::now()) };
        thread.append(2..=2 + length, &worker.to_string(), None, summary)
    };
    let rivals: Vec<_> = (0..).zip(&workers).map(rival).collect();
    let won: Vec<_> =
        join_all(rivals.iter().map(|append| store.append(append))).await.into_iter().map(Result::unwrap).collect();

    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    let winner = won.iter().position(|won| *won).unwrap();
    let expected: Vec<_> = (2..=2 + winner as u64).map(|seq| (seq, workers[winner].to_string().into())).collect();
    assert_eq!(thread.notes_after(store, 1).await, expected);
    assert_eq!(store.costs(&thread.name, None, 0, 10).await.unwrap().len(), 2 + winner);
    for (index, worker) in workers.iter().enumerate() {
        assert_eq!(store.marked(*worker).await.unwrap().len(), usize::from(index == winner));
    }
}

async fn of_threads_born_under_one_name_one_exists(store: &Store) {
    let rivals: Vec<_> = (0..10).map(|_| Subject::new("t")).collect();
    let births =
        rivals.iter().map(async |thread| store.append(&thread.append(1..=1, "born", None, IDLE)).await.unwrap());
    let won = join_all(births).await;
    let key = store.read(&rivals[0].name, 0).await.unwrap().unwrap().key;
    assert_eq!(won, rivals.iter().map(|thread| thread.key == key).collect::<Vec<_>>());

    let loser = rivals.iter().find(|thread| thread.key != key).unwrap();
    assert!(!store.append(&loser.append(2..=2, "stray", None, IDLE)).await.unwrap());
    assert_eq!(loser.notes_after(store, 0).await.len(), 1);
}

async fn an_append_sent_again_is_recognised_and_stored_once(store: &Store) {
    let thread = Subject::new("t");
    let appends = [
        thread.append(1..=2, "a", None, IDLE),
        thread.append(3..=3, "b", None, IDLE),
        thread.append(3..=3, "c", None, IDLE),
    ];
    for _ in 0..2 {
        for (append, wins) in appends.iter().zip([true, true, false]) {
            assert_eq!(store.append(append).await.unwrap(), wins);
        }
    }
    assert_eq!(store.costs(&thread.name, None, 0, 10).await.unwrap().len(), 3);
}

async fn money_is_exact_and_unknown_is_not_zero(store: &Store) {
    let (thread, amounts) =
        (Subject::new("t"), [Some("0.000000000000000123"), None, Some("0"), Some("12345678901234.000001")]);
    for (seq, usd) in (1..).zip(amounts) {
        store.append(&thread.append(seq..=seq, "", usd, IDLE)).await.unwrap();
    }
    let records = store.costs(&thread.name, None, 0, 10).await.unwrap();
    assert_eq!(records.iter().map(|record| record.usd.as_deref()).collect::<Vec<_>>(), amounts);
    assert_eq!(records.iter().map(|record| record.input_tokens).collect::<Vec<_>>(), [Some(0), None, Some(0), Some(0)]);
}

async fn threads_of_dead_workers_and_due_timers_are_adopted_once_and_in_order(store: &Store) {
    let [me, live, dead, gone] = [(); 4].map(|()| Uuid::new_v4());
    let long = Duration::from_secs(600);
    for (worker, length) in
        [(me, long), (live, long), (dead, Duration::from_micros(1)), (gone, Duration::ZERO), (gone, long)]
    {
        store.renew(worker, length).await.unwrap();
    }
    while store.presence(dead).await.unwrap() == Presence::Alive {}
    assert_eq!(store.presence(gone).await.unwrap(), Presence::Left);
    let at = |second| Timestamp::from_second(second).ok();
    let threads = [
        ("orphan", Some(dead), at(30)),
        ("taken", Some(live), at(10)),
        ("handed back", Some(gone), at(40)),
        ("due", None, at(20)),
        ("later", None, at(200)),
        ("paused", None, None),
    ];
    for (id, worker, due_at) in threads {
        store
            .append(&Subject::new(id).append(1..=1, "", None, Summary { status: "queued", worker, due_at }))
            .await
            .unwrap();
    }
    store.forget_dead_workers().await.unwrap();
    let ids = |due: Vec<super::workers::Due>| due.into_iter().map(|due| due.name.id.to_string()).collect::<Vec<_>>();
    let holders = [(live, Presence::Alive), (dead, Presence::Lost), (gone, Presence::Left)]
        .map(|(worker, presence)| Holder { worker, presence });
    let found = store.holders(me).await.unwrap();
    assert!(found.len() == 3 && holders.iter().all(|holder| found.contains(holder)), "{found:?}");
    for (from, id) in [(Some(holders[2]), "handed back"), (Some(holders[1]), "orphan"), (None, "due")] {
        assert_eq!(ids(store.adopt(me, from, at(100).unwrap(), 10).await.unwrap()), [id]);
        assert_eq!(ids(store.adopt(live, from, at(100).unwrap(), 10).await.unwrap()), [""; 0]);
    }
    assert_eq!(ids(store.marked(me).await.unwrap()), ["due", "orphan", "handed back"]);
    let from_me =
        store.adopt(live, Some(Holder { worker: me, presence: Presence::Alive }), at(100).unwrap(), 10).await.unwrap();
    assert_eq!(
        ids(from_me),
        if store.is_shared() { &["due", "handed back"][..] } else { &[] },
        "an orphan stays where its losses count"
    );
}
