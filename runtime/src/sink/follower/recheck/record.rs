//! What the column `recheck` of the follower's row says. Its JSON is a stored format, to which fields may be added.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::sink::checkpoint::row::FoldColumns;
use crate::sink::fold::log::StreamId;

/// How many missing aggregates are kept by name, and how many extra ones.
const MAX_NAMES: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::sink::follower) struct Record {
    /// It is `None` once the holder has shut down.
    pub(super) lease: Option<Lease>,
    /// Tells the last holder's build from other builds.
    pub(super) release: String,
    /// A hash of the definitions of the last holder's views.
    pub(super) views: String,
    /// Whether that release has rewritten any commit.
    pub(super) has_mended: bool,
    /// How far the round that is under way has come.
    pub(super) place: Option<Place>,
    /// Whether the round is in its first second.
    pub(super) is_starting: bool,
    /// Whether the tables are known to differ from the fold, until the round ends.
    pub(super) is_urgent: bool,
    /// From where on another release may have written commits that are not compared yet.
    pub(super) tail: Option<Position>,
    /// Whether the tail is compared because another release has saved the row.
    pub(super) is_mixed: bool,
    /// How often the holder has compared the tail to its end.
    pub(super) tail_looks: u64,
    /// Why the holder's recheck cannot go on.
    pub(super) failure: Option<String>,
    pub(super) rechecked_commits: u64,
    pub(super) mended_commits: u64,
    /// When the last round ended, in milliseconds since 1970.
    pub(super) rechecked_at: Option<u64>,
    /// The store's aggregates that the tables lack.
    pub(super) missing: Names,
    /// The aggregates that have commits which the store lacks.
    pub(super) extra: Names,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) holder: Rank,
    /// Grows with each save of the holder.
    pub(super) renewals: u64,
    /// The lease ends when it has not been renewed for this long.
    pub(super) seconds: u64,
}

/// Identifies an instance. Of two running instances, the higher gets the lease.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rank {
    pub(super) revision: u32,
    /// Whether the live views were this instance's when it started.
    pub(super) had_views: bool,
    /// In milliseconds since 1970, but later than the start of the holder at that time.
    pub(super) started_at: u64,
    pub(super) random: u32,
}

/// A round goes through the tables' aggregates in the order of their keys, which lets the server read each part once.
/// It then reads the store, for the aggregates that the tables lack.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// A round that began after some key goes on from the first key, once it has passed the last.
    Tables {
        after: Option<StreamId>,
        began_after: Option<StreamId>,
    },
    /// The part of such a round from the first key on.
    FirstKeys {
        after: Option<StreamId>,
        until: StreamId,
    },
    Store(Position),
}

/// A position in the store.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) after: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Names {
    pub(super) named: BTreeSet<StreamId>,
    /// How many more the round has found.
    pub(super) others: u64,
}

impl Record {
    pub(super) fn of(row: &FoldColumns) -> Option<Self> {
        serde_json::from_str(row.recheck.as_deref()?).ok()
    }

    /// Starts a round after this key.
    pub(super) fn start_round(&mut self, after: Option<StreamId>) {
        self.place = Some(Place::Tables { began_after: after.clone(), after });
        (self.rechecked_commits, self.mended_commits, self.missing.others, self.extra.others) = (0, 0, 0, 0);
    }

    pub(super) fn end_round(&mut self) {
        (self.place, self.is_starting, self.is_urgent, self.rechecked_at) = (None, false, false, Some(now()));
    }

    /// Whether `caught_up` must wait for the round.
    pub(super) fn holds_back(&self) -> bool {
        self.is_starting || self.is_urgent
    }
}

impl Lease {
    /// The lease of an instance whose claim is known only from the row's version.
    pub(super) fn of_unknown_holder(length: Duration) -> Self {
        let holder = Rank { revision: u32::MAX, had_views: true, started_at: 0, random: 0 };
        Self { holder, renewals: 0, seconds: length.as_secs() }
    }
}

impl Names {
    pub(super) fn count(&self) -> u64 {
        self.named.len() as u64 + self.others
    }

    /// Adds or removes an aggregate. Returns whether it has added a name.
    pub(super) fn set(&mut self, aggregate: &StreamId, belongs: bool) -> bool {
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
pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let text = concat!(
            r#"{"lease":{"holder":{"revision":1,"had_views":true,"started_at":2,"random":3},"renewals":4,"seconds":5},"#,
            r#""release":"r","views":"v","has_mended":true,"place":{"first_keys":{"after":null,"until":["t","a"]}},"#,
            r#""is_starting":false,"is_urgent":true,"tail":{"after":"p"},"is_mixed":true,"tail_looks":1,"#,
            r#""failure":null,"rechecked_commits":6,"mended_commits":7,"#,
            r#""rechecked_at":8,"missing":{"named":[["","b"]],"others":9},"extra":{"named":[],"others":0}}"#
        );
        let record: Record = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), text);
        for place in [r#"{"tables":{"after":["","c"],"began_after":null}}"#, r#"{"store":{"after":null}}"#] {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Place>(place).unwrap()).unwrap(), place);
        }
    }
}
