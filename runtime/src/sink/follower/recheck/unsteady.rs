//! Finds the streams that give two results for the same events, which would be rewritten for ever.

use std::collections::{HashMap, HashSet};

use super::patience::in_time;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::digest::Digest;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::order::{have_same_aggregate, key};
use crate::sink::compare::verdicts::Verdict;
use crate::sink::fold::folder::Folder;
use crate::sink::fold::log::StreamId;
use crate::sink::fold::rules::Fault;
use crate::sink::fold::streams::Streams;
use crate::sink::write::delivery::Delivery;

/// Of the streams that differ in one piece, this many are folded a second time.
const STREAMS_FOLDED_TWICE: usize = 16;
/// How many of those streams' results are kept, beside the results that have shown a fault.
const KEPT_RESULTS: usize = 256;

/// What some streams gave when they last differed. A fold that reads the date gives one result twice in a row, and
/// another result tomorrow.
#[derive(Default)]
pub(super) struct EarlierResults(HashMap<StreamId, Outcome>);

/// One commit, and the hash of the events that it was made from.
struct Outcome {
    version: u64,
    events: u64,
    commit: Digest,
    /// Whether the same events have given another commit since. The result then keeps its stream parked.
    is_disputed: bool,
}

/// The commits that differ from the tables, in the order of their keys.
type Unequal = [(OwnedRow, Verdict)];

impl EarlierResults {
    /// Folds some of the streams that differ again, and adds their faults. `folded_twice` has the streams that an
    /// earlier piece has looked at.
    pub(super) async fn find_unsteady_streams(
        &mut self,
        folder: &Folder,
        live: &Delivery,
        unequal: &Unequal,
        folded_twice: &mut HashSet<StreamId>,
        faults: &mut HashMap<StreamId, Fault>,
    ) -> Result<()> {
        let lasts = unequal.chunk_by(|a, b| have_same_aggregate(&a.0.as_row(), &b.0.as_row())).filter_map(<[_]>::last);
        let mut streams = Vec::from_iter(lasts.map(|(row, _)| (row.as_row().aggregate(), row.as_row().version)));
        streams.retain(|(stream, _)| !folded_twice.contains(stream));
        // The sample is spread over the streams. If it shows a fault, all the others are folded again too.
        fastrand::shuffle(&mut streams);
        let (mut sample, mut others): (Vec<_>, Vec<_>) =
            streams.into_iter().partition(|(stream, _)| self.0.contains_key(stream));
        sample.extend(others.drain(..others.len().min(STREAMS_FOLDED_TWICE)));
        for (streams, is_sample) in [(sample, true), (others, false)] {
            let known_faults = faults.len();
            folded_twice.extend(streams.iter().map(|(stream, _)| stream.clone()));
            self.fold_again(folder.streams(streams).hashing_events(is_sample), live, unequal, faults).await?;
            if faults.len() == known_faults {
                break;
            }
        }
        Ok(())
    }

    /// Only the streams whose events are hashed are compared with earlier results.
    async fn fold_again(
        &mut self,
        mut streams: Streams,
        live: &Delivery,
        unequal: &Unequal,
        faults: &mut HashMap<StreamId, Fault>,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        while let Some(piece) = in_time(live, streams.next()).await? {
            for (again, sets) in piece.rows.iter().map(|row| (row.as_row(), &row.sets)) {
                let Ok(at) = unequal.binary_search_by_key(&key(&again), |(row, _)| key(&row.as_row())) else {
                    continue;
                };
                let (stream, commit) = (again.aggregate(), Digest::of(&again, sets));
                let mut parts = Digest::of(&unequal[at].0.as_row(), sets).differences(&commit);
                if let Some(&events) = piece.event_hashes.get(&(stream.clone(), again.version))
                    && seen.insert(stream.clone())
                    && parts.is_empty()
                {
                    parts =
                        self.compare(&stream, Outcome { version: again.version, events, commit, is_disputed: false });
                }
                if !parts.is_empty() {
                    faults.entry(stream).or_insert_with(|| two_results(&again, &parts));
                }
            }
        }
        Ok(())
    }

    /// Takes a stream's first commit that differs from the tables. Returns the parts in which the same events have
    /// given another commit before.
    fn compare(&mut self, stream: &StreamId, now: Outcome) -> Vec<&'static str> {
        let earlier = self.0.get_mut(stream).filter(|it| (it.version, it.events) == (now.version, now.events));
        if let Some(earlier) = earlier {
            let parts = earlier.commit.differences(&now.commit);
            earlier.is_disputed |= !parts.is_empty();
            return parts;
        }
        if self.0.values().filter(|outcome| !outcome.is_disputed).count() >= KEPT_RESULTS {
            self.0.retain(|_, outcome| outcome.is_disputed || fastrand::bool());
        }
        self.0.insert(stream.clone(), now);
        Vec::new()
    }
}

fn two_results(row: &Row<'_>, parts: &[&str]) -> Fault {
    let message = format!(
        "the fold gives two results for the same events, which differ in the {} of {:.200}: make the fold depend on \
         its events alone, and not on the clock, a random number or the order of a hash table",
        parts.join(" and "),
        row.commit_id()
    );
    Fault::new(row.aggregate(), row.version, Error::new(ErrorKind::EventStore, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_has_shown_a_fault_outlasts_any_number_of_other_streams() {
        let mut earlier = EarlierResults::default();
        let mut compare = |id: u64, state| {
            let commit = Digest { millis: 0, ids: 0, headers: 0, state, events: 0 };
            let outcome = Outcome { version: 1, events: 7, commit, is_disputed: false };
            earlier.compare(&(String::new(), id.to_string()), outcome)
        };
        assert_eq!([compare(0, 1), compare(0, 2)], [vec![], vec!["state"]]);
        (1..10_000).for_each(|id| _ = compare(id, 1));
        assert_eq!(compare(0, 3), ["state"]);
        assert!(earlier.0.len() <= KEPT_RESULTS + 1);
    }
}
