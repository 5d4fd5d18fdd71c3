//! Commits as `RowBinary`, in the order of `COMMIT_COLUMNS`.

use crate::commit::row::Row;
use crate::sql::writer::SqlWriter;

/// About what a row takes beside its text.
const OVERHEAD: usize = 96;

/// What an insert is made of.
pub(super) trait Encode {
    /// Its `commit_time`.
    fn millis(&self) -> i64;
    /// About how many bytes it writes.
    fn bytes(&self) -> usize;
    fn write(&self, out: &mut Vec<u8>, with_events: bool);
}

/// A commit that is encoded already. In one allocation, it is half the size and cheap to pass to another thread.
pub(super) struct Packed {
    millis: i64,
    encoded: Vec<u8>,
}

impl Packed {
    pub(super) fn new(row: &Row, with_events: bool) -> Self {
        let mut encoded = Vec::with_capacity(row.bytes());
        row.write(&mut encoded, with_events);
        Self { millis: row.millis, encoded }
    }

    pub(super) fn memory(&self) -> usize {
        self.encoded.capacity()
    }
}

impl Encode for Packed {
    fn millis(&self) -> i64 {
        self.millis
    }

    fn bytes(&self) -> usize {
        self.encoded.len()
    }

    fn write(&self, out: &mut Vec<u8>, _: bool) {
        out.extend_from_slice(&self.encoded);
    }
}

impl Encode for Row {
    fn millis(&self) -> i64 {
        self.millis
    }

    fn bytes(&self) -> usize {
        let lengths = 4 * (self.events().len() + self.headers.len());
        self.size() + self.tenant_id.len() + self.aggregate_id.len() + lengths + OVERHEAD
    }

    fn write(&self, out: &mut Vec<u8>, with_events: bool) {
        let mut digits = [0; 20];
        let mut writer = SqlWriter::new(&mut digits);
        writer.number(self.version);
        let len = writer.len();
        let commit_id = [self.tenant_id.as_bytes(), b"/", self.aggregate_id.as_bytes(), b"@", &digits[..len]];
        length(out, commit_id.iter().map(|part| part.len()).sum());
        commit_id.iter().for_each(|part| out.extend_from_slice(part));

        string(out, &self.tenant_id);
        string(out, &self.aggregate_id);
        out.extend_from_slice(&self.version.to_le_bytes());
        out.extend_from_slice(&self.millis.to_le_bytes());
        out.push(self.deleted.into());
        string(out, &self.command_type);
        let mut fingerprint = [0; 16];
        SqlWriter::new(&mut fingerprint).hex(self.fingerprint.0, 16);
        string(out, fingerprint);
        self.message_ids().into_iter().for_each(|id| string(out, id));
        length(out, self.headers.len());
        for (name, value) in &self.headers {
            string(out, name);
            string(out, value);
        }
        string(out, self.state());
        if with_events {
            length(out, self.events().len());
            self.events().flatten().for_each(|part| string(out, part));
        }
    }
}

fn string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    length(out, text.as_ref().len());
    out.extend_from_slice(text.as_ref());
}

/// LEB128.
fn length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// What finds a commit in the tables.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub(super) tenant_id: &'a str,
    pub(super) aggregate_id: &'a str,
    pub(super) version: u64,
    pub(super) millis: i64,
    pub(super) has_events: bool,
    /// The whole commit, encoded.
    pub(super) row: &'a [u8],
}

/// The key of each row that [`Encode::write`] put in this body.
pub(super) fn keys(body: &[u8], with_events: bool) -> Vec<Key<'_>> {
    let mut reader = Reader(body);
    let next = || (!reader.0.is_empty()).then(|| reader.key(with_events).expect("the reader follows `write`"));
    std::iter::from_fn(next).collect()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn key(&mut self, with_events: bool) -> Option<Key<'a>> {
        let start = self.0;
        let (_commit_id, tenant_id, aggregate_id) = (self.string()?, self.string()?, self.string()?);
        let (version, millis) = (u64::from_le_bytes(self.array()?), i64::from_le_bytes(self.array()?));
        let [_deleted] = self.array()?;
        // The command's type, the fingerprint and four ids; then the headers and the state.
        self.skip_strings(6)?;
        let headers = self.length()?;
        self.skip_strings(2 * headers + 1)?;
        let events = if with_events { self.length()? } else { 0 };
        self.skip_strings(3 * events)?;
        let row = &start[..start.len() - self.0.len()];
        Some(Key { tenant_id, aggregate_id, version, millis, has_events: events > 0, row })
    }

    fn skip_strings(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.string().map(drop))
    }

    fn string(&mut self) -> Option<&'a str> {
        let length = self.length()?;
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn length(&mut self) -> Option<usize> {
        let [byte] = self.array()?;
        Some(usize::from(byte & 0x7f) | if byte < 0x80 { 0 } else { self.length()? << 7 })
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
