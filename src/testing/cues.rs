//! What is left of a test's script. Each entry is used once.

use std::collections::VecDeque;

use indexmap::IndexMap;

use super::compare::fits;
use super::file::{CallResult, ModelReply, Ruling, Section, Test};
use crate::journal::Path;
use crate::value::{Json, counted};

pub struct Cues<'a> {
    replies: Queues<'a, ModelReply>,
    /// By the section's key.
    results: IndexMap<&'static str, Queues<'a, CallResult>>,
    decisions: Queues<'a, Ruling>,
}

struct Queues<'a, T>(IndexMap<&'a str, VecDeque<&'a T>>);

impl<'a> Cues<'a> {
    pub fn of(test: &'a Test) -> Self {
        let results = test.results().into_iter().map(|(key, section)| (key, Queues::of(section))).collect();
        Self { replies: Queues::of(&test.replies), results, decisions: Queues::of(&test.decisions) }
    }

    pub fn reply(&mut self, path: &Path) -> Option<&'a ModelReply> {
        self.replies.take(&names(path), |_| true)
    }

    pub fn decision(&mut self, path: &Path) -> Option<&'a Ruling> {
        self.decisions.take(&names(path), |_| true)
    }

    /// From the list under `tool` if there is one, and else under the node.
    pub fn result(&mut self, section: &str, tool: Option<&str>, path: &Path, args: &Json) -> Option<&'a CallResult> {
        let names = names(path);
        let is_for_it = |entry: &CallResult| {
            entry.node.as_ref().is_none_or(|node| names.contains(node))
                && entry.args.clone().is_none_or(|wanted| fits(args, &wanted.into()))
        };
        self.results[section].take(&tool.map_or_else(|| names.to_vec(), |tool| vec![tool.into()]), is_for_it)
    }

    /// One complaint for each list that has entries left.
    pub fn unused(&self) -> Vec<String> {
        let results = self.results.iter().flat_map(|(section, queues)| queues.unused(section));
        self.replies.unused("replies").chain(results).chain(self.decisions.unused("decisions")).collect()
    }
}

/// What a task goes by, the most exact first: `dig[2]/search`, `dig/search`, `search`.
fn names(path: &Path) -> [String; 3] {
    [path.to_string(), path.nodes().collect::<Vec<_>>().join("/"), path.node().into()]
}

impl<'a, T> Queues<'a, T> {
    fn of(section: &'a Section<T>) -> Self {
        Self(section.iter().map(|(key, list)| (key.as_str(), list.iter().collect())).collect())
    }

    fn take(&mut self, keys: &[String], is_wanted: impl Fn(&T) -> bool) -> Option<&'a T> {
        keys.iter().find_map(|key| {
            let queue = self.0.get_mut(key.as_str())?;
            queue.remove(queue.iter().position(|entry| is_wanted(entry))?)
        })
    }

    fn unused(&self, section: &str) -> impl Iterator<Item = String> {
        let left = self.0.iter().filter(|(_, queue)| !queue.is_empty());
        left.map(move |(key, queue)| {
            format!("`{section}.{key}` has {} that the run never used", counted(queue.len(), "item"))
        })
    }
}
