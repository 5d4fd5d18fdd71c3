//! The statements that fix a difference, when they run, and who may run them.

/// Statements that belong together.
#[derive(Clone)]
pub(crate) struct Fix {
    pub(crate) phase: Phase,
    pub(crate) risk: Risk,
    pub(crate) statements: Vec<String>,
    pub(crate) reason: String,
}

/// Fixes run in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Before anything hides the need for a catch-up, so that one that is interrupted is not forgotten.
    MarkCatchUp,
    Create,
    Rebuild,
    Alter,
    MaterializedView,
    View,
    /// A sink applies only the phases before this one. It has its own catch-up, which works in pieces.
    CatchUp,
    UnmarkCatchUp,
    CleanUp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    /// Safe, and `DdlMode::Auto` applies it.
    Automatic,
    /// The same, but it may undo what an operator meant.
    AutomaticWithWarning,
    /// It breaks queries, but is what the application's code asks for.
    AutomaticDestructive,
    /// Safe, but left to an operator.
    Offered,
    Destructive,
}

impl Risk {
    #[cfg(feature = "client")]
    pub(crate) fn is_automatic(self) -> bool {
        self != self.left_to_operator()
    }

    pub(super) fn left_to_operator(self) -> Self {
        match self {
            Self::Automatic | Self::AutomaticWithWarning | Self::Offered => Self::Offered,
            Self::AutomaticDestructive | Self::Destructive => Self::Destructive,
        }
    }
}

impl Fix {
    pub(super) fn new(phase: Phase, risk: Risk, statements: impl Into<Vec<String>>) -> Self {
        Self { phase, risk, statements: statements.into(), reason: String::new() }
    }
}
