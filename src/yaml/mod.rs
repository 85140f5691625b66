//! Reads YAML into ordinary serde types, and reports every fault with its position.

mod environment;
mod fault;
mod reader;
mod tree;

use std::cell::RefCell;

use serde::de::DeserializeOwned;

pub use environment::Environment;
use fault::Fault;
pub use fault::{Faults, Source};
use tree::{Kind, Node};

/// One file on its way from text to a checked value.
pub struct Document {
    source: Source,
    root: Node,
    faults: RefCell<Vec<Fault>>,
}

impl Document {
    pub fn parse(source: Source) -> Self {
        let mut faults = Vec::new();
        let root = tree::parse(&source.text, &mut faults);
        Self { source, root, faults: faults.into() }
    }

    /// Fills in `${NAME}` and `${NAME:-default}`, and returns the variables that were used.
    pub fn substitute(&mut self, environment: &Environment) -> Vec<(String, String)> {
        let mut used = Vec::new();
        environment.substitute(&mut self.root, self.faults.get_mut(), &mut used);
        used
    }

    /// Reads as much as can be read. Faulty parts are left blank, so that the rest can still be
    /// checked; the value must not be used unless [`Self::finish`] reports nothing.
    pub fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        reader::read(&mut self.root, self.faults.get_mut())
    }

    pub fn root(&self) -> Place<'_> {
        Place { document: self, node: &self.root }
    }

    pub fn finish(self, all: &mut Faults) {
        all.add(self.source, self.faults.into_inner());
    }
}

/// A position in a document, at which a check can report a fault.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    document: &'a Document,
    node: &'a Node,
}

impl<'a> Place<'a> {
    fn entry(self, key: &str) -> Option<&'a tree::Entry> {
        match &self.node.kind {
            Kind::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// The value under `key`, or this place if the file has no such key.
    pub fn at(self, key: &str) -> Self {
        self.entry(key).map_or(self, |entry| Self { node: &entry.value, ..self })
    }

    pub fn has(self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// The key itself.
    pub fn key(self, key: &str) -> Self {
        self.entry(key).map_or(self, |entry| Self { node: &entry.key, ..self })
    }

    pub fn item(self, index: usize) -> Self {
        match &self.node.kind {
            Kind::List(items) => items.get(index).map_or(self, |node| Self { node, ..self }),
            _ => self,
        }
    }

    /// The first value within this place that is written as `text`.
    pub fn find(self, text: &str) -> Option<Self> {
        let found = self.node.find(&|node| matches!(&node.kind, Kind::Scalar { text: own, .. } if own == text));
        found.map(|node| Self { node, ..self })
    }

    /// The value written as `text`, or else this place.
    pub fn holding(self, text: &str) -> Self {
        self.find(text).unwrap_or(self)
    }

    /// Whether this very value could not be read.
    pub fn is_blank(self) -> bool {
        matches!(self.node.kind, Kind::Blank | Kind::Removed)
    }

    /// Whether some part of this place could not be read, which makes conclusions about it unsafe.
    pub fn is_damaged(self) -> bool {
        self.node.find(&|node| node.damaged.get()).is_some()
    }

    /// Reports what is allowed, but is probably not meant.
    pub fn warn(self, message: impl Into<String>, hint: impl Into<String>) {
        self.document.faults.borrow_mut().push(Fault::new(self.node.span.clone(), message, hint).into_warning());
    }

    /// Reports a fault, unless it only follows from a value that could not be read.
    pub fn fault(self, message: impl Into<String>, hint: impl Into<String>) {
        if !self.is_blank() {
            self.document.faults.borrow_mut().push(Fault::new(self.node.span.clone(), message, hint));
        }
    }
}
