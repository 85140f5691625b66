//! Jinja templates and expressions, compiled once. Data is never evaluated: only what a project's
//! files hold is ever compiled.

mod attribute;
mod convert;
mod data;
mod dialect;
mod flow;
mod inspect;
mod ordering;
mod program;
mod selector;
mod strict;
mod tojson;

use std::sync::Arc;

pub use convert::{as_text, from_json, to_json};
pub use data::Data;
pub use dialect::percent_encode;
pub use inspect::Usage;
pub use minijinja::Value;
use minijinja::machinery::{Token, tokenize};
pub use program::Error;
use program::{Kind, Program};
use schemars::JsonSchema;
pub use selector::Selector;
use serde::{Deserialize, Serialize};
pub use strict::remove_author_hint;

use crate::value::Json;

/// Text with `{{ … }}` in it. Exactly one `{{ … }}` keeps its value's type.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub struct Template {
    source: Arc<str>,
    /// None for plain text.
    program: Option<Arc<Program>>,
}

impl Template {
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn as_literal(&self) -> Option<&str> {
        self.program.is_none().then_some(&self.source)
    }

    pub fn value(&self, context: &Value) -> Result<Json, Error> {
        self.program.as_ref().map_or_else(|| Ok(self.source().into()), |program| program.json(context))
    }

    pub fn text(&self, context: &Value) -> Result<String, Error> {
        self.value(context).map(convert::as_text)
    }

    pub fn usage(&self) -> Usage {
        self.program.as_ref().map_or_default(|program| program.usage())
    }

    /// Compiles a template whose printed values are percent-encoded.
    pub fn for_url(source: &str) -> Result<Self, String> {
        Self::compile(source, Kind::Url, source)
    }

    fn compile(source: &str, kind: Kind, code: &str) -> Result<Self, String> {
        let has_code = ["{{", "{%", "{#"].iter().any(|mark| source.contains(mark));
        Ok(Self {
            source: source.into(),
            program: has_code.then(|| Program::new(kind, code)).transpose()?.map(Arc::new),
        })
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        match sole_expression(source.trim()) {
            Some(inside) => Self::compile(&source, Kind::Expression, inside),
            None => Self::compile(&source, Kind::Text, &source),
        }
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source.to_string()
    }
}

fn sole_expression(source: &str) -> Option<&str> {
    let mut tokens = tokenize(source, false, Default::default()).map_while(Result::ok);
    let (Token::VariableStart, open) = tokens.next()? else { return None };
    let (_, close) = tokens.find(|(token, _)| matches!(token, Token::VariableEnd))?;
    (close.end_offset as usize == source.len()).then(|| &source[open.end_offset as usize..close.start_offset as usize])
}

/// A bare expression that is true or false.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub struct Condition {
    source: String,
    program: Arc<Program>,
}

impl Condition {
    pub fn source(&self) -> &str {
        &self.source
    }

    /// A missing value is an error, not `false`: a misspelt key must not steer a run past a check.
    pub fn holds(&self, context: &Value) -> Result<bool, Error> {
        self.program.is_true(context)
    }

    pub fn usage(&self) -> Usage {
        self.program.usage()
    }
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.trim_start().starts_with("{{") {
            return Err("a condition is a bare expression\nleave out the `{{` and `}}`".into());
        }
        Ok(Self { program: Arc::new(Program::new(Kind::Expression, &source)?), source })
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.source
    }
}
