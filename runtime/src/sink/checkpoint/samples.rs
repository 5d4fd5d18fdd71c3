//! A few commits of each insert that a follower has made. A server loses whole inserts, and mostly the newest. So if
//! the tables have the sampled commits, they have the others too. Each month of an insert becomes a part of its own,
//! and so counts as an insert here.

use std::collections::BTreeSet;

use crate::commit::row::borrowed_row::Row;
use crate::sink::block::order::key;
use crate::sink::compare::keys::Key;
use crate::sink::compare::wanted::{Tables, Wanted};

/// Beyond this many samples, two old samples are merged into one.
const MAX_SAMPLES: usize = 40;
/// The newest samples are never merged.
const NEVER_MERGED: usize = 16;
/// A merged sample can miss a loss. So a follower also goes back over merged samples this close before a loss.
const MARGIN: usize = 4;

/// The oldest sample comes first, and starts at the start of the store.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Samples(pub(super) Vec<Sample>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sample {
    /// How many inserts the sample stands for. 0 stands for all that an earlier release stored without samples.
    pub(super) inserts: u64,
    /// The source's position before those inserts.
    pub(super) after: Option<String>,
    /// An insert of one aggregate has one sampled commit, and any other insert has at least two.
    pub(super) commits: Vec<SampledCommit>,
}

/// The default value takes the place of a commit that was erased.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SampledCommit {
    pub(super) tenant_id: String,
    pub(super) aggregate_id: String,
    pub(super) version: u64,
    pub(super) millis: i64,
    /// The tables that must have the commit.
    pub(super) tables: Tables,
}

impl SampledCommit {
    /// `kept_in` has the tables of the schema.
    fn of(row: &Row<'_>, kept_in: Tables) -> Self {
        let (tenant_id, aggregate_id) = (row.tenant_id.to_owned(), row.aggregate_id.to_owned());
        let tables = Tables(Wanted::key_of(row).tables.0 & kept_in.0);
        Self { tenant_id, aggregate_id, version: row.version, millis: row.millis, tables }
    }

    fn key(&self) -> Key<'_> {
        (&self.tenant_id, &self.aggregate_id, self.version)
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        Wanted { key: self.key(), millis: Some(self.millis), tables: self.tables, content: None }
    }
}

impl Sample {
    /// Whether a loss of the sample's inserts could show.
    fn has_commits(&self) -> bool {
        self.commits.iter().any(|commit| !commit.tables.is_empty())
    }
}

impl Samples {
    /// The samples of a follower that has stored commits, and has taken no samples.
    pub(crate) fn unsampled() -> Self {
        Self(vec![Sample { inserts: 0, after: None, commits: Vec::new() }])
    }

    /// Whether commits were stored without samples, and no commit has been sampled since.
    pub(super) fn are_unsampled(&self) -> bool {
        *self == Self::unsampled()
    }

    /// Samples about `count` commits of an insert, which has the `rows` at these `positions`. They are the last commit
    /// among the rows, the first commit of another aggregate, and further commits of other aggregates.
    pub(crate) fn add(
        &mut self,
        after: Option<&str>,
        rows: &[Row<'_>],
        positions: &[usize],
        count: usize,
        kept_in: Tables,
    ) {
        let Some(&last) = positions.iter().max() else { return };
        let aggregate = |position: usize| (rows[position].tenant_id, rows[position].aggregate_id);
        // The positions are in the order of their keys, so the last commit's aggregate is one run of them.
        let start = positions.partition_point(|&other| aggregate(other) < aggregate(last));
        let end = positions.partition_point(|&other| aggregate(other) <= aggregate(last));
        let others = [&positions[..start], &positions[end..]].concat();
        let further = (0..count - 2).filter_map(|n| others.get(n * others.len() / (count - 2)));
        let chosen = BTreeSet::from_iter(others.iter().min().into_iter().chain(further).chain([&last]));
        let chosen = chosen.into_iter().map(|&position| &rows[position]);
        // Pages without commits may have come before the first insert, and reading them again does no harm.
        let after = after.filter(|_| !self.0.is_empty()).map(str::to_owned);
        self.push(Sample { inserts: 1, after, commits: chosen.map(|row| SampledCommit::of(row, kept_in)).collect() });
    }

    fn push(&mut self, sample: Sample) {
        self.0.push(sample);
        if self.0.len() > MAX_SAMPLES {
            self.merge_with_next(self.smallest_for_its_age());
        }
    }

    /// The first of the two neighbours that stand for the fewest inserts, relative to the inserts that came after them.
    /// Merging those two makes the samples grow sparser with age.
    fn smallest_for_its_age(&self) -> usize {
        let inserts = |samples: &[Sample]| samples.iter().map(|sample| sample.inserts).sum::<u64>() as f64;
        let size_for_age = |first: &usize| inserts(&self.0[*first..first + 2]) / inserts(&self.0[first + 2..]);
        let firsts = 0..self.0.len() - NEVER_MERGED - 1;
        firsts.min_by(|one, other| size_for_age(one).total_cmp(&size_for_age(other))).unwrap_or(0)
    }

    /// The merged sample keeps every second commit, and always the newest.
    fn merge_with_next(&mut self, index: usize) {
        let (newer, older) = (self.0.remove(index + 1), &mut self.0[index]);
        older.inserts = older.inserts.max(1) + newer.inserts;
        older.commits = older.commits.drain(..).chain(newer.commits).rev().step_by(2).collect();
        older.commits.reverse();
    }

    /// Each commit, with the index of its sample.
    pub(super) fn commits(&mut self) -> impl Iterator<Item = (usize, &mut SampledCommit)> {
        let samples = self.0.iter_mut().enumerate();
        samples.flat_map(|(index, sample)| sample.commits.iter_mut().map(move |commit| (index, commit)))
    }

    /// Makes the samples expect these corrections, which are in the order of their keys, in place of the originals.
    pub(crate) fn correct(&mut self, corrections: &[Row<'_>], kept_in: Tables) {
        for (_, commit) in self.commits().filter(|(_, commit)| !commit.tables.is_empty()) {
            if let Ok(found) = corrections.binary_search_by(|row| key(row).cmp(&commit.key())) {
                *commit = SampledCommit::of(&corrections[found], kept_in);
            }
        }
    }

    /// Forgets the commits of some aggregates, which are about to be erased.
    pub(crate) fn forget(&mut self, is_erased: impl Fn(&str, &str) -> bool) {
        for (_, commit) in self.commits().filter(|(_, commit)| is_erased(&commit.tenant_id, &commit.aggregate_id)) {
            *commit = SampledCommit::default();
        }
    }

    /// A loss of the newest inserts would not show if all their sampled commits are erased. This is the first of those
    /// inserts that may have other commits too, and so must be stored and sampled again.
    pub(crate) fn first_unproven(&self) -> Option<usize> {
        let first_erased = self.0.iter().rposition(Sample::has_commits).map_or(0, |index| index + 1);
        (first_erased..self.0.len()).find(|&index| self.0[index].inserts > 0 && self.0[index].commits.len() != 1)
    }

    /// The first sample whose inserts may be lost, if this sample is the first that shows a loss.
    pub(crate) fn start_of_loss(&self, lost: usize) -> usize {
        let first = (lost.saturating_sub(MARGIN)..lost).find(|&index| self.0[index].inserts != 1).unwrap_or(lost);
        // A sample whose commits are erased cannot show that its insert is there.
        self.0[..first].iter().rposition(Sample::has_commits).map_or(0, |index| index + 1)
    }

    /// Merges each sample whose position must go into the sample before it.
    pub(super) fn merge_away(&mut self, must_go: impl Fn(&Option<String>) -> bool) {
        for index in (1..self.0.len()).rev() {
            if must_go(&self.0[index].after) {
                self.merge_with_next(index - 1);
            }
        }
    }

    /// A position from before the newest inserts. `None` is the start of the store.
    pub(crate) fn earlier_position(&self) -> Option<String> {
        self.0.get(self.0.len().saturating_sub(NEVER_MERGED))?.after.clone()
    }

    /// Drops the samples of the newest batch, and returns the position before that batch.
    pub(super) fn rewind_last(&mut self) -> Option<String> {
        self.rewind_to(self.0.len().checked_sub(1)?)
    }

    /// Drops the samples from this one on, and returns the position from which the store must be read again.
    pub(crate) fn rewind_to(&mut self, first: usize) -> Option<String> {
        let after = self.0[first].after.clone();
        // The inserts of one batch share a position, so the batch's earlier inserts are read again too.
        self.0.truncate(self.0[..first].iter().rposition(|sample| sample.after != after).map_or(0, |index| index + 1));
        after
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::row::owned_row::OwnedRow;
    use crate::sql::fingerprint::Fingerprint;

    /// Samples an insert after the position `n`, with a commit of version `n` for each of these ids.
    fn add(samples: &mut Samples, n: u64, ids: &str) {
        let rows = Vec::from_iter(ids.chars().map(|id| OwnedRow::new(id.into(), n, Fingerprint(0))));
        let (positions, rows): (Vec<_>, Vec<_>) = rows.iter().map(OwnedRow::as_row).enumerate().unzip();
        samples.add(Some(&n.to_string()), &rows, &positions, 2, Tables::ALL);
    }

    #[test]
    fn after_a_loss_of_the_newest_inserts_the_rewind_covers_the_loss_and_not_much_more() {
        const INSERTS: u64 = 10_000;
        let mut all = Samples::default();
        (0..INSERTS).for_each(|n| add(&mut all, n, "ab"));
        assert_eq!(all.0.len(), MAX_SAMPLES);
        for lost in 1..=INSERTS {
            let mut samples = all.clone();
            let first_lost = samples.commits().find(|(_, commit)| commit.version >= INSERTS - lost).unwrap().0;
            let position = samples.rewind_to(samples.start_of_loss(first_lost));
            let read_again = INSERTS - position.map_or(0, |position| position.parse().unwrap());
            assert!((lost..=lost * 8).contains(&read_again), "{read_again} for {lost}");
            assert!(read_again == lost || lost > (NEVER_MERGED - MARGIN) as u64);
        }
    }

    #[test]
    fn an_erasure_leaves_an_insert_unproven_only_if_it_may_have_other_commits() {
        let mut samples = Samples::default();
        for (n, ids) in (0..).zip(["ab", "cxd", "ee"]) {
            add(&mut samples, n, ids);
        }
        for (erased, unproven) in [("e", None), ("c", None), ("d", Some(1))] {
            samples.forget(|_, id| id == erased);
            assert_eq!(samples.first_unproven(), unproven, "after {erased}");
        }
    }
}
