//! Running compiled Jinja under limits.

use std::error::Error as _;

use minijinja::{Environment, ErrorKind, Expression, Value};

use super::dialect::{self, Allowance};
use super::strict::{MissingKey, guard_lookups};
use super::{Usage, convert, ordering};
use crate::value::{Json, aside, excerpt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Expression,
    Text,
    /// Text in which printed values are percent-encoded.
    Url,
}

#[derive(Debug)]
pub struct Program {
    kind: Kind,
    source: String,
    /// The source as it is compiled.
    code: String,
    quick: Compiled,
}

#[derive(Debug)]
enum Compiled {
    Expression(Expression<'static, 'static>),
    Text(Environment<'static>),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// It was stopped for taking too much, and not for a mistake in its data.
    pub is_limit: bool,
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.message
    }
}

const NAME: &str = "template";

impl Program {
    pub fn new(kind: Kind, source: &str) -> Result<Self, String> {
        let compile = |code| {
            Compiled::new(kind, code, &dialect::QUICK).map_err(|error| {
                let is_from_c = source.contains("&&") || source.contains("||");
                let hint =
                    if is_from_c { "write `and`, `or` and `not`" } else { "check its brackets, quotes and operators" };
                format!("this is not valid Jinja: {}\n{hint}", error.detail().unwrap_or("syntax error"))
            })
        };
        let as_written = compile(source)?;
        let is_expression = kind == Kind::Expression;
        let code = ordering::rewrite(&guard_lookups(source, is_expression), is_expression);
        Ok(Self { kind, source: source.into(), quick: if code == source { as_written } else { compile(&code)? }, code })
    }

    pub fn json(&self, context: &Value) -> Result<Json, Error> {
        self.run(context, |value, allowance| convert::within(&value, allowance.bytes))
    }

    pub fn is_true(&self, context: &Value) -> Result<bool, Error> {
        self.run(context, |value, _| Ok(convert::defined(value)?.is_true()))
    }

    /// Nearly every template is done within a millisecond's allowance. One that is not starts again
    /// with the full allowance, out of the way of other runs.
    fn run<T>(
        &self,
        context: &Value,
        finish: impl Fn(Value, &Allowance) -> Result<T, minijinja::Error>,
    ) -> Result<T, Error> {
        let attempt = |compiled: &Compiled, allowance| finish(compiled.run(context.clone())?, allowance);
        let result = match attempt(&self.quick, &dialect::QUICK) {
            Err(error) if is_limit(&error) => {
                aside(|| attempt(&Compiled::new(self.kind, &self.code, &dialect::FULL)?, &dialect::FULL))
            }
            result => result,
        };
        result.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &minijinja::Error) -> Error {
        let line = self.source.lines().nth(error.line().unwrap_or(1).saturating_sub(1)).unwrap_or(&self.source);
        let cause = match (error.kind(), error.detail()) {
            _ if is_limit(error) => {
                format!(
                    "it passed the limit of {} operations, or of {} MiB for a value",
                    dialect::FULL.fuel,
                    dialect::FULL.bytes >> 20
                )
            }
            (ErrorKind::UndefinedError, _) => {
                let missing_key = error.source().and_then(|source| source.downcast_ref::<MissingKey>());
                missing_key.unwrap_or(&MissingKey::Unknown).to_string()
            }
            (kind, Some(detail)) => format!("{kind}: {}", excerpt(detail, 200)),
            (kind, None) => kind.to_string(),
        };
        Error { message: format!("`{}` failed: {cause}", excerpt(line.trim(), 120)), is_limit: is_limit(error) }
    }

    pub fn usage(&self) -> Usage {
        let variables = match &self.quick {
            Compiled::Expression(expression) => expression.undeclared_variables(false),
            Compiled::Text(environment) => {
                environment.get_template(NAME).map_or_default(|text| text.undeclared_variables(false))
            }
        };
        Usage::of(&self.source, self.kind == Kind::Expression, variables)
    }
}

fn is_limit(error: &minijinja::Error) -> bool {
    error.kind() == ErrorKind::OutOfFuel || error.source().and_then(|inner| inner.downcast_ref()).is_some_and(is_limit)
}

impl Compiled {
    fn new(kind: Kind, source: &str, allowance: &'static Allowance) -> Result<Self, minijinja::Error> {
        let mut environment = match kind {
            Kind::Expression => {
                return allowance.text.compile_expression_owned(source.to_owned()).map(Self::Expression);
            }
            Kind::Text => allowance.text.clone(),
            Kind::Url => allowance.url.clone(),
        };
        environment.add_template_owned(NAME, source.to_owned())?;
        Ok(Self::Text(environment))
    }

    fn run(&self, context: Value) -> Result<Value, minijinja::Error> {
        match self {
            Self::Expression(expression) => expression.eval(context),
            Self::Text(environment) => environment.get_template(NAME)?.render(context).map(Value::from),
        }
    }
}
