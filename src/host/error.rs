use crate::api::Problem;
use crate::service;

/// Why Heddle did not start, or refused a request.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: &'static str,
    message: String,
}

impl Error {
    /// The same as in the HTTP API's errors, such as `thread_busy`. Unlike the message, it is stable.
    pub fn code(&self) -> &str {
        self.code
    }

    pub(super) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn cannot_start(cause: impl std::fmt::Display) -> Self {
        Self::new("cannot_start", format!("{cause:#}"))
    }
}

#[doc(hidden)]
impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::new(problem.code, problem.detail)
    }
}

#[doc(hidden)]
impl From<service::Error> for Error {
    fn from(error: service::Error) -> Self {
        Problem::from(error).into()
    }
}
