//! Checks the options, names and columns of a new schema.

use std::collections::HashSet;

use crate::column::flat_column::FlatColumn;
use crate::column::flat_column::{MAX_COLUMNS, SYSTEM_COLUMNS};
use crate::error::{Error, ErrorKind, Result};
use crate::model::aggregate::AggregateType;
use crate::model::aggregate::{LOCAL, STATE_EVENTS};
use crate::model::ty::Scalar;
use crate::model::ty::{MAX_PRECISION, MAX_SCALE};
use crate::schema::options::SinkOptions;

/// ClickHouse's limit for a table's name and its database's together, as they are spelled on disk.
const MAX_NAME_BYTES: usize = 213;

pub(super) fn check(aggregate: &AggregateType, options: &SinkOptions, columns: &[FlatColumn]) -> Result<()> {
    let problem = options.problem().map(str::to_owned);
    match problem.or_else(|| names_problem(aggregate, options)).or_else(|| columns_problem(columns)) {
        Some(message) => Err(Error::new(ErrorKind::Options, message)),
        None => Ok(()),
    }
}

fn names_problem(aggregate: &AggregateType, options: &SinkOptions) -> Option<String> {
    if aggregate.context().is_empty() || aggregate.aggregate().is_empty() {
        return Some("the context or the aggregate is empty: give both a name".to_owned());
    }
    // The history table's name is checked even with `history(false)`, so that the history can be turned on later.
    let longest = aggregate.name(STATE_EVENTS) + if options.topology.shards.is_some() { LOCAL } else { "" };
    length_problem(&longest, options)
}

pub(super) fn check_name(name: &str, options: &SinkOptions) -> Result<()> {
    length_problem(name, options).map_or(Ok(()), |message| Err(Error::new(ErrorKind::Options, message)))
}

fn length_problem(name: &str, options: &SinkOptions) -> Option<String> {
    let on_disk = |byte: u8| if byte.is_ascii_alphanumeric() || byte == b'_' { 1 } else { "%00".len() };
    let bytes: usize = name.bytes().chain(options.database.bytes()).map(on_disk).sum();
    (bytes > MAX_NAME_BYTES).then(|| {
        format!(
            "the name `{name}` is too long: with the database's name it takes {bytes} bytes on disk, and ClickHouse \
             allows {MAX_NAME_BYTES}; shorten the database, the context or the aggregate"
        )
    })
}

fn columns_problem(columns: &[FlatColumn]) -> Option<String> {
    if columns.len() > MAX_COLUMNS {
        return Some(format!("a state has at most {MAX_COLUMNS} flat columns, and this one has {}", columns.len()));
    }
    let mut names = HashSet::new();
    columns.iter().find_map(|column| {
        let name = column.name();
        let problem = match column.ty.scalar {
            _ if name.is_empty() => "has no name",
            _ if SYSTEM_COLUMNS.contains(&name) => "has the name of a system column: rename it",
            _ if !names.insert(name) => "occurs twice: rename one of the two columns",
            Scalar::String => return None,
            _ if column.ty.low_cardinality => "is `LowCardinality`, which is for strings",
            Scalar::Decimal(scale) if scale > MAX_SCALE => "has a scale over 28",
            Scalar::DateTime64(precision) if precision > MAX_PRECISION => "has a precision over 9",
            _ => return None,
        };
        Some(format!("the column {name:?} {problem}"))
    })
}
