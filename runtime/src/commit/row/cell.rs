//! The value that a commit has in each column, and the commit's row as `JSONEachRow`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::borrowed_row::Row;
use crate::column::commit_column::CommitColumn;
use crate::commit::calendar::{SECONDS_PER_DAY, date};
use crate::sql::fingerprint::Fingerprint;

/// One column of one commit, for a row format to write.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cell<'a> {
    Text(&'a [u8]),
    Number(u64),
    Millis(i64),
    Bool(bool),
    Fingerprint(Fingerprint),
    Headers(&'a BTreeMap<String, String>),
    /// The row's [`Row::commit_id`], which is not kept as text.
    CommitId,
    /// The row's [`Row::events`].
    Events,
}

#[inline(always)]
pub(crate) fn cell<'a>(row: &Row<'a>, column: CommitColumn) -> Cell<'a> {
    match column {
        CommitColumn::CommitId => Cell::CommitId,
        CommitColumn::TenantId => Cell::Text(row.tenant_id.as_bytes()),
        CommitColumn::AggregateId => Cell::Text(row.aggregate_id.as_bytes()),
        CommitColumn::Version => Cell::Number(row.version),
        CommitColumn::CommitTime => Cell::Millis(row.millis),
        CommitColumn::Deleted => Cell::Bool(row.deleted),
        CommitColumn::CommandType => Cell::Text(row.metadata().command_type.as_bytes()),
        CommitColumn::StateFingerprint => Cell::Fingerprint(row.fingerprint),
        CommitColumn::CommandId => Cell::Text(row.metadata().command_id.as_bytes()),
        CommitColumn::RequestId => Cell::Text(row.metadata().request_id.as_bytes()),
        CommitColumn::CorrelationId => Cell::Text(row.metadata().correlation_id.as_bytes()),
        CommitColumn::CausationId => Cell::Text(row.metadata().causation_id.as_bytes()),
        CommitColumn::Headers => Cell::Headers(&row.metadata().headers),
        CommitColumn::State => Cell::Text(row.state()),
        CommitColumn::Events => Cell::Events,
    }
}

pub(crate) fn json_row(row: &Row<'_>) -> String {
    let value = |column| match cell(row, column) {
        Cell::Text(text) => json!(String::from_utf8_lossy(text)),
        Cell::Number(number) => json!(number),
        Cell::Millis(millis) => json!(timestamp(millis)),
        Cell::Bool(flag) => json!(flag),
        Cell::Fingerprint(fingerprint) => json!(fingerprint.to_string()),
        Cell::Headers(headers) => json!(headers),
        Cell::CommitId => json!(row.commit_id()),
        Cell::Events => json!(Vec::from_iter(row.events().map(|event| event.map(String::from_utf8_lossy)))),
    };
    let columns = CommitColumn::list(true).map(|column| (column.name().to_owned(), value(column)));
    Value::Object(Map::from_iter(columns)).to_string()
}

fn timestamp(millis: i64) -> String {
    let (year, month, day) = date(millis / 1000 / SECONDS_PER_DAY);
    let seconds = millis / 1000 % SECONDS_PER_DAY;
    let (hour, minute, second, milli) = (seconds / 3600, seconds / 60 % 60, seconds % 60, millis % 1000);
    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{milli:03}")
}
