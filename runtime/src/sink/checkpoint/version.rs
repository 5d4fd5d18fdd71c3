//! The `version` of a follower's row. It is a stored format.
//!
//! The version has two jobs. When two changes race, the row with the higher version stays. And from how far the version
//! has grown, an instance tells whether it must drop the commits that it has in hand.

/// A change of the row, from the least important to the most important. Of two changes that race, the more important
/// stays, because losing that change would leave commits out of the tables, or leave stale commits in.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// A follower saves its position, or shows that it is alive.
    Position,
    /// An erasure or a correction makes every instance drop the commits that it has in hand.
    Interruption,
    /// A rebuild moves on to its next phase.
    Phase,
    /// The position goes back, because the tables lack commits.
    Rewind,
    /// A new pass through the store starts.
    NewRun,
    /// An instance takes the lease of a fold's recheck. The version shows that also after an earlier release has
    /// emptied the lease's column. The new holder audits the tables, and so finds any loss whose rewind it has won
    /// over.
    Claim,
}

/// What has happened to the row since it had an earlier version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Since {
    /// The row is older than it was: the database was restored, or a change did not apply.
    WentBack,
    /// At most positions were saved.
    OnlyPositions,
    /// There was a more important change, which may be an erasure's.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u64);

impl Change {
    /// How much the change adds to the version.
    fn step(self) -> u64 {
        match self {
            Self::Position => 1,
            Self::Interruption => 800,
            Self::Phase => 1000,
            Self::Rewind => 2000,
            Self::NewRun => 3000,
            Self::Claim => 50_000,
        }
    }

    /// The SQL for the version that this change gives a row of this generation. [`Version::after`] computes the same.
    pub(super) fn version_sql(self, generation: u32) -> String {
        format!("greatest(version + {}, {})", self.step(), Version::first_of(generation).0)
    }
}

impl Version {
    /// Any row of a generation wins over every row of a lower generation.
    fn first_of(generation: u32) -> Self {
        Self(u64::from(generation) << 32)
    }

    pub(crate) fn after(self, change: Change, generation: u32) -> Self {
        Self(self.0 + change.step()).max(Self::first_of(generation))
    }

    /// The highest version that is still taken for saves of positions alone.
    pub(super) fn last_uninterrupted(self) -> Self {
        Self(self.0 + Change::Interruption.step() / 2 - 1)
    }

    /// Whether an instance may have taken the lease since the row had this earlier version.
    pub(crate) fn has_claim_since(self, earlier: Self) -> bool {
        self.0.saturating_sub(earlier.0) >= Change::Claim.step()
    }

    pub(crate) fn since(self, earlier: Self) -> Since {
        if self < earlier {
            Since::WentBack
        } else if self <= earlier.last_uninterrupted() {
            Since::OnlyPositions
        } else {
            Since::Interrupted
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_are_frozen_and_only_a_position_interrupts_nobody() {
        let changes = [Change::Position, Change::Interruption, Change::Phase, Change::Rewind, Change::NewRun];
        let versions = changes.map(|change| Version(5).after(change, 0));
        assert_eq!(versions.map(|version| version.0), [6, 805, 1005, 2005, 3005]);
        assert_eq!(versions.map(|it| it.since(Version(5)) == Since::Interrupted), [false, true, true, true, true]);
        assert_eq!(Version(5).after(Change::Claim, 0), Version(50_005));
        assert_eq!(Version(5).after(Change::NewRun, 2), Version(8_589_934_592));
        let since = [4, 5, 404, 405].map(|version| Version(version).since(Version(5)));
        assert_eq!(since, [Since::WentBack, Since::OnlyPositions, Since::OnlyPositions, Since::Interrupted]);
    }
}
