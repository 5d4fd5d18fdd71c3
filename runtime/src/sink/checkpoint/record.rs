//! What the column `recheck` of the follower's row says. Its JSON is a stored format, to which fields may be added.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::row::FoldColumns;
use crate::sink::fold::log::StreamId;

/// How many missing aggregates are kept by name, and how many extra ones.
const MAX_NAMES: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// It is `None` once the holder has shut down.
    pub(crate) lease: Option<Lease>,
    /// Tells the last holder's build from other builds.
    pub(crate) release: String,
    /// A hash of the definitions of the last holder's views.
    pub(crate) views: String,
    /// Whether that release has rewritten any commit.
    pub(crate) has_mended: bool,
    /// How far the round that is under way has come.
    pub(crate) place: Option<Place>,
    /// How far the round has read the store, in its search for the aggregates that the tables lack.
    pub(crate) search: Option<Position>,
    /// Whether the round is in its first second.
    pub(crate) is_starting: bool,
    /// Whether the tables are known to differ from the fold, until the round ends.
    pub(crate) is_urgent: bool,
    /// From where on another release may have written commits that are not compared yet.
    pub(crate) tail: Option<Position>,
    /// Whether the tail is compared because another release has saved the row.
    pub(crate) is_mixed: bool,
    /// How often the holder has compared the tail to its end.
    pub(crate) tail_looks: u64,
    /// Why the holder's recheck cannot go on.
    pub(crate) failure: Option<String>,
    pub(crate) rechecked_commits: u64,
    pub(crate) mended_commits: u64,
    /// When the last round ended, in milliseconds since 1970.
    pub(crate) rechecked_at: Option<u64>,
    /// The store's aggregates that the tables lack.
    pub(crate) missing: Names,
    /// The aggregates that have commits which the store lacks.
    pub(crate) extra: Names,
    /// Grows with each erasure, which removes its aggregates from the record.
    pub(crate) erasures: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) holder: Rank,
    /// Grows with each save of the holder.
    pub(crate) renewals: u64,
    /// The lease ends when it has not been renewed for this long.
    pub(crate) seconds: u64,
}

/// Identifies an instance. Of two running instances, the higher gets the lease.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub(crate) revision: u32,
    /// Whether the live views were this instance's when it started.
    pub(crate) had_views: bool,
    /// In milliseconds since 1970, but later than the start of the holder at that time.
    pub(crate) started_at: u64,
    pub(crate) random: u32,
}

/// A round goes through the tables' aggregates in the order of their keys, which lets the server read each part once.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    /// A round that began after some key goes on from the first key, once it has passed the last.
    Tables { after: Option<StreamId>, began_after: Option<StreamId> },
    /// The part of such a round from the first key on.
    FirstKeys { after: Option<StreamId>, until: StreamId },
    /// Only the search of the store is left.
    Store,
}

/// A position in the store.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) after: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Names {
    pub(crate) named: BTreeSet<StreamId>,
    /// How many more the round has found.
    pub(crate) others: u64,
}

impl Record {
    pub(crate) fn of(row: &FoldColumns) -> Option<Self> {
        serde_json::from_str(row.recheck.as_deref()?).ok()
    }

    /// Starts a round after this key. A search that is under way goes on, so that frequent starts cannot starve it.
    pub(crate) fn start_round(&mut self, after: Option<StreamId>) {
        self.place = Some(Place::Tables { began_after: after.clone(), after });
        (self.rechecked_commits, self.mended_commits, self.extra.others) = (0, 0, 0);
        if self.search.is_none() || self.missing.others > 0 {
            self.start_search();
        }
    }

    /// Missing aggregates without names are counted anew, so the tables are not current until the search has ended.
    pub(crate) fn start_search(&mut self) {
        self.is_urgent |= self.missing.others > 0;
        (self.search, self.missing.others) = (Some(Position::default()), 0);
    }

    pub(crate) fn end_round(&mut self) {
        (self.place, self.is_starting, self.is_urgent, self.rechecked_at) = (None, false, false, Some(now()));
    }

    /// Goes back to the saved record's keys and positions, which name no erased aggregate. The work since then is done
    /// again. `settled` takes the place of a tail that was not saved yet.
    pub(crate) fn adopt_erasure(&mut self, saved: Self, settled: &Position) {
        (self.place, self.search) = match (&self.place, saved.place) {
            (None, _) => (None, None),
            (Some(_), None) => (Some(Place::START), Some(Position::default())),
            (Some(_), place) => (place, saved.search),
        };
        self.tail = self.tail.take().map(|_| saved.tail.unwrap_or_else(|| settled.clone()));
        (self.missing, self.extra, self.erasures) = (saved.missing, saved.extra, saved.erasures);
    }

    /// Whether `caught_up` must wait for the round.
    pub(crate) fn holds_back(&self) -> bool {
        self.is_starting || self.is_urgent
    }
}

impl Place {
    pub(crate) const START: Self = Self::Tables { after: None, began_after: None };
}

impl Lease {
    /// The lease of an instance whose claim is known only from the row's version.
    pub(crate) fn of_unknown_holder(length: Duration) -> Self {
        let holder = Rank { revision: u32::MAX, had_views: true, started_at: 0, random: 0 };
        Self { holder, renewals: 0, seconds: length.as_secs() }
    }
}

impl Names {
    pub(crate) fn count(&self) -> u64 {
        self.named.len() as u64 + self.others
    }

    /// Adds or removes an aggregate. Returns whether it has added a name.
    pub(crate) fn set(&mut self, aggregate: &StreamId, belongs: bool) -> bool {
        if !belongs {
            self.named.remove(aggregate);
        } else if self.named.len() < MAX_NAMES {
            return self.named.insert(aggregate.clone());
        } else if !self.named.contains(aggregate) {
            self.others += 1;
        }
        false
    }
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_round_goes_on_with_the_search_unless_it_must_count_missing_aggregates_again() {
        let halfway = Some(Position { after: Some("7".to_owned()) });
        let outcomes = [0, 1].map(|others| {
            let mut record = Record { search: halfway.clone(), ..Record::default() };
            record.missing.others = others;
            record.start_round(None);
            (record.search.and_then(|position| position.after), record.is_urgent)
        });
        assert_eq!(outcomes, [(Some("7".to_owned()), false), (None, true)]);
    }

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let text = concat!(
            r#"{"lease":{"holder":{"revision":1,"had_views":true,"started_at":2,"random":3},"renewals":4,"seconds":5},"#,
            r#""release":"r","views":"v","has_mended":true,"place":{"first_keys":{"after":null,"until":["t","a"]}},"#,
            r#""search":{"after":"s"},"is_starting":false,"is_urgent":true,"#,
            r#""tail":{"after":"p"},"is_mixed":true,"tail_looks":1,"#,
            r#""failure":null,"rechecked_commits":6,"mended_commits":7,"#,
            r#""rechecked_at":8,"missing":{"named":[["","b"]],"others":9},"extra":{"named":[],"others":0},"#,
            r#""erasures":10}"#
        );
        let record: Record = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), text);
        for place in [r#"{"tables":{"after":["","c"],"began_after":null}}"#, r#""store""#] {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Place>(place).unwrap()).unwrap(), place);
        }
    }
}
