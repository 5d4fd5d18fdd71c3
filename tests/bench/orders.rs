//! The workload: states of about 400 bytes with eight flat columns, and two events a commit.

use chrono::{DateTime, Months, Utc};
use clickhouse_sink::{ClickHouseSink, Commit, SinkField};
use fastrand::Rng;
use serde::Serialize;
use uuid::Uuid;

#[derive(Serialize, SinkField, ClickHouseSink)]
#[sink(context = "shop", aggregate = "plain")]
pub struct Order {
    customer_id: Uuid,
    email: String,
    status: Status,
    #[sink(low_cardinality)]
    country: &'static str,
    total_cents: u64,
    is_gift: bool,
    coupon: Option<&'static str>,
    pub placed_at: DateTime<Utc>,
    lines: Vec<Line>,
}

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "shop", aggregate = "stored", stored)]
pub struct Stored<'a> {
    pub order: &'a Order,
}

#[derive(Clone, Copy, Serialize, SinkField)]
enum Status {
    Placed,
    Paid,
    Shipped,
    Returned,
}

#[derive(Clone, Serialize)]
pub struct Line {
    sku: String,
    quantity: u64,
    unit_cents: u64,
}

#[derive(Serialize)]
pub struct Payment {
    reference: String,
    cents: u64,
}

/// What an application has in hand after a command.
pub struct Change {
    pub id: String,
    pub version: u64,
    pub order: Order,
    pub added: Line,
    pub paid: Payment,
}

pub const TENANT: &str = "acme";

impl Change {
    pub fn random(number: u64) -> Self {
        let mut rng = Rng::with_seed(number);
        let mut line = |_| Line {
            sku: format!("sku-{:06}", rng.u32(..50_000)),
            quantity: rng.u64(1..5),
            unit_cents: rng.u64(100..20_000),
        };
        let lines = [0; 3].map(&mut line).to_vec();
        let total_cents = lines.iter().map(|line| line.quantity * line.unit_cents).sum();
        Self {
            id: format!("order-{:012x}", rng.u64(..1 << 48)),
            version: 1,
            added: lines[2].clone(),
            paid: Payment { reference: format!("pay-{:016x}", rng.u64(..)), cents: total_cents },
            order: Order {
                customer_id: Uuid::from_u128(rng.u128(..)),
                email: format!("customer-{}@mail.example.com", rng.u32(..1_000_000)),
                status: rng.choice([Status::Placed, Status::Paid, Status::Shipped, Status::Returned]).unwrap(),
                country: rng.choice(["AT", "BE", "CH", "DE", "DK", "ES", "FR", "IT", "NL", "NO"]).unwrap(),
                total_cents,
                is_gift: rng.u8(..10) == 0,
                coupon: (rng.u8(..5) == 0).then_some("WELCOME"),
                placed_at: DateTime::from_timestamp_millis(1_767_225_600_000 + number as i64 * 997).unwrap(),
                lines,
            },
        }
    }

    pub fn many(count: u64) -> Vec<Self> {
        (0..count).map(Self::random).collect()
    }

    /// The aggregates take turns.
    pub fn on_aggregates(count: u64, aggregates: u64) -> Vec<Self> {
        let mut changes = Self::many(count);
        for number in aggregates..count {
            let id = changes[(number % aggregates) as usize].id.clone();
            let change = &mut changes[number as usize];
            (change.id, change.version) = (id, number / aggregates + 1);
        }
        changes
    }

    /// With a UUID for its id, and a fourth line.
    pub fn with_uuid(number: u64) -> Self {
        let (mut change, other) = (Self::random(number), Self::random(number + (1 << 32)));
        change.id = other.order.customer_id.to_string();
        change.order.lines.push(other.added);
        change
    }

    /// The months take turns.
    pub fn in_one_of_months(number: u64, months: u64) -> Self {
        let mut change = Self::random(number);
        change.order.placed_at = change.order.placed_at - Months::new((number % months) as u32);
        change
    }

    pub fn over_months(count: u64, months: u64) -> Vec<Self> {
        (0..count).map(|number| Self::in_one_of_months(number, months)).collect()
    }

    pub fn commit(&self) -> Commit<Order> {
        self.commit_of(&self.order)
    }

    pub fn stored_commit(&self) -> Commit<Stored<'_>> {
        self.commit_of(&Stored { order: &self.order })
    }

    fn commit_of<T: ClickHouseSink>(&self, state: &T) -> Commit<T> {
        let commit = Commit::new(&self.id, self.version, self.order.placed_at, state).unwrap().tenant_id(TENANT);
        commit.event("LineAdded", 1, &self.added).unwrap().event("Paid", 1, &self.paid).unwrap()
    }
}
