//! Classifies database errors by whether a retry can succeed.

use std::sync::Arc;

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Transient: no connection, a timeout, a lock conflict, a read-only server or a full disk.
    #[error("the database is unavailable: {0}")]
    Unavailable(Arc<sqlx::Error>),
    /// Transient: a request timed out inside this process while the database was accepting commits.
    #[error("the server is too busy to serve this thread in time")]
    Overloaded,
    /// Permanent, and caused by the data of one thread or request.
    #[error("the thread cannot be read or stored: {0}")]
    Unreadable(String),
    /// Permanent until an operator repairs the database: a missing privilege or table, or corruption.
    #[error("the database rejected the statement: {0}")]
    Rejected(Arc<sqlx::Error>),
}

impl StoreError {
    pub fn timed_out() -> Self {
        sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into()
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Overloaded)
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match classify_error(&error) {
            ErrorClass::Outage | ErrorClass::LockConflict => Self::Unavailable(Arc::new(error)),
            ErrorClass::InvalidData => Self::Unreadable(error.to_string()),
            ErrorClass::Permanent => Self::Rejected(Arc::new(error)),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum ErrorClass {
    /// The only class after which the transaction may have committed.
    Outage,
    LockConflict,
    InvalidData,
    Permanent,
}

/// Transient errors are listed, so that an unknown one is reported instead of being retried indefinitely.
pub(super) fn classify_error(error: &sqlx::Error) -> ErrorClass {
    use sqlx::Error;
    match error {
        Error::Database(error) => classify_database_error(&**error),
        Error::Io(_)
        | Error::Tls(_)
        | Error::Protocol(_)
        | Error::PoolTimedOut
        | Error::PoolClosed
        | Error::WorkerCrashed
        | Error::BeginFailed => ErrorClass::Outage,
        _ => ErrorClass::Permanent,
    }
}

fn classify_database_error(error: &dyn DatabaseError) -> ErrorClass {
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<SqliteError>().is_some() {
        classify_sqlite_code(code.parse().unwrap_or_default())
    } else {
        classify_sqlstate(&code)
    }
}

fn classify_sqlstate(sqlstate: &str) -> ErrorClass {
    match sqlstate.get(..2) {
        // Connection, transaction state (which includes read-only), resources, shutdown or cancellation, and I/O.
        Some("08" | "25" | "53" | "57" | "58") => ErrorClass::Outage,
        // Needs a repair, as when a published table has no replica identity.
        _ if sqlstate == "55000" => ErrorClass::Permanent,
        // A deadlock or serialization failure, and a lock timeout.
        Some("40" | "55") => ErrorClass::LockConflict,
        // An invalid value, a violated constraint, and a row beyond a size limit.
        Some("22" | "23" | "54") => ErrorClass::InvalidData,
        _ => ErrorClass::Permanent,
    }
}

fn classify_sqlite_code(extended_code: u32) -> ErrorClass {
    // The low byte is the primary result code.
    match extended_code & 0xff {
        // BUSY, LOCKED, NOMEM, READONLY, INTERRUPT, IOERR, FULL, CANTOPEN and PROTOCOL. The lock is on the whole file.
        5..=10 | 13..=15 => ErrorClass::Outage,
        // TOOBIG, CONSTRAINT and MISMATCH.
        18..=20 => ErrorClass::InvalidData,
        _ => ErrorClass::Permanent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_that_can_clear_without_a_repair_are_transient() {
        for sqlstate in ["08006", "25006", "53100", "57P01", "58030"] {
            assert_eq!(classify_sqlstate(sqlstate), ErrorClass::Outage, "{sqlstate}");
        }
        for sqlstate in ["42501", "42P01", "42703", "55000", "P0001", "XX001", ""] {
            assert_eq!(classify_sqlstate(sqlstate), ErrorClass::Permanent, "{sqlstate}");
        }
        assert_eq!(classify_sqlstate("40P01"), ErrorClass::LockConflict);
        assert_eq!(classify_sqlstate("23505"), ErrorClass::InvalidData);

        // FULL, IOERR_WRITE, CONSTRAINT_TRIGGER and CORRUPT.
        assert_eq!(
            [13, 778, 1811, 11].map(classify_sqlite_code),
            [ErrorClass::Outage, ErrorClass::Outage, ErrorClass::InvalidData, ErrorClass::Permanent]
        );
        assert!(!StoreError::from(sqlx::Error::ColumnNotFound("events".into())).is_transient());
        assert!(StoreError::timed_out().is_transient());
    }
}
