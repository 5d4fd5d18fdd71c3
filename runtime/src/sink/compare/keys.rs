//! SQL conditions that select commits by their keys, and queries over many commits in pieces.

use crate::error::Result;
use crate::sink::server::failure::{TOO_LARGE, has_code};
use crate::sql::writer::{list, literal};

/// A commit's tenant, id and version.
pub(crate) type Key<'a> = (&'a str, &'a str, u64);

/// Up to this many keys are listed as literals, which the server plans faster than a subquery.
const FEW_KEYS: usize = 64;

/// About the most bytes of keys in one piece. A query names its keys up to three times, and proxies often refuse a
/// request of more than a megabyte.
const KEY_BYTES_PER_PIECE: usize = 256 << 10;

/// About the most bytes of states and events that the server sends back for one piece.
const TEXT_BYTES_PER_PIECE: usize = 8 << 20;

/// Selects these commits, in the history or in the events table.
pub(crate) fn is_commit_among(keys: &[Key<'_>]) -> String {
    let as_literal = |(tenant, id, version): &Key<'_>| format!("({}, {}, {version})", literal(tenant), literal(id));
    format!("(tenant_id, aggregate_id, version) {}", is_among(keys, as_literal, ", toUInt64(k[3])"))
}

/// Selects the aggregates of these commits.
pub(super) fn is_aggregate_among(keys: &[Key<'_>]) -> String {
    let as_literal = |(tenant, id, _): &Key<'_>| format!("({}, {})", literal(tenant), literal(id));
    format!("(tenant_id, aggregate_id) {}", is_among(keys, as_literal, ""))
}

/// `version` is what the subquery selects after the tenant and the id.
fn is_among(keys: &[Key<'_>], as_literal: impl Fn(&Key<'_>) -> String, version: &str) -> String {
    if keys.len() <= FEW_KEYS {
        return format!("IN ({})", list(keys.iter().map(as_literal)));
    }
    // The keys go in one string, as SQL literals would take the server far longer to parse. A table function could
    // read that string too, but needs a grant.
    let keys = literal(&Vec::from_iter(keys.iter().copied().map(encoded_key)).join(","));
    format!(
        "GLOBAL IN (SELECT decodeURLComponent(k[1]), decodeURLComponent(k[2]){version} \
         FROM (SELECT splitByChar(' ', arrayJoin(splitByChar(',', {keys}))) AS k))"
    )
}

fn encoded_key((tenant_id, aggregate_id, version): Key<'_>) -> String {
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

/// Counts how much of one query some commits take.
#[derive(Default)]
pub(crate) struct Piece {
    key_bytes: usize,
    text_bytes: usize,
}

impl Piece {
    /// `text_bytes` is the size of the commit's state and events, if the query reads those.
    pub(crate) fn add(&mut self, key: Key<'_>, text_bytes: usize) {
        self.key_bytes += encoded_key(key).len() + 1;
        self.text_bytes += text_bytes;
    }

    pub(crate) fn is_overfull(&self) -> bool {
        self.key_bytes > KEY_BYTES_PER_PIECE || self.text_bytes > TEXT_BYTES_PER_PIECE
    }
}

/// Runs `query` on one piece of the commits after another, and joins the results. `size` gives the arguments of
/// [`Piece::add`]. If a piece is too large for the account's limits, the pieces from there on are half as large.
pub(crate) async fn in_pieces<'a, C, T, F: Future<Output = Result<Vec<T>>>>(
    commits: &'a [C],
    size: fn(&'a C) -> (Key<'a>, usize),
    query: impl Fn(&'a [C]) -> F,
) -> Result<Vec<T>> {
    let (mut results, mut most_commits, mut unread) = (Vec::new(), commits.len(), commits);
    while !unread.is_empty() {
        let mut piece = Piece::default();
        let is_too_much = |commit| {
            let (key, text_bytes) = size(commit);
            piece.add(key, text_bytes);
            piece.is_overfull()
        };
        let count = unread.iter().position(is_too_much).unwrap_or(unread.len()).clamp(1, most_commits);
        match query(&unread[..count]).await {
            Err(error) if has_code(&error, TOO_LARGE) && count > 1 => most_commits = count.div_ceil(2),
            result => {
                results.extend(result?);
                unread = &unread[count..];
            }
        }
    }
    Ok(results)
}
