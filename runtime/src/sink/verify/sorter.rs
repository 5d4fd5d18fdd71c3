//! Sorts more records than fit in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tempfile::SpooledTempFile;

use crate::sink::lock::lock;

/// Records are sorted in memory until they have this many bytes, and then written as a run.
const RUN_BYTES: usize = 8 << 20;
/// About how many bytes a record takes in memory beside its own.
const RECORD_BYTES: usize = 40;

pub(super) struct Sorter {
    records: Vec<Vec<u8>>,
    bytes: usize,
    /// Each record's length and bytes. A single run stays in memory, so a small store needs no temporary folder.
    file: SpooledTempFile,
    runs: Vec<Range<u64>>,
}

/// The records in the order of their bytes. Equal records come once.
pub(super) struct Sorted {
    runs: Vec<BufReader<Run>>,
    /// The next record of each run that has one, with that run's index.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

struct Run {
    file: Arc<Mutex<SpooledTempFile>>,
    unread: Range<u64>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { records: Vec::new(), bytes: 0, file: SpooledTempFile::new(RUN_BYTES), runs: Vec::new() }
    }
}

impl Sorter {
    pub(super) fn add(&mut self, records: Vec<Vec<u8>>) -> io::Result<()> {
        for record in records {
            self.bytes += record.len() + RECORD_BYTES;
            self.records.push(record);
            if self.bytes >= RUN_BYTES {
                self.write_run()?;
            }
        }
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.records.sort_unstable();
        let (start, mut out) = (self.runs.last().map_or(0, |run| run.end), BufWriter::new(&mut self.file));
        for record in self.records.drain(..) {
            out.write_all(&(record.len() as u32).to_le_bytes())?;
            out.write_all(&record)?;
        }
        self.runs.push(start..out.stream_position()?);
        self.bytes = 0;
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<Sorted> {
        self.write_run()?;
        let file = Arc::new(Mutex::new(self.file));
        let runs = self.runs.into_iter().map(|unread| BufReader::new(Run { file: Arc::clone(&file), unread }));
        let mut sorted = Sorted { runs: runs.collect(), heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

impl Sorted {
    pub(super) fn peek(&self) -> Option<&[u8]> {
        self.heads.peek().map(|Reverse((record, _))| &record[..])
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(Reverse((record, run))) = self.heads.pop() {
            self.advance(run)?;
            if self.peek() != Some(&record) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn advance(&mut self, index: usize) -> io::Result<()> {
        let (run, mut length) = (&mut self.runs[index], [0; 4]);
        if !run.fill_buf()?.is_empty() {
            run.read_exact(&mut length)?;
            let mut record = vec![0; u32::from_le_bytes(length) as usize];
            run.read_exact(&mut record)?;
            self.heads.push(Reverse((record, index)));
        }
        Ok(())
    }
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = lock(&self.file);
        file.seek(SeekFrom::Start(self.unread.start))?;
        let length = Read::by_ref(&mut *file).take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn records_of_several_runs_come_in_order_and_once() {
        let (mut rng, mut sorter) = (fastrand::Rng::with_seed(1), Sorter::default());
        let records = Vec::from_iter((0..3000).map(|_| vec![rng.u8(..30); rng.usize(..30) * 600]));
        sorter.add(records.clone()).unwrap();
        assert!(sorter.runs.len() > 2 && sorter.file.is_rolled());
        let mut sorted = sorter.finish().unwrap();
        assert!(std::iter::from_fn(|| sorted.next().unwrap()).eq(BTreeSet::from_iter(records)));
    }
}
