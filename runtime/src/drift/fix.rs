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
    /// Before its table is created again, so that `CatchUpBefore` runs without it.
    DropMaterializedView,
    Create,
    Rebuild,
    Alter,
    /// Most of a catch-up runs while the materialized view is still missing. If it is interrupted, the
    /// next writer sees the missing view and catches up again.
    CatchUpBefore,
    MaterializedView,
    CatchUpAfter,
    View,
    CleanUp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    /// Safe, and `DdlMode::Auto` applies it.
    Automatic,
    /// Safe, but left to an operator.
    Offered,
    Destructive,
}

impl Fix {
    pub(super) fn new(phase: Phase, risk: Risk, statements: impl Into<Vec<String>>) -> Self {
        Self { phase, risk, statements: statements.into(), reason: String::new() }
    }
}
