//! A commit that the tables should have.

use super::keys::Key;
use crate::commit::json::sets::Place;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::digest::Digest;
use crate::schema::table::TableKind;
use crate::sink::block::order::key;

#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub(crate) key: Key<'a>,
    /// The commit's time, if it is known.
    pub(crate) millis: Option<i64>,
    /// The tables to look in. Those that the schema does not have are left out.
    pub(crate) tables: Tables,
    /// Without this, only the key is looked up, and only in the commit's month.
    pub(crate) content: Option<Content<'a>>,
}

/// What a commit's rows must say.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    pub(crate) digest: Digest,
    /// The lists whose order does not count.
    pub(crate) sets: &'a [Place],
    /// The size of the commit's text.
    pub(crate) bytes: usize,
}

/// A set of the tables that hold commits. Its number is part of the samples' stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tables(pub(crate) u8);

impl<'a> Wanted<'a> {
    /// The commit in any form.
    pub(crate) fn key_of(row: &Row<'a>) -> Self {
        let tables = if row.events().len() > 0 { Tables::ALL } else { Tables::ALL.without(TableKind::Events) };
        Self { key: key(row), millis: Some(row.millis), tables, content: None }
    }

    /// The commit in this form, but for the order of the lists at the places `sets`.
    pub(crate) fn content_of(row: &Row<'a>, sets: &'a [Place]) -> Self {
        let content = Content { digest: Digest::of(row, sets), sets, bytes: row.size() };
        Self { tables: Tables::ALL, content: Some(content), ..Self::key_of(row) }
    }

    /// What the commit adds to a [`Piece`](super::keys::Piece).
    pub(crate) fn size(&self) -> (Key<'_>, usize) {
        (self.key, self.content.map_or(0, |content| content.bytes))
    }
}

impl Tables {
    pub(crate) const ALL: Self = Self(7);

    pub(crate) fn number_of(kind: TableKind) -> u8 {
        match kind {
            TableKind::State => 1,
            TableKind::History => 2,
            TableKind::Events => 4,
            TableKind::Followers => 0,
        }
    }

    pub(crate) fn of(kinds: &[TableKind]) -> Self {
        kinds.iter().copied().fold(Self::default(), Self::with)
    }

    pub(crate) fn with(self, kind: TableKind) -> Self {
        Self(self.0 | Self::number_of(kind))
    }

    pub(crate) fn without(self, kind: TableKind) -> Self {
        Self(self.0 & !Self::number_of(kind))
    }

    pub(crate) fn has(self, kind: TableKind) -> bool {
        self.0 & Self::number_of(kind) != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}
