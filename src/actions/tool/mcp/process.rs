//! An MCP server that is a child process. Its output passes through here, because the SDK would round long numbers.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use indexmap::IndexMap;
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::child_process::process_wrap::tokio::{self as process_wrap, ChildWrapper, CommandWrap};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, ReadHalf, WriteHalf};
use tokio::process::{ChildStderr, ChildStdout, Command};

use super::preserve_numbers;
use crate::transport::LARGEST_ANSWER;

/// How long a server may take to exit after its standard input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const PIPE_CAPACITY: usize = 64 << 10;

type Transport = AsyncRwTransport<RoleClient, ReadHalf<DuplexStream>, WriteHalf<DuplexStream>>;

/// Dropping the transport stops the process.
pub fn spawn_server(
    program: &str,
    arguments: &[String],
    variables: &IndexMap<String, SecretString>,
) -> io::Result<Transport> {
    let inherited = ["PATH", "HOME", "SYSTEMROOT"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(inherited)
        .envs(variables.iter().map(|(name, value)| (name, value.expose_secret())))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut command = CommandWrap::from(command);
    // In its own group, a Ctrl-C meant for Heddle does not interrupt its calls, and its children are stopped with it.
    #[cfg(unix)]
    command.wrap(process_wrap::ProcessGroup::leader());
    #[cfg(windows)]
    command.wrap(process_wrap::JobObject);
    let mut child = command.spawn()?;
    tokio::spawn(relay_log(program.to_owned(), child.stderr().take().expect("stderr is piped")));
    let (client_end, server_end) = tokio::io::duplex(PIPE_CAPACITY);
    tokio::spawn(supervise_process(child, server_end));
    let (reader, writer) = tokio::io::split(client_end);
    Ok(AsyncRwTransport::new(reader, writer).with_max_line_length(LARGEST_ANSWER))
}

async fn supervise_process(mut child: Box<dyn ChildWrapper>, pipe: DuplexStream) {
    let mut stdin = child.stdin().take().expect("stdin is piped");
    let stdout = child.stdout().take().expect("stdout is piped");
    let (mut requests, responses) = tokio::io::split(pipe);
    tokio::select! {
        _ = tokio::io::copy(&mut requests, &mut stdin) => {}
        _ = relay_messages(stdout, responses) => {}
    }
    drop((requests, stdin));
    let _ = tokio::time::timeout(EXIT_TIMEOUT, child.wait()).await;
    // This fails if the whole group has already exited.
    let _ = Box::into_pin(child.kill()).await;
}

async fn relay_messages(stdout: ChildStdout, mut responses: WriteHalf<DuplexStream>) -> io::Result<()> {
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        // A longer line is relayed in parts, and the SDK rejects it.
        if (&mut stdout).take(LARGEST_ANSWER as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        responses.write_all(&preserve_numbers(&line)).await?;
    }
}

/// A server may log its arguments, sensitive ones too, so its lines are shown only when asked for.
async fn relay_log(program: String, log: ChildStderr) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        tracing::debug!(program, line = &*String::from_utf8_lossy(&line), "an MCP server logged");
    }
}
