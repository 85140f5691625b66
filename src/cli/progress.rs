//! A run's events, as lines for a person at a terminal.

use console::{Term, style};

use super::output::{one_line, plain};
use crate::value::{Json, excerpt};

pub struct Progress {
    terminal: Term,
    /// The path of the node whose tokens the cursor stands behind.
    streaming: Option<Json>,
    is_read: bool,
}

impl Progress {
    pub fn new(terminal: Term) -> Self {
        Self { terminal, streaming: None, is_read: true }
    }

    fn write(&mut self, text: impl ToString) {
        let text = text.to_string();
        let written = self.terminal.write_str(&if self.terminal.features().colors_supported() {
            text
        } else {
            console::strip_ansi_codes(&text).into()
        });
        self.is_read &= written.is_ok();
    }

    pub fn show(&mut self, event: &Json) {
        let text = |key: &str| plain(event[key].as_str().unwrap_or_default());
        if event["type"] == "token" {
            if self.streaming.as_ref() != Some(&event["path"]) {
                self.end_line();
                self.streaming = Some(event["path"].clone());
                self.write("    ");
            }
            self.write(style(text("text").replace('\n', "\n    ")).dim());
            return;
        }
        let error = || one_line(event["error"]["message"].as_str().unwrap_or_default());
        let line = match event["type"].as_str().unwrap_or_default() {
            "node.started" => format!("{} {}", style("▸").cyan(), style(text("path")).bold()),
            "search.completed" if event["success"] == true => {
                let titles = event["result"].as_array().into_iter().flatten().filter_map(|hit| hit["title"].as_str());
                format!("    found: {}", one_line(&titles.collect::<Vec<_>>().join("; ")))
            }
            "tool.started" => format!("    calling {} {}", text("tool"), brief(&event["args"])),
            "tool.completed" if event["success"] == true => {
                format!("    {} answered {}", text("tool"), brief(&event["result"]))
            }
            "model.completed" | "tool.completed" if event["success"] == false => {
                format!("    {}", style(error()).yellow())
            }
            "node.failed" => format!("{} {}: {}", style("✗").red(), text("path"), error()),
            "timer.set" => format!("    waiting until {}", text("until")),
            "interrupt.resolved" => format!("    {}: {}", one_line(&text("by")), text("decision")),
            _ => return,
        };
        self.line(line);
    }

    pub fn line(&mut self, line: String) {
        self.end_line();
        self.write(line + "\n");
    }

    /// False once the reader has gone.
    pub fn is_read(&self) -> bool {
        self.is_read
    }

    pub fn end_line(&mut self) {
        if self.streaming.take().is_some() {
            self.write("\n");
        }
    }
}

/// What an interrupt asks, in a line or two.
pub fn question(interrupt: &Json) -> String {
    let title = interrupt["title"].as_str().unwrap_or("A decision is needed");
    let mut lines = vec![format!("{} {}", style("‖").yellow(), style(one_line(title.trim())).bold())];
    if let Some(tool) = interrupt["tool"].as_str() {
        lines.push(one_line(&format!("{tool} {}", interrupt["args"])));
    }
    if !interrupt["details"].is_null() {
        lines.push(one_line(&interrupt["details"].to_string()));
    }
    lines.join("\n    ")
}

fn brief(value: &Json) -> String {
    one_line(&excerpt(&value.to_string(), 200))
}

pub fn cost(cost: &Json) -> String {
    let tokens = format!("{} input and {} output tokens", cost["input_tokens"], cost["output_tokens"]);
    match cost["usd"].as_str().filter(|_| cost["unpriced_calls"] == 0) {
        Some(usd) => format!("${usd} for {tokens}"),
        None => format!("{tokens}, at an unknown price"),
    }
}
