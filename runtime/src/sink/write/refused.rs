//! Finds out whether the server refuses an insert because of one commit.

use super::delivery::Delivery;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};

/// Writes rows whose insert the server has refused, in ever smaller pieces. Returns `Ok` if the refusal has passed and
/// all rows are stored. The error names a commit only if the server takes an insert without that commit.
pub(crate) async fn store_after_refusal(delivery: &Delivery, rows: &[Row<'_>]) -> Result<()> {
    let mut pieces = vec![rows];
    while let Some(piece) = pieces.pop() {
        match (delivery.write(piece).await, piece) {
            (Ok(()), _) => {}
            (Err(error), _) if error.is_transient() || error.code().is_none() => return Err(error),
            (Err(_), [row]) => {
                delivery.send_empty_insert().await?;
                // The refusal may have passed just before the empty insert.
                delivery.write(piece).await.map_err(|error| blame(row, error))?;
            }
            (Err(_), _) => {
                let (first, second) = piece.split_at(piece.len() / 2);
                pieces.extend([second, first]);
            }
        }
    }
    Ok(())
}

fn blame(row: &Row<'_>, error: Error) -> Error {
    if error.is_transient() {
        return error;
    }
    let message = format!("the commit {:.200} was refused: {error}", row.commit_id());
    Error::new(ErrorKind::Rejected, message).with_code(error.code()).with_source(error)
}
