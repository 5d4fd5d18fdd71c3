//! A commit's row as `JSONEachRow`.

use serde_json::{Map, Value, json};

use super::borrowed_row::Row;
use crate::column::commit_column::CommitColumn;
use crate::model::calendar::{SECONDS_PER_DAY, date};

pub(crate) fn json_row(row: &Row<'_>) -> String {
    let value = |column| match column {
        CommitColumn::CommitId => json!(row.commit_id()),
        CommitColumn::TenantId => json!(row.tenant_id),
        CommitColumn::AggregateId => json!(row.aggregate_id),
        CommitColumn::Version => json!(row.version),
        CommitColumn::CommitTime => json!(timestamp(row.millis)),
        CommitColumn::Deleted => json!(row.deleted),
        CommitColumn::CommandType => json!(row.metadata().command_type),
        CommitColumn::StateFingerprint => json!(row.fingerprint.to_string()),
        CommitColumn::CommandId => json!(row.metadata().command_id),
        CommitColumn::RequestId => json!(row.metadata().request_id),
        CommitColumn::CorrelationId => json!(row.metadata().correlation_id),
        CommitColumn::CausationId => json!(row.metadata().causation_id),
        CommitColumn::Headers => json!(row.metadata().headers),
        CommitColumn::State => json!(String::from_utf8_lossy(row.state())),
        CommitColumn::Events => json!(Vec::from_iter(row.events().map(|event| event.map(String::from_utf8_lossy)))),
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
