//! What a store of events gives the fold.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use twox_hash::XxHash64;

use crate::error::{Error, ErrorKind, Result};

/// A stream's tenant and its aggregate's id.
pub(crate) type StreamId = (String, String);

/// A store that has events and no states. A [`FoldSource`](crate::FoldSource) makes it a
/// [`Source`](crate::Source).
///
/// A *stream* is the events of one aggregate. Its versions count up without a gap, from 0 or from 1. After you
/// change a stored event, call [`Sink::refold`](crate::Sink::refold).
///
/// Make errors with [`Error::new`]. A follower retries one of the kind [`ErrorKind::Unavailable`], and stops at any
/// other. For tests, a `Vec<RecordedEvent>` is an `EventLog`.
pub trait EventLog: Send + 'static {
    /// At most `limit` events after a position. The rules of [`Source::read`](crate::Source::read) apply. The
    /// order must be the same in each read, but a stream's versions need not be in order.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn read(&mut self, after: Option<&str>, limit: usize) -> impl Future<Output = Result<EventPage>> + Send;

    /// Passes every event in these ranges to `each`, and each stream's events in the order of their versions. There is
    /// one range for a stream. Use a single request, and pass the events on as they arrive, as a stream can be long.
    ///
    /// # Errors
    ///
    /// If the store fails. A range that lacks events is no error.
    fn load(
        &mut self,
        ranges: &[EventRange],
        each: impl FnMut(RecordedEvent) + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Like [`read`](Self::read), but it may leave out the events above this version. Its positions are passed only to
    /// this method. A follower finds the store's streams with it, once in each recheck. The default leaves nothing out.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn read_up_to_version(
        &mut self,
        version: u64,
        after: Option<&str>,
        limit: usize,
    ) -> impl Future<Output = Result<EventPage>> + Send {
        let _ = version;
        self.read(after, limit)
    }

    /// Waits until the writes that are under way have ended. The fold calls this before it takes a version for missing.
    /// The default suits a store in which no version can appear before the version below it.
    ///
    /// # Errors
    ///
    /// If the store fails, or the wait takes too long.
    fn wait_for_writers(&mut self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// What one [`EventLog::read`] found. Each variant has the meaning of a constructor of [`Page`](crate::Page).
#[derive(Debug)]
#[non_exhaustive]
pub enum EventPage {
    /// These events, and the position after them.
    More(Vec<RecordedEvent>, String),
    /// The same, for when the store had nothing after these events.
    Last(Vec<RecordedEvent>, String),
    /// The store has nothing after that position yet.
    CaughtUp,
    /// The same, for a store that has events, of which a filter lets none through. A follower logs this message, and
    /// shows it as its last error until an event comes.
    NothingMatches(String),
    /// The store has not come as far as that position, as after a restore from a backup.
    UnknownPosition,
}

/// Some versions of one stream, for [`EventLog::load`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventRange {
    /// The stream's tenant.
    pub tenant_id: String,
    /// The stream's aggregate.
    pub aggregate_id: String,
    /// The first and the last version to load.
    pub versions: RangeInclusive<u64>,
}

impl EventRange {
    /// These versions of the stream with this tenant and id.
    pub fn new(tenant_id: impl Into<String>, aggregate_id: impl Into<String>, versions: RangeInclusive<u64>) -> Self {
        Self { tenant_id: tenant_id.into(), aggregate_id: aggregate_id.into(), versions }
    }
}

/// An event as a store has it. It becomes one commit.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordedEvent {
    /// Empty if the store has no tenants.
    pub tenant_id: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The event's place in its stream.
    pub version: u64,
    /// When the store recorded the event.
    pub time: SystemTime,
    /// The store's name for the event's type, or empty. It stands for the tag of a payload that has none.
    pub name: String,
    /// The store's version of that type, or empty. It is there for upcasting.
    pub revision: String,
    /// The event's JSON. It is empty if the payload is not UTF-8: see [`payload_bytes`](Self::payload_bytes).
    pub payload: String,
    /// The payload, if it is not UTF-8.
    binary_payload: Option<Box<[u8]>>,
    /// What the store has beside the event. A value that is not a string is given as its JSON.
    pub metadata: BTreeMap<String, String>,
    /// Whether the store has metadata for the event that is not a JSON object, and so is not in `metadata`.
    pub has_unreadable_metadata: bool,
}

impl RecordedEvent {
    /// An event whose other fields are empty.
    pub fn new(
        aggregate_id: impl Into<String>,
        version: u64,
        time: impl Into<SystemTime>,
        payload: impl Into<String>,
    ) -> Self {
        Self {
            tenant_id: String::new(),
            aggregate_id: aggregate_id.into(),
            version,
            time: time.into(),
            name: String::new(),
            revision: String::new(),
            payload: payload.into(),
            binary_payload: None,
            metadata: BTreeMap::new(),
            has_unreadable_metadata: false,
        }
    }

    /// The payload as the store has it, for a format such as Protobuf or MessagePack.
    pub fn payload_bytes(&self) -> &[u8] {
        self.binary_payload.as_deref().filter(|_| self.payload.is_empty()).unwrap_or(self.payload.as_bytes())
    }

    /// Sets a payload that need not be UTF-8.
    pub fn set_payload_bytes(&mut self, bytes: Vec<u8>) {
        (self.payload, self.binary_payload) = match String::from_utf8(bytes) {
            Ok(text) => (text, None),
            Err(binary) => (String::new(), Some(binary.into_bytes().into())),
        };
    }

    /// The [`metadata`](Self::metadata), for code that must not do without any of it.
    ///
    /// # Errors
    ///
    /// If the store's metadata is [unreadable](Self::has_unreadable_metadata).
    pub fn checked_metadata(&self) -> Result<&BTreeMap<String, String>> {
        if self.has_unreadable_metadata {
            return Err(self.refuse("has metadata that is not a JSON object: mend it, or read it from another column"));
        }
        Ok(&self.metadata)
    }

    pub(super) fn stream(&self) -> (&str, &str) {
        (&self.tenant_id, &self.aggregate_id)
    }

    pub(super) fn stream_id(&self) -> StreamId {
        (self.tenant_id.clone(), self.aggregate_id.clone())
    }

    /// Tells this event from another with its stream and version.
    pub(super) fn digest(&self) -> u64 {
        let nanos = self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let parts = [self.name.as_bytes(), self.revision.as_bytes(), self.payload_bytes()];
        let metadata = self.metadata.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        parts.into_iter().chain(metadata).fold(nanos as u64, XxHash64::oneshot)
    }

    /// The error that says why this event gives no state.
    pub(super) fn refuse(&self, cause: impl Display) -> Error {
        Error::new(ErrorKind::EventStore, format!("{self:?} {cause}"))
    }
}

/// Shows only the stream and the version, to keep the payload out of logs.
impl fmt::Debug for RecordedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {} of {:?}", self.version, self.aggregate_id)?;
        if self.tenant_id.is_empty() { Ok(()) } else { write!(f, " in the tenant {:?}", self.tenant_id) }
    }
}

/// A store in memory, for tests. Each page has one event, so that every position is tried.
impl EventLog for Vec<RecordedEvent> {
    async fn read(&mut self, after: Option<&str>, _: usize) -> Result<EventPage> {
        let start = after.map_or(Some(0), |position| position.parse().ok()).unwrap_or(usize::MAX);
        Ok(match self.get(start..) {
            Some([event, ..]) => EventPage::More(vec![event.clone()], (start + 1).to_string()),
            Some([]) => EventPage::CaughtUp,
            None => EventPage::UnknownPosition,
        })
    }

    async fn load(&mut self, ranges: &[EventRange], mut each: impl FnMut(RecordedEvent) + Send) -> Result<()> {
        for EventRange { tenant_id, aggregate_id, versions } in ranges {
            let is_wanted = |it: &&RecordedEvent| {
                versions.contains(&it.version) && it.stream() == (tenant_id.as_str(), aggregate_id.as_str())
            };
            let mut events = Vec::from_iter(self.iter().filter(is_wanted).cloned());
            events.sort_by_key(|event| event.version);
            events.into_iter().for_each(&mut each);
        }
        Ok(())
    }
}
