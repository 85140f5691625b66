//! Heddle hosts durable multi-agent LLM workflows. Most people run the `heddle` command. This library puts the same
//! engine inside a program of your own, where a tool can be a Rust function.
//!
//! Start at [`Heddle`]. This is `examples/embedded/main.rs`:
//!
//! ```no_run
#![doc = include_str!("../examples/embedded/main.rs")]
//! ```

mod access;
mod actions;
mod adapters;
mod api;
#[doc(hidden)]
pub mod cli;
mod console;
mod engine;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod journal;
mod project;
mod reload;
mod retrieval;
mod runtime;
mod schedules;
mod script;
mod server;
mod service;
mod settings;
#[cfg(test)]
mod simulation;
mod state;
mod store;
mod telemetry;
mod template;
mod testing;
mod transport;
mod value;
mod webhooks;
mod workflow;
mod yaml;

pub use host::{Builder, Call, Decision, Error, Failure, Heddle, Interrupt, Progress, Run, Status, ToolError};
