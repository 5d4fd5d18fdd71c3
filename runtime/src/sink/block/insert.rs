//! Splits a write into inserts, and gives each its bytes and its token.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::native::{Block, Format};
use super::order::sorted_positions;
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
    /// The same for each part that it adds to the history. A server can lose any one part.
    pub(crate) parts: Vec<Vec<usize>>,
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
/// An insert is sorted by the tables' key, so that the server need not sort it. Each month of an insert becomes a part
/// of the history, and parts cost the server more than rows. So months share an insert while they fit in it whole.
pub(crate) fn split(rows: &[Row<'_>], format: &Arc<Format>) -> impl Iterator<Item = Insert> {
    let precomputed = format.precomputed.bytes_per_row();
    let sizes = Vec::from_iter(rows.iter().map(|row| row.stored_size().saturating_add(precomputed)));
    let months = Vec::from_iter(rows.iter().map(|row| if format.has_history { month(row) } else { 0 }));
    let order = sorted_positions(rows);
    // Each row's insert, and the rows, bytes and months of the last insert.
    let (mut numbers, mut number, mut last) = (vec![0; rows.len()], 0, [0; 3]);
    let fits =
        |[rows, bytes, months]: [usize; 3]| rows <= MAX_ROWS && bytes <= MAX_BYTES && months <= format.max_months;
    for month in by_month(&order, &months) {
        let bytes: usize = month.iter().map(|&position| sizes[position]).sum();
        if !fits([last[0] + month.len(), last[1] + bytes, last[2] + 1]) {
            (number, last) = (number + 1, [0; 3]);
        }
        last[2] += 1;
        for position in month {
            if !fits([last[0] + 1, last[1] + sizes[position], last[2]]) {
                (number, last) = (number + 1, [0, 0, 1]);
            }
            (numbers[position], last) = (number, [last[0] + 1, last[1] + sizes[position], last[2]]);
        }
    }
    let mut inserts = vec![Vec::new(); number + 1];
    order.into_iter().for_each(|position| inserts[numbers[position]].push(position));
    let insert = move |positions: Vec<_>| Insert {
        parts: by_month(&positions, &months),
        ..Insert::new(rows, positions, format)
    };
    inserts.into_iter().filter(|positions| !positions.is_empty()).map(insert)
}

/// The positions of each month's rows, in the order in which they are given. `months` has the month at each position.
fn by_month(positions: &[usize], months: &[i64]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    positions.iter().for_each(|&position| groups.entry(months[position]).or_default().push(position));
    groups.into_values().collect()
}

impl Insert {
    fn new(all_rows: &[Row<'_>], positions: Vec<usize>, format: &Arc<Format>) -> Self {
        let rows = Vec::from_iter(positions.iter().map(|&position| all_rows[position]));
        let block = format.block(&rows);
        // An estimate is enough, so the tenants are not compared.
        let aggregates = rows.chunk_by(|a, b| a.aggregate_id == b.aggregate_id).count();
        Self {
            positions,
            parts: Vec::new(),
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
