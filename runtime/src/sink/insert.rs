//! Splits a write into inserts, and gives each its bytes and its token.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::row_binary;
use crate::commit::builder::Commit;
use crate::commit::calendar::{SECONDS_PER_DAY, date};
use crate::commit::row::Row;
use crate::schema::options::SinkOptions;

/// No more than the server reads as one block.
const MAX_ROWS: usize = 65_536;
const MAX_BYTES: usize = 64 << 20;
/// About what a row takes beside its text.
const ROW_OVERHEAD: usize = 128;

pub(super) struct Insert {
    /// The positions of its rows among those of the write.
    pub(super) positions: Vec<usize>,
    pub(super) body: Bytes,
    /// Derived from the content, because the server silently drops other rows that come with a known token.
    pub(super) token: String,
}

/// The same rows always give the same inserts. Each holds one month, so that it is one part on the
/// server: stored whole or not at all, and one entry in the deduplication window.
pub(super) fn split(rows: &[&Row], options: &SinkOptions) -> impl Iterator<Item = Insert> {
    let month = |row: &Row| {
        let (year, month, _) = date(row.millis / 1000 / SECONDS_PER_DAY);
        options.history.then_some((year, month))
    };
    let mut order = Vec::from_iter(rows.iter().map(|row| month(row)).zip(0..));
    order.sort_unstable();

    let mut order = order.into_iter().peekable();
    std::iter::from_fn(move || {
        let (month, first) = order.next()?;
        let size = |position: usize| rows[position].size() + ROW_OVERHEAD;
        let (mut positions, mut bytes) = (vec![first], size(first));
        while positions.len() < MAX_ROWS
            && let Some((_, next)) = order.next_if(|next| next.0 == month && bytes + size(next.1) <= MAX_BYTES)
        {
            bytes += size(next);
            positions.push(next);
        }
        Some(Insert::new(rows, positions, options))
    })
}

impl Insert {
    pub(super) fn new(rows: &[&Row], positions: Vec<usize>, options: &SinkOptions) -> Self {
        let mut body = Vec::with_capacity(positions.iter().map(|&at| rows[at].size() + ROW_OVERHEAD).sum());
        positions.iter().for_each(|&at| row_binary::write(&mut body, rows[at], options.history));
        let salt = &options.token_salt;
        let hash = Sha256::new().chain_update((salt.len() as u64).to_le_bytes()).chain_update(salt).chain_update(&body);
        Self { positions, token: hex::encode(hash.finalize()), body: body.into() }
    }
}

/// All that a write does to commits before the client compresses them.
pub fn encode_for_benchmark<T>(commits: &[Commit<T>]) -> Vec<(Bytes, String)> {
    let rows = Vec::from_iter(commits.iter().map(|commit| &commit.row));
    split(&rows, &SinkOptions::new("")).map(|insert| (insert.body, insert.token)).collect()
}
