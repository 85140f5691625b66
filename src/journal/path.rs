use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A task's place in its run. `dig[2]/search` is the node `search` of the child workflow that item 2
/// of the node `dig` runs. A workflow's scope has the path of the task that runs it; the run's own
/// is empty, and that of a tool which is a workflow adds the call's number, as in `clerk#1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path(Arc<str>);

impl Path {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn with_node(&self, node: &Arc<str>) -> Self {
        Self(if self.is_root() { node.clone() } else { format!("{self}/{node}").into() })
    }

    pub fn with_item(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]").into())
    }

    pub fn node(&self) -> &str {
        self.nodes().next_back().unwrap_or_default()
    }

    /// From the run's own workflow down to this task.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').map(|part| part.split(['[', '#']).next().unwrap_or_default())
    }

    pub fn item(&self) -> Option<usize> {
        self.0.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()
    }

    /// The scope whose workflow declares this task's node.
    pub fn scope(&self) -> Self {
        self.0.rsplit_once('/').map_or_default(|(scope, _)| Self(scope.into()))
    }

    /// Who waits for this task: an item's node, or else whoever runs the node's scope.
    pub fn parent(&self) -> Self {
        match self.0.strip_suffix(']').and_then(|open| open.rsplit_once('[')) {
            Some((node, _)) => Self(node.into()),
            None => self.scope().task(),
        }
    }

    /// The task that runs the scope of this path.
    fn task(self) -> Self {
        match self.0.rsplit_once('#').filter(|(_, call)| !call.contains('/')) {
            Some((task, _)) => Self(task.into()),
            None => self,
        }
    }

    /// Whether `other` is this task, or something that it started.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '[', '#']))
    }

    pub fn depth(&self) -> usize {
        self.0.matches('/').count()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One of the things that a task waits for: a model, a tool, a person or a timer. They are numbered
/// in the order in which the task's action comes to them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(Path, usize)", into = "(Path, usize)")]
pub struct Site {
    pub path: Path,
    pub call: usize,
}

impl Site {
    /// Where the call's workflow runs, if its tool is one.
    pub fn scope(&self) -> Path {
        Path(format!("{}#{}", self.path, self.call).into())
    }
}

impl From<(Path, usize)> for Site {
    fn from((path, call): (Path, usize)) -> Self {
        Self { path, call }
    }
}

impl From<Site> for (Path, usize) {
    fn from(site: Site) -> Self {
        (site.path, site.call)
    }
}

#[cfg(test)]
impl From<&str> for Path {
    fn from(path: &str) -> Self {
        Self(path.into())
    }
}
