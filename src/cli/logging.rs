use std::io::{self, BufWriter, IsTerminal, Write, stderr};
use std::time::Duration;

use jiff::fmt::temporal::DateTimePrinter;
use tracing::field::{Field, Visit};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// Logs to stderr: text for a terminal, and JSON lines for anything else. A thread of its own does
/// the writing, and drops lines rather than let a stuck reader stall the runs.
pub fn start(default_level: &str) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(16_384)
        .finish(Unhurried(BufWriter::with_capacity(64 << 10, stderr())));
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("warn,rmcp=off,heddle={default_level}")));
    let logger = tracing_subscriber::registry().with(filter);
    if stderr().is_terminal() {
        logger.with(tracing_subscriber::fmt::layer().with_target(false).with_writer(writer)).init();
    } else {
        logger.with(JsonLines(writer)).init();
    }
    guard
}

/// Each node logs two lines, and the library's own JSON took nearly as long as running the node.
struct JsonLines(NonBlocking);

impl<S: tracing::Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
        let mut line = Line(Vec::with_capacity(512));
        line.push([r#"{"timestamp":""#]);
        let _ = TIME.print_timestamp(&jiff::Timestamp::now(), &mut line.0);
        line.push([r#"","level":""#, event.metadata().level().as_str(), "\""]);
        event.record(&mut line);
        line.push(["}\n"]);
        let _ = self.0.clone().write_all(&line.0);
    }
}

struct Line(Vec<u8>);

impl Line {
    fn push<const N: usize>(&mut self, parts: [&str; N]) {
        parts.iter().for_each(|part| self.0.extend_from_slice(part.as_bytes()));
    }

    /// A field's name is an identifier in the source, and needs no escaping.
    fn add(&mut self, field: &Field, value: impl serde::Serialize) {
        self.push([",\"", field.name(), "\":"]);
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

macro_rules! record_as_they_are {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(&mut self, field: &Field, value: $type) {
            self.add(field, value);
        })*
    };
}

impl Visit for Line {
    record_as_they_are!(record_str: &str, record_u64: u64, record_i64: i64, record_f64: f64, record_bool: bool);

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.add(field, format_args!("{value:?}"));
    }
}

/// Rests after each flush while lines gather. Waking for every line took a tenth of a busy server's CPU.
struct Unhurried<W>(W);

impl<W: Write> Write for Unhurried<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect(|()| std::thread::sleep(Duration::from_millis(10)))
    }
}
