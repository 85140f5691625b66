use super::Service;
use crate::access::{Caller, Right};
use crate::runtime::ReloadStatus;

impl Service {
    /// `None` unless `caller` is an operator, because the errors name the project's files and nodes.
    pub fn get_reload_status(&self, caller: &Caller) -> Option<ReloadStatus> {
        caller.has(Right::Oversee).then(|| self.runtime.get_reload_status())
    }
}
