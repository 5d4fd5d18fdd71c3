//! A state with every kind of view, which no code was tuned to.

use chrono::{DateTime, Utc};
use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent, SinkField};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "shop", aggregate = "order", history_views, timeline, events = ParcelEvent)]
pub struct Parcel {
    sender: Uuid,
    #[sink(expand)]
    address: Address,
    stage: Stage,
    grams: u32,
    fee_cents: u64,
    is_insured: bool,
    #[sink(column)]
    labels: Vec<String>,
    last_scanned_at: Option<DateTime<Utc>>,
    signed_by: Option<String>,
    #[sink(rows)]
    scans: Vec<Scan>,
}

#[derive(Clone, Default, Serialize, Deserialize, SinkField)]
pub struct Address {
    street: String,
    town: String,
    postcode: String,
}

#[derive(Default, Serialize, SinkField)]
enum Stage {
    #[default]
    Posted,
    InTransit,
    Delivered,
}

#[derive(Serialize, SinkField)]
struct Scan {
    depot: String,
    celsius: f64,
}

#[derive(Serialize, Deserialize, SinkEvent)]
#[serde(tag = "type")]
pub enum ParcelEvent {
    Posted { sender: Uuid, address: Address, grams: u32 },
    Scanned { depot: String, celsius: f64, at: DateTime<Utc>, fee_cents: u64 },
    Delivered { signed_by: String },
}

impl Fold for Parcel {
    type Event = ParcelEvent;

    fn apply(&mut self, event: &ParcelEvent) {
        match event {
            ParcelEvent::Posted { sender, address, grams } => {
                (self.sender, self.address, self.grams) = (*sender, address.clone(), *grams);
                self.is_insured = grams % 7 == 0;
                self.labels.extend((*grams > 10_000).then(|| "heavy".to_owned()));
            }
            ParcelEvent::Scanned { depot, celsius, at, fee_cents } => {
                (self.stage, self.last_scanned_at) = (Stage::InTransit, Some(*at));
                self.fee_cents += fee_cents;
                self.scans.push(Scan { depot: depot.clone(), celsius: *celsius });
            }
            ParcelEvent::Delivered { signed_by } => {
                (self.stage, self.signed_by) = (Stage::Delivered, Some(signed_by.clone()));
            }
        }
    }
}

/// The events of a [`Parcel`], as SQL for the `version`.
pub const PARCEL_EVENT: &str = "CASE version \
    WHEN 1 THEN jsonb_build_object('type', 'Posted', 'sender', gen_random_uuid(), 'grams', (random() * 30000)::int, \
        'address', jsonb_build_object('street', 'street-' || stream, 'town', 'town-' || stream % 900, \
            'postcode', (10000 + stream % 9000)::text)) \
    WHEN 10 THEN jsonb_build_object('type', 'Delivered', 'signed_by', 'neighbour-' || stream) \
    ELSE jsonb_build_object('type', 'Scanned', 'depot', 'depot-' || (random() * 200)::int, \
        'celsius', round((random() * 30)::numeric, 1), 'at', now(), 'fee_cents', (random() * 90)::int) END";
