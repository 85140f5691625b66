//! Three replicas, each behind a link of its own, and what is done to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;

use super::BETWEEN_FAULTS;
use super::clients::Addresses;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// Often for longer than a lease.
    Freeze,
    Terminate,
    PostgresRestart,
    PostgresCrash,
    CutLink,
    SilentLink,
    /// Between a commit and its acknowledgement.
    LostAcknowledgement,
}

struct Replica {
    server: Server,
    link: Proxy,
    url: String,
    /// Each is checked for a panic as it is dropped, which must come after the audit.
    earlier: Vec<Server>,
}

pub struct Fleet {
    setup: Arc<Setup>,
    /// A fault holds the lock of what it strikes, so that faults overlap only on different things.
    replicas: Vec<Mutex<Replica>>,
    cluster: Mutex<Cluster>,
    addresses: Addresses,
}

impl Fleet {
    pub async fn start(setup: Arc<Setup>, cluster: Cluster) -> Self {
        let (mut replicas, addresses) = (Vec::new(), Addresses::default());
        for _ in 0..3 {
            let mut url = setup.database_url.clone();
            // On a thread of its own, so that the clients' work does not slow the link.
            let network = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let opening = network.spawn(async move { (Proxy::before(&mut url).await, url) });
            std::thread::spawn(move || network.block_on(std::future::pending::<()>()));
            let (link, url) = opening.await.unwrap();
            let server = Server::of(Process::spawn(setup.command_on(&url))).await;
            addresses.write().push(Client::clone(&server));
            replicas.push(Mutex::new(Replica { server, link, url, earlier: Vec::new() }));
        }
        Self { setup, replicas, cluster: Mutex::new(cluster), addresses }
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses.clone()
    }

    /// Deals the faults from a shuffled deck, so that even a short run has each kind.
    pub async fn strike(&self, count: u64, seed: u64) -> BTreeMap<Fault, usize> {
        use Fault::*;
        let (mut random, mut plan) = (fastrand::Rng::with_seed(seed), Vec::new());
        while plan.len() < count as usize {
            let mut deck = [
                Kill,
                Kill,
                Kill,
                Freeze,
                Freeze,
                Terminate,
                Terminate,
                PostgresRestart,
                PostgresCrash,
                CutLink,
                CutLink,
                SilentLink,
                LostAcknowledgement,
                LostAcknowledgement,
                LostAcknowledgement,
            ];
            random.shuffle(&mut deck);
            plan.extend(deck.map(|fault| (fault, random.usize(..3), random.f64())));
        }
        let faults = plan.into_iter().take(count as usize).zip(0..).map(async |((fault, place, size), turn)| {
            sleep(BETWEEN_FAULTS * turn).await;
            self.inflict(fault, place, size).await.then_some(fault)
        });
        let mut struck = BTreeMap::new();
        futures_util::future::join_all(faults)
            .await
            .into_iter()
            .flatten()
            .for_each(|fault| *struck.entry(fault).or_default() += 1);
        struck
    }

    /// Returns whether it struck. `size` is between 0 and 1.
    async fn inflict(&self, fault: Fault, place: usize, size: f64) -> bool {
        if let Fault::PostgresRestart | Fault::PostgresCrash = fault {
            self.cluster.lock().await.restart(if fault == Fault::PostgresCrash { "immediate" } else { "fast" }).await;
            return true;
        }
        let mut replica = self.replicas[place].lock().await;
        match fault {
            Fault::Kill => replica.server.process.kill(),
            Fault::Terminate => {
                replica.server.process.signal("TERM");
                assert!(replica.server.process.exit().await.success());
            }
            Fault::Freeze => {
                replica.server.process.signal("STOP");
                sleep(Duration::from_secs_f64(3.0 + 7.0 * size)).await;
                replica.server.process.signal("CONT");
            }
            Fault::CutLink => {
                replica.link.set_up(false);
                sleep(Duration::from_secs_f64(0.1 + 8.0 * size * size)).await;
                replica.link.set_up(true);
            }
            Fault::SilentLink => replica.link.silence(),
            _ => {
                replica.link.lose_next_acknowledgement();
                let lost = async {
                    while !replica.link.has_lost_it() {
                        sleep(Duration::from_millis(10)).await;
                    }
                };
                return tokio::time::timeout(Duration::from_secs(2), lost).await.is_ok();
            }
        }
        if let Fault::Kill | Fault::Terminate = fault {
            // A server does not start without its database, and is then started again, as a supervisor would.
            let start = async || {
                let process = Process::spawn(self.setup.command_on(&replica.url));
                let has_started =
                    async || ["listening on", "error: "].iter().position(|sign| process.output().contains(sign));
                (eventually("a start", has_started).await == 0).then_some(process)
            };
            let next = Server::of(eventually("a server to start", start).await).await;
            let last = std::mem::replace(&mut replica.server, next);
            replica.earlier.push(last);
            self.addresses.write()[place] = Client::clone(&replica.server);
        }
        true
    }
}
