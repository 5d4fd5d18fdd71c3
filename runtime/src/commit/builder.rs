//! One version of one aggregate, ready to be written.

use std::any::type_name;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::check::columns::{Expected, check};
use super::check::event::{OfState, check_event, unwrap_event};
use super::check::walk::Absence;
use super::json::sets::Place;
use super::json::writer;
use super::row::json_row::json_row;
use super::row::owned_row::OwnedRow;
use crate::column::layout::columns::Columns;
use crate::column::node::ROOT;
use crate::error::Result;
use crate::model::calendar::{SECONDS_PER_DAY, new_year};
use crate::model::omit::Omit;
use crate::view::event::{EventType, SinkEvent};
use crate::view::secrets::check_secrets;
use crate::view::state::ClickHouseSink;

const PAYLOAD_ADVICE: &str = "The payload must be the type that derives `SinkEvent`, and not an enum around that type. \
    Pass stored JSON as `&serde_json::from_str::<serde_json::Value>(text)?`. If a key was renamed, add \
    `#[serde(alias)]` or upcast the payload";

/// One version of one aggregate: its state afterwards, and the events that led to it.
///
/// The state and the events are serialized at once, and whatever cannot be stored is refused here, so
/// that one bad commit never fails a whole batch:
///
/// - a `commit_time` outside the years 1970 to 2105;
/// - more than 16 MiB in all, more than 64 MiB once its ids are repeated for each event, or JSON more
///   than 512 levels deep;
/// - a value that fails to serialize, or that writes one key twice through `#[serde(flatten)]`;
/// - a value that its column would misread: a date outside the years 1 to 9999, a decimal with digits past its
///   `scale`, or JSON that is not what the derive saw, because of `#[sink(as = ..)]` or a hand-written `Serialize`.
///
/// | The JSON has | The commit is |
/// |---|---|
/// | A value of the wrong kind for the column, or out of the column's range | Refused. `"7"` and `5.0` count as integers, and 0 and 1 count as `Bool`s. |
/// | Any value but `null` for a `String` column | Accepted, and the value is read as it is written |
/// | Any variant name for an enum's column | Accepted, and the name is read as it is written |
/// | No key for a column that is not Nullable | Refused |
/// | No key for a Nullable column | Accepted, unless an unknown key may be the missing key. That is any unknown key if serde requires the field, and otherwise a key that differs only in case and punctuation. `typed_event` accepts a missing key only if serde may skip the field. |
/// | A decimal with a digit other than zero past its `scale` | Refused, unless the field has `truncate` |
/// | A `jiff::ZonedDateTime` whose offset is not in whole minutes, as in some zones before 1972 | Refused, as `jiff` rounds the offset that it writes |
/// | A decimal as a float of over 15 digits, too coarse for the column's `scale` | Refused, unless the float is within rounding error of a number of up to 13 digits |
/// | A key that no field has | Accepted |
///
/// In an element of `rows` and in an event, a field without `as` must have exactly the form that serde reads, because
/// the view checks each such row. There a commit also refuses `"7"` and `5.0` for an integer, a number for a `String`,
/// `null` for a field that is no `Option`, an unknown variant of an expanded enum, and an element that lacks a required
/// key.
///
/// [`event`](Self::event) checks a payload only if a view reads events of that name. It accepts a payload that lacks
/// fields which were added later. It refuses JSON that is passed as text, an event that is wrapped in an outer enum,
/// and a bare struct with a field that is named like the event's variant and holds an object. Pass stored JSON as a
/// `serde_json::Value` or a `RawValue`.
///
/// The setters of ids and headers cannot fail. If a setter takes a commit past the size limit, `write` refuses the
/// whole call before it sends anything, and a batcher refuses only that commit.
///
/// ```
/// # use clickhouse_sink::{ClickHouseSink, Commit};
/// # #[derive(serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "sales", aggregate = "order")]
/// # struct Order { total_cents: u64 }
/// # let (order, paid_at) = (Order { total_cents: 1250 }, std::time::SystemTime::now());
/// let commit = Commit::new("order-1", 2, paid_at, &order)?
///     .tenant_id("acme")
///     .command_type("Pay")
///     .event("Paid", 1, &serde_json::json!({ "cents": 1250 }))?;
/// assert_eq!(commit.commit_id(), "acme/order-1@2");
/// # Ok::<(), clickhouse_sink::Error>(())
/// ```
#[must_use]
pub struct Commit<T> {
    pub(crate) row: OwnedRow,
    /// It is kept here because [`Commit::event`] has no `ClickHouseSink` bound.
    of_state: &'static OfState,
    state: PhantomData<fn() -> T>,
}

impl<T: ClickHouseSink> Commit<T> {
    /// The aggregate's state at this version.
    ///
    /// `commit_time` picks the partition, so a replay must give the same time: take the time from
    /// the event store, not from the clock. The time is cut to milliseconds.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Commit`](crate::ErrorKind::Commit) in the cases that [`Commit`] lists.
    pub fn new(
        aggregate_id: impl Into<String>,
        version: u64,
        commit_time: impl Into<SystemTime>,
        state: &T,
    ) -> Result<Self> {
        let mut row = OwnedRow::new(aggregate_id.into(), version, T::FLAT_FINGERPRINT);
        row.millis = millis(commit_time.into())
            .ok_or_else(|| row.as_row().refuse("its `commit_time` is outside the years 1970 to 2105"))?;
        let of_state = const {
            &OfState { views: T::VIEWS, event_types: T::__EVENT_TYPES, omits: T::__OMITS, type_name: type_name::<T> }
        };
        write_state(&mut row, state, of_state).map_err(|cause| row.as_row().refuse(cause))?;
        row.state_len = row.text.len();
        row.as_row().check_size()?;
        Ok(Self { row, of_state, state: PhantomData })
    }

    /// Adds an event under its own name and revision, and checks it against its view.
    ///
    /// If the state lists `events = ..`, an event type that is not listed fails the build.
    ///
    /// ```
    /// use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent};
    ///
    /// #[derive(serde::Serialize, SinkEvent)]
    /// enum OrderEvent {
    ///     Paid { cents: u64 },
    /// }
    ///
    /// #[derive(serde::Serialize, ClickHouseSink)]
    /// #[sink(context = "sales", aggregate = "order", events = OrderEvent)]
    /// struct Order {
    ///     paid_cents: u64,
    /// }
    ///
    /// # let paid_at = std::time::SystemTime::now();
    /// let commit = Commit::new("order-1", 2, paid_at, &Order { paid_cents: 1250 })?
    ///     .typed_event(&OrderEvent::Paid { cents: 1250 })?;
    /// # Ok::<(), clickhouse_sink::Error>(())
    /// ```
    ///
    /// ```compile_fail,E0080
    /// # use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent};
    /// # #[derive(serde::Serialize, SinkEvent)]
    /// # struct Paid;
    /// # #[derive(serde::Serialize, SinkEvent)]
    /// # struct Unlisted;
    /// # #[derive(serde::Serialize, ClickHouseSink)]
    /// # #[sink(context = "sales", aggregate = "order", events = Paid)]
    /// # struct Order {}
    /// # let commit = Commit::new("order-1", 2, std::time::UNIX_EPOCH, &Order {}).unwrap();
    /// let commit = commit.typed_event(&Unlisted);
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Commit`](crate::ErrorKind::Commit) in the cases that [`Commit`] lists.
    pub fn typed_event<E: SinkEvent>(mut self, event: &E) -> Result<Self> {
        const {
            assert!(
                is_listed(E::__TYPE, T::__EVENT_TYPES),
                "no view would read this event: add its type to the state's `#[sink(events = [..])]`"
            );
            check_secrets(T::__OMITS, &[E::__TYPE]);
        }
        self.add_event(event.event_name(), event.event_revision(), event, Some(E::__TYPE))?;
        Ok(self)
    }
}

impl<T> Commit<T> {
    /// Adds an event. Its `sequence` counts from 1 in the order of these calls.
    ///
    /// If a view reads events of this name, the view must be able to read the payload. The payload is the event's enum,
    /// or its variant's fields as a struct. It may lack fields that were added since it was stored. Pass stored JSON as
    /// a [`serde_json::Value`] or a [`RawValue`](serde_json::value::RawValue), and not as text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Commit`](crate::ErrorKind::Commit) in the cases that [`Commit`] lists.
    pub fn event<P: Serialize + ?Sized>(
        mut self,
        name: impl AsRef<str>,
        revision: impl Display,
        payload: &P,
    ) -> Result<Self> {
        self.add_event(name.as_ref(), revision, payload, None)?;
        Ok(self)
    }

    /// `own_type` is the type of a typed event.
    fn add_event<P: Serialize + ?Sized>(
        &mut self,
        name: &str,
        revision: impl Display,
        payload: &P,
        own_type: Option<&'static EventType>,
    ) -> Result<()> {
        let of_state = self.of_state;
        let misread = |cause: String| match own_type {
            Some(_) => format!("would be misread: {cause}"),
            None => format!("would be misread: {cause}. {PAYLOAD_ADVICE}"),
        };
        self.row.push_event(name, revision, |text, sets| {
            let (start, written) =
                (text.len(), writer::write(text, payload, Omit::NOTHING, of_state.type_with_omits(true)));
            let mut written = written.map_err(|cause| format!("cannot be serialized: {cause}"))?;
            unwrap_event(text, start, of_state, own_type, name, &mut written.copies).map_err(misread)?;
            written.note_sets(&text[start..], Place::EVENT, sets);
            check_event(text, start, of_state, (own_type.is_some(), name), &written.copies).map_err(misread)
        })
    }

    /// The tenant, which is part of the aggregate's identity. The default is the empty string.
    pub fn tenant_id(mut self, tenant_id: impl Into<String>) -> Self {
        self.row.tenant_id = tenant_id.into();
        self
    }

    /// Marks the aggregate as deleted from this version on. Its rows stay, for queries to filter.
    pub fn deleted(mut self, deleted: bool) -> Self {
        self.row.deleted = deleted;
        self
    }

    /// The kind of command that made the commit.
    pub fn command_type(mut self, command_type: impl Into<String>) -> Self {
        self.row.metadata_mut().command_type = command_type.into();
        self
    }

    /// The command that made the commit.
    pub fn command_id(mut self, id: impl Into<String>) -> Self {
        self.row.metadata_mut().command_id = id.into();
        self
    }

    /// The request that carried the command.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        self.row.metadata_mut().request_id = id.into();
        self
    }

    /// The conversation that the commit belongs to.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.row.metadata_mut().correlation_id = id.into();
        self
    }

    /// The message that caused the command.
    pub fn causation_id(mut self, id: impl Into<String>) -> Self {
        self.row.metadata_mut().causation_id = id.into();
        self
    }

    /// Sets a header, in place of any earlier header with that name.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.row.metadata_mut().headers.insert(name.into(), value.into());
        self
    }

    /// Checks the size again, since the setters of ids and headers can take a commit past the limit. A write
    /// checks too, but refuses its whole call. This method finds the one oversized commit beforehand.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Commit`](crate::ErrorKind::Commit) if the commit is too large.
    pub fn check_size(&self) -> Result<()> {
        self.row.as_row().check_size()
    }

    /// `<tenant_id>/<aggregate_id>@<version>`
    pub fn commit_id(&self) -> String {
        self.row.as_row().commit_id()
    }

    /// The commit as one line of `JSONEachRow` for [`SinkSchema::target`](crate::SinkSchema::target),
    /// without the line end: for loading through Kafka, Vector or another client.
    pub fn to_json_row(&self) -> String {
        json_row(&self.row.as_row())
    }

    /// The same commit under another type, for code that serves every state.
    #[cfg(feature = "client")]
    pub(crate) fn cast<U>(self) -> Commit<U> {
        Commit { row: self.row, of_state: self.of_state, state: PhantomData }
    }
}

/// Whether a state's `events` lists the type, or lists no type at all.
const fn is_listed(ty: &EventType, mut listed: &[&EventType]) -> bool {
    let lists_none = listed.is_empty();
    while let [other, rest @ ..] = listed {
        if other.includes(ty) {
            return true;
        }
        listed = rest;
    }
    lists_none
}

fn write_state<T: ClickHouseSink>(row: &mut OwnedRow, state: &T, of_state: &OfState) -> Result<(), String> {
    let (out, omit) = (&mut row.text, state.__omitted());
    let written = writer::write(out, state, omit, of_state.type_with_omits(false));
    let written = written.map_err(|cause| format!("its state cannot be serialized: {cause}"))?;
    written.note_sets(out, Place::STATE, &mut row.sets);
    let expected = Expected {
        nodes: <T::Layout as Columns<T>>::TREE.nodes,
        root: ROOT,
        refused_absence: Absence::Misplaced,
        omits: T::__OMITS,
        copies: &written.copies,
        unseen_omit: (!written.met_omitted_fields).then_some(omit),
    };
    check(out, 0..out.len(), &expected)
}

/// Milliseconds since 1970, for a time before 2106. The history's TTL is a `DateTime`, which spans only those years.
fn millis(time: SystemTime) -> Option<i64> {
    let millis = i64::try_from(time.duration_since(UNIX_EPOCH).ok()?.as_millis()).ok()?;
    (millis < new_year(2106) * SECONDS_PER_DAY * 1000).then_some(millis)
}

impl<T> Clone for Commit<T> {
    fn clone(&self) -> Self {
        Self { row: self.row.clone(), of_state: self.of_state, state: PhantomData }
    }
}

/// Shows only the id, to keep the state out of logs.
impl<T> fmt::Debug for Commit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Commit").field(&self.commit_id()).finish()
    }
}
