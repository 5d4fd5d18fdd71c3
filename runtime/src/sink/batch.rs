//! Cuts a write into inserts, and gives each its bytes and its token.

use bytes::Bytes;
use clickhouse::Compression;
use clickhouse::insert_formatted::CompressedData;
use sha2::{Digest, Sha256};

use super::row_binary::Encode;
use crate::commit::builder::Commit;
use crate::commit::calendar::{SECONDS_PER_DAY, date};
use crate::schema::options::SinkOptions;

/// No more than the server reads as one block.
const MAX_ROWS: usize = 65_536;
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Batch {
    pub(super) commits: usize,
    pub(super) body: Bytes,
    /// Derived from the content: the server silently drops other rows that come under a known token.
    pub(super) token: String,
    /// The body for the first attempt, if there was time to compress it ahead.
    pub(super) compressed: Option<CompressedData>,
}

/// The same rows always give the same inserts. Each holds one month, so that it is one part on the
/// server: stored whole or not at all, and one entry in the deduplication window.
pub(super) fn split<R: Encode>(mut rows: Vec<&R>, options: &SinkOptions) -> impl Iterator<Item = Batch> {
    let month = |row: &R| {
        let (year, month, _) = date(row.millis() / 1000 / SECONDS_PER_DAY);
        options.history.then_some((year, month))
    };
    rows.sort_by_cached_key(|row| month(row));

    let mut done = 0;
    std::iter::from_fn(move || {
        let (first, others) = rows[done..].split_first()?;
        let (partition, mut bytes) = (month(first), first.bytes());
        let mut count = 1;
        for row in others {
            if month(row) != partition || count == MAX_ROWS || bytes + row.bytes() > MAX_BYTES {
                break;
            }
            (count, bytes) = (count + 1, bytes + row.bytes());
        }
        done += count;
        Some(Batch::new(&rows[done - count..done], bytes, options))
    })
}

impl Batch {
    fn new(rows: &[&impl Encode], capacity: usize, options: &SinkOptions) -> Self {
        let mut body = Vec::with_capacity(capacity);
        rows.iter().for_each(|row| row.write(&mut body, options.history));
        let salt = &options.token_salt;
        let hash = Sha256::new().chain_update((salt.len() as u64).to_le_bytes()).chain_update(salt).chain_update(&body);
        Self { commits: rows.len(), token: hex::encode(hash.finalize()), body: body.into(), compressed: None }
    }

    pub(super) fn compress(self) -> Self {
        Self { compressed: CompressedData::new(&self.body, Compression::Lz4).ok(), ..self }
    }
}

/// All that a write does to commits before the client compresses them.
pub fn encode_for_benchmark<T>(commits: &[Commit<T>]) -> Vec<(Bytes, String)> {
    let rows = commits.iter().map(|commit| &commit.row).collect();
    split(rows, &SinkOptions::new("")).map(|batch| (batch.body, batch.token)).collect()
}
