//! Faults in users' files, printed the way a compiler prints them.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::value::counted;

pub struct Source {
    pub path: String,
    pub text: String,
}

#[derive(Debug, PartialEq)]
pub struct Fault {
    span: Range<usize>,
    message: String,
    hint: String,
    is_warning: bool,
}

impl Fault {
    pub fn new(span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { span, message: message.into(), hint: hint.into(), is_warning: false }
    }

    pub fn into_warning(self) -> Self {
        Self { is_warning: true, ..self }
    }
}

/// Every fault of a project and every warning, ready to print.
#[derive(Debug, Default)]
pub struct Faults {
    reports: Vec<String>,
    /// One line for each report that is not a warning.
    errors: Vec<String>,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Each as `PATH:LINE: MESSAGE`, without the source line, which can hold a secret.
    pub fn list_errors(&self) -> &[String] {
        &self.errors
    }

    /// A fault of a file as a whole.
    pub fn add_file(&mut self, path: &str, message: impl fmt::Display, hint: &str) {
        self.errors.push(format!("{path}:1: {message}"));
        self.reports.push(format!("error: {message}\n --> {path}:1:1\n  = help: {hint}"));
    }

    pub(super) fn add(&mut self, source: Source, mut faults: Vec<Fault>) {
        faults.sort_by(|a, b| (a.span.start, &a.message).cmp(&(b.span.start, &b.message)));
        faults.dedup();
        for Fault { span, message, hint, is_warning } in faults {
            let level = if is_warning { Level::WARNING } else { Level::ERROR };
            let span = source.text.floor_char_boundary(span.start)..source.text.floor_char_boundary(span.end);
            if !is_warning {
                let line_number = source.text[..span.start].matches('\n').count() + 1;
                self.errors.push(format!("{}:{line_number}: {message}", source.path));
            }
            let snippet =
                Snippet::source(&source.text).path(&source.path).annotation(AnnotationKind::Primary.span(span));
            let report = level.primary_title(message).element(snippet).element(Level::HELP.message(hint));
            self.reports.push(Renderer::plain().render(&[report]));
        }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for fault in &self.reports {
            writeln!(f, "{fault}\n")?;
        }
        let counts = [(self.errors.len(), "fault"), (self.reports.len() - self.errors.len(), "warning")];
        let found: Vec<_> =
            counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| counted(count, what)).collect();
        write!(f, "found {}", found.join(" and "))
    }
}

impl std::error::Error for Faults {}
