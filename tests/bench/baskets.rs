//! The workload for the typed views: orders of four commits, each of which adds a line and pays for it.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent, SinkField};
use fastrand::Rng;
use serde::Serialize;

pub const ORDERS: u64 = 250_000;
pub const VERSIONS: u64 = 4;
const DAY: u64 = 86_400;

#[derive(Serialize, SinkField, ClickHouseSink)]
#[sink(context = "shop", aggregate = "order", history_views, timeline, events = Event)]
pub struct Order {
    email: String,
    country: &'static str,
    total_cents: u64,
    #[sink(column)]
    tags: Vec<&'static str>,
    #[sink(column)]
    fees: BTreeMap<&'static str, u64>,
    #[sink(rows)]
    lines: Vec<Line>,
}

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "shop", aggregate = "stored", history_views, timeline, events = Event, stored = all)]
pub struct Stored {
    order: Order,
}

#[derive(Clone, Serialize, SinkField)]
struct Line {
    sku: String,
    quantity: u64,
    unit_cents: u64,
}

#[derive(Serialize, SinkEvent)]
enum Event {
    LineAdded(Line),
    Paid { reference: String, cents: u64 },
}

/// A state that holds an order.
pub trait Basket: ClickHouseSink + Sized + 'static {
    fn of(order: Order) -> Self;
    fn order(&mut self) -> &mut Order;
}

impl Basket for Order {
    fn of(order: Order) -> Self {
        order
    }

    fn order(&mut self) -> &mut Order {
        self
    }
}

impl Basket for Stored {
    fn of(order: Order) -> Self {
        Self { order }
    }

    fn order(&mut self) -> &mut Order {
        &mut self.order
    }
}

/// An order's commits, a day apart. The first order starts in 2026, and each next one `pause` seconds later.
pub fn commits<T: Basket>(number: u64, pause: u64) -> impl Iterator<Item = Commit<T>> {
    versions(number, format!("order-{number}"), number * pause + DAY, DAY)
}

/// The same with a random id, and 90 days between the commits. All orders start in the first quarter.
pub fn long_lived_commits<T: Basket>(number: u64) -> impl Iterator<Item = Commit<T>> {
    versions(number, format!("{:032x}", Rng::with_seed(number).u128(..)), number * 30, 90 * DAY)
}

fn versions<T: Basket>(number: u64, id: String, start: u64, step: u64) -> impl Iterator<Item = Commit<T>> {
    let mut rng = Rng::with_seed(number);
    let mut state = T::of(Order {
        email: format!("customer-{}@mail.example.com", rng.u32(..1_000_000)),
        country: rng.choice(["AT", "BE", "CH", "DE", "DK"]).unwrap(),
        total_cents: 0,
        tags: vec![rng.choice(["web", "app"]).unwrap(), "standard"],
        fees: [("tax", rng.u64(..500)), ("shipping", 490)].into(),
        lines: Vec::new(),
    });
    (1..=VERSIONS).map(move |version| {
        let line = Line {
            sku: format!("sku-{:06}", rng.u32(..50_000)),
            quantity: rng.u64(1..5),
            unit_cents: rng.u64(100..20_000),
        };
        let paid =
            Event::Paid { reference: format!("pay-{:016x}", rng.u64(..)), cents: line.quantity * line.unit_cents };
        state.order().total_cents += line.quantity * line.unit_cents;
        state.order().lines.push(line.clone());
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + start + (version - 1) * step);
        let commit = Commit::new(id.clone(), version, time, &state).unwrap();
        commit.typed_event(&Event::LineAdded(line)).unwrap().typed_event(&paid).unwrap()
    })
}
