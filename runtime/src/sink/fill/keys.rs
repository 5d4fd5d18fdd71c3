//! SQL conditions that select the commits of some rows, and queries over those commits in pieces.

use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::sink::block::insert::key;
use crate::sink::server::failure::{TOO_LARGE, has_code};
use crate::sql::writer::literal;

/// About the most bytes of keys in one piece. A query names its keys up to three times, and proxies often refuse a
/// request of more than a megabyte.
pub(crate) const BYTES_PER_PIECE: usize = 256 << 10;

/// Selects these commits by their keys, whatever their `commit_time`.
pub(crate) fn by_key<'a>(keys: impl Iterator<Item = (&'a str, &'a str, u64)>, ttl_seconds: Option<u64>) -> Scope {
    // The keys go in one string, as SQL literals would take the server far longer to parse. A table function could
    // read that string too, but needs a grant.
    let keys = literal(&Vec::from_iter(keys.map(encoded_key)).join(","));
    let keys = format!("(SELECT splitByChar(' ', arrayJoin(splitByChar(',', {keys}))) AS k)");
    let ids = "decodeURLComponent(k[1]), decodeURLComponent(k[2])";
    Scope {
        commits: format!("(tenant_id, aggregate_id, version) GLOBAL IN (SELECT {ids}, toUInt64(k[3]) FROM {keys})"),
        aggregates: format!("(tenant_id, aggregate_id) GLOBAL IN (SELECT {ids} FROM {keys})"),
        ttl_seconds,
    }
}

fn encoded_key((tenant_id, aggregate_id, version): (&str, &str, u64)) -> String {
    let mut key = String::with_capacity(tenant_id.len() + aggregate_id.len() + 24);
    for id in [tenant_id, aggregate_id] {
        id.chars().for_each(|c| match c {
            '%' | ' ' | ',' => key += &format!("%{:02X}", c as u8),
            _ => key.push(c),
        });
        key.push(' ');
    }
    key + &version.to_string()
}

/// Selects these commits within their span of `commit_time`, so that the server reads no other months.
pub(crate) fn by_key_and_time(rows: &[Row<'_>], ttl_seconds: Option<u64>) -> Scope {
    let times = || rows.iter().map(|row| row.millis);
    let [first, last] = [times().min(), times().max()]
        .map(|millis| format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", millis.unwrap_or_default()));
    let mut scope = by_key(rows.iter().map(key), ttl_seconds);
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
    let (mut results, mut size, mut unread) = (Vec::new(), rows.len(), &rows[..]);
    while !unread.is_empty() {
        let mut bytes = 0;
        let fits = |row: &&Row<'_>| {
            bytes += encoded_key(key(row)).len() + 1;
            bytes <= BYTES_PER_PIECE
        };
        let (piece, rest) = unread.split_at(unread.iter().take_while(fits).count().clamp(1, size));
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
