//! Splits a write into inserts, and gives each its bytes and its token.

use std::cmp::Reverse;
use std::sync::Mutex;

use super::body::Body;
use super::native::{self, MAX_ROWS};
use crate::commit::builder::Commit;
use crate::commit::calendar::{SECONDS_PER_DAY, date};
use crate::commit::row::borrowed_row::Row;
use crate::schema::options::SinkOptions;
use crate::sink::lock::lock;

/// What the rows of one insert may become on the server.
const MAX_BYTES: usize = 64 << 20;

pub(crate) struct Insert {
    /// The positions of its rows among those of the write.
    pub(crate) positions: Vec<usize>,
    pub(crate) token: String,
    /// What its rows take in the block.
    pub(crate) bytes: usize,
    /// Whether many of its rows are earlier versions of aggregates that it also has a later version of.
    pub(crate) repeats_aggregates: bool,
    with_events: bool,
    body: Mutex<Option<Body>>,
}

/// What identifies a commit, in the order of the tables' sorting key.
pub(crate) fn key<'a>(row: &Row<'a>) -> (&'a str, &'a str, u64) {
    (row.tenant_id, row.aggregate_id, row.version)
}

/// The rows that a write of these would send, in the order of their keys.
pub(crate) fn last_of_each_key<'a>(rows: &[Row<'a>]) -> Vec<Row<'a>> {
    sorted_positions(rows).into_iter().map(|position| rows[position]).collect()
}

/// The positions of the rows in the order of their keys. Of rows with the same key, only the last is kept.
fn sorted_positions(rows: &[Row<'_>]) -> Vec<usize> {
    let keys = rows.iter().map(|row| (SortKey::of(row.tenant_id), SortKey::of(row.aggregate_id), row.version));
    let mut order = Vec::from_iter(keys.zip((0..).map(Reverse)));
    order.sort_unstable();
    order.dedup_by_key(|(key, _)| *key);
    order.into_iter().map(|(_, position)| position.0).collect()
}

/// Text that sorts as its bytes do. Most comparisons end at `head`, and so read no row's memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey<'a> {
    /// The first 15 bytes, padded with zeros, and then their number.
    head: u128,
    rest: Option<&'a [u8]>,
}

impl<'a> SortKey<'a> {
    fn of(text: &'a str) -> Self {
        let (first, rest) = text.as_bytes().split_at(text.len().min(15));
        let mut head = [0; 16];
        head[..first.len()].copy_from_slice(first);
        head[15] = first.len() as u8;
        Self { head: u128::from_be_bytes(head), rest: (!rest.is_empty()).then_some(rest) }
    }
}

/// The history's partition, as `toYYYYMM` gives it.
pub(crate) fn month(row: &Row<'_>) -> i64 {
    let (year, month, _) = date(row.millis / 1000 / SECONDS_PER_DAY);
    year * 100 + month as i64
}

/// The same rows always give the same inserts and tokens. A token is derived from the content, because the
/// server silently drops other rows that come with a known token.
pub(crate) fn split(rows: &[Row<'_>], options: &SinkOptions) -> impl Iterator<Item = Insert> {
    let salt = blake3::hash(options.token_salt.as_bytes());
    split_with(rows, options, move |body| blake3::keyed_hash(salt.as_bytes(), body).to_string())
}

/// Each insert is sorted by the tables' key, so that the server need not sort it. Each holds one month, so that
/// it is one part on the server: stored whole or not at all, and one entry in the deduplication window.
pub(crate) fn split_with(
    rows: &[Row<'_>],
    options: &SinkOptions,
    token: impl Fn(&[u8]) -> String,
) -> impl Iterator<Item = Insert> {
    let months = Vec::from_iter(rows.iter().map(|row| options.history.then(|| month(row))));
    let sizes = Vec::from_iter(rows.iter().map(Row::stored_size));
    let mut order = sorted_positions(rows);
    order.sort_by_key(|&position| months[position]);

    let mut order = order.into_iter().peekable();
    std::iter::from_fn(move || {
        let first = order.next()?;
        let (mut positions, mut bytes) = (vec![first], sizes[first]);
        while positions.len() < MAX_ROWS
            && let Some(next) = order.next_if(|&next| months[next] == months[first] && bytes + sizes[next] <= MAX_BYTES)
        {
            bytes += sizes[next];
            positions.push(next);
        }
        Some(Insert::new(rows, positions, options.history, &token))
    })
}

impl Insert {
    fn new(all_rows: &[Row<'_>], positions: Vec<usize>, with_events: bool, token: impl Fn(&[u8]) -> String) -> Self {
        let rows = Vec::from_iter(positions.iter().map(|&position| all_rows[position]));
        let block = native::block(&rows, with_events);
        let aggregates = rows.chunk_by(|a, b| a.aggregate_id == b.aggregate_id && a.tenant_id == b.tenant_id).count();
        Self {
            positions,
            token: token(&block),
            bytes: block.len() - native::header_bytes(with_events),
            repeats_aggregates: aggregates * 2 <= rows.len(),
            with_events,
            body: Mutex::new(Some(Body::Plain(block.into()))),
        }
    }

    pub(crate) fn rows<'a>(&self, all_rows: &[Row<'a>]) -> Vec<Row<'a>> {
        self.positions.iter().map(|&position| all_rows[position]).collect()
    }

    pub(crate) fn compress(self) -> Self {
        let body = lock(&self.body).take().map(Body::compress);
        Self { body: Mutex::new(body), ..self }
    }

    /// The first attempt takes the body, which frees its memory early. A retry encodes the same bytes again.
    pub(crate) fn take_body(&self, all_rows: &[Row<'_>]) -> Body {
        let body = lock(&self.body).take();
        body.unwrap_or_else(|| Body::Plain(native::block(&self.rows(all_rows), self.with_events).into()))
    }
}

/// All that a write does to commits before the client compresses them. Returns the tokens.
pub fn encode_for_benchmark<T>(commits: &[Commit<T>]) -> Vec<String> {
    let rows = Vec::from_iter(commits.iter().map(|commit| commit.row.as_row()));
    split(&rows, &SinkOptions::new("")).map(|insert| insert.token).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sort_key_sorts_as_its_text() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = || {
            let end = String::from_iter((0..rng.u8(..4)).filter_map(|_| rng.choice(['\0', '\u{e}', 'a', 'é'])));
            "a".repeat(rng.choice([0, 13, 14, 15]).unwrap()) + &end
        };
        for _ in 0..20_000 {
            let (a, b) = (text(), text());
            assert_eq!(SortKey::of(&a).cmp(&SortKey::of(&b)), a.cmp(&b), "{a:?} and {b:?}");
        }
    }
}
