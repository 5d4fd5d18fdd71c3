//! The statements that fix a difference, when they run, and who may run them.

/// The statements that together fix one difference.
#[derive(Clone)]
pub(crate) struct Fix {
    pub(crate) phase: Phase,
    pub(crate) risk: Risk,
    pub(crate) statements: Vec<String>,
    pub(crate) reason: String,
}

/// Fixes run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Creates the catch-up marker. It comes before any fix that would hide the need for a catch-up, so that an
    /// interrupted catch-up is not forgotten.
    MarkCatchUp,
    Create,
    /// Replaces a table whose engine or keys are wrong, and copies its rows.
    Recreate,
    Alter,
    /// Starts a mutation in the background, which computes new stored columns for old rows. It comes straight after
    /// they are added, as a later round no longer takes them for new.
    BackFill,
    MaterializedView,
    View,
    /// Gives stored columns faster expressions.
    Shortcuts,
    /// A sink applies only the phases before this one. It runs `Sink::catch_up` instead, which copies in pieces.
    CatchUp,
    UnmarkCatchUp,
    CleanUp,
}

/// Whether a fix is safe, and whether `DdlMode::Auto` or an operator applies it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    /// Safe, and `DdlMode::Auto` applies it.
    Automatic,
    /// Safe, and only for speed. `DdlMode::Auto` applies it if the account has the grant.
    AutomaticIfGranted,
    /// `DdlMode::Auto` applies it but logs a warning, because it may undo a change that an operator made on purpose.
    AutomaticWithWarning,
    /// It breaks queries, but `DdlMode::Auto` applies it, because the application's code asks for the change.
    AutomaticDestructive,
    /// Safe, but left to an operator.
    Offered,
    /// It can lose data, break queries or undo someone's work, so it is left to an operator.
    Destructive,
}

impl Risk {
    #[cfg(feature = "client")]
    pub(crate) fn is_automatic(self) -> bool {
        self != self.left_to_operator()
    }

    pub(super) fn left_to_operator(self) -> Self {
        match self {
            Self::Automatic | Self::AutomaticIfGranted | Self::AutomaticWithWarning | Self::Offered => Self::Offered,
            Self::AutomaticDestructive | Self::Destructive => Self::Destructive,
        }
    }
}

impl Fix {
    pub(super) fn new(phase: Phase, risk: Risk, statements: impl Into<Vec<String>>) -> Self {
        Self { phase, risk, statements: statements.into(), reason: String::new() }
    }
}
