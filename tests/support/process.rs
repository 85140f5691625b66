//! Child processes: the binary under test, and the programs that drive it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Value, eventually};

/// With an empty environment, so that nobody's real keys or proxies take part.
pub fn heddle(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("HEDDLE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_heddle").into()));
    command.args(args).env_clear().stdin(Stdio::null());
    command
}

pub struct Process {
    child: Child,
    /// Standard output and error together.
    output: Arc<Mutex<String>>,
    readers: Vec<std::thread::JoinHandle<()>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = Arc::<Mutex<String>>::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let readers = pipes.map(|pipe| {
            let output = output.clone();
            std::thread::spawn(move || {
                BufReader::new(pipe).lines().map_while(Result::ok).for_each(|line| *output.lock() += &(line + "\n"))
            })
        });
        Self { child, output, readers: readers.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Closes its input, and waits for it to end.
    pub fn finish(&mut self) {
        let _ = self.child.wait();
    }

    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    pub async fn line_with(&self, text: &str) -> String {
        eventually(&format!("a line with {text:?}"), async || {
            let has_exited = self.readers.iter().all(|reader| reader.is_finished());
            let found = self.output.lock().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(found.is_some() || !has_exited, "the process ended without printing {text:?}");
            found
        })
        .await
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()]).status();
        assert!(sent.unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        let is_read = |readers: &[std::thread::JoinHandle<()>]| readers.iter().all(|reader| reader.is_finished());
        eventually("the process to end", async || self.child.try_wait().unwrap().filter(|_| is_read(&self.readers)))
            .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let output = self.output();
        if std::thread::panicking() {
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "--- the end of the process's output ---\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        } else {
            assert!(!output.contains("panicked"), "{output}");
        }
    }
}

/// A command that has run to its end.
pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ended {
    pub fn of(command: &mut Command, typed: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that asks nothing may have ended already.
        let _ = child.stdin.take().unwrap().write_all(typed.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    /// Checks the exit code, and that each text was printed.
    #[track_caller]
    pub fn expect(self, code: i32, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert_eq!(self.code, code, "{all}");
        for text in texts {
            assert!(all.contains(text), "{text:?} is not in:\n{all}");
        }
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.expect(0, &[]).out).unwrap()
    }
}

/// Runs a command in a project's folder.
/// `heddle check`.
pub fn check_project(folder: &std::path::Path) -> Ended {
    Ended::of(heddle(&["check", "--config", "."]).current_dir(folder), "")
}

/// A program of `tests/clients`, which takes commands as lines and numbers its answers.
pub struct Driver {
    pub process: Process,
    sent: usize,
}

impl Driver {
    pub fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::piped());
        Self { process: Process::spawn(command), sent: 0 }
    }

    pub fn send(&mut self, command: Value) -> usize {
        self.process.write_line(&command.to_string());
        self.sent += 1;
        self.sent
    }

    pub async fn answer(&self, number: usize) -> Value {
        let line = self.process.line_with(&format!("answer {number}: ")).await;
        let answer: Value = serde_json::from_str(line.split_once(": ").unwrap().1).unwrap();
        assert!(answer["warnings"].as_array().is_none_or(Vec::is_empty), "{}", answer["warnings"]);
        answer
    }

    pub async fn ask(&mut self, command: Value) -> Value {
        let number = self.send(command);
        self.answer(number).await
    }
}
