//! A field changes its type at random, over releases and rollbacks. Each cell is what serde reads, or fails.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use clickhouse_sink::{FlatLineage, SinkEvent, SinkField, SinkSchema};
use fastrand::Rng;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::*;

/// What the test needs of a release.
trait Release: ClickHouseSink {
    /// The fields of the state, of an element and of the event.
    type Paid: Serialize + DeserializeOwned;

    fn new(paid: impl Fn() -> Self::Paid) -> Self;
}

#[derive(Serialize, Deserialize, SinkField)]
struct Nineteen(u16);

impl Default for Nineteen {
    fn default() -> Self {
        Self(19)
    }
}

macro_rules! releases {
    ($($name:ident { $($field:tt)* })*) => {
        $(mod $name {
            use super::*;

            #[derive(Serialize, Deserialize, SinkField, SinkEvent)]
            pub struct Paid { $($field)* }

            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "order", stored = all, history_views, events = Paid)]
            pub struct State {
                #[serde(flatten)]
                own: Paid,
                #[sink(rows)]
                lines: Vec<Paid>,
            }

            impl Release for State {
                type Paid = Paid;

                fn new(paid: impl Fn() -> Paid) -> Self {
                    Self { own: paid(), lines: vec![paid()] }
                }
            }
        })*

        async fn run_any_release(run: &mut Run) {
            let mut left = run.rng.usize(..[$(stringify!($name)),*].len()) + 1;
            $(
                left -= 1;
                if left == 0 {
                    return Box::pin(run.release::<$name::State>()).await;
                }
            )*
        }
    };
}

releases! {
    byte { x: u8 }
    signed { x: i64 }
    unsigned { x: u64 }
    float { x: f64 }
    flag { x: bool }
    text { x: String }
    moment { x: DateTime<Utc> }
    optional { x: Option<u32> }
    defaulted { #[serde(default)] x: Nineteen }
    renamed { #[sink(rename = "x")] y: u64 }
    aliased { #[serde(alias = "y")] x: i64 }
    list { #[sink(column)] x: Vec<u8> }
    floats { #[sink(column)] x: Vec<f64> }
    map { #[sink(column)] x: BTreeMap<String, u8> }
}

struct Run {
    db: Database,
    rng: Rng,
    /// What each aggregate's writer stored. The aggregates' ids count from 0.
    stored: Vec<Value>,
    /// How many cells were read, and how many failed.
    outcomes: [u32; 2],
}

impl Run {
    /// Installs the release's views, whatever the live views are, writes a row, and reads some rows of all releases.
    async fn release<R: Release>(&mut self) {
        let schema = SinkSchema::of::<R>(&options(&self.db)).unwrap();
        let views = schema.views().map(|view| schema.view_sql(view, &FlatLineage::default()));
        for statement in schema.ddl().into_iter().chain(views) {
            self.db.query(&statement).await;
        }

        let json = loop {
            let value = self.any_value();
            if let Ok(paid) = serde_json::from_value::<R::Paid>(json!({ "x": value, "y": value }))
                .or_else(|_| serde_json::from_value(json!({ "x": value })))
            {
                break serde_json::to_value(paid).unwrap();
            }
        };
        let paid = || serde_json::from_value::<R::Paid>(json.clone()).unwrap();
        let commit = Commit::new(self.stored.len().to_string(), 1, time(), &R::new(paid)).unwrap();
        let row = commit.event("Paid", 1, &paid()).unwrap().to_json_row();
        load_json_rows(&self.db, &schema.qualified(schema.target()), row).await;
        self.stored.push(json);

        let older = Vec::from_iter((0..3).map(|_| self.rng.usize(..self.stored.len())));
        for id in older.into_iter().chain([self.stored.len() - 1]) {
            let read = serde_json::from_value::<R::Paid>(self.stored[id].clone());
            let expected = read.ok().map(|paid| json!(paid).as_object().unwrap().values().next().unwrap().clone());
            for view in ["state_flat", "state_at(at = 4000000000)", "history_flat__lines", "event_paid"] {
                let cell = cell(&self.db, view, "toJSONString(x)", id).await;
                let is_right = expected.as_ref().map_or(cell == FAILS, |expected| is_same(expected, &cell));
                assert!(is_right, "{} in {view} of {}: {cell}", self.stored[id], std::any::type_name::<R>());
            }
            self.outcomes[usize::from(expected.is_none())] += 1;
        }
    }

    fn any_value(&mut self) -> Value {
        let rng = &mut self.rng;
        let values = json!([
            0, rng.u8(..), rng.u32(..), rng.u64(..), -i64::from(rng.u32(1..)), f64::from(rng.u8(..)), rng.f64(),
            rng.bool(), null, "", "7", "a \"b\"", "2024-01-02T03:04:05Z", [], [rng.u8(..)], [1, 300], [0.5],
            {}, { "k": rng.u8(..) },
        ]);
        rng.choice(values.as_array().unwrap()).unwrap().clone()
    }
}

/// Whether the server's JSON for a cell is this value. Older servers quote 64-bit integers.
fn is_same(expected: &Value, cell: &str) -> bool {
    let Ok(cell) = serde_json::from_str::<Value>(cell.replace("NULL", "null").as_str()) else { return false };
    match (expected, &cell) {
        (Value::Number(number), _) if number.is_f64() => cell.as_f64() == number.as_f64(),
        (Value::Number(number), Value::String(digits)) => number.to_string() == *digits,
        (Value::String(text), Value::String(cell)) => {
            [text.clone(), text.replace('T', " ").replace('Z', ".000000")].contains(cell)
        }
        (Value::Array(list), Value::Array(cells)) => {
            list.len() == cells.len() && list.iter().zip(cells).all(|(value, cell)| is_same(value, &cell.to_string()))
        }
        _ => *expected == cell,
    }
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn every_cell_is_what_serde_reads_or_fails() {
    let mut run = Run { db: Database::new(), rng: Rng::with_seed(18), stored: Vec::new(), outcomes: [0; 2] };
    run.db.query("CREATE DATABASE $db").await;
    for _ in 0..rounds(12, 300) {
        run_any_release(&mut run).await;
    }
    assert!(run.outcomes.iter().all(|&cells| cells > 20), "{:?}", run.outcomes);
}
