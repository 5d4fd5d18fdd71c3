//! Finds the commit for which the server refuses an insert.

use super::delivery::Delivery;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind};

/// Writes halves of the rows until one row is left, and returns an error that names that row's commit. The rows
/// before it are then stored. If the server refuses all rows alike, the error names the first commit.
pub(crate) async fn find_refused_commit(delivery: &Delivery, mut rows: &[Row<'_>], mut error: Error) -> Error {
    while rows.len() > 1 {
        let (first, second) = rows.split_at(rows.len() / 2);
        match delivery.write(first).await {
            Ok(()) => rows = second,
            Err(refusal) if refusal.code() == error.code() => (rows, error) = (first, refusal),
            Err(other) => return other,
        }
    }
    let message = format!("the commit {:.200} was refused: {error}", rows[0].commit_id());
    Error::new(ErrorKind::Rejected, message).with_code(error.code()).with_source(error)
}
