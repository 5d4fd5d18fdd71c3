//! A few commits of each insert that a follower has made. A server loses whole inserts, and mostly the newest. So if
//! the tables have the sampled commits, they have the others too.
//!
//! The samples' text is a stored format: a JSON list of `[inserts, position before, commits]`, in which a commit is
//! `[tenant, id, version, milliseconds, tables]`.

use crate::commit::row::borrowed_row::Row;
use crate::schema::table::TableKind;

/// Beyond this many samples, two old samples are merged into one.
const MAX_SAMPLES: usize = 40;
/// The newest samples are never merged.
const NEVER_MERGED: usize = 16;
/// A merged sample can miss a loss. So a follower also goes back over merged samples this close before a loss.
const MARGIN: usize = 4;

/// The oldest sample comes first, and starts at the start of the store.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Samples(Vec<Sample>);

#[derive(Clone, Debug, PartialEq)]
struct Sample {
    /// How many inserts the sample stands for. 0 stands for all that was stored without samples.
    inserts: u64,
    /// The source's position before those inserts.
    after: Option<String>,
    commits: Vec<SampledCommit>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SampledCommit {
    pub(crate) tenant_id: String,
    pub(crate) aggregate_id: String,
    pub(super) version: u64,
    pub(super) millis: i64,
    /// The [`bit`] of each table that must have the commit.
    pub(super) tables: u8,
}

type SampleJson = (u64, Option<String>, Vec<(String, String, u64, i64, u8)>);

pub(super) fn bit(kind: TableKind) -> u8 {
    match kind {
        TableKind::State => 1,
        TableKind::History => 2,
        TableKind::Events => 4,
        TableKind::Followers => 0,
    }
}

impl Samples {
    /// `has_stored` says whether the follower has stored commits, which an earlier release did without samples.
    pub(super) fn read(text: &str, has_stored: bool) -> Self {
        let unsampled = |_| Vec::from_iter(has_stored.then_some((0, None, Vec::new())));
        let samples: Vec<SampleJson> = serde_json::from_str(text).unwrap_or_else(unsampled);
        let commit = |(tenant_id, aggregate_id, version, millis, tables)| SampledCommit {
            tenant_id,
            aggregate_id,
            version,
            millis,
            tables,
        };
        let sample = |(inserts, after, commits): SampleJson| Sample {
            inserts,
            after,
            commits: commits.into_iter().map(commit).collect(),
        };
        Self(samples.into_iter().map(sample).collect())
    }

    pub(super) fn text(&self) -> String {
        let commit =
            |it: &SampledCommit| serde_json::json!([it.tenant_id, it.aggregate_id, it.version, it.millis, it.tables]);
        let sample =
            |it: &Sample| serde_json::json!([it.inserts, it.after, Vec::from_iter(it.commits.iter().map(commit))]);
        serde_json::Value::from_iter(self.0.iter().map(sample)).to_string()
    }

    /// Takes about `count` commits of an insert, which has the `rows` at these `positions`. The first and the last in
    /// the source's order are among them.
    pub(crate) fn add(
        &mut self,
        after: Option<&str>,
        rows: &[Row<'_>],
        positions: &[usize],
        count: usize,
        kinds: &[TableKind],
    ) {
        let mut chosen = Vec::from_iter(positions.iter().min().into_iter().chain(positions.iter().max()));
        let others = count.saturating_sub(chosen.len());
        chosen.extend((0..others).map(|n| &positions[n * positions.len() / others]));
        chosen.sort_unstable();
        chosen.dedup();
        let commit = |row: &Row<'_>| SampledCommit {
            tenant_id: row.tenant_id.to_owned(),
            aggregate_id: row.aggregate_id.to_owned(),
            version: row.version,
            millis: row.millis,
            tables: kinds
                .iter()
                .filter(|&&kind| kind != TableKind::Events || row.events().len() > 0)
                .copied()
                .map(bit)
                .sum(),
        };
        // Pages without commits may have come before the first insert, and reading them again does no harm.
        let after = after.filter(|_| !self.0.is_empty()).map(str::to_owned);
        self.push(Sample { inserts: 1, after, commits: chosen.into_iter().map(|&at| commit(&rows[at])).collect() });
    }

    fn push(&mut self, sample: Sample) {
        self.0.push(sample);
        if self.0.len() <= MAX_SAMPLES {
            return;
        }
        // The pair that is smallest for its age is merged, so that samples grow sparser with age.
        let inserts = |samples: &[Sample]| samples.iter().map(|sample| sample.inserts).sum::<u64>() as f64;
        let size_for_age = |at: &usize| inserts(&self.0[*at..at + 2]) / inserts(&self.0[at + 2..]);
        let pairs = 0..self.0.len() - NEVER_MERGED - 1;
        let at = pairs.min_by(|one, other| size_for_age(one).total_cmp(&size_for_age(other))).unwrap_or(0);
        let (newer, older) = (self.0.remove(at + 1), &mut self.0[at]);
        older.inserts = older.inserts.max(1) + newer.inserts;
        older.commits = older.commits.drain(..).chain(newer.commits).rev().step_by(2).collect();
        older.commits.reverse();
    }

    /// Forgets the commits of some aggregates, which are about to be erased or replaced.
    pub(crate) fn forget(&mut self, is_selected: impl Fn(&str, &str) -> bool) {
        for sample in &mut self.0 {
            sample.commits.retain(|commit| !is_selected(&commit.tenant_id, &commit.aggregate_id));
        }
    }

    /// Whether all commits of the newest sample are forgotten, so that a loss of its insert would not show.
    pub(crate) fn lack_newest(&self) -> bool {
        self.0.last().is_some_and(|sample| sample.inserts > 0 && sample.commits.is_empty())
    }

    /// Lets a commit of the history and the state table stand for the newest insert, if nothing else does.
    pub(crate) fn stand_in(&mut self, commit: Option<&SampledCommit>) {
        if let (true, Some(newest)) = (self.lack_newest(), self.0.last_mut()) {
            newest.commits.extend(commit.cloned());
        }
    }

    /// Whether commits were stored without samples, and no commit has been sampled since.
    pub(super) fn are_missing(&self) -> bool {
        matches!(self.0[..], [Sample { inserts: 0, .. }])
    }

    /// Each commit, with the index of its sample.
    pub(super) fn commits(&mut self) -> impl Iterator<Item = (usize, &mut SampledCommit)> {
        let samples = self.0.iter_mut().enumerate();
        samples.flat_map(|(index, sample)| sample.commits.iter_mut().map(move |commit| (index, commit)))
    }

    /// Drops the samples from a lost one on, and returns the position from which the store must be read again.
    pub(crate) fn rewind(&mut self, lost: usize) -> Option<String> {
        let first = (lost.saturating_sub(MARGIN)..lost).find(|&at| self.0[at].inserts != 1).unwrap_or(lost);
        // A sample whose commits are forgotten cannot show that its insert is there.
        let first = self.0[..first].iter().rposition(|sample| !sample.commits.is_empty()).map_or(0, |at| at + 1);
        let after = self.0[first].after.clone();
        // The inserts of one batch share a position.
        self.0.truncate(self.0[..first].iter().rposition(|sample| sample.after != after).map_or(0, |at| at + 1));
        after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples of this many inserts. Insert `n` follows the position `n`, and has the versions `2n` and `2n + 1`.
    fn samples(inserts: u64) -> Samples {
        let mut samples = Samples::default();
        for n in 0..inserts {
            let commit = |version| SampledCommit {
                tenant_id: "\"".into(),
                aggregate_id: "a".into(),
                version,
                millis: 5,
                tables: 7,
            };
            let after = (n > 0).then(|| n.to_string());
            samples.push(Sample { inserts: 1, after, commits: vec![commit(2 * n), commit(2 * n + 1)] });
        }
        samples
    }

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let text = r#"[[1,null,[["\"","a",0,5,7],["\"","a",1,5,7]]],[1,"1",[["\"","a",2,5,7],["\"","a",3,5,7]]]]"#;
        assert_eq!((samples(2).text().as_str(), Samples::read(text, true)), (text, samples(2)));
        assert!(Samples::read("", true).are_missing() && !Samples::read("", false).are_missing());
    }

    #[test]
    fn after_a_loss_of_the_newest_inserts_the_rewind_covers_the_loss_and_not_much_more() {
        const INSERTS: u64 = 10_000;
        let all = samples(INSERTS);
        assert_eq!(all.0.len(), MAX_SAMPLES);
        for lost in 1..=INSERTS {
            let mut samples = all.clone();
            let first_lost = samples.commits().find(|(_, commit)| commit.version / 2 >= INSERTS - lost).unwrap().0;
            let read_again = INSERTS - samples.rewind(first_lost).map_or(0, |position| position.parse().unwrap());
            assert!((lost..=lost * 8).contains(&read_again), "{read_again} for {lost}");
            assert!(read_again == lost || lost > (NEVER_MERGED - MARGIN) as u64);
        }
    }
}
