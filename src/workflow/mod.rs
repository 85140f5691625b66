//! The workflow language: YAML in, a checked and compiled graph out.

mod check;
mod definition;
mod drawing;
mod field;
mod graph;
mod output;
mod plan;
mod retrieval;
mod route;
mod sensitive;
mod tool;

pub use check::{
    Surroundings, check, check_format, check_known, check_name, check_properties, check_schema, check_usage,
};
pub use definition::{Action, Agent, Approval, Node, OnFailure, Workflow};
pub use field::{Field, InputRule};
pub use graph::{Graph, Laps};
pub use output::OutputFields;
pub use plan::Plan;
pub use retrieval::{AgentMemory, Arguments};
pub use route::END;
pub use sensitive::{Location, SensitiveFlows};
pub use tool::{Retry, Risk, ToolApproval, ToolSpec};
