//! A sink's counters, as metrics of the `metrics` facade.

use metrics::{Counter, Gauge, Label, counter, describe_counter, describe_gauge, gauge};

use crate::schema::sink_schema::SinkSchema;

/// The name and the description of each counter.
const COUNTERS: [(&str, &str); 8] = [
    ("clickhouse_sink_commits_total", "Commits that were acknowledged."),
    ("clickhouse_sink_written_bytes_total", "The bytes of those commits, before compression."),
    ("clickhouse_sink_inserts_total", "The inserts that carried those commits."),
    ("clickhouse_sink_retries_total", "Attempts that were made again after a fault."),
    ("clickhouse_sink_failures_total", "Writes that ended in an error."),
    ("clickhouse_sink_repairs_total", "Acknowledged inserts whose rows a table lacked, and was given again."),
    ("clickhouse_sink_erasures_total", "Erasures that have started."),
    ("clickhouse_sink_verified_commits_total", "Commits that verifications have read from their sources."),
];

const GAUGES: [(&str, &str); 3] = [
    ("clickhouse_sink_queued_commits", "The commits in batchers, waiting or being written."),
    ("clickhouse_sink_queued_bytes", "The memory that the queued commits take."),
    ("clickhouse_sink_needs_catch_up", "Above 0 while the state or events table is known to lack commits."),
];

/// The values of [`COUNTERS`] and of [`GAUGES`].
pub(super) type Readings = ([u64; COUNTERS.len()], [u64; GAUGES.len()]);

pub(super) struct Meters([Counter; COUNTERS.len()], [Gauge; GAUGES.len()]);

/// The labels that each metric of a sink has.
pub(super) fn labels(schema: &SinkSchema) -> Vec<Label> {
    let aggregate = schema.aggregate_type();
    let labels =
        [("database", schema.database()), ("context", aggregate.context()), ("aggregate", aggregate.aggregate())];
    Vec::from(labels.map(|(key, value)| Label::new(key, value.to_owned())))
}

impl Meters {
    pub(super) fn new(schema: &SinkSchema) -> Self {
        let counters = COUNTERS.map(|(name, description)| {
            describe_counter!(name, description);
            counter!(name, labels(schema))
        });
        let gauges = GAUGES.map(|(name, description)| {
            describe_gauge!(name, description);
            gauge!(name, labels(schema))
        });
        Self(counters, gauges)
    }

    /// Adds what has changed, so that two sinks with the same labels add up.
    pub(super) fn record(&self, before: Readings, after: Readings) {
        fn changed<M>(meters: &[M], before: &[u64], after: &[u64], record: impl Fn(&M, u64, u64)) {
            let all = meters.iter().zip(before.iter().zip(after));
            all.filter(|(_, (old, new))| old != new).for_each(|(meter, (old, new))| record(meter, *old, *new));
        }
        changed(&self.0, &before.0, &after.0, |counter, old, new| counter.increment(new - old));
        changed(&self.1, &before.1, &after.1, |gauge, old, new| gauge.increment(new as f64 - old as f64));
    }
}
