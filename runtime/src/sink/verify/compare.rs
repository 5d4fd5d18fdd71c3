//! Goes through the sorted records, and picks out the commits whose hashes disagree.

use std::io;

use super::record::{Content, Expected, Key};
use super::report::Verification;
use super::sorter::Sorted;
use crate::schema::table::TableKind;
use crate::sink::fill::keys::BYTES_PER_PIECE;
use crate::sink::fill::lookup::may_have_expired;

/// About the most text that the commits of one recheck have.
const BYTES_PER_RECHECK: usize = 8 << 20;

/// A commit that some tables seem to lack, to have in another form, or to have although the source does not.
pub(super) struct Suspect {
    pub(super) key: Key,
    pub(super) expected: Option<Expected>,
    pub(super) tables: Vec<TableKind>,
}

/// Each table, with the seconds for which it is sure to keep a commit if it has a TTL.
pub(super) struct Retentions(pub(super) Vec<(TableKind, Option<u64>)>);

impl Retentions {
    /// Whether this table must have a row of the commit or, if it is the state table, of a later commit.
    pub(super) fn requires(&self, kind: TableKind, commit: &Expected) -> bool {
        let is_kept = |&(table, seconds): &_| table == kind && !may_have_expired(commit.digest.millis, seconds);
        !commit.is_recent && (kind != TableKind::Events || commit.digest.events != 0) && self.0.iter().any(is_kept)
    }
}

pub(super) struct Comparison {
    pub(super) records: Sorted,
    pub(super) retentions: Retentions,
    pub(super) report: Verification,
    /// The aggregate's highest commit so far that the state table must have, unless that table has a later one.
    pub(super) awaited_in_state: Option<Suspect>,
}

impl Comparison {
    /// As many suspects as one recheck takes. It is empty at the end.
    pub(super) fn next_suspects(&mut self) -> io::Result<Vec<Suspect>> {
        let (mut suspects, mut key_bytes, mut bytes) = (Vec::new(), 0, 0);
        while key_bytes < BYTES_PER_PIECE && bytes < BYTES_PER_RECHECK {
            let Some(key) = self.records.peek().map(Key::of) else { break };
            for suspect in self.compare(key)?.into_iter().flatten().filter(|suspect| !suspect.tables.is_empty()) {
                let (tenant_id, aggregate_id, _) = suspect.key.parts();
                key_bytes += tenant_id.len() + aggregate_id.len() + 24;
                bytes += suspect.expected.map_or(0, |commit| commit.bytes);
                suspects.push(suspect);
            }
        }
        Ok(suspects)
    }

    /// Reads one commit's records. Returns the commits whose tables are now all compared.
    fn compare(&mut self, key: Key) -> io::Result<[Option<Suspect>; 2]> {
        let (mut expected, mut rows) = (None, Vec::new());
        while self.records.peek().is_some_and(|record| key.is_of(record)) {
            match key.content(&self.records.next()?.unwrap_or_default()) {
                Content::Row(kind, hash) => rows.push((kind, hash)),
                Content::Commit(mut commit) => {
                    commit.is_recent |= expected.is_some_and(|earlier: Expected| earlier.is_recent);
                    expected = Some(commit);
                }
            }
        }
        let sum = |kind| rows.iter().filter(|row| row.0 == kind).map(|row| row.1).reduce(u64::wrapping_add);
        let disagrees = |&kind: &TableKind| match (sum(kind), &expected) {
            (Some(sum), _) => expected.is_none_or(|commit| commit.hash_in(kind) != sum),
            (None, Some(commit)) => kind != TableKind::State && self.retentions.requires(kind, commit),
            (None, None) => false,
        };
        let tables = self.retentions.0.iter().map(|(kind, _)| *kind).filter(disagrees).collect();
        let is_last_of_aggregate = !self.records.peek().is_some_and(|record| key.has_aggregate_of(record));
        let is_in_state = sum(TableKind::State).is_some();
        if let Some(commit) = &expected {
            self.count(commit, sum(self.retentions.0[0].0).is_some());
        }

        let suspect = Suspect { key, expected, tables };
        let is_awaited = expected.is_some_and(|commit| self.retentions.requires(TableKind::State, &commit));
        let mut done = match (is_in_state, is_awaited) {
            (true, _) => [self.awaited_in_state.take(), Some(suspect)],
            (false, true) => [self.awaited_in_state.replace(suspect), None],
            (false, false) => [Some(suspect), None],
        };
        if is_last_of_aggregate && let Some(mut last) = self.awaited_in_state.take() {
            last.tables.push(TableKind::State);
            done[1] = Some(last);
        }
        Ok(done)
    }

    /// `is_stored` says whether the table that commits are written to has this commit.
    fn count(&mut self, commit: &Expected, is_stored: bool) {
        let (kind, _) = self.retentions.0[0];
        self.report.commits += 1;
        if !is_stored && commit.is_recent {
            self.report.pending += 1;
        } else if !is_stored && kind.keeps_history() && !self.retentions.requires(kind, commit) {
            self.report.expired += 1;
        }
    }
}
