//! `erase_many` beside hand-written mutations.

use clickhouse_sink::{FollowOptions, Sink, SinkOptions};
use test_server::{Config, Database, Server};

use crate::guest::Journal;
use crate::measure::{Goal, medians, report, timed};
use crate::orders::{Change, TENANT};
use crate::write::through_batcher;

const ERASED: usize = 10_000;

pub async fn run() {
    let server = Server::start(&Config::default());
    let changes = Change::on_aggregates(300_000, 100_000);
    let ids = Vec::from_iter(changes[..ERASED].iter().map(|change| change.id.as_str()));
    let [by_hand, alone, followed] = medians(5, async |side| {
        let db = Database::on(&server);
        let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
        through_batcher(&sink, &changes).await;
        let tables = ["state_events", "state", "events"].map(|table| format!("$db.shop_plain_{table}"));
        for table in &tables {
            db.query(&format!("OPTIMIZE TABLE {table} FINAL")).await;
        }
        let follower = (side == 2).then(|| sink.follow(Journal::default(), FollowOptions::new("orders")).unwrap());
        if let Some(follower) = &follower {
            follower.caught_up().await.unwrap();
        }
        let by_hand = async {
            let condition = format!("tenant_id = '{TENANT}' AND aggregate_id IN ('{}')", ids.join("','"));
            for table in &tables {
                db.query(&format!("ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2")).await;
            }
        };
        let time = match side {
            0 => timed(by_hand).await,
            _ => timed(async { sink.erase_many(ids.iter().map(|id| (TENANT, id))).await.unwrap() }).await,
        };
        assert_eq!(db.query(&format!("SELECT count() FROM {}", tables[1])).await, "90000");
        if let Some(follower) = follower {
            follower.shutdown().await.unwrap();
        }
        db.query("DROP DATABASE $db SYNC").await;
        time
    })
    .await;
    println!("Erasing {ERASED} of 100,000 aggregates, with three commits each");
    report("`erase_many` / a hand-written mutation of each table", alone, by_hand, Goal::AtMost(3.0));
    report("`erase_many` beside a follower / those mutations", followed, by_hand, Goal::AtMost(3.0));
}
