//! A table of events whose states are small, and whose aggregates are spread over the months.

use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent};
use serde::{Deserialize, Serialize};
use test_server::Postgres;

use crate::fold::table;

/// Its JSON has about 110 bytes.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "shop", aggregate = "order", events = AccountEvent)]
pub struct Account {
    holder: String,
    currency: String,
    balance_cents: i64,
    bookings: u32,
    is_closed: bool,
}

#[derive(Serialize, Deserialize, SinkEvent)]
pub enum AccountEvent {
    Opened { holder: String, currency: String },
    Booked { cents: i64, reference: String },
    Closed { reason: String },
}

impl Fold for Account {
    type Event = AccountEvent;

    fn apply(&mut self, event: &AccountEvent) {
        match event {
            AccountEvent::Opened { holder, currency } => {
                (self.holder, self.currency) = (holder.clone(), currency.clone())
            }
            AccountEvent::Booked { cents, .. } => {
                (self.balance_cents, self.bookings) = (self.balance_cents + cents, self.bookings + 1);
            }
            AccountEvent::Closed { .. } => self.is_closed = true,
        }
    }
}

/// The events of an [`Account`], as SQL for the `version`.
pub const ACCOUNT_EVENT: &str = "CASE version \
    WHEN 1 THEN jsonb_build_object('Opened', jsonb_build_object('holder', 'holder-' || stream, 'currency', 'EUR')) \
    WHEN 10 THEN jsonb_build_object('Closed', jsonb_build_object('reason', 'moved away')) \
    ELSE jsonb_build_object('Booked', jsonb_build_object('cents', (random() * 20000)::int - 9000, \
        'reference', left(md5(random()::text), 16))) END";

/// Gives each aggregate a random id and ten events within a few days. The events are inserted in the order of their
/// times, in transactions of a hundred. The migration comes before the events or after them.
pub fn fill_months(postgres: &Postgres, name: &str, event: &str, [events, months]: [u64; 2], is_migrated_first: bool) {
    let (aggregates, seconds) = (events / 10, months * 2_629_800);
    let inserts = format!(
        "CREATE UNLOGGED TABLE planned AS SELECT row_number() OVER (ORDER BY at) AS n, * FROM (
             SELECT stream, version, to_timestamp(1262304000 + stream * ({seconds}.0 / {aggregates}) + version * 30000) AS at
             FROM generate_series(0, {aggregates} - 1) stream, generate_series(1, 10) version) events;
         CREATE INDEX ON planned (n);
         DO $$ BEGIN FOR low IN 1..{events} BY 100 LOOP
             INSERT INTO {name} SELECT 'order', md5(stream::text)::uuid, version, {event}, at
             FROM planned WHERE n BETWEEN low AND low + 99;
             COMMIT;
         END LOOP; END $$;
         DROP TABLE planned;"
    );
    let migration = table(&postgres.url(), name).migration();
    let (first, second) = if is_migrated_first { (migration, inserts) } else { (inserts, migration) };
    postgres.psql(&format!(
        "CREATE TABLE {name} (aggregate_type text, aggregate_id text, sequence int8, payload jsonb, \
         created_at timestamptz, PRIMARY KEY (aggregate_type, aggregate_id, sequence)); \
         {first} {second} VACUUM ANALYZE {name}; CHECKPOINT"
    ));
}
