//! An aggregate's `context` and `aggregate` names, and the table names that are built from them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use crate::error::{Error, ErrorKind, Result};
use crate::sql::writer::{SqlWriter, render};

pub(crate) const STATE_EVENTS: &str = "_state_events";
pub(crate) const STATE: &str = "_state";
pub(crate) const EVENTS: &str = "_events";
pub(crate) const STATE_MV: &str = "_state_mv";
pub(crate) const EVENTS_MV: &str = "_events_mv";
pub(crate) const STATE_FLAT: &str = "_state_flat";
pub(crate) const FOLLOWERS: &str = "_followers";
pub(crate) const CATCH_UP: &str = "_catch_up";
pub(crate) const HISTORY_HOLES: &str = "_history_holes";
/// Added to the name of the table that holds a `Distributed` table's rows.
pub(crate) const LOCAL: &str = "_local";

/// The suffix of every table and view that any aggregate can have, under any options.
pub(crate) const SUFFIXES: [&str; 13] = [
    STATE,
    STATE_EVENTS,
    EVENTS,
    STATE_MV,
    EVENTS_MV,
    STATE_FLAT,
    "_state_local",
    "_state_events_local",
    "_events_local",
    FOLLOWERS,
    "_followers_local",
    CATCH_UP,
    HISTORY_HOLES,
];

/// ClickHouse accepts no longer name, so names are compared only up to this length.
pub(crate) const LONGEST_NAME: usize = 256;

/// The fix for two aggregates that would share a name.
pub(crate) const RENAME_ONE: &str = ": change the `context` or `aggregate` of one of the two aggregates";

/// A kind of aggregate: the bounded context that it lives in, and its name there.
///
/// The names of its tables begin with `<context>_<aggregate>` in lower case, with `_` for each character outside
/// `a-z0-9_`.
///
/// ```
/// use clickhouse_sink::AggregateType;
///
/// let types = [AggregateType::new("sales", "order-item"), AggregateType::new("sales", "order_item")];
/// assert!(AggregateType::check_distinct(&types).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AggregateType {
    context: Cow<'static, str>,
    aggregate: Cow<'static, str>,
}

impl AggregateType {
    /// Creates an aggregate type from names that are known only at run time.
    pub fn new(context: impl Into<String>, aggregate: impl Into<String>) -> Self {
        Self { context: Cow::Owned(context.into()), aggregate: Cow::Owned(aggregate.into()) }
    }

    /// The context, as written.
    pub const fn context(&self) -> &str {
        as_str(&self.context)
    }

    /// The aggregate's name, as written.
    pub const fn aggregate(&self) -> &str {
        as_str(&self.aggregate)
    }

    /// Checks that no two of these aggregate types would share a table, whatever their options.
    ///
    /// [`assert_distinct_tables!`](crate::assert_distinct_tables) makes this check at compile time.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Options`], which names the first two types that share a table.
    pub fn check_distinct<'a>(types: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let mut owners = HashMap::new();
        for (ty, table) in types.into_iter().flat_map(|ty| SUFFIXES.map(|suffix| (ty, ty.name(suffix)))) {
            if let Some(other) = owners.insert(table.clone(), ty) {
                let message = format!("{other} and {ty} would share the table `{table}`{RENAME_ONE}");
                return Err(Error::new(ErrorKind::Options, message));
            }
        }
        Ok(())
    }

    pub(crate) fn name(&self, suffix: &str) -> String {
        render(|out| self.write_name(out, suffix))
    }

    pub(crate) const fn write_name(&self, out: &mut SqlWriter<'_>, suffix: &str) {
        out.name_part(self.context(), true);
        out.text("_");
        out.name_part(self.aggregate(), true);
        out.text(suffix);
    }
}

impl fmt::Display for AggregateType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.context, self.aggregate)
    }
}

/// Builds the `AggregateType` from the derive's `context` and `aggregate` attributes, in a `const`.
pub const fn aggregate_type(context: &'static str, aggregate: &'static str) -> AggregateType {
    AggregateType { context: Cow::Borrowed(context), aggregate: Cow::Borrowed(aggregate) }
}

#[expect(clippy::ptr_arg, reason = "`Deref` is not const")]
const fn as_str<'a>(text: &'a Cow<'static, str>) -> &'a str {
    match text {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => text.as_str(),
    }
}

/// The name of a table, a view or a column, in a fixed buffer because a `const` cannot allocate.
#[derive(Clone, Copy)]
pub(crate) struct NameBuffer {
    pub(crate) bytes: [u8; LONGEST_NAME],
    /// How many of the bytes are in use. A longer name is cut.
    pub(crate) len: usize,
}

impl NameBuffer {
    pub(crate) const EMPTY: Self = Self { bytes: [0; LONGEST_NAME], len: 0 };

    /// The name of the aggregate's table with this suffix. An empty suffix gives the prefix of all its tables.
    pub(crate) const fn of_table(aggregate: &AggregateType, suffix: &str) -> Self {
        let mut bytes = [0; LONGEST_NAME];
        let mut out = SqlWriter::new(&mut bytes);
        aggregate.write_name(&mut out, suffix);
        let len = out.filled();
        Self { bytes, len }
    }

    /// The name as text. A name has only ASCII characters, so cutting it cannot split a character.
    pub(crate) const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(name) => name,
            Err(_) => "",
        }
    }
}
