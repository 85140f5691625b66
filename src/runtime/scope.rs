//! The threads that an end user may use.

use std::sync::Arc;

use crate::engine::Thread;
use crate::value::Name;

#[derive(Clone)]
pub struct UserScope {
    pub user_id: Name,
    /// Those that their credential names, or else the public ones.
    pub workflows: Arc<[Name]>,
}

impl UserScope {
    pub fn has_workflow(&self, workflow: &str) -> bool {
        self.workflows.iter().any(|name| **name == *workflow)
    }

    pub fn has_thread(&self, thread: &Thread) -> bool {
        thread.user_id.as_ref() == Some(&self.user_id)
            && thread.workflow.as_ref().is_some_and(|workflow| self.has_workflow(workflow))
    }
}
