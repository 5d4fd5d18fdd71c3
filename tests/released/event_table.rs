//! The turns of a follower of a table of events, with every view and every stored column. Each turn adds a version of
//! two accounts. The third turn starts with a loss, which only the samples of the turn before can show.

use std::error::Error;

use clickhouse_sink::postgres::{EventTable, sqlx};
use clickhouse_sink::{ClickHouseSink, Fold, FollowOptions, Sink, SinkEvent, SinkField, SinkOptions};
use serde::{Deserialize, Serialize};

use crate::{Abilities, client, fetch, print_schema_and_rows, print_views};

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "ledger", history_views, timeline, stored = all, events = Booked)]
struct Ledger {
    balance: u64,
    #[sink(rows)]
    entries: Vec<Booked>,
}

#[derive(Clone, Serialize, Deserialize, SinkField, SinkEvent)]
struct Booked {
    cents: u64,
    note: Option<String>,
}

impl Fold for Ledger {
    type Event = Booked;

    fn apply(&mut self, event: &Booked) {
        self.balance += event.cents;
        self.entries.push(event.clone());
    }
}

pub async fn take_turn(options: SinkOptions, turn: u64, shared: Abilities<'_>) -> Result<(), Box<dyn Error>> {
    let sink = Sink::<Ledger>::connect(client()?, options.followed(true).fixed_commit_times(true)).await?;
    let (name, pool) = (sink.schema().database(), sqlx::PgPool::connect(&std::env::var("POSTGRES_URL")?).await?);
    let run = async |sql: String| sqlx::raw_sql(&sql).execute(&pool).await;
    let table = EventTable::new(pool.clone(), name).time("at");
    if turn == 1 {
        let columns = "aggregate_id text, sequence int, payload jsonb, at timestamptz";
        run(format!("CREATE TABLE {name} ({columns}, PRIMARY KEY (aggregate_id, sequence))")).await?;
    }
    let (payload, at) = (format!(r#"{{"cents": {turn}, "note": "é"}}"#), format!("2026-0{turn}-01 00:00:00Z"));
    run(format!("INSERT INTO {name} SELECT unnest(ARRAY['a', 'b']), {turn}, '{payload}', '{at}'")).await?;
    let history = sink.schema().qualified(sink.schema().state_events_table());
    match turn {
        1 => _ = run(table.migration()).await?,
        3 => _ = fetch(&format!("ALTER TABLE {history} DROP PARTITION 202602")).await?,
        _ => {}
    }

    let follower = sink.follow(table.source(), FollowOptions::new("ledgers"))?;
    follower.caught_up().await?;
    follower.shutdown().await?;
    // Each writer goes on from the position that the last one saved, or from the position in its samples.
    assert_eq!(sink.stats().commits, if turn == 3 { 4 } else { 2 });
    assert!(sink.verify(table.source()).await?.is_intact());

    let current = format!("SELECT sum(balance) FROM {name}.bank_ledger_timeline WHERE valid_to > '2027-01-01'");
    assert_eq!(fetch(&current).await?, format!("{}\n", turn * (turn + 1)));
    let stored = "SETTINGS asterisk_include_materialized_columns = 1";
    let rows = format!("SELECT * EXCEPT '^check_' FROM {history} FINAL ORDER BY aggregate_id, version {stored}");
    println!("{}", fetch(&rows).await?);
    print_views(&sink).await?;
    print_schema_and_rows(&sink, shared).await
}
