//! The connections over which tools and models are called.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::support::*;

/// The nap keeps a large call out of the commit that the request waits for, which a slow debug build would not make in time.
const CALL: &str = r#"
name: call
state: { bytes: { input: optional, default: 0 } }
start: nap
nodes:
  nap: { sleep: 1ms, next: call }
  call: { tool: t, args: { text: "{{ 'x' * state.bytes }}" } }
"#;
const TALK: &str = "name: talk\nstart: a\nnodes: { a: { agent: { model: m, prompt: hi } } }";

/// A server that gives each connection a task.
struct Door {
    port: u16,
    connections: Arc<Mutex<Vec<JoinHandle<std::io::Result<()>>>>>,
}

impl Door {
    async fn open<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let door = Self { port: listener.local_addr().unwrap().port(), connections: Arc::default() };
        let connections = door.connections.clone();
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                connections.lock().push(tokio::spawn(serve(connection)));
            }
        });
        door
    }

    /// The mock behind TLS. Its certificate is for `localhost`, and is left in the project as `cert.pem`.
    async fn with_tls(setup: &Setup) -> Self {
        Self::with_certificate(setup, "CA:FALSE").await
    }

    async fn with_certificate(setup: &Setup, constraints: &str) -> Self {
        let tls = create_tls_acceptor(setup.project.path(), &["localhost"], constraints);
        let mock = mock_port(setup);
        Self::open(move |connection| {
            let secured = tls.accept(connection);
            async move { pass_on(secured.await?, mock).await }
        })
        .await
    }
}

fn mock_port(setup: &Setup) -> u16 {
    setup.mock.url.rsplit(':').next().unwrap().parse().unwrap()
}

async fn pass_on(mut caller: impl tokio::io::AsyncRead + AsyncWriteExt + Unpin, port: u16) -> std::io::Result<()> {
    copy_bidirectional(&mut caller, &mut TcpStream::connect(("127.0.0.1", port)).await?).await.map(drop)
}

async fn calling_the_variable_tool() -> Setup {
    let settings = "format: 1\ntools: { t: { risk: low, retry: { attempts: 1 }, http: { url: '${TOOL}' } } }";
    Setup::new(Store::Sqlite, Project::new(settings, &[CALL])).await
}

fn trust(setup: &mut Setup) {
    setup.variables.push(("SSL_CERT_FILE", setup.project.path().join("cert.pem").display().to_string()));
}

#[tokio::test]
async fn a_tool_is_called_over_tls_only_if_its_certificate_is_trusted_and_its_own() {
    let mut setup = calling_the_variable_tool().await;
    let door = Door::with_tls(&setup).await;
    for (host, is_trusted, code) in
        [("localhost", false, Some("unreachable")), ("127.0.0.1", true, Some("unreachable")), ("localhost", true, None)]
    {
        setup.variables.push(("TOOL", format!("https://ann:p%40ss@{host}:{}/t", door.port)));
        if is_trusted {
            trust(&mut setup);
        }
        let run = setup.serve().await.run("t", "call", json!({})).await;
        assert_eq!((run["error"]["code"].as_str(), setup.mock.count("/t")), (code, code.is_none().into()), "{run}");
    }
    let headers = &setup.mock.all()[0].headers;
    assert_eq!(headers["host"], format!("localhost:{}", door.port));
    assert_eq!(headers["authorization"], "Basic YW5uOnBAc3M=");
}

#[tokio::test]
async fn tls_passes_through_a_proxy_whose_login_goes_no_further() {
    let mut setup = calling_the_variable_tool().await;
    let (server, asked) = (Door::with_tls(&setup).await, Arc::new(Mutex::new(String::new())));
    let (port, record) = (server.port, asked.clone());
    let proxy = Door::open(move |connection| {
        let (mut connection, mut head, record) = (BufReader::new(connection), String::new(), record.clone());
        async move {
            while connection.read_line(&mut head).await? > 2 {}
            *record.lock() = head;
            connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            pass_on(connection, port).await
        }
    })
    .await;
    trust(&mut setup);
    setup.variables.push(("TOOL", format!("https://localhost:{port}/t")));
    setup.variables.push(("HTTPS_PROXY", format!("http://ann:pass@127.0.0.1:{}", proxy.port)));
    let app = setup.start().await;
    assert_eq!(app.run("t", "call", json!({})).await["status"], "completed");

    let asked = asked.lock();
    assert!(
        asked.starts_with(&format!("CONNECT localhost:{port} ")) && asked.contains("Basic YW5uOnBhc3M="),
        "{asked}"
    );
    let [request] = &app.mock().all()[..] else { panic!() };
    assert_eq!((request.uri.to_string(), request.headers.get("proxy-authorization")), ("/t".into(), None));
}

#[tokio::test]
async fn a_connection_is_used_again_and_one_that_was_closed_meanwhile_puts_nothing_in_doubt() {
    let mut setup = calling_the_variable_tool().await;
    let mock = mock_port(&setup);
    let door = Door::open(move |connection| pass_on(connection, mock)).await;
    setup.variables.push(("TOOL", format!("http://127.0.0.1:{}/t", door.port)));
    let app = setup.start().await;
    for round in 1..=3 {
        for _ in 0..5 {
            assert_eq!(app.run("t", "call", json!({})).await["status"], "completed");
        }
        let connections = std::mem::take(&mut *door.connections.lock());
        // On a slow machine, a connection may have been idle for too long.
        assert!(connections.len() < 5 && app.mock().count("/t") == 5 * round);
        for connection in connections {
            connection.abort();
            let _ = connection.await;
        }
    }
}

#[tokio::test]
async fn ca_certificate_error_names_the_remedy() {
    let mut setup = calling_the_variable_tool().await;
    let server = Door::with_certificate(&setup, "CA:TRUE").await;
    trust(&mut setup);
    setup.variables.push(("TOOL", format!("https://localhost:{}/t", server.port)));
    let status = setup.serve().await.run("t", "call", json!({})).await;
    assert_mentions(&status["error"]["message"], "basicConstraints=CA:FALSE");
}

#[tokio::test]
async fn no_proxy_matches_a_port() {
    let mut setup = calling_the_variable_tool().await;
    let proxy = Mock::start().await;
    let port = mock_port(&setup);
    setup.variables.extend([("TOOL", format!("{}/t", setup.mock.url)), ("HTTP_PROXY", proxy.url.clone())]);
    for (excluded_port, expected_counts) in [(port, (1, 0)), (port - 1, (1, 1))] {
        setup.variables.push(("NO_PROXY", format!("example.com, 127.0.0.1:{excluded_port}")));
        assert_eq!(setup.serve().await.run("t", "call", json!({})).await["status"], "completed");
        assert_eq!((setup.mock.count("/t"), proxy.count("/t")), expected_counts);
    }
}

#[tokio::test]
async fn call_that_is_not_idempotent_avoids_a_connection_idle_for_a_second() {
    let mut setup = calling_the_variable_tool().await;
    let port = mock_port(&setup);
    let server = Door::open(move |connection| pass_on(connection, port)).await;
    setup.variables.push(("TOOL", format!("http://127.0.0.1:{}/t", server.port)));
    let app = setup.start().await;
    assert_eq!(app.run("t", "call", json!({})).await["status"], "completed");
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(app.run("t", "call", json!({})).await["status"], "completed");
    assert_eq!(server.connections.lock().len(), 2);
}

#[tokio::test]
async fn a_server_that_answers_before_it_reads_still_gets_the_whole_request() {
    let (mut setup, answered) = (calling_the_variable_tool().await, tokio_util::sync::CancellationToken::new());
    let (may_read, received) = (answered.clone(), Arc::new(Mutex::new(None)));
    let record = received.clone();
    let door = Door::open(move |mut connection| {
        let (may_read, record, mut request) = (may_read.clone(), record.clone(), Vec::new());
        async move {
            connection.read_buf(&mut request).await?;
            connection.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await?;
            may_read.cancelled().await;
            while !request.ends_with(b"\"}") && connection.read_buf(&mut request).await? > 0 {}
            *record.lock() = Some(request.len());
            Ok(())
        }
    })
    .await;
    setup.variables.push(("TOOL", format!("http://127.0.0.1:{}/t", door.port)));
    let app = setup.start().await;
    // More than Linux buffers for a connection that is not being read.
    let bytes = 6 << 20;
    assert_eq!(app.run("t", "call", json!({ "bytes": bytes })).await["status"], "completed");
    answered.cancel();
    assert!(eventually("the request's end", async || *received.lock()).await > bytes);
}

#[tokio::test]
async fn a_compressed_answer_is_no_result_and_a_mistyped_proxy_is_not_passed_over() {
    let mut setup = calling_the_variable_tool().await;
    setup.variables.push(("TOOL", format!("{}/t", setup.mock.url)));
    let app = setup.serve().await;
    let (packed, unreadable) = (&b"\x1f\x8b"[..], Some("answer_unreadable"));
    for (encoding, body, code) in
        [("gzip", packed, unreadable), ("X-GZIP, br", packed, unreadable), ("gzip", b"", None)]
    {
        setup.mock.on("/t", [Reply::raw(200, "application/json", [body]).header("content-encoding", encoding)]);
        assert_eq!(app.run("t", "call", json!({})).await["error"]["code"].as_str(), code, "{encoding}");
    }
    assert_eq!(setup.mock.count("/t"), 3);
    drop(app);

    setup.variables.push(("HTTP_PROXY", "http://[bad".into()));
    Process::spawn(setup.command()).line_with("HTTP_PROXY is not the URL of a proxy").await;
}

#[tokio::test]
async fn a_compressed_stream_of_a_model_is_not_paid_for_twice() {
    let app = App::start(Store::Sqlite, &[TALK]).await;
    app.mock().model([Reply::raw(200, "text/event-stream", [&b"\x1f\x8b"[..]]).header("content-encoding", "gzip")]);
    assert_eq!(app.run("t", "talk", json!({})).await["error"]["code"], "answer_unreadable");
    assert_eq!(app.mock().count(MODEL), 1);
}

#[tokio::test]
async fn a_busy_server_relays_every_token_also_of_a_model_that_falls_silent() {
    let app = App::start(Store::Sqlite, &[TALK]).await;
    let words: Vec<_> = (0..60).map(|number| format!("wörd{number} ")).collect();
    for round in 0..2 {
        let gate = Gate::default();
        app.mock().model([Reply::says(words.concat()).trickling(Duration::from_millis(10)).pausing_at(40, &gate)]);
        let listen = async |number| {
            let mut events = app.stream(&format!("t{number}/run"), json!({ "workflow": "talk" })).await;
            events.text_up_to(&words[..40].concat()).await;
            events
        };
        let streams = futures_util::future::join_all((0..24).map(listen)).await;
        gate.open();
        for mut events in streams {
            let rest = events.rest().await;
            let tokens = rest.iter().filter(|event| event["type"] == "token");
            assert_eq!(tokens.map(|token| token["text"].as_str().unwrap()).collect::<String>(), words[40..].concat());
            assert_eq!(rest.last().unwrap()["type"], "run.completed");
        }
        assert_eq!(app.mock().count(MODEL), 24 * (round + 1));
    }
}
