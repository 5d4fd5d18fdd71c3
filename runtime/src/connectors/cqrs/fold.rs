//! A `cqrs-es` aggregate's own `apply`, for a source and for a query.

use clickhouse_sink::{ClickHouseSink, Commit, Error, ErrorKind, EventLog, FoldSource, RecordedEvent, Result, View};
use cqrs_es::persist::{EventUpcaster, SerializedEvent};
use cqrs_es::{Aggregate, DomainEvent, EventEnvelope};
use serde_json::Value;

const FIRST_SEQUENCE: u64 = 1;

/// A source that folds a store's events with the aggregate's own `apply`, so the aggregate needs no
/// [`Fold`](clickhouse_sink::Fold). `upcasters` must be the event store's upcasters.
///
/// The commits are those that a [`SinkQuery`](clickhouse_sink::cqrs::SinkQuery) makes, with the metadata as headers. As
/// a follower never skips a commit, an `event_type()` that no view reads parks its stream.
pub fn source<A, L>(log: L, upcasters: Vec<Box<dyn EventUpcaster>>) -> FoldSource<A, L>
where
    A: Aggregate + ClickHouseSink + 'static,
    L: EventLog,
{
    let refuse = |recorded: &RecordedEvent, cause| Error::new(ErrorKind::EventStore, format!("{recorded:?} {cause}"));
    let apply = move |aggregate: &mut A, recorded: &RecordedEvent| {
        let event = recorded.decode_with(|recorded| decode::<A>(recorded, &upcasters));
        let event = event.map_err(|error| Error::new(error.kind(), format!("{error}: give the source an upcaster")))?;
        aggregate.apply(event.payload.clone());
        Ok(event)
    };
    let commit = move |aggregate: &A, recorded: &RecordedEvent, event| {
        recorded.checked_metadata()?;
        check_event_type::<A, A>(&event).map_err(|cause| refuse(recorded, format!("is refused, as {cause}")))?;
        with_event(Commit::new(&recorded.aggregate_id, recorded.version, recorded.time, aggregate)?, &event)
    };
    FoldSource::from_fns(log, apply, commit).first_version(FIRST_SEQUENCE)
}

fn decode<A: Aggregate + ClickHouseSink>(
    recorded: &RecordedEvent,
    upcasters: &[Box<dyn EventUpcaster>],
) -> Result<EventEnvelope<A>, Box<dyn std::error::Error + Send + Sync>> {
    let mut event = SerializedEvent {
        aggregate_id: recorded.aggregate_id.clone(),
        sequence: recorded.version.try_into()?,
        aggregate_type: A::TYPE.to_owned(),
        event_type: recorded.name.clone(),
        event_version: recorded.revision.clone(),
        payload: serde_json::from_str(&recorded.payload)?,
        metadata: Value::from_iter(recorded.metadata.clone()),
    };
    let mut names = A::VIEWS.iter().map(View::event_names).find(|names| names.contains(&recorded.name.as_str()));
    for upcaster in upcasters {
        if upcaster.can_upcast(&event.event_type, &event.event_version) {
            // An upcaster may give another event, and leave the name as it is.
            (event, names) = (upcaster.upcast(event), None);
        }
    }
    let payload: A::Event = serde_json::from_value(event.payload)?;
    if names.is_some_and(|names| !names.contains(&payload.event_type().as_str())) {
        return Err("it gives only another event, such as a catch-all variant".into());
    }
    let metadata = serde_json::from_value(event.metadata)?;
    Ok(EventEnvelope { aggregate_id: event.aggregate_id, sequence: event.sequence, payload, metadata })
}

/// An aggregate that takes each of its events once, in order.
#[derive(Default)]
pub(super) struct Folded<A> {
    pub(super) state: A,
    /// The sequence number of the last event, or 0.
    pub(super) last: usize,
}

impl<A: Aggregate> Folded<A> {
    pub(super) fn apply(&mut self, event: &EventEnvelope<A>) -> Result<()> {
        if event.sequence != self.last + 1 {
            let message = format!(
                "event {} of {:?} follows event {}: give the query the store that the framework writes to",
                event.sequence, event.aggregate_id, self.last
            );
            return Err(Error::new(ErrorKind::EventStore, message));
        }
        self.state.apply(event.payload.clone());
        self.last = event.sequence;
        Ok(())
    }
}

/// Adds the event to its commit, and the event's metadata as headers.
pub(super) fn with_event<A: Aggregate, S>(commit: Commit<S>, event: &EventEnvelope<A>) -> Result<Commit<S>> {
    let EventEnvelope { payload, metadata, .. } = event;
    let commit = commit.event(payload.event_type(), payload.event_version(), payload)?;
    Ok(metadata.iter().fold(commit, |commit, (name, value)| commit.header(name, value)))
}

/// Fails if the state has event views, and none of them reads this event.
pub(super) fn check_event_type<A: Aggregate, S: ClickHouseSink>(event: &EventEnvelope<A>) -> Result<(), String> {
    let name = event.payload.event_type();
    let mut viewed = S::VIEWS.iter().flat_map(|view| view.event_names()).peekable();
    if viewed.peek().is_none() || viewed.any(|viewed| *viewed == name) {
        return Ok(());
    }
    Err(format!(
        "no view reads its `event_type()`, {name:?}: return `event_name()` there, or give the event \
         `#[sink(name = {name:?})]`"
    ))
}
