//! What an application implements to have its events folded.

use serde::de::DeserializeOwned;

use super::log::RecordedEvent;
use super::tags;
use crate::commit::builder::Commit;
use crate::commit::json::nested::swallowed_event;
use crate::error::{Error, Result};
use crate::view::event::SinkEvent;
use crate::view::state::{ClickHouseSink, FoldProbe};

/// A state that is made by applying events, starting from its `Default`.
///
/// Each recorded event gives one commit: the state after the event, and the event itself. The methods must give the
/// same result for the same events every time. If a release changes a result, its follower finds that out, and
/// rewrites the commits that differ.
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Default, Serialize, ClickHouseSink)]
/// #[sink(context = "bank", aggregate = "account", events = Booked)]
/// struct Account {
///     balance_cents: i64,
/// }
///
/// #[derive(Serialize, Deserialize, SinkEvent)]
/// struct Booked {
///     cents: i64,
/// }
///
/// impl Fold for Account {
///     type Event = Booked;
///
///     fn apply(&mut self, event: &Booked) {
///         self.balance_cents += event.cents;
///     }
/// }
/// ```
pub trait Fold: ClickHouseSink + Default + Send + 'static {
    /// The aggregate's events, as they are today.
    type Event: SinkEvent + DeserializeOwned;

    /// Changes the state as the event says.
    fn apply(&mut self, event: &Self::Event);

    /// Whether this state's commit is marked as [deleted](Commit::deleted). By default none is.
    fn is_deleted(&self) -> bool {
        false
    }

    /// Turns a recorded event into today's events. By default, the payload is the JSON of one event. If that
    /// JSON has no tag, the [name](RecordedEvent::name) says which variant it is.
    ///
    /// To upcast, return any number of events. With none, the version still gets its commit. But a stream in which
    /// nothing decodes to an event is no aggregate, and gets no commits.
    ///
    /// # Errors
    ///
    /// After any error, the follower parks the stream at its last good version, and names the stream and the version.
    /// It shows the error's message [without the payload's words](RecordedEvent::decode_with). A payload that names a
    /// known event, and gives only an untagged or `#[serde(other)]` variant, counts as an error too.
    fn decode(recorded: &RecordedEvent) -> Result<Vec<Self::Event>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(vec![tags::decode(recorded)?])
    }
}

impl<T: Fold> FoldProbe<T> {
    /// True.
    pub const IS_FOLD: bool = true;
}

pub(crate) fn decode<T: Fold>(recorded: &RecordedEvent) -> Result<Vec<T::Event>> {
    let undecodable = |error: Error| {
        let advice = "if the stream is of another kind of aggregate, leave it out of the source, as with \
                      `EventTable::only` or `query`. Otherwise upcast the event in `Fold::decode`";
        Error::new(error.kind(), format!("{error}: {advice}"))
    };
    let events = recorded.decode_with(T::decode).map_err(undecodable)?;
    let names = events.iter().map(SinkEvent::event_name);
    if let Some(name) = swallowed_event(T::Event::__TYPE, names, &recorded.name, &recorded.payload) {
        let cause =
            format_args!("does not decode as the event {name:?} that it names, but only as a catch-all variant");
        return Err(undecodable(recorded.refuse(cause)));
    }
    Ok(events)
}

pub(crate) fn commit<T: Fold>(state: &T, recorded: &RecordedEvent, events: &[T::Event]) -> Result<Commit<T>> {
    let commit = Commit::new(&recorded.aggregate_id, recorded.version, recorded.time, state)?;
    events.iter().try_fold(commit.deleted(state.is_deleted()), Commit::typed_event)
}
