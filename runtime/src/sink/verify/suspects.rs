//! Goes through the sorted records, and picks out the commits whose hashes disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::record::{Expected, Key, Record};
use super::report::Verification;
use super::sorter::Sorted;
use crate::schema::table::TableKind;
use crate::sink::compare::keys::Piece;
use crate::sink::compare::retentions::Retentions;
use crate::sink::compare::wanted::Tables;

/// A commit that some tables seem to lack, to have in another form, or to have although the source does not.
pub(super) struct Suspect {
    pub(super) key: Key,
    /// `None` if the source does not have the commit.
    pub(super) expected: Option<Expected>,
    pub(super) tables: Tables,
}

/// What one table has of one commit, on all replicas.
#[derive(Clone, Copy, PartialEq)]
enum Rows {
    /// Each replica has the commit as the source has it.
    Equal,
    /// Some replica has rows that the source does not give.
    Unequal,
    /// Some replica has no row, and the other replicas have the commit as the source has it.
    Absent,
}

/// The hash of each row of one commit, with the row's table and replica.
struct Hashes(Vec<(TableKind, u64, u64)>);

/// What the search remembers of the aggregate whose commits it is reading.
#[derive(Default)]
struct Aggregate {
    /// The highest commit so far that the state table must have, unless that table has a later version.
    latest: Option<Suspect>,
    /// The version in each replica's state table.
    state_versions: BTreeMap<u64, u64>,
}

pub(super) struct Search {
    records: Sorted,
    /// The first table is the one that commits are written to.
    tables: &'static [TableKind],
    replicas: BTreeSet<u64>,
    retentions: Retentions,
    aggregate: Aggregate,
    pub(super) report: Verification,
}

impl Search {
    pub(super) fn new(
        records: Sorted,
        tables: &'static [TableKind],
        replicas: BTreeSet<u64>,
        retentions: Retentions,
    ) -> Self {
        Self { records, tables, replicas, retentions, aggregate: Aggregate::default(), report: Verification::default() }
    }

    /// About as many suspects as one query can look up. It is empty at the end.
    pub(super) fn next_suspects(&mut self) -> io::Result<Vec<Suspect>> {
        let (mut suspects, mut piece) = (Vec::new(), Piece::default());
        while let Some(key) = self.records.peek().map(Key::of).filter(|_| !piece.is_overfull()) {
            let mut keep = |commit: Option<Suspect>| {
                if let Some(suspect) = commit.filter(|commit| !commit.tables.is_empty()) {
                    piece.add(suspect.key.parts(), suspect.expected.as_ref().map_or(0, |commit| commit.bytes));
                    suspects.push(suspect);
                }
            };
            let commit = self.read_commit(key)?;
            let ends_aggregate = !self.records.peek().is_some_and(|next| commit.key.has_aggregate_of(next));
            // Only the aggregate's end shows whether the state table needs this commit, so the commit is held back.
            let may_be_latest =
                commit.expected.as_ref().is_some_and(|commit| self.is_required(TableKind::State, commit));
            keep(if may_be_latest { self.aggregate.latest.replace(commit) } else { Some(commit) });
            if ends_aggregate {
                keep(self.end_aggregate());
            }
        }
        Ok(suspects)
    }

    /// Reads and counts one commit. Its `tables` leave out a state table that merely lacks the commit.
    fn read_commit(&mut self, key: Key) -> io::Result<Suspect> {
        let (mut expected, mut hashes) = (None::<Expected>, Hashes(Vec::new()));
        while self.records.peek().is_some_and(|record| key.is_of(record)) {
            match key.read(&self.records.next()?.unwrap_or_default()) {
                Record::Row { table, replica, hash } => {
                    hashes.0.push((table, replica, hash));
                    self.aggregate.state_versions.extend((table == TableKind::State).then(|| (replica, key.version())));
                }
                Record::Commit(later) => {
                    let is_recent = later.is_recent || expected.is_some_and(|earlier| earlier.is_recent);
                    expected = Some(Expected { is_recent, ..later });
                }
            }
        }
        let mut tables = Tables::default();
        for &table in self.tables {
            let is_suspect = match hashes.compare(table, &self.replicas, expected.as_ref()) {
                Rows::Equal => false,
                Rows::Unequal => true,
                Rows::Absent => {
                    table != TableKind::State && expected.as_ref().is_some_and(|it| self.is_required(table, it))
                }
            };
            tables = if is_suspect { tables.with(table) } else { tables };
        }
        if let Some(commit) = &expected {
            self.count(commit, hashes.0.iter().any(|(table, ..)| *table == self.tables[0]));
        }
        Ok(Suspect { key, expected, tables })
    }

    /// The aggregate's latest commit, now also compared with the state table's version.
    fn end_aggregate(&mut self) -> Option<Suspect> {
        let Aggregate { latest, state_versions } = std::mem::take(&mut self.aggregate);
        let mut latest = latest?;
        if self.replicas.iter().any(|replica| state_versions.get(replica) < Some(&latest.key.version())) {
            latest.tables = latest.tables.with(TableKind::State);
        }
        Some(latest)
    }

    /// Whether this table must have a row of the commit or, if it is the state table, of a later commit.
    fn is_required(&self, table: TableKind, commit: &Expected) -> bool {
        let digest = &commit.digest;
        let has_rows = table != TableKind::Events || digest.events != 0;
        has_rows && !commit.is_recent && self.retentions.of(table).keeps(digest.millis)
    }

    /// `is_stored` says whether the table that commits are written to has this commit.
    fn count(&mut self, commit: &Expected, is_stored: bool) {
        self.report.commits += 1;
        if !is_stored && commit.is_recent {
            self.report.pending += 1;
        } else if !is_stored && self.tables[0].keeps_history() && !self.is_required(self.tables[0], commit) {
            self.report.expired += 1;
        }
    }
}

impl Hashes {
    fn compare(&self, table: TableKind, replicas: &BTreeSet<u64>, expected: Option<&Expected>) -> Rows {
        let mut rows = Rows::Equal;
        for &replica in replicas {
            let hashes = self.0.iter().filter(|row| (row.0, row.1) == (table, replica)).map(|row| row.2);
            match hashes.reduce(u64::wrapping_add) {
                None => rows = Rows::Absent,
                sum if sum == expected.map(|commit| commit.hashes.in_table(table)) => {}
                Some(_) => return Rows::Unequal,
            }
        }
        rows
    }
}
