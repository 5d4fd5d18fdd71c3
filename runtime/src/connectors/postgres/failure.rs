//! PostgreSQL's errors, as errors that a follower retries or stops at.

use clickhouse_sink::{Error, ErrorKind};

/// The classes of error codes that no retry mends: an unsupported feature, bad data, a refused login, an unknown
/// database or schema, and a bad statement or a missing grant.
const LASTING: [&str; 6] = ["0A", BAD_DATA, "28", "3D", "3F", "42"];
const BAD_DATA: &str = "22";

pub(super) fn failed(cause: sqlx::Error) -> Error {
    let is_lasting = match &cause {
        sqlx::Error::Database(error) => error.code().is_some_and(|code| LASTING.iter().any(|it| code.starts_with(it))),
        sqlx::Error::Configuration(_) | sqlx::Error::PoolClosed | sqlx::Error::ColumnDecode { .. } => true,
        _ => false,
    };
    let kind = if is_lasting { ErrorKind::EventStore } else { ErrorKind::Unavailable };
    if let Some(error) = cause.as_database_error()
        && let Some(code) = error.code().filter(|code| code.starts_with(BAD_DATA))
    {
        // Such a message goes on to quote the value.
        let start = error.message().split([':', '"']).next().unwrap_or_default().trim_end();
        return Error::new(kind, format!("PostgreSQL: {start} (SQLSTATE {code})"));
    }
    if cause.as_database_error().is_some_and(|error| error.message().contains("parameter: extra_float_digits")) {
        let message = "the pooler refuses a setting that `sqlx` sends: use `EventTable::connect`, or give the pool's \
                       options `extra_float_digits(None)`";
        return refused(message.to_owned());
    }
    Error::new(kind, format!("PostgreSQL: {cause}")).with_source(cause)
}

/// An error that says what to change in the table, or in its description.
pub(super) fn refused(message: String) -> Error {
    Error::new(ErrorKind::EventStore, message)
}
