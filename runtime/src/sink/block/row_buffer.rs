//! Many rows, in a few allocations.
//!
//! The thread that made a commit copies it in and frees it, so the next commit reuses memory that is still in
//! that core's cache. Handing each commit's own allocations to another thread costs about as much as making it.

use std::iter::from_fn;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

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
    /// Where the chunks after the first come from.
    pool: Option<Arc<ChunkPool>>,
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

    pub(crate) fn push(&mut self, mut row: OwnedRow) {
        let metadata = row.metadata.take();
        let row = row.as_row();
        let chunk = self.chunk_for(row.text.len());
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

    fn chunk_for(&mut self, bytes: usize) -> usize {
        match self.chunks.last() {
            // The first chunk starts small, as the buffer may get no more rows.
            None => self.chunks.push(Vec::new()),
            Some(last) if last.len() + bytes > CHUNK_BYTES => {
                self.chunks.push(self.pool.get_or_insert_with(ChunkPool::shared).take(bytes));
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

impl Drop for RowBuffer {
    fn drop(&mut self) {
        let Some(pool) = &self.pool else { return };
        // The first chunk did not come from the pool. Keeping it would let the pool grow with each buffer.
        lock(&pool.0).extend(self.chunks.drain(1..).filter(|chunk| chunk.capacity() == CHUNK_BYTES));
    }
}

/// Keeps the chunks of written buffers for reuse. An allocator keeps freed memory for the thread that allocated it, so
/// without reuse a task that moves between threads would leave all its batches' memory with each thread.
#[derive(Default)]
pub(crate) struct ChunkPool(Mutex<Vec<Vec<u8>>>);

impl ChunkPool {
    /// The pool of all buffers. It is freed with the last buffer or queue that uses it.
    pub(crate) fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<ChunkPool>> = Mutex::new(Weak::new());
        let mut shared = lock(&SHARED);
        let pool = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&pool);
        pool
    }

    /// An empty chunk with room for this many bytes.
    fn take(&self, bytes: usize) -> Vec<u8> {
        let pop = || lock(&self.0).pop();
        if bytes > CHUNK_BYTES {
            // The allocator gets as many bytes back as this chunk takes.
            from_fn(pop).take(bytes.div_ceil(CHUNK_BYTES)).for_each(drop);
            return Vec::with_capacity(bytes);
        }
        let mut chunk = pop().unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES));
        chunk.clear();
        chunk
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
        let (mut rng, pool) = (fastrand::Rng::with_seed(4), Arc::<ChunkPool>::default());
        for _ in 0..10 {
            let (mut buffer, mut expected) = (RowBuffer::default(), Vec::new());
            buffer.pool = Some(Arc::clone(&pool));
            for row in (0..30).map(|_| random_row(&mut rng)) {
                expected.push(json_row(&row.as_row()));
                buffer.push(row);
            }
            assert!(Vec::from_iter(buffer.rows().iter().map(json_row)) == expected);
            drop(buffer);
            assert!((1..30).contains(&lock(&pool.0).len()));
        }
    }
}
