//! The columns of a commit. The tables, the views and both row formats take them from here.

/// Defines `CommitColumn` and the list of its variants, in the order of the history table's columns.
macro_rules! commit_columns {
    ($($variant:ident $name:literal $ty:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum CommitColumn {
            $($variant,)*
        }

        impl CommitColumn {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) const fn ty(self) -> &'static str {
                match self {
                    $(Self::$variant => $ty,)*
                }
            }
        }
    };
}

commit_columns! {
    CommitId "commit_id" "String",
    TenantId "tenant_id" "String",
    AggregateId "aggregate_id" "String",
    Version "version" "UInt64",
    CommitTime "commit_time" "DateTime64(3, 'UTC')",
    Deleted "deleted" "Bool",
    CommandType "command_type" "LowCardinality(String)",
    StateFingerprint "state_fingerprint" "LowCardinality(String)",
    CommandId "command_id" "String",
    RequestId "request_id" "String",
    CorrelationId "correlation_id" "String",
    CausationId "causation_id" "String",
    Headers "headers" "Map(String, String)",
    State "state" "String",
    // The tuple is unnamed, as the official client cannot insert a named one.
    Events "events" "Array(Tuple(String, String, String))",
}

impl CommitColumn {
    /// The columns of the history table if `with_events`, and otherwise the columns of the state table.
    pub(crate) fn list(with_events: bool) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(move |column| with_events || *column != Self::Events)
    }
}
