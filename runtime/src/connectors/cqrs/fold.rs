//! A `cqrs-es` aggregate's own `apply`, on the shared fold.

use clickhouse_sink::{ClickHouseSink, Commit, Error, ErrorKind, Result};
use cqrs_es::persist::{EventUpcaster, SerializedEvent};
use cqrs_es::{Aggregate, DomainEvent, EventEnvelope};
use serde_json::Value;

use super::super::fold::folded::Folded;
use super::super::fold::log::{EventLog, RecordedEvent};
use super::super::fold::source::FoldSource;

const FIRST_SEQUENCE: u64 = 1;

/// A source that folds a store's events with the aggregate's own `apply`, so the aggregate needs no
/// [`Fold`](clickhouse_sink::Fold). `upcasters` must be the event store's upcasters.
///
/// The commits are those that a [`SinkQuery`](clickhouse_sink::cqrs::SinkQuery) makes, with the metadata as headers. As
/// a follower never skips a commit, an `event_type()` that no view reads stops the follower.
pub fn source<A, L>(log: L, upcasters: Vec<Box<dyn EventUpcaster>>) -> FoldSource<A, L>
where
    A: Aggregate + ClickHouseSink + 'static,
    L: EventLog,
{
    let step = move |aggregate: &mut A, recorded: &RecordedEvent, commits: bool| {
        let event = decode::<A>(recorded, &upcasters)
            .map_err(|cause| recorded.refuse(format_args!("does not decode ({cause}): give the source an upcaster")))?;
        aggregate.apply(event.payload.clone());
        let commit = || {
            check_event_type::<A, A>(&event)
                .map_err(|cause| recorded.refuse(format_args!("is refused, as {cause}")))?;
            with_event(Commit::new(&recorded.aggregate_id, recorded.version, recorded.time, aggregate)?, &event)
        };
        commits.then(commit).transpose()
    };
    FoldSource::with_step(log, Box::new(step)).first_version(FIRST_SEQUENCE)
}

fn decode<A: Aggregate>(
    recorded: &RecordedEvent,
    upcasters: &[Box<dyn EventUpcaster>],
) -> Result<EventEnvelope<A>, Box<dyn std::error::Error>> {
    let mut event = SerializedEvent {
        aggregate_id: recorded.aggregate_id.clone(),
        sequence: recorded.version.try_into()?,
        aggregate_type: A::TYPE.to_owned(),
        event_type: recorded.name.clone(),
        event_version: recorded.revision.clone(),
        payload: serde_json::from_str(&recorded.payload)?,
        metadata: Value::from_iter(recorded.metadata.clone()),
    };
    for upcaster in upcasters {
        if upcaster.can_upcast(&event.event_type, &event.event_version) {
            event = upcaster.upcast(event);
        }
    }
    Ok(event.try_into()?)
}

pub(super) fn before_first_event<A: Aggregate>() -> Folded<A> {
    Folded::new(Some(FIRST_SEQUENCE))
}

pub(super) fn apply<A: Aggregate>(folded: &mut Folded<A>, event: &EventEnvelope<A>) -> Result<()> {
    let last = folded.next_version() - 1;
    let aggregate = folded.advance(event.sequence as u64).map_err(|_| {
        let message = format!(
            "event {} of {:?} follows event {last}: give the query the store that the framework writes to",
            event.sequence, event.aggregate_id
        );
        Error::new(ErrorKind::EventStore, message)
    })?;
    aggregate.apply(event.payload.clone());
    Ok(())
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
