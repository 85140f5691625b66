use crate::access::Denied;
use crate::engine::Refusal;
use crate::store::StoreError;
use crate::value::Invalid;
use crate::{retrieval, runtime};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(Invalid),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("{message}")]
    Unknown { code: &'static str, message: String },
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
}

impl Error {
    pub fn unknown(code: &'static str, message: impl Into<String>) -> Self {
        Self::Unknown { code, message: message.into() }
    }

    pub fn invalid(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid(Invalid { code, field: field.into(), message: message.into() })
    }
}

impl From<retrieval::Error> for Error {
    fn from(error: retrieval::Error) -> Self {
        match error {
            retrieval::Error::Invalid(invalid) => Self::Invalid(invalid),
            retrieval::Error::Store(error) => error.into(),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Runtime(refusal.into())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Runtime(error.into())
    }
}
