//! Many rows, in a few allocations.
//!
//! The thread that made a commit copies it in and frees it, so the next commit reuses memory that is still in
//! that core's cache. Handing each commit's own allocations to another thread costs about as much as making it.

use std::ops::Range;
use std::sync::Mutex;

use crate::commit::row::borrowed_row::{Metadata, Row};
use crate::commit::row::owned_row::OwnedRow;
use crate::sink::lock::lock;
use crate::sql::fingerprint::Fingerprint;

/// About how many bytes a row's metadata takes beside its text. Most of them go to the map of headers.
const METADATA_BYTES: usize = 700;

/// The text is kept in chunks of this size. One growing `Vec` would be copied often, and leave gaps in the heap.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct RowBuffer {
    entries: Vec<Entry>,
    ids: String,
    chunks: Vec<Vec<u8>>,
    event_ends: Vec<[usize; 3]>,
}

/// A [`Row`] whose slices are ranges of the buffer.
struct Entry {
    tenant_id: Range<usize>,
    aggregate_id: Range<usize>,
    version: u64,
    millis: i64,
    deleted: bool,
    fingerprint: Fingerprint,
    metadata: Option<Box<Metadata>>,
    chunk: usize,
    text: Range<usize>,
    state_len: usize,
    event_ends: Range<usize>,
}

impl RowBuffer {
    /// About how much memory the row takes in a buffer.
    pub(crate) fn bytes_for(row: &Row<'_>) -> usize {
        // The row's share of the unused end of a chunk, where no further row of this size fits.
        let len = row.text.len().max(1);
        let unused = (CHUNK_BYTES % len).checked_div(CHUNK_BYTES / len).unwrap_or(0);
        let metadata = row.metadata.map_or(0, |_| METADATA_BYTES);
        size_of::<Entry>() + row.size() + unused + size_of_val(row.event_ends) + metadata
    }

    pub(crate) fn push(&mut self, mut row: OwnedRow, pool: Option<&ChunkPool>) {
        let metadata = row.metadata.take();
        let row = row.as_row();
        let chunk = self.chunk_for(row.text.len(), pool);
        self.entries.push(Entry {
            tenant_id: append_id(&mut self.ids, row.tenant_id),
            aggregate_id: append_id(&mut self.ids, row.aggregate_id),
            version: row.version,
            millis: row.millis,
            deleted: row.deleted,
            fingerprint: row.fingerprint,
            metadata,
            chunk,
            text: append(&mut self.chunks[chunk], row.text),
            state_len: row.state_len,
            event_ends: append(&mut self.event_ends, row.event_ends),
        });
    }

    /// Adds the other buffer's rows, and copies none of their text.
    pub(crate) fn append(&mut self, mut other: Self) {
        let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        let (ids, event_ends, chunks) = (self.ids.len(), self.event_ends.len(), self.chunks.len());
        self.entries.extend(other.entries.into_iter().map(|entry| Entry {
            tenant_id: shifted(entry.tenant_id, ids),
            aggregate_id: shifted(entry.aggregate_id, ids),
            chunk: entry.chunk + chunks,
            event_ends: shifted(entry.event_ends, event_ends),
            ..entry
        }));
        self.ids.push_str(&other.ids);
        self.event_ends.append(&mut other.event_ends);
        self.chunks.append(&mut other.chunks);
    }

    fn chunk_for(&mut self, bytes: usize, pool: Option<&ChunkPool>) -> usize {
        match self.chunks.last() {
            // The first chunk starts small, as the buffer may get no more rows.
            None => self.chunks.push(Vec::new()),
            Some(last) if last.len() + bytes > CHUNK_BYTES => {
                let new = || Vec::with_capacity(bytes.max(CHUNK_BYTES));
                self.chunks.push(pool.map_or_else(new, |pool| pool.take(bytes)));
            }
            Some(_) => {}
        }
        self.chunks.len() - 1
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The rows, in the order in which they were pushed.
    pub(crate) fn rows(&self) -> Vec<Row<'_>> {
        self.iter().collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.entries.iter().map(|entry| Row {
            tenant_id: &self.ids[entry.tenant_id.clone()],
            aggregate_id: &self.ids[entry.aggregate_id.clone()],
            version: entry.version,
            millis: entry.millis,
            deleted: entry.deleted,
            fingerprint: entry.fingerprint,
            metadata: entry.metadata.as_deref(),
            text: &self.chunks[entry.chunk][entry.text.clone()],
            state_len: entry.state_len,
            event_ends: &self.event_ends[entry.event_ends.clone()],
        })
    }
}

/// Keeps the chunks of written buffers for reuse. An allocator keeps freed memory for the thread that allocated it, so
/// without reuse a producer that moves between threads would leave a whole queue's memory with each thread.
#[derive(Default)]
pub(crate) struct ChunkPool(Mutex<Vec<Vec<u8>>>);

impl ChunkPool {
    /// An empty chunk with room for this many bytes.
    fn take(&self, bytes: usize) -> Vec<u8> {
        if bytes <= CHUNK_BYTES {
            return lock(&self.0).pop().unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES));
        }
        self.free(bytes);
        Vec::with_capacity(bytes)
    }

    /// Gives this many bytes back to the allocator, or all chunks if the pool has fewer bytes.
    fn free(&self, bytes: usize) {
        let mut chunks = lock(&self.0);
        let keep = chunks.len().saturating_sub(bytes.div_ceil(CHUNK_BYTES));
        chunks.truncate(keep);
    }

    pub(crate) fn reclaim(&self, buffer: RowBuffer) {
        // The first chunk did not come from the pool. Keeping it would let the pool grow with each buffer.
        for mut chunk in buffer.chunks.into_iter().skip(1).filter(|chunk| chunk.capacity() == CHUNK_BYTES) {
            chunk.clear();
            lock(&self.0).push(chunk);
        }
    }
}

fn append<T: Copy>(all: &mut Vec<T>, items: &[T]) -> Range<usize> {
    all.extend_from_slice(items);
    all.len() - items.len()..all.len()
}

fn append_id(all: &mut String, id: &str) -> Range<usize> {
    all.push_str(id);
    all.len() - id.len()..all.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commit::row::json_row::json_row;

    fn random_row(rng: &mut fastrand::Rng) -> OwnedRow {
        let mut row = OwnedRow::new("é".repeat(rng.usize(..3)), rng.u64(..), Fingerprint(rng.u64(..)));
        for _ in 0..rng.u8(..3) {
            let len = rng.choice([0, 10, 5000, CHUNK_BYTES - 4, CHUNK_BYTES]).unwrap();
            let payload = format!("{:?}", rng.alphabetic().to_string().repeat(len));
            row.push_event("e", 1, |text, _| {
                text.extend(payload.bytes());
                Ok(())
            })
            .unwrap();
        }
        row
    }

    #[test]
    fn rows_of_any_size_come_back_whole_from_new_and_reused_chunks() {
        let (mut rng, pool) = (fastrand::Rng::with_seed(4), ChunkPool::default());
        for _ in 0..10 {
            let (mut buffer, mut expected) = (RowBuffer::default(), Vec::new());
            for row in (0..30).map(|_| random_row(&mut rng)) {
                expected.push(json_row(&row.as_row()));
                buffer.push(row, Some(&pool));
            }
            assert!(Vec::from_iter(buffer.rows().iter().map(json_row)) == expected);
            pool.reclaim(buffer);
            assert!((1..30).contains(&lock(&pool.0).len()));
        }
    }
}
