//! A link to Postgres that a test can cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Proxy {
    is_up: watch::Sender<bool>,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    loses_acknowledgement: AtomicBool,
    loses_notes: AtomicBool,
    /// Connections from before the last of these pass nothing on.
    silences: AtomicUsize,
    longest_note: AtomicUsize,
}

impl Proxy {
    /// Puts itself into the URL.
    pub async fn before(database_url: &mut String) -> Self {
        let mut url = url::Url::parse(database_url).unwrap();
        let target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        *database_url = url.into();
        let proxy = Self { is_up: watch::Sender::new(true), faults: Arc::default() };
        let (is_up, faults) = (proxy.is_up.subscribe(), proxy.faults.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (mut is_up, faults, target) = (is_up.clone(), faults.clone(), target.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|is_up| !is_up) => {}
                        _ = relay(client, &target, &faults) => {}
                    }
                });
            }
        });
        proxy
    }

    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }

    /// The next append that announces a call commits, but its answer never arrives.
    pub fn lose_next_acknowledgement(&self) {
        self.faults.loses_acknowledgement.store(true, SeqCst);
    }

    pub fn has_lost_it(&self) -> bool {
        !self.faults.loses_acknowledgement.load(SeqCst)
    }

    /// Drops a listening connection when a notification comes on it.
    pub fn lose_notes(&self, loses: bool) {
        self.faults.loses_notes.store(loses, SeqCst);
    }

    /// The most bytes of notifications that came at once.
    pub fn longest_note(&self) -> usize {
        self.faults.longest_note.load(SeqCst)
    }

    /// The open connections stay open and pass nothing on, as when an address moves to another machine.
    pub fn silence(&self) {
        self.faults.silences.fetch_add(1, SeqCst);
    }
}

async fn relay(mut client: TcpStream, target: &str, faults: &Faults) -> std::io::Result<()> {
    let (mut server, silences) = (TcpStream::connect(target).await?, faults.silences.load(SeqCst));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut asked, mut answered, mut is_doomed, mut listens) = (vec![0; 1 << 16], vec![0; 1 << 16], false, false);
    let has = |bytes: &[u8], word: &[u8]| bytes.windows(word.len()).any(|window| window == word);
    loop {
        let (is_asked, length) = tokio::select! {
            length = client.read(&mut asked) => (true, length?),
            length = server.read(&mut answered) => (false, length?),
        };
        let bytes = &(if is_asked { &asked } else { &answered })[..length];
        if silences != faults.silences.load(SeqCst) {
            drop(server);
            return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
        } else if bytes.is_empty() {
            return Ok(());
        } else if is_asked {
            listens |= bytes[0] == b'Q' && has(bytes, b"LISTEN");
            is_doomed |= faults.loses_acknowledgement.load(SeqCst)
                && has(bytes, b"call_started")
                && faults.loses_acknowledgement.swap(false, SeqCst);
            server.write_all(bytes).await?;
        } else if is_doomed {
            // "Ready for query" follows the commit.
            if bytes.ends_with(b"Z\0\0\0\x05I") {
                return Ok(());
            }
        } else if listens && bytes[0] == b'A' && faults.loses_notes.load(SeqCst) {
            return Ok(());
        } else {
            faults.longest_note.fetch_max(if listens { length } else { 0 }, SeqCst);
            client.write_all(bytes).await?;
        }
    }
}
