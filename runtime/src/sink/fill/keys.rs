//! SQL conditions that select the commits of some rows, and queries over those commits in pieces.

use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::sink::block::insert::key;
use crate::sink::server::failure::{TOO_LARGE, has_code};
use crate::sql::writer::literal;

/// The most keys in one query. This bounds the query's size and its memory on the server.
const KEYS_PER_QUERY: usize = 1 << 16;

/// Selects these commits by their keys, whatever their `commit_time`.
pub(crate) fn by_key(rows: &[Row<'_>], ttl_seconds: Option<u64>) -> Scope {
    // The keys go as data in one string. As SQL literals, they would take the server a hundred times as long.
    let lines = String::from_iter(rows.iter().map(|row| serde_json::json!(key(row)).to_string() + "\n"));
    let keys = format!("format(JSONCompactEachRow, 't String, a String, v UInt64', {})", literal(&lines));
    Scope {
        commits: format!("(tenant_id, aggregate_id, version) GLOBAL IN (SELECT t, a, v FROM {keys})"),
        aggregates: format!("(tenant_id, aggregate_id) GLOBAL IN (SELECT t, a FROM {keys})"),
        ttl_seconds,
    }
}

/// Selects these commits within their span of `commit_time`, so that the server reads no other months.
pub(crate) fn by_key_and_time(rows: &[Row<'_>], ttl_seconds: Option<u64>) -> Scope {
    let times = || rows.iter().map(|row| row.millis);
    let [first, last] = [times().min(), times().max()]
        .map(|millis| format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", millis.unwrap_or_default()));
    let mut scope = by_key(rows, ttl_seconds);
    scope.commits += &format!(" AND commit_time BETWEEN {first} AND {last}");
    scope
}

/// Runs `query` on one piece of the rows after another, in the order of their keys. If a piece is too large for the
/// account's limits, the pieces from there on are half as large.
pub(crate) async fn in_pieces<'a, T, F: Future<Output = Result<T>>>(
    rows: &[Row<'a>],
    query: impl Fn(Vec<Row<'a>>) -> F,
) -> Result<Vec<T>> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(key);
    let (mut results, mut size, mut unread) = (Vec::new(), KEYS_PER_QUERY, &rows[..]);
    while !unread.is_empty() {
        let (piece, rest) = unread.split_at(size.min(unread.len()));
        match query(piece.to_vec()).await {
            Err(error) if has_code(&error, TOO_LARGE) && piece.len() > 1 => size = piece.len().div_ceil(2),
            result => {
                results.push(result?);
                unread = rest;
            }
        }
    }
    Ok(results)
}
