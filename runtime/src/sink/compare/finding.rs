//! What a comparison finds.

use crate::schema::table::TableKind;

/// How one table on one replica has a commit, from the best case to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Stored,
    /// The state table has a later version of the aggregate.
    Superseded,
    /// The table lacks the commit, and its TTL deletes commits of that age.
    Expired,
    /// The table lacks the commit, and has a TTL whose form does not tell whether the commit is due.
    MayHaveExpired,
    /// Another replica has a newer copy of the commit, as when this replica has yet to apply a rebuild's swap.
    Outdated,
    /// With the names of the parts that differ.
    Different(Vec<&'static str>),
    Missing,
}

/// How one table has a commit, on all running replicas. Without replicas, the best and the worst status are the same.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) table: TableKind,
    pub(crate) best: Status,
    pub(crate) worst: Status,
}

impl Finding {
    /// Whether the commit must be written again. Where any replica has the commit, the others fetch it by themselves.
    pub(crate) fn needs_replay(&self) -> bool {
        self.best == Status::MayHaveExpired || self.is_lost()
    }

    /// Whether no replica has the commit as it should be, although no TTL can be the cause.
    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.best, Status::Different(_) | Status::Missing)
    }

    /// Whether a reader would miss the commit on some replica, or find it in another form.
    pub(crate) fn is_fault(&self) -> bool {
        self.worst >= Status::Outdated
    }
}
