//! What a verification has found.

use std::fmt;

use serde::Serialize;

use crate::error::Error;

/// How many commits are named for each kind of fault.
const EXAMPLES: u64 = 5;

/// What is wrong with a commit in one table. A commit counts under the last of its faults in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// With the names of the parts that differ.
    Different(Vec<&'static str>),
    /// The commit is stored with two times, although the options promise one.
    Moved,
    Extra,
    /// Another replica has the commit.
    MissingOnReplica,
    Missing,
}

/// How the tables differ from a source, in numbers of commits: the result of [`Sink::verify`](crate::Sink::verify).
///
/// Its `Display` gives the numbers, names the first few commits, and says how to mend the tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Verification {
    pub(super) commits: u64,
    pub(super) pending: u64,
    pub(super) expired: u64,
    missing: u64,
    extra: u64,
    different: u64,
    parked: u64,
    examples: Vec<String>,
}

impl Verification {
    /// Whether no commit is missing, extra or different, and no stream is parked.
    pub fn is_intact(&self) -> bool {
        self.examples.is_empty()
    }

    /// The commits that the source has.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Commits that a table lacks, on any running replica. For the state table, only an aggregate's last commit counts.
    pub fn missing(&self) -> u64 {
        self.missing
    }

    /// Commits that a table has, and the source does not.
    pub fn extra(&self) -> u64 {
        self.extra
    }

    /// Commits that a table has with another state, other events, another time or other metadata. With
    /// `fixed_commit_times`, this includes the commits that the history has at two times.
    pub fn different(&self) -> u64 {
        self.different
    }

    /// The streams that cannot be folded to their ends. Their commits before the fault are compared like any other.
    pub fn parked(&self) -> u64 {
        self.parked
    }

    /// Commits that a running follower had yet to store, or that the source got during the call. They are not missing.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// Commits that the history lacks, and that its TTL may have removed. They are not missing.
    pub fn expired(&self) -> u64 {
        self.expired
    }

    /// For the first few commits with each kind of fault, a line with the commit's id, its fault and the tables.
    pub fn examples(&self) -> &[String] {
        &self.examples
    }

    pub(super) fn add_parked(&mut self, cause: &Error) {
        self.parked += 1;
        self.examples.extend((self.parked <= EXAMPLES).then(|| cause.to_string()));
    }

    /// Counts a commit, given its fault in each table that has one.
    pub(super) fn add(&mut self, (tenant_id, aggregate_id, version): (&str, &str, u64), faults: &[(Fault, &str)]) {
        let count = match faults.iter().map(|(fault, _)| fault).max() {
            Some(Fault::Missing | Fault::MissingOnReplica) => &mut self.missing,
            Some(Fault::Extra) => &mut self.extra,
            Some(Fault::Different(_) | Fault::Moved) => &mut self.different,
            None => return,
        };
        *count += 1;
        if *count <= EXAMPLES {
            let faults = faults.iter().map(|(fault, table)| match fault {
                Fault::Missing => format!("is missing from `{table}`"),
                Fault::MissingOnReplica => format!("is missing from `{table}` on a replica that lags or is damaged"),
                Fault::Moved => format!("has two times in `{table}`, which breaks the promise of `fixed_commit_times`"),
                Fault::Extra => format!("is extra in `{table}`"),
                Fault::Different(parts) => format!("differs in `{table}` ({})", parts.join(", ")),
            });
            self.examples.push(format!("{tenant_id}/{aggregate_id}@{version} {}", Vec::from_iter(faults).join(", ")));
        }
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commits, pending, expired, missing, extra, different, parked, examples } = self;
        write!(f, "{commits} commits: {missing} missing, {extra} extra, {different} different")?;
        write!(f, "; {pending} pending, {expired} expired")?;
        if *parked > 0 {
            write!(f, "; {parked} streams parked")?;
        }
        examples.iter().try_for_each(|example| write!(f, "\n- {example}"))?;
        if missing + extra + different == 0 {
            return Ok(());
        }
        f.write_str(
            "\nTo make the tables equal the source, `refold` those aggregates, or raise `FollowOptions::generation`.",
        )
    }
}
