//! Finds out whether the server refuses an insert because of one commit.

use super::delivery::Delivery;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::fold::rules::Fault;
use crate::sink::server::failure::{MISSING_OBJECT, has_code};

/// Whether one commit of an insert may have caused this error.
pub(crate) fn may_be_one_commits_fault(error: &Error) -> bool {
    !error.is_transient() && error.code().is_some() && !has_code(error, MISSING_OBJECT)
}

/// Writes rows whose insert the server has refused, in ever smaller pieces, up to the first commit that the server
/// refuses. Returns `None` if the refusal has passed and all rows are stored. It blames a commit only if the server
/// takes an insert without that commit.
pub(crate) async fn store_after_refusal(delivery: &Delivery, rows: &[Row<'_>]) -> Result<Option<Fault>> {
    let mut pieces = vec![rows];
    while let Some(piece) = pieces.pop() {
        match (delivery.write(piece).await, piece) {
            (Ok(()), _) => {}
            (Err(error), _) if error.is_transient() || error.code().is_none() => return Err(error),
            (Err(_), [row]) => {
                delivery.send_empty_insert().await?;
                // The refusal may have passed just before the empty insert.
                if let Err(error) = delivery.write(piece).await {
                    return if error.is_transient() { Err(error) } else { Ok(Some(blame(row, error))) };
                }
            }
            (Err(_), _) => {
                let (first, second) = piece.split_at(piece.len() / 2);
                pieces.extend([second, first]);
            }
        }
    }
    Ok(None)
}

fn blame(row: &Row<'_>, error: Error) -> Fault {
    let message = format!("the commit {:.200} was refused: {error}", row.commit_id());
    let error = Error::new(ErrorKind::Rejected, message).with_code(error.code()).with_source(error);
    Fault::new(row.aggregate(), row.version, error)
}
