//! Why a follower drops the work that it has in hand.

use crate::error::Error;

/// Why the follower's loop was interrupted. Unless it has an error, this instance then drops the commits that it has in
/// hand, and loads the row again.
pub(super) enum Interruption {
    /// The row has changed in a way that may be an erasure's.
    PossibleErasure,
    /// Another instance has saved its position.
    PositionMoved,
    /// The row has changed in another way, or is gone.
    RowChanged,
    Failed(Error),
    /// A rebuild must not go on, on whichever replica it is tried again.
    Refused(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
