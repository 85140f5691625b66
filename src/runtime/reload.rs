//! Whether this replica serves what the project's files say.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::Runtime;

/// The result of the last reload on the replica that answered.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ReloadStatus {
    /// Null unless the last edit was rejected, in which case the previous workflows are still served.
    pub rejected: Option<RejectedReload>,
    /// Whether `heddle.yaml` has changed since the server started.
    pub restart_required: bool,
    /// One entry for each file in `knowledge/` that is not indexed, as `PATH: MESSAGE`.
    pub knowledge_errors: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct RejectedReload {
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
    /// A fault in a file has the form `PATH:LINE: MESSAGE`.
    pub errors: Vec<String>,
}

impl Runtime {
    pub fn get_reload_status(&self) -> ReloadStatus {
        let knowledge_errors = self.library().indexing_errors.lock().clone();
        ReloadStatus { knowledge_errors, ..self.reload_status.lock().clone() }
    }
}
