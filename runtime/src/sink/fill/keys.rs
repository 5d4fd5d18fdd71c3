//! SQL conditions that select certain commits, and queries over them in pieces that the server accepts.

use std::ops::Range;

use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::sink::block::insert::key;
use crate::sink::server::failure::{TOO_LARGE, has_code};
use crate::sql::writer::{list, literal};

/// The server's time to read a list of keys grows faster than the list.
const KEYS_PER_QUERY: usize = 4096;

/// Selects these commits by their keys, whatever their `commit_time`.
pub(crate) fn by_key(rows: &[Row<'_>], ttl_seconds: Option<u64>) -> Scope {
    let ids = |row: &Row<'_>| format!("{}, {}", literal(row.tenant_id), literal(row.aggregate_id));
    let mut aggregates = Vec::from_iter(rows.iter().map(|row| format!("({})", ids(row))));
    aggregates.dedup();
    let commits = list(rows.iter().map(|row| format!("({}, {})", ids(row), row.version)));
    Scope {
        commits: format!("(tenant_id, aggregate_id, version) IN ({commits})"),
        aggregates: format!("(tenant_id, aggregate_id) IN ({})", list(aggregates)),
        ttl_seconds,
    }
}

/// Selects these commits within their span of `commit_time`, so that the server reads no other parts.
pub(crate) fn by_key_and_time(rows: &[Row<'_>], ttl_seconds: Option<u64>) -> Scope {
    let times = || rows.iter().map(|row| row.millis);
    let [first, last] = [times().min(), times().max()]
        .map(|millis| format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", millis.unwrap_or_default()));
    let mut scope = by_key(rows, ttl_seconds);
    scope.commits += &format!(" AND commit_time BETWEEN {first} AND {last}");
    scope
}

/// Runs `query` on the rows, in the order of their keys and a few thousand at a time. Where the server
/// finds that too large, it runs on each half.
pub(crate) async fn in_pieces<'a, T, F: Future<Output = Result<T>>>(
    rows: &[Row<'a>],
    query: impl Fn(Vec<Row<'a>>) -> F,
) -> Result<Vec<T>> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(key);
    let (mut results, mut size, mut next) = (Vec::new(), KEYS_PER_QUERY, 0);
    while next < rows.len() {
        let piece: Range<usize> = next..rows.len().min(next + size);
        match query(rows[piece.clone()].to_vec()).await {
            Err(error) if has_code(&error, TOO_LARGE) && piece.len() > 1 => size = piece.len().div_ceil(2),
            result => {
                results.push(result?);
                next = piece.end;
            }
        }
    }
    Ok(results)
}
