//! Splits a write into inserts, and gives each its bytes and its token.

use std::cmp::{self, Reverse};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::native::{Block, Format};
use crate::commit::row::borrowed_row::Row;
use crate::model::calendar::{SECONDS_PER_DAY, date};
use crate::sink::lock::lock;
use crate::sink::random::random_hex;

/// The most rows in one insert. The server would split a larger block.
const MAX_ROWS: usize = 1 << 16;
/// The most bytes that the rows of one insert may become on the server.
const MAX_BYTES: usize = 64 << 20;

/// One `INSERT`, with some of the rows of a write.
pub(crate) struct Insert {
    /// The positions of its rows among the rows of the write.
    pub(crate) positions: Vec<usize>,
    /// The deduplication token. The server silently drops any rows that come with a token that it knows. So each insert
    /// has a new token, and each retry has the token of the first attempt.
    pub(crate) token: String,
    /// The bytes that its rows take in the block.
    pub(crate) bytes: usize,
    /// Whether it has at least two rows for each aggregate, on average.
    pub(crate) repeats_aggregates: bool,
    format: Arc<Format>,
    /// The encoded rows, until the first attempt takes them.
    block: Mutex<Option<Block>>,
    was_resent: AtomicBool,
}

/// What identifies a commit, in the order of the tables' sorting key.
pub(crate) fn key<'a>(row: &Row<'a>) -> (&'a str, &'a str, u64) {
    (row.tenant_id, row.aggregate_id, row.version)
}

/// The order of two aggregates, each given as its tenant and its id. On some CPUs, `memcmp` is very slow for empty
/// text.
#[inline]
pub(crate) fn compare_aggregates(one: (&str, &str), other: (&str, &str)) -> cmp::Ordering {
    let tenants = if one.0.is_empty() && other.0.is_empty() { cmp::Ordering::Equal } else { one.0.cmp(other.0) };
    tenants.then_with(|| one.1.cmp(other.1))
}

#[inline]
pub(crate) fn have_same_aggregate(one: &Row<'_>, other: &Row<'_>) -> bool {
    compare_aggregates((one.tenant_id, one.aggregate_id), (other.tenant_id, other.aggregate_id)).is_eq()
}

/// The order of two commits' keys.
#[inline]
pub(crate) fn compare_keys(one: &Row<'_>, other: &Row<'_>) -> cmp::Ordering {
    compare_aggregates((one.tenant_id, one.aggregate_id), (other.tenant_id, other.aggregate_id))
        .then(one.version.cmp(&other.version))
}

/// The rows in the order of their keys. Of rows with the same key, only the last is kept, as in a write.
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
    month_of(row.millis)
}

pub(crate) fn month_of(millis: i64) -> i64 {
    let (year, month, _) = date(millis / 1000 / SECONDS_PER_DAY);
    year * 100 + month as i64
}

/// Encodes the rows as inserts, each when the iterator reaches it.
///
/// An insert is sorted by the tables' key, so that the server need not sort it. It holds one month of the history, so
/// that it becomes one part on the server: stored whole or not at all, and one entry in the deduplication window.
pub(crate) fn split(rows: &[Row<'_>], format: &Arc<Format>) -> impl Iterator<Item = Insert> {
    let months = Vec::from_iter(rows.iter().map(|row| format.has_history.then(|| month(row))));
    let precomputed = format.precomputed.bytes_per_row();
    let sizes = Vec::from_iter(rows.iter().map(|row| row.stored_size().saturating_add(precomputed)));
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
        Some(Insert::new(rows, positions, format))
    })
}

impl Insert {
    fn new(all_rows: &[Row<'_>], positions: Vec<usize>, format: &Arc<Format>) -> Self {
        let rows = Vec::from_iter(positions.iter().map(|&position| all_rows[position]));
        let block = format.block(&rows);
        // An estimate is enough, so the tenants are not compared.
        let aggregates = rows.chunk_by(|a, b| a.aggregate_id == b.aggregate_id).count();
        Self {
            positions,
            token: random_hex::<16>(),
            bytes: block.commit_bytes,
            repeats_aggregates: aggregates * 2 <= rows.len(),
            format: Arc::clone(format),
            block: Mutex::new(Some(block)),
            was_resent: AtomicBool::new(false),
        }
    }

    /// An insert without rows.
    pub(crate) fn empty(format: &Arc<Format>) -> Self {
        Self::new(&[], Vec::new(), format)
    }

    /// Its rows, out of all the rows of the write.
    pub(crate) fn rows<'a>(&self, all_rows: &[Row<'a>]) -> Vec<Row<'a>> {
        self.positions.iter().map(|&position| all_rows[position]).collect()
    }

    /// The block to send, with only the rows to `keep`. The first attempt takes the encoded rows, which frees their
    /// memory early, and a retry encodes them again.
    pub(crate) fn take_block(&self, all_rows: &[Row<'_>], keep: Option<&dyn Fn(&Row<'_>) -> bool>) -> Block {
        let block = lock(&self.block).take();
        self.was_resent.store(block.is_none(), Ordering::Relaxed);
        block.filter(|_| keep.is_none()).unwrap_or_else(|| {
            let mut rows = self.rows(all_rows);
            rows.retain(|row| keep.is_none_or(|keep| keep(row)));
            self.format.block(&rows)
        })
    }

    /// Whether there was more than one attempt.
    pub(crate) fn was_resent(&self) -> bool {
        self.was_resent.load(Ordering::Relaxed)
    }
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
